"""The ops that fuse two matmuls: their operands, meaning and verifier.

With G query groups (batch x heads), R = numHeadsQ / numHeadsKV, and S = splitKV:

    queries [G, Sq, D]    keys [G/R, D, Sk]    values [G/R, Sk, Dv]    ->    [G*S, Sq, Dv], lse [G*S, Sq]

The group axis may be left out when it is 1, and a `*Transposed` flag swaps the last two axes.
"""

from abc import ABC
from typing import ClassVar, Self

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    AnyFloat,
    BoolAttr,
    DenseArrayBase,
    IntegerAttr,
    StringAttr,
    TensorType,
    UnitAttr,
    bf16,
    f16,
    f32,
    i1,
    i8,
    i32,
)
from xdsl.dialects.utils import AbstractYieldOperation
from xdsl.ir import Attribute, Region, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    opt_result_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure

from . import rock_syntax
from .rock_schedule import ScheduleAttr
from .types import element_of, require, shape_of

FLOATS = (f16, bf16, f32)
MAX_HEAD_SIZE = 512
UNBOUNDED = -1
"""In `localWindow`: no limit on that side."""
_FIRST_OPERANDS, _LATER_OPERANDS = 8, 4


@irdl_op_definition
class YieldOp(AbstractYieldOperation[Attribute]):
    name = "rock.yield"

    traits = traits_def(IsTerminator(), Pure())


def _agree(*extents: int) -> bool:
    return len(set(extents) - {DYNAMIC_INDEX}) <= 1


def _times(extent: int, factor: int) -> int:
    return extent if extent == DYNAMIC_INDEX else extent * factor


