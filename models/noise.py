"""The size of the noise in each knot cell, for a standardised response."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array

from constrained_gp.models.sites import TAG, Tag

# Noise-free data would otherwise pin the curve so hard that no chain could move.
FLOOR = 1e-3
_NUM_WAVES = 6


def log_noise(num_cells: int, num_rows: Array, varying: bool) -> Array:
    """Declare the noise's sites and return its log size in each cell."""
    # A handful of rows can be interpolated by luck, so with few the prior leans away from zero noise.
    concentration = 1 + 12 / (num_rows + 2)
    prior = dist.Gamma(concentration, concentration / 0.7)
    # The joint mode has no noise at all, so the search for it holds this site.
    excess = jnp.log(numpyro.sample("noise_level", prior, infer={TAG: Tag("noise_level", None, start=0.3)}))
    if varying:
        order = np.arange(1, _NUM_WAVES + 1)
        waves = np.cos(np.pi * np.outer((np.arange(num_cells) + 0.5) / num_cells, order)) / order**1.5
        normals = numpyro.sample("noise_waves", dist.Normal().expand([_NUM_WAVES]).to_event(1))
        # Most weights are near zero and a few are large. A shared scale would do that too, but mix worse.
        excess = excess + waves @ (0.08 * (normals + normals**3))
    size = jnp.log(jnp.exp(2 * excess) + FLOOR**2) / 2
    return numpyro.deterministic("log_noise", jnp.broadcast_to(size, (num_cells,)))
