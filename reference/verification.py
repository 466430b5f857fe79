"""Judges a compiled graph's results against its source, under the rules of meaning.

The source is evaluated twice: as written, and as fused attention may compute it. A result is right
if it is within the tolerance of either, or lies between them.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import ModuleOp, bf16, f16, f32, f64
from xdsl.dialects.func import FuncOp
from xdsl.ir import Attribute, Operation, SSAValue

from ..dialects.constants import FLOAT8
from ..dialects.functions import entry_function
from ..dialects.rock_attention import FusedGemmsOp
from ..dialects.types import element_of
from .append import Write, after, writes_of
from .caches import written_arguments
from .fused import FusedEvaluator
from .interpreter import Evaluator, body_and_results
from .numerics import is_float, round_to
from .parts import Box, whole, within
from .sampling import BUDGET, Graph, Sliceable

TOLERANCES: dict[Attribute, float] = {FLOAT8: 2**-2, bf16: 2**-6, f16: 2**-9, f32: 5e-5, f64: 1e-12}
"""Relative to an element's size plus its neighbours'. For 16 bits it is two units in the last place. In f32
the order of summation matters more than one rounding does, and TF32 is still ten times too coarse."""

_NEIGHBOURS = 32


@dataclass
class Comparison:
    """How one result compares with one expectation."""

    name: str
    against: str
    size: int
    checked: int = 0
    wrong: int = 0
    first_wrong: str = ""
    largest_error: float = 0.0
    tolerance_used: float = 0.0
    """The largest ratio of an error to its tolerance."""
    kept_nans: int = 0
    """NaNs of the source that fused attention would make numbers. Outside a kernel they may stay."""

    def __str__(self) -> str:
        scope = f"{self.checked:,}" if self.checked >= self.size else f"{self.checked:,} sampled"
        if self.wrong:
            text = f"differs from {self.against} in {self.wrong:,} of {scope} elements; {self.first_wrong}"
        else:
            text = f"matches {self.against} in all {scope} elements"
        if self.checked:
            text += f"; largest error {self.largest_error:.2g}, {self.tolerance_used:.0%} of the tolerance"
        if self.kept_nans:
            text += f"; {self.kept_nans:,} NaNs of the source, from empty rows or hidden keys, are kept"
        return f"{self.name} {text}"

    def add(
        self, box: Box, actual: np.ndarray, expected: np.ndarray, other: np.ndarray, allowed: np.ndarray
    ) -> None:
        """Records a box whose elements should be `expected`, `other` or between, give or take `allowed`."""
        error = np.minimum(_distance(actual, expected), _distance(actual, other))
        between = (np.minimum(expected, other) <= actual) & (actual <= np.maximum(expected, other))
        error[between & np.isfinite(expected) & np.isfinite(other)] = 0
        wrong = error > allowed
        if wrong.any() and not self.wrong:
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            index = [axis[offset] for axis, offset in zip(box, at, strict=False)]
            self.first_wrong = f"at {index} it is {actual[at]:.7g}, not {expected[at]:.7g}"
        self.checked += actual.size
        self.wrong += int(wrong.sum())
        self.largest_error = max(self.largest_error, float(error.max(initial=0)))
        self.tolerance_used = max(
            self.tolerance_used, float((error / allowed).max(initial=0, where=error > 0))
        )


@dataclass(frozen=True)
class Verdict:
    comparisons: list[Comparison]
    misfits: Sequence[str] = ()
    """Results whose number or shape is wrong."""

    @property
    def ok(self) -> bool:
        return not self.misfits and not any(comparison.wrong for comparison in self.comparisons)

    @property
    def kept_nans(self) -> int:
        return sum(comparison.kept_nans for comparison in self.comparisons)

    def __str__(self) -> str:
        return "\n".join([*self.misfits, *map(str, self.comparisons)])


def verify(
    module: ModuleOp,
    arguments: Sequence[Sliceable],
    results: Sequence[Sliceable],
    recorded: Mapping[int, Sliceable] | None = None,
    budget: int = BUDGET,
    left: Sequence[Sliceable] | None = None,
) -> Verdict:
    """Compares `results` with the module's own for these arguments: whole, or on samples if they are large.

    `recorded` holds further expectations for some results, by number, such as a framework's output.
    `arguments` are as they were before the call. `left`, as they are after it, shows what `append` wrote.
    """
    graph, recorded = Graph(entry_function(module), arguments), recorded or {}
    if misfits := _misfits(graph, results, recorded):
        return Verdict([], misfits)
    caches: list[Comparison] = []
    if written_arguments(graph.function):
        writes = writes_of(graph)
        # A new key may round either way, so the results are judged on the cache that was really written.
        written = Graph(graph.function, after(writes, graph) if left is None else left)
        caches, graph = [] if left is None else _compare_caches(writes, graph, written), written
    sizes = [graph.outline[value].size for value in graph.results]
    with_reference = [Comparison(f"out{index}", "the reference", size) for index, size in enumerate(sizes)]
    with_record = {
        index: Comparison(f"out{index}", "the recorded result", sizes[index]) for index in recorded
    }
    relative = tolerances(graph.function)
    as_written, as_fused = Evaluator(leaks=True), FusedEvaluator(graph.function)

    with np.errstate(all="ignore"):
        for indices, sample in graph.samples(budget):
            sources, fuseds = sample.evaluate(as_written, as_fused)
            for index, (value, box), *pair in zip(indices, sample.boxes, sources, fuseds, strict=True):
                source, fused = (_comparable(round_to(array, element_of(value))) for array in pair)
                actual = _comparable(results[index][within(box)])
                magnitude = _magnitude(np.where(np.isfinite(fused), fused, source))
                tolerance = relative[index] and relative[index] + 2 * as_fused.coarseness
                allowed = tolerance * magnitude + _underflow(element_of(value))
                excused = np.isnan(source) & ~np.isnan(fused)
                with_reference[index].kept_nans += int((excused & np.isnan(actual)).sum())
                with_reference[index].add(box, actual, fused, source, allowed)
                if index in recorded:
                    record = _comparable(recorded[index][within(box)])
                    # The record has rounded where the source does, but not always in the same direction.
                    allowed = allowed + _magnitude(source - fused)
                    expected = np.where(np.isnan(record), fused, record)
                    with_record[index].add(box, actual, expected, record, allowed)
    return Verdict([*with_reference, *with_record.values(), *caches])


def _compare_caches(writes: Sequence[Write], before: Graph, left: Graph) -> list[Comparison]:
    """A new element may be off by its type's tolerance before it is stored. No other may change."""
    comparisons = []
    for argument in filter(written_arguments(before.function).__contains__, before.function.args):
        shape = before.outline[argument].shape
        comparison = Comparison(
            f"arg{before.function.args.index(argument)}", "the reference's cache", math.prod(shape)
        )
        own = [write for write in writes if write.argument is argument]
        points = np.concatenate([np.empty((len(shape), 0), int), *(write.points for write in own)], 1)
        with np.errstate(all="ignore"):
            errors = [TOLERANCES[element_of(x.source)] * _magnitude(x.numbers) for x in own]
            bounds = [
                np.concatenate([x.stored(sign * e) for x, e in zip(own, errors, strict=True)] or [[]])
                for sign in (-1, 1)
            ]
            for first in range(shape[0]):
                box, inside = (range(first, first + 1), *whole(shape[1:])), points[0] == first
                old, actual = (graph.arguments[argument][within(box)] for graph in (before, left))
                low, high, local = np.array(old), np.array(old), (0, *points[1:, inside])
                low[local], high[local] = (bound[inside] for bound in bounds)
                comparison.checked += actual.size
                if len(
                    suspects := np.argwhere(
                        (actual != low) & (actual != high) & ~(np.isnan(actual) & np.isnan(low))
                    )
                ):
                    part = tuple(map(range, suspects.min(0), suspects.max(0) + 1))
                    arrays = [_comparable(array[within(part)]) for array in (actual, low, high)]
                    comparison.checked -= arrays[0].size
                    comparison.add((box[0], *part[1:]), arrays[0], arrays[1], arrays[2], np.zeros(()))
        comparisons.append(comparison)
    return comparisons


