"""Checks the surfaces of a formula."""

import numpy as np

from constrained_gp.data.formula import Formula
from constrained_gp.data.predictors import Predictors
from constrained_gp.fitting.options import RegressionOptions
from constrained_gp.models.regression import Regression
from constrained_gp.models.surface_term import MainEffect, SurfaceTerm
from constrained_gp.models.terms import CurveTerm

_FEWEST_POINTS, _MANY_ROWS = 6, 4096


def inputs_of(formula: Formula, options: RegressionOptions) -> set:
    """Return the variables that are inputs of surfaces, whose options must suit them."""
    pairs = [formula.shaped[at - 1 : at + 1] for at, term in enumerate(formula.shaped) if term.is_paired]
    terms = [term for pair in pairs for term in pair]
    given = {name for term in terms for name in term.options} - {"num_knots", "domain"}
    if terms and options.through is not None:
        given.add("through")
    if len(terms) == len(formula.shaped):
        given |= {"prior"} if options.prior != RegressionOptions.prior else set()
        given |= {"link='learnt'"} if options.link == "learnt" else set()
    if given:
        raise ValueError(f"A surface does not combine with {min(given)}. Leave it out.")
    return {term.variable for term in terms}


def paired(curves: list[CurveTerm], predictors: Predictors, names: list[str]) -> list[SurfaceTerm]:
    """Return a term for each two main effects, whose rows must spread over both inputs."""
    effects = [curve for curve in curves if isinstance(curve, MainEffect)]
    for first, second in (pairs := list(zip(effects[::2], effects[1::2], strict=True))):
        points = np.unique(predictors.x[first.index] + 1j * predictors.x[second.index])
        both = f"{names[first.index]!r} and {names[second.index]!r}"
        if len(points) < _FEWEST_POINTS:
            raise ValueError(f"A surface needs {_FEWEST_POINTS} distinct pairs of {both}, got {len(points)}.")
        steps = np.diff(points.imag)
        if np.all(np.diff(points.real) > 0) and (np.all(steps > 0) or np.all(steps < 0)):
            raise ValueError(
                f"{both} lie on one line, so no data can part their effects. Fit a curve in one."
            )
    return [SurfaceTerm(*pair) for pair in pairs]


def sampler_for(model: Regression, predictors: Predictors) -> str:
    """The kernel whitens by the curvature at one point, which misleads where rows leave a surface open."""
    has_curves = len(model.curves) > 2 * len(model.surfaces)
    return "elliptical" if has_curves or predictors.num_rows() > _MANY_ROWS else "shallow"
