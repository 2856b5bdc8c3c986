"""The size of the noise and its dependence, for a standardised response."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from constrained_gp import _xla
from constrained_gp.models.families import Law
from constrained_gp.models.sites import TAG, Tag
from constrained_gp.numerics.arrays import Tensor, namespace

# Noise-free data would otherwise pin the curve so hard that no chain could move.
FLOOR = 1e-3
_NUM_WAVES = 6


def concentration(num_rows: Tensor) -> Tensor:
    """A handful of rows can be interpolated by luck, so with few the prior leans away from zero noise."""
    return 1 + 12 / (num_rows + 2)


def log_size(num_rows: Tensor) -> Array:
    """Declare the noise's overall size, and return its log before the floor applies."""
    prior = dist.Gamma(shape := concentration(num_rows), shape / 0.7)
    # The joint mode has no noise at all, so the search for it holds this site.
    return jnp.log(numpyro.sample("noise_level", prior, infer={TAG: Tag("noise_level", [], start=0.3)}))


def wave_weights(prefix: str, own_size: bool) -> Array:
    """Declare how the noise changes along one curve, and return the weights of some waves in its log."""
    count = _NUM_WAVES + own_size
    normals = numpyro.sample(prefix + "noise_waves", dist.Normal().expand([count]).to_event(1))
    # Most weights are near zero and a few are large. A shared scale would do that too, but mix worse.
    return 0.08 * (normals + normals**3)


def waves(num_cells: int, count: int = _NUM_WAVES) -> np.ndarray:
    """Return the matrix (cell, wave)."""
    order = np.arange(_NUM_WAVES + 1)[-count:]
    return (
        np.cos(np.pi * np.outer((np.arange(num_cells) + 0.5) / num_cells, order))
        / np.maximum(order, 1) ** 1.5
    )


def log_shift(log_size: Tensor, weights: Tensor, floor: Tensor | float, num_cells: int) -> Any:
    """Return what the waves add to the log of the noise in each cell. Any draws lie along the last axis."""
    shift = waves(num_cells, len(weights)) @ weights
    return floored(log_size + shift, floor) - floored(log_size, floor)


def correlation() -> Array:
    """Declare the correlation of neighbouring rows' noise."""
    return numpyro.sample("correlation", dist.Uniform(-1.0, 1.0))


def conditional(law: Law, mean: Tensor, variance: Tensor) -> Law:
    """Return a normal law, given that its standardised noise has this mean and variance."""
    xp = namespace(law.eta)
    eta = law.eta + mean * xp.exp(law.log_noise) / xp.sqrt(law.size)
    return law._replace(eta=eta, log_noise=law.log_noise + xp.log(variance) / 2)


def excused(num_repeats: Tensor, log_noise: Tensor, shift: Tensor) -> Array:
    """Return what to add to the log likelihood so that repeated readings do not reward a small noise.

    Their densities lose the factor of 1 / noise, but for the part by which it exceeds its overall size.
    """
    return jnp.sum(num_repeats * (log_noise + (shift - jnp.sqrt(shift**2 + 0.01)) / 2))


def floored(log_size: Tensor, floor: Tensor | float) -> Any:
    variance = namespace(log_size).exp(2 * log_size) + floor**2
    return (_xla.log(variance) if isinstance(variance, Array) else np.log(variance)) / 2
