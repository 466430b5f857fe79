"""Writes the new keys and values into the cache, in the launch that attends to them.

No program waits for another. Each writes the new keys that it will read, so a key may be written several
times over, with the same bits.
"""

from __future__ import annotations

from ..analysis.algebra import ceildiv, maximum, minimum, select
from ..analysis.expr import Expr
from ..dialects import blockwise
from .kernel import K, Kernel, V
from .rows import Rows
from .tiles import KEYS, Axis, State

_KEYS_PER_STEP = 16


def write_new_keys(kernel: Kernel, rows: Rows, start: Expr, end: Expr, has_share: Expr) -> None:
    """Those in `start .. end`. No row may see some new keys, so a tile of rows also has a share of all."""
    b, problem, new = kernel.b, kernel.problem, kernel.problem.appended
    if new is None:
        return
    first, last = b.let("first_new", rows.at(new.first)), b.let("end_of_new", rows.at(new.end))
    share = ceildiv(maximum(last - first, 0), maximum(ceildiv(rows.total, rows.axis.size), 1))
    own = b.let(
        "own_first", first + rows.first // rows.axis.size * share, -problem.length.hi, 2 * problem.length.hi
    )
    reads_new = (start < end) & (end > first)
    start = select(has_share, select(reads_new, minimum(start, own), own), start)
    end = select(has_share, maximum(end, own + share), end)
    start = b.let("write_start", maximum(maximum(start, first), 0), hi=problem.length.hi)
    end = b.let("write_end", minimum(minimum(end, last), problem.length), lo=0)
    axis = Axis(KEYS, min(_KEYS_PER_STEP, 1 << (new.most - 1).bit_length()))

    def write(key: Expr, _: State) -> State:
        wanted = b.let("new_keys", key + b.lanes(axis))
        keys = b.let("written_keys", minimum(wanted, end - 1), lo=0)
        stores = []
        for which in (K, V):
            lanes, inside, at = kernel.head_lanes(which)
            at |= {problem.key: keys}
            stored = (problem.k, problem.v)[which].at(rows.bindings | at)
            element, has_room = (rows.at(x[which], at) for x in (new.elements, new.has_room))
            stores.append((element, stored, (axis, lanes), (wanted < end) & inside & has_room))
            b.start_loads(element)
        for store in stores:
            b.store(*store)
        return {}

    b.loop("first_written", start, end, axis.size, {}, write)
    b.builder.insert(blockwise.BarrierOp.create())
