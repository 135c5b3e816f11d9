"""Recording where time goes, for a trace that Perfetto reads or for a report."""

# Pickles name these here.
from wengert._impl.api.profiling.session import (  # noqa: F401
    StepTraceAnnotation,
    TraceAnnotation,
    annotate_function,
    start_trace,
    stop_trace,
    trace,
)
