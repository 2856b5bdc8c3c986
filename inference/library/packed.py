"""Draws that are held as a few numbers each, beside a table of entries that many groups share."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from constrained_gp.models import noise
from constrained_gp.numerics.arrays import Draws, Tensor

# What an entry holds for a pool: the factor that gives it a size of 1 or 0, the class of its shape, and
# whether its noise varies.
POOLING = ("unit", "kind", "varies")


class Layout(NamedTuple):
    """The sites in an entry, end to end, with their shapes."""

    shapes: tuple[tuple[str, tuple[int, ...]], ...]
    scaled: tuple[int, ...] = ()  # the columns that a draw's size multiplies

    def split(self, entries: Tensor) -> dict:
        start, sites = 0, {}
        for name, shape in self.shapes:
            own = entries[..., start : (start := start + math.prod(shape))]
            sites[name] = own.reshape(entries.shape[:-1] + shape)
        return sites

    @staticmethod
    def from_record(record: list) -> "Layout":
        return Layout(tuple((name, tuple(shape)) for name, shape in record[0]), tuple(record[1]))


@dataclass(eq=False)
class Table:
    entries: np.ndarray  # (entry, column)
    layout: Layout


class Packed(NamedTuple):
    """A draw starts at `intercept`, and its steps are ``size * the entry's + slope * line``."""

    index: np.ndarray  # type: ignore[assignment]  # (chain, draw): each one's entry
    intercept: np.ndarray
    size: np.ndarray
    slope: np.ndarray | None
    log_noise_size: np.ndarray | None
    line: np.ndarray | None
    noise_floor: float

    def sites(self, table: Table) -> Draws:
        chosen = table.entries[self.index].astype(float)
        is_scaled = np.isin(np.arange(chosen.shape[-1]), table.layout.scaled)
        chosen *= np.where(is_scaled, self.size[..., None], 1)
        sites = {name: own for name, own in table.layout.split(chosen).items() if name not in POOLING}
        sites["intercept"], steps = self.intercept.astype(float), sites.pop("steps")
        if self.slope is not None:
            sites["slope"] = self.slope.astype(float)
            steps = steps + self.slope[..., None] * self.line
        sites["control_points"] = np.concatenate([sites["intercept"][..., None], steps], -1).cumsum(-1)
        if self.log_noise_size is not None:
            sites["log_noise"] = noise.floored(
                log_size := self.log_noise_size.astype(float), self.noise_floor
            )
            if "wave_weights" in sites:
                weights, cells = sites.pop("wave_weights"), sites["control_points"].shape[-1] - 2
                weights = weights.reshape(log_size.size, -1).T
                shifts = noise.log_shift(log_size.ravel(), weights, self.noise_floor, cells)
                sites["noise_shift"] = shifts.T.reshape(*log_size.shape, cells)
        return sites
