"""Rotations in three dimensions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

import wengert
import wengert.numpy as jnp
from wengert import tree_util
from wengert._impl.core.array import ConcreteArray
from wengert._impl.numpy.promotion import NDArray, promote_dtypes_inexact
from wengert.scipy.spatial import _quaternions

__all__ = ["Rotation", "Slerp"]


def _floats(name: str, x: Any, *trailing: int) -> Any:
    (x,) = promote_dtypes_inexact(jnp.asarray(x))
    if x.shape[-len(trailing) :] != trailing:
        raise ValueError(f"Expected the shape of `{name}` to end in {trailing}, got {x.shape}.")
    return x


def _axes(seq: str, lengths: str) -> tuple[tuple[int, ...], bool]:
    """The axes that `seq` names, and whether they move with the body."""
    if not re.fullmatch(f"[xyz]{{{lengths}}}|[XYZ]{{{lengths}}}", seq):
        raise ValueError(
            f"Expected {lengths.replace(',', ' to ')} axes from 'xyz' or from 'XYZ', got {seq!r}."
        )
    if re.search(r"(.)\1", seq):
        raise ValueError(f"Expected consecutive axes to be different, got {seq!r}.")
    return tuple("xyz".index(axis) for axis in seq.lower()), seq.isupper()


class Rotation(NamedTuple):
    """One rotation or an array of them, held as unit quaternions (x, y, z, w). It is a pytree."""

    quat: NDArray

    @classmethod
    def concatenate(cls, rotations: Sequence[Rotation]) -> Rotation:
        """All the rotations in one array."""
        return cls(jnp.concatenate([jnp.atleast_2d(rotation.quat) for rotation in rotations]))

    @classmethod
    def from_euler(cls, seq: str, angles: Any, degrees: bool = False) -> Rotation:
        """Turns about up to three axes, which are fixed in "xyz", and move along in "XYZ"."""
        axes, intrinsic = _axes(seq, "1,3")
        angles = _floats("angles", jnp.atleast_1d(jnp.asarray(angles)), len(axes))
        return cls(
            _quaternions.from_euler(jnp.deg2rad(angles) if degrees else angles, axes, intrinsic)
        )

    @classmethod
    def from_matrix(cls, matrix: Any) -> Rotation:
        """The rotations nearest to matrices, whose determinants must be positive.

        Under a transformation, any other matrix gives NaN.
        """
        matrix = _floats("matrix", matrix, 3, 3)
        quat = _quaternions.from_matrix(matrix)
        if isinstance(quat, ConcreteArray) and (is_nan := np.isnan(quat)[..., 0]).any():
            if np.isfinite(np.asarray(matrix)[is_nan]).all((-2, -1)).any():
                raise ValueError(
                    "Non-positive determinant (left-handed or null coordinate frame) in a "
                    "rotation matrix."
                )
        return cls(quat)

    @classmethod
    def from_mrp(cls, mrp: Any) -> Rotation:
        """From modified Rodrigues parameters: the axis times `tan(angle / 4)`."""
        return cls(_quaternions.from_mrp(_floats("mrp", mrp, 3)))

    @classmethod
    def from_quat(cls, quat: Any) -> Rotation:
        """From quaternions (x, y, z, w) of any length."""
        return cls(_quaternions.normalized(_floats("quat", quat, 4)))

    @classmethod
    def from_rotvec(cls, rotvec: Any, degrees: bool = False) -> Rotation:
        """From vectors along the axis, as long as the angle."""
        rotvec = _floats("rotvec", rotvec, 3)
        return cls(_quaternions.from_rotvec(jnp.deg2rad(rotvec) if degrees else rotvec))

    @classmethod
    def identity(cls, num: int | None = None, dtype: Any = float) -> Rotation:
        """The rotation that moves nothing, or `num` of them."""
        quat = jnp.array([0, 0, 0, 1], dtype)
        return cls(quat if num is None else jnp.broadcast_to(quat, (num, 4)))

    @classmethod
    def random(cls, random_key: Any, num: int | None = None) -> Rotation:
        """One uniformly distributed rotation, or `num` of them."""
        return cls.from_quat(wengert.random.normal(random_key, (4,) if num is None else (num, 4)))

    def __getitem__(self, indexer: Any) -> Rotation:  # type: ignore[override]
        if self.single:
            raise TypeError("Single rotation is not subscriptable.")
        return Rotation(self.quat[indexer])

    def __len__(self) -> int:
        if self.single:
            raise TypeError("Single rotation has no len().")
        return len(self.quat)

    def __mul__(self, other: Rotation) -> Rotation:  # type: ignore[override]
        """The rotation that applies `other`, and then this one."""
        if not isinstance(other, Rotation):
            raise TypeError(
                f"A Rotation composes only with a Rotation, got {type(other).__name__}."
            )
        return Rotation.from_quat(_quaternions.product(self.quat, other.quat))

    @property
    def single(self) -> bool:
        """Whether this is one rotation, and not an array."""
        return self.quat.ndim == 1

    def apply(self, vectors: Any, inverse: bool = False) -> NDArray:
        """Rotate the vectors along the last axis. Rotations and vectors broadcast."""
        matrix = (self.inv() if inverse else self).as_matrix()
        matrix, rows = jnp.broadcast_arrays(matrix, _floats("vectors", vectors, 3)[..., None, :])
        return (matrix * rows).sum(-1)

    def as_euler(self, seq: str, degrees: bool = False) -> NDArray:
        """The three angles that `from_euler` takes. In gimbal lock, the third is zero."""
        angles = _quaternions.to_euler(self.quat, *_axes(seq, "3"))
        return jnp.rad2deg(angles) if degrees else angles

    def as_matrix(self) -> NDArray:
        """The rotation matrices."""
        return _quaternions.to_matrix(self.quat)

    def as_mrp(self) -> NDArray:
        """The modified Rodrigues parameters, for angles of at most half a turn."""
        return _quaternions.to_mrp(self.quat)

    def as_rotvec(self, degrees: bool = False) -> NDArray:
        """Vectors along the axis, as long as the angle."""
        rotvec = _quaternions.to_rotvec(self.quat)
        return jnp.rad2deg(rotvec) if degrees else rotvec

    def as_quat(self, canonical: bool = False, scalar_first: bool = False) -> NDArray:
        """The quaternions. Of `q` and `-q`, the `canonical` one has a positive scalar part."""
        quat = _quaternions.canonical(self.quat) if canonical else self.quat
        return jnp.roll(quat, 1, -1) if scalar_first else quat

    def inv(self) -> Rotation:
        """The inverse rotations."""
        return Rotation(_quaternions.conjugate(self.quat))

    def magnitude(self) -> NDArray:
        """The angles, in radians."""
        return _quaternions.angle(self.quat)

    def mean(self, weights: Any = None) -> Rotation:
        """The rotation whose matrix is nearest to these in the least-squares sense."""
        quat = jnp.atleast_2d(self.quat)
        weights = (
            jnp.ones(len(quat), quat.dtype) if weights is None else jnp.asarray(weights, quat.dtype)
        )
        if quat.ndim != 2 or weights.shape != (len(quat),):
            raise ValueError(
                f"Expected one weight for each rotation in a vector, got shapes {weights.shape} "
                f"and {quat.shape[:-1]}."
            )
        return Rotation(jnp.linalg.eigh((weights[:, None] * quat).T @ quat)[1][:, -1])


# Registered, and not left to be found as a named tuple, because its `len` counts rotations.
tree_util.register_pytree_with_keys(
    Rotation,
    lambda rotation: ([(tree_util.GetAttrKey("quat"), rotation.quat)], None),
    lambda _, children: Rotation(*children),
)


class Slerp(NamedTuple):
    """Spherical linear interpolation between rotations. Make one with `Slerp.init`."""

    times: NDArray
    timedelta: NDArray
    rotations: Rotation
    rotvecs: NDArray

    @classmethod
    def init(cls, times: Any, rotations: Rotation) -> Slerp:
        """The interpolation that passes through `rotations` at the ascending `times`."""
        if not isinstance(rotations, Rotation):
            raise TypeError("`rotations` must be a `Rotation` instance.")
        if rotations.single or len(rotations) < 2:
            raise ValueError("`rotations` must be a sequence of at least 2 rotations.")
        times = jnp.asarray(times, rotations.quat.dtype)
        if times.shape != (len(rotations),):
            raise ValueError(
                f"Expected {len(rotations)} times, one for each rotation, got {times.shape}."
            )
        if isinstance(times, ConcreteArray) and not (np.diff(np.asarray(times)) > 0).all():
            raise ValueError(f"`times` must strictly ascend in {times.dtype}, got {times}.")
        starts = Rotation(rotations.quat[:-1])
        return cls(
            times,
            jnp.diff(times),
            starts,
            (starts.inv() * Rotation(rotations.quat[1:])).as_rotvec(),
        )

    def __call__(self, times: Any) -> Rotation:
        """The rotations at `times`. Beyond the ends, the first and last motions continue."""
        times = jnp.asarray(times, self.times.dtype)
        if times.ndim > 1:
            raise ValueError(f"`times` must be at most 1-dimensional, got shape {times.shape}.")
        index = jnp.clip(jnp.searchsorted(self.times, times) - 1, 0, len(self.timedelta) - 1)
        fraction = (times - self.times[index]) / self.timedelta[index]
        before: Any = self.rotations[index]
        return before * Rotation.from_rotvec(self.rotvecs[index] * fraction[..., None])
