"""Any NumPyro program, seen as a log density with tagged curves in it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import potential_energy

from constrained_gp._xla import hoist
from constrained_gp.models.sites import AMPLITUDE, TAG, Field

Result = TypeVar("Result")
# Values of the latent sites, by name.
Position: TypeAlias = dict[str, Array]
# A program with its arguments bound.
Model: TypeAlias = Callable[[], object]


@dataclass(frozen=True)
class TaggedCurve:
    """One tagged curve of a program, or a plate of them."""

    prefix: str
    roles: tuple[str, ...]  # of its tagged latent sites
    scalars: tuple[str, ...]  # those of them that hold one number for a curve
    field: Field  # with shapes in place of arrays
    plate: str | None


@dataclass(frozen=True)
class Layout:
    """What one trace of a program shows."""

    shapes: dict[str, jax.ShapeDtypeStruct]  # of the latent sites, unconstrained
    curves: tuple[TaggedCurve, ...]
    roles: dict[str, str]  # of all tagged sites
    vectors: tuple[str, ...]  # those of them that hold several numbers for a curve
    plates: dict[str, str]  # the plate of each latent site whose first axis is that of its only plate
    control_points: tuple[str, ...]

    def zeros(self) -> Position:
        return {name: jnp.zeros(shape.shape, shape.dtype) for name, shape in self.shapes.items()}


def at_start(model: Callable[..., Result]) -> Callable[..., Result]:
    """Return `model` with each site where its tag says to start, or else at a feasible value."""

    def start(site: dict) -> Array | None:
        tag = site.get("infer", {}).get(TAG)
        if tag and tag.start is not None and site["value"] is None:
            return jnp.broadcast_to(jnp.asarray(tag.start, dtype=float), site["fn"].shape())
        return init_to_feasible(site)

    return handlers.substitute(handlers.seed(model, 0), substitute_fn=start)


def latent_sites(trace: dict[str, dict]) -> dict[str, dict]:
    sites = {key: site for key, site in trace.items() if site["type"] == "sample" and not site["is_observed"]}
    for name, site in sites.items():
        if site["fn"].support.is_discrete:
            raise ValueError(f"Site {name!r} is discrete and has no data. Observe it, or sum it out.")
    return sites


def unconstrained(site: dict) -> Array:
    return jnp.asarray(biject_to(site["fn"].support).inv(site["value"]), dtype=float)


def survey(model: Model) -> Layout:
    """Trace `model` without running it, and find its latent sites and curves."""
    roles: dict[str, str] = {}
    curves: dict[str, list[str]] = {}
    plates: dict[str, str] = {}
    control_points: list[str] = []

    def look() -> tuple[Position, dict[str, Field]]:
        position, fields, trace = {}, {}, handlers.trace(at_start(model)).get_trace()
        recorded = (name for name, site in trace.items() if site["type"] == "deterministic")
        control_points.extend(name for name in recorded if name.endswith("control_points"))
        for name, site in latent_sites(trace).items():
            position[name], frames = unconstrained(site), site["cond_indep_stack"]
            if len(frames) == 1 and -frames[0].dim == len(site["fn"].batch_shape):
                plates[name] = frames[0].name
            if tag := site["infer"].get(TAG):
                roles[name] = tag.role
                if tag.fields:
                    curves.setdefault(prefix := name.removesuffix(tag.role), []).append(tag.role)
                    fields[prefix] = tag.fields[-1]
        return position, fields

    shapes, fields = jax.eval_shape(look)
    if not shapes:
        raise ValueError("The program has no latent site to sample.")
    shapes = {name: jax.ShapeDtypeStruct(shape.shape, shape.dtype) for name, shape in shapes.items()}
    vectors = tuple(name for name in roles if len(shapes[name].shape) > (name in plates))
    scalars = {key: tuple(role for role in own if key + role not in vectors) for key, own in curves.items()}
    found = (
        TaggedCurve(key, tuple(own), scalars[key], fields[key], plates.get(key + own[0]))
        for key, own in curves.items()
    )
    return Layout(shapes, tuple(found), roles, vectors, plates, tuple(control_points))


class Program:
    """A program with its arguments bound, as functions of a position.

    Sites named in `direct` hold their own values, or for an amplitude the log of tau. The rest are
    unconstrained, as in NumPyro's NUTS.
    """

    def __init__(self, model: Model, layout: Layout, direct: Collection[str] = ()) -> None:
        self.model, self.layout, self.direct = model, layout, direct
        example = layout.zeros()
        self._traced, prefixes = (
            hoist(self._density_and_fields, example),
            [each.prefix for each in layout.curves],
        )
        self.log_density = hoist(lambda position: self._traced(position)[0], example)
        self.field = {key: hoist(lambda at, key=key: self._traced(at)[1][key], example) for key in prefixes}

    def log_density_given(self, position: Position, coefs: dict[str, Array]) -> Array:
        """The log density with curves' coefficients substituted: as a function of those, the likelihood."""
        overrides = {prefix + "coef": coef for prefix, coef in coefs.items()}
        return _run(self.model, self.direct, position, overrides)[0]

    def member(self, prefix: str, position: Position, index: Array, sites: Position) -> tuple[Array, Field]:
        """Return the log prior and the field of one member of a plate, at these sites."""
        trace = _run(self.model, self.direct, position, {})[1]
        tag = next(trace[name]["infer"][TAG] for name in sites)

        def model() -> object:
            with handlers.substitute(substitute_fn=others):
                return tag.member(prefix, index)

        def others(site: dict) -> Array | None:
            is_latent = site["type"] == "sample" and not site["is_observed"]
            return trace[site["name"]]["value"][index] if is_latent and site["name"] not in sites else None

        log_prior, own = _run(model, [name for name in self.direct if name in sites], sites, {})
        return log_prior, next(own[name]["infer"][TAG].fields[-1] for name in sites)

    def log_prior_of_heights(self, position: Position) -> Array:
        """The part of the density that is the prior of the curves' intercepts."""
        return self._traced(position)[2]

    def potential_energy(self, position: Position, log_density: Array) -> Array:
        """Return NumPyro's potential energy, which has the Jacobian of a log for each positive site."""
        positive = (position[name] for name in self.direct if self.layout.roles[name] != AMPLITUDE)
        return -log_density - sum(jnp.log(jnp.abs(values)).sum() for values in positive)

    def _density_and_fields(self, position: Position) -> tuple[Array, dict[str, Field], Array]:
        log_density, trace = _run(self.model, self.direct, position, {})
        firsts = {curve.prefix: trace[curve.prefix + curve.roles[0]] for curve in self.layout.curves}
        heights = [prefix + role for prefix in firsts for role in ("intercept", "level")]
        log_priors = [
            trace[name]["fn"].log_prob(trace[name]["value"]).sum() for name in heights if name in position
        ]
        fields = {prefix: site["infer"][TAG].fields[-1] for prefix, site in firsts.items()}
        return log_density, fields, sum(log_priors, jnp.zeros(()))


