"""Holds the fits of many groups in little memory."""

import dataclasses
import mmap
import pickle
import tempfile
import weakref
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from constrained_gp.inference.library.packed import Layout, Packed, Table
from constrained_gp.models.regression import Regression
from constrained_gp.results.curve_fit import CurveFit
from constrained_gp.results.posterior import Posterior

# Bytes past this many wait in a temporary file.
_IN_MEMORY = 2**26


class Held(NamedTuple):
    """A fit. If its draws are `packed`, its own sites are not read."""

    posterior: Posterior
    rows: tuple  # the other arguments of `CurveFit`
    packed: tuple[Table, Packed] | None = None

    @staticmethod
    def of(fit: CurveFit, packed: tuple[Table, Packed] | None = None) -> "Held":
        return Held(fit._posterior, (fit._observed, fit._axis), packed)

    def fit(self) -> CurveFit:
        sites = self.packed[1].sites(self.packed[0]) if self.packed else self.posterior.sites
        return CurveFit(dataclasses.replace(self.posterior, sites=sites), *self.rows)


class _Spool(tempfile.SpooledTemporaryFile):
    def contents(self) -> bytes | mmap.mmap:
        """Close it, and return what was written."""
        with self:
            is_large = self.tell() > _IN_MEMORY
            self.seek(0)
            self.flush()
            # Slices of a map have no position in the file, which threads and forks would share.
            return mmap.mmap(self.fileno(), 0, access=mmap.ACCESS_READ) if is_large else self.read()


class _Gatherer:
    """Copies the entries that are used from tables of one layout, each once."""

    def __init__(self) -> None:
        self.spool, self._count = _Spool(_IN_MEMORY), 0
        self._places = weakref.WeakKeyDictionary[Table, np.ndarray]()

    def add(self, table: Table, index: np.ndarray) -> np.ndarray:
        """Return the new places of some entries."""
        if table not in self._places:
            self._places[table] = np.full(len(table.entries), -1, np.int32)
        places = self._places[table]
        new = np.unique(index[places[index] < 0])
        places[new], self._count = self._count + np.arange(len(new)), self._count + len(new)
        self.spool.write(table.entries[new].tobytes())
        return places[index]


class Shelf(Mapping[Hashable, Held]):
    """Groups with packed draws share `tables`."""

    def __init__(self, fits: Iterable[tuple[Hashable, Held]]) -> None:
        self._spans: dict[Hashable, tuple[Regression, slice]] = {}
        gatherers: dict[tuple[Layout, np.dtype, int], _Gatherer] = {}
        spool = _Spool(_IN_MEMORY)
        try:
            for label, (posterior, rows, packed) in fits:
                own = None
                if packed:
                    (table, draws), posterior = packed, dataclasses.replace(posterior, sites={})
                    if (key := (table.layout, table.entries.dtype, table.entries.shape[1])) not in gatherers:
                        gatherers[key] = _Gatherer()
                    own = (
                        list(gatherers).index(key),
                        draws._replace(index=gatherers[key].add(table, draws.index)),
                    )
                # The model stays out, since a user's classes need not survive pickling.
                (model, *rest), start = (
                    (getattr(posterior, f.name) for f in dataclasses.fields(Posterior)),
                    spool.tell(),
                )
                pickle.dump((rest, rows, own), spool, pickle.HIGHEST_PROTOCOL)
                self._spans[label] = model, slice(start, spool.tell())
        finally:
            self._bytes, found = (
                spool.contents(),
                {key: own.spool.contents() for key, own in gatherers.items()},
            )
        self.tables = [
            Table(np.frombuffer(own, dtype).reshape(-1, width), layout)
            for (layout, dtype, width), own in found.items()
        ]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._spans)

    def __len__(self) -> int:
        return len(self._spans)

    def __contains__(self, label: object) -> bool:
        return label in self._spans

    def __getitem__(self, label: Hashable) -> Held:
        model, span = self._spans[label]
        rest, rows, own = pickle.loads(self._bytes[span])
        return Held(Posterior(model, *rest), rows, own and (self.tables[own[0]], own[1]))
