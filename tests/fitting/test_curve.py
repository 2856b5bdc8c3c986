import inspect
import os
import subprocess
import sys

import arviz as az
import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import constrained_gp as cgp
from constrained_gp.fitting.backends import base, mcmc
from constrained_gp.inference.diagnostics import ess_and_r_hat

GRID = np.linspace(1, 29, 57)


def truth(dose):
    return 100 + 40 / (1 + np.exp((15 - dose) / 2))


def make_data(rows, seed=0):
    rng = np.random.default_rng(seed)
    dose = rng.uniform(0, 30, rows)
    return pd.Series(dose, name="dose"), pd.Series(
        truth(dose) + 3 * rng.normal(size=rows), name="cost in $ or $k"
    )


def fit_quietly(x, y, **options):
    return cgp.fit(x, y, progress_bar=False, **options)


@pytest.fixture(scope="module")
def fit():
    return fit_quietly(*make_data(200))


def test_default_fit_converges_on_the_truth(fit):
    draws = fit.draws(GRID)
    assert isinstance(draws, np.ndarray)
    assert draws.shape[::2] == (4, len(GRID))
    ess, r_hat = ess_and_r_hat(draws)
    assert ess.min() > 400
    assert r_hat.max() < 1.01
    assert np.max(np.abs(draws.mean((0, 1)) - truth(GRID)) / draws.std((0, 1))) < 4.5
    assert fit.summary().loc["sigma", "mean"] == pytest.approx(3, rel=0.25)


def test_predict_summarises_the_draws_in_the_order_asked(fit):
    x = pd.Series([20.0, 3.0, 20.0, 11.0], index=list("abcd"))
    table, draws = fit.predict(x, prob=0.8), fit.draws(x).reshape(-1, 4)
    assert list(table.columns) == ["mean", "lower", "upper"]
    assert table.index.equals(x.index)
    np.testing.assert_allclose(table.T, [draws.mean(0), *np.quantile(draws, [0.1, 0.9], 0)])
    assert len(fit.predict()) == 200
    assert len(fit.predict(4.0)) == 1


def test_derivatives_are_in_the_users_units(fit):
    for order in (1, 2):
        above, below = (fit.draws(GRID + step, order - 1) for step in (1e-5, -1e-5))
        np.testing.assert_allclose(fit.draws(GRID, order), (above - below) / 2e-5, atol=1e-4)
    assert fit.predict(GRID, derivative=1)["lower"].min() >= 0


def test_observation_band_holds_new_responses(fit):
    x, y = make_data(4000, seed=1)
    band = fit.predict(x, prob=0.9, kind="observation")
    # The noise's size is known to about 5% from 200 rows, and so the coverage to about 0.02.
    assert y.between(band["lower"], band["upper"]).mean() == pytest.approx(0.9, abs=0.07)


def test_shape_holds_and_the_band_widens_past_the_data(fit):
    assert np.all(np.diff(fit.draws(np.linspace(-50, 80, 700))) >= 0)
    widths = fit.predict([30, 35, 60, 0, -5, -30]).eval("upper - lower").to_numpy().reshape(2, 3)
    assert np.all(np.diff(widths) > 0)


def test_seed_fixes_the_result_whatever_the_order_or_container(fit):
    x, y = make_data(200)
    order = np.random.default_rng(0).permutation(200)
    again = fit_quietly(x[order].tolist(), y[order].to_numpy()[:, None])
    np.testing.assert_array_equal(again.draws(GRID), fit.draws(GRID))
    assert not np.array_equal(fit_quietly(x, y, seed=1).draws(GRID)[:, :5], fit.draws(GRID)[:, :5])


@pytest.mark.slow
@settings(max_examples=4)
@given(st.integers(-9, 9), st.integers(-9, 9), st.floats(-1e6, 1e6))
def test_units_do_not_matter(fit, x_power, y_power, offset):
    x, y = make_data(200)
    x_unit, y_unit = 10.0**x_power, 10.0**y_power
    rescaled = fit_quietly((x + offset) * x_unit, (y - offset) * y_unit)
    draws, expected = rescaled.draws((GRID + offset) * x_unit) / y_unit + offset, fit.draws(GRID)
    error = expected.std((0, 1)) * np.sqrt(2 / base.MIN_ESS)
    assert np.max(np.abs(draws.mean((0, 1)) - expected.mean((0, 1))) / error) < 4.5


def test_a_second_fit_compiles_nothing(fit):
    events = []

    def listen(event, duration, **_):
        events.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        fit_quietly(*make_data(333, seed=2), seed=5).predict(GRID)
        assert not [event for event in events if "compile" in event]
        jax.jit(lambda x: x + 1)(1.0)
        assert [event for event in events if "compile" in event]
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)


def test_too_few_draws_warn_and_say_what_to_do(fit):
    with pytest.warns(cgp.ConvergenceWarning, match="num_samples="):
        short = fit_quietly(*make_data(200), num_samples=30, num_chains=3)
    assert short.draws(GRID).shape == (3, 30, len(GRID))


@pytest.mark.slow
def test_chains_sample_on_and_warn_only_at_the_cap(monkeypatch):
    monkeypatch.setitem(mcmc.PLANS, "elliptical", mcmc.Plan("elliptical", 200, 20))
    assert ess_and_r_hat(fit_quietly(*make_data(200), num_warmup=200).draws(GRID))[0].min() > 400
    monkeypatch.setattr(mcmc, "MOST_SAMPLES", 40)
    with pytest.warns(cgp.ConvergenceWarning, match="after 40 draws"):
        fit_quietly(*make_data(200), num_warmup=200)


