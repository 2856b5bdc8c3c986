"""Adds or deletes a column with its most correlated partner, since a cancelling pair cannot enter singly."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from constrained_gp.inference.moves.randomness import acceptance
from constrained_gp.inference.sparse.state import Projection, Support, column_sums, is_candidate, pick
from constrained_gp.models.sparse.error_law import Mixture
from constrained_gp.models.sparse.regression import SparseData
from constrained_gp.numerics.arrays import Tensor

NUM_UNIFORMS = 5
_BLOCK, _ROUNDS = 256, 8


class Partners(NamedTuple):
    mate: Tensor
    product: Tensor  # the inner product of each column with its partner


def find_partners(columns: np.ndarray, is_free: np.ndarray) -> Partners:
    """Give each free column a highly correlated one, in time linear in their number.

    Similar columns fall on the same sides of random planes, so sorting by those sides brings them together.
    """
    index, product = np.arange(len(columns)), np.zeros(len(columns))
    free, rng = np.flatnonzero(is_free), np.random.default_rng(0)
    few = len(free) <= _BLOCK * _ROUNDS
    for _ in range(1 if few else _ROUNDS):
        sides = (columns @ rng.normal(size=(columns.shape[1], 16)))[free] > 0
        order = free[np.lexsort((sides ^ sides[:, :1]).T)]
        for block in np.array_split(order, 1 if few else len(free) // _BLOCK) if len(free) else ():
            gram = columns[block] @ columns[block].T
            np.fill_diagonal(gram, 0)
            best = np.abs(gram).argmax(1)
            found = gram[np.arange(len(block)), best]
            better = np.abs(found) > np.abs(product[block])
            index[block[better]], product[block[better]] = block[best[better]], found[better]
    return Partners(index, product)


def move_pair(
    uniforms: Array,
    data: SparseData,
    partners: Partners,
    mixture: Mixture,
    information: Array,
    support: Support,
    cross: Array,
) -> tuple[Support, Array]:
    """Take one move, with `NUM_UNIFORMS` uniform draws. Returns the support and its inner products."""

    def whole_pairs(index: Array) -> Array:
        mates = partners.mate[index]
        return (mates != index) & (mates[:, None] == index).any(1)

    # Both directions are described from the state without the pair.
    adds, is_empty = uniforms[0] < 0.5, support.held == data.blank
    leaving = pick(whole_pairs(support.held), uniforms[1])
    gone = support.held[leaving]
    filled = jnp.stack([leaving, (support.held == partners.mate[gone]).argmax()])
    slots = jnp.where(adds, jnp.argsort(~is_empty)[:2], filled)

    def attempt() -> tuple[Support, Array]:
        index = support.held.at[slots].set(data.blank)
        projection = Projection.of(data, information, index, cross.at[slots].set(0))
        shift = projection.slopes[:, support.held[slots]] @ support.values[slots]
        without = Support.at(data, mixture, index, support.values + shift)
        chances, centres, factors = _propose(data, partners, information, without, projection)

        first = jnp.where(adds, pick(chances, uniforms[1]), gone)
        pair, (upper, corner, lower) = jnp.stack([first, partners.mate[first]]), factors[:, first]
        normals = jax.scipy.special.ndtri(uniforms[2:4])
        drawn = jnp.stack([(normals[0] - corner * normals[1] / lower) / upper, normals[1] / lower])
        values = jnp.where(adds, centres[:, first] + drawn, support.values[slots])
        rest = without.values - projection.slopes[:, pair] @ values
        both = Support.at(data, mixture, index.at[slots].set(pair), rest.at[slots].set(values))

        away, size = values - centres[:, first], data.is_free[index].sum()
        squares = (upper * away[0] + corner * away[1]) ** 2 + (lower * away[1]) ** 2
        log_forward = jnp.log(chances[first] * upper * lower / (2 * math.pi)) - squares / 2
        log_ratio = both.log_density(data) - without.log_density(data)
        log_ratio = log_ratio + data.log_odds(size) + data.log_odds(size + 1)
        log_ratio -= log_forward + jnp.log(whole_pairs(both.held).sum())
        accept = (chances[first] > 0) & (uniforms[4] < acceptance(jnp.where(adds, log_ratio, -log_ratio)))

        def add() -> tuple[Support, Array]:
            return both, cross.at[slots].set(data.columns[pair] @ data.columns.T)

        outcomes = [lambda: (support, cross), lambda: (without, projection.cross), add]
        return lax.switch(accept * (1 + adds), outcomes)

    is_possible = jnp.where(adds, is_empty.sum() >= 2, whole_pairs(support.held).any())
    return lax.cond(is_possible, attempt, lambda: (support, cross))


def _propose(
    data: SparseData, partners: Partners, information: Array, support: Support, projection: Projection
) -> tuple[Array, Array, Array]:
    """For each column with its partner: the chance, the two centres, and the precision's Cholesky factor."""
    mate, others = partners.mate, data.columns[support.held]
    gradient = data.rough_products(support.score - (projection.inverse @ (others @ support.score)) @ others)
    shared = partners.product - column_sums(projection.slopes * projection.cross[:, mate])
    upper = jnp.sqrt(information * projection.remainder)
    corner = information * shared / upper
    lower = jnp.sqrt(jnp.maximum(upper[mate] ** 2 - corner**2, 0.1))
    first = gradient / upper
    second = (gradient[mate] - corner * first) / lower
    centres = jnp.stack([(first - corner * second / lower) / upper, second / lower])

    candidates = is_candidate(data, support.held)
    candidates &= candidates[mate] & (mate != jnp.arange(len(mate)))
    logs = jnp.where(candidates, (first**2 + second**2) / 2 - jnp.log(upper * lower), -1e300)
    chances = candidates * (0.9 * jax.nn.softmax(logs) + 0.1 / jnp.maximum(candidates.sum(), 1))
    return chances, centres, jnp.stack([upper, corner, lower])
