"""`tosa-to-rock`: replaces each attention in a TOSA graph with one op."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp, TensorType, f32
from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import CastOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ..analysis.dependencies import Dependencies
from ..analysis.flow import computed_from, sole_consumers
from ..analysis.layout import Access
from ..analysis.lse import LseUse
from ..analysis.matcher import Match, match_attention, match_gemm_gemm
from ..analysis.softmax import NotFusable
from ..analysis.tracer import Tracer, producer_of
from ..dialects import rock, tosa
from ..dialects.diagnostics import error_at
from ..dialects.functions import defined_functions
from ..dialects.types import element_of, shape_of
from .fused_ops import insert_fused_op
from .replacement import replacing
from .tensors import TensorBuilder, static_shape


@dataclass
class Outcome:
    """What became of the softmaxes of a module, each known by its `reduce_sum`."""

    fused: dict[Operation, Operation | None] = field(default_factory=dict)
    """Each new op, with its softmax."""
    refused: dict[Operation, NotFusable] = field(default_factory=dict)


@dataclass(frozen=True)
class TosaToRock(ModulePass):
    name = "tosa-to-rock"

    mask_threshold: float | int | None = None
    """Declares that a fill at or below this value means -inf."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        self.fuse(op)

    def fuse(self, module: ModuleOp) -> Outcome:
        if self.mask_threshold is not None and not self.mask_threshold < 0:
            raise error_at(module, "tosa-to-rock: mask-threshold must be negative")
        outcome = Outcome()
        for function in defined_functions(module):
            if len(function.body.blocks) == 1:
                self._fuse_attention(function, outcome)
                _fuse_gemm_gemm(function, outcome)
        return outcome

    def _fuse_attention(self, function: FuncOp, outcome: Outcome) -> None:
        weights = computed_from("tosa.exp", function.body.block)
        candidates = [
            (op, side) for op in _matmuls(function) for side in (0, 1) if op.operands[side] in weights
        ]
        if not candidates:
            return
        tracer, matches = Tracer(function), dict[Operation, Match]()
        threshold = -math.inf if self.mask_threshold is None else float(self.mask_threshold)
        for matmul, side in candidates:
            try:
                if matmul not in matches and (
                    match := match_attention(matmul, bool(side), tracer, threshold)
                ):
                    matches[matmul] = match
            except NotFusable as refusal:
                outcome.refused.setdefault(refusal.softmax or refusal.op, refusal)
        _replace_all(function, list(matches.values()), tracer, outcome)


def _fuse_gemm_gemm(function: FuncOp, outcome: Outcome) -> None:
    """Only where the first matmul is dead afterwards."""
    consumers, matmuls = sole_consumers(function.body.block), _matmuls(function)
    fed = {consumers[op] for op in matmuls}
    if not (candidates := [op for op in matmuls if op in fed]):
        return
    tracer, matches = Tracer(function), dict[Operation, Match]()
    dependencies = Dependencies(function.body.block)
    for matmul in candidates:
        match = match_gemm_gemm(matmul, tracer)
        if not match or not match.first or consumers[match.first] is not matmul:
            continue
        if match.first not in matches and not dependencies.rereads_product(match):
            matches[matmul] = match
    _replace_all(function, list(matches.values()), tracer, outcome)


def _matmuls(function: FuncOp) -> list[Operation]:
    return [op for op in function.body.block.ops if op.name == "tosa.matmul"]


def _replace_all(function: FuncOp, matches: list[Match], tracer: Tracer, outcome: Outcome) -> None:
    if not matches:
        return
    Dependencies(function.body.block).drop_unusable_lses(matches)
    built: dict[rock.FusedGemmsOp, Match] = {}
    with replacing(function, tracer.shapes) as replacements:
        for match in matches:
            tensors = TensorBuilder(match.last_op, tracer.shapes)
            kind = rock.GemmElementwiseGemmOp if match.softmax is None else rock.AttentionOp
            lse = [TensorType(f32, static_shape(match.extents[:2]))] if match.lse_uses else []
            op = insert_fused_op(kind, match, [match.matmul.results[0].type, *lse], tensors)
            op.location, built[op] = match.matmul.location, match
            replacements.append((match.last_op.results[0], _as_last_result(match, op.result, tensors)))
            if op.lse is not None:
                tracer.shapes.declare(op.lse, match.extents[:2])
                replacements += [(use.value, _as_lse(use, op.lse, tensors)) for use in match.lse_uses]
    for op, match in built.items():
        if op.parent is not None:
            softmax = None if match.softmax is None else producer_of(match.softmax.total)
            outcome.fused[_without_unused_lse(op)] = softmax


def _without_unused_lse(op: rock.FusedGemmsOp) -> rock.FusedGemmsOp:
    """The source's own LSE may have served only its probabilities."""
    if op.lse is None or op.lse.first_use is not None:
        return op
    new = op.create(
        operands=op.operands,
        result_types=op.result_types[:1],
        properties=op.properties,
        regions=[region.clone() for region in op.regions],
        location=op.location,
    )
    Rewriter.replace_op(op, new, [new.result, None])
    return new


def _as_last_result(match: Match, result: SSAValue, tensors: TensorBuilder) -> SSAValue:
    """Repeats the ops up to a late division. The old ones stay for whatever reads the undivided product."""
    for op in match.late_division[:-1]:
        result = tensors.insert(op.clone({op.operands[0]: result}))
    return result


def _as_lse(use: LseUse, lse: SSAValue, tensors: TensorBuilder) -> SSAValue:
    old = use.value
    new = tensors.reshaped_or_viewed(Access(lse, use.row), use.variables, tensors.shapes.of(old))
    if element_of(new) != element_of(old):
        new = tensors.insert(tosa.create("cast", [new], TensorType(element_of(old), shape_of(new))))
    declared = TensorType(element_of(old), shape_of(old))
    return new if new.type == declared else tensors.insert(CastOp(new, declared))
