"""Bayesian curves with a known shape, on JAX and NumPyro."""

from pathlib import Path

# In a clone without symlinks, `models` and `inference` are text files here, and folders one level up.
if Path(__file__).with_name("models").is_file():
    __path__.append(str(Path(__file__).parents[1]))

from constrained_gp import basis, covariance, design_checks, distributions, inference, mass_shift, models
from constrained_gp.data.checks import DataWarning
from constrained_gp.fitting.additive import fit_formula
from constrained_gp.fitting.backends.base import ConvergenceWarning
from constrained_gp.fitting.curve import fit
from constrained_gp.fitting.fit_warnings.regression import ShapeWarning
from constrained_gp.fitting.many import fit_many
from constrained_gp.fitting.sparse import fit_sparse
from constrained_gp.models.families import Family
from constrained_gp.models.priors import Prior
from constrained_gp.models.shapes import Shape
from constrained_gp.results.curve import Curve
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.formula_fit import FormulaFit
from constrained_gp.results.loading import load
from constrained_gp.results.many_fit import ManyFit
from constrained_gp.results.program_curve import ProgramCurve, ProgramCurves, from_numpyro
from constrained_gp.results.quantity import Quantity
from constrained_gp.results.sparse_fit import SparseFit
from constrained_gp.results.surface import Interaction, Surface

__all__ = ["fit", "fit_formula", "fit_many", "fit_sparse", "from_numpyro", "load"]
__all__ += ["Family", "Prior", "Shape"]
__all__ += [
    "Curve",
    "CurveFit",
    "FormulaFit",
    "Interaction",
    "ManyFit",
    "ProgramCurve",
    "ProgramCurves",
    "Quantity",
    "SparseFit",
    "Surface",
]
__all__ += ["ConvergenceWarning", "DataWarning", "ShapeWarning"]
__all__ += ["basis", "covariance", "design_checks", "distributions", "inference", "mass_shift", "models"]
