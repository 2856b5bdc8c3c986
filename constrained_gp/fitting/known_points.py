"""Reads `through`, and checks it against the shape."""

import dataclasses
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from constrained_gp.data.columns import Axis, Place
from constrained_gp.models import limits
from constrained_gp.models.shapes import Curved, Monotone, MonotoneCurved, Shape, Sigmoid, Unconstrained

Points: TypeAlias = tuple[Place, float] | Sequence[tuple[Place, float]]

# How many points each shape can be taken through, and still keep its promises.
_MOST = {Monotone: np.inf, Unconstrained: np.inf, Curved: 2, MonotoneCurved: 2, Sigmoid: 2}


def read_points(through: Points | None, axis: Axis, bounds: tuple[float, float]) -> np.ndarray:
    """Return the known points as rows (x, y), with x increasing."""
    given: Any = () if through is None else through
    if through is not None and (table := np.array(through, object)).ndim != 2:
        if table.shape != (2,):
            raise ValueError(f"through must be a point (x, y), or a list of them, got {through!r}.")
        given = [through]
    elif through is not None:
        given = map(tuple, table)
    pairs = (limits.check_point(point, bounds) for point in given)
    points = np.unique(np.reshape([(axis.read([x], "through")[0], y) for x, y in pairs], (-1, 2)), axis=0)
    if np.any(np.diff(points[:, 0]) == 0):
        raise ValueError(f"through gives two heights at one x: {through!r}.")
    return points


def directed(
    shape: Shape, link: str | None, knots: np.ndarray, bounds: tuple[float, float], points: np.ndarray
) -> Shape:
    """Return the shape, with its direction if the known points leave only one."""
    if len(points) < 2:
        for x, y in points:
            if shape == Monotone() and y in bounds and x in knots[[0, -1]]:
                return Monotone(1 if (y == bounds[0]) == (x == knots[0]) else -1)
        return shape
    if len(points) > (most := _MOST.get(type(shape), 1)):
        raise ValueError(
            f"With shape={shape.name!r}, through takes at most {most} of the {len(points)} points. "
            "A monotone or unconstrained curve takes any number."
        )
    if link == "hazard":
        raise ValueError("link='hazard' does not combine with several points in through. Leave it out.")
    signs = {*np.sign(np.diff(points[:, 1])), shape.direction} - {0}
    if shape.is_monotone and len(signs) > 1:
        raise ValueError(f"The points of through contradict shape={shape.name!r}.")
    if isinstance(shape, Monotone | Sigmoid):
        return dataclasses.replace(shape, direction=int(max(signs, default=1)))
    return shape
