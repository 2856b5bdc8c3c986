"""What the kernel asks of each curve in a program."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar, cast

import jax.numpy as jnp
from jax import Array, lax

from constrained_gp._xla import fuse, hoist
from constrained_gp.inference.moves import metropolis
from constrained_gp.inference.moves.randomness import (
    acceptance,
    draw_uniforms,
    normals_and_uniforms,
    select,
    split,
)
from constrained_gp.inference.program import Position, TaggedCurve
from constrained_gp.models.pooling import Spreads
from constrained_gp.models.quadratic import Quadratic
from constrained_gp.models.sites import DIRECTION, Field

F = TypeVar("F", bound=Field)
S = TypeVar("S")  # the surrogate of the likelihood that warm-up learns
A = TypeVar("A")  # the approximation of the posterior, given the hyperparameters
Moved = tuple[Position, Array]  # sites, and the log Jacobian of the map that gave them


class Conditional(NamedTuple, Generic[F]):
    """The program as a function of one curve's sites, which it names by role."""

    log_density: Callable[[Position], Array]
    field: Callable[[Position], F]
    # In a plate: one member's prior, which does not depend on the sites of any.
    member: Callable[[Array], "Conditional"] | None = None


class Tuning(NamedTuple, Generic[S]):
    """What warm-up learns about one curve."""

    surrogate: S
    spread: Array  # of the hyperparameters' walk
    crossing_spread: Array  # of their shift during a trajectory


class Block(Generic[F, S, A]):
    """Coordinates and extra moves for one curve. By default its sites take no part in the joint moves.

    A block holds no density. Every move is accepted against the program's own, so a poor
    approximation can slow the chain but cannot bias it.
    """

    direct: tuple[str, ...] = ()  # roles that the position holds as they are, not unconstrained
    # The length of a Hamiltonian trajectory. A normal is forgotten after a quarter turn, 1.57.
    duration, max_steps = 2.0, 48
    sweeps = 1  # of the hyperparameters' walk

    def __init__(self, curve: TaggedCurve, own: tuple[str, ...], hyperparameters: tuple[str, ...]) -> None:
        self.prefix, self.plate = curve.prefix, curve.plate
        self.hyperparameters = tuple(role for role in hyperparameters if role in curve.roles)
        self.roles = own + self.hyperparameters + ((DIRECTION,) if DIRECTION in curve.roles else ())

    def coef(self, field: F) -> Array:
        """The coefficients that the block's sites determine."""
        return field.coef()

    def first_spread(self) -> Array:
        return 0.4 * jnp.eye(len(self.hyperparameters))

    def learn(self, fields: F, weights: Array, likelihood: Quadratic) -> S:
        """Return the surrogate, from weighted draws of the field and the likelihood of its `coef`."""
        return cast(S, likelihood)

    def likelihood(self, surrogate: S, coef: Array) -> Array:
        """The surrogate's log likelihood."""
        return jnp.asarray(cast(Quadratic, surrogate).at(coef))

    def approximate(self, field: F, surrogate: S) -> A:
        """Return what `whiten` and `unwhiten` need. Of the field, it may use only the hyperparameters."""
        return cast(A, None)

    def whiten(self, approximation: A, sites: Position) -> Array:
        """Return coordinates in which the sites, hyperparameters aside, are nearly standard normal."""
        return jnp.zeros(0)

    def unwhiten(self, approximation: A, whitened: Array) -> Moved:
        """Undo `whiten`."""
        return {}, jnp.zeros(())

    def prepare(self, approximation: A) -> A:
        """Return the approximation ready for many calls of `unwhiten`."""
        return approximation

    def shifted(self, target: Conditional, sites: Position, shift: Array, surrogate: S) -> Moved:
        """Shift the unconstrained hyperparameters."""
        moved = {role: sites[role] + shift[index] for index, role in enumerate(self.hyperparameters)}
        return sites | moved, jnp.zeros(())

    def hold(self, approximation: A, field: F, surrogate: S, sites: Position) -> tuple[Array, Array]:
        """Return the coordinates to hold while hyperparameters walk, and the log Jacobian of `release`."""
        whitened = self.whiten(approximation, sites)
        return whitened, self.unwhiten(approximation, whitened)[1]

    def release(self, approximation: A, field: F, surrogate: S, held: Array) -> Moved:
        """Undo `hold`."""
        return self.unwhiten(approximation, held)

    def extra_moves(self, key: Array, target: Conditional, sites: Position, surrogate: S, /) -> Position:
        """Take the moves that are particular to this prior."""
        return sites

    def update(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning, A]:
        """Take the extra moves, then walk the hyperparameters with the other sites in tow.

        Returns the new sites, the tuning adapted at `rate`, and the approximation for the joint moves.
        """
        flip_key, extra_key, walk_key = split(key, 3)
        sites = _flip(flip_key, target, sites) if DIRECTION in self.roles else sites
        return self.walk(
            walk_key, target, self.extra_moves(extra_key, target, sites, tuning.surrogate), tuning, rate
        )

    def reversible_update(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning]:
        """Take the moves of `update` in their order or its opposite, so that together they are reversible."""
        order_key, *keys = split(key, 4)
        moves = [
            lambda own, tuning: (self.extra_moves(keys[0], target, own, tuning.surrogate), tuning),
            lambda own, tuning: self.walk(keys[1], target, own, tuning, rate)[:2],
        ]
        if DIRECTION in self.roles:
            moves.append(lambda own, tuning: (_flip(keys[2], target, own), tuning))
        order = jnp.arange(len(moves))
        order = jnp.where(draw_uniforms(order_key, ()) < 0.5, order, order[::-1])
        return lax.scan(lambda state, turn: (lax.switch(turn, moves, *state), None), (sites, tuning), order)[
            0
        ]

    def walk(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning, A]:
        surrogate = tuning.surrogate
        field = target.field(sites)
        approximation = self.approximate(field, surrogate)
        if not self.hyperparameters:
            return sites, tuning, self.prepare(approximation)
        held, log_jacobian = self.hold(approximation, field, surrogate, sites)

        def propose(state: tuple[Position, A, Array], shift: Array) -> tuple[tuple, Array]:
            moved, from_shift = self.shifted(target, state[0], shift, surrogate)
            field = target.field(moved)
            approximation = self.approximate(field, surrogate)
            released, from_release = self.release(approximation, field, surrogate, held)
            return (moved | released, approximation, from_release), from_shift + from_release - state[2]

        state, rate = (sites, approximation, log_jacobian), rate * jnp.isfinite(log_jacobian)
        (sites, approximation, _), spread = metropolis.random_walk(
            key, propose, lambda own: target.log_density(own[0]), state, tuning.spread, self.sweeps, rate
        )
        return sites, tuning._replace(spread=spread), self.prepare(approximation)