def _misfits(graph: Graph, results: Sequence[Sliceable], recorded: Mapping[int, Sliceable]) -> list[str]:
    if len(results) != len(graph.results):
        return [f"there are {len(results)} result(s), not {len(graph.results)}"]
    shapes = [graph.outline[value].shape for value in graph.results]
    return [
        f"{label}out{index} has shape {list(array.shape)}, not {list(shapes[index])}"
        for label, arrays in (("", enumerate(results)), ("the recorded ", recorded.items()))
        for index, array in arrays
        if tuple(array.shape) != shapes[index]
    ]


def tolerances(function: FuncOp) -> list[float]:
    """For each result, that of the narrowest float type on the way to it. Other types must be exact.

    One attention is two matmuls in a row. Each further one adds its own error, as in a random walk.
    """
    body, results = body_and_results(function)
    narrowest: dict[SSAValue, float] = {value: _own_tolerance(value) for value in function.args}
    matmuls: dict[SSAValue, int] = {}
    for op in body:
        own = 2 if isinstance(op, FusedGemmsOp) else op.name in ("tosa.matmul", "tosa.conv2d")
        for result in op.results:
            if op.operands and is_float(element_of(result)):  # A constant is the same on both sides.
                inherited = (narrowest.get(operand, 0) for operand in op.operands)
                narrowest[result] = max(_own_tolerance(result), *inherited)
                matmuls[result] = own + max(matmuls.get(operand, 0) for operand in op.operands)
    return [narrowest.get(value, 0) * max(1, matmuls.get(value, 0) - 1) ** 0.5 for value in results]


