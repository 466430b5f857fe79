"""A `rock.view` that the host needs, as PyTorch source text."""

from __future__ import annotations

from collections.abc import Callable

from xdsl.ir import SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineSymExpr,
)

from ...analysis.affine import apply_affine_map
from ...analysis.expr import ONE, Expr, Kind, leaf
from ...analysis.integers import terms_of
from ...dialects import rock
from ...dialects.types import shape_of
from ...reference.properties import with_dynamic
from .python_text import tuple_text

_OPERATORS = {
    AffineBinaryOpKind.Add: "({} + {})",
    AffineBinaryOpKind.Mul: "({} * {})",
    AffineBinaryOpKind.Mod: "({} % {})",
    AffineBinaryOpKind.FloorDiv: "({} // {})",
    AffineBinaryOpKind.CeilDiv: "(-(-{} // {}))",
}


def view_call(op: rock.ViewOp, name_of: Callable[[SSAValue], str]) -> str:
    """A linear map is a matter of strides. Any other gathers its elements."""
    source = name_of(op.source)
    sizes = with_dynamic(shape_of(op.result), [name_of(size) for size in op.sizes])
    axes = tuple(leaf("axis", Kind.INT, None, 0, 2**62) for _ in sizes)
    index = None if op.symbols else apply_affine_map(op.map.data, axes, [])
    terms = [terms_of(position) for position in index or ()]
    if index is not None and all(t in (*axes, ONE) and n > 0 for row in terms for t, n in row.items()):

        def step(along: Expr) -> str:
            counts = [(axis, row[along]) for axis, row in enumerate(terms) if along in row]
            return " + ".join(f"{f'{n} * ' * (n != 1)}{source}.stride({axis})" for axis, n in counts) or "0"

        offset = "" if step(ONE) == "0" else f", {source}.storage_offset() + {step(ONE)}"
        return f"{source}.as_strided({tuple_text(sizes)}, {tuple_text(map(step, axes))}{offset})"

    def text(x: AffineExpr) -> str:
        if isinstance(x, AffineDimExpr):
            shape = [-1 if axis == x.position else 1 for axis in range(len(sizes))]
            return f"torch.arange({sizes[x.position]}, device=device).reshape({shape})"
        if isinstance(x, AffineSymExpr):
            return name_of(op.symbols[x.position])
        if isinstance(x, AffineConstantExpr):
            return str(x.value)
        assert isinstance(x, AffineBinaryOpExpr)
        return _OPERATORS[x.kind].format(text(x.lhs), text(x.rhs))

    return f"{source}[{', '.join(map(text, op.map.data.results)) or '...'}].expand({tuple_text(sizes)})"
