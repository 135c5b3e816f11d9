"""Recording where time goes, for a trace that Perfetto reads or for a report."""
