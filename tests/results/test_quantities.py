"""Values, areas, calibration, arithmetic and figures."""

import operator
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import constrained_gp as cgp
from constrained_gp.data.columns import Axis

X = np.linspace(0, 10, 60)


def standard(x):
    return 2 * x / (4 + x)


@pytest.fixture(scope="module")
def fit():
    return cgp.fit(X, standard(X) + np.random.default_rng(0).normal(0, 0.04, 60), progress_bar=False)


def place(*values, source=1):
    return cgp.Quantity("x", np.array([values], float), Axis("x"), (0, 100), _source=(source, source))


def test_values_changes_and_areas_are_those_of_the_draws(fit):
    np.testing.assert_allclose((fit.value(7) - fit.value(2)).draws, fit.change(2, 7).draws)
    np.testing.assert_allclose(fit.change().draws, np.diff(fit.draws([0, 10]))[..., 0])
    fine = np.linspace(1.3, 11, 1001)
    np.testing.assert_allclose(fit.area(1.3, 11).draws, np.trapezoid(fit.draws(fine), fine), rtol=1e-4)
    assert fit.area(7, 2).median == pytest.approx(-fit.area(2, 7).median)
    assert fit.change().probability(above=0) == 1


def test_one_fit_is_paired_with_its_copies_and_two_fits_are_independent(fit):
    assert (fit.value(3) - pickle.loads(pickle.dumps(fit)).value(3)).interval() == (0, 0)
    twin = cgp.fit(X, standard(X) + np.random.default_rng(0).normal(0, 0.04, 60), progress_bar=False)
    assert (fit.value(3) - twin.value(3)).draws.std() == pytest.approx(2**0.5 * fit.draws([3]).std(), rel=0.1)
    a, b, c = (place(*range(1, 2001), source=source) for source in (1, 2, 3))
    assert (a - b).draws.std() == pytest.approx(2**0.5 * a.draws.std(), rel=0.1)
    np.testing.assert_allclose(((a - b) - (a - c) + b - c).draws, 0)
    assert (np.float64(2) * a / 4 + 1).median == pytest.approx(a.median / 2 + 1)


@given(
    st.integers(0, 2**32 - 1), st.sampled_from([operator.add, operator.sub, operator.mul, operator.truediv])
)
def test_places_past_the_domain_only_make_answers_more_cautious(seed, operation):
    true = np.random.default_rng(seed).normal(50, 30, (2, 200))
    exact = operation(*true)
    seen = operation(*(place(*np.select([each > 100, each < 0], [np.inf, -np.inf], each)) for each in true))
    (low, high), (lower, upper) = seen.interval(0.8), np.quantile(exact, [0.1, 0.9])
    assert low <= lower + 1e-9
    assert high >= upper - 1e-9
    assert seen.probability(above=1) <= np.mean(exact > 1)
    assert seen.share == np.mean(((true > 0) & (true < 100)).all(0))


def test_a_ratio_to_an_unreached_dose_keeps_its_one_limit():
    ratio = place(np.inf, np.inf) / place(10, 10)
    assert ratio.interval() == (pytest.approx(10), np.inf)
    assert (ratio.probability(above=5), ratio.probability(above=20)) == (1, 0)
    assert "unknown" in repr(place(np.inf) / place(np.inf))
    assert place(1, np.inf).probability(above=100) == 0.5
    for bad in ({}, {"above": 2, "below": 1}):
        with pytest.raises(ValueError, match="above"):
            ratio.probability(**bad)


def test_dates_differ_by_a_duration():
    first, second = (
        cgp.Quantity("x", np.array([[1.0, 3]]), Axis("day", pd.Timestamp(day)), (0, 9), _source=(1, 1))
        for day in ("2024-01-01", "2024-01-11")
    )
    assert (second - first).median == pd.Timedelta(days=10)
    assert first.probability(above=pd.Timestamp("2024-01-03")) == 0.5
    with pytest.raises(TypeError, match="Times can be subtracted"):
        first * 2


