"""Any NumPyro program, seen as a log density with tagged curves in it."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer import init_to_feasible
from numpyro.infer.util import potential_energy

from constrained_gp.inference.staging import hoist
from constrained_gp.models.sites import TAG

# Values of the latent sites, by name.
Position: TypeAlias = dict[str, Array]


@dataclass(frozen=True)
class Curve:
    """One tagged curve of a program."""

    prefix: str
    roles: frozenset[str]  # of its latent sites
    field: Any  # the prior's field, with shapes in place of arrays


@dataclass(frozen=True)
class Layout:
    """What one trace of a program shows."""

    shapes: dict[str, jax.ShapeDtypeStruct]  # of the latent sites, unconstrained
    curves: tuple[Curve, ...]

    def zeros(self) -> Position:
        return {name: jnp.zeros(shape.shape, shape.dtype) for name, shape in self.shapes.items()}


def at_start(model: Callable[..., Any]) -> Callable[..., Any]:
    """Return `model` with each site where its tag says to start, or else at a feasible value."""

    def start(site: dict[str, Any]) -> Array | None:
        tag = site.get("infer", {}).get(TAG)
        suggested = tag and tag.start is not None and site["value"] is None
        return jnp.asarray(tag.start, dtype=float) if suggested else init_to_feasible(site)

    return handlers.substitute(handlers.seed(model, 0), substitute_fn=start)


def latent_sites(model: Callable[[], Any]) -> dict[str, Any]:
    trace = handlers.trace(at_start(model)).get_trace()
    sites = {
        name: site for name, site in trace.items() if site["type"] == "sample" and not site["is_observed"]
    }
    for name, site in sites.items():
        if site["fn"].support.is_discrete:
            raise ValueError(f"Site {name!r} is discrete and has no data. Observe it, or sum it out.")
    return sites


def unconstrained(site: dict[str, Any]) -> Array:
    return jnp.asarray(biject_to(site["fn"].support).inv(site["value"]), dtype=float)


def survey(model: Callable[[], Any]) -> Layout:
    """Trace `model` without running it, and find its latent sites and curves."""
    roles: dict[str, set[str]] = {}

    def trace() -> tuple[Position, dict[str, Any]]:
        position, fields = {}, {}
        for name, site in latent_sites(model).items():
            position[name] = unconstrained(site)
            if (tag := site["infer"].get(TAG)) and tag.published:
                prefix = name.removesuffix(tag.role)
                roles.setdefault(prefix, set()).add(tag.role)
                fields[prefix] = tag.published[-1]
        return position, fields

    shapes, fields = jax.eval_shape(trace)
    if not shapes:
        raise ValueError("The program has no latent site to sample.")
    shapes = {name: jax.ShapeDtypeStruct(shape.shape, shape.dtype) for name, shape in shapes.items()}
    return Layout(shapes, tuple(Curve(key, frozenset(roles[key]), fields[key]) for key in roles))


class Program:
    """A program with its arguments bound, as functions of a position.

    Sites named in `direct` hold their own values. The rest are unconstrained, as in NumPyro's NUTS.
    """

    def __init__(self, model: Callable[[], Any], layout: Layout, direct: Collection[str] = ()) -> None:
        self.model, self._layout, self.direct = model, layout, direct
        example = layout.zeros()
        traced = hoist(self._density_and_fields, example)
        self.log_density = hoist(lambda position: traced(position)[0], example)
        self.field = {
            curve.prefix: hoist(lambda position, key=curve.prefix: traced(position)[1][key], example)
            for curve in layout.curves
        }

    def log_density_given(self, position: Position, coefs: dict[str, Array]) -> Array:
        """The log density with curves' coefficients substituted: as a function of those, the likelihood."""
        return _run(
            self.model, self.direct, position, {prefix + "coef": coef for prefix, coef in coefs.items()}
        )[0]

    def _density_and_fields(self, position: Position) -> tuple[Array, dict[str, Any]]:
        log_density, trace = _run(self.model, self.direct, position, {})
        tags = {
            curve.prefix: trace[curve.prefix + min(curve.roles)]["infer"][TAG]
            for curve in self._layout.curves
        }
        return log_density, {prefix: tag.published[-1] for prefix, tag in tags.items()}


def site_values(model: Callable[[], Any], direct: Collection[str], position: Position) -> dict[str, Array]:
    """Return the values of all latent and deterministic sites."""
    trace = _run(model, direct, position, {})[1]
    return {
        name: site["value"]
        for name, site in trace.items()
        if name in position or site["type"] == "deterministic"
    }


def _run(
    model: Callable[[], Any], direct: Collection[str], position: Position, overrides: dict[str, Array]
) -> tuple[Array, dict[str, Any]]:
    values = overrides | {name: position[name] for name in direct}
    free = {name: value for name, value in position.items() if name not in values}
    tracer = handlers.trace(handlers.substitute(model, values))
    return -potential_energy(tracer, (), {}, free), tracer.trace
