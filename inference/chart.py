"""The coordinates of the joint moves."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp.inference.blocks.base import Tuning
from constrained_gp.inference.moves.randomness import normals_and_uniforms, select
from constrained_gp.inference.program import Position
from constrained_gp.inference.target import Shear, Target


class Chart(NamedTuple):
    """Nearly standard normal coordinates for all but the hyperparameters, which are held as in `curves`."""

    target: Target
    shear: Shear
    curves: list[Position]
    frames: list[Any]
    ends: np.ndarray  # of each curve's coordinates
    log_jacobian: Array | float = 0.0  # of the shift that led here

    @staticmethod
    def around(
        target: Target, shear: Shear, curves: list[Position], frames: list[Any], others: Array
    ) -> tuple["Chart", Array]:
        """Return the chart, and the current point in it."""
        parts = [block.whiten(*pair) for block, *pair in zip(target.blocks, frames, curves, strict=True)]
        ends = np.cumsum([len(part) for part in parts], dtype=int)
        return Chart(target, shear, curves, frames, ends), jnp.concatenate([*parts, others])

    def locate(self, point: Array) -> tuple[Position, Array]:
        """Return the position and the log Jacobian."""
        *own, others = jnp.split(point, self.ends)
        coloured = [
            block.colour(*pair) for block, *pair in zip(self.target.blocks, self.frames, own, strict=True)
        ]
        moved = [sites | new for sites, (new, _) in zip(self.curves, coloured, strict=True)]
        return self.target.join(self.shear, moved, others), sum((pair[1] for pair in coloured), jnp.zeros(()))

    def excess(self, point: Array) -> Array:
        """The log density, less a standard normal's."""
        position, log_jacobian = self.locate(point)
        return (
            self.target.program.log_density(position) + log_jacobian + self.log_jacobian + point @ point / 2
        )

    def shifted(
        self, key: Array, tunings: list[Tuning], others: Array, turns: dict[int, Array]
    ) -> tuple["Chart", dict[int, Array]]:
        """Shift the hyperparameters of the block whose turn it is. Also returns each block's normal draw."""
        curves, frames, normals, log_jacobian = list(self.curves), list(self.frames), {}, jnp.zeros(())
        for index, is_turn in turns.items():
            block, tuning = self.target.blocks[index], tunings[index]
            conditional = self.target.conditional(self.shear, self.curves, others, index)
            normals[index] = normals_and_uniforms(
                jax.random.fold_in(key, index), 1, len(block.hyperparameters), 0
            )[0][0]
            shift = is_turn * (tuning.crossing_spread @ normals[index])
            curves[index], from_shift = block.shifted(conditional, curves[index], shift, tuning.reference)
            frames[index] = block.prepare(block.frame(conditional.field(curves[index]), tuning.reference))
            log_jacobian += from_shift
        return self._replace(curves=curves, frames=frames, log_jacobian=log_jacobian), normals

    def or_else(self, keep: Array, other: "Chart") -> "Chart":
        curves, frames = select(keep, (self.curves, self.frames), (other.curves, other.frames))
        return self._replace(curves=curves, frames=frames)
