"""The result of `fit_sparse`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from constrained_gp import checks
from constrained_gp.columns import find_columns, indexed_like, read_column, read_matrix
from constrained_gp.models.error_law import Mixture
from constrained_gp.models.rows import Predictors
from constrained_gp.results import bands, plots
from constrained_gp.results.result import Observed, Result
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

    def coefficients(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each column's `inclusion` probability, and `mean`, `lower` and `upper` over all models."""
        inclusion = self._inclusion()
        seen = np.flatnonzero(inclusion)
        table = bands.band(self._posterior.coefficients, seen, math.prod(self._posterior.shape), prob)
        table = table.set_axis(seen).reindex(range(len(inclusion)), fill_value=0.0)
        table.insert(0, "inclusion", inclusion)
        return table.set_axis(self._names)

    def models(self, count: int = 10) -> pd.DataFrame:
        """Return the most probable sets of `columns`, with their `probability`."""
        supports, _, counts = self._supports()
        top = np.argsort(-counts, kind="stable")[: checks.check_count("count", count, 1, 10**6)]
        columns = [tuple(self._names[support[support >= 0]]) for support in supports[top]]
        return pd.DataFrame({"columns": columns, "probability": counts[top] / counts.sum()})

    def credible_sets(self, prob: float = 0.95, min_correlation: float = 0.5) -> pd.DataFrame:
        """Return disjoint sets of correlated `columns`, of which at least one is in with that `probability`.

        `correlation` is the least absolute correlation inside the set.
        """
        checks.check_probability("prob", prob)
        checks.check_probability("min_correlation", min_correlation)
        posterior, inclusion = self._posterior, self._inclusion()
        seen = np.argsort(-inclusion, kind="stable")[: np.count_nonzero(inclusion)]
        present = (posterior.matrix[:, seen] != 0).astype(float)
        columns = (self._observed.predictors.linear[:, seen] - posterior.centres[seen]) / posterior.spreads[
            seen
        ]
        is_open, sets = np.ones(len(seen), bool), []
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

    def predict(self, X: Any = None, prob: float = 0.95, kind: str = "curve") -> pd.DataFrame:
        """Return the posterior `mean` and a band from `lower` to `upper`, one row for each of X's.

        The default is the fitted rows. ``kind="observation"`` gives a band that holds a new response.
        """
        predictors = self._encode(X)
        size = self._new_sizes(kind, False, {"weights": None}, predictors.num_rows())
        return indexed_like(self._row_band(predictors, prob, size, False), X)

    def draws(self, X: Any = None) -> np.ndarray:
        """Return draws of the regression's mean, as an array (chain, draw, row)."""
        return self._row_draws(self._encode(X))

    def error_density(self, errors: Any = None, prob: float = 0.95) -> pd.DataFrame:
        """Return the density's `mean` and band, indexed by `errors`. The default covers the residuals."""
        posterior, spread = self._posterior, self._posterior.scale.spread
        if errors is None:
            errors = 1.25 * np.quantile(np.abs(self._residuals()), 0.98) * np.linspace(-1, 1, 201)
        errors = read_column(errors, "errors", times=False).values

        def density(at: np.ndarray) -> np.ndarray:
            return (
                np.concatenate(
                    [
                        np.exp(posterior.mixture.log_density_and_score(error[None] / spread)[0])
                        for error in at
                    ],
                    -1,
                )
                / spread
            )

        return bands.band(density, errors, math.prod(posterior.shape), prob).set_axis(
            pd.Index(errors, name="error")
        )

    def normal_approximation(self, columns: Sequence[Any] | None = None, prob: float = 0.95) -> pd.DataFrame:
        """Return the Bernstein-von Mises normal for one model, beside the posterior given that model.

        Its centre is the efficient one-step estimate, and its precision the Fisher information of the learnt
        error times ``X.T @ X``. The default model is the most probable.
        """
        checks.check_probability("prob", prob)
        posterior, (supports, which, counts) = self._posterior, self._supports()
        chosen = supports[counts.argmax()] if columns is None else np.sort(find_columns(self._names, columns))
        chosen = chosen[chosen >= 0]
        matches = [
            number for number, support in enumerate(supports) if np.array_equal(support[support >= 0], chosen)
        ]
        if not matches or counts[matches[0]] < 2:
            raise ValueError(
                f"The chains did not stay in the model {list(self._names[chosen])}. See models()."
            )
        draws = np.flatnonzero(which == matches[0])
        values = np.column_stack(
            [posterior.sites["level"].ravel()[draws], posterior.matrix[:, chosen].toarray()[draws]]
        )
        design = (
            self._observed.predictors.linear[:, chosen] - posterior.centres[chosen]
        ) / posterior.spreads[chosen]
        design = np.column_stack([np.ones(len(design)), design])

        # The posterior mean of the error's density is itself a mixture.
        some = draws[:: max(len(draws) // 40, 1)]
        weights, locations, scales = (
            part.reshape(len(which), -1)[some].ravel() for part in posterior.mixture
        )
        law = Mixture(weights / len(some), locations, scales)
        residuals = posterior.scale.standardise(self._observed.y.values) - design @ values.mean(0)
        score = np.concatenate(
            [
                law.log_density_and_score(part)[1]
                for part in np.array_split(residuals, len(design) // 1000 + 1)
            ]
        )
        covariance = np.linalg.inv(law.information() * design.T @ design)
        centre, sd = values.mean(0) + covariance @ (score @ design), np.sqrt(np.diag(covariance))
        reach = ndtri((1 + prob) / 2) * sd
        table = pd.DataFrame({"mean": centre, "sd": sd, "lower": centre - reach, "upper": centre + reach})
        table = table.assign(posterior_mean=values.mean(0), posterior_sd=values.std(0))[1:]
        return table.mul(posterior.scale.spread / posterior.spreads[chosen], axis=0).set_axis(
            self._names[chosen]
        )

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Return estimates and diagnostics for the model's size, the noise and the likelier coefficients."""
        _, labels, draws = self._vectors()["coefficient"]
        shown = {f"coefficient[{label}]": draws[..., at] for at, label in enumerate(labels)}
        return bands.describe(self._scalars() | shown, prob)

    def plot(self, prob: float = 0.95) -> "Figure":
        """Draw the inclusion probabilities, the likelier coefficients and the error's density."""
        figure, (left, middle, right) = plots.panels(3)
        table = self.coefficients(prob)
        left.vlines(np.arange(len(table)), 0, table["inclusion"], color="C0")
        plots.label(left, "column number", "inclusion probability")
        plots.intervals(middle, table.iloc[self._shown()], f"change in {self._observed.y.name} per unit")
        self.plot_errors(right, prob)
        return figure

    def plot_errors(self, ax: "Axes | None" = None, prob: float = 0.95) -> "Axes":
        """Draw the error's density over the residuals, on new axes unless `ax` is given."""
        ax, band, residuals = plots.axes_or_new(ax), self.error_density(prob=prob), self._residuals()
        counts, edges = np.histogram(residuals, 30, (band.index[0], band.index[-1]))
        ax.stairs(counts / len(residuals) / np.diff(edges), edges, fill=True, color="0.85", label="residuals")
        plots.line_in_band(ax, band.index.to_numpy(), band, "learnt density")
        plots.label(ax, f"error in {self._observed.y.name}", "density", legend=True)
        return ax

    def __repr__(self) -> str:
        selected = np.sum(self._inclusion() > 0.5)
        return (
            f"<SparseFit: {self._observed.y.name!r} on {selected} of {len(self._names):,} columns, "
            f"{self._extent()}>"
        )

    def _encode(self, data: Any) -> Predictors:
        if data is None:
            return self._observed.predictors
        by_position = isinstance(self._names, pd.RangeIndex)
        if hasattr(data, "columns") and (not by_position or self._names.isin(data.columns).all()):
            find_columns(pd.Index(data.columns), self._names)
            data = data[list(self._names)]
        matrix = read_matrix(data, "X")[1]
        if matrix.shape[1] != len(self._names):
            raise ValueError(f"X has {matrix.shape[1]} columns, but the fit has {len(self._names)}.")
        return Predictors((), (), matrix)

    def _inclusion(self) -> np.ndarray:
        return inclusion_by_chain(self._posterior.sites["index"], len(self._names)).mean(0)

    def _shown(self) -> np.ndarray:
        inclusion = self._inclusion()
        return (
            np.flatnonzero(inclusion >= min(_SHOWN, inclusion.max())) if inclusion.any() else np.zeros(1, int)
        )

    def _supports(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The distinct supports, which of them each draw has, and how many draws have each."""
        index = np.sort(self._posterior.sites["index"].reshape(math.prod(self._posterior.shape), -1))
        return np.unique(index, axis=0, return_inverse=True, return_counts=True)

    def _residuals(self) -> np.ndarray:
        posterior = self._posterior
        columns = (self._observed.predictors.linear - posterior.centres) / posterior.spreads
        fitted = posterior.sites["level"].mean() + columns @ posterior.matrix.mean(0)
        return self._observed.y.values - posterior.scale.restore(fitted)

    def _scalars(self) -> dict[str, np.ndarray]:
        posterior = self._posterior
        intercept = self._mean_at(Predictors((), (), np.zeros((1, len(self._names)))))(np.arange(1))[..., 0]
        size = (posterior.sites["index"] >= 0).sum(-1).astype(float)
        return {"intercept": intercept, "size": size} | posterior.noise_parameters()

    def _vectors(self) -> dict[str, tuple[str, Any, np.ndarray]]:
        shown = self._shown()
        return {
            "coefficient": ("column", list(map(str, self._names[shown])), self._posterior.coefficients(shown))
        }
