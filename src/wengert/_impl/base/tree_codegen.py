"""Straight-line Python that takes apart, or builds, the trees of one structure.

The lines are unindented statements of a function whose globals are `namespace`. Users' keys and
classes go into `namespace`, never into the text. Every name made here starts with `_t`, and
several calls may share one namespace and one function.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wengert._impl.base.tree_nodes import DICT, LIST, NAMEDTUPLE, NONE, TUPLE, NodeType
from wengert._impl.base.treedef import PyTreeDef, fold, same_aux


class _Names:
    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace

    def variable(self) -> str:
        count = self._namespace["_t_count"] = self._namespace.get("_t_count", 0) + 1
        return f"_t{count}"

    def constant(self, value: Any) -> str:
        name = self.variable()
        self._namespace[name] = value
        return name


def _items(expressions: Sequence[str]) -> str:
    return "".join(f"{expression}, " for expression in expressions)


def flatten_source(
    treedef: PyTreeDef, root: str, namespace: dict[str, Any]
) -> tuple[list[str], list[str]]:
    """Lines that take apart the variable `root`, and the variables that then hold its leaves.

    The lines `return None` if a container or its auxiliary data differs. Leaves aren't checked.
    """
    names = _Names(namespace)
    lines: list[str] = []
    leaves: list[str] = []
    pending = [root]
    for node in reversed(treedef._nodes):
        value = pending.pop()
        if node is None:
            leaves.append(value)
            continue
        node_type, arity, aux = node
        children = [names.variable() for _ in range(arity)]
        pending += children
        if node_type is NONE:
            lines.append(f"if {value} is not None: return None")
            continue
        cls = names.constant(aux if node_type is NAMEDTUPLE else node_type.cls)
        if node_type is NAMEDTUPLE:  # its class fixes its length, and may redefine `len`
            lines += [
                f"if type({value}) is not {cls}: return None",
                f"{value} = tuple(tuple.__iter__({value}))",
            ]
        elif node_type in (TUPLE, LIST, DICT):
            lines.append(f"if type({value}) is not {cls} or len({value}) != {arity}: return None")
        else:
            items, found = names.variable(), names.variable()
            split, same, wanted = map(names.constant, (node_type.split, same_aux, aux))
            lines += [
                f"if type({value}) is not {cls}: return None",
                f"{items}, {found} = {split}({value})",
                f"if len({items}) != {arity}: return None",
                f"if {found} is not {wanted} and not {same}({found}, {wanted}): return None",
            ]
            value = items
        if children and node_type is DICT:
            reads = [f"{name} = {value}[{names.constant(key)}]" for name, key in zip(children, aux)]
            lines += [f"try: {'; '.join(reads)}", "except KeyError: return None"]
        elif children:
            lines.append(f"{_items(children)}= {value}")
    return lines, leaves[::-1]


def unflatten_source(
    treedef: PyTreeDef, leaf_expressions: Sequence[str], namespace: dict[str, Any]
) -> tuple[list[str], str]:
    """Lines that build a tree with these leaves, and an expression for it after they have run.

    Each leaf expression is evaluated once, but not necessarily in order.
    """
    names = _Names(namespace)
    lines: list[str] = []

    def build(node_type: NodeType, aux: Any, children: list[str]) -> str:
        if node_type is NONE:
            return "None"
        if node_type is TUPLE:
            expression = f"({_items(children)})"
        elif node_type is LIST:
            expression = f"[{_items(children)}]"
        elif node_type is DICT:
            pairs = [f"{names.constant(key)}: {child}" for key, child in zip(aux, children)]
            expression = "{" + _items(pairs) + "}"
        elif node_type is NAMEDTUPLE:
            expression = f"{names.constant(aux)}({_items(children)})"
        else:
            unflatten = names.constant(node_type.unflatten)
            expression = f"{unflatten}({names.constant(aux)}, ({_items(children)}))"
        # One statement per container, since Python's parser limits how deep expressions nest.
        variable = names.variable()
        lines.append(f"{variable} = {expression}")
        return variable

    return lines, fold(treedef, leaf_expressions, build)