class DirectionBlock(Block):
    """For a field of unknown structure. Its sites move with the program's others, but for the direction."""

    def coef(self, field: Field) -> Array:
        return jnp.zeros(0)


class SpreadBlock(Block[Spreads, tuple[Array, Array], tuple[Array, Array]]):
    """The spreads of pooled curves. They join the trajectories, and the shear takes the scores along."""

    def __init__(self, curve: TaggedCurve) -> None:
        super().__init__(curve, curve.roles, ())

    def learn(self, fields: Spreads, weights: Array, likelihood: Quadratic) -> tuple[Array, Array]:
        mean = weights @ (logs := jnp.log(fields.values))
        return mean, jnp.sqrt(weights @ (logs - mean) ** 2 + 0.01)

    def approximate(self, field: Spreads, surrogate: tuple[Array, Array]) -> tuple[Array, Array]:
        return surrogate

    def whiten(self, approximation: tuple[Array, Array], sites: Position) -> Array:
        return (jnp.stack([sites[role] for role in self.roles]) - approximation[0]) / approximation[1]

    def unwhiten(self, approximation: tuple[Array, Array], whitened: Array) -> Moved:
        return dict(zip(self.roles, approximation[0] + approximation[1] * whitened, strict=True)), jnp.zeros(
            ()
        )


def _flip(key: Array, target: Conditional, sites: Position) -> Position:
    """Propose a direction from its prior. Continuous moves hold it, since the density jumps at its zero."""
    ((normal,),), ((uniform,),) = normals_and_uniforms(key, 1, 1, 1)
    proposed = sites | {DIRECTION: normal}
    log_ratio = hoist(lambda value: target.log_density(sites | {DIRECTION: value}) + value**2 / 2, normal)
    # A loop, so that the density is compiled once.
    new, old = fuse(lambda: lax.map(log_ratio, jnp.stack([normal, sites[DIRECTION]])))
    return select(uniform < acceptance(new - old), proposed, sites)
