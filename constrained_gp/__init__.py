"""Bayesian curves with a known shape, on JAX and NumPyro."""

from constrained_gp import basis, covariance, distributions, inference, mass_shift, models
from constrained_gp.fitting.curve import ShapeWarning, fit
from constrained_gp.fitting.sampling import ConvergenceWarning
from constrained_gp.results.curve_fit import CurveFit

__all__ = [
    "ConvergenceWarning",
    "CurveFit",
    "ShapeWarning",
    "basis",
    "covariance",
    "distributions",
    "fit",
    "inference",
    "mass_shift",
    "models",
]
