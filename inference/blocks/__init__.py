"""One block for each type of field that a prior can give."""

from constrained_gp.inference.blocks.base import Block, DirectionBlock, SpreadBlock
from constrained_gp.inference.blocks.local import LocalBlock
from constrained_gp.inference.blocks.orthant import OrthantBlock
from constrained_gp.inference.blocks.plate import PlateBlock
from constrained_gp.inference.blocks.relaxed import RelaxedBlock
from constrained_gp.inference.blocks.threshold import ThresholdBlock
from constrained_gp.inference.program import Layout
from constrained_gp.models.pooling import Spreads
from constrained_gp.models.priors.published import OrthantField
from constrained_gp.models.priors.threshold import ThresholdField
from constrained_gp.models.sites import DIRECTION


def blocks_for(layout: Layout, relaxation: float | None) -> tuple[Block, ...]:
    """Return the blocks of a program. The sites of any other field, or of one conditioned on, need none."""
    blocks: list[Block] = []
    for curve in layout.curves:
        match curve.field:
            case ThresholdField() if "normals" in curve.roles:
                blocks.append(ThresholdBlock(curve))
            case OrthantField() if "theta" in curve.roles and relaxation is not None:
                if curve.plate:
                    raise ValueError("`relaxation` does not apply to curves in a plate. Leave it out.")
                blocks.append(RelaxedBlock(curve, relaxation))
            case OrthantField() if "theta" in curve.roles:
                blocks.append((LocalBlock if {"lam", "tau"} <= set(curve.roles) else OrthantBlock)(curve))
            case Spreads(counts=counts) if len(counts) == len(curve.roles):
                blocks.append(SpreadBlock(curve))
            case _ if DIRECTION in curve.roles:
                blocks.append(DirectionBlock(curve, (), ()))
    if relaxation is not None and not any(isinstance(block, RelaxedBlock) for block in blocks):
        raise ValueError(
            "`relaxation` softens the orthant of the truncated_normal, global_shrinkage and global_local "
            "priors, and this program uses none of them. Leave it out."
        )
    sizes = {plate: layout.shapes[name].shape[0] for name, plate in layout.plates.items()}
    return tuple(block if block.plate is None else PlateBlock(block, sizes[block.plate]) for block in blocks)
