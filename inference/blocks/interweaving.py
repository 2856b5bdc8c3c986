"""Carries a threshold field to new hyperparameters, keeping what the data know.

Data fix the slopes at a coarse scale and the prior fixes the rest. So the coefficients are held on
the coarsest knots, while finer detail is rescaled as the prior would have it.
"""

import functools

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from constrained_gp.models.threshold_prior import NUM_TRENDS, ThresholdField

# For each kind of move: how many knots it holds, and whether negative stretches scale with tau.
HELD_KNOTS = (0, 5, 9, 17, 17, 33)
_SCALES_NEGATIVE = (0, 0, 0, 0, 1, 1)


def carry(old: ThresholdField, new: ThresholdField, kind: Array) -> tuple[Array, Array]:
    """Return normals for the hyperparameters of `new`, and the log Jacobian of the map."""
    rank, gap, synthesis, analysis = map(jnp.asarray, _hierarchy(old.num_knots))
    held = rank < lax.dynamic_index_in_dim(jnp.asarray(HELD_KNOTS), kind, keepdims=False)
    scales_negative = lax.dynamic_index_in_dim(jnp.asarray(_SCALES_NEGATIVE), kind, keepdims=False) > 0

    latent = old.latent()
    signed = old.link(latent)
    matched, new_slope = new.unlink(signed)
    relinked = (latent > 0) | scales_negative
    matched = jnp.where(relinked, matched, latent)
    relink_ratio = jnp.where(relinked, old.unlink(signed)[1] / new_slope, 1)

    detail_ratio = jnp.sqrt(
        _detail_precision(gap, old.length_scale) / _detail_precision(gap, new.length_scale)
    )
    details = jnp.where(
        held, analysis @ (matched - new.trend()), detail_ratio * (analysis @ (latent - old.trend()))
    )
    innovations = new.recursion().whiten(synthesis @ details)
    ratios = jnp.where(held, relink_ratio, detail_ratio) * old.recursion().spread / new.recursion().spread
    return jnp.concatenate([old.normals[:NUM_TRENDS], innovations]), jnp.log(ratios).sum()


def _detail_precision(gap: Array, length_scale: Array) -> Array:
    """Roughly the precision of a Matérn 3/2 field given its values at `gap` on either side."""
    return 1 + 0.8 * (length_scale / gap) ** 3


@functools.cache
def _hierarchy(num_knots: int) -> tuple[np.ndarray, ...]:
    """Order the knots from coarse to fine, and write a field as each knot's departure from those before.

    Returns each knot's rank, its distance from coarser knots, the matrix from departures to field,
    and its inverse. Any such unit triangular basis is valid; kriging makes it efficient.
    """
    position = np.linspace(0, 1, num_knots)
    distance = np.abs(position[:, None] - position)
    order, gap, nearest = [], np.empty(num_knots), np.full(num_knots, 100.0)
    for _ in range(num_knots):
        order.append(knot := int(nearest.argmax()))
        gap[knot] = nearest[knot]
        nearest = np.minimum(nearest, distance[knot])
    scaled = distance[np.ix_(order, order)] / 0.2
    cholesky = np.linalg.cholesky((1 + scaled) * np.exp(-scaled))
    rank = np.argsort(order)
    synthesis = (cholesky / np.diag(cholesky))[np.ix_(rank, rank)]
    return rank, gap, synthesis, np.linalg.inv(synthesis)
