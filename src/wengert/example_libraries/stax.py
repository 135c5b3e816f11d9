"""Neural network layers, each a pair of pure functions.

`init(key, input_shape)` gives `(output_shape, params)`, and `apply(params, inputs, **options)` the
outputs. A batch size of -1 in a shape stands for any.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import wengert.numpy as jnp
from wengert import lax, nn, random
from wengert._impl.api.inspection import ShapeDtypeStruct, eval_shape
from wengert.nn import elu, gelu, leaky_relu, log_softmax, relu, selu, sigmoid, softmax, softplus
from wengert.nn.initializers import glorot_normal, normal, ones, zeros

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax

_Layer: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]
_Shape: TypeAlias = Sequence[int]
_WEIGHTS, _BIASES, _SMALL_BIASES = glorot_normal(), normal(), normal(1e-6)


def _fixed(function: Callable[[Any], Any], shape_rule: Callable[[Any], Any]) -> _Layer:
    """A layer without parameters."""
    return (
        lambda rng, input_shape: (shape_rule(input_shape), ()),
        lambda params, inputs, **options: function(inputs),
    )


def _result_shape(function: Callable[[Any], Any], shape: _Shape, axes: tuple[int, int]) -> _Shape:
    """The shape of `function`'s result. It only moves the batch, from and to the given axes."""
    source, target = axes
    one = ShapeDtypeStruct((*shape[:source], 1, *shape[source + 1 :]), jnp.float32)
    result = eval_shape(function, one).shape
    return (*result[:target], shape[source], *result[target + 1 :])


def Dense(out_dim: int, W_init: Any = _WEIGHTS, b_init: Any = _BIASES) -> _Layer:
    """An affine map of the last axis."""

    def init(rng: Any, input_shape: _Shape) -> Any:
        *batch, in_dim = input_shape
        keys = random.split(rng)
        return (*batch, out_dim), (W_init(keys[0], (in_dim, out_dim)), b_init(keys[1], (out_dim,)))

    return init, lambda params, inputs, **options: jnp.dot(inputs, params[0]) + params[1]


def _convolution(
    convolve: Callable[..., Any],
    layouts: Sequence[str],
    channels: int,
    window: _Shape,
    strides: _Shape | None,
    padding: Any,
    W_init: Any,
    b_init: Any,
) -> _Layer:
    inputs_layout, kernel_layout, result_layout = layouts
    W_init = W_init or glorot_normal(kernel_layout.index("I"), kernel_layout.index("O"))
    steps = strides or (1,) * len(window)

    def linear(x: Any, kernel: Any) -> Any:
        return convolve(x, kernel, steps, padding, dimension_numbers=tuple(layouts))

    def init(rng: Any, input_shape: _Shape) -> Any:
        sizes = dict(zip((name for name in kernel_layout if name not in "IO"), window))
        sizes.update(I=input_shape[inputs_layout.index("C")], O=channels)
        keys = random.split(rng)
        kernel = W_init(keys[0], tuple(sizes[name] for name in kernel_layout))
        bias = b_init(keys[1], (channels,) + (1,) * result_layout[::-1].index("C"))
        batch_axes = inputs_layout.index("N"), result_layout.index("N")
        shape = _result_shape(lambda x: linear(x.astype(kernel), kernel), input_shape, batch_axes)
        return shape, (kernel, bias)

    return init, lambda params, inputs, **options: linear(inputs, params[0]) + params[1]


def GeneralConv(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: _Shape,
    strides: _Shape | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = _SMALL_BIASES,
) -> _Layer:
    """A convolution, with the layouts of its input, kernel and output."""
    settings = out_chan, filter_shape, strides, padding, W_init, b_init
    return _convolution(lax.conv_general_dilated, dimension_numbers, *settings)


def GeneralConvTranspose(
    dimension_numbers: Sequence[str],
    out_chan: int,
    filter_shape: _Shape,
    strides: _Shape | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = _SMALL_BIASES,
) -> _Layer:
    """A transposed convolution, with the layouts of its input, kernel and output."""
    settings = out_chan, filter_shape, strides, padding, W_init, b_init
    return _convolution(lax.conv_transpose, dimension_numbers, *settings)


Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: Any = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = zeros,
    gamma_init: Any = ones,
) -> _Layer:
    """Standardise over `axis` with the batch's own statistics, then scale and shift."""

    def reduced(rank: int) -> tuple[int, ...]:
        return tuple(i % rank for i in (axis if isinstance(axis, Sequence) else [axis]))

    def init(rng: Any, input_shape: _Shape) -> Any:
        shape = tuple(n for i, n in enumerate(input_shape) if i not in reduced(len(input_shape)))
        keys = random.split(rng)
        shift = beta_init(keys[0], shape) if center else ()
        return input_shape, (shift, gamma_init(keys[1], shape) if scale else ())

    def apply(params: Any, x: Any, **options: Any) -> Any:
        axes = reduced(jnp.ndim(x))
        x = nn.standardize(x, axes, epsilon=epsilon)
        x = x * jnp.expand_dims(params[1], axes) if scale else x
        return x + jnp.expand_dims(params[0], axes) if center else x

    return init, apply


