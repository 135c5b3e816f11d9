"""The structure of arguments and results, as data."""

from __future__ import annotations

import base64
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from wengert._impl.base.tree import PyTreeDef, tree_structure
from wengert._impl.base.treedef import LEAF
from wengert.export._container import Refusal, expect

_T = TypeVar("_T", bound=type)
_SEQUENCES = {"tuple": tuple, "list": list}


class _Registration(NamedTuple):
    cls: type
    name: str
    serialize: Callable[[Any], bytes]
    deserialize: Callable[[bytes], Any]
    from_children: Callable[[Any, Sequence[Any]], Any] | None


_registered: dict[str | type, _Registration] = {}


def register_pytree_node_serialization(
    nodetype: _T,
    *,
    serialized_name: str,
    serialize_auxdata: Callable[[Any], bytes],
    deserialize_auxdata: Callable[[bytes], Any],
    from_children: Callable[[Any, Sequence[Any]], Any] | None = None,
) -> _T:
    """Let exports have a custom pytree node among their arguments and results.

    Call it in both processes, with the same `serialized_name`. The two functions turn the node's
    auxiliary data into bytes and back. `from_children(aux, children)` makes a node, and is needed
    only if the one that the class is registered with won't do. Returns `nodetype`.
    """
    for key, kind in ((nodetype, "type"), (serialized_name, "serialized_name")):
        if key in _registered:
            raise ValueError(f"Duplicate serialization registration for the {kind} {key!r}.")
    _registered[nodetype] = _registered[serialized_name] = _Registration(
        nodetype, serialized_name, serialize_auxdata, deserialize_auxdata, from_children
    )
    return nodetype


def register_namedtuple_serialization(nodetype: _T, *, serialized_name: str) -> _T:
    """Let exports take and return a named tuple. Call it in both processes."""
    if not (issubclass(nodetype, tuple) and hasattr(nodetype, "_fields")):
        raise ValueError(f"{nodetype} is no named tuple: use register_pytree_node_serialization.")
    return register_pytree_node_serialization(
        nodetype,
        serialized_name=serialized_name,
        serialize_auxdata=lambda aux: b"",
        deserialize_auxdata=lambda data: None,
    )


def _keys(keys: Sequence[Any]) -> list[Any]:
    if not all(type(key) in (str, int) for key in keys):
        raise TypeError(f"An export's dictionaries need strings or ints as keys, not {list(keys)}.")
    return list(keys)


register_pytree_node_serialization(
    OrderedDict,
    serialized_name="collections.OrderedDict",
    serialize_auxdata=lambda keys: json.dumps(_keys(keys)).encode(),
    deserialize_auxdata=lambda data: tuple(_keys(json.loads(data))),
)


def encode_tree(tree: PyTreeDef) -> Any:
    if (node := tree.node_data()) is None:
        return "*"
    (cls, aux), children = node, list(map(encode_tree, tree.children()))
    if cls is type(None):
        return None
    if cls in (tuple, list, dict):
        return {"type": cls.__name__, "children": children} | ({"keys": _keys(aux)} if aux else {})
    if cls not in _registered:
        kind = "namedtuple" if issubclass(cls, tuple) else "pytree_node"
        raise ValueError(
            f"Cannot serialize PyTreeDef containing an unregistered type `{cls}`. Call "
            f"`export.register_{kind}_serialization`, or export a function of plain containers."
        )
    data = base64.b64encode(_registered[cls].serialize(aux)).decode()
    return {"type": "custom", "name": _registered[cls].name, "data": data, "children": children}


def decode_tree(node: Any) -> PyTreeDef:
    if node is None or node == "*":
        return LEAF if node else tree_structure(None)
    children = list(map(decode_tree, expect(list, node["children"])))
    if node["type"] in _SEQUENCES:
        described: tuple[type, Any] = _SEQUENCES[node["type"]], None
    elif node["type"] == "dict":
        keys = _keys(expect(list, node.get("keys", [])))
        if keys != sorted(set(keys)) or len(keys) != len(children):
            raise ValueError("a dictionary's keys don't match its values")
        described = dict, keys
    elif (found := _registered.get(expect(str, node["name"]))) is None:
        raise Refusal(
            f"Cannot deserialize a PyTreeDef containing an unregistered type `{node['name']}`. "
            "Register it for serialization, as the process that exported it did."
        )
    else:
        described = found.cls, found.deserialize(base64.b64decode(node["data"], validate=True))
        if found.from_children is not None:
            subtrees = [x.unflatten([0] * x.num_leaves) for x in children]
            return tree_structure(found.from_children(described[1], subtrees))
    return PyTreeDef.from_node_data_and_children(None, described, children)
