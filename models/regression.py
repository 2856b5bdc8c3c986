"""The program behind `fit`. It expects a standardised response."""

from dataclasses import dataclass
from typing import NamedTuple

import numpyro
import numpyro.distributions as dist

from constrained_gp.models import composer, noise
from constrained_gp.models.families import CellStatistics
from constrained_gp.models.sites import Hyperparameter, Sites
from constrained_gp.spline import AnyArray


class RegressionData(NamedTuple):
    """The program's only argument. Its shapes depend on the knots alone, so refits compile nothing."""

    rows: CellStatistics
    centre: AnyArray  # weights on the control points that give the curve's mean over the rows


@dataclass(frozen=True)
class Regression:
    """A NumPyro program. Equal settings give equal programs, which share compiled code."""

    shape: str
    prior: str
    nu: Hyperparameter | None
    length_scale: Hyperparameter | None
    varying_noise: bool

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
        log_noise = noise.log_noise(num_knots - 1, self.varying_noise)
        numpyro.factor("y", data.rows.log_likelihood(points, log_noise))
