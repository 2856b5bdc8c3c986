"""The result of `fit_many`."""

import functools
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis
from constrained_gp.data.labels import read_label, write_label
from constrained_gp.inference.library.packed import Layout, Packed, Table
from constrained_gp.models.choice import Choice
from constrained_gp.results import curve_plot, plots
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.quantity import Quantity
from constrained_gp.results.result import Viewable
from constrained_gp.results.shelf import Held, Shelf
from constrained_gp.results.storage import Fetch

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLACES = ("crossing", "effective_dose", "benchmark_dose", "onset", "plateau", "peak", "calibrate")
_QUESTIONS = (*_PLACES, "value", "change", "area", "probability_flat", "check_shape")


class Outcome(NamedTuple):
    """How one group's fit went. `note` holds its warnings, or the error that left it with no fit."""

    rows: int
    converged: bool = False
    ess: float = np.nan
    r_hat: float = np.nan
    note: str = ""


Entry = tuple[Hashable, Outcome, Held | None]


class ManyFit(Mapping[Hashable, CurveFit], Viewable):
    """A mapping from each fitted group's label to its `CurveFit`."""

    def __init__(self, name: str, labels: list, results: Iterable[Entry]) -> None:
        self._name, self._outcomes = name, dict.fromkeys(labels, Outcome(0))

        def fits() -> Iterator[tuple[Hashable, Held]]:
            for label, outcome, held in results:
                self._outcomes[label] = outcome
                if held:
                    yield label, held

        self._shelf = Shelf(fits())
        self._fitted = [label for label in labels if label in self._shelf]

    def __getitem__(self, label: Hashable) -> CurveFit:
        if label not in self._shelf:
            why = self._outcomes[label].note if label in self._outcomes else "There is no such group."
            raise KeyError(f"{label!r} has no fit. {why}")
        return self._shelf[label].fit()

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._fitted)

    def __len__(self) -> int:
        return len(self._fitted)

    def summary(self) -> pd.DataFrame:
        """Return each group's `rows`, whether it `converged`, its `ess` and `r_hat`, and any `note`."""
        index = pd.Index(list(self._outcomes), name=self._name, tupleize_cols=False)
        return pd.DataFrame(list(self._outcomes.values()), index)

    def table(
        self, question: str | Callable, *args: object, prob: float = 0.95, **kwargs: object
    ) -> pd.DataFrame:
        """Return each group's answer to a question, beside its `summary`.

        Args:
            question: The name of a question, such as "effective_dose", or a function of a `CurveFit` that
                returns a `Quantity`, a number or a mapping. It is called with `args` and `kwargs`.
            prob: The probability of a `Quantity`'s interval.
        """
        checks.check_probability("prob", prob)
        if not callable(question):
            checks.check_choice("question", question, _QUESTIONS)
        ask = question if callable(question) else getattr(CurveFit, question)
        answers, errors, texts, num_warned = [], [], [], 0
        for label, outcome in self._outcomes.items():
            notes: list = []
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    answer = _as_row(ask(self[label], *args, **kwargs), prob) if label in self._shelf else {}
                notes, num_warned = [each.message for each in caught], num_warned + bool(caught)
            except ValueError as error:
                answer, notes = {}, [error]
                errors.append(error)
            answers.append(answer)
            texts.append(" ".join(map(str, [*notes, outcome.note])).strip())
        summary = self.summary().assign(note=texts)
        if errors and len(errors) == len(self):
            raise errors[0]
        if num_warned:
            message = f"The answers for {num_warned} of {len(summary)} groups have a warning, under `note`."
            warnings.warn(message, checks.DataWarning, stacklevel=2)
        return pd.concat([pd.DataFrame(answers, summary.index), summary], axis=1)

    def plot(
        self,
        labels: Iterable[Hashable] | None = None,
        ax: "Axes | None" = None,
        *,
        xscale: str | None = None,
        **options: Any,
    ) -> "Axes":
        """Draw the groups in `labels`, or all. `ax`, `xscale` and `options` are as for `CurveFit.plot`."""
        if labels is None and len(self) > curve_plot.MOST_CURVES:
            raise ValueError(f"{len(self):,} curves are too many for one plot. Pass a list of their labels.")
        fits = {
            label: self[label]
            for label in (self if labels is None else [labels] if isinstance(labels, str) else labels)
        }
        if not fits:
            raise ValueError("labels names no group.")
        ax, x = plots.axes_or_new(ax), np.concatenate([fit._x for fit in fits.values()])
        curve_plot.set_scale(ax, next(iter(fits.values()))._axis, x, xscale)
        xscale = "linear" if ax.get_xscale() == "linear" else None
        for label, fit in fits.items():
            fit.plot(ax, xscale=xscale, label=str(label), **options)
        return ax

    def __repr__(self) -> str:
        converged = sum(outcome.converged for outcome in self._outcomes.values())
        groups = f"{len(self._outcomes):,} groups by {self._name!r}"
        return f"<ManyFit: {groups}, {len(self):,} fitted, {converged:,} converged>"

    def __reduce__(self) -> tuple:
        entries = [(label, outcome, self._shelf.get(label)) for label, outcome in self._outcomes.items()]
        return ManyFit, (self._name, list(self._outcomes), entries)

    def _groups(self, pointwise: bool) -> dict:
        from constrained_gp.results import export

        return export.many_groups((fit._scalars() for fit in self.values()), list(map(str, self)))

    def _to_record(self) -> dict:
        def record(label: Hashable) -> dict | None:
            if not (held := self._shelf.get(label)):
                return None
            own = held.fit()._to_record()
            if held.packed:
                # The empty sites still say what kind of model it is.
                own["sites"] = dict.fromkeys(own["sites"])
                own["packed"] = [self._shelf.tables.index(held.packed[0]), *held.packed[1]]
            return own

        groups = [
            [write_label(label), own, functools.partial(record, label)]
            for label, own in self._outcomes.items()
        ]
        tables = [[table.entries, table.layout] for table in self._shelf.tables]
        return {"kind": "many", "name": self._name, "groups": groups, "tables": tables}

    @staticmethod
    def _from_record(record: dict, fetch: Fetch, custom: Sequence[Choice]) -> "ManyFit":
        tables = [Table(own, Layout.from_record(layout)) for own, layout in fetch(record.get("tables", []))]

        def read(own: dict) -> Held:
            number, *draws = own.get("packed", [None])
            rows = Observed.from_record(own), Axis.from_record(own["axis"])
            return Held(
                Posterior.from_record(own, custom), rows, (tables[number], Packed(*draws)) if draws else None
            )

        groups = [(read_label(label), Outcome(*outcome), own) for label, outcome, own in record["groups"]]
        entries = ((label, outcome, own and read(fetch(own))) for label, outcome, own in groups)
        return ManyFit(record["name"], [label for label, *_ in groups], entries)


def _as_row(answer: object, prob: float) -> dict:
    answer = answer.summary(prob) if isinstance(answer, Quantity) else answer
    if hasattr(answer, "_asdict"):
        return answer._asdict()
    return dict(answer) if isinstance(answer, Mapping | pd.Series) else {"value": answer}
