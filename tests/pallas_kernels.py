"""Pallas kernels that run on both Wengert and JAX. Each takes the two packages first."""

import functools


def product(jax, pl, x, y, size=128):
    def kernel(x_ref, y_ref, out_ref):
        @pl.when(pl.program_id(2) == 0)
        def _():
            out_ref[...] = jax.numpy.zeros_like(out_ref)

        out_ref[...] += x_ref[...] @ y_ref[...]

    block = functools.partial(pl.BlockSpec, (size, size))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((len(x), y.shape[1]), x.dtype),
        grid=tuple(pl.cdiv(n, size) for n in (len(x), y.shape[1], len(y))),
        in_specs=[block(lambda i, j, k: (i, k)), block(lambda i, j, k: (k, j))],
        out_specs=block(lambda i, j, k: (i, j)),
        interpret=True,
    )(x, y)


def softmax(jax, pl, x, size=16):
    def kernel(x_ref, out_ref):
        weights = jax.numpy.exp(x_ref[...] - x_ref[...].max(1, keepdims=True))
        out_ref[...] = weights / weights.sum(1, keepdims=True)

    rows = pl.BlockSpec((size, x.shape[1]), lambda i: (i, 0))
    shape, grid = jax.ShapeDtypeStruct(x.shape, x.dtype), (pl.cdiv(len(x), size),)
    return pl.pallas_call(
        kernel, shape, grid=grid, in_specs=[rows], out_specs=rows, interpret=True
    )(x)


def attention(jax, pl, q, k, v, size=128):
    jnp, (heads, length, width) = jax.numpy, q.shape

    def kernel(q_ref, k_ref, v_ref, out_ref, top_ref, total_ref, sum_ref):
        @pl.when(pl.program_id(2) == 0)
        def _():
            top_ref[...] = jnp.full_like(top_ref, -jnp.inf)
            total_ref[...], sum_ref[...] = jnp.zeros_like(total_ref), jnp.zeros_like(sum_ref)

        scores = q_ref[...] @ k_ref[...].T * width**-0.5
        top = jnp.maximum(top_ref[...], scores.max(1, keepdims=True))
        weights, fading = jnp.exp(scores - top), jnp.exp(top_ref[...] - top)
        total_ref[...] = total_ref[...] * fading + weights.sum(1, keepdims=True)
        sum_ref[...], top_ref[...] = sum_ref[...] * fading + weights @ v_ref[...], top

        @pl.when(pl.program_id(2) == pl.num_programs(2) - 1)
        def _():
            out_ref[...] = sum_ref[...] / total_ref[...]

    queries = pl.BlockSpec((None, size, width), lambda h, i, j: (h, i, 0))
    keys = pl.BlockSpec((None, size, width), lambda h, i, j: (h, j, 0))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct(q.shape, q.dtype),
        grid=(heads, length // size, length // size),
        in_specs=[queries, keys, keys],
        out_specs=queries,
        scratch_shapes=[pl.ANY((size, n), q.dtype) for n in (1, 1, width)],
        interpret=True,
    )(q, k, v)


def running_total(jax, pl, x):
    """Its scratch links the steps, though each writes a block of its own."""

    def kernel(x_ref, out_ref, total_ref):
        total_ref[...] = jax.numpy.where(pl.program_id(0) == 0, 0, total_ref[...]) + x_ref[...]
        out_ref[...] = total_ref[...]

    row = pl.BlockSpec((None, x.shape[1]), lambda i: (i, 0))
    options = {"scratch_shapes": [pl.ANY(x.shape[1:], x.dtype)], "interpret": True}
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, shape, grid=(len(x),), in_specs=[row], out_specs=row, **options)(
        x
    )


def some_rows_in_place(jax, pl, x):
    def kernel(x_ref, out_ref):
        part = pl.ds(pl.program_id(1) * 2, 2)
        out_ref[:, part] = out_ref[:, part] * 10 + pl.program_id(0)

    rows = pl.BlockSpec((2, x.shape[1]), lambda i, j: (3 - 2 * i, 0))
    options = {"input_output_aliases": {0: 0}, "interpret": True}
    shape = jax.ShapeDtypeStruct(x.shape, x.dtype)
    return pl.pallas_call(kernel, shape, grid=(2, 2), in_specs=[rows], out_specs=rows, **options)(x)


def windows_and_column_sums(jax, pl, x):
    def kernel(x_ref, mean_ref, sum_ref):
        mean_ref[...] = x_ref[...].mean(0)
        sum_ref[...] = jax.numpy.where(pl.program_id(0) == 0, 0, sum_ref[...]) + x_ref[0]

    rows, width = x.shape
    return pl.pallas_call(
        kernel,
        [jax.ShapeDtypeStruct(shape, x.dtype) for shape in [(rows - 2, width), (width,)]],
        grid=(rows - 2,),
        in_specs=[pl.BlockSpec((pl.Element(3), pl.Element(width)), lambda i: (i, 0))],
        out_specs=[pl.BlockSpec((None, width), lambda i: (i, 0)), pl.BlockSpec()],
        interpret=True,
    )(x)
