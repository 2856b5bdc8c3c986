"""The state of a sparse chain, and the linear algebra that informs its proposals."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import cho_solve

from constrained_gp._xla import barrier
from constrained_gp.inference.coordinates.gaussian import factorise
from constrained_gp.models.sparse.error_law import Mixture
from constrained_gp.models.sparse.regression import SparseData, log_slab

_BLOCK = 32


class Support(NamedTuple):
    """Each slot holds a column and its coefficient. An empty slot holds the blank column, and zero."""

    held: Array
    values: Array
    residuals: Array
    log_likelihood: Array
    score: Array

    @staticmethod
    def at(data: SparseData, mixture: Mixture, index: Array, values: Array) -> "Support":
        values = jnp.where(index == data.blank, 0, values)
        residuals = data.y - values @ data.columns[index]
        return Support(index, values, residuals, *data.log_likelihood_and_score(residuals, mixture))

    def log_density(self, data: SparseData) -> Array:
        """The log posterior, less the prior of which columns are in."""
        return self.log_likelihood + jnp.sum(jnp.where(self.held == data.blank, 0, log_slab(self.values)))


class Projection(NamedTuple):
    """A ridge regression of every column on those in the slots."""

    cross: Array  # (slot, column): inner products
    inverse: Array  # of the slots' Gram matrix
    slopes: Array  # (slot, column)
    remainder: Array  # each column's sum of squares that the slots leave unexplained

    @staticmethod
    def of(data: SparseData, information: Array, index: Array, cross: Array) -> "Projection":
        # The ridge stands for the slab, and lets equal columns be in together.
        ridge, identity = jnp.maximum(0.5 / information, 1e-4), jnp.eye(len(index))
        inverse = cho_solve((factorise(cross[:, index] + ridge * identity), True), identity)
        slopes = inverse @ cross
        remainder = data.is_row.sum() - column_sums(slopes * cross)
        return Projection(cross, inverse, slopes, jnp.maximum(remainder, 0) + ridge)


def column_sums(matrix: Array) -> Array:
    """XLA's own sum down long rows takes ten times as long as this product."""
    return jnp.ones(len(matrix)) @ barrier(matrix)


def pick(weights: Array, uniform: Array) -> Array:
    """Choose a position in proportion to `weights`, by a uniform draw."""
    if len(weights) <= _BLOCK or len(weights) % _BLOCK:
        totals = jnp.cumsum(weights)
        return jnp.argmax(totals > uniform * totals[-1])
    # Blocks spare a running sum over all columns.
    blocks = weights.reshape(-1, _BLOCK)
    totals = jnp.cumsum(sums := blocks @ jnp.ones(_BLOCK))
    block = jnp.argmax(totals > (target := uniform * totals[-1]))
    share = jnp.clip(1 - (totals[block] - target) / sums[block], 0, 1 - 1e-12)
    return _BLOCK * block + pick(blocks[block], share)


def is_candidate(data: SparseData, index: Array) -> Array:
    """Which columns could join those in `index`."""
    return data.is_free.at[index].set(False)
