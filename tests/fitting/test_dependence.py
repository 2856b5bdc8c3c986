"""Noise that follows the row before."""

import numpy as np
import pandas as pd
import pytest
from helpers import briefly
from scipy import linalg, signal

import constrained_gp as cgp

X = np.linspace(0, 1, 300)


def drift(correlation, seed=0):
    shocks = np.random.default_rng(seed).normal(size=400)
    return 0.15 * signal.lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)[100:]


@pytest.fixture(scope="module")
def fit():
    return cgp.fit(X, X + drift(0.8), progress_bar=False)


def test_the_default_fit_models_it_and_says_so(fit, tmp_path):
    low, high = fit.summary(0.99).loc["correlation", ["lower", "upper"]]
    assert 0.6 < low < 0.8 < high
    band = fit.predict(X)
    assert np.mean((band["lower"] < X) & (band["upper"] > X)) > 0.85
    fit.save(tmp_path / "fit.nc")
    assert cgp.load(tmp_path / "fit.nc").noise == fit.noise == "autocorrelated"
    assert not fit.check_shape().contradicted


def test_the_likelihood_for_loo_is_that_of_each_row_given_the_others(fit):
    posterior, y = fit._posterior.thinned(1), X + drift(0.8)
    law = posterior.law(fit._observed.predictors, np.ones(300))
    spread, rho = np.exp(law.log_noise[0, 0]), posterior.sites["correlation"][0, 0]
    precision = np.linalg.inv(linalg.toeplitz(rho ** np.arange(300)) * np.outer(spread, spread))
    pull, own = precision @ (y - law.eta[0, 0]), np.diag(precision)
    expected = (np.log(own / 2 / np.pi) - pull**2 / own) / 2
    np.testing.assert_allclose(fit.to_arviz().log_likelihood["y"][0, 0], expected, atol=1e-8)


@pytest.mark.slow
def test_a_screen_models_it_only_where_it_is():
    y = np.tile(X, 2) + np.append(drift(0), drift(0.6))
    many = cgp.fit_many(np.tile(X, 2), y, np.repeat(["a", "b"], 300), progress_bar=False)
    assert [each.noise for each in many.values()] == ["varying", "autocorrelated"]


@pytest.mark.slow
def test_drift_in_the_order_of_the_rows_is_found():
    x = np.random.default_rng(1).permutation(X)
    fit = cgp.fit(x, x + drift(0.8), progress_bar=False)
    assert fit._observed.previous.tolist() == list(range(-1, 299))


def test_a_few_equal_readings_do_not_hide_it():
    y = X + drift(0.6)
    y[100:105] = y[100]
    assert briefly(cgp.fit, X, y, num_warmup=200, num_samples=200).noise == "autocorrelated"


def test_it_can_be_asked_for():
    assert briefly(cgp.fit, X, X + drift(0), noise="autocorrelated").noise == "autocorrelated"
    with pytest.raises(ValueError, match="many rows share an x"):
        cgp.fit(X.round(1), X, noise="autocorrelated")


@pytest.mark.slow
def test_each_level_of_a_formula_is_a_series_of_its_own():
    frame = pd.DataFrame({"t": np.repeat(X, 2), "site": ["a", "b"] * 300})
    noise = np.column_stack([drift(0.7), drift(0.7, 1)]).ravel()
    frame["y"] = frame["t"] + noise
    fit = briefly(cgp.fit_formula, "y ~ increasing(t, by=site)", frame, num_warmup=200)
    assert fit._observed.previous.tolist() == [-1, -1, *range(598)]
    mean, sd = fit.summary().loc["correlation", ["mean", "sd"]]
    assert mean == pytest.approx(np.corrcoef(noise[2:], noise[:-2])[0, 1], abs=2 * sd)
