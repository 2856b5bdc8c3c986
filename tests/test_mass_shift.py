"""The analysis against quadrature, and the counterexamples that the manual lists."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, linalg, special, stats

from constrained_gp import basis, covariance, mass_shift, models

FACTOR = np.linspace(-9, 9, 20_001)


def equicorrelated(size, rho):
    return rho + (1 - rho) * np.eye(size)


def given_factor(size, rho, points=()):
    """The equicorrelated density at `points`, times the chance that all other coordinates are positive."""
    mean, spread = math.sqrt(rho) * FACTOR, math.sqrt(1 - rho)
    own = np.prod([stats.norm.pdf(point, mean, spread) for point in points], 0)
    others = special.ndtr(mean / spread) ** (size - len(points))
    return np.trapezoid(stats.norm.pdf(FACTOR) * own * others, FACTOR)


@pytest.mark.parametrize("points", [[0.0, 0.3, 1.5, 4.0], [[0.1, 0.2], [2.0, 0.5]]])
def test_marginal_densities_match_quadrature(points):
    coordinates = 0 if np.ndim(points) == 1 else (4, -1)
    found = mass_shift.marginal_density(9 * equicorrelated(30, 0.7), 3 * np.array(points), coordinates)
    expected = [given_factor(30, 0.7, np.atleast_1d(point)) / given_factor(30, 0.7) for point in points]
    np.testing.assert_allclose(found * 3 ** np.size(coordinates), expected, rtol=0.02)


def test_density_with_a_mean_and_outside_the_orthant():
    found = mass_shift.marginal_density([[4.0]], [-1, 0.5, 3], loc=1.0)
    np.testing.assert_allclose(found, stats.truncnorm.pdf([-1, 0.5, 3], -0.5, np.inf, 1, 2))


def test_report_matches_quadrature_and_plots():
    report = mass_shift.report(equicorrelated(30, 0.7), delta=0.2)
    expected = integrate.quad(lambda x: given_factor(30, 0.7, [x]), 0, 0.2)[0] / given_factor(30, 0.7)
    assert report.probability == pytest.approx(expected, rel=0.02)
    assert report.baseline == pytest.approx(2 * special.ndtr(0.2) - 1)
    assert f"{report.mass_lost:.0%} of that mass has left" in repr(report)
    grid, density = report.plot().lines[0].get_data()
    assert np.trapezoid(density, grid) == pytest.approx(1, abs=0.02)


def test_report_reads_a_program():
    options = {"num_knots": 30, "nu": 0.75, "length_scale": 0.3}
    report = mass_shift.report(models.truncated_normal, np.linspace(0, 1, 5), **options)
    np.testing.assert_allclose(report.cov, covariance.matern_matrix(**options), atol=1e-5)
    assert report.mass_lost > 0.5
    with pytest.raises(ValueError, match="no normal truncated"):
        mass_shift.report(models.threshold, np.linspace(0, 1, 5))


def test_mass_leaves_as_the_band_widens():
    tapers = [linalg.toeplitz(np.maximum(1 - np.arange(30) / width, 0)) for width in (1, 2, 5, 15)]
    assert np.all(np.diff([mass_shift.corner_probability(cov, 0.2) for cov in tapers]) < 0)
    assert mass_shift.band(tapers[2]) == pytest.approx((5, 0.2, 0.8))


def test_region_and_rate():
    assert mass_shift.in_region_q([0.6, 0.4, 0.6, 0.8], [0.6, 0.4, 0.8, 0.7]).tolist() == [True] + 3 * [False]
    assert mass_shift.decay_rate(100, 0.8, 0.8) == pytest.approx(math.sqrt(math.log(100)) * 100**-0.75)
    assert np.isnan(mass_shift.decay_rate(100, 0.3, 0.9))


@given(seed=st.integers(0, 1000), width=st.integers(1, 12))
def test_posterior_scale_and_its_band(seed, width):
    rng = np.random.default_rng(seed)
    design, cov = rng.normal(size=(20, 12)), equicorrelated(12, rng.random() * 0.99)
    scale = mass_shift.posterior_scale(design, cov, 2.0)
    np.testing.assert_allclose(np.linalg.inv(scale), np.linalg.inv(cov) + design.T @ design / 4, atol=1e-7)
    banded, error = mass_shift.banded_approximation(scale, width)
    assert mass_shift.band(banded).width <= width
    assert error == pytest.approx(np.linalg.norm(scale - banded, 2), abs=1e-12)


def test_centre_stays_inside_its_radius():
    design, cov = np.asarray(basis.hat(np.linspace(0, 1, 200), 12), float), equicorrelated(12, 0.5)
    found = mass_shift.centre_concentration(design, cov, 0.5, prob=0.9)
    noise = np.random.default_rng(0).normal(0, 0.5, (200, 20_000))
    centres = np.linalg.solve(np.linalg.inv(cov) + design.T @ design / 0.25, design.T @ noise / 0.25)
    np.testing.assert_allclose(found.sd, centres.std(1), rtol=0.03)
    assert np.mean(np.abs(centres).max(0) <= found.radius) > 0.9


def test_counterexample_to_lemma_1():
    def probability(rho):
        def density(x):
            return stats.norm.pdf(x) * special.ndtr((rho * x - 1) / math.sqrt(1 - rho**2))

        return integrate.quad(density, 0, 0.1)[0]

    assert (probability(0), probability(0.9)) == pytest.approx((0.0063, 0.00058), rel=0.02)


def test_counterexample_to_lemma_2():
    ratio = 0.1 / 0.9
    twice_log = 2 * ratio * math.log(100)
    assert math.sqrt(twice_log) / (twice_log + 1) * 100**-ratio == pytest.approx(0.300, abs=1e-3)
    assert given_factor(100, 0.9) == pytest.approx(0.204, abs=1e-3)


def test_counterexample_to_proposition_4():
    found = mass_shift.centre_concentration(10 * np.eye(100), 1e6 * np.eye(100))
    outside = 1 - np.prod(1 - 2 * special.ndtr(-found.paper_radius / found.sd))
    assert outside == pytest.approx(0.0018, rel=0.03)


def test_no_long_band_lies_in_region_q():
    assert np.linalg.eigvalsh(linalg.toeplitz(np.r_[1, [0.6] * 4, np.zeros(25)]))[0] < 0
