"""The number of knots follows what the rows can show."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from constrained_gp.fitting.curve import pose
from constrained_gp.fitting.options import CurveOptions


def num_knots(x, y, **options):
    return len(pose(x, y, "monotone", CurveOptions(**options)).problem.knots[0])


@given(st.integers(0, 2**32), st.integers(60, 1000), st.floats(0.2, 0.8))
def test_a_clear_jump_gets_all_knots(seed, count, place):
    x = np.linspace(0, 1, count)
    assert num_knots(x, (x > place) + 0.05 * np.random.default_rng(seed).normal(size=count)) == 64


@pytest.mark.parametrize("count", [25, 100, 1000])
def test_smooth_curves_seldom_do(count):
    rng = np.random.default_rng(count)
    counts = [num_knots(x, rng.normal(np.tanh(3 * x), 0.05 + 0.2 * x)) for x in rng.random((40, count))]
    assert counts.count(32) >= 34


def test_few_doses_do_if_two_would_share_a_cell():
    y = [70, 20, 2, 0, 1]
    assert (num_knots([1, 3, 10, 30, 100], y), num_knots([0, 25, 50, 75, 100], y)) == (64, 32)


def test_precise_data_and_few_doses_under_a_link_do():
    x = np.linspace(0, 1, 300)
    assert num_knots(x, x**2 + 0.005 * np.random.default_rng(0).normal(size=300)) == 64
    assert num_knots([0, 1, 3, 10], [1, 2, 9, 20], family="binomial", trials=50) == 64
    assert num_knots(x, x > 0.5, num_knots=20) == 20


@given(st.integers(0, 2**32), st.floats(0, 2))
def test_units_order_and_summaries_do_not_matter(seed, jump):
    rng, x = np.random.default_rng(seed), np.linspace(0, 1, 50)
    y, order = x + jump * (x > 0.5) + 0.3 * rng.normal(size=(3, 50)), rng.permutation(150)
    by_rows = num_knots(1e3 * np.tile(x, 3)[order] + 7, 5 - 1e-4 * y.ravel()[order])
    assert by_rows == num_knots(x, y.mean(0), sd=y.std(0, ddof=1), n=3)
