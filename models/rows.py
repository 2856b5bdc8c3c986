"""Rows of data in forms whose array shapes repeat, so that refits compile nothing."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp.data.predictors import Predictors
from constrained_gp.numerics import spline
from constrained_gp.numerics.arrays import Tensor


class CellStatistics(NamedTuple):
    """All that a Gaussian likelihood needs of the rows, however many: a banded Gram matrix, by knot cell."""

    num_rows: Tensor
    num_repeats: Tensor  # how many of those say nothing of the noise's size
    mean: Tensor  # of y; the rest is measured from it, which avoids cancellation
    squares: Tensor
    cross: Tensor  # (3, cells): the design's three terms against y
    gram: Tensor  # (3, 3, cells)

    def log_likelihood(self, control_points: Tensor, log_noise: Tensor) -> Array:
        """Return the log likelihood, up to a constant."""
        middle, before, after = spline.cell_terms(control_points)
        terms = (middle - self.mean, before, after)
        squares = self.squares
        for row, term in enumerate(terms):
            earlier = sum(self.gram[row, column] * terms[column] for column in range(row))
            squares = squares + term * (self.gram[row, row] * term + 2 * (earlier - self.cross[row]))
        return -jnp.sum(squares * jnp.exp(-2 * log_noise) / 2 + self.num_rows * log_noise)


def cell_statistics(
    design: spline.Design, y: Tensor, weights: Tensor | float, num_knots: int, repeats: Tensor
) -> CellStatistics:
    def total(values: Tensor) -> np.ndarray:
        return np.bincount(design.cell, weights * values, minlength=num_knots - 1)

    terms = (np.ones_like(y), design.before, design.after)
    gram = np.array([[total(row * column) for column in terms] for row in terms])
    mean = total(y) / np.where(gram[0, 0] > 0, gram[0, 0], 1)
    residual = y - mean[design.cell]
    cross = np.array([total(term * residual) for term in terms])
    num_rows, num_repeats = (np.bincount(design.cell, each, num_knots - 1) for each in (terms[0], repeats))
    return CellStatistics(num_rows, num_repeats, mean, total(residual**2), cross, gram)


class PatchStatistics(NamedTuple):
    """The same for a surface, by pair of knot cells. Nine control points bear on each."""

    num_rows: Tensor
    num_repeats: Tensor
    mean: Tensor
    squares: Tensor
    cross: Tensor  # (9, cells, cells)
    gram: Tensor  # (9, 9, cells, cells)

    def log_likelihood(self, table: Tensor, log_noise: Tensor) -> Array:
        (height, width), places = self.mean.shape, np.ndindex(3, 3)
        terms = (
            jnp.stack([table[row : row + height, column : column + width] for row, column in places])
            - self.mean
        )
        squares = self.squares + jnp.sum(terms * (jnp.sum(self.gram * terms, 1) - 2 * self.cross), 0)
        return -jnp.sum(squares * jnp.exp(-2 * log_noise) / 2 + self.num_rows * log_noise)


def patch_statistics(
    designs: Sequence[spline.Design],
    y: Tensor,
    weights: Tensor | float,
    cells: tuple[int, int],
    repeats: Tensor,
) -> PatchStatistics:
    patch = np.ravel_multi_index([design.cell for design in designs], cells)

    def total(values: Tensor) -> np.ndarray:
        return np.bincount(patch, values, math.prod(cells)).reshape(cells)

    terms = [down * across for down, across in itertools.product(*map(spline.basis_values, designs))]
    masses = total(weights * np.ones_like(y))
    mean = total(weights * y) / np.where(masses > 0, masses, 1)
    residual = y - mean.ravel()[patch]
    gram = np.array([[total(weights * row * column) for column in terms] for row in terms])
    cross = np.array([total(weights * residual * term) for term in terms])
    return PatchStatistics(
        total(np.ones_like(y)), total(repeats), mean, total(weights * residual**2), cross, gram
    )


class Rows(NamedTuple):
    """The distinct rows, filled up to one of a few lengths."""

    predictors: Predictors  # with designs in place of x
    y: Tensor
    size: Tensor | None  # None if it is 1 throughout
    num_rows: Tensor  # how many each stands for; 0 in the filling
    num_repeats: Tensor | None = None  # how many of those say nothing of the noise's size
    sides: Tensor | None = None  # of censored readings
    previous: "Rows | None" = None  # those whose noise these follow; `num_rows` is 0 where there is none


def take(rows: Rows, index: np.ndarray) -> Rows:
    return jax.tree.map(lambda values: values[index], rows)


def distinct_rows(rows: Rows, additive: bool = False) -> Rows:
    """Collapse tied rows, which must be adjacent, and pad the rest. If `additive`, y and sizes are summed."""
    keys = jax.tree.leaves(rows.predictors if additive else rows._replace(num_repeats=None))
    changes = np.any([np.diff(key.reshape(len(key), -1), axis=0).any(1) for key in keys], 0)
    starts = np.flatnonzero(np.append(True, changes))
    total, first = functools.partial(np.add.reduceat, indices=starts, dtype=float), take(rows, starts)
    if additive:
        rows = first._replace(y=total(rows.y), size=total(rows.num_rows if rows.size is None else rows.size))
    else:
        num_rows, num_repeats = jax.tree.map(total, (rows.num_rows, rows.num_repeats))
        rows = first._replace(num_rows=num_rows, num_repeats=num_repeats)
    index = np.arange(padded_length(len(starts)))
    rows = jax.tree.map(lambda values: values.take(index, 0, mode="clip"), rows)
    counts = jax.tree.map(lambda count: count * (index < len(starts)), (rows.num_rows, rows.num_repeats))
    return rows._replace(num_rows=counts[0], num_repeats=counts[1])


def pooled_rows(rows: Rows, bins_per_cell: int) -> Rows:
    """Pool the counts of neighbouring rows of one curve, each pool at its mean place."""
    predictors, y, size, ones, *_ = take(rows, np.flatnonzero(rows.num_rows))
    assert size is not None
    cell, before, after = predictors.designs[0]
    counts = np.bincount(cell)
    rank = np.arange(len(cell)) - (np.cumsum(counts) - counts)[cell]
    pool = cell * bins_per_cell + rank * bins_per_cell // counts[cell]
    means = (np.bincount(pool, size * term)[pool] / np.bincount(pool, size)[pool] for term in (before, after))
    return distinct_rows(
        Rows(predictors._replace(designs=(spline.Design(cell, *means),)), y, size, ones), True
    )


def padded_length(count: int, choices: int = 2) -> int:
    """Round up to a multiple of 32, and to one of `choices` lengths for each doubling."""
    step = max(2 ** math.ceil(math.log2(count)) // (2 * choices), 32)
    return step * math.ceil(count / step)
