"""Effective and benchmark doses, on studies as toxicologists run them."""

import numpy as np
import pandas as pd
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
from scipy.stats import binom

import constrained_gp as cgp
from constrained_gp.data.columns import Axis

DOSES = np.array([0, 10, 30, 100])
SCREEN = np.array([0, 0.1, 0.3, 1, 3, 10, 30, 100])


def fit_risk(affected, dose=DOSES, trials=50, **options):
    return cgp.fit(dose, affected, family="binomial", trials=trials, progress_bar=False, **options)


def fit_quietly(x, y, **options):
    return cgp.fit(x, y, progress_bar=False, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dose", "risk", "truth"),
    [
        ([0, 25, 50, 100], lambda d: 1 - 0.98 * np.exp(-0.02 * d), -np.log(0.9) / 0.02),
        (DOSES, lambda d: 0.02 + 0.98 * d / (d + 10), 10 / 9),
        ([0, 25, 50, 100], lambda d: 0.95 * np.exp(-0.02 * d), -np.log(0.9) / 0.02),
    ],
    ids=["one hit", "saturating", "survival"],
)
def test_a_bmdl_is_seldom_above_the_truth(dose, risk, truth, request):
    rng, count = np.random.default_rng(0), 25
    affected = rng.binomial(50, risk(np.array(dose)), (count, 4))
    studies = briefly(
        cgp.fit_many,
        np.tile(dose, count),
        affected.ravel(),
        np.repeat(np.arange(count), 4),
        family="binomial",
        trials=50,
        num_warmup=200,
        num_samples=500,
    )
    limits = np.array([fit.benchmark_dose().lower_limit() for fit in studies.values()])
    assert np.sum(limits > truth) <= binom.ppf(0.99, count, 0.05)
    if request.node.callspec.id == "survival":
        request.applymarker(pytest.mark.xfail(reason="safe but too low: 0.18 of the truth"))
    assert np.median(limits) > truth / 5


@pytest.mark.parametrize("affected", [[0, 0, 0, 12], [50, 50, 50, 38], [5, 6, 9, 15]])
def test_an_ld50_needs_half_of_the_animals(affected):
    dose = fit_risk(affected).effective_dose(50)
    assert dose.median == dose.lower_limit() == np.inf
    assert repr(dose).endswith(": over 100>")


def test_a_risk_that_levels_off_near_a_half_has_an_ld50_far_out():
    fit = fit_risk([2, 30, 60, 74, 68, 80], np.arange(0, 600, 100), 150)
    low, high = fit.effective_dose().interval()
    assert 200 < low < 400 < high
    start = fit.draws([0])[0, :50, 0]
    places = fit.effective_dose(30).draws[0, :50]
    np.testing.assert_allclose(np.diagonal(fit.draws(places)[0]), start + 0.3 * (1 - start))


@pytest.mark.parametrize("affected", [[3, 2, 4, 3], [0, 0, 0, 0], [47, 48, 46, 47]])
def test_an_inactive_compound_has_a_benchmark_dose_over_the_top_one(affected):
    dose = fit_risk(affected).benchmark_dose()
    assert dose.median == dose.mean == dose.lower_limit() == np.inf
    assert "over 100" in repr(dose)


def test_the_background_is_dose_zero():
    dose, dead = np.array([5, 10, 20, 30, 40, 50]), [16, 26, 38, 43, 46, 48]
    fit = fit_risk(dead, dose)
    for ask in (fit.effective_dose, fit.benchmark_dose):
        with pytest.raises(ValueError, match=r"Pass baseline=.*domain from 0"):
            ask()
    from_lowest, from_zero = (fit.effective_dose(baseline=at).median for at in (5, 0))
    assert fit.effective_dose(levels=(0, 1)).median < from_zero < from_lowest
    assert fit.benchmark_dose(baseline=0).lower_limit() == -np.inf
    assert 0 < fit_risk(dead, dose, domain=(0, 50)).benchmark_dose().lower_limit() < 5
    with pytest.raises(ValueError, match="cannot lie past"):
        fit.benchmark_dose(baseline=50)


