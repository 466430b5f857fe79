"""Which of the values that a match computes can be replaced, given everything else that reads them."""

from __future__ import annotations

from collections.abc import Collection

from xdsl.ir import Block, Operation, SSAValue

from .flow import dependents
from .matcher import Match


class Dependencies:
    def __init__(self, block: Block):
        self._order = {op: position for position, op in enumerate(block.ops)}

    def rereads_product(self, match: Match) -> bool:
        """Whether the fused op would read the first matmul's result as well as compute it."""
        assert match.first is not None
        return not match.inputs().isdisjoint(self._up_to(match.last_op, match.first.results[0]))

    def drop_unusable_lses(self, matches: Collection[Match]) -> None:
        """An LSE that its own fused op reads, or an earlier one, cannot wait for that op."""
        replaced = {match.last_op for match in matches}
        inputs = {value for match in matches for value in match.inputs()}
        needed: set[SSAValue] = set()
        for match in sorted(matches, key=lambda match: self._order[match.last_op]):
            needed |= match.inputs()
            match.lse_uses = [
                use
                for use in match.lse_uses
                if needed.isdisjoint(self._up_to(match.last_op, use.value))
                and not _meets_scores(use.value, match, replaced, inputs)
            ]

    def _up_to(self, end: Operation, value: SSAValue) -> set[SSAValue]:
        return dependents(value, lambda op: self._order.get(op, 0) <= self._order[end])


def _meets_scores(lse: SSAValue, match: Match, replaced: set[Operation], inputs: set[SSAValue]) -> bool:
    """Whether something like `exp(scores - lse)` outlives the fusion.

    Its scores keep the source's rounding, which the kernel's LSE would not cancel.
    """
    assert match.first is not None
    lses = {use.value.owner for use in match.lse_uses}
    from_scores = dependents(match.first.results[0], lambda op: op not in replaced and op not in lses)
    live = {x for x in from_scores if x in inputs or any(not use.operation.results for use in x.uses)}
    return bool(live) and not live.isdisjoint(dependents(lse, lambda op: op not in replaced))
