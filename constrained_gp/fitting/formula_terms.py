"""Decides from the data what each term of a formula is."""

import collections

import numpy as np

from constrained_gp.data.columns import FrameLike, Selection, is_categorical, read_labels
from constrained_gp.data.encoding import Categorical, Encoding, Factor, Linear, Shaped, Variable, column_of
from constrained_gp.data.formula import Formula
from constrained_gp.models.links import Scale

MAX_CURVES, MAX_COEFFICIENTS, MAX_LEVELS = 12, 150, 500


def check_roles(formula: Formula) -> list[str]:
    """Refuse a formula with no curve, or whose terms could not be told apart. Returns its columns."""
    if not formula.shaped:
        raise ValueError("The formula needs a shaped term, such as increasing(x) or unconstrained(x).")
    variables = [formula.response, *(term.variable for term in formula.shaped), *formula.plain]
    columns = [variable.column for variable in variables] + formula.categorical + formula.random
    for column, uses in collections.Counter(columns).items():
        if uses > 1:
            raise ValueError(
                f"The formula uses {column!r} in {uses} terms. To give a curve two shapes, nest them: "
                "increasing(concave(x))."
            )
    return columns + [term.options["by"] for term in formula.shaped if "by" in term.options]


def encode(formula: Formula, frame: FrameLike, rows: Selection) -> Encoding:
    shaped = []
    for variable, _, options, _ in formula.shaped:
        axis = variable.read(frame, rows).axis
        by = Factor.of(frame, options["by"], rows) if "by" in options else None
        if (pool := options.get("pool", False)) is not False:
            if pool is not True or by is None:
                raise ValueError("pool is True or False, and goes with by: increasing(x, by=g, pool=True).")
            if not 2 <= len(by.levels) <= MAX_LEVELS:
                raise ValueError(
                    f"pool=True takes 2 to {MAX_LEVELS} levels, but {by.column!r} has {len(by.levels):,}. "
                    "For a screen, use fit_many."
                )
            shaped.append(Shaped(variable, axis, pool=by))
            continue
        shaped += [Shaped(variable, axis, by, level) for level in range(len(by.levels) if by else 1)]
    if len(shaped) > MAX_CURVES:
        cure = "For many groups, add pool=True to the term, or use fit_many."
        raise ValueError(f"The formula has {len(shaped)} curves, over the limit of {MAX_CURVES}. {cure}")

    # Each level of a `by` factor has its own height, unless random intercepts give it one.
    factors = [term.by.column for term in shaped if term.by and term.by.column not in formula.random]
    factors, linear = factors + formula.categorical, []
    for variable in formula.plain:
        if variable.column in factors or _holds_labels(frame, variable, rows):
            factors.append(variable.column)
            continue
        axis, values = variable.read(frame, rows)
        if np.ptp(values) == 0:
            raise ValueError(f"{variable.name!r} is constant, so it has no slope. Drop it from the formula.")
        linear.append(Linear(variable, axis, *map(float, Scale.of(np.sort(values)))))
    categorical = []
    for column in dict.fromkeys(factors):
        factor = Factor.of(frame, column, rows)
        codes = factor.codes(column_of(frame, column), rows)
        if len(factor.levels) > 1:
            categorical.append(Categorical(factor, tuple((np.bincount(codes)[1:] / len(codes)).tolist())))
    random = tuple(Factor.of(frame, column, rows) for column in formula.random)
    encoding = Encoding(tuple(shaped), tuple(linear), tuple(categorical), random)
    if (count := len(encoding.linear_names())) > MAX_COEFFICIENTS:
        raise ValueError(
            f"The formula has {count:,} coefficients, over the limit of {MAX_COEFFICIENTS}. "
            "Give a factor with many levels random intercepts: (1 | group)."
        )
    return encoding


def _holds_labels(frame: FrameLike, variable: Variable, rows: Selection) -> bool:
    """Whether a column is categorical. Text that is mostly numbers is not: it is refused when read."""
    data = column_of(frame, variable.column)
    if variable.transform or is_categorical(data):
        return not variable.transform
    levels = read_labels(data, variable.column, rows).categories
    if not any(isinstance(level, str) for level in levels):
        return False
    numeric = levels.astype(str).str.fullmatch(r"\s*[-+<>$]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
    if numeric.mean() > 0.5:
        raise TypeError(
            f"{variable.column!r} holds numbers as text, such as {levels[numeric][0]!r}. Convert it with "
            f"pandas.to_numeric(), or write C({variable.column}) if they are labels."
        )
    return True
