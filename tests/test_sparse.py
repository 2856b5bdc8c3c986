import itertools

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st
from monte_carlo import LIMIT, assert_agree, from_chains, from_weighted
from scipy import special, stats

import constrained_gp as cgp
from constrained_gp import design_checks
from constrained_gp.fitting import sparse as fitting
from constrained_gp.inference.sparse import chain, pilot
from constrained_gp.inference.sparse.inputs import Design, padded_inputs
from constrained_gp.inference.sparse.pairs import find_partners
from constrained_gp.models.error_law import Mixture

pytestmark = pytest.mark.xdist_group("sparse_fit")


def make_data(seed=0, signals=(2.0, -1.0, 0.5)):
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(120, 60))
    errors = rng.choice([-2, 2], 120) + 0.4 * rng.normal(size=120)
    return design, 3 + design[:, : len(signals)] @ np.array(signals) + errors


def fit_quietly(*data, **options):
    return cgp.fit_sparse(*data, progress_bar=False, **options)


@pytest.fixture(scope="module")
def fit():
    design, y = make_data()
    return fit_quietly(pd.DataFrame(1000 + 10 * design).add_prefix("g/"), pd.Series(y, name="yield"))


def test_inclusion_matches_full_enumeration():
    rng = np.random.default_rng(1)
    design = rng.normal(size=(20, 5)) + 1.5 * rng.normal(size=(20, 1))
    y = 0.7 * design[:, 0] - 0.6 * design[:, 1] + rng.normal(size=20)
    found = briefly(cgp.fit_sparse, design, y, family="gaussian", num_samples=20_000)

    columns = np.vstack([np.ones(20), stats.zscore(design).T])
    y = found._posterior.scale.standardise(y)
    is_free = np.arange(6) > 0
    start = pilot.search(columns, y, np.zeros(1, int), is_free, find_partners(columns, is_free))
    sigma = np.geomspace(0.07 * start.scale, max(10 * start.scale, start.largest), 80)
    log_prior = stats.norm.logpdf(np.log(sigma / start.scale), 0, 0.3 * np.log(sigma[-1] / start.scale))
    supports, logs = np.array(list(itertools.product([0, 1], repeat=5))), []
    for support in supports:
        # The coefficients are integrated by importance sampling, and sigma by quadrature.
        own = columns[np.append(True, support > 0)]
        best, squares = np.linalg.lstsq(own.T, y)[:2]
        proposal = stats.multivariate_t(best, squares[0] / 15 * np.linalg.inv(own @ own.T), df=6, seed=0)
        values = proposal.rvs(40_000).reshape(40_000, -1)
        total = np.sum((y - values @ own) ** 2, 1)
        log_likelihood = special.logsumexp(
            log_prior - total[:, None] / (2 * sigma**2) - 20 * np.log(sigma), 1
        )
        weights = log_likelihood + stats.laplace.logpdf(values).sum(1) - proposal.logpdf(values)
        logs.append(
            special.logsumexp(weights)
            - 0.05 * support.sum() * np.log(5)
            - np.log(special.comb(5, support.sum()))
        )
    expected = special.softmax(logs) @ supports
    estimate = from_chains((found._posterior.coefficients(np.arange(5)) != 0).astype(float))
    assert 0.1 < expected.min() < expected.max() < 0.95
    assert np.all(np.abs(estimate.value[0] - expected) < LIMIT * np.hypot(estimate.error[0], 0.002))
    assert estimate.error[0].max() < 0.01


