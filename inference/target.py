"""A program in the kernel's coordinates: each curve's own sites, and one vector for all other sites.

Other sites, such as an intercept, often have to follow a curve closely. Their coordinates are what
is left after a linear prediction from the curves' coefficients, so every move of a curve takes
them along. That is a shear, and has no Jacobian.
"""

from typing import NamedTuple, cast

import jax.numpy as jnp
from jax import Array
from jax.flatten_util import ravel_pytree

from constrained_gp._xla import hoist
from constrained_gp.inference.blocks.base import Block, Conditional, Moved, SpreadBlock
from constrained_gp.inference.members import Members, MemberShear, times
from constrained_gp.inference.program import Position, Program
from constrained_gp.models.pooling import Spreads
from constrained_gp.models.sites import BEYOND, SCORES, Field

# Correlations are learnt among this many other coordinates, smallest sites first.
_MAX_COUPLED = 200
# So few members may share rows, as the terms of a sum do. More are taken to have rows of their own.
FEW_MEMBERS = 16
# A site with this many values may hold a latent input for each row.
_LONG = 20


class Shear(NamedTuple):
    """Coupled sites are ``anchor + slopes @ (coefs - centres) + root @ others``. Loose ones are scaled."""

    anchor: Position
    centres: list[Array]  # for each block
    slopes: list[Array]
    root: Array
    inverse_root: Array
    loose_scale: Array
    members: dict[str, MemberShear]  # for each plate of curves


