"""The prior that the groups of a screen take from each other.

The noise, whether it varies, the baseline, the size and the class of the shape each have a mixture of fixed
components, with Dirichlet weights.
Those are integrated out: a group's weights are the Dirichlet's own plus the other groups'
expected memberships, which are found by iteration (collapsed variational Bayes; Asuncion et al. 2009).
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, ndtr

from constrained_gp.inference.library import entries
from constrained_gp.inference.library.samples import Group, Sample
from constrained_gp.inference.library.weights import Guide, NoiseGuide

# Each number is binned evenly in asinh of its standard score, so that no value is out of reach.
_EDGES = np.linspace(-16, 16, 1025)
# The Dirichlet laws are worth so many groups. Shapes' classes are finer than a group can tell apart.
_CONCENTRATION, _FOR_SHAPES = 2.0, 10.0
_NUM_PASSES, _NUM_UPDATES = 6, 8


@functools.cache
def _kernels() -> tuple[np.ndarray, np.ndarray]:
    """Return normal laws of several widths as (component, bin), and weights that treat the widths alike."""
    rows = [
        (centre, width, 1 / (8 / width + 1))
        for width in 2.0 ** np.arange(-3, 3)
        for centre in np.arange(-4, 4.1, width)
    ]
    centres, widths, weights = np.transpose(rows)
    masses = np.diff(ndtr((_EDGES - centres[:, None]) / widths[:, None])) + 1e-12
    return masses, weights / weights.sum()


class _Mixture:
    """A law on bins. `counts` holds each learning group's expected membership of each component."""

    def __init__(self, masses: np.ndarray, prior: np.ndarray, num_groups: int) -> None:
        self._masses, self._prior, self._counts = masses, prior, np.zeros((num_groups + 1, len(prior)))
        self._total = prior

    def law(self, rows: int | slice = -1) -> np.ndarray:
        """Each bin's probability, for some learning groups given the others, or else for a new group."""
        return self._weights(rows) @ self._masses

    def learn(self, likelihoods: np.ndarray, shares: np.ndarray) -> None:
        """Take each group's likelihood of each bin, and the probability that the law applies to it."""
        by_component = likelihoods @ self._masses.T + 1e-300
        for _ in range(_NUM_UPDATES):
            counts = self._weights(slice(-1)) * by_component
            self._counts[:-1] = counts * (shares / counts.sum(1))[:, None]
            self._total = self._prior + self._counts.sum(0)

    def _weights(self, rows: int | slice) -> np.ndarray:
        weights = np.maximum(self._total - self._counts[rows], self._prior)
        return weights / weights.sum(-1, keepdims=True)


