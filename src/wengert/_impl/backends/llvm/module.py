"""Modules of LLVM IR: functions and data, what they need from outside, and their parts."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from hashlib import blake2b
from typing import Any, ClassVar, NamedTuple
from weakref import WeakValueDictionary

from wengert._impl.backends.llvm.builder import Function
from wengert._impl.backends.llvm.types import Type
from wengert._impl.compiler.target import Target
from wengert._impl.core.sizes import Evaluator, Size

_LEAST_PART = 8000  # characters of IR, which take LLVM longer than starting on a part does
_EARLY_PART = 16000  # from which a part may end before its module does
_SYMBOL = re.compile(r"@([\w.]+)")
# Without these widths, LLVM splits 512-bit vectors in two on some processors.
_ATTRIBUTES = 'nounwind "min-legal-vector-width"="512" "prefer-vector-width"="512"'
_PROBES = ' "probe-stack"="inline-asm"'  # on Windows, LLVM calls `__chkstk` unasked


class Routine:
    """A function that many modules call. It is compiled on its own, once, at first need.

    `build(module)` must define the function `name`, which is unique in the process. It is
    built anew for each target, so it takes the width of its vectors from the module.
    """

    def __init__(self, name: str, build: Callable[[Module], None]) -> None:
        self.name, self.build = name, build


class Import:
    """A symbol whose address `locate()` gives when a module that uses it is loaded."""

    # For stored code, which knows only the names.
    by_name: ClassVar[WeakValueDictionary[str, Import]] = WeakValueDictionary()

    def __init__(self, name: str, locate: Callable[[], int]) -> None:
        self.name, self.locate = name, locate
        self.by_name[name] = self


class _Definition(NamedTuple):
    head: str
    body: str
    name: str


class Part(NamedTuple):
    """Some functions of a module, which compile apart from the others."""

    text: str
    optimize: bool


def _name_of(content: str) -> str:
    """Equal code has one name in every module, so a part's text is a key for its object code."""
    return "f" + blake2b(content.encode(), digest_size=12).hexdigest()


class Module:
    """Functions and data that are compiled together. `str(module)` is their LLVM IR."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.optimize = True  # if not, it compiles about five times sooner, to slower code
        self.exports: list[str] = []
        self.visibility = ""  # of those, in LLVM's words
        self.dependencies: dict[str, Routine | Import] = {}
        self._declarations: dict[str, str] = {}
        self.parameters: dict[str, Sequence[Type]] = {}  # of what is declared
        self._functions: dict[str, _Definition] = {}
        self._data: dict[str, str] = {}
        self.on_part: Callable[[Part], None] | None = None  # which is given parts as they are made
        self._unsent: dict[bool, list[_Definition]] = {True: [], False: []}
        self.shared: dict[
            Any, str
        ] = {}  # the names of functions, by keys that their emitters choose
        # Each gives some int64s of a table that is filled in for each value of the symbolic sizes.
        self.late_numbers: list[Callable[[Evaluator], Sequence[int]]] = []
        self._late_count = 0
        self._places: dict[Size, int] = {}

    def add_late_numbers(self, count: int, compute: Callable[[Evaluator], Sequence[int]]) -> int:
        """The place in the table of the first of `count` numbers."""
        self.late_numbers.append(compute)
        self._late_count += count
        return self._late_count - count

    def place_of(self, size: Size) -> int:
        if size not in self._places:
            self._places[size] = self.add_late_numbers(1, lambda value: [value(size)])
        return self._places[size]

    def function(self, result: Type | None, *parameters: Type) -> Function:
        return Function(self, result, parameters)

    def define(self, function: Function, export_as: str | None = None) -> str:
        """Finish `function` and return its name. Equal private functions are defined once."""
        result = "void" if function.result is None else function.result.text
        last = "ret void" if function.result is None else "unreachable"
        body = "\n".join([*function._allocations, *function._lines, last])
        parameters = f"({', '.join(map(str, function.arguments))})"
        name = export_as or _name_of(f"{function.optimize}{result}{parameters}{body}")
        if export_as is not None:
            self.exports.append(export_as)
        elif name in self._functions:
            return name
        head, unsent = f"{result} @{name}{parameters}", self._unsent[function.optimize]
        self._functions[name] = _Definition(head, body, name)
        unsent.append(self._functions[name])
        # Content chooses where a part ends, so an edit leaves the parts after it as they were.
        least = _EARLY_PART if name[-1] in "0123" else 4 * _EARLY_PART
        if self.on_part is not None and sum(len(x.body) for x in unsent) >= least:
            self.on_part(Part(self._text(unsent), function.optimize))
            unsent.clear()
        return name

    def data(self, content: bytes) -> str:
        """The name of read-only data."""
        escaped = "\\" + content.hex("\\") if content else ""
        name = _name_of(text := f'constant [{len(content)} x i8] c"{escaped}", align 64')
        self._data[name] = f"@{name} = private {text}"
        return name

    def variable(self, name: str, size: int, start: bytes = b"") -> str:
        """Writable memory, which is zero after `start`. The module must be compiled whole."""
        escaped = "\\" + start.ljust(size, b"\0").hex("\\") if start else ""
        content = f'c"{escaped}"' if start else "zeroinitializer"
        self._data[name] = f"@{name} = internal global [{max(size, 1)} x i8] {content}, align 128"
        return name

    def declare(
        self, target: str | Routine | Import, result: Type | None, parameters: Sequence[Type]
    ) -> str:
        """Make an outside symbol usable by `call` and `address_of`, and return its name."""
        name = target if isinstance(target, str) else target.name
        if name not in self._declarations:
            listed = ", ".join(type.text for type in parameters)
            returned = "void" if result is None else result.text
            self._declarations[name] = f"declare {returned} @{name}({listed})"
            self.parameters[name] = parameters
            if not isinstance(target, str):
                self.dependencies[name] = target
        return name

    def symbols(self) -> list[str]:
        """The names that it needs from outside, but for LLVM's intrinsics."""
        own = (*self._functions, *self._data)
        return [x for x in self._declarations if x not in own and not x.startswith("llvm.")]

    def parts(self, most: int) -> list[Part]:
        """What `on_part` has not been given, in about equal parts for `most` threads."""
        parts = []
        for optimize, unsent in self._unsent.items():
            total = sum(len(x.body) for x in unsent)
            count = min(most, len(unsent), total // _LEAST_PART + 1)
            shares: list[list[_Definition]] = [[] for _ in range(count)]
            for definition in sorted(unsent, key=lambda x: -len(x.body)):
                min(shares, key=lambda share: sum(len(x.body) for x in share)).append(definition)
            parts += [Part(self._text(share), optimize) for share in shares]
        return parts

    def __str__(self) -> str:
        return self._text(list(self._functions.values()))

    def _text(self, defined: Sequence[_Definition]) -> str:
        is_whole = len(defined) == len(self._functions) and bool(self.exports) and not self.on_part
        linkage, heads = [self.visibility, "internal " * is_whole], {x.head for x in defined}
        functions = "".join(
            f"define {linkage[x.name not in self.exports]}{x.head} #0 {{\nentry:\n{x.body}\n}}\n"
            for x in defined
        )
        lines = []
        for name in dict.fromkeys(_SYMBOL.findall(functions)):
            if name not in self._functions:
                lines.append(self._data.get(name) or self._declarations[name])
            elif (head := self._functions[name].head) not in heads:
                lines.append(f"declare {head}")
        attributes = _ATTRIBUTES + _PROBES * (not self.target.is_windows)
        return "\n".join([*lines, f"{functions}attributes #0 = {{ {attributes} }}", ""])
