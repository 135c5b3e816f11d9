"""Pytrees, with the table of the classes that are containers."""

from wengert._impl.base.tree_nodes import REGISTRY as _registry  # noqa: F401
from wengert.tree_util import *  # noqa: F403
