import gzip
import json
import re
import subprocess
import sys
import time

import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import profiler
from wengert._impl.base import events
from wengert._impl.runtime import executable


def read_events(directory):
    (path,) = directory.glob("plugins/profile/*/perfetto_trace.json.gz")
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


def encloses(outer, inner):
    slack = 0.002  # microseconds are rounded
    return (
        outer["ts"] <= inner["ts"]
        and inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"] + slack
    )


def test_kernels_appear_under_their_scope_and_line(tmp_path):
    @jax.jit
    def layer(x):
        with jax.named_scope("dense"):
            return x @ x

    x = jnp.ones((64, 64))
    for _ in range(3):  # enough for a fast path, which profiling must not take
        layer(x)
    with profiler.trace(tmp_path, create_perfetto_trace=True):
        with profiler.StepTraceAnnotation("train", step_num=7):
            assert profiler.annotate_function(layer, "call")(x)[0, 0] == 64
    layer(x)
    events = read_events(tmp_path)
    named = {event["name"]: event for event in events}
    kernel = next(event for event in events if event["args"].get("scope") == "dense")
    assert f"{__file__}:{layer.__wrapped__.__code__.co_firstlineno + 3}" in kernel["args"]["source"]
    assert named["train"]["args"] == {"step_num": 7} and kernel["dur"] > 0
    chain = [named["train"], named["call"], named["dense"], kernel]
    assert all(map(encloses, chain, chain[1:]))


def test_one_profile_at_a_time(tmp_path):
    with pytest.raises(RuntimeError, match="No profile"):
        profiler.stop_trace()
    with profiler.trace(tmp_path), pytest.raises(RuntimeError, match="already"):
        profiler.start_trace(tmp_path)
    with profiler.trace(tmp_path):
        pass
    assert len(list(tmp_path.glob("plugins/profile/*/*.trace.json.gz"))) == 2


def test_a_loop_has_totals_and_counts_for_the_kernels_inside_it(tmp_path):
    def step(_, x):
        return jax.lax.cond(x[0, 0] > -9, lambda: jnp.tanh(x @ x), lambda: jnp.exp(x))

    with profiler.trace(tmp_path, create_perfetto_trace=True):
        jax.jit(lambda x: jax.lax.fori_loop(0, 25, step, x))(jnp.ones((200, 200)))
    events = read_events(tmp_path)
    (loop,), (product,) = ([x for x in events if key in x["name"]] for key in ("scan", "matmul"))
    assert product["name"].startswith("matmul f32[200,200] @ f32[200,200]")
    assert product["args"]["runs"] == 25 and product["args"]["operations"] >= 25 * 2 * 200**3
    assert encloses(loop, product) and not any("exp" in x["name"] for x in events)
    assert "step" in product["args"]["stack"] and "test_a_loop_has" in product["args"]["stack"]


SCRIPT = """import jax, jax.numpy as jnp
def heavy(x):
    y = jnp.tanh(x)
    return y @ y
f = jax.jit(lambda x: jax.lax.fori_loop(0, 20, lambda _, x: heavy(x), x))
for n in (500, 400):
    print(f(jnp.zeros((n, n))).sum())
raise SystemExit(3)
"""


def test_the_command_reports_on_a_whole_script(tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    command = [sys.executable, "-m", "wengert", "profile", "job.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout.split()) == (3, ["0.0", "0.0"])
    total, *parts = map(float, re.findall(r"(\d+\.\d{3}) +(?:seconds|\d+%)", done.stderr))
    assert len(parts) == 5 and sum(parts) == pytest.approx(total, abs=0.005)
    assert re.search(r"GB/s\n.*job.py:4  return y @ y", done.stderr)
    assert "argument x has type float32[400,400], and had float32[500,500]" in done.stderr
    events = json.loads(gzip.decompress((tmp_path / "wengert-trace.json.gz").read_bytes()))
    assert {"compiling", "call", "kernel"} <= {x["cat"] for x in events["traceEvents"]}


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_compilation_says_so_on_a_terminal(is_terminal, monkeypatch, capsys):
    monkeypatch.setattr(events, "_SLOW_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: is_terminal)
    build = executable.build
    monkeypatch.setattr(executable, "build", lambda *args: time.sleep(0.3) or build(*args))

    def shifted(x):
        return x * 2 + 1

    jax.jit(shifted)(1.0)
    expected = "wengert: compiling jit(shifted), 2 operations\n"
    assert capsys.readouterr().err == expected * is_terminal


def test_a_trace_outlives_a_change_of_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with jax.profiler.trace("logs"):
        monkeypatch.chdir(tmp_path / "logs")
    assert list(tmp_path.glob("logs/plugins/profile/*/*.json.gz"))
