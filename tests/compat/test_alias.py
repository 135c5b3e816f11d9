import os
import subprocess
import sys

import pytest

WHICH = "def which(_=None):\n    import jax\n    return jax.__name__\n"


@pytest.fixture
def python(tmp_path):
    """Runs Python in a directory that has a stand-in for the real JAX on its path."""
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "jax.py").write_text("")

    def run(*arguments, stdin=""):
        paths = filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")])
        return subprocess.run(
            [sys.executable, *arguments],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(paths)},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=120,
        )

    return run


def output(process):
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


REPORT = """
import atexit, sys
print(sys.argv, sys.path[0], __name__, __package__, __spec__ and __spec__.name)
print(sorted(globals()), globals().get("__file__"))
atexit.register(lambda: print(vars(sys.modules["__main__"]) is globals()))
count: int = 1
print(sys.modules["__main__"].__annotations__)
def fail(): raise KeyError("the cause")
fail()
"""


@pytest.mark.parametrize(
    "arguments",
    [["app/__main__.py"], ["app"], ["-m", "app"], ["-c", REPORT], ["-"], ["-cexit(3)"]],
    ids=["script", "directory", "module", "code", "stdin", "exit"],
)
def test_programs_run_as_under_python(python, tmp_path, arguments):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "__main__.py").write_text(REPORT)
    expected = python(*arguments, "-m", "x", stdin=REPORT)
    got = python("-m", "wengert", *arguments, "-m", "x", stdin=REPORT)
    assert (got.returncode, got.stdout) == (expected.returncode, expected.stdout)
    assert got.stderr == expected.stderr


@pytest.mark.parametrize(
    "argument, cause", [("gone.py", "can't open"), ("-m", "needs an argument"), ("-u", "before -m")]
)
def test_bad_command_lines(python, argument, cause):
    process = python("-m", "wengert", argument)
    assert process.returncode == 2 and cause in process.stderr


def test_jax_names_are_wengerts_modules(python):
    code = """
import importlib.metadata, importlib.util, os, wengert.dtypes
assert importlib.util.find_spec("jax").origin == wengert.__file__
os.environ["JAX_ENABLE_X64"] = "1"
import jax, jax.tree_util, jax.version, jax._src, jaxlib.version
from jax.config import config
from jax.errors import JaxRuntimeError
assert jax.jit is wengert.jit and jax.__name__ == "wengert" and jax.__file__ == wengert.__file__
assert wengert.__version__ != jax.__version__ and "jit" in dir(jax)
assert jax.tree_util.__spec__.name == "wengert.tree_util"
assert JaxRuntimeError is wengert.errors.JaxRuntimeError
assert config is jax.config and config.jax_enable_x64
assert importlib.util.find_spec("jax.missing") is None
assert importlib.util.find_spec("jaxlib.missing") is None
print(jax.__version__, jax.version.__version__, jaxlib.__version__)
print(importlib.metadata.version("jax"), importlib.metadata.version("jaxlib"), jax.__version_info__)
"""
    expected = "0.10.2 0.10.2 0.10.2\n0.10.2 0.10.2 (0, 10, 2)\n"
    if sys.version_info >= (3, 12):
        expected = expected.replace("10", "12")
    assert output(python("-m", "wengert", "-c", code)) == expected


def test_install(python):
    code = "from wengert.compat import install; install(); import jax; install(); print(jax)"
    assert "which is wengert" in output(python("-c", code))
    assert "real jax is already imported" in python("-c", "import jax;" + code).stderr


def test_workers_get_the_alias_and_other_children_do_not(python, tmp_path):
    pytest.importorskip("joblib")
    (tmp_path / "site" / "sitecustomize.py").write_text("import sys; sys.customized = True")
    (tmp_path / "main.py").write_text(
        WHICH
        + """
import multiprocessing, subprocess, sys
assert sys.customized
if __name__ == "__main__":
    import joblib
    for method in ("spawn", "spawn" if sys.platform == "win32" else "forkserver"):
        with multiprocessing.get_context(method).Pool(1) as pool:
            print(pool.apply(which))
    print(*joblib.Parallel(2)([joblib.delayed(which)()]), flush=True)
    code = "import jax, os, sys; print(jax.__name__, sys.customized, os.environ['PYTHONPATH'])"
    subprocess.run([sys.executable, "-c", code])
"""
    )
    *workers, child = output(python("-m", "wengert", "main.py")).splitlines()
    assert workers == ["wengert"] * 3
    assert child.startswith(f"jax True {tmp_path / 'site'}")


def test_xdist_workers_get_the_alias(python, tmp_path):
    pytest.importorskip("xdist")
    (tmp_path / "test_it.py").write_text(WHICH + "def test_it(): assert which() == 'wengert'")
    assert "1 passed" in output(python("-m", "wengert", "-m", "pytest", "-q", "-n", "1"))