def to_direct(model: Model, direct: Collection[str], position: Position) -> Position:
    """Take an unconstrained position to one for a program with `direct` sites."""
    trace, position = _run(model, (), position, {})[1] if direct else {}, dict(position)
    for name in direct:
        value, factor = trace[name]["value"], trace[name]["infer"][TAG].factor
        position[name] = value if factor is None else jnp.log(value * factor)
    return position


def site_values(model: Model, direct: Collection[str], position: Position) -> dict[str, Array]:
    """Return the values of all latent and deterministic sites."""
    sites = _run(model, direct, position, {})[1].items()
    return {key: site["value"] for key, site in sites if key in position or site["type"] == "deterministic"}


def _run(model: Model, direct: Collection[str], position: Position, given: Position) -> tuple[Array, dict]:
    given, log_jacobians = dict(given), []

    def supply(site: dict) -> Array | None:
        if (name := site["name"]) not in direct:
            return given.get(name)
        if (factor := site["infer"][TAG].factor) is None:
            return position[name]
        # With tau held, and not the amplitude, each coefficient depends on the field at its own knot alone.
        tau = given[name.removesuffix(AMPLITUDE) + "tau"] = jnp.exp(position[name])
        log_jacobians.append(jnp.log(tau / factor).sum())
        return tau / factor

    tracer = handlers.trace(handlers.substitute(model, substitute_fn=supply))
    free = {name: value for name, value in position.items() if name not in direct}
    return -potential_energy(tracer, (), {}, free) + sum(log_jacobians), tracer.trace
