"""The result of `fit_sparse`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from constrained_gp.data import checks
from constrained_gp.data import columns as tables
from constrained_gp.data.columns import ColumnLike, TableLike, find_columns, indexed_like
from constrained_gp.data.labels import read_label, write_label
from constrained_gp.data.predictors import Predictors
from constrained_gp.models.families import FAMILIES
from constrained_gp.models.links import Scale
from constrained_gp.models.regression import Regression
from constrained_gp.models.sparse.error_law import Mixture
from constrained_gp.results import bands, plots
from constrained_gp.results.observed import Observed
from constrained_gp.results.result import Result, Vectors
from constrained_gp.results.sparse_posterior import SparsePosterior, inclusion_by_chain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Summaries and ArviZ show the columns that are in at least this share of draws.
_SHOWN = 0.05


class SparseFit(Result):
    """A sparse linear regression. Everything that it returns is in the units of the data."""

    _posterior: SparsePosterior

    def __init__(self, posterior: SparsePosterior, observed: Observed, names: pd.Index) -> None:
        self._posterior, self._observed, self._names = posterior, observed, names
        self._matrix = np.asarray(observed.predictors.linear)

    def coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each column's `inclusion` probability, and its mean and `prob` interval over all models."""
        inclusion = self._inclusion()
        seen = np.flatnonzero(inclusion)
        table = bands.band(self._posterior.coefficients, seen, math.prod(self._posterior.shape), prob)
        table = table.set_axis(seen).reindex(range(len(inclusion)), fill_value=0.0)
        table.insert(0, "inclusion", inclusion)
        return table.set_axis(self._names)

    def models(self, count: int = 10) -> pd.DataFrame:
        """Return the `count` most probable sets of `columns`, with their `probability`."""
        supports, _, counts = self._supports()
        top = np.argsort(-counts, kind="stable")[: checks.check_count("count", count, 1, 10**6)]
        columns = [tuple(self._names[support[support >= 0]]) for support in supports[top]]
        return pd.DataFrame({"columns": columns, "probability": counts[top] / counts.sum()})

    def credible_sets(self, prob: float = 0.95, min_correlation: float = 0.5) -> pd.DataFrame:
        """Return disjoint sets of correlated `columns`, of which at least one is in with that `probability`.

        That is at least `prob`. `correlation`, the least in size inside a set, is at least `min_correlation`.
        """
        checks.check_probability("prob", prob)
        checks.check_probability("min_correlation", min_correlation)
        posterior, inclusion = self._posterior, self._inclusion()
        seen = np.argsort(-inclusion, kind="stable")[: np.count_nonzero(inclusion)]
        present = (posterior.matrix[:, seen] != 0).astype(float)
        columns, is_open, sets = self._standardised(seen), np.ones(len(seen), bool), []
        for first in np.flatnonzero(inclusion[seen] >= 0.01):
            members, uncovered, least = [], np.ones(present.shape[0]), np.ones(len(seen))
            gains = is_open * (np.arange(len(seen)) == first)
            while uncovered.mean() > 1 - prob and gains.any():
                members.append(gains.argmax())
                uncovered *= 1 - present[:, members[-1:]].toarray()[:, 0]
                least = np.minimum(least, np.abs(columns[:, members[-1]] @ columns) / len(columns))
                gains = (uncovered @ present) * is_open * (least >= min_correlation)
            if uncovered.mean() <= 1 - prob:
                is_open[members] = False
                sets.append((tuple(self._names[seen[members]]), 1 - uncovered.mean(), least[members].min()))
        return pd.DataFrame(sets, columns=["columns", "probability", "correlation"])

    def predict(self, X: TableLike | None = None, prob: float = 0.95, kind: str = "curve") -> pd.DataFrame:
        """Return the posterior `mean` and a `prob` band from `lower` to `upper`, one row for each of X's.

        The default is the fitted rows. ``kind="observation"`` gives a band that holds a new response.
        """
        predictors = self._encode(X)
        size = self._new_sizes(kind, False, {"weights": None}, predictors.num_rows())
        return indexed_like(self._row_band(predictors, prob, size, False), X)

    def draws(self, X: TableLike | None = None) -> np.ndarray:
        """Return draws of the regression's mean at the rows of X, as an array (chain, draw, row)."""
        return self._row_draws(self._encode(X))

    def error_density(self, errors: ColumnLike | None = None, prob: float = 0.95) -> pd.DataFrame:
        """Return the density's `mean` and `prob` band at `errors`, which by default span the residuals."""
        posterior, spread = self._posterior, self._posterior.scale.spread
        if errors is None:
            errors = 1.25 * np.quantile(np.abs(self._residuals()), 0.98) * np.linspace(-1, 1, 201)
        errors = tables.read_column(errors, "errors", times=False).values

        def density(at: np.ndarray) -> np.ndarray:
            logs = [posterior.mixture.log_density_and_score(error[None] / spread)[0] for error in at]
            return np.exp(np.concatenate(logs, -1)) / spread

        table = bands.band(density, errors, math.prod(posterior.shape), prob)
        return table.set_axis(pd.Index(errors, name="error"))

    def normal_approximation(self, columns: Sequence | None = None, prob: float = 0.95) -> pd.DataFrame:
        """Return the Bernstein-von Mises normal for one model, beside the posterior given that model.

        Its centre is the efficient one-step estimate, and its precision the Fisher information of the learnt
        error times ``X.T @ X``. The model is `columns`, or the most probable. Intervals hold `prob`.
        """
        checks.check_probability("prob", prob)
        posterior, (supports, which, counts) = self._posterior, self._supports()
        chosen = supports[counts.argmax()] if columns is None else np.sort(find_columns(self._names, columns))
        chosen = chosen[chosen >= 0]
        matches = [at for at, own in enumerate(supports) if np.array_equal(own[own >= 0], chosen)]
        if not matches or counts[matches[0]] < 2:
            raise ValueError(f"The chains did not stay in {list(self._names[chosen])}. See models().")
        draws = np.flatnonzero(which == matches[0])
        values = np.c_[posterior.sites["level"].ravel(), posterior.matrix[:, chosen].toarray()][draws]
        design = np.c_[np.ones(len(self._matrix)), self._standardised(chosen)]

        # The posterior mean of the error's density is itself a mixture.
        some = draws[:: max(len(draws) // 40, 1)]
        weights, *atoms = (part.reshape(len(which), -1)[some].ravel() for part in posterior.mixture)
        law = Mixture(weights / len(some), *atoms)
        residuals = posterior.scale.standardise(self._observed.y.values) - design @ values.mean(0)
        parts = np.array_split(residuals, len(design) // 1000 + 1)
        score = np.concatenate([law.log_density_and_score(part)[1] for part in parts])
        covariance = np.linalg.inv(law.information() * design.T @ design)
        centre, sd = values.mean(0) + covariance @ (score @ design), np.sqrt(np.diag(covariance))
        reach = ndtri((1 + prob) / 2) * sd
        table = pd.DataFrame({"mean": centre, "sd": sd, "lower": centre - reach, "upper": centre + reach})
        table = table.assign(posterior_mean=values.mean(0), posterior_sd=values.std(0))[1:]
        units = posterior.scale.spread / posterior.spreads[chosen]
        return table.mul(units, axis=0).set_axis(self._names[chosen])

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return `prob` intervals and diagnostics for the size, the noise and the likelier coefficients."""
        _, labels, draws = self._vectors()["coefficient"]
        shown = {f"coefficient[{label}]": draws[..., at] for at, label in enumerate(labels)}
        return bands.describe(self._scalars() | shown, prob)

    def plot(self, prob: float = 0.95) -> "Figure":
        """Draw the inclusions, and `prob` bands for the likelier coefficients and the error's density."""
        figure, (left, middle, right) = plots.panels(3)
        table = self.coefficients(prob)
        left.vlines(np.arange(len(table)), 0, table["inclusion"], color="C0")
        plots.label(left, "column number", "inclusion probability")
        plots.intervals(middle, table.iloc[self._shown()], f"change in {self._observed.y.name} per unit")
        self.plot_errors(right, prob)
        return figure

    def plot_errors(self, ax: "Axes | None" = None, prob: float = 0.95) -> "Axes":
        """Draw the error's density and its `prob` band over the residuals, on `ax` or on new axes."""
        ax, band, residuals = plots.axes_or_new(ax), self.error_density(prob=prob), self._residuals()
        counts, edges = np.histogram(residuals, 30, (band.index[0], band.index[-1]))
        ax.stairs(counts / len(residuals) / np.diff(edges), edges, fill=True, color="0.85", label="residuals")
        plots.line_in_band(ax, band.index.to_numpy(), band, "learnt density")
        plots.label(ax, f"error in {self._observed.y.name}", "density", legend=True)
        return ax

    def __repr__(self) -> str:
        columns = f"{np.sum(self._inclusion() > 0.5)} of {len(self._names):,} columns"
        return f"<SparseFit: {self._observed.y.name!r} on {columns}, {self._extent()}>"

    def _encode(self, data: Any) -> Predictors:
        if data is None:
            return self._observed.predictors
        by_position = isinstance(self._names, pd.RangeIndex)
        if hasattr(data, "columns") and (not by_position or self._names.isin(data.columns).all()):
            find_columns(pd.Index(data.columns), self._names)
            data = data[list(self._names)]
        matrix = tables.read_matrix(data, "X")[1]
        if matrix.shape[1] != len(self._names):
            raise ValueError(f"X has {matrix.shape[1]} columns, but the fit has {len(self._names)}.")
        return Predictors((), (), matrix)

    def _inclusion(self) -> np.ndarray:
        return inclusion_by_chain(self._posterior.sites["index"], len(self._names)).mean(0)

    def _shown(self) -> np.ndarray:
        inclusion = self._inclusion()
        return np.flatnonzero(inclusion >= min(_SHOWN, inclusion.max()) if inclusion.any() else True)

    def _standardised(self, at: np.ndarray) -> np.ndarray:
        return (self._matrix[:, at] - self._posterior.centres[at]) / self._posterior.spreads[at]

    def _supports(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct supports, which of them each draw has, and how many draws have each."""
        index = np.sort(self._posterior.sites["index"].reshape(math.prod(self._posterior.shape), -1))
        return np.unique(index, axis=0, return_inverse=True, return_counts=True)

    def _residuals(self) -> np.ndarray:
        return self._observed.y.values - self._posterior.mean_at(self._matrix)

    def _scalars(self) -> dict[str, np.ndarray]:
        posterior = self._posterior
        intercept = self._mean_at(Predictors((), (), np.zeros((1, len(self._names)))))(np.arange(1))[..., 0]
        size = (posterior.sites["index"] >= 0).sum(-1).astype(float)
        return {"intercept": intercept, "size": size} | posterior.noise_parameters()

    def _vectors(self) -> Vectors:
        shown = self._shown()
        labels = list(map(str, self._names[shown]))
        return {"coefficient": ("column", labels, self._posterior.coefficients(shown))}

    def _to_record(self) -> dict:
        names = None if isinstance(self._names, pd.RangeIndex) else list(map(write_label, self._names))
        columns = {"centres": self._posterior.centres, "spreads": self._posterior.spreads}
        return super()._to_record() | {"kind": "sparse", "names": names} | columns

    @staticmethod
    def _from_record(record: dict, custom: object) -> "SparseFit":
        names, columns = record["names"], {key: record[key] for key in ("centres", "spreads")}
        model, scale = Regression((), FAMILIES[record["family"]]), Scale(*record["scale"])
        index = pd.Index(range(len(record["centres"])) if names is None else list(map(read_label, names)))
        posterior = SparsePosterior(model, scale, record["sites"], **columns)
        return SparseFit(posterior, Observed.from_record(record), index)
