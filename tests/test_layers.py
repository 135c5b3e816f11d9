"""What import-linter's contracts can't say. It checks the order of the layers."""

import ast
from pathlib import Path

from scipy.sparse import csgraph, dok_array

import wengert

ROOT = Path(wengert.__file__).parent


def module_name(path):
    return ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__")


FILES = {module_name(path): path for path in ROOT.rglob("*.py")}


def imports(name, lazily):
    """The modules of ours that a module imports: if `lazily`, with `import_module` too."""
    tree = ast.parse(FILES[name].read_text(encoding="utf-8"))
    is_for_checkers = lambda x: isinstance(x, ast.If) and ast.unparse(x.test) == "TYPE_CHECKING"
    for node in filter(is_for_checkers, tree.body):
        node.body = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (x.name for x in node.names if x.name in FILES)
        elif isinstance(node, ast.ImportFrom) and node.module in FILES:
            named = (f"{node.module}.{x.name}" for x in node.names)
            yield from (x if x in FILES else node.module for x in named)
        elif (
            lazily
            and isinstance(node, ast.Call)
            and ast.unparse(node.func).endswith("import_module")
        ):
            yield from (x.value for x in node.args if getattr(x, "value", None) in FILES)


def test_no_files_import_each_other_across_folders():
    names, graph = list(FILES), dok_array((len(FILES),) * 2)
    for i, name in enumerate(names):
        for other in imports(name, False):
            graph[i, names.index(other)] = 1
    folders = {}
    for name, circle in zip(names, csgraph.connected_components(graph, connection="strong")[1]):
        folders.setdefault(circle, {})[FILES[name].parent] = name
    assert not [list(x.values()) for x in folders.values() if len(x) > 1]


def test_no_private_module_imports_a_public_one():
    is_private = lambda name: name.startswith("wengert._impl")
    upward = {
        (x, y) for x in filter(is_private, FILES) for y in imports(x, True) if not is_private(y)
    }
    # These hand a public object to the user: an array's namespace, and what a pickle is to name.
    assert upward == {
        ("wengert._impl.numpy.methods", "wengert.numpy"),
        ("wengert._impl.base.naming", "wengert.pickling"),
    }


def primitives_defined(name):
    """The lines of a module that call one of the functions and classes that make primitives."""
    tree = ast.parse(FILES[name].read_text(encoding="utf-8"))
    makers = {"Primitive", "builtin", "elementwise", "Special", "special"}
    imported = [
        x for node in ast.walk(tree) if isinstance(node, ast.ImportFrom) for x in node.names
    ]
    makers |= {x.asname for x in imported if x.name in makers}
    calls = (node for node in ast.walk(tree) if isinstance(node, ast.Call))
    return [f"{name}:{x.lineno}" for x in calls if ast.unparse(x.func).split(".")[-1] in makers]


def test_the_array_libraries_define_no_primitives():
    assert primitives_defined("wengert._impl.library.activations")
    packages = tuple(f"wengert.{x}." for x in ("nn", "numpy", "random", "scipy", "_impl.numpy"))
    names = [name for name in FILES if f"{name}.".startswith(packages)]
    assert not [place for name in names for place in primitives_defined(name)]
