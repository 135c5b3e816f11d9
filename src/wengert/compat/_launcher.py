"""The command line of `wengert`, which runs a program as `python` itself would."""

from __future__ import annotations

import builtins
import importlib
import linecache
import os
import pkgutil
import runpy
import sys
from importlib.machinery import BuiltinImporter, SourceFileLoader, SourcelessFileLoader
from types import ModuleType, TracebackType
from typing import Any, NoReturn

import wengert
from wengert.compat.alias import install

_USAGE = """\
usage: wengert [script.py | -m module | -c code | - | program] [arguments]
       wengert profile [--trace FILE] [script.py | -m module | -c code] [arguments]
       wengert enable | disable | status | --version

Runs a Python program with `import jax` giving Wengert. `python [options] -m wengert` is the same.
Without a program, it starts an interactive prompt or reads one from standard input.

  program    a command such as pytest or jupyter; every Python that it starts gets Wengert
  profile    then say where the time went, and write wengert-trace.json.gz or FILE for Perfetto
  enable     make `import jax` give Wengert in every program of this virtual environment
  disable    undo that
  status     say what `import jax` gives in this environment"""
_CACHED: dict[str, None] = {"__cached__": None} if sys.version_info < (3, 15) else {}


def _refuse(message: str) -> NoReturn:
    print(f"wengert: {message}", file=sys.stderr)
    raise SystemExit(2)


def _set_program_directory(directory: str, *, always: bool = False) -> None:
    """Replace the working directory, which `-m wengert` put first on the path."""
    if not sys.flags.safe_path:
        sys.path[0] = directory
    elif always:
        sys.path.insert(0, directory)


def _run_module(name: str, *, set_argv: bool) -> None:
    # The interpreter's own entry point. `runpy.run_module` would take `__main__` away again when
    # the module's last line has run, while threads and exit handlers still need it.
    runpy._run_module_as_main(name, set_argv)  # type: ignore[attr-defined]


def _run_path(path: str, namespace: dict[str, Any]) -> None:
    absolute = os.path.abspath(path) if os.name == "nt" else os.path.join(os.getcwd(), path)
    if pkgutil.get_importer(absolute) is not None:
        # A directory or a zip archive.
        _set_program_directory(absolute, always=True)
        _run_module("__main__", set_argv=False)
        return
    try:
        with open(absolute, "rb") as file:
            source = file.read()
    except OSError as error:
        _refuse(f"can't open file {absolute!r}: [Errno {error.errno}] {error.strerror}")
    _set_program_directory(os.path.dirname(os.path.realpath(absolute)))
    is_bytecode = path.endswith(".pyc")
    loader = (SourcelessFileLoader if is_bytecode else SourceFileLoader)("__main__", absolute)
    namespace.update(__file__=absolute, __loader__=loader, **_CACHED)
    code: Any = loader.get_code("__main__") if is_bytecode else _compile(source, absolute)
    exec(code, namespace)


def _program_named(name: str) -> str | None:
    """The command that is meant, unless `name` is a script. This environment's come first."""
    if os.path.isfile(name) or os.path.dirname(name) or name.endswith((".py", ".pyc")):
        return None
    if os.path.isfile(os.path.join(name, "__main__.py")):
        return None
    return importlib.import_module("shutil").which(name, path=_search_path())


def _search_path() -> str:
    scripts = importlib.import_module("sysconfig").get_path("scripts")
    return os.pathsep.join([scripts, *os.get_exec_path()])


def _run_program(path: str, arguments: list[str]) -> NoReturn:
    os.environ.update(WENGERT_ALIAS="1", PATH=_search_path())
    try:
        if os.name == "nt":  # where `exec` would return to the shell at once
            raise SystemExit(importlib.import_module("subprocess").call([path, *arguments]))
        # Python ignores these, and a program would inherit that.
        signal = importlib.import_module("signal")
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execv(path, [path, *arguments])
    except OSError as error:
        _refuse(f"can't run {path!r}: {error.strerror}")


