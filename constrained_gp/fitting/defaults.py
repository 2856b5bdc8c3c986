"""Chooses what the options leave open: the link, the noise and the knots."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from constrained_gp.data import checks
from constrained_gp.data.columns import Axis, ColumnLike
from constrained_gp.fitting.detail import shows_detail
from constrained_gp.models import risks
from constrained_gp.models.families import Family
from constrained_gp.models.knots import check_knots, place_knots
from constrained_gp.models.links import IDENTITY, LOGIT
from constrained_gp.models.priors import Prior, Threshold
from constrained_gp.models.shapes import Monotone, Shape
from constrained_gp.results.observed import Observed

# Past this many rows the data can show finer detail, and get twice the knots.
MANY_ROWS = 2500


def read_link(link: str | None, shape: Shape, prior: Prior, family: Family, x: np.ndarray) -> str | None:
    """Return "learnt" or "hazard" for a curve on these x, or None for the family's own link."""
    allowed = [family.link.name]
    # Other shapes are defined on the link's own scale, and another scale would not keep them.
    if family.link is not IDENTITY and isinstance(shape, Monotone):
        allowed = ["learnt", family.link.name, *["hazard"] * (family.link is LOGIT)]
    if link not in (None, *allowed):
        raise ValueError(
            f"link={link!r} does not combine with family={family.name!r} and shape={shape.name!r}. "
            f"Use {' or '.join(map(repr, allowed))}."
        )
    link = link or (allowed[0] if prior.adapts else family.link.name)
    is_own = link == family.link.name or (link == "learnt" and len(np.unique(x)) > risks.FEW_DOSES)
    return None if is_own else link


def read_noise(noise: str | None, family: Family, prior: Prior, is_known: bool) -> bool:
    """Return whether the size of the noise varies."""
    if noise is None:
        return prior.adapts and family.link is IDENTITY and not is_known
    checks.check_choice("noise", noise, ("varying", "constant", "autocorrelated"))
    if is_known:
        raise ValueError("se alone fixes the noise, so it does not combine with noise. Leave that out.")
    if noise != "constant" and family.noise_name is None:
        raise ValueError(f"family={family.name!r} does not combine with noise: its mean fixes that.")
    return noise != "constant"


def mean_spread(family: Family) -> float:
    """The prior's spread for the standardised mean over the rows."""
    return 1.0 if family.link is IDENTITY else 2.0


def read_knots(
    axis: Axis,
    x: np.ndarray,
    prior: Prior,
    domain: ColumnLike | None,
    num_knots: int | None,
    knots: ColumnLike | None = None,
    known: ArrayLike = (),
    detail: float = 1.0,
) -> np.ndarray:
    """Return the knots for rows at x and `known` points' x. `detail` multiplies their default number."""
    if np.ptp(x) == 0:
        raise ValueError(f"{axis.name} is constant ({axis.show(x[0])}), so there is no curve to fit.")
    ends = None
    if domain is not None:
        ends = checks.check_domain(domain if axis.kind == "numbers" else axis.read(domain, "domain"))
    if knots is not None:
        given = check_knots(axis.read(knots, "knots"), num_knots, ends)
        checks.check_inside(x, (float(given[0]), float(given[-1])))
        return given
    if num_knots is None:
        num_knots = round(prior.num_knots * detail * (2 if len(x) > MANY_ROWS else 1))
    covered = np.append(x, known)
    return place_knots(x, num_knots, ends or (covered.min(), covered.max()), prior.adapts)


def fewest_knots(
    place: Callable[[float], np.ndarray], prior: Prior, family: Family, observed: Observed
) -> np.ndarray:
    """Return half of a lone curve's default knots, unless the rows call for all. `place` takes that share."""
    x = observed.predictors.x[0]
    # With few doses under a link, the curve before the first rests on the knots there.
    is_needed = family.link is not IDENTITY and len(np.unique(x)) <= risks.FEW_DOSES
    if type(prior) is not Threshold or is_needed or len(observed.sources()) > MANY_ROWS:
        return place(1.0)
    knots = place(0.5)
    cells = np.interp(x, knots, np.arange(len(knots)))
    return place(1.0) if shows_detail(cells, observed.per_unit(family), observed.sizes()) else knots
