"""The curves of a plate, as one batch."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import Array, lax

from constrained_gp._xla import hoist
from constrained_gp._xla.hardware import on_cpu
from constrained_gp.inference.blocks.base import Block, Conditional, Moved, Tuning
from constrained_gp.inference.moves.randomness import acceptance, draw_uniforms, select, split
from constrained_gp.inference.program import Position
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.models.sites import Field

Result = TypeVar("Result")


class PlateBlock(Block):
    """Gives each member the coordinates and the moves of one block."""

    def __init__(self, block: Block, size: int) -> None:
        self.prefix, self.plate, self.roles, self.direct = (
            block.prefix,
            block.plate,
            block.roles,
            block.direct,
        )
        self.duration, self.max_steps = block.duration, block.max_steps
        # No trajectory could cross to other hyperparameters for all members at once.
        self.hyperparameters, self._block, self._size = (), block, size

    def coef(self, field: Field) -> Array:
        return jax.vmap(self._block.coef)(field)

    def first_spread(self) -> Array:
        return lax.broadcast(self._block.first_spread(), (self._size,))

    def learn(self, fields: Field, weights: Array, likelihood: Quadratic) -> object:
        return jax.vmap(self._block.learn, (1, None, 0))(fields, weights, likelihood)

    def whiten(self, approximation: object, sites: Position) -> Array:
        return jax.vmap(self._block.whiten)(approximation, sites).ravel()

    def unwhiten(self, approximation: object, whitened: Array) -> Moved:
        sites, log_jacobians = jax.vmap(self._block.unwhiten)(approximation, whitened.reshape(self._size, -1))
        return sites, log_jacobians.sum()

    def update(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning, object]:
        """Move every member on its prior times its surrogate. Then accept each against the true density.

        So each member costs one evaluation of the program, and not one for every try of every move.
        """
        block, keys = self._block, split(key, self._size + 1)

        def move(index: Array, key: Array, own: Position, tuning: Tuning) -> tuple[Position, Tuning, Array]:
            assert target.member is not None
            prior = target.member(index)

            def log_density(own: Position) -> Array:
                return prior.log_density(own) + block.likelihood(
                    tuning.surrogate, block.coef(prior.field(own))
                )

            cheap = Conditional(hoist(log_density, own), prior.field)
            moved, tuning = block.reversible_update(key, cheap, own, tuning, rate)
            new, old = lax.map(cheap.log_density, jax.tree.map(lambda *pair: jnp.stack(pair), moved, own))
            return moved, tuning, new - old

        moved, tuning, gains = _for_each(move, jnp.arange(self._size), keys[1:], sites, tuning)

        def with_members(chosen: Array) -> Position:
            return jax.vmap(select)(chosen, moved, sites)

        log_density = hoist(
            lambda chosen: target.log_density(with_members(chosen)), jnp.zeros(self._size, bool)
        )

        def judge(state: tuple[Array, Array], trial: tuple[Array, Array, Array]) -> tuple[tuple, None]:
            (chosen, value), (index, gain, uniform) = state, trial
            proposed = chosen | (jnp.arange(self._size) == index)
            found = log_density(proposed)
            return select(
                (index < 0) | (uniform < acceptance(found - value - gain)), (proposed, found), state
            ), None

        # A first turn moves no member, and so finds the present density.
        trials = jnp.arange(-1, self._size), jnp.pad(gains, (1, 0)), draw_uniforms(keys[0], (self._size + 1,))
        sites = with_members(lax.scan(judge, (jnp.zeros(self._size, bool), jnp.zeros(())), trials)[0][0])
        prepared = _for_each(
            lambda *pair: block.prepare(block.approximate(*pair)), target.field(sites), tuning.surrogate
        )
        return sites, tuning, prepared


def _for_each(function: Callable[..., Result], *batches: object) -> Result:
    """Batching fills a GPU. On a CPU it would only stop loops from being fused."""
    if not on_cpu():
        return jax.vmap(function)(*batches)
    return lax.map(
        hoist(lambda each: function(*each), jax.tree.map(lambda batch: batch[0], batches)), batches
    )
