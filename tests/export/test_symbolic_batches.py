"""An export with a batch of any size, 1 included, is what `jit` gives for each size."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import wengert
import wengert.numpy as jnp
from wengert import export, lax, nn, random

KERNEL = np.random.default_rng(0).standard_normal((3, 3, 4, 4), np.float32)
LAYOUT = ("NHWC", "HWIO", "NHWC")
convolve = lambda x, w=KERNEL, s=(1, 1), **k: lax.conv_general_dilated(
    x, w, s, [(1, 1)] * 2, dimension_numbers=LAYOUT, **k
)
square = lambda x: x[..., 0] @ x[..., 0].mT + jnp.eye(6)
FUNCTIONS = {
    "convolution": convolve,
    "strided": lambda x: convolve(x, s=(2, 2)),
    "transposed": lambda x: convolve(x, lhs_dilation=(2, 2)),
    "depthwise": lambda x: convolve(x, KERNEL[:, :, :1], feature_group_count=4),
    "kernel's slope": lambda x: wengert.grad(lambda w: convolve(x, w).sum())(KERNEL),
    "pooling": lambda x: lax.reduce_window(x, -np.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "SAME"),
    "attention": lambda x: nn.dot_product_attention(x, x, x, is_causal=True),
    "statistics": lambda x: nn.standardize(x, 0) * 0 + x.var(1, keepdims=True) + nn.gelu(x),
    "order": lambda x: jnp.sort(x, 0) + x.argmax(0) + lax.top_k(x, 4)[0],
    "lookup": lambda x: jnp.take_along_axis(x, x.argsort(1), 1).at[0].add(1)[::-1],
    "fft": lambda x: jnp.fft.fft2(x).real,
    "solve": lambda x: (
        jnp.linalg.solve(square(x), x[..., 1]) + jnp.linalg.slogdet(square(x))[1].sum()
    ),
    "resize": lambda x: wengert.image.resize(x, (x.shape[0], 9, 9, 4), "linear"),
    "noise": lambda x: x * random.bernoulli(random.key(0), 0.5, x.shape),
    "recurrence": lambda x: lax.scan(lambda s, row: (jnp.tanh(s + row),) * 2, x[0], x)[1],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_and_its_gradient(name):
    shape, f = export.symbolic_shape("b, 6, 6, 4"), wengert.jit(FUNCTIONS[name])
    blob = export.export(f)(wengert.ShapeDtypeStruct(shape, "f")).serialize(vjp_order=1)
    both = lambda f: wengert.jit(wengert.value_and_grad(lambda x: jnp.sin(f(x)).sum()))
    for size in (1, 3):
        x = np.random.default_rng(size).standard_normal((size, 6, 6, 4), np.float32)
        for actual, expected in zip(both(export.deserialize(blob).call)(x), both(f)(x)):
            assert_allclose(actual, expected, rtol=1e-3, atol=1e-3)
