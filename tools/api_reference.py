"""A hook for MkDocs that writes the API reference from the docstrings, a page for each module."""

import importlib
import inspect
import re

from mkdocs.structure.files import File

import wengert

MODULES = """numpy numpy.linalg numpy.fft lax lax.linalg random nn nn.initializers ops image tree
    tree_util flatten_util dtypes scipy.special scipy.linalg scipy.sparse.linalg scipy.stats
    scipy.signal scipy.ndimage scipy.fft scipy.integrate scipy.interpolate scipy.spatial.transform
    scipy.optimize debug profiler sharding distributed ad_checkpoint custom_derivatives test_util
    dlpack errors experimental.checkify experimental.ode experimental.sparse compat
    pickling export deploy ffi experimental.pallas experimental.serialize_executable""".split()
NAMES = ["wengert", *(f"wengert.{name}" for name in MODULES)]


def _signature(member):
    try:
        signature = inspect.signature(member)
    except (TypeError, ValueError):
        return ""
    bare = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    return re.sub(r" at 0x\w+", "", str(inspect.Signature(bare)))


def _markdown(member):
    """Sections and examples keep their layout."""
    text, *rest = re.split(
        r"\n\n(?=Args:|Returns:|Examples:|>>> )", inspect.getdoc(member) or "", maxsplit=1
    )
    return "\n\n".join([text, *(f"```text\n{x}\n```" for x in rest)])


def _entries(module, prefix=""):
    for name in getattr(module, "__all__", None) or dir(module):
        member = None if name.startswith("_") else getattr(module, name)
        if inspect.ismodule(member) and member.__name__.startswith("wengert.scipy.stats."):
            yield from _entries(member, f"{name}.")
        elif callable(member) and getattr(member, "__module__", "").startswith("wengert"):
            call = f"```text\n{prefix}{name}{_signature(member)}\n```"
            yield f"## `{prefix}{name}`\n\n{call}\n\n{_markdown(member)}"
            if member is wengert.Array:
                yield from _entries(wengert.numpy.zeros(1).at[0], "Array.at[].")


def on_config(config):
    config.nav.append({"API reference": [{name: f"api/{name}.md"} for name in NAMES]})


def on_files(files, config):
    for name in NAMES:
        module = importlib.import_module(name)
        parts = [f"# {name}", (module.__doc__ or "").split("\n\n")[0], *_entries(module)]
        files.append(File.generated(config, f"api/{name}.md", content="\n\n".join(parts)))
