"""`fit_formula`: a sum of terms, from a data frame to a result."""

import functools
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from constrained_gp.data.columns import FrameLike, as_series
from constrained_gp.data.encoding import column_names, column_of, named_sizes
from constrained_gp.data.formula import parse
from constrained_gp.fitting import surfaces
from constrained_gp.fitting.backends import backend_for, solve
from constrained_gp.fitting.backends.mcmc import progress_bar
from constrained_gp.fitting.backends.problem import RegressionProblem
from constrained_gp.fitting.defaults import fewest_knots, mean_spread, read_knots, read_link, read_noise
from constrained_gp.fitting.fit_warnings.regression import fit_warnings
from constrained_gp.fitting.formula_terms import check_roles, encode
from constrained_gp.fitting.known_points import directed, read_points
from constrained_gp.fitting.options import RegressionOptions, takes
from constrained_gp.fitting.response import check_dropped, check_response, read_details
from constrained_gp.models import limits
from constrained_gp.models.families import FAMILIES, Family
from constrained_gp.models.pooled_term import PooledTerm
from constrained_gp.models.priors import PRIORS, Prior
from constrained_gp.models.priors.surface import SurfacePrior
from constrained_gp.models.regression import Regression
from constrained_gp.models.shapes import SHAPES, Shape, read_shape
from constrained_gp.models.surface_term import MainEffect, checked_knots, checked_shape
from constrained_gp.models.terms import CurveTerm, other_terms
from constrained_gp.results.formula_fit import FormulaFit
from constrained_gp.results.observed import Observed

# Each curve's share of the default number of knots, if there are several.
_SHARED_DETAIL = 0.625


@takes(RegressionOptions)
def fit_formula(
    formula: str, frame: FrameLike, *, custom: Sequence[Shape | Prior] = (), **options: Any
) -> FormulaFit:
    """Fit a sum of shaped curves and surfaces, other terms and random intercepts. It warns as `fit` does.

    For example, ``"y ~ increasing(concave(a)) + decreasing(b, by=site) + z + C(batch) + (1 | plate)"``. A
    surface is a product of two shaped terms, such as ``increasing(a) * decreasing(b)``.

    Args:
        formula: A shaped term takes the options `by`, `pool`, `prior`, `num_knots` and `domain`. A variable
            may be inside log, log2, log10, log1p or sqrt. The text is never evaluated.
        frame: A pandas or polars data frame, or a dict of columns.
        custom: Shapes and priors of your own, which the formula may then call by their `name`.
        **options: Those of `RegressionOptions` and `SamplingOptions`. Those with a value for each row,
            such as `weights`, `sd` and `censored`, may name columns.
    """
    chosen = RegressionOptions(**options)
    shapes = SHAPES | {each.name: each for each in custom if isinstance(each, Shape)}
    priors = PRIORS | {each.name: each for each in custom if isinstance(each, Prior)}
    family, parsed = Family.read(chosen.family, FAMILIES), parse(formula, column_names(frame), shapes)
    if chosen.link == "hazard":
        raise ValueError("link='hazard' is for one curve: a formula's terms add in log odds. Leave it out.")
    bounds = limits.read_bounds(chosen.bounds)
    is_limited = bounds != limits.OPEN or chosen.through is not None
    inputs = surfaces.inputs_of(parsed, chosen)
    if is_limited and (
        parsed.shaped[1 + bool(inputs) :] or parsed.plain or parsed.categorical or parsed.random
    ):
        raise ValueError("bounds and through need a formula of one shaped term, since others would move it.")
    used = {repr(name): column_of(frame, name) for name in check_roles(parsed)}
    rows, size, sd, sides, known_noise = kept = read_details(family, named_sizes(frame, chosen.details), used)
    if parsed.response.transform and (sd is not None or known_noise):
        raise ValueError(
            f"Summaries do not combine with {parsed.response.name}. Give all of them on one scale."
        )
    check_dropped(family, y := column_of(frame, parsed.response.column), rows)
    check_response(family, response := parsed.response.read(frame, rows), kept)

    # A summary counts as its readings would.
    encoding = encode(
        parsed, frame, rows if sd is None else np.repeat(np.asarray(rows), np.asarray(size, int))
    )
    # With limits, each curve holds its own height.
    encoding = encoding._replace(categorical=()) if is_limited else encoding
    through = read_points(chosen.through, encoding.shaped[0].axis, bounds)
    if encoding.pools() and len(through) > 1:
        raise ValueError("pool=True takes only one point in through.")
    observed = Observed(encoding.predictors(frame, rows), response, size, sd, sides)
    predictors = observed.readings().predictors
    axes = [term.axis._replace(name=term.name) for term in encoding.shaped]
    written, curves, knots = {term.variable: term for term in parsed.shaped}, list[CurveTerm](), []
    spread = mean_spread(family) if is_limited else 0.0
    for index, term in enumerate(encoding.shaped):
        (_, names, own, _), x = written[term.variable], predictors.x[index][predictors.rows_of(index)]
        shape, prior = read_shape(names, shapes), Prior.read(own.get("prior", chosen.prior), priors)
        if term.variable in inputs:
            prior, count = SurfacePrior(), own.get("num_knots", chosen.num_knots)
            knots.append(read_knots(axes[index], x, prior, own.get("domain"), checked_knots(count)))
            curves.append(
                MainEffect(checked_shape(shape), prior, None, f"curve{index}_", index, False, spread)
            )
            continue
        count, detail = (
            own.get("num_knots", chosen.num_knots),
            _SHARED_DETAIL if encoding.shaped[1:] or term.pool else 1,
        )
        place = functools.partial(
            read_knots, axes[index], x, prior, own.get("domain"), count, None, through[:, 0]
        )
        # Other terms could hide a sharp change in the rows.
        is_alone = detail == 1 and not (encoding.linear_names() or encoding.random)
        knots.append(fewest_knots(place, prior, family, observed) if is_alone else place(detail))
        shape = directed(shape, chosen.link, knots[-1], bounds, through)
        link = read_link(chosen.link, shape, prior, family, x)
        settings = shape, prior, link, f"curve{index}_", index, term.by is not None, spread
        curves.append(PooledTerm(*settings, len(term.pool.levels)) if term.pool else CurveTerm(*settings))
    varies = read_noise(chosen.noise, family, Prior.read(chosen.prior, priors), known_noise)
    others = [] if is_limited else other_terms(predictors, mean_spread(family))
    model = Regression(
        (*curves, *surfaces.paired(curves, predictors, [axis.name for axis in axes]), *others),
        family,
        varies,
        known_noise,
    )
    problem = RegressionProblem(model, observed, knots, bounds, through, chosen.noise)
    with progress_bar(chosen) as bar:
        ((_, problem, run),) = solve(
            backend_for(chosen, bar, default=surfaces.sampler_for(model, predictors)), [problem]
        )
    posterior, observed = problem.posterior(run.sites), problem.observed
    for warning in (*fit_warnings(posterior, observed, axes, as_series(y, "y").index[rows]), *run.doubts):
        warnings.warn(warning, stacklevel=2)
    return FormulaFit(posterior, observed, encoding, formula)
