"""Straight-line Python that repeats a call of a compiled function, for one signature."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from wengert._impl.api.arguments import StaticSplit, is_same_static
from wengert._impl.base.tree import PyTreeDef, treedef_children
from wengert._impl.base.tree_codegen import flatten_source, unflatten_source
from wengert._impl.core.array import ConcreteArray, as_array
from wengert._impl.core.avals import ShapedArray
from wengert._impl.runtime.executable import Executable

# (trace context, args, kwargs) -> (result,), or None if the call has another signature
FastPath = Callable[[Any, tuple[Any, ...], dict[str, Any]], Any]


def _converter(aval: ShapedArray, may_borrow: bool) -> Callable[[Any], Any]:
    """Makes arrays of NumPy data and Python scalars, and leaves the call to refuse the rest."""
    shape, dtype = aval.shape, aval.dtype
    may_borrow = may_borrow and not aval.weak_type

    def convert(x: Any) -> Any:
        if may_borrow and type(x) is np.ndarray and x.shape == shape and x.dtype == dtype:
            if x.flags.c_contiguous and x.flags.aligned:
                return ConcreteArray(aval, x)
        return as_array(x) if isinstance(x, np.ndarray | np.generic | int | float | complex) else x

    return convert


def make_fast_path(
    split: StaticSplit, context: Any, executable: Executable, out_tree: PyTreeDef
) -> FastPath:
    namespace: dict[str, Any] = {
        "expected": context,
        "call": executable.call,
        "same": is_same_static,
    }
    args_tree, kwargs_tree = treedef_children(split.tree)
    trees = dict(zip(split.positions, treedef_children(args_tree)))
    keywords = [*kwargs_tree.unflatten(range(kwargs_tree.num_leaves))]
    keyword_trees = dict(zip(sorted(keywords), treedef_children(kwargs_tree)))
    count = len(split.positions) + len(split.static_args)
    namespace["keywords"] = {*keywords, *split.static_kwargs}
    other_keywords = "kwargs.keys() != keywords" if namespace["keywords"] else "kwargs"
    lines = [f"if context is not expected or len(args) != {count} or {other_keywords}: return None"]
    leaves: list[str] = []

    def fetch(place: Any) -> str:
        name = f"x{len(lines)}"
        namespace[f"{name}_key"] = place
        lines.append(
            f"{name} = args[{place}]" if isinstance(place, int) else f"{name} = kwargs[{name}_key]"
        )
        return name

    for place, value in [*split.static_args.items(), *split.static_kwargs.items()]:
        name = fetch(place)
        namespace[fixed := f"{name}_value"] = value
        lines.append(f"if {name} is not {fixed} and not same({name}, {fixed}): return None")
    for place, tree in [*trees.items(), *keyword_trees.items()]:
        more_lines, more_leaves = flatten_source(tree, fetch(place), namespace)
        lines += more_lines
        leaves += more_leaves
    for i, (leaf, aval) in enumerate(zip(split.leaves, executable.jaxpr.in_avals)):
        if not isinstance(leaf, ConcreteArray):
            namespace[f"convert{i}"] = _converter(aval, not executable.keeps_inputs)
            leaves[i] = f"convert{i}({leaves[i]})"
    lines += [f"results = call({', '.join(leaves)})", "if results is None: return None"]
    outputs = [f"results[{i}]" for i in range(out_tree.num_leaves)]
    more_lines, result = unflatten_source(out_tree, outputs, namespace)
    body = "\n ".join([*lines, *more_lines, f"return ({result},)"])
    exec(compile(f"def repeat(context, args, kwargs):\n {body}", __file__, "exec"), namespace)
    return namespace.pop("repeat")  # no cycle, so that the code is freed with the function
