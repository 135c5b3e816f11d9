"""Named events that libraries record, and listeners that applications register for them."""

from collections.abc import Callable
from typing import Any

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


class _Channel:
    def __init__(self) -> None:
        self.listeners: list[Callable[..., Any]] = []

    def register(self, callback: Callable[..., Any]) -> None:
        """Call `callback` with the arguments of each record of this kind."""
        self.listeners.append(callback)

    def unregister(self, callback: Callable[..., Any]) -> None:
        """Stop calling `callback`."""
        if callback not in self.listeners:
            raise ValueError(f"{callback!r} is not a registered listener.")
        self.listeners.remove(callback)

    def notify(self, values: tuple[Any, ...], labels: dict[str, Any]) -> None:
        for listener in list(self.listeners):
            listener(*values, **labels)


_events, _durations, _spans, _scalars = _Channel(), _Channel(), _Channel(), _Channel()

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
