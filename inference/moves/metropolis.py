"""Random-walk Metropolis on a few hyperparameters, with everything else carried along by a bijection.

Reference for the adaptation: Vihola (2012), Robust adaptive Metropolis algorithm with coerced
acceptance rate.
"""

from collections.abc import Callable
from typing import TypeVar

import jax.numpy as jnp
from jax import Array, lax

from constrained_gp.inference.moves.randomness import acceptance, normals_and_uniforms, select
from constrained_gp.inference.staging import fuse, hoist

State = TypeVar("State")

_TARGET_ACCEPTANCE = 0.28


def initial_spreads(kinds: int, dimension: int) -> Array:
    """Return a square root of the proposal covariance for each kind of move."""
    return jnp.tile(0.4 * jnp.eye(dimension), (kinds, 1, 1))


def adapt_spread(spread: Array, normal: Array, probability: Array, rate: Array) -> Array:
    """Stretch or shrink `spread` along the shift that `normal` gave."""
    stretch = jnp.sqrt(1 + 2 * rate * (probability - _TARGET_ACCEPTANCE)) - 1
    return spread + stretch * jnp.outer(jnp.sum(spread * normal, 1), normal) / jnp.sum(normal**2)


def random_walk(
    key: Array,
    carry: Callable[[State, Array, Array], tuple[State, Array]],
    log_density: Callable[[State], Array],
    state: State,
    spreads: Array,
    sweeps: int,
    rate: Array,
) -> tuple[State, Array]:
    """Try each kind of move `sweeps` times. Returns the new state, and the spreads adapted at `rate`.

    ``carry(state, kind, shift)`` returns the proposed state and the log Jacobian of that map. The
    opposite shift must undo it.
    """
    kinds, dimension, _ = spreads.shape
    if not dimension:
        return state, spreads

    def move(
        current: tuple[State, Array, Array], noise: tuple[Array, ...]
    ) -> tuple[tuple[State, Array, Array], None]:
        (state, value, spreads), (kind, normal, level) = current, noise
        spread = lax.dynamic_index_in_dim(spreads, kind, keepdims=False)
        shift = jnp.sum(spread * normal, 1)
        proposed, log_jacobian = carry(state, kind, shift)
        proposed_value = log_density(proposed)
        probability = acceptance(proposed_value - value + log_jacobian)
        spread = adapt_spread(spread, normal, probability, rate)
        state, value = select(level[0] < probability, (proposed, proposed_value), (state, value))
        return (state, value, lax.dynamic_update_index_in_dim(spreads, spread, kind, 0)), None

    noise = (jnp.arange(sweeps * kinds) % kinds, *normals_and_uniforms(key, sweeps * kinds, dimension, 1))
    start = (state, log_density(state), spreads)
    hoisted = hoist(move, start, tuple(part[0] for part in noise))
    state, _, spreads = fuse(lambda: lax.scan(hoisted, start, noise)[0])
    return state, spreads
