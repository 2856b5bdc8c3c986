"""The default fit on data that are not tidy."""

import numpy as np
import pytest
from scipy.special import expit

import constrained_gp as cgp
from constrained_gp.fitting import backends
from constrained_gp.inference.runtime import compiling


def fit_quietly(x, y, **options):
    return cgp.fit(x, y, progress_bar=False, **options)


def share_inside(band, values):
    return np.mean((band["lower"] <= values) & (values <= band["upper"]))


def test_low_doses_are_fitted_as_well_as_high_ones():
    dose = np.repeat(np.append(0, np.logspace(-9, -4, 16)), 5)
    truth = expit(3 * (np.log10(dose + 1e-30) + 7.5))
    fit = fit_quietly(dose, truth + 0.05 * np.random.default_rng(0).normal(size=len(dose)))
    assert np.abs(fit.predict()["mean"] - truth).max() < 0.1


def test_observation_bands_follow_noise_that_grows():
    rng = np.random.default_rng(1)
    x = rng.random(10600)
    y = np.sqrt(x) + (0.03 + 0.4 * x**2) * rng.normal(size=len(x))
    fit = fit_quietly(x[:600], y[:600])
    for end in (x < 0.2, x > 0.8):
        # About 120 rows fix the noise at each end to 7%, and so the coverage to 0.025.
        assert share_inside(fit.predict(x[end], prob=0.9, kind="observation"), y[end]) == pytest.approx(
            0.9, abs=0.08
        )


@pytest.mark.slow
def test_student_t_ignores_outliers():
    rng = np.random.default_rng(2)
    x = np.linspace(0, 1, 90)
    y = x**2 + 0.05 * rng.normal(size=90)
    y[[10, 45, 80, 86]] += [4, -3, 5, 6]
    fit = fit_quietly(x, y, family="student_t")
    assert np.abs(fit.predict()["mean"] - x**2).max() < 0.08
    assert fit.summary().loc["df", "upper"] < 4


@pytest.mark.parametrize(
    "y",
    [
        np.zeros(12),
        np.full(12, 0.1),
        np.arange(12.0),
        pytest.param(np.arange(12.0) ** 2, marks=pytest.mark.slow),
    ],
    ids=range(4),
)
def test_noise_free_data_give_a_curve_through_them(y):
    band = fit_quietly(np.arange(12), y).predict()
    np.testing.assert_allclose(band, np.tile(y, (3, 1)).T, atol=0.01 * np.ptp(y) + 1e-6)


def test_data_against_the_shape_give_a_flat_curve_at_their_mean():
    x = np.linspace(0, 1, 100)
    y = -x + 0.1 * np.random.default_rng(3).normal(size=100)
    with pytest.warns(cgp.ShapeWarning, match="shape='decreasing'"):
        fit = fit_quietly(x, y, shape="increasing")
    assert np.all(np.diff(fit.draws(x)) >= 0)
    assert np.ptp(fit.predict()["mean"]) < 0.1


def test_two_doses_leave_the_curve_between_them_open():
    x = np.repeat([0, 1], 20)
    band = fit_quietly(x, x + 0.1 * np.random.default_rng(4).normal(size=40)).predict([0, 0.5, 1])
    np.testing.assert_allclose(band["mean"], [0, 0.5, 1], atol=0.1)
    assert band["upper"][1] - band["lower"][1] > 0.6


def test_a_running_total_with_long_ties_needs_no_chain(problems):
    days = np.arange(34.0)
    total = (np.random.default_rng(0).gamma(25, 0.56, (40, 1)) <= days).sum(0)
    assert np.abs(fit_quietly(days, total).predict()["mean"] - total).max() < 4
    assert not problems


@pytest.mark.slow
def test_a_restart_compiles_nothing(monkeypatch):
    seen, compiled = [], compiling.compiled
    monkeypatch.setattr(compiling, "compiled", lambda *given: seen.append(compiled(*given)) or seen[-1])
    monkeypatch.setattr(backends, "_PATIENCE", 1)
    x = np.linspace(1, 10, 14)
    y = -np.expm1(-x / 25) + 1e-4 * np.sin(x**3)
    fit = fit_quietly(x, y, shape="increasing_concave", sampler="elliptical")
    assert len(seen) == 2
    assert seen[0] is seen[1]
    np.testing.assert_allclose(fit.predict()["mean"], y, atol=1e-3)


@pytest.mark.slow
def test_chains_that_cannot_agree_on_a_wrong_shape_stop_at_once():
    rng = np.random.default_rng(0)
    x = rng.uniform(1, 1e5, 25000)
    y = np.sqrt(x) * (1 + 0.25 * np.sin(x / 3500)) + 10 * rng.normal(size=25000)
    with pytest.warns(cgp.ShapeWarning), pytest.warns(cgp.ConvergenceWarning, match="500 draws.*the shape"):
        fit_quietly(x, y, noise="constant")
