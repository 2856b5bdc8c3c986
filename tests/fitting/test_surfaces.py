"""Surfaces, in formulas and in programs."""

import functools

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from helpers import briefly
from hypothesis import given
from hypothesis import strategies as st
from importance import assert_matches_importance_sampling
from monte_carlo import assert_agree, from_chains, from_weighted
from numpyro.infer import MCMC, Predictive
from scipy import stats

import constrained_gp as cgp
from constrained_gp import basis, models
from constrained_gp.data.predictors import Predictors
from constrained_gp.inference import EllipticalSlice
from constrained_gp.inference.runtime import runner
from constrained_gp.models import rows
from constrained_gp.models.families import Gaussian
from constrained_gp.models.links import Scale
from constrained_gp.models.priors import Threshold
from constrained_gp.models.shapes import SHAPES
from constrained_gp.numerics import spline
from constrained_gp.results import references
from constrained_gp.results.paths import Paths
from constrained_gp.results.posterior import Posterior

FALLING, SIGNS = "y ~ decreasing(a) * decreasing(b)", {"increasing": 1, "decreasing": -1, "unconstrained": 0}
DOSES = np.array([0, 0.1, 0.4, 1.6, 6.4, 25.6])
WIDE = np.linspace(-1, 2, 37)
SMALL = {"a": [0, 0, 1, 1, 0.4, 0.7, 0.2], "b": [0, 1, 0, 1, 0.5, 0.2, 0.8], "y": [0, 1, 2, 1, 3, 1, 2]}


def assert_signs(values, signs):
    assert np.isfinite(values).all()
    for axis, sign in zip((-2, -1), signs, strict=True):
        assert np.all(
            sign * np.diff(values, axis=axis) >= -1e-9 * (1 + np.abs(values).max((-2, -1), keepdims=True))
        )


@functools.cache
def prior_draws(shapes, bounds):
    def program():
        numpyro.deterministic(
            "values", models.surface("g", shapes=shapes, num_knots=6, bounds=bounds)(WIDE[:, None], WIDE)
        )

    return jax.jit(Predictive(program, num_samples=50, parallel=True))


@given(
    st.integers(0, 2**31),
    st.sampled_from([(("increasing", "decreasing"), None), (("unconstrained", "increasing"), (0, 1))]),
)
def test_every_draw_has_the_shape_everywhere(seed, case):
    with jax.enable_x64(True):
        values = np.asarray(prior_draws(*case)(jax.random.key(seed))["values"])
    assert_signs(values, [SIGNS[name] for name in case[0]])
    assert case[1] is None or 0 <= values.min() <= values.max() <= 1


@given(st.integers(0, 2**31), st.integers(1, 60))
def test_sums_give_the_likelihood_of_the_rows(seed, count):
    rng = np.random.default_rng(seed)
    (a, b, weights), y, table = rng.uniform(size=(3, count)), rng.normal(size=count), rng.normal(size=(5, 4))
    designs = [spline.locate(x, np.linspace(0, 1, size) ** 2) for x, size in ((a, 4), (b, 3))]
    log_noise = rng.normal(size=(3, 2))
    own = log_noise[designs[0].cell, designs[1].cell]
    down, across = (spline.design_matrix(design, size) for design, size in zip(designs, (4, 3), strict=True))
    means = np.einsum("ri,ij,rj->r", down, table, across)
    for count in ((), (1, 70)):
        np.testing.assert_allclose(
            spline.evaluate_table(table * np.ones((*count, 1, 1)), *designs) - means, 0, atol=1e-12
        )
    with jax.enable_x64(True):
        found = rows.patch_statistics(designs, y, weights, (3, 2), 0 * y).log_likelihood(table, log_noise)
    assert float(found) == pytest.approx(-np.sum(weights * (y - means) ** 2 * np.exp(-2 * own) / 2 + own))


