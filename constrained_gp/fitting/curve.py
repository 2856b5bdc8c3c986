"""`fit`: one curve, from data in the user's units to a result."""

import functools
import warnings
from typing import Any, NamedTuple

import pandas as pd

from constrained_gp.data.columns import Axis, ColumnLike, as_series, read_column
from constrained_gp.data.predictors import Predictors
from constrained_gp.fitting.backends import backend_for, solve
from constrained_gp.fitting.backends.base import Run
from constrained_gp.fitting.backends.mcmc import progress_bar
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.defaults import fewest_knots, mean_spread, read_knots, read_link, read_noise
from constrained_gp.fitting.fit_warnings.regression import fit_warnings
from constrained_gp.fitting.known_points import directed, read_points
from constrained_gp.fitting.options import CurveOptions, takes
from constrained_gp.fitting.response import check_dropped, check_response, read_details
from constrained_gp.models import limits
from constrained_gp.models.families import FAMILIES, Family
from constrained_gp.models.priors import PRIORS, Prior
from constrained_gp.models.regression import Regression
from constrained_gp.models.shapes import ShapeLike, read_shape
from constrained_gp.models.terms import CurveTerm
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.observed import Observed


@takes(CurveOptions)
def fit(x: ColumnLike, y: ColumnLike, shape: ShapeLike = "monotone", **options: Any) -> CurveFit:
    """Fit a curve of a known shape to y against x.

    Args:
        x: The predictor: a list, an array or a data frame's column, of numbers, dates, durations or
            ordered categories.
        y: The response, in any units.
        shape: "monotone", whose direction is learnt; "increasing", "decreasing", "convex", "concave",
            "unimodal" (or "peak"), "valley", "s_shaped", "unconstrained" or a `Shape`. A direction pairs with
            "convex", "concave" or "s_shaped", as in ``("increasing", "concave")``. Under a link, the shape
            holds on the link's scale.
        **options: Those of `CurveOptions`, `RegressionOptions` and `SamplingOptions`.

    Warns:
        ConvergenceWarning: If the curve's R-hat is 1.01 or more, or it has under 400 effective draws.
        ShapeWarning: If the data clearly go against the shape.
        DataWarning: If one row carries the change, rows are dependent, or counts are overdispersed.
    """
    posed = pose(x, y, shape, chosen := CurveOptions(**options))
    with progress_bar(chosen) as bar:
        ((_, problem, run),) = solve(backend_for(chosen, bar), [posed.problem])
    result, found = posed.finish(problem, run)
    for warning in found:
        warnings.warn(warning, stacklevel=2)
    return result


class Posed(NamedTuple):
    """One curve's problem, with what the user calls its x and its rows."""

    problem: RegressionProblem
    axis: Axis
    labels: pd.Index

    def finish(self, problem: RegressionProblem, run: Run) -> tuple[CurveFit, list[Warning]]:
        """Return the result of a run on the problem's final form, and its warnings."""
        posterior, observed = problem.posterior(run.sites), problem.observed
        found = fit_warnings(posterior, observed, [self.axis], self.labels)
        return CurveFit(posterior, observed, self.axis), [*found, *run.doubts]


def pose(x: ColumnLike, y: ColumnLike, shape: ShapeLike, options: CurveOptions) -> Posed:
    """Check the options and the data of one curve, and reduce its rows."""
    family, bounds = Family.read(options.family, FAMILIES), limits.read_bounds(options.bounds)
    prior = Prior.read(options.prior, PRIORS).with_settings(nu=options.nu, length_scale=options.length_scale)
    kept = read_details(family, options.details, {"x": x, "y": y})
    shape, varies = read_shape(shape), read_noise(options.noise, family, prior, kept.known_noise)
    check_dropped(family, y, kept.rows)
    (axis, points), response = read_column(x, "x", kept.rows), read_column(y, "y", kept.rows)
    check_response(family, response, kept)
    observed = Observed(Predictors((points,), (None,)), response, kept.size, kept.sd, kept.sides)
    points, through = points[observed.sources()], read_points(options.through, axis, bounds)
    place = functools.partial(
        read_knots, axis, points, prior, options.domain, options.num_knots, options.knots, through[:, 0]
    )
    knots = fewest_knots(place, prior, family, observed)
    shape = directed(shape, options.link, knots, bounds, through)
    link = read_link(options.link, shape, prior, family, points)
    curve = CurveTerm(shape, prior, link, mean_spread=mean_spread(family))
    model = Regression((curve,), family, varies, kept.known_noise)
    problem = RegressionProblem(model, observed, [knots], bounds, through, options.noise)
    return Posed(problem, axis, as_series(y, "y").index[kept.rows])
