"""One iteration of the elliptical-slice chain."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp._xla import hoist
from constrained_gp.inference import warmup
from constrained_gp.inference.blocks.base import Block, Tuning
from constrained_gp.inference.moves.ellipse import window_ellipses
from constrained_gp.inference.moves.hamiltonian import adapt_step_size, hamiltonian
from constrained_gp.inference.moves.metropolis import adapt_spread
from constrained_gp.inference.moves.randomness import split
from constrained_gp.inference.program import Position
from constrained_gp.inference.target import Shear, Target
from constrained_gp.inference.whitened import WhitenedTarget

_OTHER_ELLIPSES = 2
# A thorough chain may take this many times the steps.
LONGER = 8


class Adaptation(NamedTuple):
    """All that changes during warm-up only."""

    num_warmup: Array
    step_size: Array
    shear: Shear
    tunings: list[Tuning]
    history: Position


class ChainState(NamedTuple):
    """The state of one chain. Any field can be collected through NumPyro's `extra_fields`."""

    i: Array
    z: Position
    potential_energy: Array
    # These five are those of the iteration's Hamiltonian trajectory.
    energy: Array
    num_steps: Array
    accept_prob: Array
    mean_accept_prob: Array
    diverging: Array
    adapt_state: Adaptation
    rng_key: Array


def first_state(key: Array, target: Target, position: Position, num_warmup: Array) -> ChainState:
    """Return the state before any step. Its coordinates are placeholders until the first step learns them."""
    history = jax.tree.map(lambda value: jnp.broadcast_to(value, (warmup.HISTORY, *value.shape)), position)
    shapes = jax.eval_shape(lambda: warmup.learn(target, history, jnp.array(0), lambda *_: jnp.zeros(())))
    shear, surrogates = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
    spreads = [block.first_spread() for block in target.blocks]
    tunings = list(map(Tuning, surrogates, spreads, spreads))
    adaptation = Adaptation(jnp.array(num_warmup, int), jnp.array(0.1, float), shear, tunings, history)
    count, zero = jnp.array(0, int), jnp.zeros(())
    return ChainState(count, position, zero, zero, count, zero, zero, jnp.array(False), adaptation, key)


def step(target: Target, state: ChainState, thorough: bool, stretch: Array | int = 1) -> ChainState:
    """Take one iteration. The numbers are those of the steps in docs/kernel.md.

    `stretch` multiplies the limit on a trajectory's steps.
    """
    adaptation = _relearn(target, state)
    shear, step_size, tunings = adaptation.shear, adaptation.step_size, list(adaptation.tunings)
    rate = warmup.adaptation_rate(state.i, adaptation.num_warmup)
    next_key, *keys = split(state.rng_key, 5 + len(target.blocks))
    curves, others = target.split(shear, state.z)

    # 1. Slices of the sites outside the curves.
    others = _slice_others(keys.pop(), target, shear, curves, others)

    # 2 to 4. Each curve's direction, its prior's own moves, and the walk of its hyperparameters.
    approximations = []
    for index, block in enumerate(target.blocks):
        conditional = target.conditional(shear, curves, others, index)
        updated = block.update(keys.pop(), conditional, curves[index], tunings[index], rate)
        curves[index], tunings[index], own = updated
        approximations.append(own)

    # 5. A slice over a window of all whitened coordinates.
    whitened, point = WhitenedTarget.around(target, shear, curves, approximations, others)
    log_ratio = hoist(whitened.log_ratio, point)
    point = window_ellipses(keys.pop(), log_ratio, point, 1)

    # 6. A Hamiltonian trajectory. 7. If thorough, another that crosses to other hyperparameters.
    crossing = [index for index, block in enumerate(target.blocks) if thorough and block.hyperparameters]
    turns = {index: state.i % len(crossing) == turn for turn, index in enumerate(crossing)}
    shifted, normals = whitened.shifted(keys.pop(), tunings, others, turns)
    duration, most = max((each.duration, each.max_steps) for each in target.blocks or [Block])
    steps = jnp.clip(jnp.ceil(duration / step_size), 1, most * (LONGER if thorough else stretch)).astype(int)
    other = hoist(shifted.log_ratio, point) if turns else None
    point, outcome, verdicts = hamiltonian(keys.pop(), log_ratio, point, step_size, steps, other)
    (position, log_jacobian), chances = (
        shifted.or_else(verdicts[-1], whitened).locate(point),
        outcome.probability,
    )

    for index, is_turn in turns.items():
        spread = adapt_spread(tunings[index].crossing_spread, normals[index], chances[-1], is_turn * rate)
        tunings[index] = tunings[index]._replace(crossing_spread=spread)
    adaptation = adaptation._replace(step_size=adapt_step_size(step_size, chances[0], rate), tunings=tunings)
    potential = target.program.potential_energy(
        position, outcome.log_ratio[-1] - log_jacobian - point @ point / 2
    )
    count = jnp.where(state.i < adaptation.num_warmup, state.i, state.i - adaptation.num_warmup) + 1
    mean = state.mean_accept_prob + (chances[0] - state.mean_accept_prob) / count
    statistics = potential + outcome.kinetic_energy[-1], steps, chances[0], mean, outcome.diverging[0]
    return ChainState(state.i + 1, position, potential, *statistics, adaptation, next_key)


def _slice_others(key: Array, target: Target, shear: Shear, curves: list[Position], others: Array) -> Array:
    """Move the other sites alone. That is cheap, and needs no step size where they form a funnel."""

    def log_ratio(others: Array) -> Array:
        return target.log_density(shear, curves, others) + others @ others / 2

    return window_ellipses(key, hoist(log_ratio, others), others, _OTHER_ELLIPSES) if others.size else others


def _relearn(target: Target, state: ChainState) -> Adaptation:
    old = state.adapt_state
    history = warmup.remember(old.history, state.z, state.i)
    shear, surrogates = lax.cond(
        warmup.is_refit(state.i, old.num_warmup),
        lambda: warmup.learn(target, history, state.i, target.program.log_density_given),
        lambda: (old.shear, [tuning.surrogate for tuning in old.tunings]),
    )
    tunings = [tuning._replace(surrogate=new) for tuning, new in zip(old.tunings, surrogates, strict=True)]
    return old._replace(shear=shear, tunings=tunings, history=history)
