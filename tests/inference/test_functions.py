"""The kernel on plates, pooled curves, latent inputs and natural units, in float32."""

import arviz as az
import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from monte_carlo import assert_agree, from_chains, from_weighted
from numpyro.distributions.transforms import biject_to
from numpyro.infer import MCMC, Predictive, init_to_value
from numpyro.infer.util import potential_energy
from random_walk import RandomWalk
from scipy import stats

import constrained_gp as cgp
from constrained_gp import models
from constrained_gp.inference import EllipticalSlice

X = np.linspace(0, 1, 6)
FIELDS = (
    "potential_energy",
    "energy",
    "num_steps",
    "accept_prob",
    "mean_accept_prob",
    "adapt_state.step_size",
)


def saturation(x, y=None):
    f = models.function("f")
    numpyro.deterministic("mean", f(x))
    numpyro.sample("y", dist.Normal(f(x), numpyro.sample("sigma", dist.HalfNormal(3000))), obs=y)


def sales(seed):
    x = np.linspace(0.02, 1, 40)
    return x, 20_000 + 3000 * (1 - np.exp(-3 * x) + np.random.default_rng(seed).normal(0, 0.25, 40))


@pytest.mark.slow
def test_a_program_in_natural_units_from_its_run_to_its_forecast(capsys):
    mcmc = MCMC(EllipticalSlice(saturation), num_warmup=500, num_samples=2000, progress_bar=False)
    mcmc.run(jax.random.key(0), *sales(0), extra_fields=FIELDS)
    draws, curve = mcmc.get_samples(), cgp.from_numpyro(mcmc, "f")
    assert abs(np.median(draws["f_intercept"]) - 20_000) < 1000
    assert 1800 < curve.summary().loc["change", "mean"] < 4000
    assert 500 < np.median(draws["sigma"]) < 900

    mcmc.print_summary()
    printed = capsys.readouterr().out
    assert "f_control_points[64]" in printed
    assert "f_normals" not in printed
    statistics = az.from_numpyro(mcmc).sample_stats
    assert {"lp", "energy", "n_steps", "acceptance_rate", "diverging", "step_size"} <= set(statistics)
    az.plot_energy(az.from_numpyro(mcmc))
    positive = ("sigma", "f_sharpness", "f_amplitude")
    last = {name: draws[name][-1] for name in ("f_magnitude", "f_normals", "f_intercept", "f_beyond")}
    last |= {name: np.log(draws[name][-1]) for name in positive}
    last["f_length_scale"] = biject_to(dist.constraints.interval(0.05, 60)).inv(draws["f_length_scale"][-1])
    expected = jax.jit(lambda: potential_energy(saturation, sales(0), {}, last))()
    assert -statistics["lp"].values[0, -1] == pytest.approx(float(expected), abs=0.02)

    grid = np.array([-0.5, 0.5, 1.0, 1.3, 2.0])
    forecast = Predictive(saturation, draws)(jax.random.key(1), grid)["mean"]
    np.testing.assert_allclose(curve.draws(grid)[0], forecast, rtol=1e-4, atol=1)
    assert np.all(np.diff(forecast) > -0.1)
    assert np.all(np.diff(np.subtract(*np.quantile(forecast, [0.95, 0.05], 0))[2:]) > 0)
    assert 0 < curve.crossing(21_500).median < 0.7
    assert curve.plot().get_ylabel() == "f"
    with pytest.raises(ValueError, match=r"It has \['f'\]"):
        cgp.from_numpyro(mcmc, "g")


@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e4])
def test_every_chain_starts_in_the_best_mode_and_new_data_compile_nothing(unit, starts):
    x, y = sales(0)
    kernel, compilations = starts
    state = kernel.init(
        jax.random.split(jax.random.key(0), 8), 10, None, (x, unit * y, np.full(2, 3000 * unit)), {}
    )
    assert np.all(np.abs(state.z["f_intercept"] / unit - 20_000) < 2500)
    # Chains are scattered about the mode. In the poor one, sigma is over 3,000.
    assert np.median(np.exp(state.z["sigma"][:, 0])) / unit < 1500
    assert len(compilations) == 1


@pytest.fixture(scope="module")
def starts():
    def model(x, y, spread):
        sigma = numpyro.sample("sigma", dist.HalfNormal(spread))
        numpyro.sample("y", dist.Normal(models.curve("f", x), sigma[0]), obs=y)

    kernel = EllipticalSlice(model)
    return kernel, kernel._executables


def test_an_init_strategy_is_followed():
    strategy = init_to_value(values={"sigma": 700.0, "f_intercept": 19_000.0})
    state = EllipticalSlice(saturation, init_strategy=strategy).init(
        jax.random.key(0), 10, None, sales(0), {}
    )
    assert (np.exp(state.z["sigma"]), state.z["f_intercept"]) == pytest.approx((700, 19_000), rel=1e-4)


