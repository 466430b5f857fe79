"""The attention in a graph that has other ops too, as graphs of its own."""

from attnc.dialects import rock
from attnc.dialects.constants import constant_array
from attnc.dialects.functions import entry_function
from attnc.dialects.types import element_of
from attnc.lowering.pipeline import fuse
from attnc.reference import run
from attnc.runtime.arrays import to_numpy, to_torch
from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region


def fused_ops_alone(module, arguments=None):
    """For each fused op: a module of it and its views, and what the graph would hand to that."""
    fuse(module := module.clone())
    for op in entry_function(module).body.block.ops:
        if isinstance(op, rock.FusedGemmsOp):
            alone, inputs = _alone(op)
            yield alone, arguments and _values(module, inputs, arguments)


def _alone(fused):
    block, copies, inputs = Block(), {}, []

    def copy(op):
        for value in op.operands:
            if value in copies:
                continue
            if isinstance(value.owner, rock.ViewOp) or constant_array(value.owner) is not None:
                copy(value.owner)
            else:
                inputs.append(value)
                copies[value] = block.insert_arg(value.type, len(block.args))
        block.add_op(op.clone(copies))

    copy(fused)
    block.add_op(returned := ReturnOp(*(copies[result] for result in fused.results)))
    return ModuleOp([FuncOp("main", (block.arg_types, returned.operand_types), Region(block))]), inputs


def _values(module, wanted, arguments):
    earlier = module.clone(copies := {})
    function = entry_function(earlier)
    function.get_return_op().operands = [copies[value] for value in wanted]
    function.update_function_type()
    arrays = run(earlier, [*map(to_numpy, arguments)])
    return [
        to_torch(x, element_of(value)).to(arguments[0].device)
        for x, value in zip(arrays, wanted, strict=True)
    ]
