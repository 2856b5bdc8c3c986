"""What the kernel asks of each curve in a program."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

from jax import Array

from constrained_gp.inference.frame import Quadratic
from constrained_gp.inference.moves import metropolis
from constrained_gp.inference.program import Curve, Position


class Conditional(NamedTuple):
    """The program as a function of one curve's sites, which it names by role."""

    log_density: Callable[[Position], Array]
    field: Callable[[Position], Any]


class Tuning(NamedTuple):
    """What warm-up learns about one curve."""

    reference: Any
    spreads: dict[str, Array]  # of the random walks, by name


class Block(ABC):
    """Coordinates and extra moves for one curve.

    A block holds no density. Every move is accepted against the program's own, so a poor
    reference can slow the chain but cannot bias it.
    """

    # Roles that the position holds as they are, not unconstrained.
    direct: tuple[str, ...] = ()
    # How much of each joint move one iteration should take.
    trajectories = 1
    max_steps = 32
    ellipses = 1

    def __init__(self, curve: Curve, vectors: tuple[str, ...], hyperparameters: tuple[str, ...]) -> None:
        self.prefix = curve.prefix
        self.hyperparameters = tuple(role for role in hyperparameters if role in curve.roles)
        self.roles = vectors + self.hyperparameters

    @abstractmethod
    def learn(self, fields: Any, weights: Array, likelihood: Quadratic) -> Any:
        """Return a reference from weighted warm-up draws of the field, and the likelihood of `coef`."""

    @abstractmethod
    def frame(self, field: Any, reference: Any) -> Any:
        """Return what `whiten` and `colour` need. It may depend only on the hyperparameters."""

    @abstractmethod
    def whiten(self, frame: Any, sites: Position) -> Array:
        """Return coordinates in which the sites, hyperparameters aside, are nearly standard normal."""

    @abstractmethod
    def colour(self, frame: Any, whitened: Array) -> tuple[Position, Array]:
        """Undo `whiten`, and return the log Jacobian too."""

    def prepare(self, frame: Any) -> Any:
        """Return the frame ready for many calls of `colour`."""
        return frame

    def initial_spreads(self) -> dict[str, Array]:
        return {"framed": metropolis.initial_spreads(1, len(self.hyperparameters))}

    def extra_moves(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning]:
        """Take the moves that are particular to this prior."""
        return sites, tuning

    def move_hyperparameters(
        self, key: Array, target: Conditional, sites: Position, tuning: Tuning, rate: Array
    ) -> tuple[Position, Tuning, Any]:
        """Move the hyperparameters with the whitened coordinates held. Also returns the final frame."""
        frame = self.frame(target.field(sites), tuning.reference)
        if not self.hyperparameters:
            return sites, tuning, frame
        whitened = self.whiten(frame, sites)

        def carry(state: tuple[Position, Any, Array], _: Array, shift: Array) -> tuple[tuple, Array]:
            moved = self.shifted(state[0], shift)
            frame = self.frame(target.field(moved), tuning.reference)
            coloured, log_jacobian = self.colour(frame, whitened)
            return (moved | coloured, frame, log_jacobian), log_jacobian - state[2]

        start = (sites, frame, self.colour(frame, whitened)[1])
        (sites, frame, _), spreads = metropolis.random_walk(
            key, carry, lambda state: target.log_density(state[0]), start, tuning.spreads["framed"], 1, rate
        )
        return sites, tuning._replace(spreads=tuning.spreads | {"framed": spreads}), frame

    def shifted(self, sites: Position, shift: Array) -> Position:
        """Add `shift` to the unconstrained hyperparameters."""
        return sites | {role: sites[role] + shift[index] for index, role in enumerate(self.hyperparameters)}
