"""The program behind `fit`. It expects a standardised response."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpyro.distributions as dist

from constrained_gp import spline
from constrained_gp.models import composer, noise
from constrained_gp.models.families import Family
from constrained_gp.models.sites import Hyperparameter, Sites


class RegressionData(NamedTuple):
    """The program's only argument."""

    rows: Any  # as the family reduced them
    centre: spline.AnyArray  # weights on the control points that give the curve's mean over the rows


@dataclass(frozen=True)
class Regression:
    """A NumPyro program. Equal settings give equal programs, which share compiled code."""

    shape: str
    prior: str
    family: Family
    nu: Hyperparameter | None
    length_scale: Hyperparameter | None
    varying_noise: bool

    def prepare(self, x: np.ndarray, y: np.ndarray, knots: np.ndarray) -> RegressionData:
        design = spline.locate(x, knots)
        weights = (-design.before, 1 + design.before - design.after, design.after)
        centre = sum(np.bincount(design.cell + at, weights[at], minlength=len(knots) + 1) for at in range(3))
        return RegressionData(self.family.reduce(design, y, len(knots)), centre / len(x))

    def __call__(self, data: RegressionData) -> None:
        num_knots = len(data.centre) - 1
        points = composer.control_points(
            Sites(""),
            self.shape,
            self.prior,
            num_knots,
            self.nu,
            self.length_scale,
            dist.Normal(),
            data.centre,
        )
        log_noise = noise.log_noise(num_knots - 1, data.rows.count.sum(), self.varying_noise)
        self.family.observe(data.rows, points, log_noise)
