"""Keeps the tests' compiled code out of the user's cache, and adds `--sweep-slice`."""

import atexit
import hashlib
import os
import shutil
import tempfile
import time

import pytest

if "WENGERT_CACHE_DIR" not in os.environ:
    os.environ["WENGERT_CACHE_DIR"] = tempfile.mkdtemp(prefix="wengert-tests-")
    atexit.register(shutil.rmtree, os.environ["WENGERT_CACHE_DIR"], ignore_errors=True)


class SweepSlice:
    """Runs some of the sweeps after the other tests, in an order that only the seed decides."""

    CASES, SECONDS = 600, 60

    def __init__(self, seed):
        self.seed, self.spent = seed, 0.0

    def pytest_collection_modifyitems(self, config, items):
        sweeps = [item for item in items if item.get_closest_marker("sweep")]
        sweeps.sort(key=lambda item: hashlib.sha256(f"{self.seed} {item.nodeid}".encode()).digest())
        config.hook.pytest_deselected(items=sweeps[self.CASES :])
        items[:] = [x for x in items if not x.get_closest_marker("sweep")] + sweeps[: self.CASES]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item):
        if not item.get_closest_marker("sweep"):
            return (yield)
        if self.spent > self.SECONDS:
            item.add_marker(pytest.mark.skip(reason="the slice's time is spent"))
        start = time.monotonic()
        result = yield
        self.spent += time.monotonic() - start
        return result


def pytest_addoption(parser):
    description = "also run about a minute of the sweeps, chosen by SEED"
    parser.addoption("--sweep-slice", metavar="SEED", help=description)


def pytest_configure(config):
    if (seed := config.getoption("--sweep-slice")) is not None:
        if config.option.markexpr == "not sweep":
            config.option.markexpr = ""
        config.pluginmanager.register(SweepSlice(seed))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    """Files that compare with JAX are skipped where it can't be installed."""
    report = yield
    if report.failed and "No module named 'jax'" in str(report.longrepr):
        report.outcome, report.longrepr = "skipped", (str(collector.path), 1, "needs JAX")
    return report


def pytest_runtest_setup(item):
    if item.get_closest_marker("fork") and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    for marker in item.iter_markers("needs"):
        pytest.importorskip(*marker.args)
