"""A fit in ArviZ's layout. ArviZ and xarray are slow to import, so this module is imported on first use."""

from typing import Any

import numpy as np
import xarray as xr

from constrained_gp.results import bands
from constrained_gp.results.many_fit import ManyFit
from constrained_gp.results.result import Result


def groups(result: Result, pointwise: bool) -> dict[str, xr.Dataset]:
    """Return the datasets that ArviZ expects, by group name. Users' names appear only as labels."""
    posterior, observed = result._posterior, result._observed
    predictors, y, size = observed.predictors, observed.y.values, observed.sizes()
    dims = ("chain", "draw")
    coords = dict(zip(dims, map(np.arange, posterior.shape), strict=True))
    rows = np.arange(len(y))
    scalars = {name: (dims, draws) for name, draws in result._scalars().items()}
    vectors = {
        name: xr.DataArray(draws, {axis: labels}, (*dims, axis))
        for name, (axis, labels, draws) in result._vectors().items()
    }
    constants = {"x": predictors.x[0]} if len(predictors.x) == 1 else {}
    constants |= {} if observed.size is None else {posterior.family.size_name: size}
    # Only NUTS can diverge, but ArviZ's plots look for the field.
    diverging = posterior.sites.get("diverging", np.zeros(posterior.shape, bool))
    datasets = {
        "posterior": xr.Dataset(vectors | scalars, coords),
        "observed_data": xr.Dataset({"y": ("row", y, {"long_name": observed.y.name})}, {"row": rows}),
        "constant_data": xr.Dataset(
            {name: ("row", values) for name, values in constants.items()}, {"row": rows}
        ),
        "sample_stats": xr.Dataset({"diverging": (dims, diverging)}, coords),
    }
    datasets = {name: dataset.copy(deep=True) for name, dataset in datasets.items() if dataset}
    if pointwise:
        by_row: dict[str, bands.DrawsAt] = {
            "posterior_predictive": lambda at: posterior.observe(predictors.take(at), size[at], at[0], False),
            "log_likelihood": lambda at: posterior.log_likelihood(predictors.take(at), y[at], size[at]),
        }
        advice = "Call to_arviz(pointwise=False), or fit with a smaller num_samples."
        for name, draws_at in by_row.items():
            values = bands.all_draws(draws_at, rows, posterior.shape, advice)
            datasets[name] = xr.Dataset({"y": ((*dims, "row"), values)}, coords | {"row": rows})
    return datasets


def many_groups(many: ManyFit) -> dict[str, xr.Dataset]:
    """Return each group's curve at its left end and its change, for as many draws as all have, up to 250."""
    ends = [np.stack(list(fit._scalars().values())[:2])[..., :250] for fit in many.values()]
    count = min(draws.shape[-1] for draws in ends)
    stacked, dims = np.stack([draws[..., :count] for draws in ends], -1), ("chain", "draw", "group")
    coords = dict(
        zip(dims, (np.arange(stacked.shape[1]), np.arange(count), list(map(str, many))), strict=True)
    )
    return {"posterior": xr.Dataset({"intercept": (dims, stacked[0]), "change": (dims, stacked[1])}, coords)}


def to_arviz(datasets: dict[str, Any]) -> Any:
    """Wrap datasets in the container that the installed ArviZ takes."""
    import arviz

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)
