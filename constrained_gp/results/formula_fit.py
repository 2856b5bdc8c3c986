"""The result of `fit_formula`."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import ColumnLike, FrameLike, indexed_like
from constrained_gp.data.encoding import Encoding, column_names, named_sizes
from constrained_gp.data.predictors import COMMON, Predictors
from constrained_gp.models.choice import Choice
from constrained_gp.models.links import IDENTITY
from constrained_gp.numerics.arrays import Draws
from constrained_gp.results import bands, curve_plot, plots
from constrained_gp.results.curve import Curve
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.result import Result, Vectors
from constrained_gp.results.shape_check import ShapeCheck, check_shape
from constrained_gp.results.surface import Surface

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


class FormulaFit(Result):
    """A sum of shaped curves, linear terms and random intercepts."""

    def __init__(self, posterior: Posterior, observed: Observed, encoding: Encoding, formula: str) -> None:
        self._posterior, self._observed, self._encoding, self.formula = posterior, observed, encoding, formula

    def predict(
        self,
        frame: FrameLike | None = None,
        prob: float = 0.95,
        kind: str = "curve",
        *,
        random: bool = True,
        simultaneous: bool = False,
        trials: ColumnLike | None = None,
        exposure: ColumnLike | None = None,
        weights: ColumnLike | None = None,
    ) -> pd.DataFrame:
        """Return the posterior `mean` and a band from `lower` to `upper`, one row for each of the frame's.

        The default is the fitted rows. With ``random=False`` the mean is an average group's, and a new
        observation is from a new group. The other options are those of `CurveFit.predict`; sizes may be
        names of columns.
        """
        predictors = self._encode(frame, random)
        given = named_sizes(frame, {"trials": trials, "exposure": exposure, "weights": weights})
        size = self._new_sizes(kind, simultaneous, given, None if frame is None else predictors.num_rows())
        return indexed_like(self._row_band(predictors, prob, size, simultaneous), frame)

    def draws(self, frame: FrameLike | None = None, *, random: bool = True) -> np.ndarray:
        """Return draws (chain, draw, row) of the response's mean. The arguments are those of `predict`."""
        return self._row_draws(self._encode(frame, random))

    def curve(self, name: str, at: Mapping[str, object] | None = None, *, new_group: bool = False) -> Curve:
        """Return the response's mean as a curve in one shaped term, ready for any question.

        Args:
            name: The term's variable, such as "dose" or "log(dose)".
            at: Values of other columns. It must give the level of a `by` factor, unless that is pooled: the
                curve is then the common one. Columns that it leaves out stay at their average.
            new_group: Whether to give the curve of a group that was not seen, in a pooled term.
        """
        at, terms = dict(at or {}), self._encoding
        checks.check_choice("shaped term", name, dict.fromkeys(term.variable.name for term in terms.shaped))
        index, term = next(pair for pair in enumerate(terms.shaped) if pair[1].variable.name == name)
        row = self._held(at, {term.variable.column})
        if term.by is not None:
            if term.by.column not in at:
                example = {term.by.column: term.by.levels[0]}
                raise ValueError(f"{name!r} has a curve for each {term.by.column!r}. Pick one: at={example}.")
            index += int(term.by.codes([at[term.by.column]])[0])
        x = self._observed.predictors.x[index][self._observed.predictors.rows_of(index)]
        member = int(row.members[index][0]) if term.pool else COMMON  # type: ignore[index]
        if new_group:
            if not term.pool or term.pool.column in at:
                raise ValueError(
                    "new_group is for a term with pool=True, and takes the place of its level in at."
                )
            # The new group is new in every term.
            row = row.renewed()
        elif member != COMMON:
            x = x[self._observed.predictors.members[index] == member]
        return Curve(self._posterior, index, term.axis, x, row)

    def surface(self, name: str | None = None, at: Mapping[str, object] | None = None) -> Surface:
        """Return the response's mean as a surface in two inputs.

        Args:
            name: Either input, if the formula has several surfaces.
            at: Values of other columns, as for `curve`.
        """
        shaped, terms = self._encoding.shaped, self._posterior.model.surfaces
        named = {shaped[own.index].name: term for term in terms for own in (term.first, term.second)}
        if not terms or (name is None and terms[1:]):
            raise ValueError(
                f"The formula has {len(terms)} surfaces. Write one as increasing(a) * increasing(b), "
                "and name an input if there are several."
            )
        term = terms[0] if name is None else checks.choose("input", name, named)
        first, second = shaped[term.first.index], shaped[term.second.index]
        row = self._held(dict(at or {}), {first.variable.column, second.variable.column})
        axes = first.axis._replace(name=first.name), second.axis._replace(name=second.name)
        return Surface(self._posterior, self._observed, term, axes, row)

    def coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the linear slopes, each level's shift from the first, and the random intercepts.

        They are on the link's scale, and per unit of their column. Intervals hold `prob`.
        """
        quantities = self._coefficients() | self._effects()
        return bands.describe(quantities, prob) if quantities else self.summary(prob).iloc[:0]

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return estimates, intervals that hold `prob`, and diagnostics, on the link's scale.

        `level` is the mean over the rows, and each `change` how far a curve moves over its domain.
        """
        return bands.describe(self._scalars() | self._by_term(), prob)

    def check_shape(self) -> dict[str, ShapeCheck]:
        """Test for each curve whether the data contradict its shape, and say where."""
        return {
            term.name: check_shape(self._posterior, self._observed, index, term.axis)
            for index, term in enumerate(self._encoding.shaped)
        }

    def plot(self, prob: float = 0.95, *, xscale: str | None = None, mark: curve_plot.Marks = ()) -> "Figure":
        """Return a figure with a panel for each term, the others at their average.

        A surface alone gets contours, and beside other terms a panel for each input's main effect.
        `prob`, `xscale` and `mark` are as for `CurveFit.plot`. A function in `mark` gets each curve.
        """
        if self._posterior.model.is_one_surface and not mark:
            return self.surface().plot(prob, xscale=xscale)
        names = list(dict.fromkeys(term.variable.name for term in self._encoding.shaped))
        tables = {"coefficient": self._coefficients(), "random intercept": self._effects()}
        tables = {title: quantities for title, quantities in tables.items() if quantities}
        figure, axes = plots.panels(len(names) + len(tables))
        for ax, name in zip(axes, names, strict=False):
            self._plot_curves(ax, name, prob, xscale, mark)
        for ax, (title, quantities) in zip(axes[len(names) :], tables.items(), strict=True):
            plots.intervals(ax, bands.describe(quantities, prob), title)
        return figure

    def __repr__(self) -> str:
        return f"<FormulaFit: {self.formula!r}, {self._extent()}>"

    def _held(self, at: dict, free: set[str]) -> Predictors:
        """One row with these values, and all other columns at their average."""
        columns = self._encoding.columns()
        for column in at:
            checks.check_choice("column to hold", column, sorted(columns - free))
        return self._encoding.predictors(
            {key: [value] for key, value in at.items()}, average=columns - set(at)
        )

    def _encode(self, frame: FrameLike | None, random: bool) -> Predictors:
        if frame is None:
            fitted = self._observed.predictors
            return fitted if random else fitted.averaged()
        for factor in (*self._encoding.random, *self._encoding.pools()):
            if random and factor.column not in column_names(frame):
                raise ValueError(f"There is no {factor.column!r}. For an average group, pass random=False.")
        return self._encoding.predictors(frame, random=random)

    def _plot_curves(
        self, ax: "Axes", name: str, prob: float, xscale: str | None, mark: curve_plot.Marks
    ) -> None:
        posterior, observed, family = self._posterior, self._observed, self._posterior.family
        fitted = posterior.restore(posterior.averaged().total(observed.predictors)[0, 0])
        terms = {at: term for at, term in enumerate(self._encoding.shaped) if term.variable.name == name}
        first = min(terms)
        x = np.append(observed.predictors.x[first], [posterior.knots[at][0] for at in terms])
        curve_plot.set_scale(ax, terms[first].axis, x, xscale)
        term, members = terms[first], observed.predictors.members
        factor = term.by or term.pool
        for number, level in enumerate(factor.levels if factor else ["posterior mean"]):
            curve = self.curve(name, {factor.column: level} if factor else None)
            grid = curve_plot.grid(ax, curve._paths.landmarks(200))
            rows = (
                np.flatnonzero(members[first] == number)
                if term.pool
                else observed.predictors.rows_of(first + number)
            )
            band, y = curve._curve_band(grid, prob, 0, False), observed.per_unit(family)[rows]
            if term.pool:
                is_named = len(term.pool.levels) <= curve_plot.MOST_CURVES
                colour = curve_plot.line(ax, term.axis, grid, band["mean"], str(level) if is_named else None)
            else:
                colour = curve_plot.band(ax, term.axis, grid, band, str(level), color=None)
            # Under a link there are no partial residuals, so rows are shown only if no other term moves them.
            if family.link is IDENTITY or len(self._encoding.columns()) == 1 + bool(factor):
                y = y + (
                    np.interp(curve._x, grid, band["mean"]) - fitted[rows] if family.link is IDENTITY else 0
                )
                curve_plot.rows(ax, curve, observed, rows, y, prob, colour, None)
            curve_plot.marks(ax, curve, mark, prob, colour, False)
        if term.pool:
            band = self.curve(name)._curve_band(grid, prob, 0, False)
            curve_plot.band(ax, term.axis, grid, band, "common curve", color="black")
        plots.label(ax, name, observed.mean_name(family), legend=factor is not None)

    def _coefficients(self) -> dict[str, np.ndarray]:
        names = self._encoding.linear_names()
        spreads = [term.spread for term in self._encoding.linear] + [1.0] * len(names)
        sites, spread = self._posterior.sites, self._posterior.scale.spread
        return {name: sites["linear"][..., at] * (spread / spreads[at]) for at, name in enumerate(names)}

    def _effects(self) -> dict[str, np.ndarray]:
        sites, spread = self._posterior.sites, self._posterior.scale.spread
        return {
            f"{factor.column}[{level}]": spread * sites[f"group{index}_effects"][..., at]
            for index, factor in enumerate(self._encoding.random)
            for at, level in enumerate(factor.levels)
        }

    def _by_term(self) -> Draws:
        posterior, spread, taken, found = self._posterior, self._posterior.scale.spread, self._scalars(), {}
        for term, paths in zip(self._encoding.shaped, posterior.curves, strict=True):
            found[f"change({term.name})"] = spread * np.diff(paths.at(paths.knots[[0, -1]]))[..., 0]
            for kind in ("level", "rise", "shift", "shape", "tilt") if term.pool else ():
                if (draws := paths.sites.get(f"member_{kind}_spread")) is not None:
                    found[f"sd({term.name}: {kind})"] = draws * (spread if kind in ("level", "tilt") else 1)
        for name, draws in self._coefficients().items():
            found[f"slope({name})" if name in taken else name] = draws
        for index, factor in enumerate(self._encoding.random):
            found[f"sd({factor.column})"] = spread * posterior.sites[f"group{index}_sd"]
        return found

    def _scalars(self) -> Draws:
        posterior, level = self._posterior, self._posterior.sites.get("level")
        own = {} if level is None else {"level": posterior.scale.restore(level)}
        return own | posterior.noise_parameters(self._observed.predictors)

    def _vectors(self) -> Vectors:
        tables = [("effect", "term", self._by_term()), ("random_intercept", "group", self._effects())]
        return {key: (axis, list(own), np.dstack([*own.values()])) for key, axis, own in tables if own}

    def _to_record(self) -> dict:
        own = {"kind": "formula", "formula": self.formula}
        return super()._to_record() | own | self._encoding.to_record()

    @staticmethod
    def _from_record(record: dict, custom: Sequence[Choice]) -> "FormulaFit":
        shared = Posterior.from_record(record, custom), Observed.from_record(record)
        return FormulaFit(*shared, Encoding.from_record(record), record["formula"])
