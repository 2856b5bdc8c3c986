import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from monte_carlo import LIMIT
from oracle import lags, matern

from constrained_gp import covariance, embedding, markov


@given(st.floats(0.02, 50), st.floats(0.01, 100))
def test_matern_matches_the_bessel_function(nu, length_scale):
    distance = np.append(0, np.geomspace(1e-4, 30, 40)) * length_scale
    for wide, tolerance in ((True, 1e-9), (False, 3e-5)):
        with jax.enable_x64(wide):
            values = covariance.matern(distance, nu, length_scale)
        np.testing.assert_allclose(values, matern(distance, nu, length_scale), atol=tolerance)


@pytest.mark.parametrize("nu", [0.3, 0.5, 1.0, 2.7])
def test_matern_gradients_match_differences(nu, x64):
    point = np.array([0.4, nu, 0.3])
    gradient = jax.jit(jax.grad(lambda p: covariance.matern(*p)))(point)
    expected = [(matern(*(point + step)) - matern(*(point - step))) / 2e-6 for step in 1e-6 * np.eye(3)]
    np.testing.assert_allclose(gradient, expected, atol=1e-7)


def test_matern_is_one_and_flat_in_nu_at_zero_distance():
    values, slopes = jax.vmap(jax.value_and_grad(lambda nu: covariance.matern(0.0, nu, 0.3)))(
        jnp.array([0.5, 2.0])
    )
    assert values.tolist() == [1, 1]
    assert slopes.tolist() == [0, 0]


def test_matern_refuses_negative_smoothness():
    with pytest.raises(ValueError, match="nu must be positive"):
        covariance.matern(1.0, -1.0, 1.0)


@given(st.floats(-7, 3.5))
def test_recursion_is_the_cholesky_factor_in_float32(log_length_scale):
    recursion = markov.recursion(100, np.exp(log_length_scale))
    factor = np.asarray(recursion.cholesky(), float)
    np.testing.assert_allclose(factor @ factor.T, matern(lags(100), 1.5, np.exp(log_length_scale)), atol=5e-5)


def test_recursion_colours_as_the_dense_factor_does(x64):
    recursion, normals = markov.recursion(40, 0.3), np.random.default_rng(0).normal(size=40)
    field = np.linalg.cholesky(matern(lags(40), 1.5, 0.3)) @ normals
    np.testing.assert_allclose(recursion.colour(normals), field, atol=1e-9)


def test_embedding_grows_with_the_hyperparameters():
    assert embedding.embedding_size(150, (0.75, 0.75), (0.3453, 0.3453)) == 298
    assert embedding.embedding_size(150, (0.5, 1.0), (0.1, 1.0)) == 2384


@pytest.mark.parametrize(("nu", "length_scale"), [*itertools.product((0.5, 1.0), (0.1, 1.0)), (0.8, 0.55)])
def test_fft_draws_have_the_matern_covariance(nu, length_scale):
    size, count = embedding.embedding_size(150, (0.5, 1.0), (0.1, 1.0)), 8000
    keys = jax.random.split(jax.random.key(0), count)
    draws = np.asarray(jax.vmap(lambda key: embedding.draw(key, size, 150, nu, length_scale))(keys), float)
    cov = matern(lags(150), nu, length_scale)
    # Whitening makes the finest scales count as much as the coarsest.
    whitened = np.linalg.solve(np.linalg.cholesky(cov), draws.T)[[0, 1, 2, 40, 75, 148, 149]]
    errors = np.sqrt((1 + np.eye(7)) / count)
    assert np.max(np.abs(whitened @ whitened.T / count - np.eye(7)) / errors) < LIMIT
    assert np.max(np.abs(draws[:, 0] @ draws / count - cov[0]) / np.sqrt((1 + cov[0] ** 2) / count)) < LIMIT


def test_too_small_an_embedding_is_not_clipped():
    assert np.isnan(embedding.draw(jax.random.key(0), 298, 150, 1.0, 1.0)).all()


@pytest.mark.parametrize("length_scale", [0.04, 1.0, 100.0])
def test_the_recursions_parallel_form_gives_the_same_field(length_scale, monkeypatch, x64):
    recursion, innovations = markov.recursion(64, length_scale), np.random.default_rng(0).normal(size=64)
    monkeypatch.setattr(markov, "on_cpu", lambda: True)
    field = recursion.colour(innovations)
    monkeypatch.setattr(markov, "on_cpu", lambda: False)
    np.testing.assert_allclose(recursion.colour(innovations), field, atol=1e-10)


@pytest.mark.parametrize("on_cpu", [True, False])
def test_the_recursion_multiplies_matrices_both_ways(on_cpu, monkeypatch, x64):
    monkeypatch.setattr(markov, "on_cpu", lambda: on_cpu)
    recursion, columns = markov.recursion(30, 0.3), np.random.default_rng(0).normal(size=(30, 4))
    factor = np.linalg.cholesky(matern(lags(30), 1.5, 0.3))
    np.testing.assert_allclose(recursion.colour(columns), factor @ columns, atol=1e-9)
    np.testing.assert_allclose(recursion.pull_back(columns), factor.T @ columns, atol=1e-9)
