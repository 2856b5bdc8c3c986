"""The warnings of `fit` and its kin: a wrong shape, stray rows, overdispersion and dependence."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from constrained_gp.data.checks import DataWarning
from constrained_gp.data.columns import Axis
from constrained_gp.fitting.fit_warnings import residuals, trends
from constrained_gp.models.families import Law
from constrained_gp.models.links import IDENTITY, LOG
from constrained_gp.numerics.arrays import run_starts
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.shape_check import check_shape

# With fewer rows, a wrong shape and too much scatter look alike.
_FEW_ROWS = 12
_NARROW = "so the bands are too narrow."


class ShapeWarning(UserWarning):
    """The data clearly go against the shape that was asked for."""


class Fitted(NamedTuple):
    """The rows under the posterior's mean, each per unit of its size."""

    law: Law
    means: np.ndarray
    errors: np.ndarray
    spreads: np.ndarray  # of the errors, as the family has them
    orders: list[np.ndarray]  # for each curve, its rows by x
    curves: list[np.ndarray]  # each curve's term on those rows


def fit_warnings(posterior: Posterior, observed: Observed, axes: list[Axis], labels: pd.Index) -> list:
    """Return the warnings for a fit. `axes` name its curves, and `labels` its rows."""
    labels, readings = labels[observed.sources()], observed.readings()
    fitted = _fitted(posterior, observed := posterior.completed(readings))
    # Each of these faults would also fail the tests that follow it.
    found = list(_strays(posterior, observed, fitted, axes, labels))[:1]
    if not found:
        scatter = list(_scatter(posterior, observed, fitted, axes))[:1]
        rival = "".join(f" If the shape is certain: {warning}" for warning in scatter)
        found = [ShapeWarning(text + rival) for text in _objections(posterior, observed, fitted, axes)]
        if not found:
            found = scatter
            if not scatter or len(fitted.means) < _FEW_ROWS:
                found += _misfits(posterior, readings, axes)
    return [*found, *posterior.family.warnings(posterior.sites)]


def goes_against_shape(posterior: Posterior, observed: Observed) -> bool:
    """Whether the rows clearly do. That shows even if the chains have not converged."""
    observed = posterior.completed(observed.readings())
    return any(
        _objections(posterior, observed, _fitted(posterior, observed), [Axis("")] * len(posterior.curves))
    )


def _fitted(posterior: Posterior, observed: Observed) -> Fitted:
    mean, family, x = posterior.averaged(), posterior.family, observed.predictors.x
    law = mean.law(observed.predictors, observed.sizes())
    means = family.link.inverse(law.eta)[0, 0]
    orders = [(rows := observed.predictors.rows_of(at))[np.argsort(own[rows])] for at, own in enumerate(x)]
    spreads = np.maximum(np.broadcast_to(family.spread(law), law.eta.shape)[0, 0], 1e-300)
    curves = [paths.at(own[rows])[0, 0] for paths, own, rows in zip(mean.curves, x, orders, strict=True)]
    return Fitted(law, means, observed.per_unit(family) - means, spreads, orders, curves)


def _strays(
    posterior: Posterior, observed: Observed, fitted: Fitted, axes: list[Axis], labels: pd.Index
) -> Iterator[Warning]:
    family, y = posterior.family, observed.y
    if family.link not in (IDENTITY, LOG):
        return
    for axis, x, rows, curve in zip(axes, observed.predictors.x, fitted.orders, fitted.curves, strict=True):
        errors, means = fitted.errors[rows], fitted.means[rows]
        least = np.zeros(len(rows))
        if family.link is LOG:
            # The other terms are divided out. A high row has the noise that a mean so high would have.
            others = means / np.exp(posterior.scale.spread * curve)
            partial = (means + errors) / others
            law = fitted.law._replace(eta=np.log(np.maximum(fitted.means + fitted.errors, fitted.means)))
            least = family.spread(law).ravel()[rows] / others
        else:
            partial = posterior.scale.spread * curve + errors
            if observed.size is not None:
                # A row of little weight may well lie far out.
                least = np.sqrt(np.median(observed.size[rows] * errors**2) / observed.size[rows])
        places = residuals.strays(x[rows], partial, least)
        is_robust = family.link is IDENTITY and not family.is_gaussian
        is_ignored = is_robust and np.all(abs(errors[places]) > abs(partial[places] - np.median(partial)) / 2)
        if len(places) and not is_ignored:
            named = " and ".join(
                f"row {labels[row]} ({axis.name} = {axis.show(x[row])}, {y.name} = {y.values[row]:g})"
                for row in rows[places]
            )
            yield DataWarning(
                f"Much of the change in {y.name!r} rests on {named}, far from all other rows. Check for a "
                "typing error or a code for a missing value, and fit again without it to see what it decides."
            )


