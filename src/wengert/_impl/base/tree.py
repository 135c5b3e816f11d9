"""Pytrees: nested containers, flattened to a list of leaves and a structure."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from wengert._impl.base import naming
from wengert._impl.base.callers import for_user
from wengert._impl.base.tree_keys import keystr as keystr
from wengert._impl.base.tree_nodes import (
    DICT,
    LEAF_CLASSES,
    LIST,
    NAMEDTUPLE,
    NONE,
    TUPLE,
    Partial as Partial,
    node_type_of,
    register_dataclass,
    register_pytree_node as register_pytree_node,
    sorted_keys,
)
from wengert._impl.base.treedef import LEAF, Node, PyTreeDef as PyTreeDef, join, same_aux

IsLeaf = Callable[..., bool] | None
Path = tuple[Any, ...]

_MAX_DEPTH = 4096
_NONE_NODE = (NONE, 0, None)
_MISSING: Any = object()


def _check_descent(node: Any, depth: int, landmark: Any) -> Any:
    """Refuse a cycle or an absurd depth, and return the landmark for the node's children.

    This is Brent's method: the landmark is the ancestor at the last depth that was a power of two.
    """
    if node is landmark:
        raise RecursionError(f"A pytree can't contain itself, but this {type(node).__name__} does.")
    if depth >= _MAX_DEPTH:
        raise RecursionError(f"A pytree can't be nested {_MAX_DEPTH} levels deep.")
    return landmark if depth & (depth - 1) else node


def _flatten_into(
    node: Any, leaves: list[Any], nodes: list[Node], is_leaf: IsLeaf, depth: int, landmark: Any
) -> None:
    """Append the leaves and nodes of `node`, which `is_leaf` has already declined."""
    cls = type(node)
    children: Sequence[Any]
    entry: Node
    if cls is tuple:
        children, entry = node, (TUPLE, len(node), None)
    elif cls is dict:
        keys = sorted_keys(node) if len(node) > 1 else tuple(node)
        children, entry = [node[key] for key in keys] if keys else (), (DICT, len(keys), keys)
    elif cls is list:
        children, entry = node, (LIST, len(node), None)
    elif node is None:
        nodes.append(_NONE_NODE)
        return
    else:
        node_type = node_type_of(cls)
        if node_type is None:
            leaves.append(node)
            nodes.append(None)
            return
        children, aux = (
            (tuple(tuple.__iter__(node)), cls) if node_type is NAMEDTUPLE else node_type.split(node)
        )
        entry = (node_type, len(children), aux)
    if depth >= 8:
        landmark = _check_descent(node, depth, landmark)
    for child in children:
        if (is_leaf is not None and is_leaf(child)) or type(child) in LEAF_CLASSES:
            leaves.append(child)
            nodes.append(None)
        else:
            _flatten_into(child, leaves, nodes, is_leaf, depth + 1, landmark)
    nodes.append(entry)


def tree_flatten(tree: Any, is_leaf: IsLeaf = None) -> tuple[list[Any], PyTreeDef]:
    """The leaves of a pytree from left to right (dictionaries by sorted key), and its structure.

    A subtree for which `is_leaf` is true counts as one leaf.
    """
    if (is_leaf is not None and is_leaf(tree)) or type(tree) in LEAF_CLASSES:
        return [tree], LEAF
    leaves: list[Any] = []
    nodes: list[Node] = []
    _flatten_into(tree, leaves, nodes, is_leaf, 0, None)
    return leaves, PyTreeDef(nodes, len(leaves))


def tree_unflatten(treedef: PyTreeDef, leaves: Iterable[Any]) -> Any:
    """The pytree that has this structure and these leaves."""
    return treedef.unflatten(leaves)


def tree_leaves(tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """The leaves of a pytree."""
    return tree_flatten(tree, is_leaf)[0]


def tree_structure(tree: Any, is_leaf: IsLeaf = None) -> PyTreeDef:
    """The structure of a pytree."""
    return tree_flatten(tree, is_leaf)[1]


def skeleton(treedef: PyTreeDef) -> Any:
    """A tree of this structure. Its leaves are plain objects, which users' nodes know to expect."""
    return treedef.unflatten([object()] * treedef.num_leaves)


def _subtrees(treedef: PyTreeDef, prefix: Any, tree: Any, is_leaf: IsLeaf) -> list[Any]:
    """`treedef.flatten_up_to(tree)` for the structure of `prefix`; an error names the path."""
    try:
        return treedef.flatten_up_to(tree)
    except ValueError as error:
        for path, ours, theirs in structure_differences(prefix, tree, is_leaf, prefix=True):
            raise ValueError(
                f"pytree structure error: at {keystr(path) or 'the root'}, the prefix tree has "
                f"{ours} but the full tree has {theirs}. {error}"
            ) from None
        raise


