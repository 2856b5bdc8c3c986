"""The target in the coordinates of the joint moves."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp.inference.blocks.base import Moved, Tuning
from constrained_gp.inference.moves.randomness import normals_and_uniforms, select
from constrained_gp.inference.program import Position
from constrained_gp.inference.target import Shear, Target


class WhitenedTarget(NamedTuple):
    """Nearly standard normal coordinates for all but the hyperparameters, which are held as in `curves`."""

    target: Target
    shear: Shear
    curves: list[Position]
    approximations: list
    ends: np.ndarray  # of each curve's coordinates
    log_jacobian: Array | float = 0.0  # of the shift that led here

    @staticmethod
    def around(
        target: Target, shear: Shear, curves: list[Position], approximations: list, others: Array
    ) -> tuple["WhitenedTarget", Array]:
        """Also returns the current point in its coordinates."""
        own = [b.whiten(*pair) for b, *pair in zip(target.blocks, approximations, curves, strict=True)]
        ends = np.cumsum([len(part) for part in own], dtype=int)
        return WhitenedTarget(target, shear, curves, approximations, ends), jnp.concatenate([*own, others])

    def locate(self, point: Array) -> Moved:
        *own, others = jnp.split(point, self.ends)
        triples = zip(self.target.blocks, self.approximations, own, strict=True)
        parts = [block.unwhiten(*pair) for block, *pair in triples]
        moved = [sites | new for sites, (new, _) in zip(self.curves, parts, strict=True)]
        position, log_jacobian = self.target.join(self.shear, moved, others)
        return position, sum((part[1] for part in parts), log_jacobian + self.log_jacobian)

    def log_ratio(self, point: Array) -> Array:
        """The log of the density's ratio to a standard normal's."""
        position, log_jacobian = self.locate(point)
        return self.target.program.log_density(position) + log_jacobian + point @ point / 2

    def shifted(
        self, key: Array, tunings: list[Tuning], others: Array, turns: dict[int, Array]
    ) -> tuple["WhitenedTarget", dict[int, Array]]:
        """Shift the hyperparameters of the block whose turn it is. Also returns each block's normal draw."""
        curves, approximations, normals = list(self.curves), list(self.approximations), {}
        log_jacobian = jnp.zeros(())
        for index, is_turn in turns.items():
            block, (surrogate, _, spread) = self.target.blocks[index], tunings[index]
            conditional = self.target.conditional(self.shear, self.curves, others, index)
            (normals[index],), _ = normals_and_uniforms(jax.random.fold_in(key, index), 1, len(spread), 0)
            shift = is_turn * (spread @ normals[index])
            curves[index], from_shift = block.shifted(conditional, curves[index], shift, surrogate)
            field = conditional.field(curves[index])
            approximations[index] = block.prepare(block.approximate(field, surrogate))
            log_jacobian += from_shift
        return self._replace(curves=curves, approximations=approximations, log_jacobian=log_jacobian), normals

    def or_else(self, keep: Array, other: "WhitenedTarget") -> "WhitenedTarget":
        curves, kept = select(keep, (self.curves, self.approximations), (other.curves, other.approximations))
        return self._replace(
            curves=curves,
            approximations=kept,
            log_jacobian=jnp.where(keep, self.log_jacobian, other.log_jacobian),
        )
