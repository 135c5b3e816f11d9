"""Shapes with named sizes, parsed from text, for `eval_shape` and `make_jaxpr`."""

from __future__ import annotations

import ast
import operator
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from wengert._impl.api.inspection import ShapeDtypeStruct
from wengert._impl.base.source import at_user_line
from wengert._impl.base.tree import broadcast_prefix, tree_flatten
from wengert._impl.core.array import abstractify
from wengert._impl.core.sizes import Scope, Size, maximum, minimum

_OPERATORS = {ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul}
_FUNCTIONS = {"floordiv": operator.floordiv, "mod": operator.mod, "max": maximum, "min": minimum}


def _reject(text: str, reason: str) -> NoReturn:
    raise ValueError(at_user_line(f"There is a syntax error in the sizes {text!r}: {reason}."))


class SymbolicScope(Scope):
    """Names of sizes, each at least 1, with constraints such as `"a >= b + 2"` or `"a == 2*b"`."""

    is_strict = True

    def __init__(self, constraints_str: Sequence[str] = ()) -> None:
        if isinstance(constraints_str, str):
            _reject(constraints_str, "constraints are a sequence of strings, not one string")
        super().__init__(())
        self._defined: dict[str, Any] = {}
        for text in sorted(constraints_str, key=lambda text: "==" not in text):
            self._constrain(text)

    def _constrain(self, text: str) -> None:
        if len(parts := re.split("(==|>=|<=)", text)) != 3:
            _reject(text, "a constraint has one of '==', '>=' and '<='")
        left, relation, right = map(str.strip, parts)
        (bound,) = self._sizes_in(right, 1)
        if relation == "==":
            if not left.isidentifier() or left in (*self.names, *self._defined):
                _reject(text, "the left of '==' must be a name that no earlier equation has")
            self._defined[left] = bound
            return
        margin = (self._sizes_in(left, 1)[0] - bound) * (1 if relation == ">=" else -1)
        if self.proves(-1 - margin):
            raise ValueError(at_user_line(f"The constraint {text!r} can't be satisfied."))
        if type(margin) is Size:
            self.state_not_negative(margin)

    def _sizes_in(self, text: str, count: int | None = None) -> list[Any]:
        """The entries of a list of sizes. `_` becomes None, and `...` stays."""
        try:
            tree = ast.parse(text.strip().replace("^", "**") or "()", mode="eval").body
        except SyntaxError as error:
            _reject(text, error.msg)
        nodes = tree.elts if isinstance(tree, ast.Tuple) else [tree]
        if count not in (None, len(nodes)):
            _reject(text, "one size was expected")
        holes = {"_": None, "...": ...} if count is None else {}
        spelled = zip(nodes, map(ast.unparse, nodes))
        return [holes[word] if word in holes else self._value(x, text) for x, word in spelled]

    def _value(self, node: ast.expr, text: str) -> Any:
        value = lambda node: self._value(node, text)
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name) if name != "_":
                if name not in self._defined:
                    self._defined[name] = self.named(name)
                    self.state_not_negative(self._defined[name] - 1)
                return self._defined[name]
            case ast.UnaryOp(ast.USub(), x):
                return -value(x)
            case ast.BinOp(x, ast.Pow(), ast.Constant(int(exponent))):
                return value(x) ** exponent
            case ast.BinOp(x, operation, y) if type(operation) in _OPERATORS:
                return _OPERATORS[type(operation)](value(x), value(y))
            case ast.Call(ast.Name(name), [x, y], []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](value(x), value(y))
        _reject(text, f"{ast.unparse(node)} is not a size")


def _chosen_scope(scope: SymbolicScope | None, constraints: Sequence[str]) -> SymbolicScope:
    if scope is not None and constraints:
        raise ValueError(at_user_line("Give either `scope` or `constraints`, and not both."))
    return SymbolicScope(constraints) if scope is None else scope


def symbolic_shape(
    shape_spec: str | None,
    *,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
    like: Sequence[int | None] | None = None,
) -> tuple[Any, ...]:
    """The shape that a text such as `"batch, 2*n + 1, _"` describes.

    `_` stands for the size that `like` has there, and a final `...` for all its remaining sizes.
    """
    text = "..." if shape_spec is None else shape_spec
    sizes = _chosen_scope(scope, constraints)._sizes_in(text)
    if like is not None and sizes and sizes[-1] is ...:
        sizes[-1:] = [None] * (len(like) - len(sizes) + 1)
    for axis, size in enumerate(sizes):
        known = like[axis] if like is not None and axis < len(like) else None
        if size is ... or size is None and known is None:
            _reject(text, f"axis {axis} is left to `like`, which is {like}")
        if type(size) is int and known not in (None, size):
            _reject(text, f"axis {axis} has size {size}, and `like` is {like}")
        sizes[axis] = known if size is None else size
    return tuple(sizes)


def symbolic_args_specs(
    args: Any,
    shapes_specs: Any,
    constraints: Sequence[str] = (),
    scope: SymbolicScope | None = None,
) -> Any:
    """The types of `args`, with the shapes that a prefix of their tree gives as texts or None."""
    scope, (leaves, tree) = _chosen_scope(scope, constraints), tree_flatten(args)
    texts = broadcast_prefix(shapes_specs, args, is_leaf=lambda x: x is None)
    return tree.unflatten(
        ShapeDtypeStruct(symbolic_shape(text, scope=scope, like=x.shape), x.dtype)
        for text, x in zip(texts, map(abstractify, leaves))
    )
