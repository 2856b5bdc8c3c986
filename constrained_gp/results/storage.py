"""Writes and reads records: plain dicts, lists and arrays. See docs/saving.md for the format.

The libraries for netCDF are slow to import, so they are imported on first use.
"""

import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from constrained_gp.results.draft import Draft, replacing

FORMAT_VERSION = 3
_GROUP = "constrained_gp"

Result = TypeVar("Result")
Fetch = Callable[[dict], dict]  # puts the arrays into a part of a record


class MissingChoiceError(ValueError):
    """A file names a user's own prior, shape or family, which was not given."""


def write(path: str | os.PathLike, view: dict, record: dict) -> None:
    """Write ArviZ's groups and a record. Functions in it are called in turn, so that memory stays small."""
    import h5netcdf
    import xarray as xr

    with replacing(Path(path).expanduser().resolve()) as draft:
        draft.write(xr.DataTree.from_dict(view).to_netcdf(engine="h5netcdf"))
        with h5netcdf.File(draft, "r+") as file:
            _write(file.create_group(_GROUP), record, draft)


def read(path: str | os.PathLike, build: Callable[[dict, Fetch], Result]) -> Result:
    """Return what `build` makes of the file's record, whose arrays it fetches as it needs them."""
    import h5netcdf

    def fetch(entry: dict) -> dict | np.ndarray:
        if entry.keys() != {"start", "shape", "dtype"}:
            return entry
        values = group["numbers"][entry["start"] : entry["start"] + math.prod(entry["shape"])]
        return values.reshape(entry["shape"]).astype(entry["dtype"])

    with Path(path).expanduser().open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                if (version := int((group := file[_GROUP]).attrs["format_version"])) <= FORMAT_VERSION:
                    record = json.loads(group["contents"][:].tobytes())
                    return build(record, lambda part: json.loads(json.dumps(part), object_hook=fetch))
        except MissingChoiceError:
            raise
        except (OSError, LookupError, ValueError, TypeError, RuntimeError, AttributeError) as error:
            raise ValueError(f"{str(path)!r} is damaged, or is not a result of constrained-gp.") from error
    raise ValueError(
        f"{str(path)!r} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade constrained-gp."
    )


def _write(group: Any, record: dict, draft: Draft) -> None:
    """All arrays go end to end into `numbers`, and all else into `contents`, as JSON."""
    group.attrs["format_version"] = FORMAT_VERSION
    group.dimensions["number"] = None
    numbers = group.create_variable("numbers", ("number",), "f8", chunks=(4096,), fletcher32=True)

    def store(part: np.ndarray | np.generic | Callable[[], dict]) -> object:
        if not isinstance(part, np.ndarray):
            return part() if callable(part) else part.item()
        draft.check()
        start = len(numbers)
        group.resize_dimension("number", start + part.size)
        numbers[start:] = part.ravel()
        return {"start": start, "shape": part.shape, "dtype": part.dtype.name}

    text = np.frombuffer(json.dumps(record, default=store).encode(), np.uint8)
    group.dimensions["byte"] = len(text)
    group.create_variable("contents", ("byte",), data=text, fletcher32=True)
