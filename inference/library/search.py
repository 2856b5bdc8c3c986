"""Weighs a library for groups that share their distinct x, until each has enough effective draws."""

import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np

from constrained_gp.inference.diagnostics import MIN_ESS
from constrained_gp.inference.library import entries, moves, weights
from constrained_gp.inference.library.entries import BATCH, Draw
from constrained_gp.inference.library.packed import Packed, Table
from constrained_gp.inference.library.particles import Particles
from constrained_gp.inference.library.population import Population
from constrained_gp.inference.library.samples import Group, Sample
from constrained_gp.inference.library.shares import Shares
from constrained_gp.inference.library.weights import Chosen, Doses, Guide, Proposals, View
from constrained_gp.inference.runtime import compiling, runner
from constrained_gp.models import noise
from constrained_gp.models.regression import Regression
from constrained_gp.numerics import spline

_MOST_PROPOSALS = 16  # times the first number
_TEMPERED = 2048  # the fewest entries that survive tempering well
_CURABLE = 40  # the least effective size that four times the entries may raise enough
# A group asks for a function of some shared arrays and each of its items, and is sent the results.
Steps: TypeAlias = Generator[tuple[Any, object, list], list, Sample]


class Effort(NamedTuple):
    num_draws: int
    ess: float  # that is wanted of those
    max_chunks: int
    max_rounds: int  # of moves
    min_families: float = 0  # with fewer, the moves give up