class FusedGemmsOp(IRDLOperation, ABC):
    """`softmax(mask(body(Q x K))) x V`. There is no implied scale.

    All three ops share this one declaration, so that a pass which turns one into another hands on
    its operands, properties and regions whole. Key j is visible to row i of group g if all of these hold:

    - `currentSeqLen` P:       j <= P[g]
    - `slidingWindowSize` W:   j >= P[g] - W
    - `causal`:                j <= i + F[g], where F is `prefixOffset` or 0
    - `localWindow` [l, r]:    i + F[g] - l <= j <= i + F[g] + r
    - the `mask` region yields true.

    The score region maps one score (f32; i32 for i8 inputs) and one element of each extra input
    ([G, Sq, Sk]) to the new score. The mask region gets only its own inputs. Either may be empty.
    `sinks` ([G, Sq]) is the score of one more key, always visible, whose value is 0.
    With `splitKV` S, result group g*S + s attends only to the s-th of S equal chunks of the keys.
    A row with no visible key gives 0 and an LSE of -inf. A region's `rock.lookup` reads one of the `tables`.

    With `rowStarts` T, a sequence b has only T[b + 1] - T[b] rows, and the results are packed: row i of its
    head h is row T[b] + i of result group h. Result rows that belong to no sequence are 0.

    `append` ([G/R, Sn, D] and [G/R, Sn, Dv]) first writes Sn keys and values, which end at P, into the
    arguments that `keys` and `values` are read from. With `rowStarts`, Sn is the sequence's number of rows.
    """

    SCORES: ClassVar[str] = "qk"
    """What the custom syntax calls the first product."""

    queries = operand_def(TensorType)
    keys = operand_def(TensorType)
    values = operand_def(TensorType)
    score_inputs = var_operand_def(TensorType)
    mask_inputs = var_operand_def(TensorType)
    current_seq_len = opt_operand_def(TensorType)
    prefix_offset = opt_operand_def(TensorType)
    sinks = opt_operand_def(TensorType)
    tables = var_operand_def(TensorType)
    row_starts = opt_operand_def(TensorType)
    new_keys = opt_operand_def(TensorType)
    new_values = opt_operand_def(TensorType)

    result = result_def(TensorType)
    lse = opt_result_def(TensorType)

    score_body = region_def()
    mask_body = region_def()

    numHeadsQ = prop_def(IntegerAttr.constr(i32), default_value=IntegerAttr(1, i32))
    numHeadsKV = prop_def(IntegerAttr.constr(i32), default_value=IntegerAttr(1, i32))
    splitKV = prop_def(IntegerAttr.constr(i32), default_value=IntegerAttr(1, i32))
    causal = opt_prop_def(UnitAttr)
    slidingWindowSize = opt_prop_def(IntegerAttr.constr(i32))
    localWindow = opt_prop_def(DenseArrayBase.constr(i32))
    softmaxType = opt_prop_def(AnyFloat)
    """Kept for rocMLIR's sake. The softmax always runs in f32."""
    qTransposed = opt_prop_def(UnitAttr)
    kTransposed = opt_prop_def(UnitAttr)
    vTransposed = opt_prop_def(UnitAttr)
    oTransposed = opt_prop_def(UnitAttr)

    irdl_options = (AttrSizedOperandSegments(as_property=True),)
    traits = traits_def(Pure(), IsolatedFromAbove())

    def __post_init__(self) -> None:
        # A file in generic syntax may be from before the last kinds of operands existed.
        segments = self.properties.get("operandSegmentSizes")
        if isinstance(segments, DenseArrayBase) and len(segments) == _FIRST_OPERANDS:
            sizes = [*map(int, segments.get_values()), *[0] * _LATER_OPERANDS]
            self.properties["operandSegmentSizes"] = DenseArrayBase.from_list(i32, sizes)
        super().__post_init__()

    @property
    def has_softmax(self) -> bool:
        return True

    @property
    def heads_per_kv(self) -> int:
        return self.numHeadsQ.value.data // self.numHeadsKV.value.data

    @property
    def matrices(self) -> list[tuple[SSAValue, bool]]:
        """Q, K, V and the result, each with whether it is transposed."""
        flags = (self.qTransposed, self.kTransposed, self.vTransposed, self.oTransposed)
        values = (self.queries, self.keys, self.values, self.result)
        return [(value, flag is not None) for value, flag in zip(values, flags, strict=True)]

    @classmethod
    def rebuilt_from(cls, op: "FusedGemmsOp", **properties: Attribute) -> Self:
        """An op of this kind with everything that `op` has, and `properties` on top."""
        return cls.create(
            operands=op.operands,
            result_types=op.result_types,
            properties=op.properties | properties,
            attributes=op.attributes,
            regions=[region.clone() for region in op.regions],
            location=op.location,
        )

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        return rock_syntax.parse_clauses(cls, parser)

    def print(self, printer: Printer) -> None:
        rock_syntax.print_clauses(self, printer)

    def verify_(self) -> None:
        if not self.has_softmax:
            self._verify_no_softmax_features()
        self._verify_attributes()
        self._verify_element_types()
        scores = self._verify_shapes()
        score_types = (i32,) if element_of(self.queries) == i8 else FLOATS
        self._verify_region("score", self.score_body, [score_types], self.score_inputs, FLOATS, scores)
        self._verify_region("mask", self.mask_body, [], self.mask_inputs, (i1,), scores)

    def _verify_no_softmax_features(self) -> None:
        features = {
            "slidingWindowSize": self.slidingWindowSize,
            "currentSeqLen": self.current_seq_len,
            "prefixOffset": self.prefix_offset,
            "causal": self.causal,
            "localWindow": self.localWindow,
            "mask": self.mask_body.first_block,
            "sinks": self.sinks,
            "rowStarts": self.row_starts,
            "append": self.new_keys,
            "softmaxType": self.softmaxType,
            "LSE": self.lse,
        }
        for name, feature in features.items():
            require(feature is None, f"{name} only works for attention")
        require(self.splitKV.value.data == 1, "splitKV only works for attention")

    def _verify_attributes(self) -> None:
        heads_q, heads_kv = self.numHeadsQ.value.data, self.numHeadsKV.value.data
        require(heads_q > 0, "numHeadsQ must be positive")
        require(heads_kv > 0, "numHeadsKV must be positive")
        require(heads_q % heads_kv == 0, "numHeadsQ is not divisible by numHeadsKV")
        require(self.splitKV.value.data > 0, "splitKV must be positive")
        if self.splitKV.value.data > 1:
            require(self.lse is not None, "splitKV needs an LSE result")
            for name, value in (
                ("sinks", self.sinks),
                ("rowStarts", self.row_starts),
                ("append", self.new_keys),
            ):
                require(value is None, f"{name} cannot be combined with splitKV")
        require((self.new_keys is None) == (self.new_values is None), "append needs both keys and values")
        require(
            self.new_keys is None or self.current_seq_len is not None,
            "append requires currentSeqLen to be set",
        )
        if self.prefix_offset is not None:
            require(self.causal is not None, "prefixOffset requires causal to be enabled")
        if self.slidingWindowSize is not None:
            require(self.slidingWindowSize.value.data > 0, "slidingWindowSize must be positive")
            require(self.current_seq_len is not None, "slidingWindowSize requires currentSeqLen to be set")
        if self.localWindow is not None:
            sides = self.localWindow.get_values()
            require(
                len(sides) == 2 and min(sides) >= UNBOUNDED,
                "localWindow must be [left, right], each at least 0, or -1 for no limit",
            )

    def _verify_element_types(self) -> None:
        require(element_of(self.queries) in (*FLOATS, i8), "queries must hold f16, bf16, f32 or i8")
        require(element_of(self.keys) == element_of(self.queries), "queries and keys differ in element type")
        floats = {"values": self.values, "the result": self.result, "LSE": self.lse, "sinks": self.sinks}
        floats |= {"the appended keys": self.new_keys, "the appended values": self.new_values}
        for name, value in floats.items():
            require(value is None or element_of(value) in FLOATS, f"{name} must hold f16, bf16 or f32")

    def _verify_shapes(self) -> tuple[int, int, int]:
        """Returns the shape of the scores."""
        shapes: list[tuple[int, ...]] = []
        for value, transposed in self.matrices:
            require(len(shape_of(value)) in (2, 3), "Q, K, V and the result must have rank 2 or 3")
            groups, rows, columns = (1, *shape_of(value))[-3:]
            shapes.append((groups, columns, rows) if transposed else (groups, rows, columns))
        q, k, v, out = shapes
        ratio, splits = self.heads_per_kv, self.splitKV.value.data
        require(
            _agree(q[0], _times(k[0], ratio), _times(v[0], ratio)),
            f"batch dimensions do not match: Q needs {ratio} group(s) for each group of K and V",
        )
        require(_agree(q[2], k[1]), "reduction dimensions of first gemm do not match")
        require(_agree(k[2], v[1]), "reduction dimensions of second gemm do not match")
        if self.row_starts is None:
            require(_agree(out[0], _times(q[0], splits)), "batch dimensions do not match (Q and result)")
        else:
            heads, starts = self.numHeadsQ.value.data, shape_of(self.row_starts)
            require(_agree(out[0], heads), "with rowStarts the result has one group per head")
            fits = len(starts) == 1 and (DYNAMIC_INDEX in starts or _agree((starts[0] - 1) * heads, q[0]))
            require(
                fits and element_of(self.row_starts) == i32,
                "rowStarts must hold one i32 per sequence, and one more",
            )
        if self.new_keys is not None and self.new_values is not None:
            new = shape_of(self.new_keys), shape_of(self.new_values)
            fits = all(
                len(shape) == 3 and all(map(_agree, shape, (k[0], new[0][1], width)))
                for shape, width in zip(new, (k[1], v[2]), strict=True)
            )
            require(fits, "append takes keys and values of the shape [K/V groups, new keys, head size]")
        require(_agree(out[1], q[1]), "sequence lengths do not match (Q and result)")
        require(_agree(out[2], v[2]), "head dimensions do not match (V and result)")
        require(k[2] == DYNAMIC_INDEX or k[2] % splits == 0, "the key length is not divisible by splitKV")

        for name, value in (("currentSeqLen", self.current_seq_len), ("prefixOffset", self.prefix_offset)):
            if value is not None:
                shape = shape_of(value)
                require(element_of(value) == i32, f"{name} must hold i32")
                require(
                    len(shape) == 1 and (shape[0] == 1 or _agree(shape[0], q[0])),
                    f"{name} must have one entry per query group, or a single one",
                )
        for name, value, groups in (("LSE", self.lse, out[0]), ("sinks", self.sinks, q[0])):
            if value is not None:
                shape = shape_of(value)
                require(
                    len(shape) == 2 and _agree(shape[0], groups) and _agree(shape[1], q[1]),
                    f"{name} must have one entry per group and query row",
                )
        return q[0], q[1], k[2]

    def _verify_region(
        self,
        name: str,
        region: Region,
        leading: list[tuple[Attribute, ...]],
        inputs: tuple[SSAValue, ...],
        yields: tuple[Attribute, ...],
        scores: tuple[int, int, int],
    ) -> None:
        if not region.blocks:
            require(not inputs, f"the {name} inputs need a region that reads them")
            return
        require(len(region.blocks) == 1, f"the {name} region must have one block")
        block = region.block
        allowed = leading + [(element_of(value),) for value in inputs]
        require(len(block.args) == len(allowed), f"the {name} region must have {len(allowed)} argument(s)")
        for argument, types in zip(block.args, allowed, strict=True):
            require(
                element_of(argument) in types,
                f"argument {argument.index} of the {name} region must be {' or '.join(map(str, types))}",
            )
        for value in inputs:
            shape = shape_of(value)
            require(
                len(shape) in (2, 3) and all(map(_agree, (1, *shape)[-3:], scores)),
                f"the {name} inputs must have the shape of the scores: [groups, queries, keys]",
            )
        last = block.last_op
        require(
            isinstance(last, YieldOp) and len(last.operands) == 1 and element_of(last.operands[0]) in yields,
            f"the {name} region must yield one value of type {' or '.join(map(str, yields))}",
        )


@irdl_op_definition
class AttentionOp(FusedGemmsOp):
    name = "rock.attention"


@irdl_op_definition
class GemmElementwiseGemmOp(FusedGemmsOp):
    """`body(A x B) x C`: the same two products with no softmax, and so with no mask."""

    name = "rock.gemm_elementwise_gemm"
    SCORES: ClassVar[str] = "ab"

    @property
    def has_softmax(self) -> bool:
        return False


@irdl_op_definition
class GridwiseAttentionOp(FusedGemmsOp):
    """Either op above, once it has a target and a schedule."""

    name = "rock.gridwise_attention"

    enableSoftmax = prop_def(BoolAttr, default_value=BoolAttr.from_bool(True))
    arch = opt_prop_def(StringAttr)
    schedule = opt_prop_def(ScheduleAttr)

    @property
    def has_softmax(self) -> bool:
        return bool(self.enableSoftmax.value.data)
