"""Data as people hold it."""

import datetime
import signal
import threading

import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import assert_shape, briefly
from hypothesis import given, settings
from hypothesis import strategies as st

import constrained_gp as cgp
from constrained_gp.data.columns import read_column

X, Y = np.arange(1.0, 7), np.array([0.9, 2.2, 3.8, 7.1, 8.3, 8.4])
GRID = np.linspace(1, 6, 41)
CONTAINERS = [
    list,
    tuple,
    lambda values: values.astype(">i4"),
    lambda values: values.astype(np.uint8)[:, None],
    lambda values: values.astype(np.float32),
    lambda values: pd.Series(values, dtype="Int64"),
    lambda values: pd.Series(values, dtype="Float32").to_frame(),
    lambda values: pd.Series(values, dtype="category"),
    lambda values: pd.Series(values, dtype=object),
    pd.Index,
    pl.Series,
    lambda values: pl.DataFrame({"a": values}),
]


def draws(x=X, y=Y, at=GRID, **options):
    return briefly(cgp.fit, x, y, **options).draws(at)


@given(st.lists(st.integers(0, 200), min_size=1, max_size=5), st.sampled_from(CONTAINERS))
def test_any_container_reads_as_float64(values, container):
    assert read_column(container(np.array(values)), "x").values.tolist() == values


@settings(max_examples=12)
@given(st.permutations(range(8)), st.sampled_from(CONTAINERS), st.sampled_from([2.0**-30, 1, 2.0**40]))
def test_order_container_and_units_leave_the_draws_as_they_are(order, container, unit):
    x, y = np.array([1, 2, 2, 3, 4, 4, 5, 6]), np.array([1, 3, 2, 4, 7, 6, 8, 8])
    np.testing.assert_array_equal(draws(container(x[order]), unit * y[order]), unit * draws(x, y))


def test_booleans_are_zeros_and_ones():
    np.testing.assert_array_equal(draws(y=pd.array(Y > 4, "boolean")), draws(y=1.0 * (Y > 4)))


@pytest.mark.slow
def test_huge_weights_against_the_shape_leave_it_whole():
    y, weights = [0.9, 2.2, 7.1, 3.8, 8.3, 8.4], [1, 1, 1e6, 1e6, 1, 1]
    assert_shape("increasing", GRID, draws(y=y, weights=weights, shape="increasing"))


def test_a_weight_of_zero_drops_its_row_unread():
    np.testing.assert_array_equal(draws([*X, 9, None], [*Y, np.nan, 3], weights=[1] * 6 + [0, 0]), draws())


def test_weights_are_precisions_and_not_repeats():
    np.testing.assert_array_equal(draws(weights=np.full(6, 64)), draws())
    rng = np.random.default_rng(0)
    x, weights = rng.random(400), rng.choice([1.0, 100.0], 400)
    fit = cgp.fit(x, x + rng.normal(size=400) / np.sqrt(weights), weights=weights, progress_bar=False)
    band = fit.predict([0.5, 0.5], prob=0.6827, kind="observation", weights=[1, 100])
    np.testing.assert_allclose((band["upper"] - band["lower"]) / 2, [1, 0.1], rtol=0.25)


def test_the_band_widens_past_a_flat_end():
    x = np.linspace(0, 1, 200)
    fit = cgp.fit(
        x, np.minimum(x, 0.4) + 0.02 * np.random.default_rng(0).normal(size=200), progress_bar=False
    )
    widths = fit.predict([1, 1.3, 2, 5]).eval("upper - lower").to_numpy()
    assert np.all(widths[1:] > 2 * widths[:-1])


@pytest.mark.parametrize(
    "convert",
    [
        lambda days: pd.Timestamp("2020-03-01") + days,
        lambda days: pd.Series(pd.Timestamp("2020-03-27", tz="Europe/Paris") + days),
        lambda days: (pd.Timestamp("1990-01-01") + days).to_numpy().astype("datetime64[s]"),
        lambda days: [datetime.date(2020, 1, 1) + day for day in days.to_pytimedelta()],
        lambda days: pl.Series(
            (pd.Timestamp("2020-03-01") + days).to_numpy().astype("M8[us]")
        ).dt.replace_time_zone("Asia/Tokyo"),
        lambda days: days,
    ],
    ids=["dates", "zoned", "numpy", "date objects", "polars", "durations"],
)
def test_times_as_x(convert):
    times = convert(pd.to_timedelta(X - 1, unit="D"))
    fit, plain = briefly(cgp.fit, times, Y), briefly(cgp.fit, X - 1, Y)
    np.testing.assert_allclose(fit.predict(times, derivative=1), plain.predict(X - 1, derivative=1))
    since = (fit.crossing(5).median - fit.knots[0]) / pd.Timedelta(days=1)
    assert since == pytest.approx(plain.crossing(5).median)
    assert fit.crossing(5).draws.shape == (2, 50)
    assert fit.predict(fit.crossing(5).median)["mean"][0] == pytest.approx(5, abs=1)
    ax = fit.plot()
    ax.figure.canvas.draw()
    assert any(mark in ax.get_xticklabels()[1].get_text() for mark in "-:")
    assert fit.to_arviz().posterior
    with pytest.raises(TypeError, match="holds numbers, but the fit's"):
        fit.predict([1.0])


