"""What a graph gives when its attention is fused, worked out without looking for the attention.

The rules of meaning let a compiled graph differ from its source in two ways. Scores, softmax and sums
stay in f32. And a row with no visible key, or garbage under a mask, makes no NaN. Both follow from
rules about single ops, given only which values descend from a matmul and which from an exponential.
"""

import numpy as np
from xdsl.dialects.builtin import bf16, f16, f32
from xdsl.dialects.func import FuncOp
from xdsl.ir import Operation, SSAValue

from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of
from .caches import cache_paths
from .interpreter import Evaluator
from .numerics import is_float, round_to, visible_matmul

_FILL = -5e3
"""A score this low has been masked. The mildest fill in common use is -1e4."""
_SWALLOWING_FILL = -1e6
"""Added to a score, a lower fill leaves nothing of it that rounding could change."""
_LEAST_WEIGHT = 1e-30
"""What a visible key weighs at least, so that a weight of 0 always means a hidden key."""


class FusedEvaluator(Evaluator):
    def __init__(self, function: FuncOp):
        super().__init__()
        self.products: set[SSAValue] = set()
        """The floats that descend from a matmul. Masks do not, so they keep the source's rounding."""
        self.weights: set[SSAValue] = set()
        """Those that descend from an exponential since the last matmul."""
        self.dequantised = {
            op.results[0] for path in cache_paths(function) if path.is_quantised for op, _ in path.steps
        }
        """A kernel scales an 8-bit cache without rounding it."""
        self.coarseness = 0.0
        """The step of f32 at the scores of any row seen so far whose every key has a mild fill added."""
        for op in function.body.walk():
            floats = [result for result in op.results if is_float(element_of(result))]
            if isinstance(op, FusedGemmsOp) and op.score_body.blocks:
                self.products.add(op.score_body.block.args[0])
            if isinstance(op, FusedGemmsOp) or op.name == "tosa.matmul":
                # An integer product becomes a score once it is dequantised.
                self.products.update(op.results)
            elif not self.products.isdisjoint(op.operands):
                self.products.update(floats)
                if op.name == "tosa.exp" or not self.weights.isdisjoint(op.operands):
                    self.weights.update(floats)

    def round(self, array: np.ndarray, value: SSAValue) -> np.ndarray:
        element = element_of(value)
        is_kept_wide = element in (f16, bf16) and (value in self.products or value in self.dequantised)
        return round_to(array, f32 if is_kept_wide else element)

    def compute(self, op: Operation, operands: list[np.ndarray]) -> np.ndarray:
        if op.name == "tosa.matmul":
            left, right = operands[:2]
            if op.operands[0] in self.weights:
                return visible_matmul(left, right, left != 0)
            if op.operands[1] in self.weights:
                return visible_matmul(right.mT, left.mT, right.mT != 0).mT
        result = super().compute(op, operands)
        if op.results[0] not in self.products or result.dtype.kind != "f":
            return result
        match op.name, operands:
            case "tosa.add", [a, b]:  # An added mask hides a score that is NaN or infinite too.
                return np.where(
                    result < np.inf, result, np.where(np.fmin(a, b) <= _FILL, np.fmin(a, b), result)
                )
            case "tosa.reduce_max", _:
                filled = result[(result > _SWALLOWING_FILL) & (result <= _FILL)].astype(np.float32)
                self.coarseness = max(self.coarseness, float(np.spacing(-filled).max(initial=0)))
            case "tosa.sub", [score, peak]:
                return np.where((score == -np.inf) & (peak == -np.inf), score, result)
            case "tosa.exp", [exponent]:
                return np.where(exponent <= _FILL, 0, np.maximum(result, _LEAST_WEIGHT))
            case "tosa.reciprocal", [total] if op.operands[0] in self.weights:
                return np.where(total == 0, 0, result)
        return result
