"""Random equivalent ways to write which keys are visible, and to hide the others."""

import functools
import math
import operator

import numpy as np
from attnc.dialects.tosa_builder import Tensor
from variants import LOWEST
from xdsl.dialects.builtin import bf16, f16, f32, i1, i8, i32, i64

_LOWEST = {f16: -65504.0, bf16: -3.3895313892515355e38, f32: float(np.finfo(np.float32).min)}


class Masks:
    """`inputs` makes arguments, by a name that does not depend on the spelling."""

    def __init__(self, variant, graph, inputs, random):
        self.variant, self.graph, self.inputs, self.random = variant, graph, inputs, random
        self.row, self.column = np.ix_(np.arange(variant.queries), np.arange(variant.keys))
        if variant.flaw == "crooked_iota":
            self.column[0, variant.keys // 2] += 1

    def one_of(self, *spellings):
        return self.random.choice(spellings)()

    def conjuncts(self):
        parts = [part for name in self.variant.masks for part in getattr(self, name)()]
        self.random.shuffle(parts)
        return parts

    def causal(self):
        return [self.up_to_diagonal(0)]

    def aligned_causal(self):
        return [self.up_to_diagonal(self.variant.keys - self.variant.queries)]

    def prefix(self):
        offset = self.position("offset")
        return [self.at_most(self.j(offset.element), self.i(offset.element) + offset, 0)]

    def prefix_window(self):
        offset = self.position("offset")
        diagonal = self.i(offset.element) + offset
        return self.behind(diagonal, diagonal)

    def cache(self):
        last = self.position("last")
        return [self.at_most(self.j(last.element), last, 0)]

    def clipped_cache(self):
        last = self.position("unclipped").apply("maximum", 1).apply("minimum", max(self.variant.keys - 2, 2))
        return self.behind(last, last)

    def window(self):
        other = "other" if self.variant.flaw == "other_position" else "last"
        return self.behind(self.position("last"), self.position(other))

    def behind(self, last, anchor):
        j = self.j(last.element)
        return [self.at_most(j, last, 0), self.at_most(anchor, j, self.variant.width)]

    def local(self):
        return self.band(-self.variant.width, 0)

    def two_sided(self):
        width = self.variant.width
        return self.one_of(
            lambda: self.band(-width, width), lambda: [(self.i(i32) - self.j(i32)).apply("abs") <= width]
        )

    def chunked(self):
        type, size = self.random.choice([i32, i64]), self.variant.width + 1
        return [(self.i(type) // size).apply("equal", self.j(type) // size)]

    def document(self):
        v = self.variant
        length = max(v.queries, v.keys)
        ids = self.inputs(
            "ids", (v.batch, length), i32, lambda rng, shape: np.sort(rng.integers(0, 4, shape))
        )
        rows = ids.slice([0, 0], [v.batch, v.queries]).reshape(v.batch, 1, v.queries, 1)
        columns = ids.slice([0, 0], [v.batch, v.keys]).reshape(v.batch, 1, 1, v.keys)
        return [self.one_of(lambda: rows.apply("equal", columns), lambda: (columns - rows).apply("equal", 0))]

    def prefix_lm(self):
        length = self.position("prompt")
        return [self.either(self.up_to_diagonal(0), self.at_most(self.j(length.element), length, -1))]

    def global_window(self):
        recent = ~self.up_to_diagonal(-self.variant.width - 1)
        return [self.up_to_diagonal(0), self.either(recent, self.j(i32) < 2)]

    def tensor(self):
        v = self.variant

        def draw(rng, shape):  # a band with holes, so that some tiles are wholly hidden
            return (rng.random(shape) < 0.8) & (abs(self.row - self.column) <= 2 * v.width)

        return [self.inputs("mask", (v.batch, 1, v.queries, v.keys), i1, draw)]

    def padding(self):
        v = self.variant

        def draw(rng, shape):
            return np.arange(v.keys) >= rng.integers(0, v.keys, (*shape[:3], 1))

        flags = self.inputs("padding", (v.batch, 1, 1, v.keys), i64, draw)
        return [self.one_of(lambda: flags.cast(i1), lambda: ~flags.apply("equal", 0))]

    def position(self, name):
        v = self.variant
        far = 2**40 if v.position_type == i64 else 2**30

        def draw(rng, shape):
            odd = rng.choice([-far, -1, 0, v.keys, far], shape)
            return np.where(rng.random(shape) < 0.2, odd, rng.integers(0, v.keys, shape))

        return self.inputs(name, (v.batch,), v.position_type, draw).reshape(v.batch, 1, 1, 1)

    def i(self, type):
        return self.iota(self.row, type)

    def j(self, type):
        return self.iota(self.column, type)

    def iota(self, array, type):
        constant, flat = self.graph.constant, array.ravel()
        return self.one_of(
            lambda: constant(array, type),
            lambda: constant(flat, self.random.choice([i32, i64, f32])).cast(type).reshape(*array.shape),
            lambda: constant(flat + 3, type).reshape(1, 1, *array.shape) - 3,
            lambda: constant(array + 0 * (self.row + self.column), type),
            lambda: constant(array, type) * constant(np.ones((self.row + self.column).shape), type),
        )

    def at_most(self, a, b, margin):
        """a <= b + margin"""
        if b.element == i32 and self.random.random() < 0.3:  # as torch-mlir does around every sum
            b = (b + 1).cast(i64).cast(i32) - 1
        return self.one_of(
            lambda: a <= b + margin,
            lambda: a - margin <= b,
            lambda: a < b + (margin + 1),
            lambda: ~(a > b + margin),
            lambda: a - b <= margin,
            lambda: ~(b - a < -margin),
            lambda: (a - b - margin).apply("maximum", 0).apply("equal", 0),
        )

    def up_to_diagonal(self, offset):
        if self.random.random() < 0.3 or self.variant.flaw == "hole":
            return self.literal(self.column <= self.row + offset)
        if self.variant.flaw == "narrow_positions":  # bf16 cannot tell these apart
            return (self.j(i32) + 250).cast(bf16) <= (self.i(i32) + (250 + offset)).cast(bf16)
        type = self.random.choice([i32, i64, f32])
        return self.at_most(self.j(type), self.i(type), offset)

    def band(self, first, last):
        distance = self.column - self.row
        return self.one_of(
            lambda: [self.literal((first <= distance) & (distance <= last))],
            lambda: [self.up_to_diagonal(last), ~self.up_to_diagonal(first - 1)],
            lambda: [self.up_to_diagonal(last), self.at_most(self.i(i32), self.j(i32), -first)],
            lambda: [self.up_to_diagonal(last).apply("logical_xor", self.up_to_diagonal(first - 1))],
        )

    def literal(self, visible):
        if self.variant.flaw == "hole":
            visible.flat[self.random.randrange(visible.size)] ^= True
        constant = self.graph.constant
        return self.one_of(
            lambda: constant(visible, i1),
            lambda: ~constant(~visible, i1),
            lambda: ~constant(visible, f32).apply("equal", 0),
            lambda: constant(visible, i8).cast(i1),
        )

    def both(self, a, b):
        return self.one_of(
            lambda: a & b,
            lambda: ~(~a | ~b),
            lambda: a.apply("select", b, self.graph.constant(False, i1)),
            lambda: (a.cast(i32) * b.cast(i32)).cast(i1),
            lambda: a.cast(f32) + b.cast(f32) > 1.5,
            lambda: a & self.graph.constant(True, i1) & b,
        )

    def either(self, a, b):
        return self.one_of(lambda: a | b, lambda: ~self.both(~a, ~b), lambda: a.cast(i32) + b.cast(i32) > 0)

    def hide(self, scores, conjuncts):
        fill, parts = self.variant.fill, list(conjuncts)
        fill = _LOWEST[scores.element] if fill == LOWEST else max(fill, _LOWEST[scores.element])
        if self.variant.fill == -math.inf:
            fill = -math.inf
        while parts:
            # Two finite fills do not add up to one.
            count = self.random.randint(1, len(parts)) if fill == -math.inf else len(parts)
            scores = self.fill(scores, functools.reduce(self.both, parts[:count]), fill)
            del parts[:count]
        return scores

    def fill(self, scores, visible: Tensor, number):
        zero, fill = (self.graph.constant(x, scores.element) for x in (0, number))
        if self.random.random() < 0.3:
            padded = (1,) * (4 - len(visible.shape)) + visible.shape
            visible = visible.reshape(*padded).tile(*map(operator.floordiv, scores.shape, padded))
        spellings = [
            lambda: visible.apply("select", scores, fill),
            lambda: (~visible).apply("select", fill, scores),
            lambda: scores + visible.apply("select", zero, fill),
            lambda: (~visible).apply("select", fill, zero) + scores,
            lambda: scores - visible.apply("select", zero, self.graph.constant(-number, scores.element)),
        ]
        weight = visible.cast(scores.element)
        if number == -math.inf:
            return self.one_of(*spellings, lambda: scores + weight.apply("log"))
        return self.one_of(
            *spellings, lambda: scores + (self.graph.constant(1, scores.element) - weight) * fill
        )