def test_the_options_are_spelt_out_for_help():
    for function in (cgp.fit, cgp.fit_many, cgp.fit_formula, cgp.fit_sparse):
        for name in inspect.signature(function).parameters:
            assert f"    {name}: " in function.__doc__
        assert inspect.signature(function).parameters["num_chains"].default == 4
    with pytest.raises(TypeError, match="'famly'"):
        cgp.fit([1, 2, 3], [1, 2, 3], famly="poisson")


def test_one_progress_bar_counts_all_chains(capsys):
    cgp.fit(*make_data(200), sampler="elliptical")
    assert capsys.readouterr().err.count(" 0/") == 1


def test_plot_shows_data_mean_and_band(fit):
    ax = fit.plot()
    ax.figure.canvas.draw()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("dose", "cost in $ or $k")
    assert len(ax.collections[1].get_offsets()) == 200
    x, mean = ax.lines[0].get_data()
    np.testing.assert_allclose(mean, fit.predict(x)["mean"])
    assert ax.collections[0].get_paths()[0].vertices[:, 1].max() == fit.predict(x)["upper"].max()


# A row at an end of the domain can have that much influence, in some draws.
@pytest.mark.filterwarnings("ignore:Estimated shape parameter of Pareto")
def test_arviz_reads_the_fit(fit):
    data = fit.to_arviz()
    table = az.summary(data, round_to="none")
    for column in ("mean", "ess_bulk", "r_hat"):
        assert table.loc["change", column] == pytest.approx(fit.summary().loc["change", column], rel=0.02)
    loo = az.loo(data)
    old = az.__version__.startswith("0.")
    expected = stats.norm(truth(make_data(200)[0]), 3).logpdf(make_data(200)[1]).sum()
    assert (loo.elpd_loo if old else loo.elpd) == pytest.approx(expected, abs=15)
    az.plot_trace(data)
    az.plot_ppc(data, num_pp_samples=20) if old else az.plot_ppc_dist(data, num_samples=20)
    assert float(data.posterior_predictive["y"].std()) == pytest.approx(make_data(200)[1].std(), rel=0.05)
    assert not hasattr(fit.to_arviz(pointwise=False), "log_likelihood")


@pytest.mark.parametrize("prior", ["truncated_normal", "global_local"])
def test_published_priors_fit_a_decreasing_curve_on_given_knots(prior):
    x, y = make_data(100)
    knots = [0, 4, 8, 11, 14, 17, 20, 25, 30]
    result = fit_quietly(x, -y, shape="decreasing", prior=prior, knots=knots, nu=0.75, length_scale=0.35)
    assert result.knots.tolist() == knots
    assert np.all(np.diff(result.draws(GRID)) <= 0)
    assert np.sqrt(np.mean((result.predict(GRID)["mean"] + truth(GRID)) ** 2)) < 2


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"y": [1, np.nan, 3, None]}, ValueError, "y is NaN, missing or infinite in 2 of 4 rows"),
        ({"x": [1, 2, np.inf, 4]}, ValueError, "x is NaN, missing or infinite in 1 of 4 rows"),
        ({"y": pd.array([1, pd.NA, 3, 4], "Int64")}, ValueError, "missing"),
        ({"y": np.ma.masked_equal([1, 2, -99, 4], -99)}, ValueError, "missing"),
        ({"y": [1, 2, 3]}, ValueError, "same length, got 4 and 3"),
        ({"x": [2, 2, 2, 2]}, ValueError, "x is constant"),
        ({"x": [1, 2], "y": [1, 2]}, ValueError, "at least 3 rows"),
        ({"x": np.ones((4, 2))}, ValueError, "one column"),
        ({"x": pd.Series(["1", "2", "3", "4"], name="dose")}, TypeError, r"x \('dose'\).*'1'"),
        ({"x": pd.Series([1, 2, 3, 4]), "y": pd.Series([1, 2, 3, 4], [3, 2, 1, 7])}, ValueError, "index"),
        ({"shape": "incrasing"}, ValueError, "Unknown shape 'incrasing'. Choose from 'increasing'"),
        ({"prior": "flat"}, ValueError, "Unknown prior 'flat'"),
        ({"family": "cauchy"}, ValueError, "Unknown family"),
        ({"noise": "loud"}, ValueError, "Unknown noise"),
        ({"sampler": "gibbs"}, ValueError, "Unknown sampler"),
        ({"domain": (2, 4)}, ValueError, "1 values of x lie outside the domain"),
        ({"domain": (4, 1)}, ValueError, "low < high"),
        ({"knots": [1, 3, 2, 4]}, ValueError, "strictly increasing"),
        ({"knots": [1, 2, 3]}, ValueError, "outside the domain"),
        ({"num_knots": 10**6}, ValueError, "num_knots must be a whole number from 2 to 1,000"),
        ({"num_chains": 0}, ValueError, "num_chains"),
        ({"length_scale": -1}, ValueError, "length_scale must be positive"),
        ({"nu": 0.75}, ValueError, "nu is fixed at 1.5"),
    ],
)
def test_bad_input_is_refused_by_name(change, error, message):
    with pytest.raises(error, match=message):
        cgp.fit(**{"x": [1, 2, 3, 4], "y": [1.0, 2.5, 2.7, 4.0], "progress_bar": False} | change)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prob": 95}, "prob"),
        ({"kind": "band"}, "kind"),
        ({"derivative": 3}, "derivative"),
        ({"x": [np.nan]}, "NaN"),
    ],
)
def test_bad_prediction_options_are_refused(fit, options, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(**options)


def test_import_is_light_and_changes_no_jax_setting():
    code = """
import sys, jax, numpyro, optax
before = dict(jax.config.values)
import constrained_gp
assert before == dict(jax.config.values)
assert not {"arviz", "matplotlib", "models", "inference"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", code], check=True, cwd=os.path.dirname(__file__))
