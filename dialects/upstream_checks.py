"""Rules of MLIR that xDSL's own ops leave unchecked, and that later stages rely on.

Ops are looked up by name, so that checking a file imports no dialect that it does not use.
"""

from collections.abc import Callable
from typing import Any

from xdsl.dialects.builtin import DenseResourceAttr, TensorType
from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from . import shapes
from .constants import numpy_dtype, stored_bits
from .shapes import Shape, known, shape_of


def check_upstream_op(op: Operation) -> None:
    if check := _CHECKS.get(op.name):
        check(op)


def _check_same_elements(op: Any) -> None:
    source, result = op.operands[0].type.element_type, op.result.type.element_type
    if source != result:
        raise VerifyException(f"cannot change the element type from {source} to {result}")


def _check_groups(op: Any, collapsed: Shape, expanded: Shape) -> None:
    _check_same_elements(op)
    groups = [[axis.value.data for axis in group] for group in op.reassociation]
    if not groups and not collapsed and all(size == 1 for size in expanded):
        return
    if not all(groups) or [axis for group in groups for axis in group] != list(range(len(expanded))):
        raise VerifyException(f"the groups {groups} must list each of {len(expanded)} axes once, in order")
    merged = [shapes.product([expanded[axis] for axis in group]) for group in groups]
    shapes.check_shape("the collapsed tensor", collapsed, merged)


def _check_collapse_shape(op: Any) -> None:
    _check_groups(op, shape_of(op.result), shape_of(op.src))


def _check_expand_shape(op: Any) -> None:
    sizes = known(op.static_output_shape.get_values())
    if sizes.count(None) != len(op.dynamic_output_shape):
        raise VerifyException("output_shape needs one operand for each dynamic size")
    if sizes != shape_of(op.result):
        raise VerifyException(f"output_shape {shapes.show(sizes)} is not the shape of {op.result.type}")
    _check_groups(op, shape_of(op.src), sizes)


def _check_extract_slice(op: Any) -> None:
    _check_same_elements(op)
    starts, sizes, steps = (
        known(part.get_values()) for part in (op.static_offsets, op.static_sizes, op.static_strides)
    )
    shapes.check_slice(shape_of(op.source), starts, sizes, steps)
    # The result may leave out axes of size 1.
    unmatched = shape_of(op.result)
    for size in sizes:
        if unmatched and unmatched[0] == size:
            unmatched.pop(0)
        elif size != 1:
            break
    else:
        if not unmatched:
            return
    raise VerifyException(f"a slice of sizes {shapes.show(sizes)} is not a {op.result.type}")


def _check_dim(op: Any) -> None:
    axis = op.index.owner
    if isinstance(axis, Operation) and axis.name == "arith.constant":
        shapes.check_axis(axis.value.value.data, shape_of(op.source))  # pyright: ignore[reportAttributeAccessIssue]


def _check_constant(op: Any) -> None:
    if isinstance(op.value, DenseResourceAttr):
        stored_bits(op.value)


def _check_function(op: Any) -> None:
    if op.is_declaration and (op.sym_visibility is None or op.sym_visibility.data == "public"):
        raise VerifyException("a public function needs a body")
    for value_type in (*op.function_type.inputs, *op.function_type.outputs):
        if isinstance(value_type, TensorType):
            numpy_dtype(value_type.element_type)


_CHECKS: dict[str, Callable[[Any], None]] = {
    "arith.constant": _check_constant,
    "func.func": _check_function,
    "tensor.collapse_shape": _check_collapse_shape,
    "tensor.dim": _check_dim,
    "tensor.expand_shape": _check_expand_shape,
    "tensor.extract_slice": _check_extract_slice,
}
