"""The posterior of a surface, and of its excess over a reference."""

import functools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis, ColumnLike, Place, check_paired, indexed_like
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.surface_term import SurfaceTerm
from constrained_gp.results import bands, references, surface_plot
from constrained_gp.results.curve import Curve
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.quantity import Quantity

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_POINTS = 400


class Map(ABC):
    """Draws of a number at each point of two inputs."""

    _posterior: Posterior
    _observed: Observed
    _places: tuple[int, int]  # of the inputs, among the predictors
    _axes: tuple[Axis, Axis]
    _name: str

    @abstractmethod
    def _at(self, a: np.ndarray, b: np.ndarray) -> np.ndarray: ...

    def draws(self, a: ColumnLike, b: ColumnLike) -> np.ndarray:
        """Return draws (chain, draw, point) at pairs of `a` and `b`. Either may be one value."""
        advice = "Ask for fewer points at a time, or use predict()."
        return bands.all_draws(*self._read(a, b), self._posterior.shape, advice)

    def predict(
        self, a: ColumnLike, b: ColumnLike, prob: float = 0.95, *, simultaneous: bool = False
    ) -> pd.DataFrame:
        """Return a `mean` and a band at pairs of `a` and `b`. `prob` and `simultaneous` are a curve's."""
        table = bands.band(*self._read(a, b), math.prod(self._posterior.shape), prob, simultaneous)
        return indexed_like(table, a if np.shape(a)[:1] == (len(table),) else b)

    def _figure(self, prob: float, scales: tuple[str | None, str | None], y: np.ndarray | None) -> "Figure":
        def band(a: np.ndarray, b: np.ndarray) -> pd.DataFrame:
            count = math.prod(self._posterior.shape)
            return bands.band(lambda at: self._at(a[at], b[at]), np.arange(len(a)), count, prob)

        inputs = [
            surface_plot.Input(
                axis, self._observed.predictors.x[at], self._posterior.curves[at].landmarks(25), scale
            )
            for axis, at, scale in zip(self._axes, self._places, scales, strict=True)
        ]
        return surface_plot.figure(inputs, band, y, self._name, prob)

    def _read(self, a: ColumnLike, b: ColumnLike) -> tuple[bands.DrawsAt, np.ndarray]:
        if np.ndim(a) and np.ndim(b):
            check_paired({"a": a, "b": b})
        read = (
            axis.read(own if np.ndim(own) else [own], axis.name)
            for axis, own in zip(self._axes, (a, b), strict=True)
        )
        first, second = np.broadcast_arrays(*read)
        return lambda at: self._at(first[at], second[at]), np.arange(len(first))


class Surface(Map):
    """The mean of the response as a function of two inputs, a and b, in the order of the formula."""

    def __init__(
        self,
        posterior: Posterior,
        observed: Observed,
        term: SurfaceTerm,
        axes: tuple[Axis, Axis],
        others: Predictors,
    ) -> None:
        """`others` is one row that places all other terms, and to which the surface does not apply."""
        self._posterior, self._observed, self._axes, self._others = posterior, observed, axes, others
        self._places, self._name = (term.first.index, term.second.index), observed.mean_name(posterior.family)

    def slice(self, name: str, at: Place) -> Curve:
        """Return the curve along the input `name`, where the other input is `at`."""
        checks.check_choice("input", name, names := [axis.name for axis in self._axes])
        along = names.index(name)
        held = {self._places[1 - along]: self._axes[1 - along].read([at], "at")}
        index = self._places[along]
        return Curve(
            self._posterior, index, self._axes[along], self._observed.predictors.x[index], self._rows(held)
        )

    def interaction(self, reference: str = "additive", *, full: float | None = None) -> "Interaction":
        """Return the surface less what each input does alone would lead one to expect.

        Args:
            reference: "additive"; or for drugs "bliss", "loewe", or "hsa", the highest single agent.
                A monotone surface always exceeds that, so judge the excess by its size.
            full: For "bliss", the response at a full effect. The default is 0 for a falling response, and 1
                for a rising probability.
        """
        curves = [self._posterior.curves[at] for at in self._places]
        return Interaction(
            self, reference, references.choose(reference, self._at, curves, self._posterior.family, full)
        )

    def plot(self, prob: float = 0.95, *, xscale: str | None = None, yscale: str | None = None) -> "Figure":
        """Return contours of the mean, with the data, beside those of the width of a band that holds `prob`.

        `xscale` and `yscale` are for a and b, as for `CurveFit.plot`.
        """
        posterior, observed = self._posterior, self._observed
        y = observed.per_unit(posterior.family)
        if not posterior.model.is_one_surface:
            # The other terms are taken out of each row, as far as its residual allows.
            mean, (a, b) = posterior.averaged(), (observed.predictors.x[at] for at in self._places)
            here, fitted = (
                mean.restore(mean.total(own))[0, 0]
                for own in (self._rows(dict(zip(self._places, (a, b), strict=True))), observed.predictors)
            )
            y = y + here - fitted
        return self._figure(prob, (xscale, yscale), y)

    def __repr__(self) -> str:
        shapes, (a, b) = [self._posterior.curves[at].shape.name for at in self._places], self._axes
        return f"<Surface: {shapes[0]} in {a.name!r} and {shapes[1]} in {b.name!r}>"

    def _at(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._posterior.restore(
            self._posterior.total(self._rows(dict(zip(self._places, (a, b), strict=True))))
        )

    def _rows(self, inputs: dict[int, np.ndarray]) -> Predictors:
        rows = self._others.take(np.zeros(len(next(iter(inputs.values()))), int))
        applies = tuple(None if at in inputs else own for at, own in enumerate(rows.applies))
        return rows._replace(x=tuple(inputs.get(at, own) for at, own in enumerate(rows.x)), applies=applies)


class Interaction(Map):
    """A surface less a reference, in the response's units. Where that falls, synergy is negative."""

    def __init__(
        self, surface: Surface, name: str, reference: Callable[[np.ndarray, np.ndarray], np.ndarray]
    ) -> None:
        self._posterior, self._observed, self._places = surface._posterior, surface._observed, surface._places
        self._surface, self._reference, self._axes, self._name = (
            surface,
            reference,
            surface._axes,
            f"excess over {name}",
        )

    @functools.cached_property
    def mean(self) -> Quantity:
        """The average over the fitted combinations: the distinct points that lie on neither edge."""
        (a, b), knots = (self._observed.predictors.x[at] for at in self._places), self._posterior.knots
        points = np.unique((a + 1j * b)[(a > knots[self._places[0]][0]) & (b > knots[self._places[1]][0])])
        if not len(points):
            raise ValueError("No row has both inputs above their start, so the data show no interaction.")
        points = np.random.default_rng(0).permutation(points)[:_MOST_POINTS]
        return Quantity(
            self._name, self._at(points.real, points.imag).mean(-1), _source=self._posterior.source
        )

    def plot(self, prob: float = 0.95, *, xscale: str | None = None, yscale: str | None = None) -> "Figure":
        """As `Surface.plot`, with `prob`, `xscale` and `yscale`. Dots show where the band excludes 0."""
        return self._figure(prob, (xscale, yscale), None)

    def __repr__(self) -> str:
        return repr(self.mean)

    def _at(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return self._surface._at(a, b) - self._reference(a, b)