def test_calibration_adds_the_noise_of_the_reading(fit):
    # The curve's slope at 4 is 1/8, so noise of 0.04 is 0.32 in x.
    assert fit.calibrate(1).interval() == pytest.approx((3.4, 4.7), abs=0.2)
    widths = [
        np.ptp(each.interval()) for each in (fit.calibrate(1, 4), fit.calibrate(1, 1000), fit.crossing(1))
    ]
    assert widths[0] == pytest.approx(np.hypot(2 * 1.96 * 0.16, widths[2]), rel=0.2)
    assert widths[1] == pytest.approx(widths[2], rel=0.1)
    assert (fit.calibrate(3).median, fit.calibrate(-1).median) == (np.inf, -np.inf)


def test_calibration_covers_on_a_falling_curve():
    rng = np.random.default_rng(1)
    fit = cgp.fit(X, -standard(X) + rng.normal(0, 0.04, 60), progress_bar=False)
    truths = rng.uniform(1, 8, 100)
    low, high = np.transpose([fit.calibrate(-standard(x) + rng.normal(0, 0.04)).interval() for x in truths])
    assert np.mean((low < truths) & (truths < high)) > 0.85


def test_the_noise_of_a_typical_row_is_summarised_and_drawn_smoothly():
    households = pd.read_csv(Path(__file__).parents[2] / "examples" / "data" / "engel.csv")
    fit = cgp.fit(households["income"], households["foodexp"], shape="increasing", progress_bar=False)
    least, typical, greatest = fit.summary().loc[["sigma_least", "sigma", "sigma_greatest"], "mean"]
    errors = households["foodexp"] - fit.predict()["mean"]
    assert 2 * least < 1.4826 * errors.abs().median() * 1.5 < greatest
    assert typical == pytest.approx(1.4826 * errors.abs().median(), rel=0.25)
    assert max(len(repr(x)) for x in fit.to_arviz().posterior["x"].values.tolist()) <= 6
    ax = fit.plot(kind="observation")
    x, lower = ax.collections[0].get_paths()[0].vertices[1:401].T
    stepped = fit.predict(x, kind="observation")["lower"]
    assert np.abs(np.diff(lower, 2)).sum() < np.abs(np.diff(stepped, 2)).sum() / 4
    assert ax.get_xscale() == "linear"


def test_log_spaced_doses_get_a_log_axis_with_their_control():
    dose = np.tile(np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 3), 2)
    group, y = np.repeat(["A", "B"], 21), np.random.default_rng(0).normal(0, 0.03, 42)
    many = briefly(cgp.fit_many, dose * np.repeat([1, 0.1], 21), y + 1 / (1 + dose), group)
    ax = many.plot(mark=lambda fit: fit.crossing(0.5))
    assert (ax.get_xscale(), ax.xaxis.get_transform().linthresh) == ("symlog", pytest.approx(0.01))
    assert ax.get_xticks().tolist()[:3] == [0, 0.01, 0.1]
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["A", "B"]
    marks = [line.get_xdata()[0] for line in ax.lines if line.get_marker() == "D"]
    assert marks == list(many.table("crossing", 0.5)["median"])
    bands, points = ax.collections[::2], ax.collections[1::2]
    for band, own in zip(bands, points, strict=True):
        assert band.get_facecolor()[0, :3].tolist() == own.get_facecolor()[0, :3].tolist()
    assert many.plot(["B"], xscale="linear").get_xscale() == "linear"
    with pytest.raises(TypeError, match="places on the x axis"):
        many["A"].plot(mark=many["A"].change())
    with pytest.raises(ValueError, match="not negative"):
        briefly(cgp.fit, dose - 1, y - dose).plot(xscale="log")


def test_error_bars_on_shares_are_wilsons():
    dead, total = [0, 3, 12, 20], 20
    fit = briefly(cgp.fit, [0, 1, 2, 3], dead, family="binomial", trials=total)
    found = np.array(fit.plot().containers[0][2][0].get_segments())[..., 1]
    expected = [stats.binomtest(count, total).proportion_ci(method="wilson") for count in dead]
    np.testing.assert_allclose(found, expected, atol=1e-9)
    with pytest.raises(ValueError, match="Unknown kind 'sd'"):
        fit.benchmark_dose(kind="sd")
    with pytest.raises(ValueError, match="does not combine with family='binomial'"):
        fit.calibrate(0.5)
