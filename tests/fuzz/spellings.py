"""Writes a variant as a TOSA graph, in one of many equivalent ways."""

import functools
import math
import zlib

import numpy as np
from attnc.dialects.functions import entry_function
from attnc.dialects.tosa_builder import Graph
from attnc.reference.interpreter import body_and_results, evaluate, execute
from attnc.reference.numerics import round_to
from mask_spellings import Masks
from xdsl.dialects.builtin import f32, f64, i32


class Spelling:
    """`module` is the graph, and `arguments` are arrays to run it on."""

    def __init__(self, variant, random):
        self.variant, self.random, self.graph = variant, random, Graph()
        self.arguments, self._inputs = [], {}
        self.masks = Masks(variant, self.graph, self.input, random)
        self.one_of = self.masks.one_of
        self.conjuncts = self.masks.conjuncts()
        self.module = self.graph.module(*self.attention(self.conjuncts))

    def hides_everything(self):
        """Then a select may leave nothing of the first matmul to fuse."""
        function = entry_function(self.module)
        known = dict(zip(function.args, self.arguments, strict=True))
        masks = execute(body_and_results(function)[0], known, evaluate, [x.value for x in self.conjuncts])
        return not np.any(functools.reduce(np.logical_and, masks, True))

    def input(self, name, shape, element, draw=np.random.Generator.standard_normal):
        if name not in self._inputs:
            rng = np.random.default_rng([self.variant.seed, zlib.crc32(name.encode())])
            self.arguments.append(round_to(draw(rng, shape), element))
            self._inputs[name] = self.graph.argument(shape, element)
        return self._inputs[name]

    def chance(self, share=0.5):
        return self.random.random() < share

    def attention(self, conjuncts):
        v = self.variant
        q = self.matrix("q", v.heads, v.queries, v.depth)
        k = self.repeated(self.matrix("k", v.kv_heads, v.keys, v.depth))
        values = self.repeated(self.matrix("v", v.kv_heads, v.keys, v.channels))
        after = conjuncts[:1] if v.flaw == "mask_after_softmax" else []
        # A scale may also follow the subtraction of the maximum, if nothing else is done to the scores.
        plain = v.fill == -math.inf and not (v.cap or v.bias or v.alibi or v.sinks or v.flaw)
        late_scale = v.scale if plain and self.chance(0.25) else 1
        scores = self.scores(q, k, conjuncts[len(after) :], v.scale / late_scale)
        weights, total, peak = self.exponentials(scores, late_scale)
        lse = total.apply("log")
        if peak is not None:
            lse = self.one_of(lambda: peak + lse, lambda: lse + peak)

        # Without the maximum, the undivided product could overflow f16.
        if peak is not None and v.flaw is None and not v.probabilities and self.chance(0.25):
            product = self.product(weights.cast(v.element), values, scores.element)
            output, probabilities = (product * total.apply("reciprocal")).cast(v.element), None
        else:
            probabilities = self.probabilities(scores * late_scale, weights, total, lse)
            for visible in after:
                probabilities = probabilities * visible.cast(probabilities.element)
            output = self.product(probabilities.cast(v.element), values, v.element)
        if v.layout == "heads_last":
            output = output.transpose(0, 2, 1, 3).reshape(v.batch, v.queries, -1)
        return [output, *[lse] * v.lse, *[probabilities] * v.probabilities]

    def matrix(self, name, heads, rows, columns):
        batch, element, layout = self.variant.batch, self.variant.element, self.variant.layout
        shape = batch, heads, rows, columns
        if layout == "heads_last":
            packed = self.input(name, (batch, rows, heads * columns), element)
            return packed.reshape(batch, rows, heads, columns).transpose(0, 2, 1, 3)
        if layout == "channels_first":
            return self.input(name, (batch, heads, columns, rows), element).transpose(0, 1, 3, 2)
        if layout == "sliced":
            return self.input(name, (batch, heads + 1, rows + 2, 2 * columns), element).slice(
                [0, 1, 1, 1], shape
            )
        return self.input(name, (math.prod(shape),) if layout == "flat" else shape, element).reshape(*shape)

    def repeated(self, x):
        (batch, heads, rows, columns), ratio = x.shape, self.variant.ratio
        if self.variant.flaw == "tiled_heads":
            return x.tile(1, ratio, 1, 1)
        single, wide = x.reshape(batch, heads, 1, rows, columns), (batch, heads, ratio, rows, columns)
        return self.one_of(
            lambda: x.repeat(ratio, 1),
            lambda: single * self.graph.constant(np.ones(wide), x.element),
            lambda: self.graph.constant(np.zeros(wide), x.element) + single,
        ).reshape(batch, heads * ratio, rows, columns)

    def product(self, a, b, element):
        def flip(x):
            return x.transpose(0, 1, 3, 2)

        if self.chance(0.2):  # as PyTorch's SDPA is exported
            a, b = a.cast(f32), b.cast(f32)
        accumulator = self.random.choice([a.element, f32])
        flipped = self.chance(0.25)
        return (flip(flip(b).matmul(flip(a), accumulator)) if flipped else a.matmul(b, accumulator)).cast(
            element
        )

    def scores(self, q, k, conjuncts, scale):
        v = self.variant
        root = math.sqrt(scale)
        on_q, on_k, on_scores = self.random.choice([(1, 1, scale), (scale, 1, 1), (root, root, 1)])
        q, k = (x if factor == 1 else x * factor for x, factor in ((q, on_q), (k, on_k)))
        element = self.random.choice([v.element, f32])
        scores = self.product(q, k.transpose(0, 1, 3, 2), element) * on_scores
        if v.flaw == "mask_before_cap":
            scores, conjuncts = self.masks.hide(scores, conjuncts), []
        if cap := v.cap or (5.0 if v.flaw == "mask_before_cap" else None):
            scores = (scores * (1 / cap)).apply("tanh") * cap
        # An added -inf commutes with a bias.
        if v.fill == -math.inf and self.chance():
            scores, conjuncts = self.masks.hide(scores, conjuncts[:1]), conjuncts[1:]
        if v.bias:
            scores = self.input("bias", (1, v.heads, v.queries, v.keys), v.element).cast(element) + scores
        if v.alibi:
            slopes = self.graph.constant(0.5 ** np.arange(4, 4 + v.heads).reshape(1, -1, 1, 1), element)
            distance = (self.masks.j(i32) - self.masks.i(i32)).apply("abs").cast(element)
            scores = self.one_of(
                lambda: scores - slopes * distance, lambda: scores + distance * (slopes * -1)
            )
        return self.masks.hide(scores, conjuncts).cast(self.random.choice([element, f32]))

    def exponentials(self, scores, scale):
        """Their sum too, and the maximum that was subtracted, if any."""
        v = self.variant
        axis = 2 if v.flaw == "softmax_over_queries" else 3
        sink = self.input("sinks", (1, v.heads, 1, 1), v.element).cast(scores.element) if v.sinks else None
        joined = sink is not None and axis == 3 and self.chance()
        first = int(joined and self.chance())
        if joined:
            column = sink.tile(v.batch, 1, v.queries, 1)
            scores = column.concat(scores, 3) if first else scores.concat(column, 3)
        peak = scores.reduce("max", axis)
        if sink is not None and not joined:
            peak = peak.apply("maximum", sink)
        if scores.element == f32 and v.element == f32 and v.fill == -math.inf and self.chance(0.2):
            peak = None

        def exponential(x):
            if peak is None:
                return (x * scale).apply("exp")
            return (self.one_of(lambda: x - peak, lambda: x + peak.apply("negate")) * scale).apply("exp")

        summed = weights = exponential(scores)
        if v.flaw == "foreign_sum":
            summed = exponential(scores - 0.5)
        elif v.flaw == "foreign_maximum" and peak is not None:
            summed = (scores - peak.reduce("max", 2)).apply("exp") + 0.125
        total = summed.reduce("sum", axis)
        if joined:
            weights = weights.slice([0, 0, 0, first], [v.batch, v.heads, v.queries, v.keys])
        elif sink is not None:
            total = total + exponential(sink)
        return weights, total, None if peak is None else peak * scale

    def probabilities(self, scores, weights, total, lse):
        v = self.variant
        reciprocal = total.apply("reciprocal")
        spellings = [lambda: weights * reciprocal, lambda: reciprocal * weights]
        # A large fill swallows the logarithm, and 16 bits round it too coarsely.
        if v.fill == -math.inf and scores.element == f32 and v.flaw is None:
            spellings.append(lambda: (scores - lse).apply("exp"))
        probabilities = self.one_of(*spellings)
        if v.flaw == "scaled_probabilities":
            return probabilities * self.input("gate", (v.batch, 1, 1, v.keys), probabilities.element)
        if self.chance(0.25):  # the guard of PyTorch's SDPA
            empty = scores.cast(f64).apply("equal", -math.inf).reduce("all")
            return empty.apply("select", self.graph.constant(0, probabilities.element), probabilities)
        return probabilities
