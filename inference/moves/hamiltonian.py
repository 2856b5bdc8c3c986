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

# About a quarter turn, after which a normal's position is independent of its start.
_DURATION = 1.5
_TARGET_ACCEPTANCE = 0.65


def hamiltonian(
    key: Array, excess: Callable[[Array], Array], point: Array, step_size: Array, count: int, max_steps: int
) -> tuple[Array, Array, Array]:
    """Run `count` trajectories. Returns the new point, its excess and the mean acceptance probability."""
    force = hoist(jax.grad(excess), point)
    steps = jnp.clip(jnp.ceil(_DURATION / step_size), 1, max_steps).astype(int)

    def trajectory(
        state: tuple[Array, Array], noise: tuple[Array, Array]
    ) -> tuple[tuple[Array, Array], Array]:
        (start, value), (start_momentum, levels) = state, noise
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
        end_value = excess(end)
        released = jnp.sum(start**2 - end**2 + start_momentum**2 - momentum**2) / 2
        probability = acceptance(end_value - value + released)
        return select(levels[1] < probability, (end, end_value), state), probability

    noise = normals_and_uniforms(key, count, len(point), 2)
    (point, value), probabilities = fuse(lambda: lax.scan(trajectory, (point, excess(point)), noise))
    return point, value, probabilities.mean()


def adapt_step_size(step_size: Array, probability: Array, rate: Array) -> Array:
    """Nudge the step size towards the target acceptance."""
    return jnp.clip(step_size * jnp.exp(rate * (probability - _TARGET_ACCEPTANCE)), 1e-6, 1.0)
