"""NumPyro distributions."""

from constrained_gp.distributions.linear import LinearlyConstrainedNormal
from constrained_gp.distributions.truncated_normal import TruncatedMultivariateNormal

__all__ = ["LinearlyConstrainedNormal", "TruncatedMultivariateNormal"]
