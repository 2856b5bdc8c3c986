"""Fits that need no chain."""

import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import assert_shape
from hypothesis import given
from hypothesis import strategies as st
from importance import assert_matches_importance_sampling
from monte_carlo import assert_agree, from_chains

import constrained_gp as cgp
from constrained_gp.fitting.backends import Restart, library
from constrained_gp.fitting.backends.base import Run
from constrained_gp.fitting.backends.doses import group_of
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.inference.library import search, weights
from constrained_gp.inference.library.particles import Particles
from constrained_gp.inference.library.shares import Shares
from constrained_gp.inference.runtime import compiling
from constrained_gp.numerics import spline

pytestmark = pytest.mark.filterwarnings("ignore::constrained_gp.ShapeWarning")

X = np.array([0, 0.1, 0.3, 0.3, 0.5, 0.6, 1, 1])
NOISY = np.array([0.3, -0.6, 0.9, 0.2, 1.6, 0.5, 1.4, 0.6])
COUNTS = np.array([1, 0, 2, 1, 4, 2, 3, 1])
DOSES = np.geomspace(0.01, 100, 8)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("shape", "y", "options", "moves"),
    [
        slow("monotone", NOISY, {"weights": 1 + X}, False),
        ("monotone", NOISY, {"weights": 1 + X}, True),
        slow("increasing", COUNTS, {"family": "binomial", "trials": 4}, True),
        slow("convex", NOISY, {}, False),
        slow("decreasing_convex", NOISY, {"noise": "constant"}, False),
        slow("s_shaped", NOISY, {}, False),
        slow("peak", COUNTS, {"family": "poisson", "exposure": 1 + X}, False),
        slow("unconstrained", COUNTS < 2, {"family": "bernoulli"}, False),
    ],
)
def test_it_matches_importance_sampling(shape, y, options, moves, problems, monkeypatch):
    if moves:
        monkeypatch.setattr(Shares, "ess", lambda _: 20.0)
    options |= {"num_knots": 7, "progress_bar": False}
    fit = cgp.fit(X, y, shape, **options)
    assert not problems
    assert_matches_importance_sampling(fit, pose(X, y, shape, CurveOptions(**options)).problem, batches=5)
    grid = np.linspace(-1, 2, 241)
    assert_shape(shape, grid, fit._paths.at(grid))


@pytest.mark.slow
def test_precise_data_agree_with_the_kernel_on_and_past_the_domain(problems, monkeypatch):
    """Few of the library's entries fit these, so new ones are made."""
    moved, move = [], search.Search._move
    monkeypatch.setattr(search.Search, "_move", lambda *given: moved.append(1) or move(*given))
    x = np.repeat(np.linspace(0, 1, 8), 2)
    y = np.tanh(8 * (x - 0.4)) + 0.2 * np.random.default_rng(0).normal(size=16)
    found = cgp.fit(x, y, progress_bar=False)
    assert moved
    assert not problems
    expected = cgp.fit(x, y, num_samples=4000, progress_bar=False)

    def measure(fit):
        scalars = fit._scalars(extremes=True)
        own = [np.log(scalars[name]) for name in ("sigma", "sigma_greatest", "tau")]
        return from_chains(np.dstack([np.arctan(fit.draws([-0.3, 0, 0.2, 0.36, 0.5, 1, 1.3])), *own]))

    assert_agree(measure(found), measure(expected))


def test_too_few_effective_draws_go_to_the_kernel(monkeypatch):
    monkeypatch.setattr(library, "_MOST_ROUNDS", 0)
    handed = []
    monkeypatch.setattr(Restart, "run", lambda _, given: handed.extend(given) or iter([(0, Run({}))]))
    x = np.tile(np.linspace(0, 1, 8), 5)
    responses = (
        np.resize(NOISY, 41)[1:] + np.sin(np.arange(40)),
        np.tanh(9 * x - 4) + np.sin(np.arange(40)) / 99,
    )
    easy, hard = (pose(x, y, "monotone", CurveOptions()).problem for y in responses)
    runs = dict(library.Weighed(CurveOptions(), Restart(None, None), 2).run([hard, easy]))
    assert handed == [hard]
    assert runs[1].verdict.ess >= 400
    ((_, run),) = library.Weighed(CurveOptions(), None, 1).run([hard])
    assert "effective draws" in str(run.doubts[0])