def test_the_tensor_basis_interpolates_a_bilinear_surface():
    a, b = np.random.default_rng(0).uniform(size=(2, 9))
    table = np.outer(1 + np.linspace(0, 1, 4), 2 - np.linspace(0, 1, 3))
    np.testing.assert_allclose((basis.tensor(a, b, (4, 3)) * table).sum((1, 2)), (1 + a) * (2 - b), rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "surface"),
    [
        ("additive", lambda a, b: 2 - a**2 - np.sqrt(b)),
        ("bliss", lambda a, b: 80 * np.exp(-a) / (1 + b)),
        ("loewe", lambda a, b: 1 / (1 + (a + 0.4 * b) ** 2)),
        ("hsa", lambda a, b: np.minimum(1 - a / 2, 1 / (1 + b))),
    ],
)
def test_each_reference_returns_a_surface_that_obeys_it(name, surface):
    inputs = [Paths(SHAPES["decreasing"], Threshold(), np.array([0, 2.0]), (0, 1), {})] * 2
    # Either drug alone reaches the effects of these doses.
    a, b = np.random.default_rng(0).uniform(size=(2, 20)) * [[0.4], [1]]
    reference = references.choose(name, lambda a, b: surface(a, b)[None, None], inputs, Gaussian(), None)
    np.testing.assert_allclose(reference(a, b)[0, 0], surface(a, b), atol=1e-3)


@pytest.fixture(scope="module")
def fit():
    """Two drugs that act independently."""
    a, b = (own.ravel().repeat(2) for own in np.meshgrid(DOSES, DOSES))
    y = np.random.default_rng(0).normal(100 / (1 + a / 2) / (1 + b / 5), 4)
    return briefly(cgp.fit_formula, FALLING, {"a": a, "b": b, "y": y}, num_warmup=300, num_samples=300)


def test_a_drug_pair_gives_its_interactions_and_its_slices(fit):
    surface = fit.surface()
    low, high = surface.interaction("bliss").mean.interval(0.999)
    assert low < 0 < high < low + 10
    assert surface.interaction("hsa").mean.probability(below=0) > 0.99
    assert surface.interaction().predict(25, 25)["lower"].item() > 50
    low, high = surface.slice("a", at=0).crossing(50).interval(0.999)
    assert 1 < low < 2 < high < 4
    assert [len(each.plot().axes) for each in (fit, surface.interaction("loewe"))] == [4, 4]


def test_all_ways_to_predict_agree_and_keep_the_shape_past_the_domain(fit, tmp_path):
    grid, surface = np.array([-9, 0, 0.05, 1, 7, 25.6, 30, 90]), fit.surface()
    a, b = (own.ravel() for own in np.meshgrid(grid, grid, indexing="ij"))
    draws = fit.draws({"a": a, "b": b})
    np.testing.assert_allclose(surface.draws(a, b), draws)
    assert_signs(table := draws.reshape(-1, 8, 8), (-1, -1))
    for at in (3, 7):
        np.testing.assert_allclose(
            surface.slice("b", grid[at]).draws(grid).reshape(-1, 8), table[:, at], atol=1e-9
        )
        np.testing.assert_allclose(
            fit.curve("a", {"b": grid[at]}).draws(grid).reshape(-1, 8), table[..., at], atol=1e-9
        )
    fit.save(tmp_path / "fit.nc")
    assert cgp.load(tmp_path / "fit.nc").predict(kind="observation").equals(fit.predict(kind="observation"))


