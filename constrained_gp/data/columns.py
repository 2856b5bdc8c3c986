"""Turns the columns that users hold into float64 arrays. All data come in through here."""

import datetime
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from constrained_gp.data import checks
from constrained_gp.data.labels import read_label, write_label

# A list, an array, or a column of pandas or polars; and a table of those, or a dict of them.
ColumnLike: TypeAlias = ArrayLike | Sequence | pd.Series
FrameLike: TypeAlias = pd.DataFrame | Mapping[str, ColumnLike]
TableLike: TypeAlias = FrameLike | ArrayLike
Selection: TypeAlias = slice | np.ndarray  # of rows
# A value of x, or several, in the user's own type.
Place: TypeAlias = float | datetime.date | datetime.timedelta

_DAY, _PANDAS = pd.Timedelta(days=1), (pd.Series, pd.DataFrame)
_NOT_NUMBERS = (str, bytes, complex, np.datetime64, np.timedelta64)
_DATES, _DURATIONS = ("datetime64", "datetime", "date"), ("timedelta64", "timedelta")


class Axis(NamedTuple):
    """A column's name and kind. Times are counted in days from `origin`, and `levels` from 0."""

    name: str
    origin: pd.Timestamp | pd.Timedelta | None = None
    levels: tuple = ()  # of ordered categories

    @property
    def kind(self) -> str:
        if self.levels:
            return "ordered categories"
        if isinstance(self.origin, pd.Timestamp):
            return "dates with a time zone" if self.origin.tz else "dates without a time zone"
        return "numbers" if self.origin is None else "durations"

    def read(self, data: ColumnLike, role: str = "x", rows: Selection = slice(None)) -> np.ndarray:
        """Return new values on this axis, which must be of its kind."""
        if self.levels:
            labels = as_series(data, role).iloc[rows]
            codes = pd.Index(self.levels, tupleize_cols=False).get_indexer(labels)
            if np.any(codes < 0):
                raise ValueError(
                    f"{role} holds {labels.iloc[codes.argmin()]!r}, which is not one of {self.levels}."
                )
            return codes.astype(float)
        column = read_column(data, role, rows)
        if column.axis.kind != self.kind and len(column.values):
            raise TypeError(f"{role} holds {column.axis.kind}, but the fit's {self.name!r} has {self.kind}.")
        is_time = column.axis.origin is not None
        return _days(as_series(data, role).iloc[rows], self.origin) if is_time else column.values

    def restore(self, values: np.ndarray | float) -> Any:
        """Return a number or a vector in the user's own type. Between two levels, that is the later one."""
        if self.levels:
            codes = np.ceil(np.nan_to_num(values, nan=-1, posinf=-1, neginf=-1) - 1e-9).astype(int)
            return np.array([*self.levels, None], object)[codes]
        if self.origin is None:
            return values
        return self.origin + pd.to_timedelta(np.round(np.multiply(values, 86400e6)), unit="us")

    def show(self, value: float, digits: int = 4) -> str:
        return f"{value:.{digits}g}" if self.kind == "numbers" else str(self.restore(value))

    def labels(self, values: np.ndarray) -> list[str]:
        """Show values with enough digits to tell them apart."""
        choices = ([self.show(value, digits) for value in values] for digits in range(4, 18))
        return max(choices, key=lambda labels: len(set(labels)))

    def to_record(self) -> list:
        return [self.name, write_label(self.origin), *map(write_label, self.levels)]

    @staticmethod
    def from_record(record: list) -> "Axis":
        return Axis(record[0], read_label(record[1]), tuple(map(read_label, record[2:])))


class Column(NamedTuple):
    axis: Axis
    values: np.ndarray

    @property
    def name(self) -> str:
        return self.axis.name


def read_column(data: ColumnLike, role: str, rows: Selection = slice(None), times: bool = True) -> Column:
    """Return the chosen `rows` as a finite vector, named as the user named it, or else after its `role`."""
    series = as_column(data, role)
    name = series.name if isinstance(series.name, str) and series.name else role
    label = role if name == role else f"{role} ({name!r})"
    series = series.iloc[rows]
    if is_categorical(series) and times:
        checks.check_finite(label, values := np.where(series.isna(), np.nan, series.cat.codes))
        return Column(Axis(name, levels=tuple(series.cat.categories.tolist())), values)
    if isinstance(series.dtype, pd.PeriodDtype):
        raise TypeError(f"{label} holds periods. Choose a moment in each, as with .dt.to_timestamp().")
    kind, origin = pd.api.types.infer_dtype(series), None
    if times and kind in _DATES + _DURATIONS and series.notna().any():
        origin = pd.to_datetime(series).min() if kind in _DATES else pd.Timedelta(0)
    elif series.dtype.kind not in "biuf":
        for value in series.dropna():
            if isinstance(value, _NOT_NUMBERS) or not hasattr(value, "__float__"):
                raise TypeError(
                    f"{label} must hold real numbers, but holds {value!r}. "
                    "Convert it first, for example with pandas.to_numeric() or pandas.to_datetime(), or "
                    "to an ordered Categorical if it is a predictor with levels."
                )
        series = pd.Series(np.where(series.isna(), np.nan, series.to_numpy(object)).astype(float))
    values = series.to_numpy(float, copy=True, na_value=np.nan) if origin is None else _days(series, origin)
    checks.check_finite(label, values)
    return Column(Axis(name, origin), values)


