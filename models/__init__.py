"""NumPyro programs for curves with a known shape."""

import importlib

import numpyro.distributions

from constrained_gp.models.composer import curve
from constrained_gp.models.programs import global_local, global_shrinkage, threshold, truncated_normal

# ArviZ 1.x loads NumPyro lazily. If ArviZ is imported first, `numpyro.distributions` is then built
# twice and loses this attribute, without which `numpyro.factor` fails.
numpyro.distributions.distribution = importlib.import_module("numpyro.distributions.distribution")

__all__ = ["curve", "global_local", "global_shrinkage", "threshold", "truncated_normal"]