def test_a_risk_that_starts_at_nil_needs_no_control():
    age = np.arange(9, 18)
    fit = fit_risk(np.round(400 * expit(2 * (age - 13))), age, 400)
    assert fit.effective_dose().median == pytest.approx(13, abs=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("is_fall", [False, True])
def test_the_hazard_link_makes_a_straight_line_the_one_hit_model(is_fall):
    dose = np.array([0, 50, 100])
    spared = 0.98 * np.exp(-0.02 * np.array([*dose, 10]))
    risk = spared if is_fall else 1 - spared
    fit = briefly(
        cgp.fit,
        dose,
        np.round(5000 * risk[:3]),
        family="binomial",
        trials=5000,
        link="hazard",
        length_scale=1e4,
        num_warmup=200,
    )
    assert fit.link == "hazard"
    assert fit.predict([10])["mean"][0] == pytest.approx(risk[3], abs=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"link": "logit"},
        {"link": "hazard", "family": "poisson"},
        {"link": "hazard", "family": "bernoulli", "shape": "convex"},
    ],
)
def test_a_link_that_does_not_apply_is_refused(options):
    with pytest.raises(ValueError, match="does not combine"):
        fit_quietly(DOSES, [0, 0, 1, 1], **options)


@pytest.mark.parametrize("shape", ["monotone", pytest.param("decreasing", marks=pytest.mark.slow)])
def test_noise_has_no_potency(shape):
    signal = np.random.default_rng(0).normal(100, 5, 12 * 8)
    screen = briefly(
        cgp.fit_many, np.tile(SCREEN, 12), signal, np.arange(96) // 8, shape, num_warmup=200, num_samples=300
    )
    assert not screen.table("effective_dose")["share"].any()
    assert "none, since the data show no effect" in repr(screen[0].effective_dose())


@pytest.mark.parametrize(
    ("doses", "middle", "message"),
    [(SCREEN, 100, "full effect was not reached"), (SCREEN[3:], 1.5, "effect began earlier")],
)
@pytest.mark.slow
def test_a_curve_cut_short_names_its_levels_and_warns(doses, middle, message):
    dose = np.repeat(doses, 4)
    fit = fit_quietly(
        dose, 100 / (1 + (dose / middle) ** 2) + np.random.default_rng(0).normal(0, 3, len(dose))
    )
    with pytest.warns(cgp.DataWarning, match=message):
        found = fit.effective_dose()
    start, end = np.median(fit.draws(doses[[0, -1]]), (0, 1))
    assert f"{start:.4g} to {end:.4g}" in found.name
    low, high = fit.effective_dose(levels=(100, 0)).interval(0.999)
    assert low < middle < high


@pytest.mark.slow
def test_a_table_keeps_each_groups_warning():
    dose = np.tile(np.repeat(SCREEN, 3), 2)
    signal = 100 / (1 + (dose / np.repeat([3, 100], 24)) ** 2) + np.random.default_rng(0).normal(0, 3, 48)
    screen = cgp.fit_many(dose, signal, np.repeat(["full", "part"], 24), progress_bar=False)
    with pytest.warns(cgp.DataWarning, match="1 of 2 groups"):
        notes = screen.table("effective_dose")["note"]
    assert notes["full"] == ""
    assert "not reached" in notes["part"]


@pytest.mark.slow
def test_each_level_has_its_own_doses():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"agent": np.repeat(["weak", "strong"], 32), "dose": np.tile(np.repeat(SCREEN, 4), 2)}
    )
    frame["y"] = 2 / (1 + (frame["dose"] / 5) ** 1.5) + rng.normal(0, 0.1, 64)
    frame.loc[32:, "dose"] /= 50
    fit = briefly(cgp.fit_formula, "y ~ decreasing(dose, by=agent)", frame, num_warmup=200, num_samples=500)
    strong = fit.curve("dose", {"agent": "strong"})
    assert strong.knots[-1] == 2
    low, high = strong.effective_dose().interval(0.99)
    assert 0.06 < low < 0.1 < high < 0.16


@given(st.lists(st.floats(0, 100) | st.sampled_from([np.inf, -np.inf]), min_size=1), st.floats(0.01, 0.99))
def test_draws_with_no_place_count_as_past_the_domain(values, prob):
    quantity = cgp.Quantity("x", np.array([values]), Axis("x"), (0, 100))
    far = np.quantile(np.clip(values, -1e30, 2e30), [1 - prob, 0.5])
    for found, expected in zip((quantity.lower_limit(prob), quantity.median), far, strict=True):
        assert found == pytest.approx(expected) if np.isfinite(found) else not 0 <= expected <= 100
    assert np.isfinite(quantity.mean) == (quantity.share == 1)
    np.testing.assert_array_equal(np.isnan(quantity.draws[0]), np.isinf(values))


def test_a_time_past_the_domain_prints_that_way():
    quantity = cgp.Quantity("x", np.array([[1, 2, np.inf]]), Axis("day", pd.Timestamp("2024-01-01")), (0, 9))
    assert quantity.median == pd.Timestamp("2024-01-03")
    assert quantity.interval()[1] is pd.NaT
    assert "to over 2024-01-10" in repr(quantity)
