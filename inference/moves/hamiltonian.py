"""Hamiltonian moves for ``Normal(x) * exp(excess(x))``, which drift along the normal's ellipses.

Only the excess is integrated numerically, so steps can be long where the normal fits well.

Reference: Shahbaba, Lan, Johnson and Neal (2014), Split Hamiltonian Monte Carlo.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp.inference.moves.randomness import acceptance, normals_and_uniforms, select
from constrained_gp.inference.staging import fuse, hoist

_TARGET_ACCEPTANCE = 0.75


def hamiltonian(
    key: Array,
    excess: Callable[[Array], Array],
    start: Array,
    step_size: Array,
    duration: float,
    max_steps: int,
) -> tuple[Array, Array, Array]:
    """Run one trajectory. Returns the new point, its excess and the acceptance probability."""
    force = hoist(jax.grad(excess), start)
    (start_momentum,), (levels,) = normals_and_uniforms(key, 1, len(start), 2)

    def trajectory() -> tuple[Array, Array, Array]:
        steps = jnp.clip(jnp.ceil(duration / step_size), 1, max_steps).astype(int)
        # Short steps now and then get a chain through places that are stiffer than most.
        step = step_size * (0.2 + 1.6 * levels[0])
        cosine, sine = jnp.cos(step), jnp.sin(step)

        def kick_and_turn(index: Array, phase: tuple[Array, Array]) -> tuple[Array, Array]:
            point, momentum = phase
            last = index == steps
            momentum = momentum + jnp.where(last | (index == 0), step / 2, step) * force(point)
            keep, swap = jnp.where(last, 1, cosine), jnp.where(last, 0, sine)
            return keep * point + swap * momentum, keep * momentum - swap * point

        end, momentum = lax.fori_loop(0, steps + 1, kick_and_turn, (start, start_momentum))
        # A loop, so that the density is compiled once.
        start_value, end_value = lax.map(excess, jnp.stack([start, end]))
        released = jnp.sum(start**2 - end**2 + start_momentum**2 - momentum**2) / 2
        probability = acceptance(end_value - start_value + released)
        return *select(levels[1] < probability, (end, end_value), (start, start_value)), probability

    return fuse(trajectory)


def adapt_step_size(step_size: Array, probability: Array, rate: Array) -> Array:
    """Nudge the step size towards the target acceptance."""
    return jnp.clip(step_size * jnp.exp(rate * (probability - _TARGET_ACCEPTANCE)), 1e-6, 1.0)
