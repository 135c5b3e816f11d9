"""What `import jaxlib` gives under the alias, so that the real one is never loaded."""

from wengert.compat._jaxlib import version as version
from wengert.compat._jaxlib.version import __version__ as __version__
