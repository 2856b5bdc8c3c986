"""One block for each kind of field that a prior can publish."""

from constrained_gp.inference.blocks.base import Block
from constrained_gp.inference.blocks.local import LocalBlock
from constrained_gp.inference.blocks.orthant import OrthantBlock
from constrained_gp.inference.blocks.relaxed import RelaxedBlock
from constrained_gp.inference.blocks.threshold import ThresholdBlock
from constrained_gp.inference.program import Layout


def blocks_for(layout: Layout, relaxation: float | None) -> tuple[Block, ...]:
    """Return the blocks of a program. A curve whose field is conditioned on needs none."""
    blocks: list[Block] = []
    for curve in layout.curves:
        if "normals" in curve.roles:
            blocks.append(ThresholdBlock(curve))
        elif "theta" in curve.roles and relaxation is not None:
            blocks.append(RelaxedBlock(curve, relaxation))
        elif {"theta", "lam", "tau"} <= curve.roles:
            blocks.append(LocalBlock(curve))
        elif "theta" in curve.roles:
            blocks.append(OrthantBlock(curve))
    if relaxation is not None and not any(isinstance(block, RelaxedBlock) for block in blocks):
        raise ValueError(
            "`relaxation` softens the orthant of the truncated_normal, global_shrinkage and global_local "
            "priors, and this program uses none of them. Leave it out."
        )
    return tuple(blocks)
