"""Curves through several known points."""

import jax
import numpy as np
import pytest
from helpers import assert_shape, briefly
from hypothesis import given
from hypothesis import strategies as st
from numpyro import handlers

import constrained_gp as cgp
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.numerics import spline

X = np.linspace(0.02, 0.98, 40)
GRID = np.linspace(0, 1, 201)


@pytest.mark.parametrize(
    ("shape", "count"),
    [("monotone", 4), ("unconstrained", 4), ("convex", 2), ("decreasing_concave", 2), ("s_shaped", 2)],
)
def test_every_draw_meets_the_points_and_keeps_its_shape(shape, count, x64):
    @jax.jit(static_argnums=0)
    def draw(model, key, data):
        return handlers.seed(model.declare, key)(data)["control_points"]

    @given(st.integers(0, 2**32 - 1))
    def check(seed):
        rng = np.random.default_rng(seed)
        x = np.sort(rng.choice(6, count, False) + rng.random(count) / 3) / 5.4
        # Some spans are flat.
        y = -np.cumsum(rng.random(count) * (rng.random(count) < 0.8) + [0, 0.01, 0, 0][:count])
        options = CurveOptions(through=np.c_[x, y][::-1], domain=(0, 1), num_knots=30, noise="constant")
        problem = pose(X, -X, shape, options).problem
        points, posterior = (
            np.asarray(draw(problem.model, jax.random.key(seed), problem.data)),
            problem.posterior({}),
        )
        found, values = (spline.evaluate(points, spline.locate(at, problem.knots[0])) for at in (x, GRID))
        np.testing.assert_allclose(posterior.restore(found), y, atol=1e-7)
        assert_shape(shape.replace("monotone", "decreasing"), GRID, values)

    check()


@pytest.mark.slow
def test_a_distribution_function_is_fitted_between_its_two_ends():
    y = X**3 + np.random.default_rng(0).normal(0, 0.05, 40)
    fit = cgp.fit(X, y, through=[(0, 0), (1, 1)], bounds=(0, 1), progress_bar=False)
    draws = fit.draws([-1, 0, 1, 2])
    np.testing.assert_allclose(draws, np.broadcast_to([0, 0, 1, 1], draws.shape), atol=1e-9)
    assert np.abs(fit.predict(GRID)["mean"] - GRID**3).max() < 0.06


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ("increasing", {"through": [(0, 1), (1, 0)]}, "contradict shape"),
        ("monotone", {"through": [(0, 0), (0.5, 1), (1, 0)]}, "contradict shape"),
        ("convex", {"through": [(0, 0), (0.5, 0), (1, 1)]}, "at most 2"),
        ("peak", {"through": [(0, 0), (1, 0)]}, "at most 1"),
        ("monotone", {"through": [(0, 0), (0, 1)]}, "two heights"),
        ("monotone", {"through": [(0, 0), (0.5, 0.1), (0.5001, 0.2), (1, 1)]}, "too few knots"),
        ("monotone", {"through": [(0, 0), (0.5, 0.5)], "bounds": (0, 1)}, "Open that side"),
        ("monotone", {"through": [(0, 0), (2, 1)], "domain": (0, 1)}, "outside the domain"),
        ("monotone", {"through": [(0, 0), (1,), (2, 1)]}, "a list of them"),
    ],
)
def test_refusals_name_their_cause(shape, options, message):
    with pytest.raises(ValueError, match=message):
        briefly(cgp.fit, X, X, shape, **options)
