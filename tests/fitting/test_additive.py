import pickle

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_shape, briefly

import constrained_gp as cgp

FORMULA = "coût ~ increasing(dose µg, by=site) + body.mass + `kind/type` + (1 | plate)"


def make_frame(rows=240):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "dose µg": rng.uniform(0, 10, rows),
            "site": rng.choice(["north", "$south$"], rows),
            "body.mass": rng.normal(70, 10, rows),
            "kind/type": rng.choice(["a", "b", "c"], rows),
            "plate": rng.integers(100, 112, rows),
        }
    )
    effects = rng.normal(0, 0.5, 12)
    frame["truth"] = np.where(
        frame["site"] == "north", 0.4 * frame["dose µg"], 1 + 2 * np.tanh(frame["dose µg"] - 5)
    )
    frame["truth"] += 0.05 * frame["body.mass"] - (frame["kind/type"] == "c") + effects[frame["plate"] - 100]
    return frame.assign(coût=frame["truth"] + 0.4 * rng.normal(size=rows))


@pytest.fixture(scope="module")
def fit():
    return cgp.fit_formula(FORMULA, make_frame(), num_knots=16, num_samples=4000, progress_bar=False)


def test_every_kind_of_term_is_recovered(fit):
    frame, table = make_frame(), fit.summary()
    for name, truth in {
        "body.mass": 0.05,
        "kind/type[b]": 0,
        "kind/type[c]": -1,
        "sd(plate)": 0.5,
        "sigma": 0.4,
    }.items():
        assert abs(table.loc[name, "mean"] - truth) < 4.5 * table.loc[name, "sd"] < max(abs(truth), 0.3) * 2
    band = fit.predict(frame[::-1])
    assert band.index.equals(frame.index[::-1])
    assert np.sqrt(np.mean((band["mean"] - frame["truth"]) ** 2)) < 0.2
    np.testing.assert_allclose(fit.predict(), band[::-1])
    assert "plate[111]" in fit.coefficients().index


def test_a_curve_is_a_slice_of_the_predictions(fit):
    grid, held = np.linspace(-5, 15, 41), {"site": "north", "body.mass": 80, "kind/type": "c", "plate": 103}
    curve = fit.curve("dose µg", held)
    np.testing.assert_allclose(
        curve.draws(grid), fit.draws(pd.DataFrame({"dose µg": grid} | held)), atol=1e-9
    )
    assert_shape("increasing", grid, curve.draws(grid))
    south = fit.curve("dose µg", {"site": "$south$"})
    assert south.effective_dose().median == pytest.approx(5, abs=0.4)
    gap = south.difference(fit.curve("dose µg", {"site": "north"}), [2.0])
    assert gap["mean"][0] == pytest.approx(1 + 2 * np.tanh(-3) - 0.8, abs=0.4)
    assert not any(check.contradicted for check in fit.check_shape().values())


def test_a_new_group_widens_the_band_of_an_observation(fit):
    row = make_frame()[:1]
    known = fit.predict(row, kind="observation").eval("upper - lower")[0]
    new = fit.predict(row.drop(columns="plate"), kind="observation", random=False).eval("upper - lower")[0]
    # Variances add. The tolerance allows for Monte Carlo error, and for tails that are not normal.
    spread = fit._posterior.scale.spread * np.sqrt(np.mean(fit._posterior.sites["group0_sd"] ** 2))
    widened = pytest.approx(np.hypot(known, 2 * 1.96 * spread), rel=0.09)
    assert new == widened
    assert known != widened
    assert new > 1.2 * known


def test_order_container_and_dropped_rows_do_not_matter(fit):
    frame = make_frame()
    expected = briefly(cgp.fit_formula, FORMULA, frame, num_knots=16).draws(frame)
    shuffled = pl.DataFrame(frame.sample(frac=1, random_state=0).to_dict("list"))
    np.testing.assert_array_equal(
        briefly(cgp.fit_formula, FORMULA, shuffled, num_knots=16).draws(frame), expected
    )


def test_plots_arviz_and_storage(fit, tmp_path):
    figure = fit.plot()
    figure.canvas.draw()
    assert [ax.get_xlabel() for ax in figure.axes] == ["dose µg", "coefficient", "random intercept"]
    assert az.summary(fit.to_arviz(), var_names=["effect"]).shape[0] == 7
    fit.save(tmp_path / "fit.nc")
    for copy in (cgp.load(tmp_path / "fit.nc"), pickle.loads(pickle.dumps(fit))):
        assert copy.predict(make_frame(), kind="observation").equals(
            fit.predict(make_frame(), kind="observation")
        )
        assert copy._repr_html_() == fit._repr_html_()


def test_new_data_are_checked(fit):
    frame = make_frame()[:2]
    with pytest.raises(ValueError, match="level 'east' of 'site' was not seen"):
        fit.predict(frame.assign(site="east"))
    with pytest.raises(ValueError, match="random=False"):
        fit.predict(frame.drop(columns="plate"))
    with pytest.raises(ValueError, match=r"Unknown column 'body\.mass'"):
        fit.predict(frame.drop(columns="body.mass"))
    with pytest.raises(ValueError, match="a curve for each 'site'"):
        fit.curve("dose µg")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ incrasing(a)", "Unknown function 'incrasing'. Choose from 'increasing'"),
        ("y ~ increasing(aa)", "Unknown column 'aa'"),
        ("y ~ increasing(a, knots=3)", "Unknown option 'knots'"),
        ("y ~ increasing(a, b)", "exactly one column"),
        ("y ~ increasing(decreasing(a))", "'increasing' and 'decreasing' contradict"),
        ("y ~ increasing(a) + concave(a)", "nest them"),
        ("y ~ increasing(a) + a:b", "interactions"),
        ("y ~ increasing(a) - 1", "keep its intercept"),
        ("y ~ a + b", "needs a shaped term"),
        ("increasing(a)", "formula must be text like"),
        ("y ~ increasing(a) + (b | g)", "Cannot read|Unknown"),
        ("y ~ increasing(log(b))", r"log\(b\) is infinite where 'b' is 0"),
        ("y ~ increasing(a) + text", "numbers as text, such as '0'"),
        ("y ~ increasing(a) + gap", "gap is NaN, missing"),
        ("y ~ increasing(a) + one", "'one' is constant"),
        ("y ~ increasing(a, by=b)", "over the limit of 12"),
        ("y ~ increasing(a, num_knots=open('marker', 'w'))", "plain value"),
        ("y ~ increasing(a) + open('marker', 'w')", "Unknown function 'open'"),
        ("y ~ increasing(a) + {open('marker', 'w')}", "Unknown function 'open'"),
    ],
)
def test_bad_formulas_are_refused_and_never_run(formula, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    values = np.arange(20.0)
    frame = {"y": values, "a": values, "b": values, "g": values % 2, "one": values * 0}
    frame |= {"text": [*map(str, range(19)), "n.d."], "gap": ["u", None] * 10}
    with pytest.raises((ValueError, TypeError), match=message):
        cgp.fit_formula(formula, frame)
    assert not list(tmp_path.iterdir())
