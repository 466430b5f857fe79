"""Arithmetic on sizes as Python expressions. Sizes never overflow, so plain integers will do."""

from collections.abc import Callable

from xdsl.dialects.builtin import TensorType
from xdsl.ir import Operation, SSAValue

from ...reference.properties import number

DIVISION_BY_ZERO = "the graph divides a size by 0"

_TEMPLATES = {
    "arith.addi": "{} + {}",
    "arith.subi": "{} - {}",
    "arith.muli": "{} * {}",
    "arith.floordivsi": "{} // {}",
    "arith.ceildivsi": "-(-{} // {})",
    "arith.divsi": "truncating_divide({}, {})",
    "arith.remsi": "{0} - {1} * truncating_divide({0}, {1})",
    "arith.minsi": "min({}, {})",
    "arith.maxsi": "max({}, {})",
    "arith.andi": "{} & {}",
    "arith.ori": "{} | {}",
    "arith.xori": "{} ^ {}",
    "arith.select": "{1} if {0} else {2}",
    "arith.index_cast": "{}",
}

_ORDERINGS = ("<", "<=", ">", ">=")
_COMPARISONS = (
    *(f"{{}} {symbol} {{}}" for symbol in ("==", "!=", *_ORDERINGS)),
    *(f"{{}} % 2**64 {symbol} {{}} % 2**64" for symbol in _ORDERINGS),
)
"""By `arith.cmpi`'s predicate. The last four are unsigned."""


def scalar_expression(op: Operation, name_of: Callable[[SSAValue], str]) -> str | None:
    template = _COMPARISONS[number(op, "predicate")] if op.name == "arith.cmpi" else _TEMPLATES.get(op.name)
    if template is None or isinstance(op.results[0].type, TensorType):
        return None
    return template.format(*map(name_of, op.operands))