class Search:
    """The library, as the groups with one key see it."""

    def __init__(
        self,
        model: Regression,
        group: Group,
        seed: int,
        devices: Sequence[jax.Device],
        pool: Population | None,
    ) -> None:
        self._draw, self._pool, self._seed, self._devices = Draw(model, pool is not None), pool, seed, devices
        self._library, self._model = entries.library_for(self._draw, knots := group.knots, seed), model
        steps = np.cumsum(spline.design_matrix(group.design, len(knots))[:, :0:-1], 1)[:, ::-1]
        waves = noise.waves(len(knots) - 1)[group.design.cell]
        self._doses = Doses(
            knots, steps, spline.knot_areas_at(knots), waves, pool.log_odds() if pool else np.zeros((1, 1))
        )
        self._single_doses = Doses(*(np.asarray(own, np.float32) for own in self._doses))
        self._doses = self._doses._replace(log_odds=self._single_doses.log_odds)
        self._views: dict[int, View] = {}
        self._compiled: dict[type, Callable] = {}

    def run(self, groups: Sequence[Group], effort: Effort) -> list[Sample]:
        """Return each group's sample. Those that ask for the same function are served in one call."""
        searches, samples = [self._search(group, effort) for group in groups], {}
        asked = {place: next(search) for place, search in enumerate(searches)}
        while asked:
            function, shared, _ = next(iter(asked.values()))
            places = [place for place, own in asked.items() if own[1] is shared]
            items = [item for place in places for item in asked[place][2]]
            if type(function) not in self._compiled:
                self._compiled[type(function)] = compiling.compiled_map(
                    function, self._devices, shared, items[0]
                )
            found = iter(self._compiled[type(function)](shared, items))
            for place in places:
                try:
                    asked[place] = searches[place].send([next(found) for _ in asked.pop(place)[2]])
                except StopIteration as stop:
                    samples[place] = stop.value
        return [samples[place] for place in range(len(groups))]

    def packed(self, group: Group, sample: Sample, shape: tuple[int, int]) -> Packed:
        places = sample.resampled(math.prod(shape)).reshape(shape)
        intercept, slope, size, log_noise = (own[places].astype(np.float32) for own in sample.proposals[:4])
        unit = sample.site("unit")[places] if self._pool else 1
        has_slope, has_noise = entries.has_slope(self._model), self._model.family.is_gaussian
        return Packed(
            sample.index[places].astype(np.int32),
            intercept,
            (size * unit).astype(np.float32),
            slope * (unit > 0) if has_slope else None,
            log_noise if has_noise else None,
            np.asarray(self._doses.line) if has_slope else None,
            float(group.data.noise_floor),
        )

    def _search(self, group: Group, effort: Effort) -> Steps:
        guide = Guide.of(self._model, group.data)
        rough = _single((group.sums, self._pool.guide(group, guide) if self._pool else guide))
        shares, count = Shares(), math.ceil(2 * effort.ess / BATCH) * BATCH
        rng = np.random.default_rng([self._seed, 1])
        while not shares or (shares.ess() < 1.5 * effort.ess and len(shares) < effort.max_chunks):
            shares.add(*(yield weights.Score(self._model), self._view(len(shares)), [rough]))
        if shares.ess() >= 1.5 * effort.ess or not effort.max_rounds:
            pick = functools.partial(shares.pick, offset=rng.random())
            first = 2 * count if effort.max_rounds and shares.ess() < 8 * effort.ess else count
            sample = yield from self._weigh(group, rough[1], self._library, pick, first, effort)
            if not effort.max_rounds or sample.ess(effort.num_draws) >= effort.ess:
                return sample
        count = max(count, _TEMPERED * (shares.ess() < count / 4))
        sample = yield from self._move(group, rough, shares, count, effort, rng)
        # It takes more entries where some stay put, or where scores are a poor guide to the weights.
        if _CURABLE < sample.ess(effort.num_draws) < min(effort.ess, MIN_ESS):
            briefer = effort._replace(max_rounds=effort.max_rounds // 2)
            return (yield from self._move(group, rough, shares, 4 * count, briefer, rng))
        return sample

    def _move(
        self, group: Group, rough: tuple, shares: Shares, count: int, effort: Effort, rng: np.random.Generator
    ) -> Steps:
        if (ess := shares.ess()) < count / 4:
            lengths = moves.log_length(self._draw, self._library.layout.split(self._library.chunk(0)))
            particles = Particles.tempered(self._library.normals, shares.first, lengths, count, rng)
        else:
            # A small effective size is itself too high, since the entries that fit best have not been drawn.
            ancestors = shares.pick(count, rng.random())[0]
            particles = Particles(self._library.normals, ancestors, (ess + effort.ess) / ess**2)
        # Many ancestors leave little to forget.
        steps = int(np.clip(4 * effort.ess / shares.ess() + 4, 0, moves.MAX_STEPS))
        # The error that may be inherited, beside that of so many independent draws.
        most = 1 / (1.2 * min(effort.ess, MIN_ESS)) - 1.2 / min(count, effort.num_draws)
        for number in range(effort.max_rounds):
            moved = yield moves.Move(self._draw), self._supplied, particles.walks(steps, rough, rng)
            particles.take(runner.combine(np.hstack, moved), rng)
            # Where effective draws come slowly, fewer will do.
            is_done = particles.inherited < min((0.7 + (number / 15) ** 2) / effort.ess, most)
            is_lost = particles.num_families() < effort.min_families
            if is_done or is_lost or particles.is_slow(most, effort.max_rounds / 2):
                break

        def copies(total: int) -> tuple[np.ndarray, np.ndarray]:
            return (index := np.arange(count).repeat(total // count)), particles.log_ratios()[index]

        table = Table(self._library.entries_for(particles.normals), self._library.layout)
        inherited = 1.0 if is_lost else min(particles.inherited, 0.5)
        return (yield from self._weigh(group, rough[1], table, copies, 2 * count, effort, inherited))

    def _weigh(
        self,
        group: Group,
        guide: Guide,
        table: Table,
        pick: Callable,
        count: int,
        effort: Effort,
        inherited: float = 0,
    ) -> Steps:
        """Weigh more and more proposals, while their own number is what limits the effective draws."""
        most = _MOST_PROPOSALS * count if effort.max_rounds else count
        while True:
            (index, scores), items = pick(count), []
            for number, batch in enumerate(np.split(index, count // BATCH)):
                sites = table.layout.split(table.entries[batch])
                used = {name: sites[name] for name in sites.keys() & {"steps", "wave_weights", "unit"}}
                items.append(Chosen(used, *_randomness(self._seed, number), group.sums, guide, group.data))
            own = Proposals(*np.hstack((yield weights.Weigh(self._model), self._doses, items)))
            sample = Sample(
                table, index, own._replace(log_weight=own.log_weight - scores), np.zeros(0), inherited
            )
            sample = sample.under(self._pool.log_prior(group, sample) if self._pool else own.log_prior)
            spare = 1 / (sample.weights @ sample.weights) / effort.ess
            enough = min(effort.ess, 1 / (0.7 / effort.ess + inherited))
            if count >= most or spare > 6 or sample.ess(effort.num_draws) >= enough:
                return sample
            count = min(count * math.ceil(np.clip(2.5 / spare, 2, 4)), most)

    def _view(self, chunk: int) -> View:
        if chunk not in self._views:
            sites = self._library.layout.split(self._library.chunk(chunk).astype(np.float32, copy=False))
            self._views[chunk] = compiling.replicated(
                View.of(self._model, sites, self._single_doses), self._devices
            )
        return self._views[chunk]

    @functools.cached_property
    def _supplied(self) -> tuple:
        return compiling.replicated((self._single_doses, moves.supply(self._seed)), self._devices)


@functools.lru_cache(8 * _MOST_PROPOSALS)
def _randomness(seed: int, number: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng([seed, number, 3])
    return 1 - rng.random(BATCH), rng.standard_t(weights.TAILS, (3, BATCH))


def _single(tree: Any) -> Any:
    return jax.tree.map(lambda values: np.asarray(values, np.float32), tree)
