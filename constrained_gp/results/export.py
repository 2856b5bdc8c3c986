"""A fit in ArviZ's layout. ArviZ and xarray are slow to import, so they are imported on first use."""

from typing import TYPE_CHECKING, Any

import numpy as np

from constrained_gp.columns import Column
from constrained_gp.results.posterior import Posterior

if TYPE_CHECKING:
    import xarray as xr

# Few enough that ArviZ's plots show every variable.
_CURVE_POINTS = 11
MAX_POINTWISE = 2 * 10**8


def groups(posterior: Posterior, x: Column, y: Column, pointwise: bool) -> dict[str, "xr.Dataset"]:
    """Return the datasets that ArviZ expects, by group name."""
    import xarray as xr

    chains, count = posterior.shape
    if pointwise and chains * count * len(x.values) > MAX_POINTWISE:
        raise ValueError(
            f"{len(x.values):,} rows times {chains * count:,} draws is over the limit of {MAX_POINTWISE:,} "
            "pointwise values. Call to_arviz(pointwise=False), or fit with a smaller num_samples."
        )
    dims = ("chain", "draw")
    coords = {"chain": np.arange(chains), "draw": np.arange(count)}
    rows = {"row": np.arange(len(x.values))}
    points = posterior.landmarks(_CURVE_POINTS)
    variables = {name: (dims, draws) for name, draws in posterior.parameters().items()}
    result = {
        "posterior": xr.Dataset(
            {"curve": ((*dims, "x"), posterior.curve(points)), **variables}, coords | {"x": points}
        ),
        "observed_data": xr.Dataset({"y": ("row", y.values.copy(), {"long_name": y.name})}, rows),
        "constant_data": xr.Dataset({"x": ("row", x.values.copy(), {"long_name": x.name})}, rows),
    }
    # Only NUTS can diverge, but ArviZ's plots look for the field.
    diverging = posterior.sites.get("diverging", np.zeros(posterior.shape, bool))
    result["sample_stats"] = xr.Dataset({"diverging": (dims, diverging)}, coords)
    if pointwise:
        levels = np.random.default_rng(0).random((chains, count, len(x.values)))
        for name, values in (
            ("posterior_predictive", posterior.observe(x.values, levels)),
            ("log_likelihood", posterior.log_likelihood(x.values, y.values)),
        ):
            result[name] = xr.Dataset({"y": ((*dims, "row"), values)}, coords | rows)
    return result


def to_arviz(datasets: dict[str, Any]) -> Any:
    """Wrap datasets in the container that the installed ArviZ takes."""
    import arviz
    import xarray as xr

    if arviz.__version__.startswith("0."):
        return arviz.InferenceData(**datasets)
    return xr.DataTree.from_dict(datasets)
