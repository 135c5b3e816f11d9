"""Named events that libraries record, and listeners that applications register for them."""

from wengert._impl.base.events import (
    Channel as _Channel,  # noqa: F401  (pickles name it)
    durations as _durations,
    occurrences as _events,
    scalars as _scalars,
    spans as _spans,
)

__all__ = [
    "clear_event_listeners",
    "record_event",
    "record_event_duration_secs",
    "record_event_time_span",
    "record_scalar",
    "register_event_duration_secs_listener",
    "register_event_listener",
    "register_event_time_span_listener",
    "register_scalar_listener",
    "unregister_event_duration_listener",
    "unregister_event_listener",
    "unregister_event_time_span_listener",
    "unregister_scalar_listener",
]


register_event_listener = _events.register
register_event_duration_secs_listener = _durations.register
register_event_time_span_listener = _spans.register
register_scalar_listener = _scalars.register
unregister_event_listener = _events.unregister
unregister_event_duration_listener = _durations.unregister
unregister_event_time_span_listener = _spans.unregister
unregister_scalar_listener = _scalars.unregister


def record_event(event: str, **kwargs: str | int) -> None:
    """Tell the listeners that `event` happened."""
    _events.notify((event,), kwargs)


def record_event_duration_secs(event: str, duration: float, **kwargs: str | int) -> None:
    """Tell the listeners how long `event` took."""
    _durations.notify((event, duration), kwargs)


def record_event_time_span(
    event: str, start_time: float, end_time: float, **kwargs: str | int
) -> None:
    """Tell the listeners when `event` began and ended."""
    _spans.notify((event, start_time, end_time), kwargs)


def record_scalar(event: str, value: float, **kwargs: str | int) -> None:
    """Tell the listeners a measurement."""
    _scalars.notify((event, value), kwargs)


def clear_event_listeners() -> None:
    """Unregister all listeners."""
    for channel in (_events, _durations, _spans, _scalars):
        channel.listeners.clear()
