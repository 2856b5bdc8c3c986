"""Results as plain dicts, lists and arrays. The keys here are the file format: see docs/saving.md."""

import datetime
from typing import Any

import pandas as pd

from constrained_gp.columns import Axis, Column
from constrained_gp.models.families import FAMILIES
from constrained_gp.models.rows import Predictors
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.formula_fit import FormulaFit
from constrained_gp.results.posterior import Placement, Posterior, Scale
from constrained_gp.results.result import Observed
from constrained_gp.results.sparse_fit import SparseFit
from constrained_gp.results.sparse_posterior import SparsePosterior
from constrained_gp.terms import Categorical, Factor, Linear, Shaped, Terms, Variable


def to_record(fit: Any) -> dict[str, Any]:
    posterior, (predictors, y, size) = fit._posterior, fit._observed
    record = {
        "family": posterior.family.name,
        "scale": posterior.scale,
        "sites": posterior.sites,
        "curves": posterior.placements,
        "bounds": [str(float(bound)) for bound in posterior.bounds],
        "unit_size": posterior.unit_size,
        "predictors": predictors,
        "y": [y.name, y.values],
        "size": size,
    }
    if isinstance(fit, CurveFit):
        return record | {"kind": "curve", "axis": _axis(fit._axis)}
    if isinstance(fit, SparseFit):
        names = (
            None
            if isinstance(fit._names, pd.RangeIndex)
            else [write_label(name) for name in fit._names.tolist()]
        )
        return record | {
            "kind": "sparse",
            "names": names,
            "centres": posterior.centres,
            "spreads": posterior.spreads,
        }
    shaped, linear, categorical, random = fit._terms
    return record | {
        "kind": "formula",
        "formula": fit.formula,
        "shaped": [
            [variable, _axis(axis), by and _factor(by), level] for variable, axis, by, level in shaped
        ],
        "linear": [[variable, _axis(axis), centre, spread] for variable, axis, centre, spread in linear],
        "categorical": [[_factor(factor), shares] for factor, shares in categorical],
        "random": list(map(_factor, random)),
    }


def from_record(record: dict[str, Any]) -> Any:
    x, applies, linear, groups = record["predictors"]
    y = Column(Axis(record["y"][0]), record["y"][1])
    observed = Observed(Predictors(tuple(x), tuple(applies), linear, tuple(groups)), y, record["size"])
    shared = (FAMILIES[record["family"]], Scale(*record["scale"]), record["sites"])
    if record["kind"] == "sparse":
        names = record["names"]
        index = (
            pd.RangeIndex(len(record["centres"])) if names is None else pd.Index(list(map(read_label, names)))
        )
        return SparseFit(
            SparsePosterior(*shared, centres=record["centres"], spreads=record["spreads"]), observed, index
        )
    low, high = map(float, record["bounds"])
    posterior = Posterior(
        *shared, tuple(Placement(*curve) for curve in record["curves"]), (low, high), record["unit_size"]
    )
    if record["kind"] == "curve":
        return CurveFit(posterior, observed, _read_axis(record["axis"]))
    terms = Terms(
        tuple(
            Shaped(Variable(*variable), _read_axis(axis), by and _read_factor(by), level)
            for variable, axis, by, level in record["shaped"]
        ),
        tuple(
            Linear(Variable(*variable), _read_axis(axis), *scale)
            for variable, axis, *scale in record["linear"]
        ),
        tuple(Categorical(_read_factor(factor), tuple(shares)) for factor, shares in record["categorical"]),
        tuple(map(_read_factor, record["random"])),
    )
    return FormulaFit(posterior, observed, terms, record["formula"])


def write_label(label: Any) -> Any:
    """Return a level, a name or an origin as JSON can hold it."""
    if label is None or isinstance(label, str | int | float):
        return label
    if isinstance(label, datetime.datetime):
        return [
            "time",
            label.isoformat(),
            getattr(label.tzinfo, "key", None) or getattr(label.tzinfo, "zone", None),
        ]
    if isinstance(label, datetime.date):
        return ["date", label.isoformat()]
    if isinstance(label, datetime.timedelta):
        return ["duration", pd.Timedelta(label).isoformat()]
    if isinstance(label, pd.Period):
        return ["period", label.ordinal, label.freqstr]
    if isinstance(label, pd.Interval):
        return ["interval", *map(write_label, (label.left, label.right, label.closed))]
    if isinstance(label, tuple):
        return ["tuple", *map(write_label, label)]
    if hasattr(label, "item"):
        return write_label(label.item())
    raise TypeError(
        f"Cannot save the label {label!r}. Use text, numbers, times, intervals or tuples of those."
    )


def read_label(label: Any) -> Any:
    match label:
        case ["time", text, zone]:
            return pd.Timestamp(text).tz_convert(zone) if zone else pd.Timestamp(text)
        case ["date", text]:
            return datetime.date.fromisoformat(text)
        case ["duration", text]:
            return pd.Timedelta(text)
        case ["period", ordinal, frequency]:
            return pd.Period(ordinal=ordinal, freq=frequency)
        case ["interval", *parts]:
            return pd.Interval(*map(read_label, parts))
        case ["tuple", *parts]:
            return tuple(map(read_label, parts))
    return label


def _axis(axis: Axis) -> list:
    return [axis.name, write_label(axis.origin)]


def _read_axis(axis: list) -> Axis:
    return Axis(axis[0], read_label(axis[1]))


def _factor(factor: Factor) -> list:
    return [factor.column, list(map(write_label, factor.levels))]


def _read_factor(factor: list) -> Factor:
    return Factor(factor[0], tuple(map(read_label, factor[1])))
