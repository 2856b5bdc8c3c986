"""`fit`: one curve, from data in the user's units to a result."""

import warnings
from typing import Any

import numpy as np
from numpyro.distributions import Distribution
from scipy.special import stdtrit

from constrained_gp import checks
from constrained_gp.columns import read_rows
from constrained_gp.fitting.knots import given_knots, warped_knots
from constrained_gp.fitting.sampling import Sampling
from constrained_gp.models.families import FAMILIES
from constrained_gp.models.priors import PRIORS
from constrained_gp.models.regression import Regression
from constrained_gp.models.shapes import SHAPES
from constrained_gp.models.sites import Hyperparameter, check_setting
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.posterior import Posterior, Scale, watched_curve

# Past this many rows the data can show finer detail, and get twice the knots.
_MANY_ROWS = 2500


class ShapeWarning(UserWarning):
    """The data clearly go against the shape that was asked for."""


def fit(
    x: Any,
    y: Any,
    shape: str = "increasing",
    *,
    prior: str = "threshold",
    family: str = "gaussian",
    noise: str | None = None,
    domain: tuple[float, float] | None = None,
    num_knots: int | None = None,
    knots: Any = None,
    nu: Hyperparameter | None = None,
    length_scale: Hyperparameter | None = None,
    sampler: str = "elliptical",
    num_chains: int = 4,
    num_warmup: int | None = None,
    num_samples: int | None = None,
    seed: int = 0,
    progress_bar: bool = True,
) -> CurveFit:
    """Fit a curve of a known shape to y against x.

    Args:
        x: The predictor: a list, an array or a data frame's column, in any units.
        y: The response, likewise.
        shape: "increasing" or "decreasing". Flat stretches are allowed.
        prior: "threshold", "truncated_normal", "global_shrinkage" or "global_local".
        family: The law of the noise: "gaussian", or "student_t" for data with outliers.
        noise: "varying" lets the size of the noise change smoothly with x, and is the threshold
            prior's default. "constant" is the default of the others.
        domain: The two ends of the curve. The default is the range of x.
        num_knots: How many knots to place on the domain.
        knots: Your own increasing knots, from one end of the domain to the other.
        nu: The Matérn smoothness: a number (fixed) or a NumPyro distribution (learnt).
        length_scale: The Matérn length scale, likewise, as a fraction of the knots' span.
        sampler: "elliptical" or "nuts". Both are exact.
        num_chains: Chains, which run on all cores.
        num_warmup: Iterations discarded from each chain.
        num_samples: Draws kept from each chain. By default sampling goes on until the chains agree.
        seed: The same seed gives the same result.
        progress_bar: Whether to show one.

    Warns:
        ConvergenceWarning: If the curve's R-hat is 1.01 or more, or it has under 400 effective draws.
        ShapeWarning: If the data clearly run the other way.
    """
    sampling = Sampling(sampler, num_chains, num_warmup, num_samples, seed, progress_bar)
    checks.check_choice("shape", shape, SHAPES)
    checks.check_choice("prior", prior, PRIORS)
    if noise is None:
        noise = "varying" if prior == "threshold" else "constant"
    checks.check_choice("noise", noise, ("varying", "constant"))
    nu, length_scale = _hashable("nu", nu), _hashable("length_scale", length_scale)
    model = Regression(
        shape, prior, checks.choose("family", family, FAMILIES), nu, length_scale, noise == "varying"
    )

    predictor, response = read_rows(x, y)
    if len(predictor.values) < 3:
        raise ValueError(f"A curve and its noise need at least 3 rows, got {len(predictor.values)}.")
    if np.ptp(predictor.values) == 0:
        raise ValueError(f"x is constant ({predictor.values[0]}), so there is no curve to fit.")
    knots = _place_knots(predictor.values, prior, domain, num_knots, knots)

    # Sorted rows give the same sums, and so the same draws, in whatever order they came.
    order = np.lexsort((response.values, predictor.values))
    scale = Scale.of(response.values[order])
    _warn_if_opposed(predictor.values, scale.standardise(response.values), shape)
    data = model.prepare(predictor.values[order], scale.standardise(response.values[order]), knots)
    sites = sampling.run(model, data, lambda sites: watched_curve(sites["control_points"]))
    return CurveFit(shape, prior, predictor, response, Posterior(model.family, knots, scale, sites))


def _place_knots(x: np.ndarray, prior: str, domain: Any, num_knots: int | None, knots: Any) -> np.ndarray:
    if knots is not None:
        knots = given_knots(knots, num_knots, domain)
        checks.check_inside(x, (float(knots[0]), float(knots[-1])))
        return knots
    low, high = (x.min(), x.max()) if domain is None else checks.check_domain(domain)
    checks.check_inside(x, (low, high))
    if num_knots is None:
        num_knots = PRIORS[prior].num_knots * (2 if len(x) > _MANY_ROWS else 1)
    num_knots = checks.check_count("num_knots", num_knots, 2, checks.MAX_KNOTS)
    position = np.clip((x - low) / (high - low), 0, 1)
    unit = warped_knots(position, num_knots) if prior == "threshold" else np.linspace(0, 1, num_knots)
    # Knots closer than the precision of x would coincide.
    return np.unique(np.append(low + (high - low) * unit[:-1], high))


def _warn_if_opposed(x: np.ndarray, y: np.ndarray, shape: str) -> None:
    """Any increasing curve has a non-negative covariance with x, so a clearly negative one rules them out."""
    x = (x - x.mean()) / np.ptp(x)
    slope = x @ y / (x @ x)
    # Each row's own residual stands for its noise, which may vary.
    error = np.linalg.norm(x * (y - slope * x)) / (x @ x) * np.sqrt(len(x) / (len(x) - 2))
    if SHAPES[shape].direction * slope < stdtrit(len(x) - 2, 1e-4) * error:
        opposite = "decreasing" if shape == "increasing" else "increasing"
        message = (
            f"The data clearly go against shape={shape!r}, so the fit will be poor. Try shape={opposite!r}."
        )
        warnings.warn(message, ShapeWarning, stacklevel=3)


def _hashable(name: str, setting: Hyperparameter | None) -> Hyperparameter | None:
    if setting is None or isinstance(setting, Distribution):
        return setting
    check_setting(name, setting)
    return float(setting)
