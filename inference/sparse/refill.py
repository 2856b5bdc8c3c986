"""Empties one slot, or takes an empty one, and fills it anew: an add, a delete and a swap in one move.

The newcomer is proposed from a normal approximation to its conditional posterior. The other coefficients
shift to make up for the change, as a regression on them would. That is a shear, and has no Jacobian.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp._xla import log
from constrained_gp.inference.moves.randomness import acceptance
from constrained_gp.inference.sparse.state import Projection, Support, is_candidate, pick
from constrained_gp.models.sparse.error_law import Mixture
from constrained_gp.models.sparse.regression import SparseData, log_slab

NUM_UNIFORMS = 4
# This share of proposals ignores the approximation, so that a poor one cannot bar the way back.
_BLIND = 0.06
# Coefficients are proposed from a logistic law, for its tails. This scale gives about unit variance.
_LOGISTIC = 0.6


class Refilling(NamedTuple):
    """Most moves change nothing. With `products` kept, those need not read the columns."""

    support: Support
    projection: Projection
    products: Array  # of each column with the score


def refill(
    uniforms: Array, data: SparseData, mixture: Mixture, information: Array, state: Refilling
) -> Refilling:
    """Take one move, with `NUM_UNIFORMS` uniform draws."""
    support, projection, products = state
    is_empty, may_go = support.held == data.blank, data.is_free[support.held]
    place = uniforms[0] * (may_go.sum() + 1)
    drops = place < may_go.sum()
    slot = jnp.where(drops, pick(may_go, place / jnp.maximum(may_go.sum(), 1)), is_empty.argmax())
    old, old_value, size = support.held[slot], support.values[slot], may_go.sum() - drops

    # The regression on the other slots alone.
    row = projection.inverse[slot]
    inverse = projection.inverse - jnp.outer(row, row) / row[slot]
    position = jnp.arange(len(data.columns))
    remainder = projection.remainder + projection.slopes[slot] ** 2 / row[slot]
    remainder = jnp.where(position == old, 1 / row[slot], remainder)
    candidates = is_candidate(data, support.held.at[slot].set(data.blank))
    spreads = lax.rsqrt(information * remainder)
    # The prior's odds of a filled slot, times the change in the chance of choosing this move.
    log_odds = data.log_odds(size) + jnp.log((size + 1) / (size + 2))
    log_volumes = log_odds + log(spreads * math.sqrt(2 * math.pi))

    def propose(working: Array) -> tuple[Array, Array]:
        """The chance of each column, or of none, and the centre of its coefficient.

        `working` holds each column's product with the working residuals, the slot being empty.
        """
        centres = (working - (inverse @ working[support.held]) @ projection.cross) / remainder
        logs = jnp.where(candidates, (centres / spreads) ** 2 / 2 + log_slab(centres) + log_volumes, -jnp.inf)
        is_none = position == data.blank
        blind = (is_none + candidates / jnp.maximum(candidates.sum(), 1)) / (1 + candidates.any())
        return (1 - _BLIND) * jax.nn.softmax(jnp.where(is_none, 0, logs)) + _BLIND * blind, centres

    def log_proposal(proposal: tuple[Array, Array], column: Array, value: Array) -> Array:
        """Of a slot's content, less its log odds."""
        density = jax.scipy.stats.logistic.logpdf(value, proposal[1][column], _LOGISTIC * spreads[column])
        return jnp.log(proposal[0][column]) + jnp.where(column == data.blank, 0, density - log_odds)

    forward = propose(products / information + old_value * projection.cross[slot])
    new = pick(forward[0], uniforms[1])

    def change() -> Refilling:
        value = forward[1][new] + _LOGISTIC * spreads[new] * jax.scipy.special.logit(uniforms[2])
        shift = inverse @ (old_value * projection.cross[:, old] - value * projection.cross[:, new])
        values = (support.values + shift).at[slot].set(value)
        moved = Support.at(data, mixture, support.held.at[slot].set(new), values)
        working = data.rough_products(moved.score / information + value * data.columns[new])
        backward = propose(working)
        log_ratio = moved.log_density(data) - support.log_density(data)
        log_ratio += log_proposal(backward, old, old_value) - log_proposal(forward, new, value)
        accept = uniforms[3] < acceptance(log_ratio)

        def keep() -> Refilling:
            row = lax.cond(new == data.blank, lambda: 0 * products, lambda: data.columns @ data.columns[new])
            cross = projection.cross.at[slot].set(row)
            projected = Projection.of(data, information, moved.held, cross)
            return Refilling(moved, projected, information * (working - value * cross[slot]))

        return lax.cond(accept, keep, lambda: state)

    return lax.cond((new != old) & (drops | is_empty.any()), change, lambda: state)
