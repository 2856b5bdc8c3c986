"""One iteration of the elliptical-slice chain."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from constrained_gp.inference import warmup
from constrained_gp.inference.blocks.base import Block, Tuning
from constrained_gp.inference.moves.ellipse import window_ellipses
from constrained_gp.inference.moves.hamiltonian import adapt_step_size, hamiltonian
from constrained_gp.inference.program import Position
from constrained_gp.inference.staging import hoist
from constrained_gp.inference.target import Shear, Target

_OTHER_ELLIPSES = 4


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


def step(target: Target, state: ChainState) -> ChainState:
    """Take each curve's own moves, and then joint moves of everything but the hyperparameters."""
    adaptation = _relearn(target, state)
    rate = warmup.adaptation_rate(state.i, adaptation.num_warmup)
    next_key, *keys = jax.random.split(state.rng_key, 4 + len(target.blocks))
    curves, others = target.split(adaptation.shear, state.z)

    others = _slice_others(keys.pop(), target, adaptation.shear, curves, others)

    tunings, frames = list(adaptation.tunings), []
    for index, block in enumerate(target.blocks):
        conditional = target.conditional(adaptation.shear, curves, others, index)
        curves[index], tunings[index], frame = block.update(
            keys.pop(), conditional, curves[index], tunings[index], rate
        )
        frames.append(frame)
    parts = [block.whiten(*pair) for block, *pair in zip(target.blocks, frames, curves, strict=True)]
    point = jnp.concatenate([*parts, others])

    def locate(point: Array) -> tuple[Position, Array]:
        *own, others = jnp.split(point, np.cumsum([len(part) for part in parts], dtype=int))
        coloured = [block.colour(*pair) for block, *pair in zip(target.blocks, frames, own, strict=True)]
        moved = [sites | new for sites, (new, _) in zip(curves, coloured, strict=True)]
        return target.join(adaptation.shear, moved, others), sum(
            (pair[1] for pair in coloured), jnp.zeros(())
        )

    def excess(point: Array) -> Array:
        position, log_jacobian = locate(point)
        return target.program.log_density(position) + log_jacobian + point @ point / 2

    effort = max((block.effort for block in target.blocks), default=Block.effort)
    hoisted = hoist(excess, point)
    point, value, accepted = hamiltonian(
        keys.pop(), hoisted, point, adaptation.step_size, effort.duration, effort.max_steps
    )
    point = window_ellipses(keys.pop(), hoisted, point, value, effort.ellipses)[0]
    position = locate(point)[0]
    adaptation = adaptation._replace(
        step_size=adapt_step_size(adaptation.step_size, accepted, rate), tunings=tunings
    )
    return ChainState(state.i + 1, position, accepted, adaptation, next_key)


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
