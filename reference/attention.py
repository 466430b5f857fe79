"""The meaning of rock's attention ops, as their declaration states it."""

import copy
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from xdsl.ir import Operation, Region, SSAValue

from ..dialects.rock import IndexOp, LookupOp
from ..dialects.rock_attention import UNBOUNDED, FusedGemmsOp
from ..dialects.types import element_of, shape_of
from .numerics import round_to, unbroadcast, visible_matmul, wide_matmul
from .properties import integers, number

Evaluate = Callable[[Operation, Sequence[np.ndarray]], list[np.ndarray]]
Part = tuple[range, range]
"""Some groups, and some rows of each."""

_ELEMENTS_PER_STEP = 1 << 22
"""Groups are taken a few at a time, so that memory does not grow with their number."""


def as_matrices(array: np.ndarray, transposed: object = None) -> np.ndarray:
    """[groups, rows, columns], whether or not `array` has the group axis or is transposed."""
    array = array if array.ndim == 3 else array[None]
    return array.swapaxes(1, 2) if transposed else array


def result_shapes(op: FusedGemmsOp, operands: Sequence[np.ndarray]) -> list[tuple[int, ...]]:
    groups, rows, _ = as_matrices(operands[0], op.qTransposed).shape
    groups, columns = groups * op.splitKV.value.data, as_matrices(operands[2], op.vTransposed).shape[2]
    groups = groups if op.row_starts is None else op.numHeadsQ.value.data
    shape = (groups, columns, rows) if op.oTransposed else (groups, rows, columns)
    return [shape[-len(shape_of(op.result)) :], (groups, rows)][: len(op.results)]


def attend(
    op: FusedGemmsOp,
    operands: Sequence[np.ndarray],
    evaluate: Evaluate,
    first_group: int = 0,
    first_row: int = 0,
    leaks: bool = False,
    packed: Part | None = None,
) -> list[np.ndarray]:
    """The results before rounding; `evaluate` runs the ops in the regions.

    The operands may hold only the groups from `first_group` and the query rows from `first_row` on.
    If `leaks`, a NaN or infinity in V spoils the rows that it is hidden from, unless its slot is unused.
    With `rowStarts`, only the part `packed` of the results is made. K and V already hold what is appended.
    """
    problem = _Problem(op, operands, evaluate, first_group, first_row)
    groups, rows, _ = problem.queries.shape
    if problem.row_starts is None:
        output, lse = problem.solve_in_steps(np.arange(groups), leaks)
    else:
        heads, tokens = packed = packed or (range(op.numHeadsQ.value.data), range(rows))
        output = np.zeros((len(heads), len(tokens), problem.values.shape[2]))
        lse = np.full(output.shape[:2], -np.inf)
        for (own_groups, own_rows), place in sequences_in(op, problem.row_starts, packed):
            sequence = problem.with_rows(own_rows)
            output[:, place], lse[:, place] = sequence.solve_in_steps(
                np.array(own_groups) - first_group, leaks
            )
    output = output.swapaxes(1, 2) if op.oTransposed else output
    return [output if len(shape_of(op.result)) == 3 else output[0], lse][: len(op.results)]


def sequences_in(op: FusedGemmsOp, row_starts: np.ndarray, packed: Part) -> Iterator[tuple[Part, slice]]:
    """For each sequence in a part of the packed result: its part of Q, and where among those rows it goes."""
    heads, tokens = packed
    for sequence, (start, end) in enumerate(itertools.pairwise(np.maximum(row_starts, 0).tolist())):
        first, stop, group = (
            max(start, tokens.start),
            min(end, tokens.stop),
            sequence * op.numHeadsQ.value.data,
        )
        if first < stop:
            own = range(group + heads.start, group + heads.stop), range(first - start, stop - start)
            yield own, slice(first - tokens.start, stop - tokens.start)