@pytest.mark.parametrize(
    ("y", "low", "high"), [(np.ones(30), 0.8, 1), (np.zeros(30), 0, 0.2), (np.arange(30) > 14, 0, 1)]
)
@pytest.mark.slow
def test_binary_data_with_no_overlap_give_finite_probabilities(y, low, high):
    fit = cgp.fit(np.arange(30), y, family="bernoulli", progress_bar=False)
    band = fit.predict([0, 7, 22, 29])
    assert low < band["mean"].min() <= band["mean"].max() < high
    assert np.all(np.abs(band["mean"] - y[[0, 7, 22, 29]]) < 0.2)
    assert np.all((band["upper"] - band["lower"]).between(1e-4, 0.6))
    slope = (fit.draws([14.5 + 1e-5]) - fit.draws([14.5 - 1e-5])) / 2e-5
    np.testing.assert_allclose(fit.draws([14.5], 1), slope, atol=1e-6)
    assert set(fit.predict(kind="observation")[["lower", "upper"]].to_numpy().ravel().round()) <= {0, 1}


def test_sorted_replicates_fake_no_trend():
    y = np.sort(np.random.default_rng(0).normal(size=(5, 300))).ravel()
    # A ShapeWarning would fail this test.
    assert np.ptp(briefly(cgp.fit, np.repeat(np.arange(5), 300), y).predict()["mean"]) < 0.3


def test_data_that_turn_get_a_warning():
    x = np.linspace(-1, 1.3, 200)
    with pytest.warns(cgp.ShapeWarning, match="They turn"):
        briefly(cgp.fit, x, x**2 + 0.1 * np.random.default_rng(0).normal(size=200))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"family": "binomial", "y": [0, 1, 2, 9, 3, 3], "trials": 5},
            "cannot be above trials.*first 9 at position 3",
        ),
        ({"family": "binomial", "y": [0, 1, 2, 3, 3, 3], "trials": [5, 0, 5, 5, 5, 5]}, "where trials is 0"),
        ({"family": "binomial", "y": Y / 10, "trials": 5}, "must hold counts.*0.09"),
        ({"family": "binomial"}, "needs trials"),
        ({"family": "binomial", "trials": 9.5}, "whole numbers"),
        ({"family": "bernoulli"}, "must be 0 or 1"),
        ({"family": "poisson", "y": [0, 1, -2, 3, 4, 5]}, "must hold counts.*-2"),
        ({"family": "poisson", "weights": X}, "does not combine with weights. It takes exposure"),
        ({"family": "poisson", "noise": "varying"}, "does not combine with noise"),
        ({"family": "gamma", "y": Y - 1}, "must be positive"),
        ({"family": "gamma", "bounds": (None, -1)}, "contradicts family"),
        ({"family": "gamma", "through": (1, 0)}, "strictly between"),
        ({"trials": 3}, "does not combine with trials"),
        ({"weights": -X}, "weights must be positive"),
        ({"weights": [1, 1, 0, 0, 0, 0]}, "at least 3 rows, got 2"),
        ({"weights": [1, 2]}, "same length"),
        ({"shape": ("increasing", "decreasing")}, "'increasing' and 'decreasing' contradict"),
        ({"shape": ("convex", "concave")}, "'convex' and 'concave' contradict"),
        ({"shape": ("peak", "convex")}, "do not combine"),
        ({"shape": "unconstrained", "prior": "global_local"}, "does not combine with prior='global_local'"),
        ({"bounds": (5, 1)}, "low is 5.0 and high is 1.0"),
        ({"bounds": 5}, "bounds must be"),
        ({"bounds": (0, 5), "through": (2, 7)}, r"through=\(2, 7\) contradicts bounds"),
        ({"through": (0, 0), "domain": (1, 6)}, "outside the domain"),
        ({"x": [1, 2, "3", 4, 5, 6]}, "holds '3'"),
        ({"x": pl.Series([1, None, 3, 4, 5, 6])}, "missing or infinite in 1 of 6"),
        ({"x": pd.to_datetime(["2020-01-01", None] * 3)}, "missing or infinite in 3 of 6"),
        ({"y": pd.date_range("2020", periods=6)}, "y must hold real numbers"),
        ({"x": [], "y": []}, "at least 3 rows, got 0"),
        ({"num_chains": 1024, "num_samples": 10**6}, "over 8 GiB"),
        ({"devices": "gpu"}, "devices must be"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cgp.fit(**{"x": X, "y": Y, "progress_bar": False} | change)


def test_users_text_stays_text():
    name = "<script>$\\frac$ cost</script>"
    fit = briefly(cgp.fit, pd.Series(X, name=name), pd.Series(Y, name=name))
    assert "<script>" not in fit._repr_html_()
    assert "&lt;script&gt;" in fit._repr_html_()
    ax = fit.plot()
    ax.figure.canvas.draw()
    assert ax.get_xlabel() == name


def test_ctrl_c_stops_the_chains(request):
    draws()
    # A test run in the background inherits a SIGINT that is ignored.
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, previous))
    before = threading.active_count()
    timer = threading.Timer(0.5, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        cgp.fit(X, Y, num_samples=30_000, progress_bar=False)
    timer.join()
    assert threading.active_count() <= before