@pytest.mark.parametrize(
    "options",
    [{"prior": RandomWalk(), "shape": "monotone"}, {"prior": "global_local", "nu": 1, "length_scale": 0.3}],
    ids=["own", "published"],
)
def test_other_priors_take_a_step_in_a_scoped_plate(options):
    def model():
        with numpyro.handlers.scope(prefix="lab"), numpyro.plate("member", 3):
            f = models.function("f", num_knots=5, **options)
        numpyro.sample("y", dist.Normal(f(X[:, None])), obs=X[:, None])

    def step(key):
        kernel = EllipticalSlice(model)
        return kernel.postprocess_fn((), {})(kernel.sample(kernel.init(key, 10, None, (), {}), (), {}).z)

    assert jax.eval_shape(step, jax.random.key(0))["lab/f_control_points"].shape == (3, 6)


def importance(model, y, measure):
    """Weigh exact prior draws by SciPy's likelihood."""
    draws = jax.jit(Predictive(model, num_samples=400_000, parallel=True))(jax.random.key(1))
    logs = stats.norm.logpdf(y, np.asarray(draws["mean"], float), 0.5).reshape(400_000, -1).sum(1)
    return from_weighted(measure(draws), np.nan_to_num(logs, nan=-np.inf))


@pytest.mark.slow
def test_a_large_plate_matches_importance_sampling_of_one_curve_with_vectorized_chains():
    y, options = np.array([0.1, -0.3, 0.2, 0.9, 0.5, 1.2]), {"shape": "monotone", "num_knots": 7}

    def one():
        numpyro.deterministic("mean", models.curve("f", X, intercept=dist.Normal(), **options))

    def plated():
        with numpyro.plate("member", 17):
            f = models.function("f", intercept=dist.Normal(), **options)
        numpyro.sample("y", dist.Normal(f(X[:, None]), 0.5), obs=y[:, None])

    def measure(sites):
        scalars = [np.log(sites["f_length_scale"]), sites["f_magnitude"], np.log(sites["f_sharpness"])]
        return np.concatenate([sites["f_control_points"][..., ::2], np.stack(scalars, -1)], -1)

    mcmc = MCMC(
        EllipticalSlice(plated),
        num_warmup=300,
        num_samples=600,
        num_chains=2,
        chain_method="vectorized",
        progress_bar=False,
    )
    mcmc.run(jax.random.key(0))
    found = np.moveaxis(measure(mcmc.get_samples()), 1, 0)
    assert_agree(from_chains(found, batches=34), importance(one, y, measure))
    assert len(cgp.from_numpyro(mcmc, "f")) == 17


@pytest.mark.slow
def test_pooled_curves_with_a_latent_input_match_importance_sampling():
    y = np.array([[0.0, 0.3], [0.2, 0.9], [1.0, 1.3]])

    def model(y=None):
        x = np.array([0.1, 0.5, 0.9]) + numpyro.sample("offset", dist.Normal(0, 0.2))
        with numpyro.plate("member", 2):
            f = models.function("f", num_knots=7, pool=True, scale=0.5, intercept=dist.Normal(0, 0.5))
        numpyro.sample("y", dist.Normal(numpyro.deterministic("mean", f(x[:, None])), 0.5), obs=y)

    def measure(sites):
        scalars = [sites[name] for name in ("offset", "f_level_spread", "f_rise_spread", "f_shift_spread")]
        curves = [sites["mean"].reshape(-1, 6), sites["f_common_control_points"][:, ::3]]
        return np.arctan(np.hstack([*curves, np.stack(scalars, -1)]))

    mcmc = MCMC(EllipticalSlice(model), num_warmup=500, num_samples=7000, progress_bar=False)
    mcmc.run(jax.random.key(0), y)
    assert_agree(from_chains(measure(draws := mcmc.get_samples())[None]), importance(model, y, measure))
    curves = cgp.from_numpyro(mcmc, "f", family="binomial")
    np.testing.assert_allclose(
        curves.common.draws([0])[0, :, 0], jax.nn.sigmoid(draws["f_common_intercept"]), atol=1e-5
    )
    assert curves[1].difference(curves[0], [0.5])["mean"].item() > 0
    assert len(curves.summary()) == 14
    assert len(curves.plot().lines) == 2


@pytest.mark.slow
def test_pooled_curves_pass_simulation_based_calibration():
    def model(y=None):
        with numpyro.plate("member", 9):
            f = models.function("f", num_knots=7, pool=True, scale=0.5, intercept=dist.Normal())
        numpyro.sample("y", dist.Normal(f(X[:, None]), 0.5), obs=y)

    def measure(sites):
        spreads = [sites[f"f_{kind}_spread"] for kind in ("level", "rise", "shift", "shape")]
        curves = [sites["f_control_points"][..., 0, ::3], sites["f_common_control_points"][..., ::3]]
        return np.concatenate([*curves, np.stack(spreads, -1)], -1)

    @jax.jit
    def posterior(key, y):
        mcmc = MCMC(EllipticalSlice(model), num_warmup=150, num_samples=285, thinning=15, progress_bar=False)
        mcmc.run(key, y)
        return mcmc.get_samples()

    truths = Predictive(model, num_samples=50)(jax.random.key(0))
    found = np.stack([measure(posterior(jax.random.key(at), y)) for at, y in enumerate(truths["y"])])
    ranks = (found < measure(truths)[:, None]).sum(1)
    p_values = stats.chisquare((ranks[..., None] // 4 == np.arange(5)).sum(0), axis=1).pvalue
    assert p_values.min() > 0.001 / len(p_values), p_values