def _per_group(positions: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return (positions if len(positions) == 1 else positions[groups]).astype(np.int64)[:, None, None]


class _Problem:
    """One op with its operands. Methods work on `groups`, some positions along the operands' group axis."""

    def __init__(
        self,
        op: FusedGemmsOp,
        operands: Sequence[np.ndarray],
        evaluate: Evaluate,
        first_group: int,
        first_row: int,
    ):
        self.op, self.evaluate, self.first_group, self.first_row = op, evaluate, first_group, first_row
        # Operands are told apart by position, since one value may serve as several of them.
        remaining = iter(operands)
        self.queries, self.keys, self.values = (
            as_matrices(next(remaining), flag) for _, flag in op.matrices[:3]
        )
        self.score_inputs = [as_matrices(next(remaining)) for _ in op.score_inputs]
        self.mask_inputs = [as_matrices(next(remaining)) for _ in op.mask_inputs]
        self.last_key, self.offset, self.sinks = (
            None if value is None else next(remaining)
            for value in (op.current_seq_len, op.prefix_offset, op.sinks)
        )
        self.tables = [next(remaining) for _ in op.tables]
        self.row_starts = None if op.row_starts is None else next(remaining)

    def with_rows(self, rows: range) -> "_Problem":
        part, local = copy.copy(self), slice(rows.start - self.first_row, rows.stop - self.first_row)
        part.first_row, part.queries = rows.start, self.queries[:, local]
        part.score_inputs = [array[:, local] for array in self.score_inputs]
        part.mask_inputs = [array[:, local] for array in self.mask_inputs]
        part.sinks = None if self.sinks is None else self.sinks[:, local]
        return part

    def solve_in_steps(self, groups: np.ndarray, leaks: bool) -> tuple[np.ndarray, np.ndarray]:
        """The output [groups * splits, rows, columns] and the LSE [groups * splits, rows]."""
        (_, rows, depth), (_, keys, columns) = self.queries.shape, self.values.shape
        splits = self.op.splitKV.value.data
        output = np.empty((len(groups), splits, rows, columns), np.float64)
        lse = np.empty(output.shape[:3], np.float64)
        step = max(1, _ELEMENTS_PER_STEP // max(1, keys * (rows + depth + columns)))
        for start in range(0, len(groups), step):
            some = slice(start, start + step)
            output[some], lse[some] = self.solve(groups[some], leaks)
        return output.reshape(len(groups) * splits, rows, columns), lse.reshape(len(groups) * splits, rows)

    def solve(self, groups: np.ndarray, leaks: bool) -> tuple[np.ndarray, np.ndarray]:
        """The output [groups, splits, rows, columns] and the LSE [groups, splits, rows]."""
        op, ratio = self.op, self.op.heads_per_kv
        shared = (self.first_group + groups) // ratio - self.first_group // ratio
        scores, values = wide_matmul(self.queries[groups], self.keys[shared]), self.values[shared]
        scores = scores.astype(np.float32 if scores.dtype.kind == "f" else np.int32)
        if op.score_body.blocks:
            inputs = [scores, *(array[groups] for array in self.score_inputs)]
            scores = np.broadcast_to(self._run(op.score_body, inputs, groups), scores.shape)
        if not op.has_softmax:
            return wide_matmul(round_to(scores, element_of(op.values)), values)[:, None], np.zeros(())

        scores = np.where(self._visible(groups), scores.astype(np.float64), -np.inf)
        splits = op.splitKV.value.data
        scores, values = np.stack(np.split(scores, splits, 2), 1), np.stack(np.split(values, splits, 1), 1)
        sinks = -np.inf if self.sinks is None else self.sinks[groups][:, None, :, None]
        peak = np.maximum(scores.max(-1, keepdims=True, initial=-np.inf), sinks)
        peak = np.where(peak == -np.inf, 0, peak)
        weights = np.exp(scores - peak)
        total = weights.sum(-1, keepdims=True) + np.exp(sinks - peak)
        output = visible_matmul(weights, values, scores != -np.inf) / np.where(total == 0, 1, total)
        if leaks:
            used = np.broadcast_to(self._used_slots(groups), (len(groups), 1, self.keys.shape[2]))
            hidden = np.stack(np.split(used, splits, 2), 1) & (scores == -np.inf)
            output += visible_matmul(np.zeros_like(weights), values, hidden) * 0
        return output, (np.log(total) + peak)[..., 0]

    def _coordinates(self, groups: np.ndarray) -> tuple[np.ndarray, ...]:
        rows = self.first_row + np.arange(self.queries.shape[1])
        return np.ix_(self.first_group + groups, rows, np.arange(self.keys.shape[2]))

    def _used_slots(self, groups: np.ndarray) -> np.ndarray:
        """Those up to P, and inside the sliding window."""
        if self.last_key is None:
            return np.ones((), np.bool_)
        behind = _per_group(self.last_key, groups) - self._coordinates(groups)[2]
        window = np.inf if self.op.slidingWindowSize is None else number(self.op, "slidingWindowSize")
        return (behind >= 0) & (behind <= window)

    def _visible(self, groups: np.ndarray) -> np.ndarray:
        op, (_, row, key) = self.op, self._coordinates(groups)
        diagonal = row if self.offset is None else row + _per_group(self.offset, groups)
        visible = self._used_slots(groups)
        if op.causal is not None:
            visible = visible & (key <= diagonal)
        if op.localWindow is not None:
            left, right = integers(op, "localWindow")
            if left != UNBOUNDED:
                visible = visible & (key >= diagonal - left)
            if right != UNBOUNDED:
                visible = visible & (key <= diagonal + right)
        if op.mask_body.blocks:
            visible = visible & self._run(op.mask_body, [array[groups] for array in self.mask_inputs], groups)
        return visible

    def _run(self, region: Region, arguments: Sequence[np.ndarray], groups: np.ndarray) -> np.ndarray:
        """Evaluates a region for all the scores of these groups at once."""
        coordinates = self._coordinates(groups)
        known: dict[SSAValue, np.ndarray] = dict(zip(region.block.args, arguments, strict=True))
        *body, terminator = region.block.ops
        for op in body:
            if isinstance(op, IndexOp):
                known[op.result] = coordinates[op.axis.value.data].astype(np.int32)
                continue
            if isinstance(op, LookupOp):
                table = self.tables[op.number.value.data]
                index = (np.clip(known[x], 0, n - 1) for x, n in zip(op.indices, table.shape, strict=True))
                known[op.result] = table[tuple(index)]
                continue
            result = self.evaluate(op, [known[operand] for operand in op.operands])[0]
            if not op.operands and result.ndim:  # A constant tensor covers all groups and rows.
                result = unbroadcast(result[(None,) * (3 - result.ndim)])
                result = result[
                    tuple(at % extent for at, extent in zip(coordinates, result.shape, strict=True))
                ]
            known[op.results[0]] = result
        return known[terminator.operands[0]]