@for_user
def tree_map(f: Callable[..., Any], tree: Any, *rest: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `tree` of `f(leaf, *others)`, where the others stand at that place in `rest`."""
    leaves, treedef = tree_flatten(tree, is_leaf)
    # A comprehension, since `map` would take a StopIteration from `f` for its own end.
    if not rest:
        return treedef.unflatten([f(leaf) for leaf in leaves])
    columns = [_subtrees(treedef, tree, other, is_leaf) for other in rest]
    return treedef.unflatten([f(*row) for row in zip(leaves, *columns)])


def tree_flatten_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> tuple[list[tuple[Path, Any]], PyTreeDef]:
    """Like `tree_flatten`, but each leaf comes in a pair after its key path."""
    leaves: list[tuple[Path, Any]] = []
    nodes: list[Node] = []
    stops = is_leaf
    if is_leaf is not None and not is_leaf_takes_path:
        stops = lambda _, node: is_leaf(node)
    _flatten_paths_into(tree, (), leaves, nodes, stops, None)
    return leaves, PyTreeDef(nodes, len(leaves))


def _flatten_paths_into(
    node: Any, path: Path, leaves: list[Any], nodes: list[Node], is_leaf: IsLeaf, landmark: Any
) -> None:
    node_type = None if is_leaf is not None and is_leaf(path, node) else node_type_of(type(node))
    if node_type is None:
        leaves.append((path, node))
        nodes.append(None)
        return
    pairs, aux = node_type.split_with_keys(node)
    if len(path) >= 8 and pairs:
        landmark = _check_descent(node, len(path), landmark)
    for key, child in pairs:
        _flatten_paths_into(child, (*path, key), leaves, nodes, is_leaf, landmark)
    nodes.append((node_type, len(pairs), aux))


def tree_leaves_with_path(
    tree: Any, is_leaf: IsLeaf = None, is_leaf_takes_path: bool = False
) -> list[tuple[Path, Any]]:
    """The (key path, leaf) pairs of a pytree."""
    return tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)[0]


@for_user
def tree_map_with_path(
    f: Callable[..., Any],
    tree: Any,
    *rest: Any,
    is_leaf: IsLeaf = None,
    is_leaf_takes_path: bool = False,
) -> Any:
    """Like `tree_map`, but `f` gets the leaf's key path as its first argument."""
    pairs, treedef = tree_flatten_with_path(tree, is_leaf, is_leaf_takes_path)
    # An `is_leaf` that takes paths can't help to explain a mismatch.
    stops = None if is_leaf_takes_path else is_leaf
    rows = zip(pairs, *[_subtrees(treedef, tree, other, stops) for other in rest])
    return treedef.unflatten([f(*pair, *others) for pair, *others in rows])


@for_user
def tree_reduce(
    function: Callable[[Any, Any], Any],
    tree: Any,
    initializer: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """`functools.reduce` over the leaves."""
    start = () if initializer is _MISSING else (initializer,)
    return functools.reduce(function, tree_leaves(tree, is_leaf), *start)


@for_user
def tree_reduce_associative(
    operation: Callable[[Any, Any], Any],
    tree: Any,
    *,
    identity: Any = _MISSING,
    is_leaf: IsLeaf = None,
) -> Any:
    """Combine the leaves by halves. `identity` is the result for a tree without leaves."""

    def combine(leaves: list[Any]) -> Any:
        half = len(leaves) // 2
        return operation(combine(leaves[:half]), combine(leaves[half:])) if half else leaves[0]

    if leaves := tree_leaves(tree, is_leaf):
        return combine(leaves)
    if identity is _MISSING:
        raise TypeError("Reducing a tree without leaves needs an identity.")
    return identity


def tree_all(tree: Any, *, is_leaf: IsLeaf = None) -> bool:
    """Whether every leaf is true."""
    return all(tree_leaves(tree, is_leaf))


def tree_transpose(
    outer_treedef: PyTreeDef, inner_treedef: PyTreeDef | None, pytree_to_transpose: Any
) -> Any:
    """Turn an outer tree of inner trees inside out. None infers the inner structure."""
    leaves, treedef = tree_flatten(pytree_to_transpose)
    if inner_treedef is None:
        subtrees = outer_treedef.flatten_up_to(pytree_to_transpose)
        if not subtrees:
            raise ValueError("The inner structure can't be inferred from a tree without leaves.")
        inner_treedef = tree_structure(subtrees[0])
    width = inner_treedef.num_leaves
    if len(leaves) != outer_treedef.num_leaves * width:
        raise TypeError(f"Mismatch\n{treedef}\n != \n{outer_treedef.compose(inner_treedef)}")
    columns = [outer_treedef.unflatten(leaves[i::width]) for i in range(width)]
    return inner_treedef.unflatten(columns)


def treedef_tuple(treedefs: Iterable[PyTreeDef]) -> PyTreeDef:
    """The structure of a tuple whose items have these structures."""
    return join(TUPLE, None, treedefs)


def treedef_children(treedef: PyTreeDef) -> list[PyTreeDef]:
    """The structures of the root's children."""
    return treedef.children()


def treedef_is_leaf(treedef: PyTreeDef) -> bool:
    """Whether the structure is a single node: a leaf, or a container without children."""
    return treedef.num_nodes == 1


def is_tree_node(typ: type) -> bool:
    """Whether instances of a class are containers of pytrees."""
    return node_type_of(typ) is not None


def all_leaves(iterable: Iterable[Any], is_leaf: IsLeaf = None) -> bool:
    """Whether each item is a leaf."""
    return all((is_leaf is not None and is_leaf(x)) or not is_tree_node(type(x)) for x in iterable)


def _container_type(tree: Any) -> Any:
    node_type = node_type_of(type(tree))
    if node_type is None:
        raise ValueError(f"Can't flatten one level of a {type(tree)}, which is a leaf.")
    return node_type


def flatten_one_level(tree: Any) -> tuple[Sequence[Any], Any]:
    """The children of a container, and its auxiliary data."""
    return _container_type(tree).split(tree)


def flatten_one_level_with_keys(tree: Any) -> tuple[Sequence[tuple[Any, Any]], Any]:
    """The (key, child) pairs of a container, and its auxiliary data."""
    return _container_type(tree).split_with_keys(tree)


def structure_differences(
    first: Any, second: Any, is_leaf: IsLeaf = None, *, prefix: bool = False, path: Path = ()
) -> Iterator[tuple[Path, str, str]]:
    """Where two trees' structures differ: the path, and words for what each has there.

    With `prefix`, a leaf of the first tree matches any subtree of the second.
    """
    first_is_leaf, second_is_leaf = (all_leaves([x], is_leaf) for x in (first, second))
    if first_is_leaf and (prefix or second_is_leaf):
        return
    if first_is_leaf or type(first) is not type(second):
        yield path, _describe(first), _describe(second)
        return
    (pairs, aux), (other_pairs, other_aux) = map(flatten_one_level_with_keys, (first, second))
    if type(first) is dict and aux != other_aux:
        yield path, f"a dict with keys {list(aux)}", f"a dict with keys {list(other_aux)}"
    elif len(pairs) != len(other_pairs):
        name = _describe(first)
        yield path, f"{name} of length {len(pairs)}", f"{name} of length {len(other_pairs)}"
    elif not same_aux(aux, other_aux):
        name = _describe(first)
        yield path, f"{name} with metadata {aux!r}", f"{name} with metadata {other_aux!r}"
    else:
        for (key, child), (_, other) in zip(pairs, other_pairs):
            yield from structure_differences(
                child, other, is_leaf, prefix=prefix, path=(*path, key)
            )


def _describe(node: Any) -> str:
    if node is None:
        return "None"
    name = type(node).__name__
    return f"a {name}" if is_tree_node(type(node)) else f"a leaf of type {name}"


def broadcast_prefix(prefix: Any, tree: Any, is_leaf: IsLeaf = None) -> list[Any]:
    """For each leaf of `tree`, the leaf of `prefix` above it. `is_leaf` applies to `prefix`."""
    values, treedef = tree_flatten(prefix, is_leaf)
    result = []
    for value, subtree in zip(values, _subtrees(treedef, prefix, tree, is_leaf)):
        result += [value] * len(tree_leaves(subtree))
    return result


def tree_broadcast(prefix_tree: Any, full_tree: Any, is_leaf: IsLeaf = None) -> Any:
    """A tree like `full_tree` in which each leaf is the leaf of `prefix_tree` above it."""
    return tree_structure(full_tree).unflatten(broadcast_prefix(prefix_tree, full_tree, is_leaf))


def build_tree(treedef: PyTreeDef, xs: Any) -> Any:
    """The tree of this structure whose leaves are those of the nested iterables `xs`."""
    return treedef.from_iterable_tree(xs)


class PyTreeRegistry:
    """The functions of this module as the methods of `default_registry`, the only registry."""

    flatten = staticmethod(tree_flatten)
    is_node = staticmethod(is_tree_node)
    register_node = staticmethod(register_pytree_node)
    register_dataclass_node = staticmethod(register_dataclass)

    def flatten_with_path(self, tree: Any, leaf_predicate: IsLeaf = None) -> Any:
        return tree_flatten_with_path(tree, leaf_predicate, is_leaf_takes_path=True)

    def flatten_one_level(self, tree: Any) -> Any:
        return flatten_one_level(tree) if is_tree_node(type(tree)) else None

    def flatten_one_level_with_keys(self, tree: Any) -> Any:
        return flatten_one_level_with_keys(tree) if is_tree_node(type(tree)) else None

    def __reduce__(self) -> str:
        self.__module__ = naming.load("tree_util").__name__
        return "default_registry"


default_registry = PyTreeRegistry()
