"""Reduces one curve's rows to sums at a few places, on which the library is scored."""

import math

import jax
import numpy as np

from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.inference.library.samples import Group
from constrained_gp.inference.library.weights import Sums
from constrained_gp.numerics import spline

MAX_DOSES = 32


def group_of(problem: RegressionProblem, number: int) -> Group:
    """With more than `MAX_DOSES` distinct x the sums are approximate, which the final weights correct."""
    (x, y, size), posterior, family = problem.rows, problem.posterior({}), problem.model.family
    size, knots = np.ones(len(y)) if size is None else size, problem.knots[0]
    (doses, at), rows = np.unique(x, return_inverse=True), jax.tree.map(np.asarray, spline.locate(x, knots))
    # Few lengths, so that little is compiled.
    at, length = (
        (at, 4 * math.ceil(len(doses) / 4)) if len(doses) <= MAX_DOSES else (rows.cell, len(knots) - 1)
    )
    num_rows, repeats, weight = (
        np.bincount(at, own, length) for own in (np.ones(len(y)), problem.repeats, size)
    )

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(at, size * values, length) / (weight + (weight == 0))

    design = spline.locate(doses.take(np.arange(length), mode="clip"), knots)
    if len(doses) > MAX_DOSES:
        design = spline.Design(np.arange(length), mean(rows.before), mean(rows.after))
    if family.is_count:
        heights, squares = np.bincount(at, y, length), np.zeros(length)
        rates = (heights + 0.5) / (weight + (weight == 0) + family.link.is_probability)
        start = (weight > 0) * posterior.standardise(rates)
    elif len(doses) <= MAX_DOSES:
        start = heights = mean(y)
        squares = weight * mean((y - heights[at]) ** 2)
    else:
        # Two places in each cell, one standard deviation from its mean, keep the slope of its rows too.
        offset = (place := (x - knots[at]) / np.diff(knots)[at]) - mean(place)[at]
        score = offset / np.sqrt(mean(offset**2) + 1e-12)[at]
        before, after, heights = (
            np.append(mean((1 - score) * own), mean((1 + score) * own)) for own in (*rows[1:], y)
        )
        squares = weight * mean((y - mean(y)[at] - score * mean(score * y)[at]) ** 2)
        num_rows, repeats, weight, squares = np.tile([num_rows, repeats, weight, squares], 2) / 2
        design, start = spline.Design(np.tile(design.cell, 2), before, after), heights
    sums = Sums(
        num_rows, repeats, weight, heights, squares, start, problem.data.offset, problem.data.noise_floor
    )
    unit = 0.0 if family.is_count else posterior.scale.spread * math.sqrt(posterior.unit_size)
    return Group(number, problem.data, jax.tree.map(np.asarray, sums), design, posterior.scale, unit)