@given(st.integers(0, 2**32), st.integers(1, 3), st.floats(0.1, 30))
def test_entries_are_picked_in_proportion(seed, num_chunks, spread):
    rng, shares = np.random.default_rng(seed), Shares()
    scores = (spread * rng.normal(size=(num_chunks, 64))).astype("f")
    for chunk in scores:
        shares.add(chunk)
    index, logs = shares.pick(500, rng.random())
    odds = np.exp(scores.ravel().astype(float) - scores.max())
    assert np.abs(np.bincount(index, minlength=scores.size) - 500 * odds / odds.sum()).max() < 1.001
    np.testing.assert_allclose(logs, np.log(odds[index]), atol=1e-4)
    assert shares.ess() == pytest.approx(odds.sum() ** 2 / (odds @ odds), rel=1e-4)


def make_screen(depths, seed=0):
    truth = 100 - np.outer(depths, 1 / (1 + 1 / DOSES))
    y = truth + 6 * np.random.default_rng(seed).normal(size=truth.shape)
    return np.tile(DOSES, len(y)), y, np.arange(len(y)).repeat(len(DOSES)), truth


@pytest.fixture(scope="module")
def screens():
    """One strong compound, one that is merely high and one that is merely noisy, among inactive ones."""
    x, y, group, truth = make_screen(np.r_[90, np.zeros(39)])
    y[1], y[2], truth[1] = y[1] + 200, 100 + 5 * (y[2] - 100), 300
    options = {"num_chains": 1, "progress_bar": False}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* or a warning")
        return [
            cgp.fit_many(x, y.ravel(), group, "decreasing", pool=pool, **options) for pool in (False, True)
        ], truth


def test_pooling_narrows_the_ordinary_groups_and_leaves_the_rare_ones(screens):
    (alone, pooled), truth = screens
    assert pooled.summary()["converged"].all()
    errors = [
        np.std([own[at].predict(DOSES)["mean"] - 100 for at in range(3, 40)]) for own in (alone, pooled)
    ]
    assert errors[1] < 0.75 * errors[0]
    assert np.mean([pooled[at].probability_flat(0.01, 100, 0) for at in range(3, 40)]) > 0.6
    for at in (0, 1):
        band = pooled[at].predict(DOSES, 0.999)
        assert np.all((band["lower"] < truth[at]) & (truth[at] < band["upper"]))
    assert pooled[0].change().probability(below=-60) > 0.99
    noises = pooled.table(lambda fit: np.median(fit._scalars()["sigma"]))["value"]
    assert noises[2] > 2 * noises[3:].median() == pytest.approx(12, rel=0.15)


def test_a_screen_is_saved_small_and_whole(screens, tmp_path):
    pooled = screens[0][1]
    pooled.save(tmp_path / "screen.nc")
    assert (tmp_path / "screen.nc").stat().st_size < len(pooled) * 1000 * 8 * 150 / 3
    for label, fit in cgp.load(tmp_path / "screen.nc").items():
        assert fit.predict([0, 1, 300], kind="observation").equals(
            pooled[label].predict([0, 1, 300], kind="observation")
        )


def test_without_a_pool_groups_share_nothing_and_may_differ_in_doses():
    x, y, group, _ = make_screen([40, 0, 30])
    kept, x = np.arange(24) != 11, x * (1 + group)
    options = {"num_chains": 1, "progress_bar": False}
    many = cgp.fit_many(x[kept], y.ravel()[kept], group[kept], **options)
    alone = cgp.fit(x[kept & (group == 1)], y.ravel()[kept & (group == 1)], **options)
    np.testing.assert_array_equal(many[1].draws([1, 50]), alone.draws([1, 50]))


@pytest.mark.slow
def test_pooled_counts_are_more_accurate():
    rng, doses = np.random.default_rng(0), np.array([0, 1, 3, 10.0])
    truth = 0.1 + np.outer(0.7 * (np.arange(40) % 2), doses / (3 + doses))
    given = np.tile(doses, 40), rng.binomial(12, truth).ravel(), np.arange(40).repeat(4), "increasing"
    options = {"family": "binomial", "trials": 12, "num_chains": 1, "progress_bar": False}
    fits = (cgp.fit_many(*given, pool=pool, **options) for pool in (False, True))
    alone, pooled = (np.array([fit.predict(doses) for fit in many.values()]).T for many in fits)
    assert np.std(pooled[0] - truth.T) < 0.8 * np.std(alone[0] - truth.T)
    assert np.mean((pooled[1] < truth.T) & (pooled[2] > truth.T)) > 0.9


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"bounds": (0, None)}, "no bounds"),
        ({"family": "student_t"}, "Gaussian"),
        ({"sampler": "nuts"}, "no chains"),
    ],
)
def test_what_cannot_be_pooled_is_refused(options, cause):
    x, y, group, _ = make_screen([40, 0, 30])
    with pytest.raises(ValueError, match=cause):
        cgp.fit_many(x, y.ravel(), group, pool=True, progress_bar=False, **options)


