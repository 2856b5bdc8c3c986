"""A formula that has seen its data: what turns any data frame into predictors."""

from collections.abc import Collection, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from constrained_gp.data import checks, columns
from constrained_gp.data.columns import Axis, Column, ColumnLike, FrameLike, Selection, read_column
from constrained_gp.data.labels import read_label, write_label
from constrained_gp.data.predictors import COMMON, Predictors

TRANSFORMS = {name: getattr(np, name) for name in ("log", "log2", "log10", "log1p", "sqrt")}


class Variable(NamedTuple):
    """A numeric column, perhaps through one of `TRANSFORMS`."""

    column: str
    transform: str | None = None

    @property
    def name(self) -> str:
        return f"{self.transform}({self.column})" if self.transform else self.column

    def read(self, frame: FrameLike, rows: Selection = slice(None), axis: Axis | None = None) -> Column:
        """Return the chosen rows, on `axis` if that is given."""
        data = column_of(frame, self.column)
        if self.transform is None and axis is not None:
            return Column(axis, axis.read(data, self.column, rows))
        column = read_column(data, self.column, rows, times=self.transform is None)
        if self.transform is None:
            return column
        if self.transform in ("log", "log2", "log10") and np.any(column.values == 0):
            raise ValueError(
                f"{self.name} is infinite where {self.column!r} is 0. In a shaped term, use {self.column!r} "
                "itself: the knots follow log-spaced doses, and the controls stay in. Elsewhere, try log1p."
            )
        with np.errstate(all="ignore"):
            return read_column(TRANSFORMS[self.transform](column.values), self.name)


class Factor(NamedTuple):
    column: str
    levels: tuple[Hashable, ...]

    @staticmethod
    def of(frame: FrameLike, column: str, rows: Selection) -> "Factor":
        return Factor(
            column, tuple(columns.read_labels(column_of(frame, column), column, rows).categories.tolist())
        )

    def codes(self, data: ColumnLike, rows: Selection = slice(None)) -> np.ndarray:
        """Return the number of each row's level."""
        labels = columns.read_labels(data, self.column, rows)
        numbers = {level: number for number, level in enumerate(self.levels)}
        for level in labels.categories.tolist():
            if level not in numbers:
                seen = ", ".join(map(repr, self.levels[:12])) + (", ..." if len(self.levels) > 12 else "")
                raise ValueError(f"The level {level!r} of {self.column!r} was not seen in the fit: {seen}.")
        return np.array([numbers[level] for level in labels.categories.tolist()], int)[labels.codes]

    def to_record(self) -> list:
        return [self.column, list(map(write_label, self.levels))]

    @staticmethod
    def from_record(record: list) -> "Factor":
        return Factor(record[0], tuple(map(read_label, record[1])))


class Shaped(NamedTuple):
    """With `by`, a curve applies to the rows at one level of that factor. With `pool`, it varies by level."""

    variable: Variable
    axis: Axis
    by: Factor | None = None
    level: int = 0
    pool: Factor | None = None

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


class Encoding(NamedTuple):
    shaped: tuple[Shaped, ...]
    linear: tuple[Linear, ...]
    categorical: tuple[Categorical, ...]
    random: tuple[Factor, ...]

    def columns(self) -> set[str]:
        numeric: list[Shaped | Linear] = [*self.shaped, *self.linear]
        factors = [*(term.factor for term in self.categorical), *self.random]
        factors += [factor for term in self.shaped if (factor := term.by or term.pool)]
        return {term.variable.column for term in numeric} | {factor.column for factor in factors}

    def predictors(
        self,
        frame: FrameLike,
        rows: Selection = slice(None),
        random: bool = True,
        average: Collection[str] = (),
    ) -> Predictors:
        """Encode the chosen rows of a frame.

        Without `random`, all rows are of an average group. Encoding in the columns `average` are not read,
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
        parts = [(numbers(term, term.centre) - term.centre) / term.spread for term in self.linear]
        parts += [dummies(*term) for term in self.categorical]

        def known(factor: Factor, otherwise: int) -> np.ndarray:
            return codes(factor) if random and factor.column not in average else np.full(len(x[0]), otherwise)

        groups = tuple(known(factor, -1) for factor in self.random)
        members = tuple(term.pool and known(term.pool, COMMON) for term in self.shaped)
        linear = np.column_stack(parts) if parts else None
        return Predictors(
            x, tuple(map(applies, self.shaped)), linear, groups, (), members if self.pools() else ()
        )

    def pools(self) -> list[Factor]:
        return [term.pool for term in self.shaped if term.pool]

    def linear_names(self) -> list[str]:
        """One for each column of `Predictors.linear`."""
        shifts = (f"{each.column}[{level}]" for each, _ in self.categorical for level in each.levels[1:])
        return [*(term.variable.name for term in self.linear), *shifts]

    def to_record(self) -> dict[str, list]:
        return {
            "shaped": [
                [x, axis.to_record(), by and by.to_record(), at, *([pool.to_record()] if pool else [])]
                for x, axis, by, at, pool in self.shaped
            ],
            "linear": [[x, axis.to_record(), *scale] for x, axis, *scale in self.linear],
            "categorical": [[factor.to_record(), shares] for factor, shares in self.categorical],
            "random": [factor.to_record() for factor in self.random],
        }

    @staticmethod
    def from_record(record: Mapping[str, list]) -> "Encoding":
        axis, factor = Axis.from_record, Factor.from_record
        return Encoding(
            tuple(
                Shaped(Variable(*x), axis(on), by and factor(by), at, *map(factor, pool))
                for x, on, by, at, *pool in record["shaped"]
            ),
            tuple(Linear(Variable(*x), axis(on), *scale) for x, on, *scale in record["linear"]),
            tuple(Categorical(factor(own), tuple(shares)) for own, shares in record["categorical"]),
            tuple(map(factor, record["random"])),
        )


def column_names(frame: FrameLike) -> list[str]:
    """The names in a data frame, or in a mapping of columns."""
    if not (hasattr(frame, "columns") or hasattr(frame, "keys")):
        raise TypeError(f"Pass a data frame, or a dict of columns, not {type(frame).__name__}.")
    return [name for name in (frame.columns if hasattr(frame, "columns") else frame) if isinstance(name, str)]


def column_of(frame: FrameLike, name: str) -> ColumnLike:
    checks.check_choice("column", name, column_names(frame))
    return frame[name]


def named_sizes(frame: FrameLike, sizes: Mapping[str, ColumnLike | None]) -> dict[str, ColumnLike | None]:
    """Look up those options, such as `weights`, that name a column."""
    return {key: column_of(frame, size) if isinstance(size, str) else size for key, size in sizes.items()}
