"""What each row's mean depends on."""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np

from constrained_gp.numerics import spline

# What `members` holds for the rows of a new group, and for those of the common curve.
NEW, COMMON = -1, -2


class Predictors(NamedTuple):
    x: tuple[np.ndarray, ...]  # for each curve
    applies: tuple[np.ndarray | None, ...]  # for each curve: 1 on its rows and 0 elsewhere, or None for all
    linear: np.ndarray | None = None  # (row, column)
    groups: tuple[np.ndarray, ...] = ()  # for each factor with random intercepts, the level's number, or -1
    designs: tuple[spline.Design, ...] = ()  # where each x lies among its knots
    members: tuple[np.ndarray | None, ...] = ()  # if any curve is pooled, for each one its level's number

    def located(self, knots: Sequence[np.ndarray]) -> "Predictors":
        """Add the designs. Points past the knots count as at the nearer end."""
        pairs = zip(self.x, knots, strict=True)
        return self._replace(designs=tuple(spline.locate(np.clip(x, k[0], k[-1]), k) for x, k in pairs))

    def take(self, rows: np.ndarray) -> "Predictors":
        return jax.tree.map(lambda values: values[rows], self)

    def averaged(self) -> "Predictors":
        """The same rows, in an average group."""
        groups = tuple(np.full_like(own, -1) for own in self.groups)
        return self._replace(groups=groups, members=jax.tree.map(lambda own: 0 * own + COMMON, self.members))

    def renewed(self) -> "Predictors":
        """With a new group's curves in place of the common ones."""
        return self._replace(
            members=jax.tree.map(lambda own: np.where(own == COMMON, NEW, own), self.members)
        )

    def num_rows(self) -> int:
        return len(jax.tree.leaves(self)[0])

    def rows_of(self, index: int) -> np.ndarray:
        """The positions of the rows that one curve applies to."""
        applies = self.applies[index]
        return np.arange(self.num_rows()) if applies is None else np.flatnonzero(applies)
