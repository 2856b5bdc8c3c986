"""Weighs exact prior draws by SciPy's likelihood, which shares nothing with the sampler."""

import jax
import numpy as np
from monte_carlo import assert_agree, from_chains, from_weighted
from numpyro.infer import Predictive
from oracle import response_law
from scipy import stats

from constrained_gp.models.links import IDENTITY

# The tests' data are noisier than most draws of the prior.
NOISE_PROPOSAL = stats.lognorm(1.0, scale=0.6)


def assert_matches_importance_sampling(fit, problem, log_likelihood=None, batches=12):
    family, rows = problem.model.family, problem.observed

    def independent(law):
        return response_law(family.name, law.eta, law.size, np.exp(law.log_noise), law.sites)[0](
            rows.y.values
        ).sum(-1)

    def measure(posterior):
        total = posterior.total(rows.predictors)
        return np.arctan(
            np.concatenate(
                [total, *(draws[..., None] for draws in posterior.noise_parameters().values())], -1
            )
        )

    @jax.jit
    def draw(key, levels, data):
        return Predictive(problem.model, {"noise_level": levels}, parallel=True)(key, data)

    values, log_weights = [], []
    noise_prior = stats.lognorm(1.2, scale=0.15 * (1 + 25 / problem.data.num_rows**2))
    with jax.enable_x64(True), np.errstate(all="ignore"):
        for seed in range(batches):
            levels = NOISE_PROPOSAL.rvs(100_000, random_state=seed)
            sites = draw(jax.random.key(seed), levels, problem.data)
            prior = problem.posterior({name: np.asarray(draws)[None] for name, draws in sites.items()})
            law = prior.law(rows.predictors, rows.sizes())
            logs = (log_likelihood or independent)(law)
            if family.noise_name:
                logs += noise_prior.logpdf(levels) - NOISE_PROPOSAL.logpdf(levels)
            if family.link is not IDENTITY:
                logs -= 1.5 * sum(
                    np.log1p(paths.sites["control_points"].var(-1) / 4) for paths in prior.curves
                )
            values.append(measure(prior)[0])
            log_weights.append(np.nan_to_num(logs[0], nan=-np.inf))
    expected = from_weighted(np.concatenate(values), np.concatenate(log_weights))
    assert_agree(from_chains(measure(fit._posterior)), expected)
