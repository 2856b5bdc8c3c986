"""Warnings about a finished regression: data against a shape, or an error law at its cap."""

from collections.abc import Iterator

import numpy as np
from scipy.special import stdtr

from constrained_gp.models.error_law import MAX_LAST_WEIGHT
from constrained_gp.models.links import IDENTITY
from constrained_gp.models.shapes import Shape
from constrained_gp.results.posterior import Posterior
from constrained_gp.results.result import Observed

# Shares of the rows, by x. Each trend is tested on the whole, and more strictly on each part.
_WINDOWS = [(0.0, 1.0), *((k / 4, k / 4 + 0.5) for k in range(3)), *((k / 8, k / 8 + 0.25) for k in range(7))]
_WHOLE_LEVEL, _PART_LEVEL = 1e-4, 1e-6
# A trend under this share of the response's spread is not worth a warning, however sure.
_SMALLEST = 0.02


class ShapeWarning(UserWarning):
    """The data clearly go against the shape that was asked for."""


def complaints(posterior: Posterior, observed: Observed, names: list[str]) -> Iterator[Warning]:
    """Yield a warning for each curve, called by its x's name, that the data clearly go against."""
    mean, family, sizes = posterior.averaged(), posterior.family, observed.sizes()
    fitted = mean.restore(mean.total(observed.predictors)[0, 0])
    gain = np.maximum(family.link.derivatives(fitted)[0], 1e-300)
    residuals = (observed.per_unit(family) - fitted) / gain / posterior.scale.spread
    # Precisions, up to a factor. Extreme weights would leave too few rows to judge an error by.
    weights = np.ones_like(sizes) if family.size_name == "weights" else sizes * gain
    for name, paths, x, applies in zip(
        names, mean.curves, observed.predictors.x, observed.predictors.applies, strict=True
    ):
        rows = np.argsort(x) if applies is None else np.flatnonzero(applies)[np.argsort(x[applies > 0])]
        partial = paths.at(x[rows])[0, 0] + residuals[rows]
        if advice := _objection(paths.shape, x[rows], partial, weights[rows], family.link is IDENTITY):
            yield ShapeWarning(
                f"The data clearly go against shape={paths.shape.name!r} in {name!r}, "
                f"so the fit will be poor. {advice}"
            )
    if "weights" in posterior.sites and posterior.sites["weights"][..., -1].mean() > 2.5 * MAX_LAST_WEIGHT:
        yield UserWarning("The noise needs more normals than family='symmetric' has, so its law is coarse.")


def _objection(
    shape: Shape, x: np.ndarray, y: np.ndarray, weights: np.ndarray, test_bend: bool
) -> str | None:
    """On any rows, an increasing curve has no falling linear trend, and a convex one no concave trend."""
    slopes, bends = [], []
    for window in _WINDOWS:
        # Tied rows stay together: if they came sorted by y, part of them would fake a trend.
        low, high = (x[round(share * (len(x) - 1))] for share in window)
        rows = slice(np.searchsorted(x, low), np.searchsorted(x, high, "right"))
        whole = window == _WINDOWS[0]
        enough = len(x[rows]) >= (3 if whole else 12)
        signs = (
            _clear_trends(x[rows], y[rows], weights[rows], _WHOLE_LEVEL if whole else _PART_LEVEL)
            if enough
            else (0, 0)
        )
        slopes.append(signs[0])
        bends.append(signs[1])
    if shape.direction and slopes[0] == -shape.direction:
        return f"Try shape={'decreasing' if shape.direction > 0 else 'increasing'!r}."
    if shape.direction and -shape.direction in slopes:
        return "They turn somewhere. Try shape='peak', 'valley' or 'unconstrained'."
    if shape.bend and test_bend and -shape.bend in bends:
        return "They bend the other way somewhere. check_shape() says where."
    pairs = (
        (first, second)
        for first in zip(_WINDOWS, slopes, strict=True)
        for second in zip(_WINDOWS, slopes, strict=True)
    )
    turns = {before for (left, before), (right, after) in pairs if left[1] <= right[0] and before * after < 0}
    allowed = {"unconstrained": turns}.get(shape.name, {shape.turn - shape.bend})
    return "They turn in a way that it cannot. Try shape='unconstrained'." if turns - allowed else None


def _clear_trends(x: np.ndarray, y: np.ndarray, weights: np.ndarray, level: float) -> tuple[int, int]:
    """Return the sign of the linear and of the quadratic trend, or 0 where it is not clear."""
    degree = min(int(np.count_nonzero(np.diff(x))), len(x) - 2, 2)
    if not degree:
        return 0, 0
    root = np.sqrt(weights / weights.sum())
    basis, triangle = np.linalg.qr(root[:, None] * np.vander((x - x.mean()) / np.ptp(x), degree + 1, True))
    signs = [0, 0]
    for order in range(1, degree + 1):
        used, spare = basis[:, : order + 1], len(x) - order - 1
        trends = (root * y) @ used
        # Each row's own residual stands for its noise, which may vary.
        error = np.linalg.norm(used[:, -1] * (root * y - used @ trends)) * np.sqrt(len(x) / spare)
        if abs(trends[-1]) > _SMALLEST and stdtr(spare, -abs(trends[-1]) / (error + 1e-300)) < level:
            signs[order - 1] = int(np.sign(trends[-1] * triangle[order, order]))
    return signs[0], signs[1]