def read_matrix(data: Any, role: str) -> tuple[pd.Index, np.ndarray]:
    """Return the names and the values of a table of numbers. An array's columns are named by position."""
    data = data.toarray() if sparse.issparse(data) else data
    shape = np.shape(data)
    if len(shape) != 2 or not shape[1]:
        raise ValueError(f"{role} must be a table, with a row for each response, but has shape {shape}.")
    names = pd.Index(data.columns) if hasattr(data, "columns") else pd.RangeIndex(shape[1])
    if names.has_duplicates:
        raise ValueError(f"{role} has several columns named {names[names.duplicated()][0]!r}.")
    values = np.asanyarray(data)
    if values.dtype.kind in "biuf" and np.isfinite(values).all() and not np.ma.is_masked(values):
        return names, np.array(values, float)
    columns = (data[name] if hasattr(data, "columns") else values[:, name] for name in names)
    read = []
    for name, column in zip(names, columns, strict=True):
        axis, numbers = read_column(as_series(column, role).rename(None), f"{role}[{name!r}]")
        if axis.origin is not None:
            raise TypeError(f"{axis.name} holds {axis.kind}. Convert them to numbers, such as days.")
        read.append(numbers)
    return names, np.column_stack(read)


def find_columns(names: pd.Index, wanted: Iterable[object]) -> np.ndarray:
    """Return the positions of some columns."""
    positions = names.get_indexer(wanted := list(wanted))
    if (positions < 0).any():
        raise ValueError(f"X has no column {wanted[positions.argmin()]!r}. Its first are {list(names[:5])}.")
    return positions


def read_labels(data: ColumnLike, role: str, rows: Selection = slice(None)) -> pd.Categorical:
    """Return a column of group labels. Levels are sorted, unless the column has an order of its own."""
    labels = pd.Categorical(data if is_categorical(data) else as_series(data, role))[rows]
    checks.check_finite(role, np.where(labels.codes < 0, np.nan, 0))
    return labels.remove_unused_categories()


def is_categorical(data: ColumnLike) -> bool:
    return isinstance(getattr(data, "dtype", None), pd.CategoricalDtype)


def check_paired(given: Mapping[str, ColumnLike]) -> int:
    """Refuse columns whose rows cannot be paired by position. Returns their length."""
    (first, length), *others = ((role, (np.shape(data) or (1,))[0]) for role, data in given.items())
    for role, other in others:
        if other != length:
            raise ValueError(f"{first} and {role} must have the same length, got {length} and {other}.")
    indexed = [(role, data.index) for role, data in given.items() if isinstance(data, _PANDAS)]
    for role, index in indexed[1:]:
        if not index.equals(indexed[0][1]):
            raise ValueError(
                f"{indexed[0][0]} and {role} have different indexes, so it is unclear which rows belong "
                "together. Use .align() to pair them by label, or .to_numpy() to pair them by position."
            )
    return length


def indexed_like(table: pd.DataFrame, data: object) -> pd.DataFrame:
    """Give a table the index of the pandas object that it answers."""
    return table.set_axis(data.index) if isinstance(data, _PANDAS) else table


def as_column(data: Any, role: str) -> pd.Series:
    """As `as_series`, but ordered categories of text or intervals keep their order."""
    series, dtype = as_series(data, role), getattr(data, "dtype", None)
    # Polars calls them an Enum.
    if dtype is not None and (getattr(dtype, "ordered", False) or type(dtype).__name__ == "Enum"):
        levels = list(dtype.categories)
        if any(isinstance(level, str | pd.Interval) for level in levels):
            return series.astype(pd.CategoricalDtype(levels, ordered=True))
    return series


def as_series(data: Any, role: str) -> pd.Series:
    """Return any one column as a pandas Series, with its values as they are."""
    if np.shape(data)[1:] not in ((), (1,)):
        raise ValueError(f"{role} must be one column, but has shape {np.shape(data)}.")
    if hasattr(data, "columns"):
        data = data[data.columns[0]]
    if isinstance(data, pd.Series | pd.Index) and not is_categorical(data):
        return pd.Series(data)
    # NumPy would turn a list of numbers with one text in it into text throughout.
    values = np.asarray(data, object if isinstance(data, list | tuple | datetime.date) else None).ravel()
    values = values.astype(values.dtype.newbyteorder("="))
    series = pd.Series(values, name=getattr(data, "name", None)).infer_objects()
    # Polars hands NumPy its times in UTC.
    if zone := getattr(getattr(data, "dtype", None), "time_zone", None):
        series = series.dt.tz_localize("UTC").dt.tz_convert(zone)
    return series.mask(np.ma.getmaskarray(data).ravel()) if np.ma.is_masked(data) else series


def _days(series: pd.Series, origin: pd.Timestamp | pd.Timedelta) -> np.ndarray:
    times = pd.to_datetime(series) if isinstance(origin, pd.Timestamp) else pd.to_timedelta(series)
    return ((times - origin) / _DAY).to_numpy(float, na_value=np.nan)
