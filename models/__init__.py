"""NumPyro programs for curves with a known shape."""

from constrained_gp.models.composer import curve
from constrained_gp.models.programs import global_local, global_shrinkage, threshold, truncated_normal

__all__ = ["curve", "global_local", "global_shrinkage", "threshold", "truncated_normal"]
