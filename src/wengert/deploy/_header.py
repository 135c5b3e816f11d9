"""The C header of a library."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from wengert._impl.core.avals import ShapedArray

_KEYWORDS = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char class compl
    concept const const_cast consteval constexpr constinit continue decltype default delete do
    double dynamic_cast else enum explicit export extern false float for friend goto if inline int
    long main mutable namespace new noexcept not not_eq nullptr operator or or_eq private
    protected public register reinterpret_cast requires restrict return short signed sizeof
    static static_assert static_cast struct switch template this thread_local throw true try typedef
    typeid typename typeof union unsigned using virtual void volatile while xor xor_eq""".split()
)
# LLVM may call these of its own accord.
_LIBRARY = re.compile(r"mem(cpy|move|set)|(fma|fmod|floor|ceil|trunc|rint|sqrt)f?")
_OPENING = """\
/* Written by Wengert. Link with the object file of the same name{libraries}.

   `inputs` and `outputs` point to the arrays below, in order. Each is dense, with its last axis
   fastest, and aligned for its type. No output may overlap another array. A function returns 0, or
   another number if memory runs out. Any number of threads may call at once, each `_in` form with a
   workspace of its own, which needs no alignment. */
#pragma once

#ifdef __cplusplus
extern "C" {{
#endif
"""
_CLOSING = "\n#ifdef __cplusplus\n}\n#endif\n"


def check_name(name: object) -> None:
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name)):
        raise ValueError(f"{name!r} can't name a C function: use letters, digits and underscores.")
    if name in _KEYWORDS or _LIBRARY.fullmatch(name) or name.startswith("wengert_"):
        raise ValueError(f"{name!r} can't name a function: C, C++ or the library itself uses it.")


def _as_comment(text: str) -> str:
    """With nothing that could end a comment or a line, or change the direction of the text."""
    return re.sub(r"[^ -~]|[*/?\\]", lambda found: f"<U+{ord(found[0]):04X}>", text)


def _arrays(prefix: str, leaves: Sequence[tuple[str, ShapedArray]]) -> Iterator[str]:
    yield f"#define {prefix}S {len(leaves)}"
    for i, (path, aval) in enumerate(leaves):
        described = _as_comment(f"{path}: {aval.str_short()}")
        yield f"#define {prefix}_{i}_BYTES {aval.nbytes} /* {described} */"


def declarations(
    name: str,
    symbols: Sequence[str],
    inputs: Sequence[tuple[str, ShapedArray]],
    outputs: Sequence[tuple[str, ShapedArray]],
    workspace_bytes: int,
) -> str:
    lines = ["", *_arrays(f"{name}_INPUT", inputs), *_arrays(f"{name}_OUTPUT", outputs)]
    lines.append(f"#define {name}_WORKSPACE_BYTES {workspace_bytes}")
    for symbol in symbols:
        last = ", void *workspace" * (symbol != name)
        lines.append(f"int {symbol}(const void *const *inputs, void *const *outputs{last});")
    return "\n".join([*lines, ""])


def header(parts: Sequence[str], libraries: Sequence[str]) -> str:
    return "".join([_OPENING.format(libraries=f", and {' '.join(libraries)}"), *parts, _CLOSING])
