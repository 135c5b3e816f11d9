"""Keeps the tests' compiled code out of the user's cache."""

import atexit
import os
import shutil
import tempfile

if "WENGERT_CACHE_DIR" not in os.environ:
    os.environ["WENGERT_CACHE_DIR"] = tempfile.mkdtemp(prefix="wengert-tests-")
    atexit.register(shutil.rmtree, os.environ["WENGERT_CACHE_DIR"], ignore_errors=True)
