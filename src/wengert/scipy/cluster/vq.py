"""Vector quantisation."""

from wengert.scipy.cluster._quantisation import vq

__all__ = ["vq"]
