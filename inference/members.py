"""Coordinates for the other sites in a plate of curves, such as each member's intercept.

Each member's sites are measured from their linear prediction, given its own coefficients and what all
members share. So the cost grows in proportion to the members.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.linalg import solve_triangular

from constrained_gp.inference.coordinates.gaussian import factorise
from constrained_gp.inference.program import Layout, Position


class MemberShear(NamedTuple):
    """Derivatives of the log density at the anchor, along a first axis of members."""

    gradient: Array  # in any scores. The anchor's own error would grow with the spreads.
    curvature: Array  # minus the second derivative in the member's sites, less the prior of any scores
    with_own: Array  # in those and its coefficients
    with_shared: Array  # in those and the shared coordinates


class Members:
    """The sites of one plate, as a matrix with a row for each member, or with one row in all.

    Pooled curves have scores, whose effects are the scores times some spreads. Data speak of the effects, so
    the Gaussian is one for `ratio` times the scores: the ratio of the spreads to those at the anchor.
    """

    def __init__(self, layout: Layout, size: int, names: list[str], scores: list[str]) -> None:
        self.size, self.names, self.scores = size, names, scores
        self._shapes = [layout.shapes[name].shape for name in names]
        self._widths = [math.prod(shape) // size for shape in self._shapes]
        self.width = sum(self._widths)
        self.is_score = np.repeat([name in scores for name in names], self._widths).astype(bool)

    def matrix(self, position: Position) -> Array:
        return jnp.hstack(
            [jnp.zeros((self.size, 0)), *(position[name].reshape(self.size, -1) for name in self.names)]
        )

    def sites(self, matrix: Array) -> Position:
        parts = jnp.split(matrix, np.cumsum(self._widths, dtype=int), 1)
        return {
            name: part.reshape(shape)
            for name, part, shape in zip(self.names, parts, self._shapes, strict=False)
        }

    def ratio(self, ratios: dict[str, Array]) -> Array:
        pairs = zip(self.names, self._widths, strict=True)
        return jnp.concatenate(
            [jnp.ones(0), *(jnp.resize(ratios.get(name, 1.0), (width,)) for name, width in pairs)]
        )

    def cholesky(self, shear: MemberShear, ratio: Array) -> Array:
        return jax.vmap(factorise)(shear.curvature + jnp.diag(self.is_score / ratio**2))

    def gaussian(
        self, shear: MemberShear, anchor: Position, ratio: Array, own: Array, shared: Array
    ) -> tuple[Array, Array, Array]:
        """Return the mean, a root of the covariance and its inverse, given offsets from the anchor."""
        cholesky, centre = self.cholesky(shear, ratio), self.matrix(anchor)
        root = solve_triangular(
            cholesky, jnp.broadcast_to(jnp.eye(self.width), cholesky.shape), lower=True
        ).mT
        pull = (
            self.is_score * (shear.gradient + (1 - ratio**-2) * centre)
            - times(shear.with_own, own)
            - times(shear.with_shared, shared)
        )
        return (centre + times(root @ root.mT, pull)) / ratio, root / ratio[:, None], cholesky.mT * ratio


def times(matrices: Array, vectors: Array) -> Array:
    """Multiply each matrix by its vector, in a form that can be fused."""
    return jnp.sum(matrices * vectors[..., None, :], -1)
