"""Runs the code of one curve for all members of a plate, as one batch."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpyro
from jax import Array
from numpyro.distributions import Distribution, constraints
from numpyro.primitives import _PYRO_STACK

from constrained_gp.models.sites import Sites, Tag

Result = TypeVar("Result")


class Plate(NamedTuple):
    name: str
    size: int
    dim: int

    def enter(self) -> numpyro.plate:
        """The members lie along the first axis of a curve's sites, wherever the user's plate puts them."""
        return numpyro.plate(self.name if self.dim == -1 else f"{self.name}_member", self.size, dim=-1)


@contextlib.contextmanager
def outside_plate() -> Iterator[Plate | None]:
    """Step out of the plate that the caller is in, and yield it."""
    found = [(place, each) for place, each in enumerate(_PYRO_STACK) if isinstance(each, numpyro.plate)]
    if not found:
        yield None
        return
    (place, plate), *others = found
    if others:
        names = " and ".join(repr(each.name) for _, each in found)
        raise ValueError(
            f"A curve can be in only one plate, not in {names}. Use one plate for all combinations."
        )
    if plate.subsample_size != plate.size:
        raise ValueError(f"A curve's plate cannot be subsampled, as {plate.name!r} is. Subsample the rows.")
    del _PYRO_STACK[place]
    try:
        yield Plate(plate.name, plate.size, plate.dim)
    finally:
        _PYRO_STACK.insert(place, plate)


class _UnknownSiteError(Exception):
    """Holds the role of a site that has no value yet, and its law and tag, or what it records."""


@dataclasses.dataclass(frozen=True)
class Replay(Sites):
    """Gives each site the value that it already has, and shows nothing to NumPyro."""

    def draw(self, role: str, law: Distribution, tag: Tag | None = None) -> Array:
        if role not in self.values:
            raise _UnknownSiteError(role, law, tag)
        return self.values[role]

    def record(self, role: str, value: Array) -> Array:
        # A kernel substitutes these, so what follows must take the values that NumPyro returns.
        if role not in ("tau", "coef"):
            self.values[role] = value
        elif role not in self.values:
            raise _UnknownSiteError(role, value, None)
        return self.values[role]


def for_each_member(sites: Sites, size: int, declare: Callable[[Sites, Array], Result]) -> Result:
    """Declare the sites of ``declare(sites, index)`` for every index, and return its results, stacked.

    NumPyro cannot sample under `vmap`. So each pass runs as far as the next site, which is sampled outside.
    """
    stops: list[tuple] = []

    def run(known: dict[str, Array], index: Array) -> Any:
        replay = Replay(sites.prefix, values=dict(known))
        try:
            return declare(replay, index), replay.fields, replay.values
        except _UnknownSiteError as stop:
            role, law, tag = stop.args
            if not isinstance(law, Distribution):
                stops.append((role,))
                return law
            stops.append((role, law.shape(), len(law.batch_shape), tag))
            support = jax.tree.map(lambda bound: jnp.broadcast_to(bound, law.shape()), law.support)
            return law, support, (tag.start, tag.factor) if tag else (None, None)

    def member(prefix: str, index: Array) -> Result:
        return declare(Sites(prefix), index)

    while True:
        found = jax.vmap(run)(sites.values, jnp.arange(size))
        if not stops:
            break
        if len(stops[0]) == 1:
            sites.record(stops.pop()[0], found)
            continue
        (role, shape, batch_rank, tag), (laws, support, (start, factor)) = stops.pop(), found
        law = Members(laws, constraints.independent(support, batch_rank), size, shape)
        sites.draw(role, law, tag and Tag(role, sites.fields, start, tag.held, factor, member))
    result, fields, values = found
    sites.fields.extend(fields)
    for role in sorted(values.keys() - sites.values.keys()):
        sites.record(role, values[role])
    return result


class Members(Distribution):
    """One law for each member, stacked by `vmap`."""

    pytree_data_fields = ("laws", "_support")

    def __init__(self, laws: Distribution, support: constraints.Constraint, size: int, shape: tuple) -> None:
        self.laws, self._support = laws, support
        super().__init__((size,), shape)

    @constraints.dependent_property(is_discrete=False)
    def support(self) -> constraints.Constraint:
        return self._support

    def log_prob(self, value: Array) -> Array:
        def of_one(law: Distribution, own: Array) -> Array:
            return law.to_event(len(law.batch_shape)).log_prob(own)

        value = jnp.broadcast_to(value, jnp.broadcast_shapes(jnp.shape(value), self.shape()))
        return jax.vmap(of_one, (0, value.ndim - 1 - self.event_dim), -1)(self.laws, value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        draw = jax.vmap(lambda law, own: law.sample(own, sample_shape), out_axes=len(sample_shape))
        return draw(self.laws, jax.random.split(key, *self.batch_shape))
