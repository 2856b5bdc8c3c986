"""The sparse sampler against enumeration and Geweke's test."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st
from monte_carlo import LIMIT, assert_agree, from_chains, from_weighted
from scipy import special, stats

import constrained_gp as cgp
from constrained_gp.inference.sparse import chain, pilot
from constrained_gp.inference.sparse.inputs import Columns, padded_inputs
from constrained_gp.inference.sparse.pairs import find_partners
from constrained_gp.inference.sparse.state import pick
from constrained_gp.models.sparse.error_law import Mixture


@pytest.mark.slow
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
    design = Columns(columns, is_free, ratio, find_partners(columns, is_free))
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


def test_partners_are_found_among_many_columns():
    rng = np.random.default_rng(0)
    columns = rng.normal(size=(6000, 100))
    columns[3000:] = -columns[:3000] + 0.25 * columns[3000:]
    assert np.mean(find_partners(columns, np.ones(6000, bool)).mate[:3000] == np.arange(3000, 6000)) > 0.97


@given(st.integers(0, 2**32), st.sampled_from([5, 96]))
def test_positions_are_picked_by_their_running_total(seed, count):
    rng = np.random.default_rng(seed)
    weights, uniforms = rng.random(count) * (np.arange(count) % 48 < 7), rng.random(20)
    with jax.enable_x64(True):
        found = jax.vmap(pick, (None, 0))(jax.numpy.asarray(weights), uniforms)
    np.testing.assert_array_equal(found, np.cumsum(weights).searchsorted(uniforms * weights.sum()))
