"""Whether rows can show more detail than half the usual knots would hold."""

import numpy as np
from scipy.ndimage import uniform_filter1d

# A change of this share of the curve's range, between windows of this many cells, is sharp.
_SHARP, _WINDOW = 0.2, 1.25
_ERRORS = 3.2  # standard ones, by which it must pass that
# The curve's sum of squares over the noise's variance, from which even a slight bend shows.
_PRECISE = 3e4
_FEW_PLACES = 20


def shows_detail(cells: np.ndarray, y: np.ndarray, weights: np.ndarray) -> bool:
    """`cells` is each row's place among the few knots. Only means by place count, so summaries do as rows."""
    places, at = np.unique(cells, return_inverse=True)
    # So few means cannot tell noise from change, and two in one cell would fix the curve between them.
    if len(places) <= _FEW_PLACES:
        return bool(np.any(np.diff(places) < _WINDOW))
    means, weights = np.bincount(at, weights * y) / (totals := np.bincount(at, weights)), totals
    means = means - np.average(means, weights=weights)
    # The noise shows in how far each mean lies from the line through its neighbours.
    share = np.diff(places)[1:] / (places[2:] - places[:-2])
    strays = means[1:-1] - share * means[:-2] - (1 - share) * means[2:]
    squares = strays**2 / (1 / weights[1:-1] + share**2 / weights[:-2] + (1 - share) ** 2 / weights[2:])
    noise = np.maximum(uniform_filter1d(np.append(squares, squares[-1]), 15), squares.mean())
    sums, masses = (np.append(0, np.cumsum(own)) for own in (weights * means, weights))

    def window(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first, last = places.searchsorted(low), places.searchsorted(high)
        mass = np.maximum(masses[last] - masses[first], 1e-300)
        return (sums[last] - sums[first]) / mass, 1 / mass

    middles = ((places[1:] + places[:-1]) / 2)[close := np.diff(places) < 2 * _WINDOW]
    (before, first), (after, second) = window(middles - _WINDOW, middles), window(middles, middles + _WINDOW)
    reach = np.ptp(window(places - 2 * _WINDOW, places + 2 * _WINDOW)[0])
    is_sharp = np.any(
        abs(after - before) - _ERRORS * np.sqrt(noise[close] * (first + second)) > _SHARP * reach
    )
    return bool(is_sharp or weights @ means**2 > _PRECISE * squares.mean())
