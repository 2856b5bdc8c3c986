"""A fit in ArviZ's layout. ArviZ and xarray are slow to import, so this module is imported on first use."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from constrained_gp.numerics.arrays import Draws
from constrained_gp.results import bands
from constrained_gp.results.observed import Observed
from constrained_gp.results.posterior import Posterior


def groups(posterior: Posterior, observed: Observed, scalars: Draws, vectors: dict, pointwise: bool) -> dict:
    """Return the datasets that ArviZ expects, by group name. Users' names appear only as labels."""
    predictors, y, size = observed.predictors, observed.y.values, observed.sizes()
    dims = ("chain", "draw")
    coords = dict(zip(dims, map(np.arange, posterior.shape), strict=True))
    rows = np.arange(len(y))
    found = {name: xr.DataArray(own, {axis: at}, (*dims, axis)) for name, (axis, at, own) in vectors.items()}
    found |= {name: xr.DataArray(draws, dims=dims) for name, draws in scalars.items()}
    constants = {"x": predictors.x[0]} if len(predictors.x) == 1 else {}
    constants |= {} if observed.size is None else {posterior.family.size_name: size}
    constants |= {
        name: own for name, own in (("sd", observed.sd), ("censored", observed.sides)) if own is not None
    }
    # Only NUTS can diverge, but ArviZ's plots look for the field.
    diverging = posterior.sites.get("diverging", np.zeros(posterior.shape, bool))
    datasets = {
        "posterior": xr.Dataset(found, coords),
        "observed_data": xr.Dataset({"y": ("row", y, {"long_name": observed.y.name})}, {"row": rows}),
        "constant_data": xr.Dataset({name: ("row", own) for name, own in constants.items()}, {"row": rows}),
        "sample_stats": xr.Dataset({"diverging": (dims, diverging)}, coords),
    }
    datasets = {name: dataset.copy(deep=True) for name, dataset in datasets.items() if dataset}
    if pointwise:
        following = None
        if observed.previous is not None:
            following = np.full(len(y), -1)
            following[observed.previous[observed.previous >= 0]] = rows[observed.previous >= 0]
        by_row: dict[str, bands.DrawsAt] = {
            "posterior_predictive": lambda at: posterior.observe(predictors.take(at), size[at], at[0], False),
            "log_likelihood": lambda at: posterior.log_likelihood(observed, at, following),
        }
        advice = "Call to_arviz(pointwise=False), or fit with a smaller num_samples."
        for name, draws_at in by_row.items():
            values = bands.all_draws(draws_at, rows, posterior.shape, advice)
            datasets[name] = xr.Dataset({"y": ((*dims, "row"), values)}, coords | {"row": rows})
    return datasets


def many_groups(scalars: Iterable[Draws], labels: list[str]) -> dict:
    """Return each group's curve at its left end and its change, for as many draws as all have, up to 250."""
    ends = [np.stack([own["intercept"], own["change"]])[..., :250] for own in scalars]
    count = min(draws.shape[-1] for draws in ends)
    stacked, dims = np.stack([draws[..., :count] for draws in ends], -1), ("chain", "draw", "group")
    coords = {"chain": np.arange(stacked.shape[1]), "draw": np.arange(count), "group": labels}
    return {"posterior": xr.Dataset({"intercept": (dims, stacked[0]), "change": (dims, stacked[1])}, coords)}


def to_arviz(datasets: dict) -> Any:
    """Wrap datasets in the container that the installed ArviZ takes."""
    import arviz

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)
