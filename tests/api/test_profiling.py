import gzip
import json

import pytest

import wengert as jax
import wengert.numpy as jnp
from wengert import profiler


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
