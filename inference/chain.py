"""One iteration of the elliptical-slice chain."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp.inference import warmup
from constrained_gp.inference.blocks.base import Block, Tuning
from constrained_gp.inference.chart import Chart
from constrained_gp.inference.moves.ellipse import window_ellipses
from constrained_gp.inference.moves.hamiltonian import adapt_step_size, hamiltonian
from constrained_gp.inference.moves.metropolis import adapt_spread
from constrained_gp.inference.moves.randomness import split
from constrained_gp.inference.program import Position
from constrained_gp.inference.staging import hoist
from constrained_gp.inference.target import Shear, Target

_OTHER_ELLIPSES = 2
# A thorough chain may take this many times the steps.
_LONGER = 8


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
    accept_prob: Array  # of this iteration's Hamiltonian move
    adapt_state: Adaptation
    rng_key: Array


def first_state(key: Array, target: Target, position: Position, num_warmup: int) -> ChainState:
    """Return the state before any step. Its coordinates are placeholders until the first step learns them."""
    history = jax.tree.map(lambda value: jnp.broadcast_to(value, (warmup.HISTORY, *value.shape)), position)
    shapes = jax.eval_shape(lambda: warmup.learn(target, history, jnp.array(0)))
    shear, references = jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), shapes)
    tunings = [
        block.first_tuning(reference) for block, reference in zip(target.blocks, references, strict=True)
    ]
    adaptation = Adaptation(jnp.array(num_warmup, int), jnp.array(0.1, float), shear, tunings, history)
    return ChainState(jnp.array(0, int), position, jnp.zeros(()), adaptation, key)


def step(target: Target, state: ChainState, thorough: bool) -> ChainState:
    """Take each curve's own moves, and then joint moves of everything."""
    adaptation = _relearn(target, state)
    rate = warmup.adaptation_rate(state.i, adaptation.num_warmup)
    next_key, *keys = split(state.rng_key, 5 + len(target.blocks))
    curves, others = target.split(adaptation.shear, state.z)

    others = _slice_others(keys.pop(), target, adaptation.shear, curves, others)

    tunings, frames = list(adaptation.tunings), []
    for index, block in enumerate(target.blocks):
        conditional = target.conditional(adaptation.shear, curves, others, index)
        curves[index], tunings[index], frame = block.update(
            keys.pop(), conditional, curves[index], tunings[index], rate
        )
        frames.append(frame)
    chart, point = Chart.around(target, adaptation.shear, curves, frames, others)
    effort = max((block.effort for block in target.blocks), default=Block.effort)
    excess = hoist(chart.excess, point)
    point = window_ellipses(keys.pop(), excess, point, None, 1)[0]

    crossing = [index for index, block in enumerate(target.blocks) if thorough and block.hyperparameters]
    turns = {index: state.i % len(crossing) == turn for turn, index in enumerate(crossing)}
    shifted, normals = chart.shifted(keys.pop(), tunings, others, turns)
    steps = jnp.clip(
        jnp.ceil(effort.duration / adaptation.step_size), 1, effort.max_steps * (_LONGER if thorough else 1)
    ).astype(int)
    point, probabilities, verdicts = hamiltonian(
        keys.pop(),
        excess,
        point,
        adaptation.step_size,
        steps,
        hoist(shifted.excess, point) if turns else None,
    )
    position = shifted.or_else(verdicts[-1], chart).locate(point)[0]

    for index, is_turn in turns.items():
        spread = adapt_spread(
            tunings[index].crossing_spread, normals[index], probabilities[-1], is_turn * rate
        )
        tunings[index] = tunings[index]._replace(crossing_spread=spread)
    step_size = adapt_step_size(adaptation.step_size, probabilities[0], rate)
    adaptation = adaptation._replace(step_size=step_size, tunings=tunings)
    return ChainState(state.i + 1, position, probabilities[0], adaptation, next_key)


def _slice_others(key: Array, target: Target, shear: Shear, curves: list[Position], others: Array) -> Array:
    """Move the other sites alone. That is cheap, and needs no step size where they form a funnel."""
    if not others.size:
        return others

    def excess(others: Array) -> Array:
        return target.program.log_density(target.join(shear, curves, others)) + others @ others / 2

    return window_ellipses(key, hoist(excess, others), others, None, _OTHER_ELLIPSES)[0]


def _relearn(target: Target, state: ChainState) -> Adaptation:
    old = state.adapt_state
    history = warmup.remember(old.history, state.z, state.i)
    shear, references = lax.cond(
        warmup.is_refit(state.i, old.num_warmup),
        lambda: warmup.learn(target, history, state.i),
        lambda: (old.shear, [tuning.reference for tuning in old.tunings]),
    )
    tunings = [tuning._replace(reference=new) for tuning, new in zip(old.tunings, references, strict=True)]
    return old._replace(shear=shear, tunings=tunings, history=history)
