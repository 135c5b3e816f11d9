"""Convolution and pooling in plain NumPy, one kernel tap at a time."""

import numpy as np


def taps_of(x, fill, window, strides, padding, base_dilation, window_dilation):
    """Yield each tap, with the elements that it meets. The windows move along the last axes."""
    lead, counts = x.ndim - len(window), []
    for axis, ((low, high), spacing) in enumerate(zip(padding, base_dilation), lead):
        size = x.shape[axis]
        source, gap = np.divmod(np.arange(-low, max((size - 1) * spacing + 1, 0) + high), spacing)
        source[(gap > 0) | (source < 0) | (source >= size)] = size
        x = np.insert(x, size, fill, axis).take(source, axis)
    for size, width, stride, spacing in zip(x.shape[lead:], window, strides, window_dilation):
        counts.append(max((size - (width - 1) * spacing - 1) // stride + 1, 0))
    for tap in np.ndindex(*window):
        positions = [
            np.arange(n) * s + t * d for n, s, t, d in zip(counts, strides, tap, window_dilation)
        ]
        yield tap, x[(..., *np.ix_(*positions))]


def convolve(
    x,
    w,
    strides,
    padding,
    lhs_dilation=None,
    rhs_dilation=None,
    layouts=None,
    feature_groups=1,
    batch_groups=1,
):
    """`conv_general_dilated` with explicit padding, in the default layouts."""
    assert layouts is None
    ones, groups = (1,) * len(strides), feature_groups * batch_groups
    results = []
    for part, kernel in zip(np.split(x, groups, int(feature_groups > 1)), np.split(w, groups)):
        taps = taps_of(
            part, 0, w.shape[2:], strides, padding, lhs_dilation or ones, rhs_dilation or ones
        )
        results.append(
            sum(np.einsum("nc...,fc->nf...", met, kernel[(..., *tap)]) for tap, met in taps)
        )
    return np.concatenate(results, 1)