def test_geweke(x64):
    """Alternating the sampler with fresh data must leave the prior as it is (Geweke, 2004)."""
    rng, count, ratio = np.random.default_rng(0), 200_000, 0.7
    columns = np.vstack([np.ones(5), stats.zscore(rng.normal(size=(5, 4)) + rng.normal(size=(5, 1))).T])
    is_free = np.arange(5) > 0
    start = pilot.Pilot(np.zeros(1, int), np.zeros(1), 1.0, 1.0)
    design = Design(columns, is_free, ratio, find_partners(columns, is_free))
    inputs = jax.tree.map(jnp.asarray, padded_inputs(design, np.zeros(5), start, 8))

    def alternate(state, key):
        keys, (weights, locations, scales) = jax.random.split(key, 3), state.mixture
        atom = jax.random.categorical(keys[0], jnp.log(weights), shape=inputs.data.y.shape)
        errors = jax.random.rademacher(keys[1], atom.shape) * locations[atom] + scales[
            atom
        ] * jax.random.normal(keys[2], atom.shape)
        y = inputs.data.is_row * (state.values @ inputs.data.columns[state.held] + errors)
        state = chain.step(state, inputs._replace(data=inputs.data._replace(y=y)))
        return state, (state.values @ (state.held[:, None] == jnp.arange(5)), state.mixture)

    first = chain.SparseMethod(3).init(jax.random.key(0), inputs)
    values, mixture = jax.jit(
        lambda: jax.lax.scan(alternate, first, jax.random.split(jax.random.key(1), 60_000))[1]
    )()

    sizes = rng.choice(5, count, p=ratio ** np.arange(5) / np.sum(ratio ** np.arange(5)))
    is_in = np.column_stack([np.ones(count), rng.random((count, 4)).argsort(1) < sizes[:, None]])
    first_break, second = rng.random((2, count))
    weights = np.column_stack([first_break, (1 - first_break) * second, (1 - first_break) * (1 - second)])
    spread = 0.3 * np.log(10)
    locations = stats.truncnorm(0, 5 / 0.6, scale=0.6).rvs((count, 3), rng)
    log_scales = stats.truncnorm(np.log(0.07) / spread, 1 / 0.3, scale=spread).rvs((count, 3), rng)
    prior = Mixture(weights, locations, np.exp(log_scales))

    def measure(values, mixture):
        is_in = np.asarray(values[:, 1:] != 0)
        return np.column_stack([np.arctan(values), is_in, is_in.sum(1), *mixture])

    assert_agree(
        from_chains(measure(values, mixture)[None]),
        from_weighted(measure(is_in * rng.laplace(size=(count, 5)), prior)),
    )


def test_results_are_in_the_users_units(fit):
    design, y = make_data()
    table = fit.coefficients()
    assert list(table.columns) == ["inclusion", "mean", "lower", "upper"]
    assert (
        list(table.index[table["inclusion"] > 0.5])
        == ["g/0", "g/1", "g/2"]
        == list(fit.models()["columns"][0])
    )
    np.testing.assert_allclose(table["mean"][:3], [0.2, -0.1, 0.05], atol=0.018)
    frame = pd.DataFrame(1000 + 10 * design).add_prefix("g/")
    expected = fit.summary().loc["intercept", "mean"] + frame @ table["mean"]
    for data in (
        None,
        frame.iloc[:, ::-1].assign(other="text"),
        frame.to_numpy(),
        pl.DataFrame(frame.to_dict("list")),
    ):
        np.testing.assert_allclose(fit.predict(data)["mean"], expected)
    band = fit.predict(prob=0.9, kind="observation")
    assert np.mean((band["lower"] < y) & (y < band["upper"])) == pytest.approx(0.9, abs=0.08)


def test_the_error_density_has_both_modes(fit):
    density = fit.error_density(np.linspace(-8, 8, 161))["mean"]
    assert np.trapezoid(density, density.index) == pytest.approx(1, abs=0.02)
    assert density.iloc[[60, 100]].min() > 0.35 > 0.02 > density.iloc[80]


def test_the_normal_approximation_is_near_the_posterior(fit):
    table = fit.normal_approximation()
    assert np.all(np.abs(table["mean"] - table["posterior_mean"]) < 0.5 * table["sd"])
    np.testing.assert_allclose(table["sd"], table["posterior_sd"], rtol=0.25)


def test_plot_and_arviz(fit):
    fit.plot().canvas.draw()
    data = fit.to_arviz()
    assert "g/0" in data.posterior["column"]
    assert az.summary(data).shape[0] == len(fit.summary())
    assert float(data.log_likelihood["y"].mean()) == pytest.approx(
        stats.norm(0, 0.4).entropy() * -1 - np.log(2), abs=0.2
    )


def test_constant_duplicate_and_kept_columns():
    design, y = make_data(1)
    design[:, 10], design[:, 11] = 7.0, -design[:, 0]
    found = fit_quietly(design, y, keep=[20])
    assert found.coefficients().loc[[10, 20], "inclusion"].tolist() == [0, 1]
    assert sorted(map(sorted, found.credible_sets()["columns"])) == [[0, 11], [1], [2], [20]]


def test_a_cancelling_pair_and_a_binary_column_are_found():
    rng = np.random.default_rng(2)
    design = rng.normal(size=(120, 60))
    design[:, 40], design[:, 5] = design[:, 3] + 0.15 * rng.normal(size=120), rng.integers(2, size=120)
    y = 8 * (design[:, 3] - design[:, 40]) + 6 * design[:, 5] + rng.normal(size=120)
    assert fit_quietly(design, y).models()["columns"][0] == (3, 5, 40)


def test_a_huge_effect_in_few_rows_is_not_taken_for_outliers():
    design, _ = make_data(4)
    design[:, 7] = np.arange(120) < 25
    found = fit_quietly(design, 100 * design[:, 7] + 0.05 * np.random.default_rng(0).normal(size=120))
    assert found.coefficients()["mean"][7] == pytest.approx(100, abs=0.06)


