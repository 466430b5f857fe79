"""How a graph that is one kernel and nothing else hands its tensors to that kernel."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.dialects import func, tensor
from xdsl.dialects.builtin import TensorType
from xdsl.ir import BlockArgument, Operation

from ..dialects import blockwise, rock
from ..dialects.constants import constant_array

_ONLY_DESCRIBE = (rock.ViewOp, blockwise.DescribeOp, blockwise.AlignOp, blockwise.PairOp)


@dataclass(frozen=True)
class Wiring:
    """Where a launch's arguments come from, by their places in its Python argument list."""

    inputs: dict[int, int]
    """Which of the graph's tensor arguments each reads."""
    results: list[int]
    scratch: list[int]

    @staticmethod
    def of(function: func.FuncOp) -> Wiring | None:
        *ops, returned = function.body.block.ops
        launches = [op for op in ops if isinstance(op, blockwise.LaunchOp)]
        if len(launches) != 1 or torch_ops(function):
            return None
        launch, inputs, outputs, place = launches[0], {}, {}, 0
        tensor_arguments = [x for x in function.body.block.args if isinstance(x.type, TensorType)]
        for operand in (*launch.inputs, *launch.outputs):
            source = operand
            while isinstance(source.owner, _ONLY_DESCRIBE):
                source = source.owner.operands[0]
            if isinstance(source, BlockArgument) and source in tensor_arguments:
                inputs[place] = tensor_arguments.index(source)
            elif operand in launch.outputs:
                outputs[launch.filled[launch.outputs.index(operand)]] = place
            place += 2 if isinstance(operand.type, TensorType) else 1  # a tensor is followed by its strides
        results = [outputs.pop(value, None) for value in returned.operands]
        return None if None in results or not results else Wiring(inputs, results, list(outputs.values()))


def torch_ops(function: func.FuncOp) -> list[Operation]:
    """Those that the host computes with PyTorch."""
    trivial = (*_ONLY_DESCRIBE, tensor.EmptyOp, blockwise.LaunchOp)
    return [
        op
        for op in function.body.block.ops
        if any(isinstance(result.type, TensorType) for result in op.results)
        and not isinstance(op, trivial)
        and constant_array(op) is None
    ]
