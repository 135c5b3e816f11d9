"""`debug.breakpoint`: a prompt for looking at the variables of a running compiled program."""

from __future__ import annotations

import cmd
import linecache
import pprint
import sys
import threading
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import IO, Any, NamedTuple

from wengert._impl.api.debugging import debug_callback
from wengert._impl.base.source import at_user_line, is_library_file
from wengert._impl.base.tree import PyTreeDef, tree_flatten
from wengert._impl.core.trace import Trace, Tracer, state

_one_prompt_at_a_time = threading.RLock()


class _Frame(NamedTuple):
    code: CodeType
    line: int
    globals: dict[str, Any]
    locals: dict[str, Any]


class _Traced(NamedTuple):
    """A variable that holds tracers. In `leaves` they are `_Slot`s."""

    tree: PyTreeDef
    leaves: list[Any]


class _Slot(int):
    """The position of a tracer among the operands of the callback."""


def _traces_in_force() -> Iterator[Trace]:
    trace = state.trace
    while trace.parent is not trace:
        yield trace
        trace = trace.parent


def _capture(frame: FrameType, operands: list[Any]) -> _Frame:
    """The frame's variables as they are now. Their tracers are appended to `operands`."""
    traces, variables = list(_traces_in_force()), {}

    def slot(x: Any) -> Any:
        if not isinstance(x, Tracer):
            return x
        if x._trace not in traces:
            return "<a tracer of a transformation that has ended>"
        operands.append(x)
        return _Slot(len(operands) - 1)

    for name, value in list(frame.f_locals.items()):
        try:
            leaves, tree = tree_flatten(value)
        except (TypeError, ValueError, AttributeError, RecursionError):  # not a sound pytree
            leaves = []
        holds_tracer = any(isinstance(x, Tracer) for x in leaves)
        variables[name] = _Traced(tree, list(map(slot, leaves))) if holds_tracer else value
    return _Frame(frame.f_code, frame.f_lineno, frame.f_globals, variables)


def _fill(frame: _Frame, values: list[Any]) -> _Frame:
    def filled(x: Any) -> Any:
        if type(x) is not _Traced:
            return x
        return x.tree.unflatten([values[y] if type(y) is _Slot else y for y in x.leaves])

    return frame._replace(locals={name: filled(x) for name, x in frame.locals.items()})


class _Prompt(cmd.Cmd):
    prompt = "(jdb) "

    def __init__(self, frames: list[_Frame], stdin: IO[str] | None, stdout: IO[str] | None) -> None:
        super().__init__(stdin=stdin, stdout=stdout)
        self.use_rawinput = stdin is None and stdout is None
        self._frames, self._depth = frames, 0

    def _say(self, text: Any) -> None:
        print(text, file=self.stdout)

    def _show(self, expression: str, render: Any) -> None:
        frame = self._frames[self._depth]
        try:
            self._say(render(eval(expression, frame.globals | frame.locals)))
        except Exception as error:
            self._say(f"*** {type(error).__name__}: {error}")

    def _list(self, first: int, last: int) -> None:
        frame = self._frames[self._depth]
        self._say(f"> {frame.code.co_filename}({frame.line})")
        for number in range(max(first, 1), last + 1):
            if text := linecache.getline(frame.code.co_filename, number, frame.globals):
                self._say(f"{'->' if number == frame.line else '':4}{text.rstrip()}")

    def _move(self, step: int, refusal: str) -> None:
        if 0 <= self._depth + step < len(self._frames):
            self._depth += step
        else:
            self._say(refusal)
        self.do_list("")

    def default(self, line: str) -> None:
        self._show(line, repr)

    def emptyline(self) -> bool:
        return False

    def do_p(self, expression: str) -> None:
        """p EXPRESSION: print its value. The `p` may be left out."""
        self._show(expression, repr)

    def do_pp(self, expression: str) -> None:
        """pp EXPRESSION: pretty-print its value."""
        self._show(expression, pprint.pformat)

    def do_up(self, _: str) -> None:
        """u(p): go to the caller's frame."""
        self._move(1, "At topmost frame.")

    def do_down(self, _: str) -> None:
        """d(own): go to the callee's frame."""
        self._move(-1, "At bottommost frame.")

    def do_list(self, _: str) -> None:
        """l(ist): show the source around the current line."""
        line = self._frames[self._depth].line
        self._list(line - 2, line + 2)

    def do_longlist(self, _: str) -> None:
        """ll: show the source of the current function."""
        code = self._frames[self._depth].code
        self._list(code.co_firstlineno, max(line or 0 for _, _, line in code.co_lines()))

    def do_where(self, _: str) -> None:
        """w(here), bt: show the stack."""
        self._say("Traceback:")
        for frame in reversed(self._frames):
            self._say(f'  File "{frame.code.co_filename}", line {frame.line}')
            self._say("    " + linecache.getline(frame.code.co_filename, frame.line).strip())

    def do_continue(self, _: str) -> bool:
        """c(ontinue): let the program go on."""
        return True

    def do_quit(self, _: str) -> None:
        """q(uit): end the program."""
        sys.exit(0)

    do_u, do_d, do_l, do_ll = do_up, do_down, do_list, do_longlist
    do_w = do_bt = do_where
    do_c = do_cont = do_EOF = do_continue
    do_q = do_exit = do_quit


def breakpoint(
    *,
    backend: str | None = None,
    filter_frames: bool = True,
    num_frames: int | None = None,
    ordered: bool = False,
    token: Any = None,
    stdin: IO[str] | None = None,
    stdout: IO[str] | None = None,
) -> Any:
    """Stop here when the program runs, with a prompt that shows the variables' values.

    It shows `num_frames` frames of the stack, without library code if `filter_frames`. `token` is
    returned as it is, and `ordered` is a hint: breakpoints always run in program order.
    """
    if backend not in (None, "cli"):
        raise ValueError(at_user_line(f"The only debugger backend is 'cli', but got {backend!r}."))
    if num_frames is not None and num_frames < 1:
        raise ValueError(at_user_line(f"num_frames must be at least 1, but got {num_frames}."))
    frames: list[_Frame] = []
    operands: list[Any] = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and len(frames) != num_frames:
        if not (filter_frames and is_library_file(frame.f_code.co_filename)):
            frames.append(_capture(frame, operands))
        frame = frame.f_back

    def stop(values: list[Any]) -> None:
        with _one_prompt_at_a_time:
            _Prompt([_fill(x, values) for x in frames], stdin, stdout).cmdloop("Entering jdb:")

    debug_callback(stop, operands)
    return token
