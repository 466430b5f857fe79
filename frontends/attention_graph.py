"""The function for one signature of `attnc.attention`: a `rock.attention` on views of its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable

from xdsl.dialects import cf, tensor
from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    ArrayAttr,
    FileLineColLoc,
    IndexType,
    IntAttr,
    IntegerAttr,
    ModuleOp,
    StringAttr,
    TensorType,
    f32,
    i1,
    i32,
    i64,
)
from xdsl.dialects.func import FuncOp, ReturnOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ..analysis.algebra import apply, equal, maximum, minimum, narrow, select
from ..analysis.attention import Attention, Matrix
from ..analysis.expr import TRUE, ZERO, Expr, Index, Kind, leaf, variable
from ..analysis.layout import Access
from ..analysis.named_masks import MAX_WINDOW, name_masks
from ..analysis.shapes import Shapes
from ..analysis.tracer import Tracer
from ..dialects import rock, tosa
from ..dialects.types import element_of
from ..passes.dead_ops import erase_dead_ops
from ..passes.fused_ops import insert_fused_op
from ..passes.materialize import SizeMaterializer
from ..passes.tensors import TensorBuilder, static_shape
from ..runtime.arrays import ELEMENT_TYPES
from .mod_expressions import Mods
from .signature import NARROW, Signature

Point = dict[str, Expr]
"""An index, or an extent, for each letter of an axis."""


def attention_module(signature: Signature) -> ModuleOp:
    return _Builder(signature).module()


class _Builder:
    def __init__(self, signature: Signature):
        self.options, static = signature.options, dict(signature.static_sizes) | {"1": 1}
        types = [
            TensorType(ELEMENT_TYPES[x.dtype], [static.get(axis, DYNAMIC_INDEX) for axis in x.axes])
            for x in signature.arguments
        ]
        block = Block([ReturnOp()], arg_types=[*types, *[IndexType()] * signature.integers])
        self.function = FuncOp("main", (block.arg_types, []), Region(block))
        self.function.location = FileLineColLoc(StringAttr("attnc.attention"), IntAttr(1), IntAttr(1))
        for value, argument in zip(block.args, signature.arguments, strict=False):
            value.name_hint = argument.name
        pairs = [*zip(signature.arguments, block.args, strict=False)]
        self.arguments = {x.name: (value, x) for x, value in pairs if x.name != "captured"}
        self.captured, self.integers = [v for x, v in pairs if x.name == "captured"], block.args[len(types) :]
        self.element_type = element_of(block.args[0])
        assert block.last_op is not None
        self.end = block.last_op

        # The first pass says which extents are equal, and the second relies on it.
        shapes, sizes = Shapes(self.function), SizeMaterializer(InsertPoint.before(self.end))
        extents = self._extents(shapes)
        for value, argument in self.arguments.values():
            for axis, extent in zip(argument.axes, shapes.of(value), strict=True):
                if (same := equal(extent, extents[axis])) is not TRUE:
                    sizes.builder.insert(
                        cf.AssertOp(sizes.value(same), f"the shape of {argument.name} does not fit")
                    )
        self.tracer = Tracer(self.function)
        self.extents, self.tensors = (
            self._extents(self.tracer.shapes),
            TensorBuilder(self.end, self.tracer.shapes),
        )

    def _extents(self, shapes: Shapes) -> Point:
        extents: Point = {}
        for value, argument in self.arguments.values():
            extents = dict(zip(argument.axes, shapes.of(value), strict=True)) | extents
        if "m" in extents:
            extents["k"] = extents["m"] * extents["s"]
        if "B" in extents:
            extents["B"] = extents.setdefault("b", extents["B"] - 1) + 1
        return extents

    def access(self, name: str, at: Point) -> Access:
        value, argument = self.arguments[name]
        return Access(value, tuple(at.get(axis, ZERO) for axis in argument.axes))

    def element(self, name: str, at: Point) -> Expr:
        return self.tracer.load(self.access(name, at))

    def module(self) -> ModuleOp:
        size = self.extents
        extents = size["b"] * size["h"], size["q"], size["k"]
        group, query, key = variables = tuple(map(variable, extents))
        at = {"b": group // size["h"], "h": group % size["h"], "q": query, "k": key}
        attention = Attention(extents, variables, heads=(size["h"].data, size["g"].data))
        attention.score = leaf("score", Kind.F32, None)
        attention.matrices = [self._rows("q", "hqd"), self._cache("k", "gkd"), self._cache("v", "gke")]

        length = self._length(at)
        diagonal = query + length - self._count("q", at)
        attention.masks = name_masks(self._window(key, diagonal) & (key < length), query, key)
        score = self._score(attention.score, at, diagonal)
        mods = Mods(
            self.options.mods, [score, *at.values()], self.tracer, iter(self.captured), iter(self.integers)
        )
        for condition, message in mods.bounds:
            self.tensors.require(condition, message)
        attention.score_function = mods.score
        attention.masks.rest &= mods.visible
        if "mask" in self.arguments and element_of(self.arguments["mask"][0]) == i1:
            attention.masks.rest &= self.element("mask", at)
        if "sinks" in self.arguments:
            attention.sink = self.element("sinks", at)

        appended, starts, rows = [], None, extents[:2]
        if "k_new" in self.arguments:
            attention.masks.last = length - 1
            appended = [self._rows(*x).access.value for x in (("k_new", "gqd"), ("v_new", "gqe"))]
        if "cu_seqlens_q" in self.arguments:
            edge, rows = variable(size["B"]), (size["h"], size["q"])
            starts = self.tensors.computed(self._start("q", {"b": edge}), i32, (edge,), (size["B"],))
        out = TensorType(self.element_type, static_shape((*rows, size["e"])))
        lse = [TensorType(f32, static_shape(rows))] * self.options.return_lse
        op = insert_fused_op(rock.AttentionOp, attention, [out, *lse], self.tensors, None, starts, appended)
        results = [self._in_layout(op.result, "hqe", self.arguments["q"][1].axes.replace("d", "e"))]
        results += (
            [] if op.lse is None else [self._in_layout(op.lse, "hq", "bhq" if starts is None else "hq")]
        )
        Rewriter.replace_op(self.end, ReturnOp(*results))
        self.function.update_function_type()
        erase_dead_ops(self.function.body.block)
        return ModuleOp([self.function])

    # Lengths

    def _start(self, axis: str, at: Point) -> Expr:
        """Where a sequence begins among the packed queries or keys."""
        if (name := f"cu_seqlens_{axis}") not in self.arguments:
            return ZERO
        return minimum(maximum(self.element(name, {"B": at["b"]}), 0), self.extents[axis])

    def _count(self, axis: str, at: Point) -> Expr:
        if f"cu_seqlens_{axis}" not in self.arguments:
            return self.extents[axis]
        return maximum(self._start(axis, {"b": at["b"] + 1}) - self._start(axis, at), 0)

    def _cached(self, at: Point) -> Expr:
        if "cache_seqlens" not in self.arguments:
            return self._count("k", at)
        return minimum(maximum(self.element("cache_seqlens", at), 0), self.extents["k"])

    def _length(self, at: Point) -> Expr:
        return self._cached(at) + (self._count("q", at) if "k_new" in self.arguments else 0)

    # Q, K and V. The ops on whole tensors only say what an element is: the kernel does their work.

    def _matrix(self, axes: str, make: Callable[[Point, Index, Index], SSAValue]) -> Matrix:
        """`axes` are those of the head, the position and the channel."""
        heads, *others = (self.extents[axis] for axis in axes)
        group, row, column = variables = tuple(map(variable, extents := (self.extents["b"] * heads, *others)))
        at = {"b": group // heads, axes[0]: group % heads, axes[1]: row, axes[2]: column}
        return Matrix(Access(make(at, variables, extents), variables), variables, extents)

    def _rows(self, name: str, axes: str) -> Matrix:
        def make(at: Point, variables: Index, extents: Index) -> SSAValue:
            packed = at | {"q": self._start("q", at) + at["q"]}
            if "rotary_cos" not in self.arguments or name == "v_new":
                return self.tensors.view(self.access(name, packed), variables, extents)
            # FlashAttention gives all queries the first new position, unless the mask orders them.
            moves = name == "k_new" or self.options.causal or max(self.options.left, self.options.right) >= 0
            rotated = self._rotated(name, packed, self._cached(at) + (at["q"] if moves else 0))
            return self.tensors.computed(rotated, self.element_type, variables, extents)

        return self._matrix(axes, make)

    def _rotated(self, name: str, at: Point, position: Expr) -> Expr:
        channel, pairs = at["d"], self.extents["c"]
        if self.options.rotary_interleaved:
            pair, is_first = channel // 2 % pairs, channel % 2 < 1
            partner = pair * 2 + 1 - channel % 2
        else:
            pair, is_first, partner = channel % pairs, channel < pairs, (channel + pairs) % (pairs * 2)
        cos, sin = (self.element(f"rotary_{x}", {"r": position, "c": pair}) for x in ("cos", "sin"))
        own, other = self.element(name, at), self.element(name, at | {"d": partner})
        return select(
            channel < pairs * 2, select(is_first, own * cos - other * sin, own * cos + other * sin), own
        )

    def _cache(self, name: str, axes: str) -> Matrix:
        (value, argument), size, channel = self.arguments[name], self.extents, axes[2]
        if argument.dtype in NARROW:
            extents = tuple(size[axis] for axis in argument.axes)
            at = dict(zip(argument.axes, map(variable, extents), strict=True))
            value = self.tensors.tosa("cast", [value], f32, extents)
            if f"{name}_scale" in self.arguments:
                scale = self.tensors.computed(
                    self.element(f"{name}_scale", at), f32, (*at.values(),), extents
                )
                value = self.tensors.tosa("mul", [value, scale], f32, extents)
            value = self.tensors.tosa("cast", [value], self.element_type, extents)

        def view(at: Point, variables: Index, extents: Index) -> SSAValue:
            return self.tensors.view(
                Access(value, tuple(at[axis] for axis in argument.axes)), variables, extents
            )

        if "page_table" not in self.arguments:
            return self._matrix(
                axes, lambda at, *rest: view(at | {"k": self._start("k", at) + at["k"]}, *rest)
            )

        def pages(at: Point, *rest: Index) -> SSAValue:
            inside = {"s": at["*"] // size[channel], channel: at["*"] % size[channel]}
            return view(at | inside | {"p": self.element("page_table", at)}, *rest)

        def keys(at: Point, variables: Index, extents: Index) -> SSAValue:
            size["*"] = size["s"] * size[channel]
            index = variables[0], at["k"] // size["s"], at["k"] % size["s"] * size[channel] + at[channel]
            return self.tensors.view(
                Access(self._matrix("gm*", pages).access.value, index), variables, extents
            )

        return self._matrix(axes, keys)

    # Scores

    def _window(self, key: Expr, diagonal: Expr) -> Expr:
        """The last query lines up with the last valid key."""
        left, right = self.options.left, 0 if self.options.causal else self.options.right
        after = key >= diagonal - left if 0 <= left < MAX_WINDOW else TRUE
        return after & (key <= diagonal + right if 0 <= right < MAX_WINDOW else TRUE)

    def _score(self, score: Expr, at: Point, diagonal: Expr) -> Expr:
        scale, cap = self.options.softmax_scale, self.options.softcap
        scale = 1 / math.sqrt(self.extents["d"].data) if scale is None else scale
        score = apply("tanh", score * (scale / cap)) * cap if cap else score * scale
        if "alibi_slopes" in self.arguments:
            ahead = narrow(at["k"] - diagonal, f32)
            score += self.element("alibi_slopes", at) * (
                ahead if self.options.causal else -apply("abs", ahead)
            )
        for name in ("bias", "mask"):
            if name in self.arguments and element_of(self.arguments[name][0]) != i1:
                score += self.element(name, at)
        return score

    def _in_layout(self, result: SSAValue, axes: str, layout: str) -> SSAValue:
        """Unless it is packed, a result has batch and head as one axis."""
        axes, element = "b" * ("b" in layout) + axes, element_of(result)
        extents = tuple(self.extents[axis] for axis in axes)
        shape = static_shape(extents)
        if "b" in layout:
            runs = [[0, 1], *([axis] for axis in range(2, len(axes)))]
            reassociation = ArrayAttr(ArrayAttr(IntegerAttr(axis, i64) for axis in run) for run in runs)
            sizes, type = self.tensors.dynamic_sizes(extents), TensorType(element, shape)
            result = self.tensors.insert(tensor.ExpandShapeOp(result, sizes, reassociation, shape, type))
        if layout == axes:
            return result
        order = [axes.index(axis) for axis in layout]
        type = TensorType(element, [shape[axis] for axis in order])
        return self.tensors.insert(tosa.create("transpose", [result], type, perms=order))