@pytest.mark.slow
def test_more_signals_than_slots_get_more_slots(monkeypatch):
    # A pilot that finds nothing leaves it to the sampler to notice.
    monkeypatch.setattr(
        pilot, "search", lambda columns, y, fixed, *_: pilot.describe(columns, y, fixed, np.zeros(1))
    )
    design, _ = make_data(3)
    y = design[:, :30] @ np.geomspace(1, 30, 30) + 0.2 * np.random.default_rng(0).normal(size=120)
    found = fit_quietly(design, y)
    assert np.array_equal(found.coefficients()["inclusion"] > 0.5, np.arange(60) < 30)
    assert found.summary().loc["sigma", "mean"] < 0.5


def test_order_and_units_leave_the_draws_as_they_are():
    design, y = make_data()
    expected = briefly(cgp.fit_sparse, design, y).coefficients()
    found = briefly(cgp.fit_sparse, (design[::-1] * 2.0**-200).tolist(), y[::-1] * 2.0**100).coefficients()
    np.testing.assert_array_equal(found["mean"], expected["mean"] * 2.0**300)


def test_a_column_without_a_partner_enters_once():
    design, y = make_data()
    assert briefly(cgp.fit_sparse, design[:, :1], y).models()["columns"].tolist() == [(0,)]


def test_a_response_of_two_values_is_not_taken_for_noise():
    design = make_data()[0][:20, :5]
    with pytest.warns(UserWarning, match="only two values"):
        found = fit_quietly(design, design[:, 2] > 0)
    assert found.coefficients()["inclusion"][2] > 0.9


def test_expected_size_is_the_priors_mean():
    ratio = fitting.size_ratio(50, 4)
    assert np.average(np.arange(51), weights=ratio ** np.arange(51)) == pytest.approx(4)


def test_partners_are_found_among_many_columns():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(6000, 100))
    columns[3000:] = -columns[:3000] + 0.25 * columns[3000:]
    assert np.mean(find_partners(columns, np.ones(6000, bool)).mate[:3000] == np.arange(3000, 6000)) > 0.97


@given(st.integers(0, 2**32 - 1))
def test_design_numbers_match_direct_minimisation(seed):
    design = np.random.default_rng(seed).normal(size=(6, 4))
    angles = np.linspace(0, np.pi, 4001)
    circle = np.stack([np.cos(angles), np.sin(angles)])
    norms = (
        np.array(
            [np.linalg.norm(design[:, pair] @ circle, axis=0) for pair in itertools.combinations(range(4), 2)]
        )
        / 6**0.5
    )
    compatibility = min(np.min(norms * 2**0.5 / np.abs(circle).sum(0)), np.min(np.mean(design**2, 0)) ** 0.5)
    for function, expected in (
        (design_checks.restricted_eigenvalue, norms.min()),
        (design_checks.compatibility_number, compatibility),
    ):
        assert function(design, 2) == (pytest.approx(expected, rel=1e-3),) * 2 + (True,)


@pytest.mark.parametrize(
    "function", [design_checks.restricted_eigenvalue, design_checks.compatibility_number]
)
def test_bounds_on_design_numbers_hold_the_exact_value(function, monkeypatch):
    design = np.random.default_rng(0).normal(size=(300, 12))
    exact = function(design, 4).lower
    monkeypatch.setattr(design_checks, "_MAX_WORK", 0)
    lower, upper, is_exact = function(design, 4)
    assert 0.5 < lower <= exact <= upper + 1e-12 < 1.2 * exact
    assert not is_exact


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            {"X": pd.DataFrame({"a": [1, 2, None, 4], "b": 1})},
            r"X\['a'\] is NaN, missing or infinite in 1 of 4",
        ),
        ({"X": pd.DataFrame({"a": list("1234")})}, r"X\['a'\] must hold real numbers, but holds '1'"),
        ({"X": pd.DataFrame(np.eye(4), index=[3, 2, 1, 0]), "y": pd.Series([1, 2, 3, 4])}, "index"),
        ({"X": [1, 2, 3, 4]}, "must be a table"),
        ({"y": [1, 2, 3]}, "same length"),
        ({"X": np.eye(2), "y": [1, 2]}, "at least 3 rows"),
        ({"keep": ["dose"]}, "no column 'dose'"),
        ({"expected_size": 9}, "expected_size must lie"),
        ({"family": "poisson"}, "Unknown family 'poisson'"),
    ],
)
def test_bad_input_is_refused_by_name(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        cgp.fit_sparse(**{"X": np.eye(4), "y": [1, 2, 3, 5]} | change)
