import copy
import dataclasses
import functools
import inspect
import operator
import pickle
import random
from collections import OrderedDict, defaultdict, namedtuple

import jax
import numpy as np
import pytest
from jax import tree_util as theirs

import wengert.tree
import wengert.tree_util as ours
from wengert._impl.base.tree import broadcast_prefix
from wengert._impl.base.tree_codegen import flatten_source, unflatten_source

Point = namedtuple("Point", "x y")


@dataclasses.dataclass
class Box:
    items: list
    label: object

    def tree_flatten(self):
        return iter(self.items), self.label

    @classmethod
    def tree_unflatten(cls, label, items):
        return cls(list(items), label)


@dataclasses.dataclass
class Layer:
    weight: object
    bias: object
    name: str = wengert.tree.static(default="layer")


@dataclasses.dataclass(frozen=True)
class Setting:
    level: int


@dataclasses.dataclass
class Named:
    value: object

    def tree_flatten_with_keys(self):
        return [("the value", self.value)], None

    @classmethod
    def tree_unflatten(cls, _, items):
        return cls(*items)


for library in (ours, theirs):
    library.register_pytree_node_class(Box)
    library.register_dataclass(Layer)
    library.register_static(Setting)
    library.register_pytree_with_keys_class(Named)


def random_tree(rng, depth=3):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice([None, Setting(rng.randrange(2)), "text", 1, 2, 3.5])
    child = lambda: random_tree(rng, depth - 1)
    children = lambda: [child() for _ in range(rng.randrange(3))]
    mapping = lambda: dict(zip(rng.sample(["a", "b", "'\n"], 3), children()))
    return rng.choice(
        [
            children,
            mapping,
            lambda: tuple(children()),
            lambda: OrderedDict(mapping()),
            lambda: defaultdict(int, mapping()),
            lambda: Point(child(), child()),
            lambda: Box(children(), [rng.randrange(2)]),
            lambda: Layer(child(), child()),
            lambda: Named(child()),
        ]
    )()


TREES = [random_tree(random.Random(seed), 1 + seed % 3) for seed in range(150)]


def outcome(function, *args, **kwargs):
    try:
        return repr(function(*args, **kwargs))
    except (TypeError, ValueError) as error:
        return type(error)


def is_list(x):
    return isinstance(x, list)


QUERIES = {
    "flatten": lambda t, x: t.tree_flatten(x),
    "is_leaf": lambda t, x: t.tree_flatten(x, is_list),
    "paths": lambda t, x: t.tree_flatten_with_path(x, is_list),
    "is_leaf by path": lambda t, x: t.tree_leaves_with_path(x, lambda p, _: len(p) == 2, True),
    "keystr": lambda t, x: t.tree_map_with_path(lambda p, a, b: (t.keystr(p), a, b), x, x),
    "simple keystr": lambda t, x: t.tree_map_with_path(
        lambda p, _: t.keystr(p, simple=True, separator="/"), x
    ),
    "map": lambda t, x: t.tree_map(str, x),
    "children": lambda t, x: [(c, c.num_leaves) for c in t.tree_structure(x).children()],
    "node_data": lambda t, x: (t.tree_structure(x).node_data(), t.tree_structure(x).num_nodes),
    "treedef_is_leaf": lambda t, x: t.treedef_is_leaf(t.tree_structure(x)),
    "all_leaves": lambda t, x: (t.all_leaves([x]), t.all_leaves([x], lambda n: type(n) is dict)),
    "tuple": lambda t, x: t.treedef_tuple([t.tree_structure(x)] * 2),
    "compose": lambda t, x: t.tree_structure(x).compose(t.tree_structure([1, None, 2])),
    "reduce": lambda t, x: t.tree_reduce(lambda a, b: (a, b), x),
    "reduce from": lambda t, x: t.tree_reduce(lambda a, b: (a, b), x, None),
    "associative": lambda t, x: t.tree_reduce_associative(lambda a, b: (a, b), x, identity=0),
    "all": lambda t, x: t.tree_all(t.tree_map(lambda leaf: leaf != 1, x)),
    "transpose": lambda t, x: t.tree_transpose(t.tree_structure([0, 0]), None, [x, x]),
    "broadcast": lambda t, x: t.tree_broadcast([1, None], [x, x], lambda node: node is None),
    "one level": lambda t, x: [list(t.flatten_one_level(x)[0]), t.flatten_one_level(x)[1]],
    "walk": lambda t, x: t.tree_structure(x).walk(lambda c, _: list(c), str, t.tree_leaves(x)),
}


@pytest.mark.parametrize("name", QUERIES)
def test_random_trees_match_jax(name):
    for tree in TREES:
        assert outcome(QUERIES[name], ours, tree) == outcome(QUERIES[name], theirs, tree), tree


