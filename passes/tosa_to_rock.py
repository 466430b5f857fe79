"""`tosa-to-rock`: replaces each attention in a TOSA graph with one op."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects.builtin import (
    DenseArrayBase,
    IntegerAttr,
    ModuleOp,
    TensorType,
    UnitAttr,
    f32,
    i1,
    i32,
)
from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import CastOp
from xdsl.ir import Attribute, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from ..analysis.expr import TRUE, Index, Kind
from ..analysis.layout import Access
from ..analysis.matcher import Match, match_attention, match_gemm_gemm
from ..analysis.softmax import NotFusable
from ..analysis.tracer import Tracer, producer_of
from ..dialects import rock, tosa
from ..dialects.diagnostics import error_at
from ..dialects.functions import defined_functions
from ..dialects.types import element_of, shape_of
from .dead_ops import erase_dead_ops
from .tensors import TensorBuilder, assert_requirements, static_shape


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
        tracer, matches = Tracer(function), []
        threshold = -math.inf if self.mask_threshold is None else float(self.mask_threshold)
        for matmul in _matmuls(function):
            try:
                if (match := match_attention(matmul, tracer, threshold)) is not None:
                    matches.append(match)
            except NotFusable as refusal:
                outcome.refused.setdefault(refusal.softmax or refusal.op, refusal)
        _replace_all(function, matches, tracer, outcome)


def _fuse_gemm_gemm(function: FuncOp, outcome: Outcome) -> None:
    matmuls = _matmuls(function)
    if len(matmuls) >= 2:
        tracer, matches, taken = Tracer(function), [], set[Operation]()
        for matmul in matmuls:
            if (match := match_gemm_gemm(matmul, tracer)) is not None and match.first not in taken:
                matches.append(match)
                taken.add(matmul)
        _replace_all(function, matches, tracer, outcome)


def _matmuls(function: FuncOp) -> list[Operation]:
    return [op for op in function.body.block.ops if op.name == "tosa.matmul"]


def _replace_all(function: FuncOp, matches: list[Match], tracer: Tracer, outcome: Outcome) -> None:
    if not matches:
        return
    assert_requirements(tracer.shapes)
    # A match may read what another replaces, so every new op is built before any use is moved.
    replacements = [pair for match in matches for pair in _Builder(match, tracer).build(outcome)]
    for old, new in reversed(replacements):
        old.replace_all_uses_with(new)
    _define_before_use(function)
    erase_dead_ops(function.body.block)


def _define_before_use(function: FuncOp) -> None:
    """Moves down the users of an LSE that the source computed before its second matmul."""
    block = function.body.block
    defined: set[SSAValue] = set(block.args)
    waiting: list[Operation] = []
    for op in list(block.ops):
        if not defined.issuperset(op.operands):
            waiting.append(op)
            continue
        defined.update(op.results)
        for late in list(waiting):
            if defined.issuperset(late.operands):
                waiting.remove(late)
                block.insert_op_after(block.detach_op(late), op)
                defined.update((op := late).results)


class _Builder:
    def __init__(self, match: Match, tracer: Tracer):
        self.match, self.shapes = match, tracer.shapes
        self.tensors = TensorBuilder(match.matmul, tracer.shapes)

    def build(self, outcome: Outcome) -> list[tuple[SSAValue, SSAValue]]:
        """Inserts the op. Returns each value that it makes obsolete, with the replacement."""
        match = self.match
        op = self._fused_op()
        self.tensors.insert(op)
        op.location = match.matmul.location
        outcome.fused[op] = None if match.softmax is None else producer_of(match.softmax.total)
        replacements: list[tuple[SSAValue, SSAValue]] = [(match.matmul.results[0], op.result)]
        if match.late_division is not None:
            replacements.append(match.late_division)
        for value, variables, row in match.lse_uses:
            assert op.lse is not None
            replacements.append((value, self._lse_as(value, Access(op.lse, row), variables)))
        return replacements

    def _lse_as(self, old: SSAValue, access: Access, variables: Index) -> SSAValue:
        self.shapes.declare(access.value, self.match.extents[:2])
        new = self.tensors.reshaped_or_viewed(access, variables, self.shapes.of(old))
        if element_of(new) != element_of(old):
            new = self.tensors.insert(tosa.create("cast", [new], TensorType(element_of(old), shape_of(new))))
        return new if new.type == old.type else self.tensors.insert(CastOp(new, old.type))

    def _fused_op(self) -> rock.FusedGemmsOp:
        match, masks, tensors = self.match, self.match.masks, self.tensors
        properties: dict[str, Attribute | None] = {
            "numHeadsQ": IntegerAttr(match.heads[0], i32),
            "numHeadsKV": IntegerAttr(match.heads[1], i32),
            "causal": UnitAttr() if masks.causal else None,
            "slidingWindowSize": None if masks.window is None else IntegerAttr(masks.window, i32),
            "localWindow": None if masks.local is None else DenseArrayBase.from_list(i32, masks.local),
            "oTransposed": UnitAttr() if match.transposed else None,
        }
        matrices = []
        for name, (access, variables, extents) in zip("qkv", match.operands, strict=True):
            # Each matrix is viewed the way round that it is stored, so a plain argument needs no view.
            flipped = (
                bool(access.index)
                and not access.index[-1].uses(variables[2])
                and access.index[-1].uses(variables[1])
            )
            order = (0, 2, 1) if flipped else (0, 1, 2)
            matrices.append(tensors.view(access, *(tuple(x[n] for n in order) for x in (variables, extents))))
            properties[f"{name}Transposed"] = UnitAttr() if flipped != (name == "k") else None

        positions = [
            None if x is None else tensors.computed(x, i32, match.variables[:1], match.extents[:1])
            for x in (masks.last, masks.offset)
        ]
        sink = None if match.softmax is None else match.softmax.sink
        sinks = None if sink is None else tensors.computed(sink, f32, match.variables[:2], match.extents[:2])
        score, mask = ([], Region()), ([], Region())
        if match.score_function is not match.score:
            leading = [(match.score, i32 if match.score.kind is Kind.INT else f32)]
            score = tensors.region(match.score_function, f32, leading, match.variables, match.extents)
        if masks.rest is not TRUE:
            mask = tensors.region(masks.rest, i1, [], match.variables, match.extents)
        lse = [TensorType(f32, static_shape(match.extents[:2]))] if match.lse_uses else []
        return (rock.GemmElementwiseGemmOp if match.softmax is None else rock.AttentionOp).build(
            operands=[*matrices, score[0], mask[0], *positions, sinks],
            result_types=[match.matmul.results[0].type, lse],
            properties=properties,
            regions=[score[1], mask[1]],
        )
