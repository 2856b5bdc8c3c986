"""The result of `fit_many`."""

import mmap
import pickle
import tempfile
import warnings
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from constrained_gp.data import checks
from constrained_gp.data.labels import read_label, write_label
from constrained_gp.results import curve_plot, plots
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.quantity import Quantity
from constrained_gp.results.result import Viewable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_PLACES = ("crossing", "effective_dose", "benchmark_dose", "onset", "plateau", "peak", "calibrate")
_QUESTIONS = (*_PLACES, "value", "change", "area", "probability_flat", "check_shape")
# Fits past this many bytes wait in a temporary file.
_IN_MEMORY = 2**28
# Matplotlib has this many colours.
_MOST_CURVES = 10


class Outcome(NamedTuple):
    """How one group's fit went. `note` holds its warnings, or the error that left it with no fit."""

    rows: int
    converged: bool = False
    ess: float = np.nan
    r_hat: float = np.nan
    note: str = ""


Entry = tuple[Hashable, Outcome, CurveFit | None]


class ManyFit(Mapping[Hashable, CurveFit], Viewable):
    """A mapping from each fitted group's label to its `CurveFit`."""

    def __init__(self, name: str, labels: list, results: Iterable[Entry]) -> None:
        self._name, self._outcomes = name, dict.fromkeys(labels, Outcome(0))
        spans = {}
        with tempfile.SpooledTemporaryFile(_IN_MEMORY) as file:
            for label, outcome, fit in results:
                self._outcomes[label] = outcome
                if fit is not None:
                    # The model stays out, since a user's classes need not survive pickling.
                    model, *rest = (getattr(fit._posterior, field.name) for field in fields(Posterior))
                    start = file.tell()
                    pickle.dump((rest, fit._observed, fit._axis), file, pickle.HIGHEST_PROTOCOL)
                    spans[label] = model, slice(start, file.tell())
            is_large = file.tell() > _IN_MEMORY
            file.seek(0)
            file.flush()
            # Slices of a map have no position in the file, which threads and forks would share.
            self._bytes = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
        self._spans = {label: spans[label] for label in labels if label in spans}

    def __getitem__(self, label: Hashable) -> CurveFit:
        if label not in self._spans:
            why = self._outcomes[label].note if label in self._outcomes else "There is no such group."
            raise KeyError(f"{label!r} has no fit. {why}")
        model, span = self._spans[label]
        rest, observed, axis = pickle.loads(self._bytes[span])
        return CurveFit(Posterior(model, *rest), observed, axis)

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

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
        summary, answers, errors, num_warned = self.summary(), [], [], 0
        for row, label in enumerate(self._outcomes):
            notes: list = []
            try:
                with warnings.catch_warnings(record=True, action="always") as caught:
                    answer = _as_row(ask(self[label], *args, **kwargs), prob) if label in self._spans else {}
                notes, num_warned = [each.message for each in caught], num_warned + bool(caught)
            except ValueError as error:
                answer, notes = {}, [error]
                errors.append(error)
            answers.append(answer)
            summary.iloc[row, -1] = " ".join(map(str, [*notes, summary.iloc[row, -1]])).strip()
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
        if labels is None and len(self) > _MOST_CURVES:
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
        entries = [(label, outcome, self.get(label)) for label, outcome in self._outcomes.items()]
        return ManyFit, (self._name, list(self._outcomes), entries)

    def _groups(self, pointwise: bool) -> dict:
        from constrained_gp.results import export

        return export.many_groups((fit._scalars() for fit in self.values()), list(map(str, self)))

    def _to_record(self) -> dict:
        groups = [
            [write_label(label), outcome, lambda label=label: (fit := self.get(label)) and fit._to_record()]
            for label, outcome in self._outcomes.items()
        ]
        return {"kind": "many", "name": self._name, "groups": groups}

    @staticmethod
    def _from_record(record: dict, read: Callable[[dict], CurveFit]) -> "ManyFit":
        groups = [(read_label(label), Outcome(*outcome), own) for label, outcome, own in record["groups"]]
        entries = ((label, outcome, own and read(own)) for label, outcome, own in groups)
        return ManyFit(record["name"], [label for label, *_ in groups], entries)


def _as_row(answer: object, prob: float) -> dict:
    answer = answer.summary(prob) if isinstance(answer, Quantity) else answer
    if hasattr(answer, "_asdict"):
        return answer._asdict()
    return dict(answer) if isinstance(answer, Mapping | pd.Series) else {"value": answer}
