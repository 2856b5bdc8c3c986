"""Hamiltonian moves for ``Normal(x) * exp(log_ratio(x))``, which drift along the normal's ellipses.

Only the log density ratio is integrated numerically, so steps can be long where the normal fits well.

References: Shahbaba, Lan, Johnson and Neal (2014), Split Hamiltonian Monte Carlo. Nilmeier, Crooks,
Minh and Chodera (2011), Nonequilibrium candidate Monte Carlo.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp._xla import fuse, hoist
from constrained_gp.inference.moves.randomness import acceptance, normals_and_uniforms, select

_TARGET_ACCEPTANCE = 0.75
# An error in the energy of this size is a divergence, as for NUTS.
_DIVERGENCE = 1000


class Outcome(NamedTuple):
    """For each trajectory."""

    probability: Array  # of its acceptance
    diverging: Array
    log_ratio: Array  # at the point that is kept
    kinetic_energy: Array  # likewise


def hamiltonian(
    key: Array,
    log_ratio: Callable[[Array], Array],
    start: Array,
    step_size: Array,
    steps: Array,
    other: Callable[[Array], Array] | None = None,
) -> tuple[Array, Outcome, Array]:
    """Run one trajectory. Given an `other` log ratio, run a second, which crosses to that density.

    On the way the force turns gradually into the other's, so stiff directions keep up where a jump would
    leave them behind. Returns the new point, and each trajectory's outcome and verdict.
    """
    log_ratios = [log_ratio] if other is None else [log_ratio, other]
    forces = [hoist(jax.grad(function), start) for function in log_ratios]

    def either(use_other: Array, functions: list, point: Array) -> Array:
        return lax.cond(use_other, functions[1], functions[0], point) if other else functions[0](point)

    def trajectory(start: Array, noise: tuple[Array, Array, Array]) -> tuple[Array, tuple]:
        crosses, start_momentum, uniforms = noise
        # Short steps now and then get a chain through places that are stiffer than most.
        step = step_size * jnp.where(crosses, 0.3 + 0.8 * uniforms[0], 0.2 + 1.6 * uniforms[0])
        cosine, sine = jnp.cos(step), jnp.sin(step)

        def kick_and_turn(index: Array, phase: tuple[Array, Array]) -> tuple[Array, Array]:
            point, momentum = phase
            last, done, force = index == steps, index / steps, forces[0](point)
            if other:
                change = either(crosses, [lambda _: force, forces[1]], point) - force
                force += done**2 * (3 - 2 * done) * change
            momentum = momentum + jnp.where(last | (index == 0), step / 2, step) * force
            keep, swap = jnp.where(last, 1, cosine), jnp.where(last, 0, sine)
            return keep * point + swap * momentum, keep * momentum - swap * point

        end, momentum = lax.fori_loop(0, steps + 1, kick_and_turn, (start, start_momentum))
        # A loop, so that each density is compiled once.
        ends = (jnp.stack([False, crosses]), jnp.stack([start, end]))
        start_value, end_value = lax.map(lambda pair: either(pair[0], log_ratios, pair[1]), ends)
        released = jnp.sum(start**2 - end**2 + start_momentum**2 - momentum**2) / 2
        probability = acceptance(gain := end_value - start_value + released)
        verdict = uniforms[1] < probability
        point, value, kept = select(verdict, (end, end_value, momentum), (start, start_value, start_momentum))
        return point, (Outcome(probability, ~(gain > -_DIVERGENCE), value, jnp.sum(kept**2) / 2), verdict)

    noise = (jnp.arange(len(log_ratios)) > 0, *normals_and_uniforms(key, len(log_ratios), len(start), 2))
    point, (outcome, verdicts) = fuse(lambda: lax.scan(trajectory, start, noise))
    return point, outcome, verdicts


def adapt_step_size(step_size: Array, probability: Array, rate: Array) -> Array:
    """Nudge the step size towards the target acceptance."""
    return jnp.clip(step_size * jnp.exp(rate * (probability - _TARGET_ACCEPTANCE)), 1e-6, 1.0)
