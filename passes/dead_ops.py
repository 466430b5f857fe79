"""Removes the ops that a rewrite left without users."""

from xdsl.dialects import scf
from xdsl.ir import Block
from xdsl.transforms.dead_code_elimination import is_trivially_dead


def erase_dead_ops(block: Block) -> None:
    """One backward sweep, which takes whole chains in linear time."""
    for op in list(reversed(block.ops)):
        if isinstance(op, scf.ForOp | scf.IfOp | scf.WhileOp):
            for region in op.regions:
                for nested in region.blocks:
                    erase_dead_ops(nested)
        elif is_trivially_dead(op):
            block.erase_op(op)
