"""`rock-detect-flash-decoding`: turns a split of the keys that the graph made by hand into `splitKV`."""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, i32
from xdsl.dialects.func import FuncOp
from xdsl.passes import ModulePass

from ..analysis.key_chunks import join_key_chunks
from ..analysis.tracer import Tracer
from ..dialects import rock
from ..dialects.functions import defined_functions
from .fused_ops import insert_fused_op
from .replacement import replacing
from .tensors import TensorBuilder


@dataclass(frozen=True)
class RockDetectFlashDecoding(ModulePass):
    """The results keep their layout. Any split that is not plain chunks of keys stays a batch axis."""

    name = "rock-detect-flash-decoding"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in defined_functions(op):
            if len(function.body.blocks) == 1:
                _join_chunks(function)


def _join_chunks(function: FuncOp) -> None:
    candidates = [
        op
        for op in function.body.block.ops
        if isinstance(op, rock.AttentionOp)
        if op.lse is not None and op.sinks is None and op.splitKV.value.data == 1
    ]
    if not candidates:
        return
    tracer = Tracer(function)
    found = {op: joined for op in candidates if (joined := join_key_chunks(op, tracer)) is not None}
    if not found:
        return
    with replacing(function, tracer.shapes) as replacements:
        for old, (attention, chunks) in found.items():
            properties = {
                name: value for name, value in old.properties.items() if name != "operandSegmentSizes"
            }
            properties["splitKV"] = IntegerAttr(chunks, i32)
            tensors = TensorBuilder(old, tracer.shapes)
            new = insert_fused_op(rock.AttentionOp, attention, old.result_types, tensors, properties)
            new.attributes, new.location = dict(old.attributes), old.location
            replacements += zip(old.results, new.results, strict=True)
