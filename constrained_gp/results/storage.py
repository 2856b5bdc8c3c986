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

FORMAT_VERSION = 4
_GROUP = "constrained_gp"
# A call to the library costs as much as writing thousands of numbers.
_BUFFER = 2**18

Result = TypeVar("Result")
Fetch = Callable[[Any], Any]  # puts the arrays into a part of a record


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
        is_short = version > 3 and _is_short(dtype := np.dtype(entry["dtype"]))
        values = variables[is_short][entry["start"] : entry["start"] + math.prod(entry["shape"])]
        return (values.view(dtype) if is_short else values.astype(entry["dtype"])).reshape(entry["shape"])

    with Path(path).expanduser().open("rb") as stream:
        try:
            with h5netcdf.File(stream, "r") as file:
                if (version := int((group := file[_GROUP]).attrs["format_version"])) <= FORMAT_VERSION:
                    variables = group["numbers"], group.variables.get("words")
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


def _is_short(dtype: np.dtype) -> bool:
    return dtype.name in ("float32", "int32")


class _Variable:
    """A netCDF variable that grows."""

    def __init__(self, group: Any, name: str, dtype: str) -> None:
        self._group, self._dimension, self._waiting, self._length = group, name[:-1], list[np.ndarray](), 0
        group.dimensions[self._dimension], self._written = None, 0
        self._values = group.create_variable(name, (self._dimension,), dtype, chunks=(4096,), fletcher32=True)

    def append(self, values: np.ndarray) -> int:
        """Return where the values start."""
        self._waiting.append(values)
        self._length += len(values)
        if self._length > self._written + _BUFFER:
            self.flush()
        return self._length - len(values)

    def flush(self) -> None:
        if self._length > self._written:
            self._group.resize_dimension(self._dimension, self._length)
            self._values[self._written :] = np.concatenate(self._waiting)
        self._waiting, self._written = [], self._length


def _write(group: Any, record: dict, draft: Draft) -> None:
    """Arrays go end to end into `numbers` or `words`, and all else into `contents`, as JSON."""
    group.attrs["format_version"] = FORMAT_VERSION
    numbers, words = _Variable(group, "numbers", "f8"), _Variable(group, "words", "u4")

    def store(part: np.ndarray | np.generic | Callable[[], dict]) -> object:
        if not isinstance(part, np.ndarray):
            return part() if callable(part) else part.item()
        variable, values = (
            (words, part.ravel().view("u4")) if _is_short(part.dtype) else (numbers, part.ravel())
        )
        start = variable.append(values[:0])
        for first in range(0, len(values), _BUFFER):
            draft.check()
            variable.append(values[first : first + _BUFFER])
        return {"start": start, "shape": part.shape, "dtype": part.dtype.name}

    text = np.frombuffer(json.dumps(record, default=store).encode(), np.uint8)
    numbers.flush()
    words.flush()
    group.dimensions["byte"] = len(text)
    group.create_variable("contents", ("byte",), data=text, fletcher32=True)
