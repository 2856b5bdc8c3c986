"""What a surface would be if its inputs did not interact, draw by draw, from its two edges."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from constrained_gp.data import checks
from constrained_gp.models.families import Family
from constrained_gp.results.paths import Paths

DrawsOn: TypeAlias = Callable[[np.ndarray, np.ndarray], np.ndarray]
_FINENESS, _HALVINGS = 65, 12


def choose(name: str, surface: DrawsOn, inputs: list[Paths], family: Family, full: float | None) -> DrawsOn:
    checks.check_choice("reference", name, ("additive", "bliss", "loewe", "hsa"))
    (start_a, start_b), (sign, other) = (
        (own.knots[:1] for own in inputs),
        (own.shape.direction for own in inputs),
    )
    if full is not None and name != "bliss":
        raise ValueError(f"full is for reference='bliss', not {name!r}.")
    if name != "additive" and (sign != other or not sign):
        raise ValueError(f"reference={name!r} needs a surface that rises in both inputs, or falls in both.")
    if name != "additive" and (start_a != 0 or start_b != 0):
        raise ValueError(f"reference={name!r} needs each drug alone, so both domains must start at dose 0.")
    if name == "bliss" and full is None and sign > 0 and not family.link.is_probability:
        raise ValueError(
            "For a rising response, reference='bliss' needs full=, the response at a full effect."
        )
    end, none = (
        float(sign > 0) if full is None else checks.check_number("full", full),
        surface(start_a, start_b),
    )
    if name == "bliss" and np.mean(sign * (end - none) <= 0) > 0.025:
        raise ValueError(
            f"The response with no drug, {np.median(none):.3g}, is not clearly short of full={end:g}."
        )

    def alone(a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return surface(a, start_b.repeat(len(a))), surface(start_a.repeat(len(b)), b)

    def reference(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        first, second = alone(a, b)
        if name == "hsa":
            return sign * np.maximum(sign * first, sign * second)
        return (
            first + second - none
            if name == "additive"
            else end + (first - end) * (second - end) / (none - end)
        )

    if name != "loewe":
        return reference
    doses = [own.landmarks(_FINENESS) for own in inputs]
    edges = [_Edge(own, sign * values) for own, values in zip(doses, alone(*doses), strict=True)]
    return lambda a, b: sign * _loewe(edges, a, b)


class _Edge:
    """One drug's rising effects (chain, draw, dose). Past the top dose, they go on straight to twice that."""

    def __init__(self, doses: np.ndarray, effects: np.ndarray) -> None:
        past = effects[..., -1:] + np.diff(effects[..., -2:]) * doses[-1] / (doses[-1] - doses[-2])
        self.doses, self.effects = np.append(doses, 2 * doses[-1]), np.concatenate([effects, past], -1)

    def dose_for(self, effect: np.ndarray) -> np.ndarray:
        """Return the least dose that has each effect (chain, draw, point), or infinity."""
        cell = np.zeros(effect.shape, int)
        for step in 2 ** np.arange(len(self.doses).bit_length())[::-1]:
            trial = np.minimum(cell + step, len(self.doses) - 2)
            cell = np.where(np.take_along_axis(self.effects, trial, -1) < effect, trial, cell)
        low, high = (np.take_along_axis(self.effects, cell + at, -1) for at in (0, 1))
        share = np.clip((effect - low) / np.maximum(high - low, 1e-300 + 1e-12 * abs(effect - low)), 0, 1)
        return np.where(
            effect > self.effects[..., -1:], np.inf, self.doses[cell] + share * np.diff(self.doses)[cell]
        )


def _loewe(edges: list[_Edge], a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Find the effect at which the two doses, as shares of those that would give it alone, sum to 1."""
    low = edges[0].effects[..., :1] + np.zeros(len(a))
    width = np.maximum(*(edge.effects[..., -1:] for edge in edges)) - low
    for _ in range(_HALVINGS):
        width /= 2
        first, second = (
            dose / np.maximum(edge.dose_for(low + width), 1e-200)
            for dose, edge in zip((a, b), edges, strict=True)
        )
        low += width * (first + second >= 1)
    return low + width / 2