@pytest.mark.parametrize(
    ("formula", "changes", "options", "cause"),
    [
        ("y ~ convex(a) * increasing(b)", {}, {}, "cannot be 'convex'"),
        ("y ~ increasing(a) * log(y)", {}, {}, "no interactions but"),
        ("y ~ increasing(a) * increasing(b) * increasing(g)", {"g": range(7)}, {}, "two inputs"),
        ("y ~ increasing(a, by=g) * increasing(b)", {"g": list("uuuvvvv")}, {}, "combine with by"),
        (FALLING, {}, {"through": (0, 0)}, "combine with through"),
        (FALLING + " + g", {"g": range(7)}, {"bounds": (0, 5)}, "one shaped term"),
        (FALLING, {"b": [1] * 7}, {}, "b is constant"),
        (FALLING, {"b": 3 - 2 * np.array(SMALL["a"]), "a": SMALL["a"]}, {}, "distinct pairs"),
        (FALLING, {"a": range(7), "b": range(0, 21, 3)}, {}, "one line"),
    ],
)
def test_bad_input_is_refused(formula, changes, options, cause):
    with pytest.raises(ValueError, match=cause):
        cgp.fit_formula(formula, SMALL | {name: list(own) for name, own in changes.items()}, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ increasing(a) * decreasing(b)", {"bounds": (0.5, None), "sampler": "elliptical"}),
        ("event ~ unconstrained(a) * increasing(b) + c", {"family": "bernoulli"}),
    ],
)
def test_a_small_surface_matches_importance_sampling(formula, options, problems):
    frame = pd.DataFrame(SMALL).assign(c=np.sin(np.arange(7)), event=[0, 1, 1, 0, 1, 0, 1])
    fit = briefly(cgp.fit_formula, formula, frame, num_knots=4, num_warmup=400, num_samples=6000, **options)
    assert_matches_importance_sampling(fit, problems[0], batches=6)
    assert fit.draws(frame.assign(a=-5.0, b=9.0)).min() >= options.get("bounds", [0])[0]


@pytest.mark.slow
def test_a_program_under_the_kernel_matches_importance_sampling():
    a, b, y = map(np.array, SMALL.values())

    def program():
        mean = numpyro.deterministic(
            "mean", models.surface("g", num_knots=4, scale=1, level=dist.Normal(1, 1))(a, b)
        )
        numpyro.sample("y", dist.Normal(mean, 1), obs=y)

    means = np.asarray(
        jax.jit(Predictive(program, num_samples=100_000, parallel=True))(jax.random.key(0))["mean"], float
    )
    mcmc = MCMC(EllipticalSlice(program), num_warmup=400, num_samples=10_000, progress_bar=False)
    mcmc.run(jax.random.key(1))
    expected = from_weighted(means, stats.norm(means).logpdf(y).sum(1))
    assert_agree(from_chains(mcmc.get_samples(group_by_chain=True)["mean"]), expected)


@pytest.mark.slow
def test_simulation_based_calibration(problems, x64):
    rng, knots, count = np.random.default_rng(0), [np.linspace(0, 1, 5)] * 2, 100
    a, b = (own.ravel() for own in np.meshgrid(*knots))
    briefly(
        cgp.fit_formula,
        FALLING,
        {"a": a, "b": b, "y": -np.sin(a) - b + np.cos(40 * a * b) / 9},
        num_knots=5,
        num_warmup=200,
        num_samples=4,
    )
    model, method, given = (
        problems[0].model,
        problems[0].method("shallow", 200),
        Predictors((a, b), (None, None)),
    )
    truths = Predictive(model, num_samples=count, parallel=True)(
        jax.random.key(0), model.prepare(given, a, None, knots)
    )
    ranks = []
    for at in range(count):
        truth = Posterior(
            model, Scale(0, 1), {name: np.asarray(own)[None, [at]] for name, own in truths.items()}, knots
        )
        data = model.prepare(given, truth.observe(given, np.ones(25), at, False)[0, 0], None, knots)
        chains = runner.start_chains(method, [data], rng.integers(2**32, size=(1, 2), dtype=np.uint32), 200)
        found = Posterior(model, Scale(0, 1), chains.run(190, lambda _: None, [0])[0], knots)
        drawn, true = (
            np.dstack([own.total(given)[..., ::3], own.sites["log_noise"]])[0] for own in (found, truth)
        )
        ranks.append((drawn[9::10] < true).sum(0))
    p_values = stats.chisquare((np.array(ranks)[..., None] // 4 == np.arange(5)).sum(0), axis=1).pvalue
    assert p_values.min() > 0.001 / len(p_values)
