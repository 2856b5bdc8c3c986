"""Data on which a fit could be confident and wrong. It must be right, or say why it is not."""

import numpy as np
import pandas as pd
import pytest
from helpers import assert_shape, briefly
from scipy.signal import lfilter
from scipy.special import expit
from scipy.stats import binom

import constrained_gp as cgp
from constrained_gp.fitting.fit_warnings import residuals, trends
from constrained_gp.models.shapes import SHAPES

R = np.random.default_rng
X = np.linspace(0, 10, 100)
SIGMOID = 10 * expit(X - 5) + R(0).normal(0, 0.5, 100)
LOG_DOSES = np.repeat([0, 0.1, 0.3, 1, 3, 10, 30, 100], 2)


def fit_quietly(*data, **options):
    return cgp.fit(*data, progress_bar=False, **options)


def fit_roughly(*data, **options):
    return briefly(cgp.fit, *data, num_warmup=200, num_samples=200, **options)


def holds(band, truth):
    return np.all((band["lower"] <= truth) & (truth <= band["upper"]))


@pytest.mark.slow
def test_knots_follow_rows_that_crowd_at_both_ends():
    z = R(0).normal(0, 2, 2000)
    fit = fit_quietly(expit(6 * z), R(1).binomial(1, expit(z)), family="bernoulli")
    assert holds(fit.predict(expit(6 * np.array([-4, 0, 3])), 0.99), expit([-4, 0, 3]))


@pytest.mark.parametrize("starts", [(0, 1000), (0, 400, 1000)])
def test_each_cluster_gets_its_slope(starts):
    within, cluster = R(0).random(100 * len(starts)), np.repeat(np.arange(len(starts)), 100)
    fit = fit_roughly(
        np.take(starts, cluster) + within, 5 * (within + cluster) + R(1).normal(0, 0.2, len(within))
    )
    for start in starts:
        assert np.diff(fit.predict([start + 0.1, start + 0.9])["mean"]) == pytest.approx(4, abs=0.3)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_direction_is_learnt(sign):
    fit = fit_quietly(LOG_DOSES, sign * (100 / (1 + LOG_DOSES**1.5) + R(0).normal(0, 5, 16)))
    assert holds(fit.predict([0, 100], 0.999), [sign * 100, 0])
    grid = np.linspace(-50, 150, 41)
    assert_shape("decreasing", grid, sign * fit.draws(grid))


