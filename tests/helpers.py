"""Quiet fits, and checks of a shape that use nothing of the package."""

import warnings

import numpy as np

import constrained_gp as cgp


def briefly(function, *args, **options):
    """A fit too short to converge, for tests that compare draws or look at every one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cgp.ConvergenceWarning)
        return function(
            *args, **{"num_chains": 2, "num_warmup": 60, "num_samples": 50, "progress_bar": False} | options
        )


def assert_shape(name, x, values):
    """Assert that every row of `values` has the shape, up to rounding."""
    slack = 1e-11 * (1 + np.abs(values).max(-1, keepdims=True))
    steps = np.diff(values)
    # Each point's depth below the chord of its neighbours.
    bends = (np.diff(x)[:-1] * steps[..., 1:] - np.diff(x)[1:] * steps[..., :-1]) / (x[2:] - x[:-2])
    assert np.isfinite(values).all()
    for word, signed in {
        "increasing": steps,
        "decreasing": -steps,
        "convex": bends,
        "concave": -bends,
    }.items():
        assert word not in name or np.all(signed >= -slack), word
    turning = {
        "unimodal": steps,
        "peak": steps,
        "valley": -steps,
        "s_shaped": bends * np.sign(steps.sum(-1, keepdims=True)),
    }
    for word, signed in turning.items():
        has_fallen = np.logical_or.accumulate(signed < -slack, -1)
        assert word not in name or not np.any(has_fallen & (signed > slack)), word
    if "s_shaped" in name:
        assert np.all((steps >= -slack).all(-1) | (steps <= slack).all(-1))
