"""The terms of a formula, once they have seen the data: what turns any data frame into predictors."""

from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np

from constrained_gp import checks
from constrained_gp.columns import Axis, Column, read_column, read_labels
from constrained_gp.models.rows import Predictors

TRANSFORMS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "log": np.log,
    "log2": np.log2,
    "log10": np.log10,
    "log1p": np.log1p,
    "sqrt": np.sqrt,
}


class Variable(NamedTuple):
    """A numeric column, perhaps through one of `TRANSFORMS`."""

    column: str
    transform: str | None = None

    @property
    def name(self) -> str:
        return f"{self.transform}({self.column})" if self.transform else self.column

    def read(self, frame: Any, rows: Any = slice(None), axis: Axis | None = None) -> Column:
        """Return the chosen rows, on `axis` if that is given."""
        data = column_of(frame, self.column)
        if self.transform is None and axis is not None:
            return Column(axis, axis.read(data, self.column, rows))
        column = read_column(data, self.column, rows, times=self.transform is None)
        if self.transform is None:
            return column
        with np.errstate(all="ignore"):
            return read_column(TRANSFORMS[self.transform](column.values), self.name)


class Factor(NamedTuple):
    column: str
    levels: tuple[Any, ...]

    @staticmethod
    def of(frame: Any, column: str, rows: Any) -> "Factor":
        return Factor(column, tuple(read_labels(column_of(frame, column), column, rows).categories.tolist()))

    def codes(self, data: Any, rows: Any = slice(None)) -> np.ndarray:
        """Return the number of each row's level."""
        labels = read_labels(data, self.column, rows)
        numbers = {level: number for number, level in enumerate(self.levels)}
        for level in labels.categories.tolist():
            if level not in numbers:
                seen = ", ".join(map(repr, self.levels[:12])) + (", ..." if len(self.levels) > 12 else "")
                raise ValueError(
                    f"The level {level!r} of {self.column!r} was not seen in fitting, only {seen}."
                )
        return np.array([numbers[level] for level in labels.categories.tolist()], int)[labels.codes]


class Shaped(NamedTuple):
    """One curve. With `by`, it applies to the rows at one level of that factor."""

    variable: Variable
    axis: Axis
    by: Factor | None = None
    level: int = 0

    @property
    def name(self) -> str:
        return self.variable.name + (f"[{self.by.levels[self.level]}]" if self.by else "")


class Linear(NamedTuple):
    variable: Variable
    axis: Axis
    centre: float
    spread: float


class Categorical(NamedTuple):
    """A shift for each level but the first. `shares` are those levels' shares of the fitted rows."""

    factor: Factor
    shares: tuple[float, ...]


class Terms(NamedTuple):
    shaped: tuple[Shaped, ...]
    linear: tuple[Linear, ...]
    categorical: tuple[Categorical, ...]
    random: tuple[Factor, ...]

    def columns(self) -> set[str]:
        numeric: list[Shaped | Linear] = [*self.shaped, *self.linear]
        factors = [*(term.factor for term in self.categorical), *self.random]
        return {term.variable.column for term in numeric} | {factor.column for factor in factors}

    def predictors(
        self, frame: Any, rows: Any = slice(None), random: bool = True, average: Collection[str] = ()
    ) -> Predictors:
        """Encode the chosen rows of a frame.

        Without `random`, all rows are of an average group. Terms in the columns `average` are not read,
        and add their average; the frame must then have one row.
        """

        def numbers(term: Shaped | Linear, otherwise: float) -> np.ndarray:
            if term.variable.column in average:
                return np.full(1, otherwise)
            return term.variable.read(frame, rows, term.axis).values

        def codes(factor: Factor) -> np.ndarray:
            return factor.codes(column_of(frame, factor.column), rows)

        def applies(term: Shaped) -> np.ndarray | None:
            if term.variable.column in average:
                return np.zeros(1)
            return None if term.by is None else 1.0 * (codes(term.by) == term.level)

        def dummies(factor: Factor, shares: tuple[float, ...]) -> np.ndarray:
            if factor.column in average:
                return np.zeros((1, len(shares)))
            return (codes(factor)[:, None] == np.arange(1, len(factor.levels))) - np.array(shares)

        x = tuple(numbers(term, 0.0) for term in self.shaped)
        columns = [
            ((numbers(term, term.centre) - term.centre) / term.spread)[:, None] for term in self.linear
        ]
        columns += [dummies(*term) for term in self.categorical]
        groups = tuple(
            codes(factor) if random and factor.column not in average else np.full(len(x[0]), -1)
            for factor in self.random
        )
        return Predictors(
            x, tuple(map(applies, self.shaped)), np.hstack(columns) if columns else None, groups
        )

    def linear_names(self) -> list[str]:
        """One for each column of `Predictors.linear`."""
        levels = [
            f"{factor.column}[{level}]" for factor, _ in self.categorical for level in factor.levels[1:]
        ]
        return [term.variable.name for term in self.linear] + levels


def column_names(frame: Any) -> list[str]:
    """The names in a data frame, or in a mapping of columns."""
    if not (hasattr(frame, "columns") or hasattr(frame, "keys")):
        raise TypeError(f"Pass a data frame, or a dict of columns, not {type(frame).__name__}.")
    return [name for name in (frame.columns if hasattr(frame, "columns") else frame) if isinstance(name, str)]


def column_of(frame: Any, name: str) -> Any:
    checks.check_choice("column", name, column_names(frame))
    return frame[name]