def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> _Layer:
    """A layer that applies a function which keeps the shape."""
    return _fixed(functools.partial(fun, **fun_kwargs), lambda shape: shape)


Tanh, Relu, Exp, Elu, Selu, Gelu = map(elementwise, (jnp.tanh, relu, jnp.exp, elu, selu, gelu))
Softplus, Sigmoid, LeakyRelu = map(elementwise, (softplus, sigmoid, leaky_relu))
Softmax, LogSoftmax, Identity = map(elementwise, (softmax, log_softmax, lambda x: x))


def _pooling(reducer: Any, identity: float, average: bool = False) -> Callable[..., _Layer]:
    def Pool(
        window_shape: _Shape, strides: Any = None, padding: Any = "VALID", spec: str | None = None
    ) -> _Layer:
        """Reduce each window. `spec` is the layout, by default batch first and channels last."""
        layout = spec or "N" + "." * len(window_shape) + "C"

        def spread(sizes: _Shape) -> tuple[int, ...]:
            remaining = iter(sizes)
            return tuple(1 if name in "NC" else next(remaining) for name in layout)

        window, steps = spread(window_shape), spread(strides or [1] * len(window_shape))

        def reduce(x: Any) -> Any:
            return lax.reduce_window(x, identity, reducer, window, steps, padding)

        def pool(x: Any) -> Any:
            if not average:
                return reduce(x)
            plane = [1 if name in "NC" else size for name, size in zip(layout, x.shape)]
            return reduce(x) / reduce(jnp.ones(plane, x.dtype))

        batch = layout.index("N")
        return _fixed(pool, lambda shape: _result_shape(pool, shape, (batch, batch)))

    return Pool


MaxPool = _pooling(lax.max, -math.inf)
SumPool = _pooling(lax.add, 0.0)
AvgPool = _pooling(lax.add, 0.0, average=True)

Flatten = _fixed(
    lambda x: jnp.reshape(x, (x.shape[0], math.prod(x.shape[1:]))),
    lambda shape: (shape[0], math.prod(shape[1:])),
)
FanInSum = _fixed(sum, lambda shapes: shapes[0])


def FanOut(num: int) -> _Layer:
    """A list of `num` copies of the input."""
    return _fixed(lambda x: [x] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> _Layer:
    """Join a list of inputs along `axis`."""

    def joined(shapes: Sequence[_Shape]) -> _Shape:
        result = list(shapes[0])
        result[axis] = sum(shape[axis] for shape in shapes)
        return tuple(result)

    return _fixed(lambda xs: jnp.concatenate(xs, axis), joined)


def Dropout(rate: float, mode: str = "train") -> _Layer:
    """In training, keep each element with probability `rate`. `apply` needs a key as `rng`."""

    def apply(params: Any, inputs: Any, rng: Any = None, **options: Any) -> Any:
        if rng is None:
            raise ValueError("Dropout needs a random key: call `apply(params, inputs, rng=key)`.")
        if mode != "train":
            return inputs
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0)

    return Identity[0], apply


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: _Layer) -> _Layer:
    """The layers, one after another."""

    def init(rng: Any, input_shape: Any) -> Any:
        shape, params = input_shape, []
        for layer in layers:
            rng, key = random.split(rng)
            shape, own = layer[0](key, shape)
            params.append(own)
        return shape, params

    def apply(params: Any, inputs: Any, rng: Any = None, **options: Any) -> Any:
        for layer, own, key in zip(layers, params, _keys(rng, len(layers)), strict=True):
            inputs = layer[1](own, inputs, rng=key, **options)
        return inputs

    return init, apply


def parallel(*layers: _Layer) -> _Layer:
    """The layers side by side, each on its own member of a list of inputs."""

    def init(rng: Any, input_shape: Any) -> Any:
        jobs = zip(layers, random.split(rng, len(layers)), input_shape, strict=True)
        return tuple(zip(*(layer[0](key, shape) for layer, key, shape in jobs)))

    def apply(params: Any, inputs: Any, rng: Any = None, **options: Any) -> Any:
        jobs = zip(layers, params, inputs, _keys(rng, len(layers)), strict=True)
        return [layer[1](own, x, rng=key, **options) for layer, own, x, key in jobs]

    return init, apply


def shape_dependent(make_layer: Callable[[_Shape], _Layer]) -> _Layer:
    """The layer that `make_layer` builds from the shape of the input."""
    return (
        lambda rng, input_shape: make_layer(input_shape)[0](rng, input_shape),
        lambda params, inputs, **options: make_layer(inputs.shape)[1](params, inputs, **options),
    )
