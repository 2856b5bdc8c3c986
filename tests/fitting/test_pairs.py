"""Shapes, limits, priors and families in pairs: `fit` against importance sampling, and on contrary data."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_shape, briefly
from importance import assert_matches_importance_sampling
from scipy import stats

import constrained_gp as cgp

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::constrained_gp.ShapeWarning")]

X = np.linspace(0, 1, 8)
NOISY = np.array([0.3, -0.6, 0.9, 0.2, 1.6, 0.5, 1.4, 0.6])
COUNTS = np.array([1, 0, 2, 1, 4, 2, 3, 1])
PAPER = {"nu": 0.75, "length_scale": 0.3}
CASES = {
    "convex": ("poisson", COUNTS, {"exposure": 1 + X}),
    "concave": ("gamma", np.exp(NOISY), {"bounds": (0.8, 2.5), "weights": 1 + X}),
    "increasing_concave": ("binomial", COUNTS, {"trials": 4, "num_warmup": 1200, "sampler": "thorough"}),
    "decreasing_convex": ("gaussian", -NOISY, {"prior": "global_local", **PAPER}),
    "unimodal": ("negative_binomial", COUNTS, {}),
    "valley": ("bernoulli", COUNTS < 2, {"bounds": (0.2, 0.9)}),
    "s_shaped": ("student_t", NOISY, {"bounds": (0, None)}),
    "unconstrained": ("gaussian", NOISY, {"through": (0.5, 0.7), "bounds": (-0.2, 1.3)}),
    "increasing": ("symmetric", NOISY, {"noise": "constant", "weights": [1, 0, 1, 1, 0, 1, 0, 1]}),
}


@pytest.mark.parametrize("shape", CASES)
def test_fit_is_exact_and_keeps_its_shape_against_the_data(shape, problems):
    family, y, options = CASES[shape]
    options = {"family": family, "num_knots": 7, "num_warmup": 400} | options
    fit = briefly(cgp.fit, X, y, shape, num_samples=12_000, **options)
    assert_matches_importance_sampling(fit, problems[0])

    grid, (low, high) = np.linspace(-1, 2, 241), options.get("bounds", (-np.inf, None))
    for contrary in (
        np.sort(y),
        np.sort(y)[::-1],
        np.sort(y)[[7, 5, 3, 1, 0, 2, 4, 6]],
        np.sort(y)[[0, 2, 4, 6, 7, 5, 3, 1]],
    ):
        fit = briefly(cgp.fit, X, contrary, shape, **options)
        assert_shape(shape, grid, fit._paths.at(grid))
        draws = fit.draws(grid[80:161])
        assert low <= draws.min() <= draws.max() <= (high or np.inf)


@pytest.mark.parametrize(
    ("family", "y", "options"),
    [
        ("gaussian", NOISY, {}),
        ("gaussian", NOISY, {"prior": "global_local", **PAPER}),
        ("binomial", COUNTS, {"trials": 4}),
        ("binomial", COUNTS, {"trials": 4, "link": "hazard"}),
        ("poisson", COUNTS[::-1], {}),
    ],
)
def test_a_learnt_direction_and_each_link_are_exact(family, y, options, problems):
    fit = briefly(cgp.fit, X, y, family=family, num_knots=7, num_warmup=400, num_samples=12_000, **options)
    assert_matches_importance_sampling(fit, problems[0])
    grid = np.linspace(-1, 2, 241)
    values, rises = fit._paths.at(grid), fit._paths.sites["direction"][..., None] > 0
    assert 0.02 < rises.mean() < 0.98
    assert_shape("increasing", grid, np.where(rises, values, -values))


def test_a_formula_fit_is_exact(problems):
    frame = pd.DataFrame({"y": NOISY, "a": X, "b": np.cos(9 * X), "c": np.sin(5 * X), "g": list("uuvvwwuv")})
    formula = "y ~ increasing(a) + convex(b) + c + (1 | g)"
    fit = briefly(cgp.fit_formula, formula, frame, num_knots=5, num_warmup=400, num_samples=10_000)
    assert_matches_importance_sampling(fit, problems[0])


@pytest.mark.parametrize("family", ["gaussian", "student_t"])
def test_censored_readings_are_exact(family, problems):
    sides = np.array(["left", "none", "left", "none", "none", "none", "right", "none"])
    options = {"family": family, "censored": sides, "num_knots": 7, "num_warmup": 400, "num_samples": 12_000}

    def log_likelihood(law):
        own = (law.eta, np.exp(law.log_noise))
        exact = stats.norm(*own) if family == "gaussian" else stats.t(law.sites["df"][..., None], *own)
        tails = np.where(sides == "left", exact.logcdf(NOISY), exact.logsf(NOISY))
        return np.where(sides == "none", exact.logpdf(NOISY), tails).sum(-1)

    fit = briefly(cgp.fit, X, NOISY, **options)
    assert_matches_importance_sampling(fit, problems[0], log_likelihood)


def test_dependent_noise_is_exact(problems):
    shuffled = np.random.default_rng(0).permutation(8)
    wave = np.array([0.3, -0.6, -0.2, 0.9, 1.6, 1.4, 0.2, 0.6])
    x, y, lags = X[shuffled], wave[shuffled], np.abs(shuffled - shuffled[:, None])

    def log_likelihood(law):
        correlations = law.sites["correlation"][..., None, None] ** lags
        scores = (y - law.eta) * np.exp(-law.log_noise)
        squares = np.sum(scores * np.linalg.solve(correlations, scores[..., None])[..., 0], -1)
        return -(squares + np.linalg.slogdet(correlations)[1]) / 2 - law.log_noise.sum(-1)

    fit = briefly(cgp.fit, x, y, noise="autocorrelated", num_knots=7, num_warmup=400, num_samples=12_000)
    assert_matches_importance_sampling(fit, problems[0], log_likelihood, batches=3)
