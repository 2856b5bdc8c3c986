"""`models.function`: what it promises at every x, alone, in a plate and pooled."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import oracle
import pytest
from helpers import assert_shape
from hypothesis import given
from hypothesis import strategies as st
from monte_carlo import assert_agree, from_weighted
from numpyro import handlers
from numpyro.contrib.control_flow import scan
from numpyro.infer import SVI, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoNormal
from numpyro.infer.util import log_density
from scipy.integrate import cumulative_trapezoid

from constrained_gp import models
from constrained_gp.models.priors import PRIORS
from constrained_gp.models.shapes import SHAPES
from constrained_gp.results.paths import Paths

GRID = np.r_[-1e4, np.linspace(-30, 50, 8001), 1e4]
CASES = [
    ("increasing", (0, 1), "alone"),
    ("decreasing_convex", (0, None), "plate"),
    ("peak", (-2, 3), "pool"),
    ("convex", (0, None), "pool"),
    ("s_shaped", (0, 100), "pool"),
]


def sampled(how, **options):
    if how == "alone":
        return models.function("f", num_knots=9, **options)
    with numpyro.plate("member", 3):
        return models.function("f", num_knots=9, pool=how == "pool", **options)


@functools.cache
def compiled(shape, bounds, how):
    def draw(seed, x):
        with handlers.seed(rng_seed=jax.random.key(seed)):
            f = sampled(how, shape=shape, bounds=bounds, domain=(5, 15), scale=1.0)
        return [method(x[:, None]).T for method in (f, f.slope, f.integral)]

    return jax.jit(draw)


@pytest.mark.parametrize(("shape", "bounds", "how"), CASES)
@given(seed=st.integers(0, 10_000))
def test_shape_bounds_slope_and_integral_hold_on_and_past_the_domain(shape, bounds, how, seed):
    with jax.enable_x64(True):
        values, slopes, areas = map(np.asarray, compiled(shape, bounds, how)(seed, GRID))
    # An S-shaped curve that meets a bound has a second bend there.
    assert_shape(shape, *((GRID[3501:4502], values[:, 3501:4502]) if shape == "s_shaped" else (GRID, values)))
    assert bounds[0] <= values.min() <= values.max() <= (bounds[1] or np.inf)
    for integral, integrand in ((values, slopes), (areas, values)):
        summed = cumulative_trapezoid(integrand[:, 1:-1], GRID[1:-1], initial=0)
        assert np.abs(integral[:, 1:-1] - integral[:, 1:2] - summed).max() <= 0.01 * np.ptp(summed) + 1e-9
    np.testing.assert_allclose(areas[:, 3501], 0, atol=1e-9)


def test_traced_and_known_x_follow_one_rule():
    x = np.array([-1.0, 0.2, 0.9, 3.0])

    def values(x):
        with handlers.seed(rng_seed=3):
            return models.curve("f", x, bounds=(0, 1), num_knots=9)

    known, traced = jax.jit(lambda: values(x))(), jax.jit(values)(x)
    np.testing.assert_allclose(known, traced, atol=1e-6)
    np.testing.assert_allclose(jax.jit(lambda: values(x[1:3]))(), traced[1:3], atol=1e-6)
    assert 0 <= traced.min() <= traced.max() <= 1


def test_a_program_forecasts_as_a_fit_would_from_the_same_draws():
    x, knots = np.array([-0.5, 1.2, 2.0]), np.linspace(0, 1, 64)

    def draw(key):
        with handlers.seed(rng_seed=key):
            f = models.function("f", scale=1.0, intercept=0.0)
        # A fit's cap has a floor from all its draws. This floor is higher, so both get the same cap.
        f = dataclasses.replace(f, sites=f.sites | {"steepest": jnp.maximum(f.sites["steepest"], 100)})
        return f(x) - f(x.clip(0, 1)), f.sites

    changes, sites = jax.jit(jax.vmap(draw))(jax.random.split(jax.random.key(0), 8000))
    sites = {role: np.asarray(draws, float)[None] for role, draws in sites.items()}
    paths = Paths(SHAPES["increasing"], PRIORS["threshold"], knots, (-np.inf, np.inf), sites)
    expected = (paths.at(x) - paths.at(x.clip(0, 1)))[0]
    # Its cells are coarser, so the two laws are close but not equal.
    ours, theirs = (np.quantile(np.abs(each), [0.5, 0.75, 0.95], 0) for each in (changes, expected))
    np.testing.assert_allclose(ours, theirs, rtol=0.25)


def test_members_of_a_plate_are_independent_draws_of_the_prior():
    def model():
        sampled("plate", scale=1.0)

    expected, found = oracle.prior_draws("threshold"), Predictive(model, num_samples=4000)(jax.random.key(0))
    coefs = np.arctan(np.asarray(found["f_coef"], float))
    assert_agree(from_weighted(coefs.reshape(-1, 9)), from_weighted(np.arctan(expected["coef"])))
    assert abs(np.corrcoef(coefs[:, 0].mean(1), coefs[:, 1].mean(1))[0, 1]) < 4.5 / np.sqrt(4000)


def test_members_are_picked_or_broadcast_and_take_their_own_settings():
    x, starts = np.linspace(0, 1, 4), np.array([1.0, 20.0, 300.0])

    @jax.jit
    def run(member):
        with handlers.seed(rng_seed=0), handlers.trace() as trace, numpyro.plate("member", 3, dim=-2):
            sharpness = numpyro.sample("sharpness", dist.LogNormal())
            f = models.function(
                "f", num_knots=5, intercept=starts, sharpness=sharpness, tau=2.0, scale=starts
            )
        assert not {"f_sharpness", "f_amplitude", "f_magnitude", "f_intercept"} & trace.keys()
        return f(x), f(x, member), f(x, np.array([2, 0, 1, 2], np.int8))

    table, traced, known = run(np.array([2, 0, 1, 3]))
    np.testing.assert_allclose(table[:, 0], starts, rtol=1e-5)
    np.testing.assert_allclose(known, table[[2, 0, 1, 2], np.arange(4)], rtol=1e-5)
    np.testing.assert_allclose(traced, [*known[:3], np.nan], rtol=1e-5)


def test_the_default_scale_spans_decades_and_bounds_set_it():
    def model():
        models.function("free", num_knots=9)
        for top in (1, 100):
            models.function(f"to_{top}", num_knots=9, bounds=(0, top))

    draws = Predictive(model, num_samples=4000)(jax.random.key(0))
    free, small, large = (np.ptp(draws[f"{name}_control_points"], 1) for name in ("free", "to_1", "to_100"))
    assert np.quantile(free[free > 0], 0.99) > 1e6 * np.quantile(free[free > 0], 0.01)
    assert np.median(large) > 5
    assert_agree(from_weighted(small[:, None]), from_weighted(large[:, None] / 100))


@pytest.mark.slow
def test_svi_needs_no_clipping():
    rng = np.random.default_rng(0)
    x = rng.random(80)
    noise = rng.normal(0, 0.2, 80)

    def model():
        sigma = numpyro.sample("sigma", dist.HalfNormal())
        numpyro.sample("y", dist.Normal(models.curve("f", x), sigma), obs=3 * np.maximum(x - 0.5, 0) + noise)

    guide = AutoNormal(model)
    svi = SVI(model, guide, numpyro.optim.Adam(0.01), Trace_ELBO())

    def sigma(key):
        return guide.median(svi.run(key, 5000, progress_bar=False).params)["sigma"]

    found = jax.lax.map(sigma, jax.random.split(jax.random.key(0), 4))
    np.testing.assert_allclose(found, noise.std(), rtol=0.2)


def in_scan():
    scan(lambda carry, x: (carry, models.curve("f", x, num_knots=3)), 0, jnp.zeros(2))


def in_two_plates():
    with numpyro.plate("a", 2), numpyro.plate("b", 2):
        models.function("f")


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (lambda: jax.vmap(lambda x: models.curve("f", x, num_knots=3))(jnp.zeros((3, 2))), "the same curve"),
        (in_scan, "before the loop"),
        (lambda: models.function("f", bounds=(0, numpyro.sample("top", dist.LogNormal()))), "plain numbers"),
        (in_two_plates, "only one plate"),
        (lambda: models.function("f", pool=True), "inside `numpyro.plate`"),
        (lambda: sampled("alone")(0.5, 1), "no members"),
        (lambda: sampled("plate")(np.zeros(5)), "Give each x its member"),
        (lambda: sampled("plate")(np.zeros(3), [1, 2, 3]), "members 0 to 2"),
        (lambda: sampled("plate")(np.zeros(3), ["a", "b", "c"]), "integers"),
        (lambda: sampled("plate", scale=np.ones(2)), "one for each of the 3"),
        (lambda: sampled("alone", scale=-1), "scale must be positive"),
    ],
)
def test_misuse_is_refused_with_advice(model, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(lambda key: handlers.seed(model, key)(), jax.random.key(0))


def test_a_fit_to_data_far_from_the_default_domain_is_refused():
    def model():
        models.curve("f", np.linspace(0, 30, 20), num_knots=3)

    def density(key):
        trace = handlers.trace(handlers.seed(model, key)).get_trace()
        return log_density(model, (), {}, {name: site["value"] for name, site in trace.items()})[0]

    with pytest.raises(ValueError, match="Pass domain"):
        jax.eval_shape(density, jax.random.key(0))
