"""All that a fused op needs, as expressions. The matcher reads it off a graph; a pass builds the op."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from .expr import ZERO, Expr, Index, const, variable
from .integers import divisors, static_factor
from .layout import Access
from .named_masks import NamedMasks


class Matrix(NamedTuple):
    """A tensor of these extents, whose element at `variables` is `access`."""

    access: Access
    variables: Index
    extents: Index


@dataclass
class Attention:
    extents: Index
    """Groups, queries, keys."""
    variables: Index
    """The group, query and key that all expressions are in."""
    transposed: bool = False
    """The result is V^T x P^T."""
    score: Expr = ZERO
    """The leaf for one element of Q x K."""
    score_function: Expr = ZERO
    matrices: list[Matrix] = field(default_factory=list)
    """Q, K and V, each as [group, position, channel]."""
    heads: tuple[int, int] = (1, 1)
    masks: NamedMasks = field(default_factory=NamedMasks)
    sink: Expr | None = None

    def set_matrices(self, q: Access, k: Access, v: Access, channels: Index, widths: Index) -> None:
        """`channels` and `widths` are the variable and extent of the last axis: of Q and K, and of V."""
        (group, query, key), (groups, queries, keys) = self.variables, self.extents
        ratio, kv_group, (k, v) = self._share_kv_heads([k, v])
        self.matrices = [
            Matrix(q, (group, query, channels[0]), (groups, queries, widths[0])),
            Matrix(k, (kv_group, key, channels[0]), (groups // ratio, keys, widths[0])),
            Matrix(v, (kv_group, key, channels[1]), (groups // ratio, keys, widths[1])),
        ]
        self.heads = ratio, 1

    def _share_kv_heads(self, accesses: list[Access]) -> tuple[int, Expr, list[Access]]:
        """The longest run of query groups that read the same K and V, and those by K/V group."""
        groups, group = self.extents[0], self.variables[0]
        for ratio in reversed(divisors(static_factor(groups))):
            kv_group, member = variable(groups // ratio), variable(const(ratio))
            shared = [access.at({group: kv_group * ratio + member}) for access in accesses]
            if not any(position.uses(member) for access in shared for position in access.index):
                return ratio, kv_group, shared
        raise AssertionError("a ratio of 1 always fits")