class Target:
    """Converts between positions and the kernel's coordinates."""

    def __init__(self, program: Program, blocks: tuple[Block, ...]) -> None:
        self.program, self.blocks, layout = program, blocks, program.layout
        claimed, zeros = {block.prefix + role for block in blocks for role in block.roles}, layout.zeros()
        self._spreads = {
            block.prefix + SCORES: at for at, block in enumerate(blocks) if isinstance(block, SpreadBlock)
        }
        sizes = {layout.plates[name]: len(zeros[name]) for name in layout.roles if name in layout.plates}
        coupled: dict[str | None, list[str]] = {plate: [] for plate in (None, *sizes)}
        self._loose: list[str] = []
        self.plates: dict[str, Members] = {}
        for name in sorted(zeros.keys() - claimed, key=lambda name: (zeros[name].size, name)):
            plate = layout.plates.get(name, "")
            size = sizes.get(plate, 1)
            if name in self._spreads and size <= FEW_MEMBERS // 2:
                self.plates[name] = Members(layout, 1, [name], [name])
                continue
            home = plate if size > FEW_MEMBERS or name in self._spreads else None
            total = sum(zeros[each].size for each in (*coupled[home], name)) // (size if home else 1)
            is_coupled = total <= _MAX_COUPLED and layout.roles.get(name) != BEYOND
            (coupled[home] if is_coupled else self._loose).append(name)
        self._coupled = coupled[None]
        self.has_long_site = any(zeros[name].size >= _LONG for name in zeros.keys() - layout.roles.keys())
        self.plates |= {
            key: Members(layout, size, coupled[key], list(self._spreads)) for key, size in sizes.items()
        }
        self.unravel_coupled = ravel_pytree({name: zeros[name] for name in self._coupled})[1]
        self.unravel_loose = ravel_pytree({name: zeros[name] for name in self._loose})[1]

    def coupled(self, position: Position) -> Array:
        return concatenate([position[name].ravel() for name in sorted(self._coupled)])

    def loose(self, position: Position) -> Array:
        return concatenate([position[name].ravel() for name in sorted(self._loose)])

    def own_sites(self, position: Position) -> list[Position]:
        """Return each block's sites, by role."""
        return [{role: position[block.prefix + role] for role in block.roles} for block in self.blocks]

    def field(self, anchor: Position, block: Block, sites: Position) -> Field:
        """Return a block's field. Other sites are taken from `anchor`, so it depends on `sites` alone."""
        return self.program.field[block.prefix](anchor | _named(block, sites))

    def ratios(self, anchor: Position, curves: list[Position]) -> dict[str, Array]:
        """For each site of scores, the ratio of its spreads to those at the anchor."""

        def spreads(index: int, sites: Position) -> Array:
            return cast(Spreads, self.field(anchor, self.blocks[index], sites)).of_scores()

        found = ((name, at) for name, at in self._spreads.items() if name in anchor)
        return {name: spreads(at, curves[at]) / spreads(at, {}) for name, at in found}

    def own(self, plate: str, coefs: list[Array]) -> Array:
        """Join what belongs to each member of a plate, of an array for each block."""
        mine = (coef for block, coef in zip(self.blocks, coefs, strict=True) if block.plate == plate)
        return jnp.hstack([jnp.zeros((self.plates[plate].size, 0)), *mine])

    def shared(self, coefs: list[Array], coupled: Array) -> Array:
        """Likewise join what belongs to no plate, and the coupled sites."""
        return concatenate(
            [*(c for block, c in zip(self.blocks, coefs, strict=True) if block.plate is None), coupled]
        )

    def split(self, shear: Shear, position: Position) -> tuple[list[Position], Array]:
        """Return each block's sites, and the coordinates of all others."""
        offsets = self._offsets(shear, curves := self.own_sites(position))
        coupled = self.coupled(position) - self.coupled(shear.anchor)
        parts = [shear.inverse_root @ (coupled - _predicted(shear, offsets))]
        for members, (mean, _, inverse_root) in self._members(shear, curves, offsets, coupled):
            parts.append(times(inverse_root, members.matrix(position) - mean).ravel())
        loose = (self.loose(position) - self.loose(shear.anchor)) / shear.loose_scale
        return curves, jnp.concatenate([*parts, loose])

    def join(self, shear: Shear, curves: list[Position], others: Array) -> Moved:
        """Undo `split`. Also returns the log Jacobian, up to a constant."""
        offsets, (coupled, others) = self._offsets(shear, curves), jnp.split(others, [len(shear.root)])
        coupled = _predicted(shear, offsets) + shear.root @ coupled
        position, log_jacobian = self.unravel_coupled(self.coupled(shear.anchor) + coupled), jnp.zeros(())
        for members, (mean, root, _) in self._members(shear, curves, offsets, coupled):
            own, others = jnp.split(others, [mean.size])
            position |= members.sites(mean + times(root, own.reshape(mean.shape)))
            log_jacobian += jnp.log(jnp.diagonal(root, 0, 1, 2)).sum()
        position |= self.unravel_loose(self.loose(shear.anchor) + shear.loose_scale * others)
        for block, sites in zip(self.blocks, curves, strict=True):
            position |= _named(block, sites)
        return position, log_jacobian

    def log_density(self, shear: Shear, curves: list[Position], others: Array) -> Array:
        position, log_jacobian = self.join(shear, curves, others)
        return self.program.log_density(position) + log_jacobian

    def conditional(self, shear: Shear, curves: list[Position], others: Array, index: int) -> Conditional:
        """Return the program as a function of one block's sites."""
        before, block, after = curves[:index], self.blocks[index], curves[index + 1 :]

        def member(at: Array) -> Conditional:
            def prior(position: Position, sites: Position) -> tuple[Array, Field]:
                return self.program.member(block.prefix, position, at, _named(block, sites))

            # The other sites as they would be at the anchor's curves, which no member's move changes.
            fixed = self.join(shear, self.own_sites(shear.anchor), others)[0]
            example = {role: sites[0] for role, sites in curves[index].items()}
            return Conditional(
                hoist(lambda sites: prior(fixed, sites)[0], example),
                hoist(lambda sites: prior(shear.anchor, sites)[1], example),
            )

        return Conditional(
            lambda sites: self.log_density(shear, [*before, sites, *after], others),
            lambda sites: self.field(shear.anchor, block, sites),
            member,
        )

    def _offsets(self, shear: Shear, curves: list[Position]) -> list[Array]:
        triples = zip(self.blocks, curves, shear.centres, strict=True)
        return [
            block.coef(self.field(shear.anchor, block, sites)) - centre for block, sites, centre in triples
        ]

    def _members(
        self, shear: Shear, curves: list[Position], offsets: list[Array], coupled: Array
    ) -> list[tuple]:
        ratios, shared = self.ratios(shear.anchor, curves), self.shared(offsets, coupled)
        return [
            (
                own,
                own.gaussian(
                    shear.members[key], shear.anchor, own.ratio(ratios), self.own(key, offsets), shared
                ),
            )
            for key, own in self.plates.items()
            if own.width
        ]


def _predicted(shear: Shear, offsets: list[Array]) -> Array:
    pairs = zip(shear.slopes, offsets, strict=True)
    return sum((slope @ offset.ravel() for slope, offset in pairs if offset.size), jnp.zeros(len(shear.root)))


def concatenate(vectors: list[Array]) -> Array:
    """Join vectors, of which there may be none."""
    return jnp.concatenate(vectors) if vectors else jnp.zeros(0)


def _named(block: Block, sites: Position) -> Position:
    return {block.prefix + role: value for role, value in sites.items()}