def _own_tolerance(value: SSAValue) -> float:
    """Nothing computes in f8, so only a cast to it rounds."""
    is_cast = isinstance(value.owner, Operation) and value.owner.name == "tosa.cast"
    return 0 if element_of(value) == FLOAT8 and not is_cast else TOLERANCES.get(element_of(value), 0)


def _comparable(array: np.ndarray) -> np.ndarray:
    """In a float type that also holds every 64-bit integer, where the platform has one."""
    array = np.atleast_1d(array)
    return array.astype(np.longdouble if array.dtype.kind in "iu" and array.itemsize == 8 else np.float64)


def _distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """0 between NaNs and between equal infinities; infinite between a NaN and anything else."""
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0, np.nan_to_num(np.abs(a - b), nan=np.inf, posinf=np.inf))


def _magnitude(array: np.ndarray) -> np.ndarray:
    """Each element's size, plus the root mean square of the elements around it.

    An element that cancels to nearly 0 still carries the rounding of its terms, which its neighbours show.
    Farther ones do not: the first rows of causal attention are many times larger than the last.
    """
    size = np.where(np.isfinite(array), np.abs(array), 0)
    starts = np.arange(0, size.size, _NEIGHBOURS)
    counts = np.diff(starts, append=size.size)
    means = np.pad(np.hypot.reduceat(size.ravel(), starts) / np.sqrt(counts), 1)
    around = np.maximum.reduce([means[:-2], means[1:-1], means[2:]])
    return size + np.repeat(around, counts).reshape(size.shape)


def _underflow(element_type: Attribute) -> float:
    """Below this, a result may be flushed to 0. f16 is narrow enough for its subnormals to matter."""
    return 2.0**-24 if element_type == f16 else float(np.finfo(np.float32).tiny)
