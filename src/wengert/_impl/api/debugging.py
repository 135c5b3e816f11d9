"""Printing, and calling Python with, the values inside transformed code."""

from __future__ import annotations

import functools
import importlib
import string
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from wengert._impl.base.source import api_boundary, at_user_line
from wengert._impl.control.callbacks import debug_callback_p, flatten_call


@api_boundary
def debug_callback(
    callback: Callable[..., Any] | None = None,
    *args: Any,
    ordered: bool = False,
    partitioned: bool = False,
    **kwargs: Any,
) -> Any:
    """Call `callback` with the values of the arguments, under any transformation.

    `ordered` and `partitioned` are hints: calls always run in program order, on what the calling
    device holds. Given no callback, it returns itself with these options fixed.
    """
    if callback is None:
        if args or kwargs:
            raise TypeError(at_user_line("debug.callback got arguments, but no callback."))
        return functools.partial(debug_callback, ordered=ordered, partitioned=partitioned)
    flat, operands = flatten_call(callback, args, kwargs, has_results=False)
    debug_callback_p.bind(*operands, callback=flat, result_avals=())
    return None


class _FormatChecker(string.Formatter):
    """Finds the mistakes in a format string while the values are still unknown."""

    def get_field(self, field_name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return super().get_field(field_name.partition(".")[0].partition("[")[0], args, kwargs)

    def convert_field(self, value: Any, conversion: str | None) -> Any:
        return value

    def format_field(self, value: Any, format_spec: str) -> str:
        return ""

    def check_unused_args(self, used_args: Any, args: Any, kwargs: Any) -> None:
        unused = {
            "positional": [x for i, x in enumerate(args) if i not in used_args],
            "keyword": [name for name in kwargs if name not in used_args],
        }
        for kind, found in unused.items():
            if found:
                raise ValueError(
                    at_user_line(
                        f"Unused {kind} arguments to `jax.debug.print`: {found}. The format must "
                        "be a plain string with a field for each, not an f-string."
                    )
                )


def _formatting(name: str, emit: Callable[[str], Any], doc: str) -> Callable[..., Any]:
    @api_boundary
    def show(
        fmt: str | None = None,
        *args: Any,
        ordered: bool = False,
        partitioned: bool = False,
        skip_format_check: bool = False,
        **kwargs: Any,
    ) -> Any:
        if fmt is None and not args and not kwargs:
            return functools.partial(show, skip_format_check=skip_format_check)
        if not isinstance(fmt, str):
            raise TypeError(
                at_user_line(
                    f"debug.{name} takes a format string first, such as '{{}}': got {fmt!r}."
                )
            )
        if not skip_format_check:
            _FormatChecker().vformat(fmt, args, kwargs)

        def debug_print(values: Any, named: Any) -> None:
            emit(fmt.format(*values, **named))

        return debug_callback(debug_print, args, kwargs)

    show.__name__ = show.__qualname__ = name
    show.__doc__ = f"{doc}\n\n`ordered` and `partitioned` are hints, as in `debug.callback`."
    return show


debug_print = _formatting(
    "print",
    lambda text: sys.stdout.write(text + "\n"),
    "Print `fmt.format(*args, **kwargs)` when the values are known, under any transformation.",
)
debug_log = _formatting(
    "log",
    lambda text: importlib.import_module("logging").getLogger("jax.debug").info(text),
    "As `debug.print`, but to the logger `jax.debug`, at level INFO.",
)
