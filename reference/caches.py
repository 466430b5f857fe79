"""Follows keys and values back to the argument that stores them."""

from dataclasses import dataclass

from xdsl.dialects.builtin import TensorType, i8
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects.constants import FLOAT8
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of
from .numerics import is_float

RESHAPES = ("tosa.reshape", "tensor.collapse_shape", "tensor.expand_shape")
_ONE_SOURCE = (
    *RESHAPES,
    *("tosa.transpose", "tosa.reverse", "tosa.slice", "tosa.tile", "tosa.gather", "tosa.identity"),
    *("tosa.cast", "tensor.extract_slice", "tensor.cast", "rock.view"),
)
"""Each element of the result is one element of the first operand."""


@dataclass(frozen=True)
class Path:
    argument: SSAValue
    steps: list[tuple[Operation, int]]
    """From the reader back to the argument: each op, and which of its operands holds the cache."""

    @property
    def is_quantised(self) -> bool:
        """Whether 8 bits are read as floats."""
        is_cast = bool(self.steps) and is_float(element_of(self.steps[0][0].results[0]))
        return is_cast and element_of(self.argument) in (FLOAT8, i8)

    @property
    def scales(self) -> list[SSAValue]:
        return [op.operands[1 - position] for op, position in self.steps if op.name == "tosa.mul"]


def path_to(value: SSAValue) -> Path | None:
    """Through ops that move or cast elements and, on the way to 8 bits, through products."""
    pending: list[tuple[SSAValue, list[tuple[Operation, int]]]] = [(value, [])]
    seen: set[SSAValue] = set()
    while pending:
        value, steps = pending.pop()
        if value in seen or not isinstance(value.type, TensorType):
            continue
        seen.add(value)
        if not isinstance(op := value.owner, Operation):
            if (path := Path(value, steps)).is_quantised or not path.scales:
                return path
        elif op.name == "tosa.mul" or op.name in _ONE_SOURCE:
            positions = (1, 0) if op.name == "tosa.mul" else (0,)
            pending += [(op.operands[position], [*steps, (op, position)]) for position in positions]
    return None


def cache_paths(function: FuncOp) -> list[Path]:
    """Those of all keys and values. In a graph that is not fused, any matmul's right side may be one."""
    operands: list[SSAValue] = []
    for op in function.body.block.ops:
        if isinstance(op, FusedGemmsOp):
            operands += [op.keys, op.values]
        elif op.name == "tosa.matmul":
            operands.append(op.operands[1])
    return [path for path in map(path_to, operands) if path is not None]


def written_arguments(function: FuncOp) -> set[SSAValue]:
    """The caches that `append` writes to."""
    ops = (op for op in function.body.block.ops if isinstance(op, FusedGemmsOp) and op.new_keys is not None)
    return {path.argument for op in ops for cache in (op.keys, op.values) if (path := path_to(cache))}
