"""Long checks of the program behind `fit`, at full size."""

import jax
import numpy as np
import pytest
from monte_carlo import assert_agree, from_chains
from numpyro.infer import MCMC, NUTS, Predictive
from scipy import stats

import constrained_gp as cgp
from constrained_gp.data.columns import Axis, Column
from constrained_gp.data.predictors import Predictors
from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions
from constrained_gp.inference.runtime import runner
from constrained_gp.inference.runtime.samplers import Method
from constrained_gp.models.links import Scale
from constrained_gp.models.priors import PRIORS
from constrained_gp.numerics import spline
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior

pytestmark = pytest.mark.slow

GRID = np.linspace(0, 1, 9)


@pytest.mark.parametrize(("family", "replicates"), [("gaussian", 200), ("student_t", 80)])
def test_simulation_based_calibration(family, replicates, x64):
    """Parameters drawn from the prior must rank uniformly among posterior draws (Talts and others, 2018)."""
    rng = np.random.default_rng(0)
    x, knots = np.linspace(0, 1, 40), np.linspace(0, 1, PRIORS["threshold"].num_knots)
    model = pose(x, x, "increasing", CurveOptions(family=family)).problem.model
    rows, ones = Predictors((x,), (None,)), np.ones_like(x)
    truths = Predictive(model, num_samples=replicates)(
        jax.random.key(0), model.prepare(rows, x, None, [knots])
    )
    truths = {name: np.asarray(values)[None] for name, values in truths.items() if name != "y"}

    def posterior_of(sites):
        return Posterior(model, Scale(0.0, 1.0), sites, (knots,))

    def measure(sites, y):
        posterior = posterior_of(sites)
        law, curve = posterior.law(rows, ones), posterior.curves[0].at(GRID)
        scalars = posterior.noise_parameters() | posterior.hyperparameters(0)
        scalars = [
            *scalars.values(),
            curve[..., -1] - curve[..., 0],
            posterior.log_likelihood(Observed(rows, Column(Axis("y"), y), ones), np.arange(len(y))).sum(-1),
        ]
        return np.concatenate([curve, law.log_noise[..., ::19], np.stack(scalars, -1)], -1)[0]

    ranks = []
    for index in range(replicates):
        truth = {name: values[:, index : index + 1] for name, values in truths.items()}
        y = posterior_of(truth).observe(rows, ones, index, common=False)[0, 0]
        seeds = rng.integers(2**32, size=(1, 2), dtype=np.uint32)
        chains = runner.start_chains(Method(model), [model.prepare(rows, y, None, [knots])], seeds, 200)
        found, true = measure(chains.run(570, lambda _: None, [0])[0], y)[29::30], measure(truth, y)
        # A flat curve's change is exactly zero, so ties are broken at random.
        ranks.append((found < true).sum(0) + rng.integers((found == true).sum(0) + 1))
    counts = (np.array(ranks)[..., None] // 2 == np.arange(10)).sum(0)
    p_values = stats.chisquare(counts, axis=1).pvalue
    assert p_values.min() > 0.001 / len(p_values), counts


def nuts_draws(problem, num_chains, num_samples, **options):
    @jax.jit
    def chain(key):
        kernel = NUTS(problem.model, target_accept_prob=0.9, **options)
        mcmc = MCMC(kernel, num_warmup=500, num_samples=num_samples, progress_bar=False)
        mcmc.run(key, problem.data)
        return mcmc.get_samples()["control_points"]

    points = np.stack([chain(jax.random.key(seed)) for seed in range(num_chains)])
    return spline.evaluate(points, spline.locate(GRID, problem.knots[0]))


def fit_and_problem(**options):
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, 120)
    y = 4 * np.maximum(x - 0.4, 0) ** 1.5 + 0.4 * rng.normal(size=120)
    y = (y - y.mean()) / y.std()
    fit = cgp.fit(x, y, "increasing", num_samples=3000, progress_bar=False, **options)
    return from_chains(fit.draws(GRID)), pose(x, y, "increasing", CurveOptions(**options)).problem


@pytest.mark.parametrize(
    "options",
    [{"family": "student_t", "num_knots": 16}, {"prior": "global_shrinkage", "num_knots": 30}],
    ids=["student_t", "global_shrinkage"],
)
def test_fit_agrees_with_long_nuts(options, x64):
    found, problem = fit_and_problem(**options)
    assert_agree(found, from_chains(nuts_draws(problem, 1, 4000, dense_mass="prior" in options)))


def test_the_default_fit_agrees_with_many_chains_of_nuts(x64):
    """A chain of NUTS can stick for a long stretch at a sharp curve, and then understates its own error."""
    found, problem = fit_and_problem()
    assert_agree(found, from_chains(nuts_draws(problem, 8, 600), batches=24))


def test_the_papers_model_agrees_with_many_chains_of_nuts(x64):
    """NUTS seldom moves a large step to another knot, so only separate chains show its true error."""
    found, problem = fit_and_problem(prior="global_local", num_knots=150, nu=0.75, length_scale=0.3453)
    assert_agree(found, from_chains(nuts_draws(problem, 12, 1000), batches=12))


def test_fit_runs_nuts_too():
    x = np.linspace(0, 1, 40)
    y = np.sqrt(x) + 0.2 * np.random.default_rng(2).normal(size=40)
    options = {"prior": "global_shrinkage", "num_knots": 9, "nu": 0.75, "length_scale": 0.3}
    fits = [cgp.fit(x, y, sampler=name, progress_bar=False, **options) for name in ("nuts", "elliptical")]
    assert_agree(*(from_chains(fit.draws(GRID)) for fit in fits))
