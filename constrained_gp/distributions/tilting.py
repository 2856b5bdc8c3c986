"""Minimax tilting: a proposal for a normal on a box, with bounded importance weights.

Coordinates are drawn one after another, each from a shifted normal cut to its interval. The shifts
minimise the largest weight, so the same proposal estimates the box's probability and gives exact
draws by rejection.

Reference: Botev (2017), The normal law under linear restrictions: simulation and estimation via
minimax tilting.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.linalg import cho_solve

from constrained_gp.distributions import interval

_NEWTON_STEPS = 100


class Proposal(NamedTuple):
    """The tilted proposal for a centred normal, in the order in which coordinates are drawn."""

    order: Array
    scale: Array  # standard deviation of each coordinate given those before it
    coupling: Array  # the Cholesky factor over `scale`, without its diagonal
    low: Array  # the bounds over `scale`
    high: Array
    tilt: Array
    log_bound: Array  # no log weight exceeds this


@jax.jit
def proposal(cov: Array, low: Array, high: Array) -> Proposal:
    """Return the proposal for N(0, cov) on the box from `low` to `high`."""
    order = _hardest_first(*lax.stop_gradient((cov, low, high)))
    factor = jnp.linalg.cholesky(cov[order][:, order])
    scale = jnp.diag(factor)
    coupling = jnp.tril(factor / scale[:, None], -1)
    low, high = _standardise(low[order], scale), _standardise(high[order], scale)
    # Any tilt gives an unbiased estimate, so the gradient need not pass through it.
    tilt, log_bound = _saddle_point(*lax.stop_gradient((coupling, low, high)))
    return Proposal(order, scale, coupling, low, high, tilt, log_bound)


def transform(proposal: Proposal, levels: Array) -> tuple[Array, Array]:
    """Turn uniform `levels` (dimension, count) into draws (count, dimension) and their log weights."""

    def draw_coordinate(normals: Array, row: tuple) -> tuple[Array, Any]:
        index, coupling, low, high, tilt, level = row
        centre = coupling @ normals + tilt
        offset, log_mass = interval.quantile(level, low - centre, high - centre)
        return normals.at[index].set(offset + tilt), (centre + offset, log_mass - tilt * (offset + tilt / 2))

    rows: tuple = (
        jnp.arange(len(levels)),
        proposal.coupling,
        proposal.low,
        proposal.high,
        proposal.tilt,
        levels,
    )
    points, log_weights = lax.scan(draw_coordinate, jnp.zeros_like(levels), rows)[1]
    return (proposal.scale[:, None] * points)[jnp.argsort(proposal.order)].T, log_weights.sum(0)


def _standardise(bound: Array, scale: Array) -> Array:
    finite = jnp.isfinite(bound)
    return jnp.where(finite, jnp.where(finite, bound, 0) / scale, jnp.sign(bound) * interval.FAR)


def _hardest_first(cov: Array, low: Array, high: Array) -> Array:
    """Order coordinates greedily by least mass, with earlier ones held at their truncated means."""
    size = len(low)

    def choose(state: tuple, index: Array) -> tuple[tuple, Array]:
        columns, mean, variance, taken = state
        scale = jnp.sqrt(jnp.maximum(variance, jnp.finfo(cov.dtype).eps * jnp.diag(cov)))
        lower, upper = _standardise(low - mean, scale), _standardise(high - mean, scale)
        log_mass = jnp.nan_to_num(interval.log_mass(lower, upper))
        pick = jnp.argmin(jnp.where(taken, jnp.inf, log_mass))
        column = jnp.where(taken, 0, (cov[pick] - columns[:, pick] @ columns) / scale[pick])
        mean = mean + column * interval.moments(lower[pick], upper[pick])[0]
        return (columns.at[index].set(column), mean, variance - column**2, taken.at[pick].set(True)), pick

    start = (jnp.zeros_like(cov), jnp.zeros_like(low), jnp.diag(cov), jnp.zeros(size, bool))
    return lax.scan(choose, start, jnp.arange(size))[1]


def _saddle_point(coupling: Array, low: Array, high: Array) -> tuple[Array, Array]:
    """Return the minimax tilt and the largest log weight under it.

    With `centre` the mean of each coordinate's proposal before truncation, and `pull` how far
    truncation moves it, the saddle point solves ``centre = (M M' - I) pull`` for M = I + coupling.
    """
    spread = coupling + coupling.T + coupling @ coupling.T

    def merit(centre: Array) -> Array:
        """Convex in `pull`, and least at the saddle point."""
        pull = interval.moments(low - centre, high - centre)[0]
        return jnp.sum(interval.log_mass(low - centre, high - centre) + pull * (spread @ pull / 2 - centre))

    def newton(state: tuple) -> tuple:
        centre, _, step = state
        pull, variance = interval.moments(low - centre, high - centre)
        error = centre - spread @ pull
        # The Jacobian is I + spread * stiffness^2; this is its inverse through a symmetric system.
        stiffness = jnp.sqrt(jnp.clip(1 - variance, 0, 1))
        system = jnp.eye(len(low)) + stiffness[:, None] * spread * stiffness
        solved = cho_solve((jnp.linalg.cholesky(system), True), stiffness * error)
        candidates = centre - lengths[:, None] * (error - spread @ (stiffness * solved))
        merits = jax.vmap(merit)(candidates)
        # The full step wins unless a shorter one is better by more than rounding.
        rounding = 30 * jnp.finfo(low.dtype).eps * (1 + jnp.abs(merits[-1]))
        best = jnp.nanargmin(merits.at[0].add(-rounding))
        moved = jnp.where(lengths[best] > 0, candidates[best], centre)
        return moved, merits[best] < merits[-1] - rounding, step + 1

    lengths = jnp.append(0.5 ** jnp.arange(15), 0)
    start = (jnp.zeros_like(low), jnp.array(True), jnp.array(0))
    centre = lax.while_loop(lambda state: state[1] & (state[2] < _NEWTON_STEPS), newton, start)[0]
    pull = interval.moments(low - centre, high - centre)[0]
    tilt = pull @ coupling
    point = tilt + pull
    centre = coupling @ point + tilt
    return tilt, jnp.sum(interval.log_mass(low - centre, high - centre) + tilt * (tilt / 2 - point))
