"""Carries a threshold field to new hyperparameters, keeping what the data know.

The coefficients are held at the knots that matter most to the data. At each other knot, the
departure from what those predict is rescaled as the prior would have it.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from constrained_gp.inference.blocks.base import Past
from constrained_gp.models.threshold_prior import NUM_TRENDS, ThresholdField

# For each kind of move: how many knots it holds, and whether negative stretches scale with tau.
HELD_KNOTS = (0, 4, 8, 16, 16, 32)
_SCALES_NEGATIVE = (0, 0, 0, 0, 1, 1)


class Hierarchy(NamedTuple):
    """A field as each knot's departure from those of lower rank. Any such basis gives valid moves."""

    rank: Array
    synthesis: Array  # from departures to the field
    analysis: Array  # its inverse
    stiffness: Array  # a departure's precision is about 1 + stiffness * length_scale^3


def hierarchy(past: Past) -> Hierarchy:
    """Rank knots greedily by how much their remaining uncertainty would move the coefficients."""

    def sensitivity(field: ThresholdField) -> Array:
        coef = field.tau * field.unit_coef()
        return jnp.where(coef != 0, field.unlink(coef)[1], 0)

    fields, weights = past
    importance = jnp.sqrt(weights @ jax.vmap(sensitivity)(fields) ** 2)
    importance = (importance + 0.03 * importance.max() + 1e-10) ** 2
    # The basis hardly changes at longer length scales, and would only lose precision.
    length_scale = jnp.minimum(jnp.exp(weights @ jnp.log(fields.length_scale)), 0.4)
    size = len(importance)
    cholesky = dataclasses.replace(fields, length_scale=length_scale).recursion().cholesky()

    def choose(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
        # Projecting the factor, not the covariance, keeps small variances accurate in float32.
        factor, taken = state
        variance = jnp.sum(factor**2, 1)
        knot = jnp.argmax(jnp.where(taken, -1, variance * importance))
        column = jnp.where(taken, 0, factor @ factor[knot] / variance[knot])
        return (factor - jnp.outer(column, factor[knot]), taken.at[knot].set(True)), (
            knot,
            column,
            variance[knot],
        )

    order, columns, variances = lax.scan(choose, (cholesky, jnp.zeros(size, bool)), length=size)[1]
    rank = jnp.argsort(order)
    inverse = solve_triangular(columns.T[order], jnp.eye(size), lower=True, unit_diagonal=True)
    stiffness = jnp.maximum(1 / variances[rank] - 1, 0) / length_scale**3
    return Hierarchy(rank, columns[rank].T, inverse[rank][:, rank], stiffness)


def carry(old: ThresholdField, new: ThresholdField, basis: Hierarchy, kind: Array) -> tuple[Array, Array]:
    """Return normals for the hyperparameters of `new`, and the log Jacobian of the map."""
    held = basis.rank < lax.dynamic_index_in_dim(jnp.asarray(HELD_KNOTS), kind, keepdims=False)
    scales_negative = lax.dynamic_index_in_dim(jnp.asarray(_SCALES_NEGATIVE), kind, keepdims=False) > 0

    latent = old.latent()
    signed = old.link(latent)
    matched, new_slope = new.unlink(signed)
    relinked = (old.cut(latent) != 0) | scales_negative
    matched = jnp.where(relinked, matched, latent)
    relink_ratio = jnp.where(relinked, old.unlink(signed)[1] / new_slope, 1)

    rescale = jnp.sqrt(
        (1 + basis.stiffness * old.length_scale**3) / (1 + basis.stiffness * new.length_scale**3)
    )
    departures = jnp.where(
        held, basis.analysis @ (matched - new.trend()), rescale * (basis.analysis @ (latent - old.trend()))
    )
    innovations = new.recursion().whiten(basis.synthesis @ departures)
    ratios = jnp.where(held, relink_ratio, rescale) * old.recursion().spread / new.recursion().spread
    return jnp.concatenate([old.normals[:NUM_TRENDS], innovations]), jnp.log(ratios).sum()
