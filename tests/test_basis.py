import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import cumulative_trapezoid
from scipy.interpolate import BSpline

from constrained_gp import basis, spline

BASES = [basis.hat, basis.integrated_hat, basis.twice_integrated_hat]
seeds = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize("num_knots", [2, 3, 11])
def test_bases_are_the_hats_and_their_integrals(num_knots, x64):
    x = np.linspace(0, 1, 10001)
    expected = np.stack([np.interp(x, np.linspace(0, 1, num_knots), row) for row in np.eye(num_knots)], 1)
    for function in BASES:
        np.testing.assert_allclose(function(x, num_knots), expected, atol=1e-7)
        expected = cumulative_trapezoid(expected, x, axis=0, initial=0)


@pytest.mark.parametrize("order", [1, 2])
def test_bases_work_under_jit_vmap_and_grad(order, x64):
    x = jnp.array([0.0, 0.1, 0.25, 0.6, 1.0])
    slopes = jax.jit(jax.vmap(jax.jacrev(lambda at: BASES[order](at, 5))))(x)
    np.testing.assert_allclose(slopes, BASES[order - 1](x, 5), atol=1e-12)


def test_one_knot_is_refused():
    with pytest.raises(ValueError, match="num_knots"):
        basis.hat(0.5, 1)


def test_control_points_give_the_integrated_hat_curve(x64):
    rng = np.random.default_rng(0)
    coef, x = rng.exponential(size=8), np.append(rng.random(50), [0, 1])
    values = spline.evaluate(
        np.append(0, np.cumsum(coef * spline.knot_areas(8))), spline.locate(x, np.linspace(0, 1, 8))
    )
    np.testing.assert_allclose(values, basis.integrated_hat(x, 8) @ coef, atol=1e-12)


@given(seeds, st.integers(2, 12), st.integers(0, 2))
def test_spline_matches_scipy_on_uneven_knots(seed, num_knots, derivative):
    rng = np.random.default_rng(seed)
    knots, points = np.cumsum(0.01 + rng.exponential(size=num_knots)), rng.normal(size=num_knots + 1)
    x = rng.uniform(knots[0], knots[-1], 30)
    design = spline.locate(x, knots, derivative)
    expected = BSpline(np.pad(knots, 2, "edge"), points, 2)(x, derivative)
    np.testing.assert_allclose(spline.evaluate(points, design, derivative), expected, atol=1e-8)
    if not derivative:
        np.testing.assert_allclose(spline.design_matrix(design, num_knots) @ points, expected, atol=1e-8)