@pytest.mark.slow
def test_groups_shard_over_two_devices():
    x, y, group, _ = make_screen([90, 0, 30])
    found, expected = (
        cgp.fit_many(x, y.ravel(), group, progress_bar=False, devices=own)
        for own in (jax.devices("cpu"), None)
    )
    for label, fit in expected.items():
        assert_agree(*(from_chains(each.draws([0.01, 1, 100])) for each in (found[label], fit)))


def test_its_functions_lower_for_cuda_in_batches(monkeypatch):
    seen, compiled_map = {}, compiling.compiled_map

    def spy(function, devices, shared, item):
        seen[type(function)] = function, shared, item
        return compiled_map(function, devices, shared, item)

    monkeypatch.setattr(compiling, "compiled_map", spy)
    monkeypatch.setattr(Shares, "ess", lambda _: 20.0)
    cgp.fit(X, NOISY, weights=1 + X, num_knots=7, progress_bar=False)
    assert len(seen) == 3
    for function, shared, item in seen.values():
        items = jax.tree.map(lambda own: np.stack([own, own]), item)
        with jax.enable_x64(isinstance(function, weights.Weigh)):
            batched = jax.jit(jax.vmap(function.__call__, (None, 0)))
            assert batched.trace(shared, items).lower(lowering_platforms=("cuda",)).as_text()


MANY_X = np.linspace(0, 1, 40) ** 1.5


@pytest.mark.parametrize(
    ("y", "options"),
    [
        (MANY_X + np.cos(np.arange(40) ** 2), {"noise": "constant"}),
        slow(np.arange(40) ** 2 % 7 < 4 * MANY_X, {"family": "bernoulli"}),
    ],
)
def test_many_distinct_x_match_importance_sampling(y, options, problems):
    options |= {"num_knots": 7, "progress_bar": False}
    fit = cgp.fit(MANY_X, y, "increasing", **options)
    assert not problems
    problem = pose(MANY_X, y, "increasing", CurveOptions(**options)).problem
    assert_matches_importance_sampling(fit, problem, batches=5)


@given(st.integers(0, 2**32), st.integers(33, 200))
def test_sums_by_cell_keep_the_squares_of_a_line(seed, count):
    x, y, weights = np.random.default_rng(seed).uniform(0.1, 1, (3, count))
    problem = pose(x, y, "increasing", CurveOptions(weights=weights, num_knots=12)).problem
    group, (x, y, weights), knots = group_of(problem, 0), problem.rows, problem.knots[0]
    line = 3 * np.append(0, np.cumsum(spline.knot_areas_at(knots))) - 1
    found = group.sums.weight @ (group.sums.y - spline.evaluate(line, group.design)) ** 2
    expected = weights @ (y - spline.evaluate(line, spline.locate(x, knots))) ** 2
    assert found + group.sums.squares.sum() == pytest.approx(expected, rel=1e-3)


def test_no_particle_shapes_its_own_steps():
    normals = np.random.default_rng(0).normal(size=(1024, 5))

    def means():
        walks = Particles(normals, np.arange(1024), 1.0).walks(1, (None, None), np.random.default_rng(0))
        return np.array([walk.reference.mean[0, 0] for walk in walks])

    before, normals[0] = means(), 50
    assert (means() != before).tolist() == [False, True, True, True]


@pytest.mark.slow
def test_a_rough_minority_keeps_its_weight(problems):
    """Engel's data allow both smooth and rough curves. The rough ones fit well only near the full power."""
    x, y = np.loadtxt(Path(__file__).parents[2] / "examples/data/engel.csv", delimiter=",", skiprows=1).T
    options = {"noise": "varying", "num_knots": 64, "progress_bar": False}

    def measure(fit):
        return np.dstack([fit.draws([400, 700, 1200, 2500, 4900]), np.log(fit._scalars()["length_scale"])])

    # Each seed's draws are one batch, so the error does not rest on the library's own account.
    runs = [measure(cgp.fit(x, y, seed=seed, **options)).reshape(-1, 6) for seed in range(12)]
    found = np.array([run[:: len(run) // 2000] for run in runs])
    assert len(problems) < 4
    expected = measure(cgp.fit(x, y, num_samples=6000, **options))
    assert_agree(from_chains(found, 12), from_chains(expected))