def _objections(posterior: Posterior, observed: Observed, fitted: Fitted, axes: list[Axis]) -> Iterator[str]:
    family, sizes = posterior.family, observed.sizes()
    gain = np.maximum(family.link.derivatives(fitted.means)[0], 1e-300)
    working = fitted.errors / gain / posterior.scale.spread
    # Precisions, up to a factor. Extreme weights would leave too few rows to judge an error by.
    weights = sizes * gain if family.is_count else np.ones_like(sizes)
    least_variance = posterior.scale.spread**-2 if family.is_count else 0.0
    stride = _stride(posterior)
    curves = zip(axes, posterior.curves, observed.predictors.x, fitted.orders, fitted.curves, strict=True)
    for axis, paths, x, rows, curve in curves:
        apart = slice(None, None, stride if len(rows) >= _FEW_ROWS * stride else 1)
        rows = rows[apart]
        data = trends.SortedRows(x[rows], curve[apart], working[rows], weights[rows], least_variance)
        if advice := trends.objection(paths.shape, data, test_bends=family.link is IDENTITY):
            shape = f"shape={paths.shape.name!r} in {axis.name!r}"
            yield f"The data clearly go against {shape}, so the fit will be poor. {advice}"


def _scatter(posterior: Posterior, observed: Observed, fitted: Fitted, axes: list[Axis]) -> Iterator[Warning]:
    """Yield warnings of overdispersion, and then of dependent rows."""
    family, sizes = posterior.family, observed.sizes()
    fixed = family.is_count and not family.noise_name and (family.size_name != "trials" or sizes.max() > 1)
    ratio = residuals.overdispersion(sizes * fitted.errors, (sizes * fitted.spreads) ** 2) if fixed else 0
    if ratio:
        yield DataWarning(
            f"The counts show overdispersion: {ratio:.3g} times the variance that family={family.name!r} "
            f"allows, {_NARROW} {family.overdispersion_cure}"
        )
    if posterior.model.known_noise:
        # The same test as for counts, in units where the variances are far above 1.
        if ratio := residuals.overdispersion(1e3 * fitted.errors / fitted.spreads, np.full(len(sizes), 1e6)):
            yield DataWarning(
                f"The rows scatter with {ratio:.3g} times the variance that se gives, {_NARROW} To learn "
                "the noise's size, pass weights=1 / se**2 instead."
            )
        return
    if posterior.model.is_dependent:
        if len(sizes) < _FEW_ROWS * (stride := _stride(posterior)) and stride > _FEW_ROWS:
            yield DataWarning(
                f"The noise is so dependent (a correlation of {posterior.correlation():.3f}) that the rows "
                f"are worth only {len(sizes) / stride:.0f} independent ones. It can pass for a trend."
            )
        return
    if family.link is IDENTITY and np.std(fitted.errors) < residuals.NOISELESS * posterior.scale.spread:
        return
    scores = np.clip(fitted.errors / fitted.spreads, -3, 3)
    correlations = {}
    for axis, x, rows in zip(axes, observed.predictors.x, fitted.orders, strict=True):
        starts = run_starts(x[rows])
        # Replicates are pooled, since they may come sorted by y.
        pooled = np.add.reduceat(scores[rows], starts) / np.sqrt(np.diff(starts, append=len(rows)))
        correlations[repr(axis.name)] = residuals.serial_correlation(pooled, residuals.ALONG_X)
        if family.noise_name and residuals.share_an_error(scores[rows], starts):
            yield DataWarning(
                f"Rows with the same {axis.name!r} are dependent: they agree with each other far better than "
                f"with the curve, {_NARROW} If they share a plate or a sample, fit their means, or add "
                "(1 | group) in fit_formula. If not, try shape='unconstrained'."
            )
    if residuals.has_own_order(observed.predictors.x[0], observed.y.values):
        correlations["the order of the rows"] = residuals.serial_correlation(scores, residuals.ALONG_ROWS)
    for name, correlation in correlations.items():
        if correlation:
            yield DataWarning(
                f"The rows are dependent: along {name}, neighbouring residuals have a correlation of "
                f"{correlation:.2f}, {_NARROW} Fit the means of blocks of about "
                f"{round(2 * (1 + correlation) / max(1 - correlation, 0.02))} rows, or give such blocks "
                "(1 | block) in fit_formula. With family='gaussian', the default noise models it."
            )


def _stride(posterior: Posterior) -> int:
    """How many rows count as one independent row."""
    return max(round((1 + posterior.correlation()) / (1 - posterior.correlation())), 1)


def _misfits(posterior: Posterior, observed: Observed, axes: list[Axis]) -> Iterator[Warning]:
    for index, (axis, paths) in enumerate(zip(axes, posterior.curves, strict=True)):
        if (check := check_shape(posterior, observed, index, axis)).contradicted:
            ends = dict.fromkeys(map(axis.show, axis.read([check.start, check.end])))
            yield ShapeWarning(
                f"The data lie to one side of the curve where {axis.name!r} is {' to '.join(ends)}, "
                f"so shape={paths.shape.name!r} does not fit them. Try shape='unconstrained', and check any "
                "bounds and the family."
            )
