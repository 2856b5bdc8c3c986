"""`from_numpyro`: a curve of a user's own program, with the predictions and questions of a fit."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.infer import MCMC

from constrained_gp.data.columns import Axis
from constrained_gp.inference.runtime import isolation
from constrained_gp.models.families import FAMILIES, Family
from constrained_gp.models.functions import Collector, Function
from constrained_gp.models.links import Scale
from constrained_gp.models.regression import Regression
from constrained_gp.models.sites import BEYOND
from constrained_gp.results import bands, plots
from constrained_gp.results.curve import Curve
from constrained_gp.results.paths import Paths
from constrained_gp.results.posterior import Posterior

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class ProgramCurve(Curve):
    """A `Curve` from `from_numpyro`. It has no data, since only the program knows how they arose."""

    def __init__(self, posterior: Posterior, index: int, name: str) -> None:
        super().__init__(posterior, index, Axis("x"), posterior.curves[index].landmarks(9))
        self._name = name

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return estimates, intervals that hold `prob`, and diagnostics for the curve at five points."""
        start, end = self._ends()
        return bands.describe(self._at_five_points() | {"intercept": start, "change": end - start}, prob)

    def plot(self, ax: "Axes | None" = None, prob: float = 0.95) -> "Axes":
        """Draw the mean and a band that holds `prob` on `ax`, or on a new figure. Returns the axes."""
        ax, grid = plots.axes_or_new(ax), self._paths.landmarks(400)
        plots.line_in_band(ax, grid, self.predict(grid, prob), self._name)
        plots.label(ax, "x", self._name.partition("[")[0])
        return ax


class ProgramCurves(tuple[ProgramCurve, ...]):
    """One `ProgramCurve` for each member of a plate.

    Attributes:
        common: If they were pooled, the curve about which they vary. Otherwise None.
    """

    common: ProgramCurve | None = None

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the summaries of all members, with intervals that hold `prob`."""
        return pd.concat(dict(enumerate(curve.summary(prob) for curve in self)), names=["member", None])

    def plot(self, ax: "Axes | None" = None, prob: float = 0.95) -> "Axes":
        """Draw every member as `ProgramCurve.plot` does, with the same `ax` and `prob`."""
        ax = plots.axes_or_new(ax)
        for curve in self:
            curve.plot(ax, prob)
        plots.label(ax, ax.get_xlabel(), ax.get_ylabel(), legend=len(self) <= 10)
        return ax


def from_numpyro(mcmc: MCMC, name: str = "", *, family: Family | str = "gaussian") -> Any:
    """Return the posterior of a curve in your own program: a `ProgramCurve`, or for a plate `ProgramCurves`.

    Args:
        mcmc: A finished run of any kernel.
        name: The name given to `models.function` or `models.curve`. A ready-made program's curve has none.
        family: Its link takes the curve to the scale of the answers. With "binomial", a curve of log odds
            gives probabilities; with "poisson", one of log rates gives rates.
    """
    if mcmc.last_state is None:
        raise ValueError("mcmc has no draws yet. Call its `run` first.")
    family, samples = Family.read(family, FAMILIES), mcmc.get_samples(group_by_chain=True)
    functions: list[tuple[Function, list[np.ndarray]]] = []

    def arrays(key: jax.Array, sites: dict[str, jax.Array]) -> list[list[jax.Array]]:
        with (collector := Collector()), handlers.seed(rng_seed=key), handlers.substitute(data=sites):
            mcmc.sampler.model(*mcmc._args, **mcmc._kwargs)
        if name not in collector.functions:
            raise ValueError(
                f"The program has no curve named {name!r}. It has {sorted(collector.functions)}."
            )
        function, found = collector.functions[name], []
        # A ready-made program has that site only when it forecasts.
        if (name and f"{name}_") + BEYOND not in sites:
            function = dataclasses.replace(
                function, innovations=jax.random.normal(key, function.innovations.shape)
            )
        for each in filter(None, (function, function.common)):
            knots, points = each.extensions()
            functions.append((each, knots))
            found.append([each.sites["control_points"], *points])
        return found

    shape = next(iter(samples.values())).shape[:2]
    with isolation.tracing():
        draws = jax.jit(jax.vmap(jax.vmap(arrays)))(jax.random.split(jax.random.key(0), shape), samples)
    paths = [each for pair, own in zip(functions, draws, strict=True) for each in _paths(*pair, own)]
    function = functions[0][0]
    low, high = family.link.inverse(np.array(function.bounds))
    bounds = (
        low if np.isfinite(function.bounds[0]) else -np.inf,
        high if np.isfinite(function.bounds[1]) else np.inf,
    )
    posterior = _Sampled(
        Regression((), family), Scale(0.0, 1.0), paths[0].sites, bounds=bounds, paths=tuple(paths)
    )
    if function.plate is None:
        return ProgramCurve(posterior, 0, name or "curve")
    curves = ProgramCurves(ProgramCurve(posterior, at, f"{name}[{at}]") for at in range(function.plate.size))
    curves.common = ProgramCurve(posterior, len(curves), name) if function.common else None
    return curves


@dataclass(frozen=True, eq=False)
class _SampledPaths(Paths):
    """Draws that go on past the domain as they did in the program."""

    extensions: tuple[tuple[np.ndarray, np.ndarray], ...]

    def _extend(self, side: int) -> tuple[np.ndarray, np.ndarray]:
        return self.extensions[side]


@dataclass(frozen=True, eq=False)
class _Sampled(Posterior):
    paths: tuple[Paths, ...] = ()

    @functools.cached_property
    def curves(self) -> list[Paths]:
        return list(self.paths)


def _paths(function: Function, reaches: list[np.ndarray], draws: list[jax.Array]) -> list[Paths]:
    (low, high), term = function.domain, function.term
    knots = np.append(low + (high - low) * function.knots[:-1], high)
    arrays = [np.asarray(each, float) for each in draws]
    members = zip(*(np.moveaxis(each, 2, 0) for each in arrays), strict=True) if function.plate else [arrays]
    return [
        _SampledPaths(
            term.shape,
            term.prior,
            knots,
            function.bounds,
            {"control_points": points},
            tuple(((high - low) * reach, end) for reach, end in zip(reaches, ends, strict=True)),
        )
        for points, *ends in members
    ]
