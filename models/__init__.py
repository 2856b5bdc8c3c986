"""NumPyro programs for curves with a known shape, and the priors, shapes and families that make them."""

import importlib

import numpyro.distributions

from constrained_gp.models import families, priors, shapes
from constrained_gp.models.curves import curve, function, knots_for, varying_noise
from constrained_gp.models.programs import global_local, global_shrinkage, threshold, truncated_normal
from constrained_gp.models.responses import observe
from constrained_gp.models.surfaces import surface

# ArviZ 1.x loads NumPyro lazily. If ArviZ is imported first, `numpyro.distributions` is then built
# twice and loses this attribute, without which `numpyro.factor` fails.
numpyro.distributions.distribution = importlib.import_module("numpyro.distributions.distribution")

__all__ = ["curve", "families", "function", "knots_for", "observe", "priors", "shapes", "surface"]
__all__ += ["global_local", "global_shrinkage", "threshold", "truncated_normal", "varying_noise"]
