import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import response_law
from scipy import stats

from constrained_gp.data.predictors import Predictors
from constrained_gp.models import rows
from constrained_gp.models.families import FAMILIES, Law
from constrained_gp.models.sparse.error_law import Mixture
from constrained_gp.numerics import spline

SITES = {
    "df": np.array([[3.5]]),
    "weights": np.array([[[0.7, 0.3]]]),
    "locations": np.array([[[0.0, 2.0]]]),
    "scales": np.array([[[1.0, 0.4]]]),
}


def random_law(rng, count, name):
    size = np.ones(count) if name == "bernoulli" else rng.integers(1, 4, count).astype(float)
    return Law(rng.normal(size=(1, 1, count)), size, rng.normal(-0.5, 0.3, (1, 1, count)), SITES)


@pytest.mark.parametrize("name", FAMILIES)
def test_densities_and_draws_match_scipy(name):
    rng, family = np.random.default_rng(0), FAMILIES[name]
    law = random_law(rng, 20_000, name)
    y = family.draw(rng, law, common=False)
    log_density, cdf = response_law(name, law.eta, law.size, np.exp(law.log_noise), SITES)
    np.testing.assert_allclose(
        family.log_kernel(y, law) + family.log_constant(y, law.size), log_density(y), atol=1e-9
    )
    below = cdf(y if family.size_name == "weights" else y - 1)
    assert stats.kstest((below + rng.random(y.shape) * (cdf(y) - below)).ravel(), "uniform").pvalue > 1e-4
    residual = family.residual(y, law)
    assert abs(residual.mean()) < 4.5 * stats.sem(residual, None)


@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 64, 65, 3000]), st.sampled_from(list(FAMILIES)))
def test_collapsed_rows_give_the_full_likelihood(seed, count, name):
    rng, family = np.random.default_rng(seed), FAMILIES[name]
    x, law = np.sort(rng.random(count).round(1)), random_law(rng, count, name)
    y = np.ceil(family.draw(rng, law, common=False)[0, 0])
    order = np.lexsort((law.size, y, x))
    y, size = y[order], law.size[order]
    few = rows.distinct_rows(rows.Rows(Predictors((x,), (None,)), y, size, np.ones(len(y))), family.additive)
    assert len(few.y) <= (32 if family.additive else 1.5 * count + 32)

    def total(x, y, size, repeats):
        return np.sum(repeats * family.log_kernel(y, Law(np.sin(9 * x), size, x - 1, SITES)))

    assert total(few.predictors.x[0], few.y, few.size, few.num_rows) == pytest.approx(total(x, y, size, 1))


@settings(max_examples=10)
@given(st.integers(0, 2**32 - 1), st.sampled_from([3, 5000]))
def test_cell_statistics_give_the_gaussian_likelihood(seed, count):
    rng = np.random.default_rng(seed)
    design = spline.locate(rng.random(count).round(2), np.linspace(0, 1, 9) ** 2)
    y, weights, points, log_noise = (
        rng.normal(size=count),
        rng.lognormal(size=count),
        rng.normal(size=10),
        rng.normal(size=8),
    )
    law = stats.norm(spline.evaluate(points, design), np.exp(log_noise)[design.cell] / np.sqrt(weights))
    with jax.enable_x64(True):
        found = float(
            rows.cell_statistics(design, y, weights, 9, np.zeros(count, bool)).log_likelihood(
                points, log_noise
            )
        )
    assert found + np.log(weights / (2 * np.pi)).sum() / 2 == pytest.approx(law.logpdf(y).sum(), rel=1e-9)


def test_the_mixtures_score_and_information_match_quadrature():
    mixture, errors = Mixture(*(SITES[name][0, 0] for name in Mixture._fields)), np.linspace(-9, 9, 9001)
    logs, score = mixture.log_density_and_score(errors)
    np.testing.assert_allclose(score[1:-1], -np.gradient(logs, errors)[1:-1], atol=1e-3)
    # It only scales proposals and the normal approximation, so a few nodes an atom are enough.
    assert mixture.information() == pytest.approx(np.trapezoid(np.exp(logs) * score**2, errors), rel=0.1)
