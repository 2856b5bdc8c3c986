"""Families: the law of the standardised noise about the curve."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import Array
from scipy import special

from constrained_gp import spline
from constrained_gp.models import rows
from constrained_gp.spline import AnyArray


@dataclass(frozen=True)
class Family(ABC):
    """`sites` holds the family's own parameters, as scalars or as (chain, draw) arrays."""

    @abstractmethod
    def reduce(self, design: spline.Design, y: np.ndarray, num_knots: int) -> Any:
        """Return the pytree that `observe` takes. It has each cell's `count`, and shapes that repeat."""

    @abstractmethod
    def observe(self, data: Any, control_points: Array, log_noise: Array) -> None:
        """Declare the family's sites and its likelihood, given the log noise in each knot cell."""

    @abstractmethod
    def log_density(self, residual: np.ndarray, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """The log density of residuals (chain, draw, row), in units of the noise's scale."""

    @abstractmethod
    def quantile(self, levels: np.ndarray, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        """The quantiles of that density."""


class Gaussian(Family):
    def reduce(self, design: spline.Design, y: np.ndarray, num_knots: int) -> rows.CellStatistics:
        return rows.cell_statistics(design, y, num_knots)

    def observe(self, data: rows.CellStatistics, control_points: Array, log_noise: Array) -> None:
        squares = data.squared_residuals(control_points) * jnp.exp(-2 * log_noise)
        numpyro.factor("y", jnp.sum(_log_normal(squares, data.count) - data.count * log_noise))

    def log_density(self, residual: np.ndarray, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        return _log_normal(residual**2, 1)

    def quantile(self, levels: np.ndarray, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        return special.ndtri(levels)


class StudentT(Family):
    """Heavy tails, with the degrees of freedom learnt."""

    def reduce(self, design: spline.Design, y: np.ndarray, num_knots: int) -> rows.PaddedRows:
        return rows.padded_rows(design, y, num_knots)

    def observe(self, data: rows.PaddedRows, control_points: Array, log_noise: Array) -> None:
        # Below one degree of freedom, tied responses could make the likelihood unbounded.
        df = numpyro.deterministic("df", 1 + numpyro.sample("excess_df", dist.LogNormal(1.5, 1.2)))
        residual = (data.y - data.values(control_points)) * data.by_cell(jnp.exp(-log_noise))
        log_density = _log_student(residual, df, jax.scipy.special.gammaln)
        numpyro.factor("y", data.weight @ log_density - data.count @ log_noise)

    def log_density(self, residual: np.ndarray, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        return _log_student(residual, sites["df"][..., None], special.gammaln)

    def quantile(self, levels: np.ndarray, sites: Mapping[str, np.ndarray]) -> np.ndarray:
        return special.stdtrit(sites["df"][..., None], levels)


def _log_normal(squares: AnyArray, count: AnyArray) -> AnyArray:
    return -(squares + count * math.log(2 * math.pi)) / 2


def _log_student(residual: AnyArray, df: AnyArray, log_gamma: Any) -> AnyArray:
    xp = residual.__array_namespace__()
    constant = log_gamma((df + 1) / 2) - log_gamma(df / 2) - xp.log(df * math.pi) / 2
    return constant - (df + 1) / 2 * xp.log1p(residual**2 / df)


FAMILIES = {"gaussian": Gaussian(), "student_t": StudentT()}
