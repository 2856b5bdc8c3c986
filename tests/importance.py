"""Weighs exact prior draws by SciPy's likelihood, which shares nothing with the sampler."""

import jax
import numpy as np
from monte_carlo import assert_agree, from_chains, from_weighted
from numpyro.infer import Predictive
from oracle import response_law

from constrained_gp.models.links import IDENTITY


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

    values, log_weights = [], []
    with jax.enable_x64(True), np.errstate(all="ignore"):
        draw = jax.jit(Predictive(problem.model, num_samples=100_000, parallel=True))
        for seed in range(batches):
            sites = draw(jax.random.key(seed), problem.data)
            prior = problem.posterior({name: np.asarray(draws)[None] for name, draws in sites.items()})
            law = prior.law(rows.predictors, rows.sizes())
            logs = (log_likelihood or independent)(law)
            if family.link is not IDENTITY:
                logs -= 1.5 * sum(
                    np.log1p(paths.sites["control_points"].var(-1) / 4) for paths in prior.curves
                )
            values.append(measure(prior)[0])
            log_weights.append(np.nan_to_num(logs[0], nan=-np.inf))
    expected = from_weighted(np.concatenate(values), np.concatenate(log_weights))
    assert_agree(from_chains(measure(fit._posterior)), expected)