@pytest.mark.slow
def test_data_that_show_no_direction_leave_it_open():
    half = R(0).normal(size=20)
    changes = np.diff(fit_quietly(np.arange(40), np.append(half, half[::-1])).draws([0, 39]))[..., 0]
    np.testing.assert_allclose(np.sum(changes > 0, 1) / np.count_nonzero(changes, 1), 0.5, atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(("through", "shape"), [((0, 0), "increasing"), ((0, 10), "decreasing")])
def test_a_known_point_on_a_bound_settles_the_direction(through, shape):
    y = SIGMOID if shape == "increasing" else 10 - SIGMOID
    assert fit_roughly(X, y, bounds=(0, 10), through=through).shape == shape


def test_a_fall_in_log_dose_is_found_in_nearly_every_study():
    rng, shape, truth = R(0), SHAPES["increasing"], 100 / (1 + LOG_DOSES**1.5)
    for _ in range(50):
        y = truth + rng.normal(0, 5, 16)
        flat = np.full(16, y.mean())
        assert "shape='decreasing'" in trends.objection(
            shape, trends.SortedRows(LOG_DOSES, flat, y - flat, np.ones(16))
        )


@pytest.mark.parametrize(("sign", "advice"), [(1, "'peak'"), (-1, "'valley'")])
def test_hormesis_is_not_passed_off_as_monotone(sign, advice):
    y = np.repeat([9, 19, 20, 18, 11, 6, 1], 6) + R(0).normal(0, 3.5, 42)
    with pytest.warns(cgp.ShapeWarning, match=advice):
        fit_roughly(np.repeat([0, 0.1, 0.3, 1, 3, 10, 30], 6), sign * y)


@pytest.mark.slow
def test_whatever_check_shape_rejects_gets_a_warning():
    with pytest.warns(cgp.ShapeWarning, match="one side of the curve"):
        fit = fit_roughly(X, SIGMOID, bounds=(None, 6), noise="constant", weights=np.full(100, 2))
    assert fit.check_shape().contradicted


@pytest.mark.slow
@pytest.mark.parametrize("load", [0.3, 0.03])
def test_the_slopes_of_columns_that_nearly_repeat_are_not_shrunk(load):
    rng = R(0)
    frame = pd.DataFrame({"x": rng.random(200), "gross": rng.normal(50, 10, 200)})
    frame["tare"] = frame["gross"] - rng.normal(5, load, 200)
    frame["y"] = frame["x"] + frame["gross"] - frame["tare"] + rng.normal(0, load, 200)
    slopes = cgp.fit_formula("y ~ increasing(x) + gross + tare", frame, progress_bar=False).coefficients(0.99)
    assert holds(slopes, [1, -1])


@pytest.mark.parametrize("change", ["half the limit", "zero", "capped"])
def test_tied_readings_do_not_collapse_the_noise(change):
    dose = np.repeat([0, 0.3, 1, 3, 10, 30, 100], 4)
    y = 100 / (1 + dose / 3) + R(0).normal(0, 4, 28)
    y = np.where(y < 15, {"half the limit": 7.5, "zero": 0, "capped": 15}[change], y)
    band = fit_roughly(dose, -y if change == "capped" else y).predict([100]).iloc[0]
    # Four to eight readings with a noise of 4 give a width of 5.5 to 7.8.
    assert 3 < band["upper"] - band["lower"] < 10


def test_rounding_sets_a_floor_on_the_noise():
    fit = fit_roughly(np.repeat(np.arange(6), 5), np.repeat([0, 0, 1, 2, 3, 3], 5))
    assert fit.summary().loc["sigma", "lower"] >= 12**-0.5 - 1e-9


@pytest.mark.parametrize(
    ("rows", "value"), [([0], -999), ([99], 10 * SIGMOID[99]), ([40], 500), ([3, 60], -999)], ids=str
)
def test_a_row_that_carries_the_change_is_named(rows, value):
    y = pd.Series(SIGMOID, [f"well{at}" for at in range(100)])
    y.iloc[rows] = value
    with pytest.warns(cgp.DataWarning, match=".*".join(f"row well{row} " for row in rows)):
        fit_roughly(X, y)


@pytest.mark.parametrize("y", [np.exp(np.arange(8.0)), 1 / np.linspace(0.1, 5, 12), np.arange(9.0) ** 5])
def test_a_steep_end_is_no_blunder(y):
    assert not len(residuals.strays(np.arange(len(y)), y, np.zeros(len(y))))


@pytest.mark.slow
def test_overdispersion_names_the_family_to_use():
    counts = R(0).poisson(np.exp(0.5 + X / 5))
    fit_roughly(X, counts, family="poisson")
    for spoilt in (
        counts * (R(1).random(100) > 0.4),
        R(1).poisson(np.exp(0.5 + X / 5) * R(2).gamma(2, 0.5, 100)),
    ):
        with pytest.warns(cgp.DataWarning, match="overdispersion.*negative_binomial"):
            fit_roughly(X, spoilt, family="poisson")
    with pytest.warns(cgp.DataWarning, match="overdispersion.*random intercept"):
        fit_roughly(X, R(0).binomial(20, expit(X - 5 + R(1).normal(size=100))), family="binomial", trials=20)


@pytest.mark.parametrize(("correlation", "shuffled"), [(0.5, False), (0.8, False), (0.8, True)])
def test_dependent_rows_are_noticed(correlation, shuffled):
    x = R(0).permutation(300) if shuffled else np.arange(300)
    with pytest.warns(cgp.DataWarning, match="dependent: along " + ("the order" if shuffled else "'x'")):
        fit_roughly(x, x / 10 + lfilter([1], [1, -correlation], R(1).normal(size=300)), noise="varying")


def test_replicates_that_share_an_error_are_noticed():
    with pytest.warns(UserWarning, match="same 'x' are dependent"):
        fit_roughly(np.repeat(X, 3), np.repeat(SIGMOID, 3) + R(1).normal(0, 0.1, 300))


def test_copied_rows_do_not_narrow_the_band():
    once, thrice = (fit_quietly(np.repeat(X, count), np.repeat(SIGMOID, count)).draws(X) for count in (1, 3))
    assert thrice.std((0, 1)).mean() == pytest.approx(once.std((0, 1)).mean(), rel=0.15)


def test_rows_sorted_by_their_response_are_not_dependent():
    dose = np.repeat(np.arange(10), 20)
    y = dose + R(0).normal(0, 2, 200)
    for order in (np.argsort(y), np.lexsort((y, dose))):
        assert fit_roughly(dose[order], y[order]).predict([9])["mean"][0] == pytest.approx(9, abs=1.5)


@pytest.mark.parametrize("count", [8, 30, 300])
def test_sound_noise_seldom_fails_a_check(count):
    """A flat curve is the worst case: it is on the edge of every shape."""
    rng, repeats, failed = R(count), 600, 0
    for _ in range(repeats):
        x = np.sort(rng.integers(0, count, count)).astype(float)
        spread = np.exp(rng.normal(0, 0.5) * x / count)
        scores, zeros = rng.normal(size=count), np.zeros(count)
        failed += bool(
            trends.objection(SHAPES["increasing"], trends.SortedRows(x, zeros, spread * scores, zeros + 1))
            or len(residuals.strays(x, spread * scores, zeros))
            or residuals.serial_correlation(scores, 0.15)
            or residuals.share_an_error(scores, np.unique(x, return_index=True)[1])
            or residuals.overdispersion(rng.poisson(spread) - spread, spread)
        )
    assert failed <= binom.ppf(0.99, repeats, 0.01)


@pytest.mark.parametrize(
    "respond",
    [
        lambda rng, x: rng.poisson(np.exp(-1 + 0.8 * x)),
        lambda rng, x: rng.poisson(np.exp(1.5 + 0.3 * x)),
        lambda rng, x: np.maximum(0.6 * x + rng.normal(size=200), -1.2),
    ],
    ids=["rare counts", "counts", "a floor"],
)
@pytest.mark.filterwarnings("ignore:The errors are skewed")
def test_ties_do_not_hide_a_column(respond):
    design = R(0).normal(size=(200, 20))
    fit = briefly(cgp.fit_sparse, design, respond(R(1), design[:, 0]), num_warmup=200, num_samples=200)
    assert fit.coefficients()["inclusion"][0] > 0.95


def test_a_sparse_fit_names_a_wild_cell_and_a_skew():
    def fit(design, y):
        return briefly(
            cgp.fit_sparse, pd.DataFrame(design).add_prefix("c"), y, num_warmup=200, num_samples=200
        )

    design, rng = R(0).normal(size=(200, 20)), R(1)
    y = design[:, 0] + rng.normal(size=200)
    for rows, value in (([7], -999), ([7, 90], 9999)):
        spoilt = design.copy()
        spoilt[rows, 0] = value
        with pytest.warns(cgp.DataWarning, match=f"'c0' of X holds {value} in row 7"):
            fit(spoilt, y)
    fit(np.roll(spoilt, 1, 1) * (np.arange(20) == 1) + design, y)  # a wild cell that hides nothing
    for sign, side in ((1, "right"), (-1, "left")):
        with pytest.warns(cgp.DataWarning, match=f"skewed to the {side}"):
            fit(design, design[:, 0] + sign * rng.exponential(size=200))
