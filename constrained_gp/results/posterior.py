"""Posterior draws of a curve and its noise, evaluated in the user's units."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from constrained_gp import spline
from constrained_gp.models.families import Family

# Convergence is judged on about this many points of the curve.
_WATCHED = 40


class Scale(NamedTuple):
    """The centre and spread by which the response was standardised."""

    centre: float
    spread: float

    @staticmethod
    def of(values: np.ndarray) -> "Scale":
        if np.ptp(values) == 0:
            return Scale(values[0], 1e-6 * (abs(values[0]) or 1))
        # Dividing first keeps the squares from overflowing or vanishing.
        return Scale(values.mean(), np.std(values / np.ptp(values)) * np.ptp(values))

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - self.centre) / self.spread

    def restore(self, values: np.ndarray) -> np.ndarray:
        return self.centre + self.spread * values


@dataclass(frozen=True)
class Posterior:
    """`sites` holds each site's draws as (chain, draw, ...), for the standardised response."""

    family: Family
    knots: np.ndarray
    scale: Scale
    sites: dict[str, np.ndarray]

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of chains and of draws in each."""
        return self.sites["control_points"].shape[:2]

    def curve(self, x: np.ndarray, derivative: int = 0) -> np.ndarray:
        design = spline.locate(x, self.knots, derivative)
        values = spline.evaluate(self.sites["control_points"], design, derivative)
        return self.scale.spread * values if derivative else self.scale.restore(values)

    def noise(self, x: np.ndarray) -> np.ndarray:
        """The scale of the noise. Past the domain it stays as at the nearer end."""
        return self.scale.spread * np.exp(self.sites["log_noise"])[..., spline.locate(x, self.knots).cell]

    def observe(self, x: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """New responses at x, with the noise taken at the quantiles `levels`."""
        return self.curve(x) + self.noise(x) * self.family.quantile(levels, self.sites)

    def log_likelihood(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        noise = self.noise(x)
        return self.family.log_density((y - self.curve(x)) / noise, self.sites) - np.log(noise)

    def parameters(self) -> dict[str, np.ndarray]:
        """The scalars worth reporting. The prior's hyperparameters have no units, and stay as sampled."""
        ends = self.curve(self.knots[[0, -1]])
        sigma = np.sqrt(np.exp(2 * self.sites["log_noise"]) @ np.diff(self.knots) / np.ptp(self.knots))
        internal = ("intercept", "level", "noise_level", "excess_df", "diverging")
        scalars = {
            name: draws for name, draws in self.sites.items() if draws.ndim == 2 and name not in internal
        }
        return {
            "intercept": ends[..., 0],
            "change": ends[..., 1] - ends[..., 0],
            "sigma": self.scale.spread * sigma,
        } | scalars

    def landmarks(self, count: int) -> np.ndarray:
        """`count` points across the domain, spaced as the knots are."""
        return np.interp(np.linspace(0, len(self.knots) - 1, count), np.arange(len(self.knots)), self.knots)


def watched_curve(control_points: np.ndarray) -> np.ndarray:
    """Return the control points on which convergence is judged."""
    count = control_points.shape[-1]
    return control_points[..., np.linspace(0, count - 1, min(count, _WATCHED)).round().astype(int)]
