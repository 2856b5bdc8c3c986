"""`pool=True` in formulas. The program and its kernel are calibrated in inference/test_functions.py."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_shape, briefly
from importance import assert_matches_importance_sampling

import constrained_gp as cgp

FORMULA = "y ~ increasing(x, by=g, pool=True, num_knots=10) + z"
SHIFTS = np.linspace(-0.15, 0.15, 15)


def truth(x, group):
    return 0.03 * (-1) ** group + 1 / (1 + np.exp(-10 * (x - 0.5 - SHIFTS[group])))


@pytest.fixture(scope="module")
def frame():
    rng, group = np.random.default_rng(0), np.arange(15).repeat(8)
    x, z = rng.uniform(size=(2, 120))
    y = truth(x, group) + 0.5 * z + 0.05 * rng.normal(size=120)
    return pd.DataFrame({"x": x, "z": z, "g": [f"a{at:02}" for at in group], "y": y})


@pytest.fixture(scope="module")
def fit(frame):
    return briefly(cgp.fit_formula, FORMULA, frame, num_warmup=200, num_samples=300)


@pytest.mark.slow
def test_groups_differ_in_potency_about_a_common_curve(fit, frame):
    band, expected = fit.predict(), truth(frame["x"], np.arange(15).repeat(8)) + 0.5 * frame["z"]
    assert np.mean((band["lower"] < expected) & (expected < band["upper"])) > 0.85
    assert fit.coefficients().loc["z", "mean"] == pytest.approx(0.5, abs=0.06)
    first, common, last, new = (
        fit.curve("x", {"z": 0} | at, new_group=is_new).crossing(0.5)
        for at, is_new in (({"g": "a00"}, False), ({}, False), ({"g": "a14"}, False), ({}, True))
    )
    assert first.median < common.median < last.median
    assert (last - first).probability(above=0.1) > 0.95
    assert np.ptp(new.interval()) > 2 * np.ptp(common.interval())
    assert fit.summary().loc["sd(x: shift)", "lower"] > 0.1


@pytest.mark.slow
def test_curves_and_predictions_agree_and_keep_the_shape(fit):
    grid = np.linspace(-1, 2, 61)
    rows = pd.DataFrame({"x": grid, "z": 0.2, "g": "a03"})
    for at, random in (({"g": "a03"}, True), ({}, False)):
        draws = fit.curve("x", {"z": 0.2} | at).draws(grid)
        np.testing.assert_allclose(draws, fit.draws(rows, random=random), atol=1e-9)
        assert_shape("increasing", grid, draws)
    assert_shape("increasing", grid, fit.curve("x", new_group=True).draws(grid))
    known, new = (fit.predict(rows.iloc[[30]], kind="observation", random=own) for own in (True, False))
    assert (new["upper"] - new["lower"]).item() > 1.5 * (known["upper"] - known["lower"]).item()
    assert len(fit.plot().axes[0].lines) == 16
    with pytest.raises(ValueError, match="random=False"):
        fit.predict(rows.drop(columns="g"))
    with pytest.raises(ValueError, match="new_group is for"):
        fit.curve("x", {"g": "a03"}, new_group=True)


@pytest.mark.slow
def test_it_is_exact_and_keeps_its_bounds(problems):
    rows = {"x": [0, 0.4, 1, 0.2, 0.7, 1], "g": list("uuuvvv"), "y": [1, 2, 3, 0, 3, 2]}
    options = {"family": "binomial", "trials": 4, "bounds": (0.1, 0.9), "link": "logit", "num_knots": 5}
    formula = "y ~ increasing(x, by=g, pool=True)"
    fit = briefly(cgp.fit_formula, formula, rows, num_warmup=400, num_samples=5000, **options)
    assert_matches_importance_sampling(fit, problems[0], batches=2)
    draws = fit.curve("x", new_group=True).draws([-1, 0, 1, 2])
    assert 0.1 <= draws.min() <= draws.max() <= 0.9


@pytest.mark.parametrize(
    ("formula", "options", "cause"),
    [
        ("y ~ increasing(x, pool=True)", {}, "goes with by"),
        ("y ~ increasing(x, by=g, pool='yes')", {}, "True or False"),
        ("y ~ increasing(x, by=one, pool=True)", {}, "2 to 500 levels"),
        ("y ~ increasing(x, by=g)", {}, "add pool=True"),
        ("y ~ increasing(x, by=g, pool=True)", {"through": [(0.2, 0), (0.8, 1)]}, "only one point"),
    ],
)
def test_bad_input_is_refused(formula, options, cause, frame):
    with pytest.raises(ValueError, match=cause):
        cgp.fit_formula(formula, frame.assign(one="a"), **options)
