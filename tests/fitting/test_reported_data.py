"""Summaries, known errors, censored readings and ordered categories."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import constrained_gp as cgp
from constrained_gp.data.columns import Axis, Column
from constrained_gp.data.predictors import Predictors
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.models.families import FAMILIES, Law
from constrained_gp.results.observed import Observed

DOSE, MEANS, SD = [0, 25, 50, 75, 100], [6, 8, 13, 25, 30], [4, 4.3, 3.8, 4.4, 3.7]
X = np.linspace(0, 1, 100)


def data_of(x, y, **options):
    return pose(x, y, "monotone", CurveOptions(**options)).problem.data


@given(st.lists(st.integers(1, 30), min_size=3, max_size=8), st.integers(0, 2**32 - 1))
def test_summaries_give_the_program_what_their_rows_would(counts, seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"x": np.repeat(rng.lognormal(size=len(counts)), counts)})
    rows["y"] = rows["x"] + rng.normal(size=len(rows))
    table = rows.groupby("x")["y"].agg(["mean", "std", "sem", "size"]).reset_index()[::-1]
    expected = data_of(rows["x"], rows["y"])
    for spread in ({"sd": table["std"]}, {"se": table["sem"]}):
        found = data_of(table["x"], table["mean"], n=table["size"], **spread)
        for ours, theirs in zip(*(jax.tree.leaves(each) for each in (found, expected)), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-9)


def test_a_study_of_five_means(tmp_path):
    fit = cgp.fit(DOSE, MEANS, sd=SD, n=20, progress_bar=False)
    # The control alone gives 6 +- 1.96 * 4 / sqrt(20).
    assert fit.value(0).interval() == pytest.approx((4.25, 7.75), abs=0.6)
    assert fit.summary().loc["sigma", "mean"] == pytest.approx(np.mean(SD), rel=0.1)
    dose = fit.benchmark_dose(kind="sd")
    assert 25 < dose.lower_limit() < dose.median < 50
    assert len(fit.predict()) == len(fit.plot().containers[0][0].get_xdata()) == 5
    fit.save(tmp_path / "fit.nc")
    assert cgp.load(tmp_path / "fit.nc").to_arviz().constant_data["sd"].values.tolist() == SD


@pytest.mark.slow
def test_known_errors_set_the_band():
    fit = cgp.fit([0, 1, 2, 3], [0, 10, 20, 30], se=[0.1, 1, 0.5, 0.2], progress_bar=False)
    assert (fit.noise, "sigma" in fit.summary().index) == ("known", False)
    assert fit.draws([0, 3]).std((0, 1)) == pytest.approx([0.1, 0.2], rel=0.15)
    with pytest.raises(ValueError, match="noise of one reading"):
        fit.calibrate(5)
    with pytest.warns(cgp.DataWarning, match="times the variance that se gives"):
        briefly(cgp.fit, X, X + np.random.default_rng(0).normal(0, 0.1, 100), se=0.06)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sd": SD}, "sd and n"),
        ({"n": 5}, "sd and n"),
        ({"sd": SD, "se": SD, "n": 5}, "got sd and se and n"),
        ({"sd": SD, "n": 5, "weights": SD}, "got weights"),
        ({"sd": SD, "n": 2.5}, "counts readings"),
        ({"sd": SD, "n": 10**7}, "pass se alone"),
        ({"sd": -1, "n": 5}, "negative"),
        ({"sd": [1, np.nan, 1, 1, 1], "n": 5}, "sd is NaN"),
        ({"sd": SD, "n": 5, "family": "gamma"}, "does not combine with sd"),
        ({"se": 0}, "positive"),
        ({"se": 1, "noise": "varying"}, "fixes the noise"),
        ({"censored": [True, False, False, False, False]}, "For flags"),
        ({"censored": "left"}, "for each row"),
        ({"censored": ["left"] * 3 + ["none"] * 2}, "not censored"),
        ({"censored": ["left"] + ["none"] * 4, "family": "poisson"}, "continuous family"),
        ({"noise": "autocorrelated", "family": "student_t"}, "needs family='gaussian'"),
    ],
)
def test_refusals_name_their_cause(options, message):
    with pytest.raises(ValueError, match=message):
        cgp.fit(DOSE, MEANS, **options)


@given(
    st.floats(1e-9, 0.5), st.sampled_from([-1.0, 1.0]), st.booleans(), st.floats(-3, 0.3), st.floats(1, 200)
)
def test_tail_probabilities_match_scipy(share, side, is_upper, log_noise, df):
    size, mean, noise = 2.0, np.exp(0.3), np.exp(log_noise) / np.sqrt(2)
    laws = {
        "gaussian": stats.norm(0.3, noise),
        "student_t": stats.t(df, 0.3, noise),
        "gamma": stats.gamma(noise**-2, scale=mean * noise**2),
    }
    law = Law(np.array([0.3]), np.array(size), np.array([log_noise]), {"df": np.array(df)})
    for name, exact in laws.items():
        y = exact.isf([share]) if is_upper else exact.ppf([share])
        expected = exact.logsf(y) if side > 0 else exact.logcdf(y)
        assert FAMILIES[name].log_tail(y, law, np.array([side])) == pytest.approx(expected, abs=1e-4), name


def test_the_tails_of_a_learnt_law_are_the_integral_of_its_density():
    sites = {"weights": np.array([0.3, 0.7]), "locations": np.array([0, 2.0]), "scales": np.array([2, 0.3])}
    y, family = np.linspace(-15, 15, 30001), FAMILIES["symmetric"]
    law = Law(0 * y + 1, np.ones(()), np.zeros(()), sites)
    below = np.cumsum(np.exp(family.log_kernel(y, law))) / 1000
    np.testing.assert_allclose(np.exp(family.log_tail(y, law, 0 * y - 1)), below, atol=1e-3)


@pytest.mark.slow
def test_a_censored_curve_goes_on_past_the_limits():
    y = 4 * X + np.random.default_rng(0).normal(0, 0.4, 100)
    sides = np.select([y < 0.8, y > 3.6], ["left", " Right"], "none")
    fit = cgp.fit(X, y.clip(0.8, 3.6), censored=sides, progress_bar=False)
    band = fit.predict([0.05, 0.5, 0.97], prob=0.99)
    assert np.all((band["lower"] < [0.2, 2, 3.88]) & (band["upper"] > [0.2, 2, 3.88]))
    assert fit.value(0.05).probability(below=0.8) > 0.99
    assert not fit.check_shape().contradicted
    assert {"below the limit", "above the limit"} < set(fit.plot().get_legend_handles_labels()[1])
    assert fit.to_arviz().log_likelihood["y"][..., sides != "none"].max() <= 0


def test_a_single_reading_is_its_own_summary():
    observed = Observed(
        Predictors((X[:2],), (None,)), Column(Axis("y"), X[:2]), np.array([1.0, 2]), np.array([0, 2**0.5])
    )
    assert observed.readings().y.values == pytest.approx([0, X[1] - 1, X[1] + 1])


def test_ordered_categories_are_a_predictor(tmp_path):
    levels, codes = ["none", "low", "high", "severe"], np.arange(40) % 4
    grade, y = (
        pd.Categorical.from_codes(codes, levels, ordered=True),
        codes**2 + np.random.default_rng(0).normal(size=40),
    )
    fit, plain = briefly(cgp.fit, grade, y), briefly(cgp.fit, codes, y)
    fit.save(tmp_path / "fit.nc")
    from_polars = briefly(cgp.fit, pl.Series(list(grade), dtype=pl.Enum(levels)), y)
    in_a_screen = briefly(cgp.fit_many, grade, y, by=np.zeros(40))[0]
    for each in (fit, cgp.load(tmp_path / "fit.nc"), from_polars, in_a_screen):
        np.testing.assert_allclose(each.predict(levels), plain.predict([0, 1, 2, 3]))
    assert (fit.crossing(2.5).median, fit.crossing(99).median) == ("high", None)
    assert fit.crossing(2.5).probability(above="low", below="severe") > 0.9
    assert [label.get_text() for label in fit.plot().get_xticklabels()] == levels
    assert list(fit.summary().index[:4]) == [f"curve({level})" for level in levels]
    assert briefly(cgp.fit, grade[codes > 0], y[codes > 0], domain=("none", "severe")).knots[0] == "none"
    with pytest.raises(ValueError, match="'mild', which is not one of"):
        fit.predict(["mild"])
    with pytest.raises(TypeError, match="ordered Categorical"):
        cgp.fit(grade.as_unordered(), y)
    with pytest.raises(TypeError, match="holds ordered categories"):
        cgp.fit(y, grade)


def test_a_log_of_zero_doses_advises_the_dose_itself():
    with pytest.raises(ValueError, match="use 'conc' itself"):
        cgp.fit_formula("y ~ decreasing(log10(conc))", {"conc": DOSE, "y": MEANS})


@pytest.mark.slow
def test_formulas_and_screens_take_summaries_and_censoring():
    frame = pd.DataFrame({"dose": DOSE * 2, "y": MEANS + [2 * mean for mean in MEANS], "sd": SD * 2, "n": 20})
    frame["sex"], frame["side"] = np.repeat(["f", "m"], 5), ["left", "none", "none", "none", "none"] * 2
    fit = briefly(cgp.fit_formula, "y ~ increasing(dose, by=sex)", frame, sd="sd", n="n", num_warmup=200)
    many = briefly(
        cgp.fit_many, frame["dose"], frame["y"], frame["sex"], sd=frame["sd"], n=20, num_warmup=200
    )
    for sex, top in (("f", 30), ("m", 60)):
        for curve in (fit.curve("dose", {"sex": sex}), many[sex]):
            assert curve.value(100).interval() == pytest.approx((top - 1.7, top + 1.7), abs=1.2)
        doses = [
            curve.benchmark_dose(kind="sd").median for curve in (fit.curve("dose", {"sex": sex}), many[sex])
        ]
        assert doses[0] == pytest.approx(doses[1], rel=0.2)
    assert len(fit.plot().axes[0].containers) == 2
    many = briefly(cgp.fit_many, frame["dose"], frame["y"], frame["sex"], censored=frame["side"])
    frame["y"] *= np.random.default_rng(0).gamma(50, 1 / 50, 10)
    fit = briefly(cgp.fit_formula, "y ~ increasing(dose) + sex", frame, censored="side", family="gamma")
    assert many["f"].value(0).median < 6
    assert fit.curve("dose", {"sex": "f"}).value(0).median < 6


@pytest.mark.slow
def test_each_level_of_a_formula_keeps_its_bounds_and_its_known_point(tmp_path):
    frame = pd.DataFrame({"dose": 0.1 + X, "kind": ["a", "b"] * 50})
    rate, grid = np.tile([2, 9], 50), pd.DataFrame({"dose": [0, 0, 0.3, 0.3, 5, 5], "kind": ["a", "b"] * 3})
    frame["y"] = np.exp(-rate * frame["dose"]) + np.random.default_rng(0).normal(0, 0.05, 100)
    limits = {"bounds": (0, 1), "through": (0, 1)}
    fit = briefly(cgp.fit_formula, "y ~ monotone(dose, by=kind)", frame, num_warmup=200, **limits)
    fit.save(tmp_path / "fit.nc")
    draws = fit.draws(grid)
    np.testing.assert_array_equal(cgp.load(tmp_path / "fit.nc").draws(grid), draws)
    np.testing.assert_allclose(draws[..., :2], 1)
    assert draws.min() >= 0
    assert draws[..., 2:4].mean((0, 1)) == pytest.approx(np.exp([-0.6, -2.7]), abs=0.05)
    assert fit.curve("dose", {"kind": "a"}).crossing(0.5).median == pytest.approx(np.log(2) / 2, abs=0.06)
    assert len(fit.plot().axes) == 1
    assert "change(dose[b])" in fit.summary().index
    with pytest.raises(ValueError, match="one shaped term"):
        cgp.fit_formula("y ~ monotone(dose) + kind", frame, **limits)