def _compile(source: str | bytes, filename: str) -> Any:
    return compile(source, filename, "exec", dont_inherit=True)


def _run_standard_input(namespace: dict[str, Any]) -> None:
    _set_program_directory(os.getcwd() if os.name == "nt" and sys.argv[0] == "-" else "")
    if sys.stdin.isatty():
        getattr(sys, "__interactivehook__", lambda: None)()
        importlib.import_module("code").interact(local=namespace, exitmsg="")
    else:
        namespace.update(__file__="<stdin>", **_CACHED)
        exec(_compile(sys.stdin.buffer.read(), "<stdin>"), namespace)


def _profile(arguments: list[str], namespace: dict[str, Any]) -> None:
    path = "wengert-trace.json.gz"
    if arguments[:1] == ["--trace"] and arguments[1:]:
        _, path, *arguments = arguments
    if not arguments or not (arguments[0][:2] in ("-c", "-m") or os.path.exists(arguments[0])):
        _refuse(f"profile needs a script that exists, -m or -c\n{_USAGE}")
    if not os.access(os.path.dirname(path) or ".", os.W_OK) or os.path.isdir(path):
        _refuse(f"can't write the trace to {path!r}; choose another place with --trace")
    with importlib.import_module("wengert._impl.api.profiling.report").profiling(path):
        _run(arguments, namespace)


def _run(arguments: list[str], namespace: dict[str, Any]) -> None:
    first, *rest = arguments or [""]
    option, value = first[:2], first[2:]
    if option in ("-c", "-m"):
        if not value and not rest:
            _refuse(f"the {option} option needs an argument\n{_USAGE}")
        value = value or rest.pop(0)
        sys.argv[:] = [option, *rest]
        if option == "-m":
            _run_module(value, set_argv=True)
        else:
            _set_program_directory("")
            if sys.version_info >= (3, 13):  # whose tracebacks show the lines of `-c`
                lines = [f"{line}\n" for line in value.splitlines()]
                linecache.cache["<string>"] = (len(value), None, lines, "<string>")
            exec(_compile(value, "<string>"), namespace)
    elif first in ("-h", "--help"):
        print(_USAGE)
    elif first in ("-V", "--version"):
        print(f"wengert {wengert.__version__}")
    elif first == "profile":
        _profile(rest, namespace)
    elif first in ("enable", "disable", "status"):
        importlib.import_module("wengert.compat._environment").main(first, rest)
    elif first in ("", "-"):
        sys.argv[:] = [first, *rest]
        _run_standard_input(namespace)
    elif not first.startswith("-") and (program := _program_named(first)):
        _run_program(program, rest)
    elif first == "--" and rest or not first.startswith("-"):
        sys.argv[:] = rest if first == "--" else arguments
        _run_path(sys.argv[0], namespace)
    else:
        _refuse(f"unknown option {first}; Python's own options go before -m wengert\n{_USAGE}")


def _hide_launcher_from_report() -> None:
    """Have the traceback of the exception that is ending the program start in the program."""
    report = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, frames: TracebackType | None) -> None:
        sys.excepthook = report
        while frames is not None and frames.tb_frame.f_globals is not globals():
            frames = frames.tb_next
        while frames is not None and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        report(kind, error.with_traceback(frames), frames)

    sys.excepthook = hook


def main() -> None:
    """Install the alias, and run the program that `sys.argv` names in a fresh `__main__`."""
    install()
    module = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __loader__=BuiltinImporter)
    if sys.version_info < (3, 14):  # later ones make it on demand, unless it is there already
        module.__annotations__ = {}
    sys.modules["__main__"] = module
    try:
        _run(sys.argv[1:], vars(module))
    except SystemExit:
        raise
    except BaseException:
        _hide_launcher_from_report()
        raise


def command() -> None:
    """The `wengert` command. It starts with the path that `python -m wengert` has."""
    _set_program_directory(os.getcwd())
    main()
