"""Exact answers about draws of a curve that is quadratic between known points."""

from typing import NamedTuple

import numpy as np

# Levels that differ by rounding alone count as equal.
_ROUNDING = 1e-12
# A change is under way once this share of it is made, and has not begun where the slope is under
# `_STILL` of its average.
_UNDER_WAY, _STILL = 0.05, 0.02


class Pieces(NamedTuple):
    """Values and slopes (chain, draw, len(x)) at increasing x. The slope is linear in between."""

    x: np.ndarray
    values: np.ndarray
    slopes: np.ndarray

    def mirrored(self) -> "Pieces":
        """The same curves as functions of -x."""
        return Pieces(-self.x[::-1], self.values[..., ::-1], -self.slopes[..., ::-1])

    def times(self, sign: np.ndarray | float) -> "Pieces":
        return Pieces(self.x, sign * self.values, sign * self.slopes)

    def tops(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the first place of each piece's maximum, and that maximum."""
        first, last, widths = self.slopes[..., :-1], self.slopes[..., 1:], np.diff(self.x)
        inside = (first > 0) & (last < 0)
        offset = widths * first / np.where(inside, first - last, np.inf)
        left, right = self.values[..., :-1] + first * offset / 2, self.values[..., 1:]
        return np.where(right > left, self.x[1:], self.x[:-1] + offset), np.maximum(left, right)

    def peak(self) -> np.ndarray:
        """Return the place of the maximum. On a flat top, that is its middle."""
        ends = []
        for pieces in (self, self.mirrored()):
            places, heights = pieces.tops()
            ends.append(_pick(places, (heights >= heights.max(-1, keepdims=True) - _ROUNDING).argmax(-1)))
        return (ends[0] - ends[1]) / 2

    def crossing(self, level: np.ndarray | float) -> np.ndarray:
        """Return the first x at which each draw reaches its level, or NaN."""
        gaps = self.values - np.asarray(level)[..., None]
        rising = self._replace(values=gaps).times(np.where(gaps[..., :1] > 0, -1.0, 1.0))
        reached = rising.tops()[1] >= -_ROUNDING
        cell = reached.argmax(-1)
        gap, slope, width = -_pick(rising.values, cell), _pick(rising.slopes, cell), np.diff(self.x)[cell]
        with np.errstate(invalid="ignore", divide="ignore"):
            curvature = (_pick(rising.slopes, cell + 1) - slope) / width
            # The smaller root, in a form that holds as the curvature vanishes.
            offset = 2 * gap / (slope + np.sqrt(np.maximum(slope**2 + 2 * curvature * gap, 0)))
        offset = np.where(gap > _ROUNDING, np.clip(offset, 0, width), 0)
        return np.where(reached.any(-1), self.x[cell] + offset, np.nan)

    def onset(self) -> np.ndarray:
        """Return where each draw leaves its starting level, or NaN if it never does.

        The pieces must be the knot cells. Slopes are compared as rises per cell.
        """
        away = self.values - self.values[..., :1]
        change = _pick(away, np.abs(away).argmax(-1))[..., None]
        moves = np.abs(change) > _ROUNDING
        scale = 1 / np.where(moves, change, 1)
        pace = scale * self.slopes * np.gradient(self.x) * (len(self.x) - 1)
        index = np.arange(len(self.x))
        before = index < (scale * away >= _UNDER_WAY).argmax(-1)[..., None]
        last_still = np.where(before & (pace < _STILL), index, -1).max(-1)
        cell = np.maximum(last_still, 0)
        first, last = _pick(pace, cell), _pick(pace, cell + 1)
        share = np.where(last_still < 0, 0, (_STILL - first) / np.maximum(last - first, _STILL))
        return np.where(moves[..., 0], self.x[cell] + np.clip(share, 0, 1) * np.diff(self.x)[cell], np.nan)


def _pick(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    return np.take_along_axis(values, index[..., None], -1)[..., 0]