def test_pairs_of_trees_match_jax():
    for a in TREES[:70]:
        for b in TREES[:70]:
            same = ours.tree_structure(a) == ours.tree_structure(b)
            assert same == (theirs.tree_structure(a) == theirs.tree_structure(b))
            assert not same or hash(ours.tree_structure(a)) == hash(ours.tree_structure(b))
            pair = lambda x, y: (x, y)
            assert outcome(ours.tree_map, pair, a, b) == outcome(theirs.tree_map, pair, a, b)


def test_structures_survive_copies():
    for tree in TREES:
        leaves, treedef = ours.tree_flatten(tree)
        rebuilt = ours.PyTreeDef.from_node_data_and_children(
            ours.default_registry, treedef.node_data(), treedef.children()
        )
        for other in (pickle.loads(pickle.dumps(treedef)), copy.deepcopy(treedef), rebuilt):
            assert other == treedef and hash(other) == hash(treedef)
            assert other.unflatten(iter(leaves)) == tree


def test_generated_code_agrees_with_jax():
    for tree in TREES[:70]:
        namespace, treedef = {}, ours.tree_structure(tree)
        lines, leaves = flatten_source(treedef, "root", namespace)
        more, expression = unflatten_source(treedef, leaves, namespace)
        body = [*lines, *more, f"return [{', '.join(leaves)}], {expression}"]
        exec("def run(root):\n    " + "\n    ".join(body), namespace)
        for other in TREES[:70]:
            try:
                expected = theirs.tree_structure(tree).flatten_up_to(other), other
            except ValueError:
                expected = None
            assert namespace["run"](other) == expected


@pytest.mark.parametrize("module", ["tree", "tree_util"])
def test_names_and_parameters_match_jax(module):
    for name, value in vars(getattr(jax, module)).items():
        if not name.startswith("_"):
            mine = getattr(getattr(wengert, module), name)
            if inspect.isfunction(value):
                wanted, got = (list(inspect.signature(f).parameters) for f in (value, mine))
                assert got == wanted, name


def test_partial_keeps_an_inner_partial_whole():
    inner = functools.partial(operator.sub, 10)
    outer = ours.Partial(inner, 3)
    leaves, treedef = ours.tree_flatten(outer)
    assert leaves == [3] and treedef == ours.tree_structure(ours.Partial(inner, 4))
    assert ours.tree_map(lambda x: x + 1, outer)() == 6
    assert pickle.loads(pickle.dumps(outer))() == copy.copy(outer)() == 7
    keywords = ours.Partial(dict, func=1)
    assert ours.tree_map(str, keywords)() == {"func": "1"}


def test_registering_a_class_that_was_a_leaf():
    class Late:
        pass

    assert len(ours.tree_leaves([Late()])) == 1
    ours.register_static(Late)
    assert ours.tree_leaves([Late()]) == []
    with pytest.raises(ValueError, match="Duplicate"):
        ours.register_static(Late)


@pytest.mark.parametrize("flatten", [ours.tree_flatten, ours.tree_flatten_with_path])
def test_cycles_and_absurd_depth_are_refused(flatten):
    cycle = list(range(1000))
    cycle.append({"a": (cycle,)})
    with pytest.raises(RecursionError, match="contain itself"):
        flatten(cycle)
    nest = lambda depth: functools.reduce(lambda tree, _: [tree], range(depth), 1)
    assert flatten(nest(500))[1].num_nodes == 501
    with pytest.raises(RecursionError):
        flatten(nest(5000))


def test_errors_name_the_cause():
    with pytest.raises(ValueError, match=r"at \['a'\]\[1\].*tuple of length 1.*length 2"):
        broadcast_prefix({"a": [0, (0,)]}, {"a": [1, (2, 3)]})
    with pytest.raises(ValueError, match="sortable"):
        ours.tree_leaves({1: 0, "a": 0})
    with pytest.raises(ValueError, match="Too few leaves"):
        ours.tree_structure([1, 2]).unflatten([1])
    with pytest.raises(ValueError, match="an array belongs among the children"):
        operator.eq(*(ours.tree_structure(Box([], np.ones(2))) for _ in range(2)))
    with pytest.raises(ValueError, match=r"Missing fields: \['b'\]"):
        ours.register_dataclass(dataclasses.make_dataclass("Pair", ["a", "b"]), ["a"], [])

    class Broken:
        pass

    ours.register_pytree_node(Broken, lambda _: (1, None), lambda *_: Broken())
    with pytest.raises(ValueError, match="Broken.*must return a pair"):
        ours.tree_leaves(Broken())


def test_build_tree():
    treedef = ours.tree_structure({"a": (0, 0), "b": 0})
    assert ours.build_tree(treedef, [[1, 2], 3]) == {"a": (1, 2), "b": 3}
