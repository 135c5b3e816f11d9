"""Generators of well-conditioned matrices, and what their references have in common."""

import numpy as np
from optable import custom


def adjoint(x):
    return x.conj().swapaxes(-1, -2)


def hermitian_part(x):
    return (x + adjoint(x)) / 2


def _normal(rng, shape, is_complex):
    return rng.normal(size=shape) + (1j * rng.normal(size=shape) if is_complex else 0)


def _generator(draw, is_complex):
    return custom(draw, np.complex64 if is_complex else np.float32)


def general(*shape, complex=False):
    """Matrices whose singular values are well apart, between 1 and 3."""

    def draw(rng):
        u, _, vh = np.linalg.svd(_normal(rng, shape, complex), full_matrices=False)
        return u * np.linspace(1, 3, min(shape[-2:])) @ vh

    return _generator(draw, complex)


def definite(*shape, complex=False):
    """Hermitian matrices whose eigenvalues are well apart, between 1 and 3."""

    def draw(rng):
        q = np.linalg.qr(_normal(rng, shape, complex))[0]
        return q * np.linspace(1, 3, shape[-1]) @ adjoint(q)

    return _generator(draw, complex)


def dominant(*shape, complex=False):
    """Matrices near a diagonal one, so that their triangles are well-conditioned too."""
    n = shape[-1]
    return _generator(
        lambda rng: _normal(rng, shape, complex) / n + np.diag(2.0 + np.arange(n)), complex
    )


def each(function):
    """`function` of single matrices, mapped over the leading axes of its first argument."""

    def mapped(a, *rest, **options):
        if a.ndim == 2:
            return function(a, *rest, **options)
        results = [mapped(*items, **options) for items in zip(a, *rest)]
        if isinstance(results[0], tuple | list):
            return [np.stack(parts) for parts in zip(*results)]
        return np.stack(results)

    return mapped
