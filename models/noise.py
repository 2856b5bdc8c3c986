"""The size of the noise in each knot cell, for a standardised response."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

# Noise-free data would otherwise pin the curve so hard that no chain could move.
FLOOR = 1e-3
_NUM_WAVES = 6


def log_noise(num_cells: int, varying: bool) -> Array:
    """Declare the noise's sites and return its log size in each cell."""
    excess = jnp.log(numpyro.sample("noise_level", dist.HalfNormal(1.0)))
    if varying:
        order = np.arange(1, _NUM_WAVES + 1)
        waves = np.cos(np.pi * np.outer((np.arange(num_cells) + 0.5) / num_cells, order)) / order**1.5 / 2
        weights = numpyro.sample("noise_waves", dist.Normal().expand([_NUM_WAVES]).to_event(1))
        excess = excess + numpyro.sample("noise_variation", dist.LogNormal(-1.3, 1.1)) * (waves @ weights)
    size = jnp.log(jnp.exp(2 * excess) + FLOOR**2) / 2
    return numpyro.deterministic("log_noise", jnp.broadcast_to(size, (num_cells,)))
