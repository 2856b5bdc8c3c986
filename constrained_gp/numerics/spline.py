"""Quadratic splines in B-spline coordinates, on any increasing knots.

N knots carry N + 1 control points. The first and last are the curve's end values, and the curve
increases exactly when the control points do. Functions here take NumPy or JAX arrays and return
the same kind.
"""

import math
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from constrained_gp.numerics.arrays import DENSE_LIMIT, Either, Tensor, namespace


class Design(NamedTuple):
    """Where points lie: the curve there is `middle + before * step_before + after * step_after`.

    `middle` is the control point `cell + 1`, and the steps lead to it and from it.
    """

    cell: Tensor
    before: Tensor
    after: Tensor


def knot_areas(num_knots: int) -> np.ndarray:
    """Area under each hat function on [0, 1]: a slope times its area is a step between control points."""
    return knot_areas_at(np.linspace(0, 1, num_knots))


def knot_areas_at(knots: Tensor) -> Any:
    """The same for any knots."""
    xp = namespace(knots)
    widths = xp.pad(xp.diff(knots), 1)
    return (widths[1:] + widths[:-1]) / 2


def locate(x: Tensor, knots: Tensor, derivative: int = 0) -> Design:
    """Return the design at x. Past the outer knots the curve goes on straight."""
    xp = namespace(x)
    knots = xp.asarray(knots)
    widths = xp.pad(xp.diff(knots), 1)
    cell = xp.clip(xp.searchsorted(knots, x, side="right") - 1, 0, len(knots) - 2)
    width = widths[cell + 1]
    fraction = (x - knots[cell]) / width
    inside = xp.where(fraction < 0, 0.0, xp.where(fraction > 1, 1.0, fraction))
    beyond = fraction - inside
    if derivative == 0:
        before, after = (1 - inside) * (2 * beyond + inside - 1), inside * (inside + 2 * beyond)
    elif derivative == 1:
        before, after = 2 * (1 - inside) / width, 2 * inside / width
    else:
        after = xp.where(beyond == 0, 2 / width**2, 0.0)
        before = -after
    return Design(cell, before * width / (width + widths[cell]), after * width / (width + widths[cell + 2]))


def cell_terms(control_points: Tensor) -> tuple:
    """Return each cell's middle control point, and the steps before and after it."""
    middle = control_points[..., 1:-1]
    return middle, middle - control_points[..., :-2], control_points[..., 2:] - middle


def evaluate(control_points: Either, design: Design, derivative: int = 0) -> Either:
    """Return the curve, or the derivative that `design` was made for, along the last axis."""
    middle, before, after = (term[..., design.cell] for term in cell_terms(control_points))
    change = before * design.before + after * design.after
    return change if derivative else middle + change


def values_at(control_points: Either, design: Design) -> Either:
    """Return the curve, in the form that suits a program if the control points are a program's."""
    if isinstance(control_points, Array) and design.cell.size * len(control_points) <= DENSE_LIMIT:
        return jnp.asarray(design_matrix(design, len(control_points) - 1)) @ control_points
    return evaluate(control_points, design)


def basis_values(design: Design) -> tuple[Tensor, Tensor, Tensor]:
    """Return the weights of the control points `cell`, `cell + 1` and `cell + 2`."""
    return -design.before, 1 + design.before - design.after, design.after


def design_matrix(design: Design, num_knots: int) -> Tensor:
    """Return the matrix that takes control points to the curve."""
    xp = namespace(design.cell)
    offset = xp.arange(num_knots + 1) - design.cell[..., None]
    first, second, third = ((offset == at) * part[..., None] for at, part in enumerate(basis_values(design)))
    return first + second + third


def evaluate_table(table: Tensor, first: Design, second: Design) -> Tensor:
    """Return the product spline whose control points fill the last two axes, at pairs of points."""
    if isinstance(table, Array) and first.cell.size * len(table) <= DENSE_LIMIT:
        rows, columns = (
            design_matrix(own, size - 1) for own, size in zip((first, second), table.shape, strict=True)
        )
        return jnp.sum(rows @ table * columns, -1)
    if isinstance(table, np.ndarray) and table.size > 64 * math.prod(shape := table.shape[-2:]):
        # Over many draws, a product is several times faster than indexing.
        rows, columns = (
            design_matrix(own, size - 1) for own, size in zip((first, second), shape, strict=True)
        )
        weights = (rows[:, :, None] * columns[:, None]).reshape(len(rows), math.prod(shape))
        return table.reshape(*table.shape[:-2], -1) @ weights.T
    head, *rest = (
        table[..., first.cell + row, second.cell + column] * (down * across)
        for row, down in enumerate(basis_values(first))
        for column, across in enumerate(basis_values(second))
    )
    return sum(rest, head)
