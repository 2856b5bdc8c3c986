"""What every kind of fit shares."""

import html
import math
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import read_column
from constrained_gp.data.predictors import Predictors
from constrained_gp.results import bands, storage
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior

# Draws along a further axis, each with that axis's name and labels.
Vectors = dict[str, tuple[str, Iterable, np.ndarray]]


class Viewable(ABC):
    """Can be shown and saved."""

    @abstractmethod
    def summary(self) -> pd.DataFrame:
        """Return a table of estimates and diagnostics."""

    @abstractmethod
    def _groups(self, pointwise: bool) -> dict:
        """Its datasets for ArviZ."""

    @abstractmethod
    def _to_record(self) -> dict:
        """All that `_from_record` needs. The keys are the file format."""

    def save(self, path: str | os.PathLike) -> None:
        """Write one netCDF file at `path`, which `load` and ArviZ open. An old one goes only on success."""
        storage.write(path, self._groups(False), self._to_record())

    def _repr_html_(self) -> str:
        table = self.summary().to_html(float_format="{:.4g}".format, max_rows=40, border=0)
        # The classes stop notebooks from reading dollar signs in names as mathematics.
        title = html.escape(repr(self)[1:-1])
        return f'<div class="tex2jax_ignore mathjax_ignore"><p>{title}</p>{table}</div>'


class Result(Viewable):
    """A posterior, with the rows that it was fitted to."""

    _posterior: Posterior
    _observed: Observed

    @abstractmethod
    def _scalars(self) -> dict[str, np.ndarray]:
        """Draws of the quantities whose names are ours."""

    @abstractmethod
    def _vectors(self) -> Vectors: ...

    @property
    def family(self) -> str:
        return self._posterior.family.name

    @property
    def noise(self) -> str | None:
        """The noise used: "constant", "varying", "autocorrelated" or "known"; None if the mean fixes it."""
        model = self._posterior.model
        kinds = {
            "known": model.known_noise,
            "autocorrelated": model.is_dependent,
            "varying": model.varying_noise,
        }
        return model.family.noise_name and next((name for name in kinds if kinds[name]), "constant")

    def to_arviz(self, pointwise: bool = True) -> Any:
        """Return the fit as ArviZ holds it: `InferenceData` for ArviZ 0.x, a `DataTree` for 1.x.

        Args:
            pointwise: Whether to include the log likelihood and the posterior predictive draws,
                which `loo` and predictive checks need. Each takes 8 bytes per row and draw.
        """
        from constrained_gp.results import export

        return export.to_arviz(self._groups(pointwise))

    def _groups(self, pointwise: bool) -> dict:
        from constrained_gp.results import export

        return export.groups(self._posterior, self._observed, self._scalars(), self._vectors(), pointwise)

    def _to_record(self) -> dict:
        return self._posterior.to_record() | self._observed.to_record()

    def _extent(self) -> str:
        chains, count = self._posterior.shape
        family = self.family + (
            f" with {self.noise} noise" if self.noise in ("known", "autocorrelated") else ""
        )
        return f"{family}, {len(self._observed.y.values):,} rows, {chains} chains of {count:,} draws"

    def _mean_at(self, predictors: Predictors) -> bands.DrawsAt:
        return lambda rows: self._posterior.restore(self._posterior.total(predictors.take(rows)))

    def _row_draws(self, predictors: Predictors) -> np.ndarray:
        rows, advice = np.arange(predictors.num_rows()), "Ask for fewer rows at a time, or use predict()."
        return bands.all_draws(self._mean_at(predictors), rows, self._posterior.shape, advice)

    def _row_band(
        self, predictors: Predictors, prob: float, size: np.ndarray | None, simultaneous: bool
    ) -> pd.DataFrame:
        """Return a band for the mean, or given the rows' `size` for new responses."""
        rows, count = np.arange(predictors.num_rows()), math.prod(self._posterior.shape)
        table = bands.band(self._mean_at(predictors), rows, count, prob, simultaneous)
        if size is None:
            return table
        noisy = bands.band(
            lambda at: self._posterior.observe(predictors.take(at), size[at], 0, True), rows, count, prob
        )
        return noisy.assign(mean=table["mean"] * (size if self._posterior.family.is_count else 1))

    def _new_sizes(self, kind: str, simultaneous: bool, given: dict, count: int | None) -> np.ndarray | None:
        """Return the sizes of `count` new responses, or of the fitted ones; None for a band of the mean."""
        checks.check_choice("kind", kind, ("curve", "observation"))
        family = self._posterior.family
        size = family.choose_size(given)
        if kind == "curve":
            if size is not None:
                raise ValueError(f'{family.size_name} applies only to kind="observation".')
            return None
        if simultaneous:
            raise ValueError('A simultaneous band is for the curve. Use kind="curve".')
        if size is None:
            return self._observed.sizes() if count is None else np.full(count, self._posterior.unit_size)
        values = read_column(size, family.size_name, times=False).values
        count = len(self._observed.y.values) if count is None else count
        if len(values) not in (1, count):
            raise ValueError(f"{family.size_name} must be one number, or one for each of the {count} rows.")
        family.check_size(values)
        return np.broadcast_to(values, count)