class _Axis(NamedTuple):
    centre: float
    spread: float

    @staticmethod
    def of(values: np.ndarray, weights: np.ndarray) -> "_Axis":
        low, middle, high = _quantiles(values, weights, [0.16, 0.5, 0.84])
        return _Axis(middle, max((high - low) / 2, 1e-9 * abs(middle), 1e-100))

    def bins(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each value's bin, and the log of that bin's width there, up to a constant."""
        scores = np.nan_to_num((values - self.centre) / self.spread)
        places = (np.arcsinh(scores) - _EDGES[0]) / (_EDGES[1] - _EDGES[0])
        return np.clip(places, 0, len(_EDGES) - 2).astype(np.int16), np.log(np.hypot(1, scores))

    def summary(self, law: np.ndarray) -> tuple[float, float]:
        """Return a median and a spread."""
        low, middle, high = np.sinh(np.interp([0.12, 0.5, 0.88], np.cumsum(law), _EDGES[1:]))
        return self.centre + self.spread * middle, self.spread * (high - low) / 2


class Population:
    """Until it has learnt, each group keeps a vague prior of its own."""

    def __init__(self, numbers: Sequence[int]) -> None:
        """It will learn from the groups with these numbers."""
        self._rows = {number: row for row, number in enumerate(numbers)}
        self._axes: dict[str, _Axis] = {}
        self._laws: dict[str, _Mixture] = {}
        self._summaries: dict[str, tuple[float, float]] = {}
        self._shares = np.ones(entries.NUM_KINDS)  # of each class, in the library

    def log_odds(self) -> np.ndarray:
        """By how much more often than the library it has each class of shapes, with each kind of noise."""
        if not self._laws:
            return np.zeros((entries.NUM_KINDS, 2))
        return np.log(np.outer(self._laws["kind"].law() / self._shares, 2 * self._laws["varies"].law()))

    def guide(self, group: Group, own: Guide) -> Guide:
        if not self._laws:
            return own
        means, spreads, scale = np.array(own.means), np.array(own.spreads), group.scale
        middle, spread = self._summaries["baseline"]
        means[0], spreads[0] = (middle - scale.centre) / scale.spread, spread / scale.spread
        middle, spread = self._summaries["size"]
        means[-1] = np.exp(middle - spread * min(spread, 0.5)) / scale.spread
        spreads[-1] = 1.2 * min(spread, 1) * means[-1]
        # The more groups agree, the rarer one that does not. Sizes that span decades need heavy tails.
        tails = np.full(len(means), 3 + 2 * np.log(len(self._rows)))
        tails[-1] = np.clip(1.5 / spread**2, 0.7, tails[-1])
        own = own._replace(means=means, spreads=spreads, tails=tails)
        if "noise" not in self._summaries:
            return own
        middle, spread = self._summaries["noise"]
        noise, rare = np.exp(middle) / group.noise_unit, 1 / (len(self._rows) + 1)
        return own._replace(
            noises=(NoiseGuide.about(noise, 0.5 / spread**2, 1), NoiseGuide.about(noise, 0.5, rare))
        )

    def log_prior(self, group: Group, sample: Sample) -> np.ndarray:
        if not self._laws:
            return sample.proposals.log_prior
        (bins, log_prior), row = self._binned(group, sample), self._rows.get(group.number, -1)
        return log_prior + np.log(
            self._masses(bins, {name: own.law(row) for name, own in self._laws.items()})
        )

    def learn(self, groups: Sequence[Group], samples: Sequence[Sample]) -> None:
        """Learn from the learning groups' samples, which must be of a library."""
        pairs, count = list(zip(groups, samples, strict=True)), len(groups)
        if not self._laws:
            self._start(pairs)
        binned = []
        for group, sample in pairs:
            bins, log_prior = self._binned(group, sample)
            binned.append((bins, sample.under(log_prior).weights))
        for _ in range(_NUM_PASSES):
            for name, mixture in self._laws.items():
                laws = {other: own.law(slice(-1)) for other, own in self._laws.items()}
                found, applies = np.zeros(laws[name].shape), np.ones(count)
                for row, (bins, weights) in enumerate(binned):
                    weights = weights * self._masses(bins, {other: own[row] for other, own in laws.items()})
                    weights = weights / weights.sum() * (bins["kind"] > 0 if name == "size" else 1)
                    found[row], applies[row] = np.bincount(bins[name], weights, len(found.T)), weights.sum()
                mixture.learn(found / laws[name], applies)
        self._summaries = {name: axis.summary(self._laws[name].law()) for name, axis in self._axes.items()}

    def _start(self, pairs: list[tuple[Group, Sample]]) -> None:
        values = [_features(*pair) for pair in pairs]
        weights = np.concatenate([sample.weights[::8] for _, sample in pairs])
        is_active = np.concatenate([sample.site("kind")[::8] > 0 for _, sample in pairs])
        masses, prior = _kernels()
        for name in values[0]:
            own = np.concatenate([each[name][::8] for each in values])
            self._axes[name] = _Axis.of(own, weights * is_active if name == "size" else weights)
            seen = masses * (_visible(self._axes[name], values, pairs) if name == "size" else 1)
            # A component that is mostly out of sight would pass for inactivity.
            kept = seen.sum(1) > 0.4 * seen.sum(1).max()
            shapes, shares = seen[kept] / seen[kept].sum(1, keepdims=True), prior[kept] / prior[kept].sum()
            self._laws[name] = _Mixture(shapes, _CONCENTRATION * shares, len(pairs))
        table = pairs[0][1].table
        counts = np.bincount(
            table.layout.split(table.entries[: entries.CHUNK])["kind"].astype(int), None, entries.NUM_KINDS
        )
        self._shares = shares = (counts + 0.5) / (counts + 0.5).sum()
        self._laws["kind"] = _Mixture(np.eye(len(shares)), _FOR_SHAPES * shares, len(pairs))
        self._laws["varies"] = _Mixture(np.eye(2), np.full(2, _CONCENTRATION / 2), len(pairs))

    def _binned(self, group: Group, sample: Sample) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """Return the bins of each draw, and the log of its prior density for masses of 1 in those."""
        bins, size = (
            {name: sample.site(name).astype(np.int16) for name in ("kind", "varies")},
            sample.proposals.size,
        )
        logs = {}
        for name, values in _features(group, sample).items():
            bins[name], logs[name] = self._axes[name].bins(values)
        width = (_EDGES[1] - _EDGES[0]) * self._axes["size"].spread
        logs["size"] = np.where(bins["kind"] > 0, logs["size"] + np.log(width * size), 0)
        return bins, -sum(logs.values()) - np.log(self._shares[bins["kind"]])

    @staticmethod
    def _masses(bins: dict[str, np.ndarray], laws: dict[str, np.ndarray]) -> np.ndarray:
        masses = {name: law[bins[name]] for name, law in laws.items()}
        return np.prod([np.where(bins["kind"] > 0, masses.pop("size"), 1), *masses.values()], 0)


def _visible(axis: _Axis, values: list[dict], pairs: list[tuple[Group, Sample]]) -> np.ndarray:
    """For each bin of sizes, about whether a typical group could tell it from none."""
    errors = []
    for own, (_, sample) in zip(values, pairs, strict=True):
        weights, sizes = sample.weights * (sample.site("kind") > 0), np.exp(own["size"])
        errors.append(np.diff(_quantiles(sizes, weights, [0.16, 0.84])) / 2)
    log_sizes = axis.centre + axis.spread * np.sinh(_EDGES[1:])
    return expit(5 * (log_sizes - np.log(2 * np.median(errors) + 1e-300))) + 1e-100


def _quantiles(values: np.ndarray, weights: np.ndarray, levels: list[float]) -> np.ndarray:
    return np.quantile(values, levels, weights=weights + 1e-300, method="inverted_cdf")


def _features(group: Group, sample: Sample) -> dict[str, np.ndarray]:
    """In the user's units, or on the link's scale."""
    found, scale = sample.proposals, group.scale
    with np.errstate(all="ignore"):
        features = {"baseline": scale.restore(found.intercept), "size": np.log(scale.spread * found.size)}
    return features | ({"noise": found.log_noise_size + np.log(group.noise_unit)} if group.noise_unit else {})
