"""The entry function as two C functions: one launches the kernels, and one tells their buffers' sizes."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from xdsl.dialects import cf, func, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, AnyFloat, IndexType, IntegerType, StringAttr, TensorType, i1
from xdsl.ir import Operation, SSAValue

from ...analysis.shapes import MAX_EXTENT
from ...dialects import blockwise
from ...dialects.constants import constant_array, to_bits
from ...dialects.diagnostics import error_at
from ...dialects.types import element_of, shape_of
from ...reference.properties import with_dynamic
from ..problem import bytes_of
from .hip_expressions import Text, expression
from .hip_kernel import PrintedKernel, passed_extents
from .hip_text import CppLines, CppNames, cpp_type, string_literal
from .python_scalars import DIVISION_BY_ZERO

_SAME_BYTES = ("tosa.reshape", "tosa.identity", "tensor.cast", "tensor.collapse_shape", "tensor.expand_shape")
"""Ops whose dense result is their dense operand."""
_DIVISIONS = ("arith.divsi", "arith.remsi", "arith.floordivsi", "arith.ceildivsi")
_SCRATCH_ALIGNMENT = 256


@dataclass(frozen=True)
class _Buffer:
    address: str
    extents: tuple[str, ...]
    source: SSAValue
    """The argument, constant or empty tensor whose memory it is."""


def refuse_other_ops(function: func.FuncOp) -> None:
    others = [
        op
        for op in function.body.block.ops
        if any(isinstance(result.type, TensorType) for result in op.results)
        and not isinstance(op, blockwise.LaunchOp | tensor.EmptyOp)
        and op.name not in _SAME_BYTES
        and constant_array(op) is None
    ]
    if others:
        first, *more = dict.fromkeys(op.name for op in others)
        rest = f"; the graph also has {', '.join(more)}" * bool(more)
        rest += "; --explain says why a softmax was not fused" * ("tosa.reduce_sum" in more)
        raise error_at(
            others[0], f"{first} is outside attention, and HIP C++ is emitted only for attention{rest}"
        )


class Launcher:
    def __init__(self, function: func.FuncOp, name: str, kernels: Mapping[str, PrintedKernel]):
        self.function, self.name, self.kernels = function, name, kernels
        *ops, returned = function.body.block.ops
        self.results = {f"out{number}": result for number, result in enumerate(returned.operands)}
        own = "workspace_bytes", "extents", "used", *self.results
        self.names = CppNames([*own, *(kernel.name for kernel in kernels.values())])
        self.texts: dict[SSAValue, Text] = {}
        self.buffers: dict[SSAValue, _Buffer] = {}
        self.constants = CppLines()
        """Their definitions, for the device."""
        self.sizes: list[str] = []
        """The parameters of both functions."""
        self.arithmetic: list[str] = []
        """The statements of both functions. They come first, so a failed check launches nothing."""
        self.launches: list[str] = []
        self.written: set[SSAValue] = set()
        for argument in function.args:
            self._argument(argument, argument.index)
        for op in ops:
            self._op(op)
        self.given: dict[SSAValue, str] = {}
        """The empty tensors that the caller gives as results. The others lie in the workspace."""
        for number, (name, result) in enumerate(self.results.items()):
            source = self.buffers[result].source if result in self.buffers else result
            if source in self.given or not isinstance(source.owner, tensor.EmptyOp):
                cause = f"result {number} must be filled by a kernel, and be returned once"
                raise error_at(returned, f"in HIP C++ {cause}")
            self.given[source] = name

    def _argument(self, argument: SSAValue, number: int) -> None:
        name = self.names.fresh(f"arg{number}")
        if isinstance(argument.type, IndexType):
            self.texts[argument] = Text(name)
            self.sizes.append(name)
            return
        if not isinstance(argument.type, TensorType):
            raise error_at(
                self.function, f"argument {number} must be a tensor or an index, not {argument.type}"
            )
        shape = shape_of(argument)
        free = [self.names.fresh(f"{name}_dim{axis}") for axis, n in enumerate(shape) if n == DYNAMIC_INDEX]
        self.buffers[argument] = _Buffer(name, tuple(map(str, with_dynamic(shape, free))), argument)
        self.sizes += free
        for extent in free:
            self.arithmetic.append(
                _check(f"{extent} < 1 || {extent} > {MAX_EXTENT}", f"{extent} must be 1 to {MAX_EXTENT}")
            )

    def _op(self, op: Operation) -> None:
        if isinstance(op, blockwise.LaunchOp):
            self._launch(op)
        elif isinstance(op, cf.AssertOp):
            message = op.get_attr_or_prop("msg")
            text = message.data if isinstance(message, StringAttr) else ""
            self.arithmetic.append(_check(f"!{self.texts[op.arg].code}", text))
        elif isinstance(op, tensor.EmptyOp):
            extents = with_dynamic(shape_of(op.tensor), [self.texts[size].code for size in op.operands])
            name = self.names.fresh(op.tensor.name_hint or "scratch")
            self.buffers[op.tensor] = _Buffer(name, tuple(map(str, extents)), op.tensor)
        elif op.name in _SAME_BYTES:
            self.buffers[op.results[0]] = replace(self._buffer(op.operands[0]), extents=self._reshaped(op))
        elif isinstance(op, tensor.DimOp) and (axis := constant_array(op.index.owner)) is not None:
            self.texts[op.result] = Text(f"i64({self._buffer(op.source).extents[int(axis)]})")
        elif constant_array(op) is None or isinstance(op.results[0].type, IndexType | IntegerType):
            self._scalar(op)

    def _scalar(self, op: Operation) -> None:
        values = (*op.operands, *op.results)
        are_integers = not any(isinstance(x.type, TensorType | AnyFloat) for x in values)
        is_plain = len(op.results) == 1 and op.dialect_name() == "arith" and are_integers
        text = expression(op, [self.texts[x] for x in op.operands]) if is_plain else None
        if text is None:
            raise error_at(op, f"{op.name} cannot be emitted in a HIP C++ launcher")
        if op.name in _DIVISIONS and not constant_array(op.operands[1].owner):
            self.arithmetic.append(_check(f"!{self.texts[op.operands[1]].code}", DIVISION_BY_ZERO))
        if op.operands:
            name = self.names.fresh(op.results[0].name_hint or "n")
            self.arithmetic.append(
                f"[[maybe_unused]] {cpp_type(op.results[0].type, op)} {name} = {text.code};"
            )
            text = Text(name)
        self.texts[op.results[0]] = text

    def _reshaped(self, op: Operation) -> tuple[str, ...]:
        old, shape = self._buffer(op.operands[0]).extents, shape_of(op.results[0])
        if op.name in ("tensor.cast", "tosa.identity"):
            return old
        if isinstance(op, tensor.ExpandShapeOp):
            return tuple(map(str, with_dynamic(shape, [self.texts[x].code for x in op.dynamic_output_shape])))
        if shape.count(DYNAMIC_INDEX) > 1:
            raise error_at(op, f"{op.name} to several `?` extents cannot be emitted in a HIP C++ launcher")
        left = f"({_product(old)} / {math.prod(n for n in shape if n != DYNAMIC_INDEX)})"
        return tuple(left if n == DYNAMIC_INDEX else str(n) for n in shape)

    def _buffer(self, value: SSAValue) -> _Buffer:
        """A constant is defined only once something reads it."""
        if value not in self.buffers:
            array = constant_array(value.owner)
            assert array is not None
            name, data = self.names.fresh("constant"), self.names.fresh("constant_bits")
            bits = array.astype(np.uint8) if element_of(value) == i1 else to_bits(array, element_of(value))
            with self.constants.braced(
                f"alignas(16) ATTNC_GLOBAL_DATA ui{8 * bits.itemsize} {data}[] =", ";"
            ):
                for line in textwrap.wrap(", ".join(map(hex, bits.ravel().tolist())), 110):
                    self.constants.add(line)
            self.launches += [f"void* {name};", _attempt(f"find_on_device(&{name}, {data})")]
            self.buffers[value] = _Buffer(name, tuple(map(str, array.shape)), value)
        return self.buffers[value]

    def _launch(self, op: blockwise.LaunchOp) -> None:
        kernel, arguments = self.kernels[op.kernel.root_reference.data], []
        for value, parameter in zip((*op.inputs, *op.outputs), kernel.op.body.block.args, strict=True):
            if isinstance(value.type, TensorType):
                buffer = self._buffer(value)
                arguments += [buffer.address, *(buffer.extents[axis] for axis in passed_extents(parameter))]
                self.written |= {buffer.source} if blockwise.is_written(parameter) else set()
            else:
                arguments.append(self.texts[value].code)
        self.buffers |= {new: self.buffers[old] for new, old in zip(op.filled, op.outputs, strict=True)}
        early = any(isinstance(inner, blockwise.AwaitInputsOp) for inner in kernel.op.body.block.ops)
        shape = f"{self.texts[op.programs].code}, {kernel.op.warps.value.data}, {kernel.lds_bytes}"
        call = f"launch({kernel.name}, {shape}, {str(early).lower()}, stream,\n      {', '.join(arguments)})"
        self.launches.append(_attempt(call))

    def print(self, namespace: str) -> str:
        lines = CppLines()
        opening = ["using namespace attnc;", f"using namespace {namespace};", *self.arithmetic]
        sizes = [f"long long {name}" for name in self.sizes]
        self._print_sizes(lines, sizes, opening)
        lines.add()
        self._print_launches(lines, sizes, opening)
        return str(lines)

    def _scratch(self) -> dict[str, str]:
        """For each buffer in the workspace, the statement that takes its room."""
        return {
            buffer.address: f"used += ceil_divide<i64>({size}, {_SCRATCH_ALIGNMENT}) * {_SCRATCH_ALIGNMENT};"
            for value, buffer in self.buffers.items()
            if isinstance(value.owner, tensor.EmptyOp) and value not in self.given
            for size in [_product((*buffer.extents, str(bytes_of(value))))]
        }

    def _print_sizes(self, lines: CppLines, sizes: list[str], opening: list[str]) -> None:
        free = [
            extent
            for result in self.results.values()
            for extent, n in zip(self.buffers[result].extents, shape_of(result), strict=True)
            if n == DYNAMIC_INDEX
        ]
        body = [*opening, "i64 used = 0;", *self._scratch().values(), "*workspace_bytes = used;"]
        body += [f"extents[{number}] = {extent};" for number, extent in enumerate(free)]
        lines.comment("Gives the size of the workspace, and the results' `?` extents in their order.")
        parameters = [*sizes, "long long* workspace_bytes", "long long* extents"]
        _print_function(lines, f"{self.name}_sizes", parameters, body)

    def _print_launches(self, lines: CppLines, sizes: list[str], opening: list[str]) -> None:
        lines.comment("Queues the work on `stream`. Both functions return null, or else what went wrong.")
        lines.comment("Buffers are on the device, dense and row-major. An i1 is a byte that is 0 or 1.")
        arguments = {self.buffers[x].address: x for x in self.function.args if x in self.buffers}
        parameters, body, scratch = [], [*opening], self._scratch()
        for name, value in (arguments | self.results).items():
            lines.comment(f"  {name}: {value.type}{f' %{value.name_hint}' if value.name_hint else ''}")
            parameters.append(f"{'const ' * (name in arguments and value not in self.written)}void* {name}")
        for name in (*arguments, *self.results, *["workspace"] * bool(scratch)):
            body.append(_check(f"!{name} || ui64({name}) % 16", f"{name} must be a 16-byte aligned address"))
        body += [f"void* {self.buffers[value].address} = {name};" for value, name in self.given.items()]
        body += ["i64 used = 0;"] * bool(scratch)
        for name, take_room in scratch.items():
            body += [f"void* {name} = (char*)workspace + used;", take_room]
        parameters += [*sizes, "void* workspace", "void* stream"]
        _print_function(lines, self.name, parameters, [*body, *self.launches])


def _print_function(lines: CppLines, name: str, parameters: list[str], body: list[str]) -> None:
    with lines.braced(f'extern "C" const char* {name}(\n    {", ".join(parameters)})'):
        for statement in (*body, "return nullptr;"):
            lines.add(statement)


def _check(failure: str, message: str) -> str:
    return f"if ({failure}) return {string_literal(message)};"


def _attempt(call: str) -> str:
    return f"if (const char* error = {call}) return error;"


def _product(factors: tuple[str, ...]) -> str:
    return " * ".join([f"i64({factors[0]})", *factors[1:]]) if factors else "1"
