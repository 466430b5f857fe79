"""The entry function as PyTorch code: argument checks, launches, and the ops that were not fused."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping

from xdsl.dialects import cf, func, tensor
from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, StringAttr, TensorType
from xdsl.ir import Operation, SSAValue

from ...analysis.shapes import MAX_EXTENT
from ...dialects import blockwise, rock
from ...dialects.constants import constant_array
from ...dialects.diagnostics import error_at
from ...dialects.types import element_of, shape_of
from ...reference.properties import with_dynamic
from .gluon_kernel import register_budget, specialization_of
from .python_text import Lines, Names, tuple_text
from .torch_calls import torch_call, torch_constant, torch_dtype
from .torch_views import view_call
from .triton_expressions import strides_argument

Kernels = Mapping[str, tuple[str, blockwise.KernelOp]]
"""For each symbol: the kernel's name in Python, and the kernel."""


def print_host(
    function: func.FuncOp, kernels: Kernels, provided: Collection[str], reserved: Iterable[str]
) -> str:
    """`main`, and `constants` if it needs any: tensors that are made once for each device."""
    return _HostPrinter(function, kernels, provided, reserved).print()


class _HostPrinter:
    def __init__(
        self, function: func.FuncOp, kernels: Kernels, provided: Collection[str], reserved: Iterable[str]
    ):
        self.function, self.kernels, self.provided = function, kernels, provided
        self.names = Names([*reserved, *provided, "device"])
        self.texts: dict[SSAValue, str] = {}
        self.setup: list[str] = []
        """The statements of `constants`."""
        self.fixed: dict[SSAValue, str] = {}
        """The variables of `constants`."""
        self.exported: dict[str, None] = {}
        self.lines = Lines()

    def print(self) -> str:
        block = self.function.body.block
        for argument in block.args:
            if not isinstance(argument.type, TensorType | IndexType):
                raise error_at(
                    self.function,
                    f"argument {argument.index} must be a tensor or an index, not {argument.type}",
                )
            self.texts[argument] = self.names.fresh(argument.name_hint or f"arg{argument.index}")
        parameters = [self.texts[argument] for argument in block.args]
        free = f"range(1, {MAX_EXTENT + 1})" if self.kernels else "range(2**62)"
        last_use = {operand: op for op in block.ops for operand in op.operands}
        tensors = {x: self.texts[x] for x in block.args if isinstance(x.type, TensorType)}
        with self.lines.under(f"def main({', '.join(parameters + ['device'] * (not tensors))}):"):
            for argument, name in tensors.items():
                shape = tuple_text(free if n == DYNAMIC_INDEX else n for n in shape_of(argument))
                self.lines.add(
                    f'check_argument("{name}", {name}, {shape}, {torch_dtype(element_of(argument))})'
                )
            if tensors:
                self.lines.add(f"device = {next(iter(tensors.values()))}.device")
            start = len(self.lines.lines)
            for op in block.ops:
                self._op(op)
                # Python would keep every intermediate of a whole model until the function returns.
                dead = [
                    x for x in dict.fromkeys(op.operands) if last_use[x] is op and self._is_local_tensor(x)
                ]
                if isinstance(op, blockwise.LaunchOp):  # an output's variable lives on as the result's
                    unused = [
                        x for x, filled in zip(op.outputs, op.filled, strict=True) if filled not in last_use
                    ]
                    dead = [x for x in dead if x not in op.outputs] + unused
                if dead and block.last_op not in (op, op.next_op):
                    self.lines.add(f"del {', '.join(self.texts[value] for value in dead)}")
        if not self.exported:
            return str(self.lines)
        self.lines.lines.insert(start, f"    {', '.join(self.exported)} = constants(device)")
        return f"{self._constants()}\n\n{self.lines}"

    def _constants(self) -> Lines:
        lines = Lines()
        lines.add("@functools.cache")
        with lines.under("def constants(device):"):
            for statement in self.setup:
                lines.add(statement)
            with lines.under('if device.type == "cuda":'):
                lines.add(
                    "torch.cuda.current_stream(device).synchronize()  # later calls may use other streams"
                )
            lines.add(f"return {', '.join(self.exported)}")
        return lines

    def _is_local_tensor(self, value: SSAValue) -> bool:
        holds_memory = isinstance(value.type, TensorType | blockwise.DescriptorType)
        return holds_memory and isinstance(value.owner, Operation) and value in self.texts

    def _is_fixed(self, value: SSAValue) -> bool:
        return value in self.fixed or constant_array(value.owner) is not None

    def _fixed_text(self, value: SSAValue) -> str:
        """A literal is made only once something asks for it: most are printed as plain numbers."""
        if value not in self.fixed:
            assert isinstance(value.owner, Operation)
            text = torch_constant(value.owner)
            if not isinstance(value.type, TensorType):
                return f"({text})" if text.startswith("-") else text
            self._fix(value, text)
        return self.fixed[value]

    def _fix(self, value: SSAValue, text: str) -> None:
        self.fixed[value] = self.names.fresh(value.name_hint or "constant")
        self.setup.append(f"{self.fixed[value]} = {text}")

    def _text(self, value: SSAValue) -> str:
        if not self._is_fixed(value):
            return self.texts[value]
        text = self._fixed_text(value)
        if value in self.fixed:
            self.exported[text] = None
        return text

    def _op(self, op: Operation) -> None:
        if isinstance(op, blockwise.LaunchOp):
            self._launch(op)
        elif isinstance(op, func.CallOp) and op.callee.string_value() in self.provided:
            self.texts |= {result: self.names.fresh("out") for result in op.results}
            names = ", ".join(self.texts[result] for result in op.results)
            self.lines.call(f"{names} = {op.callee.string_value()}", [*map(self._text, op.operands)])
        elif isinstance(op, func.ReturnOp):
            self.lines.add(f"return {', '.join(map(self._result, op.operands)) or '()'}")
        elif isinstance(op, cf.AssertOp):
            message = op.get_attr_or_prop("msg")
            with self.lines.under(f"if not {self._text(op.arg)}:"):
                self.lines.add(
                    f"raise ValueError({message.data if isinstance(message, StringAttr) else ''!a})"
                )
        elif constant_array(op) is None:
            fixed = all(map(self._is_fixed, op.operands)) and not isinstance(op, tensor.EmptyOp)
            text = self._expression(op, self._fixed_text if fixed else self._text)
            if fixed:
                self._fix(op.results[0], text)
            else:
                self.texts[op.results[0]] = self.names.fresh(op.results[0].name_hint or _default_name(op))
                self.lines.add(f"{self.texts[op.results[0]]} = {text}")

    def _expression(self, op: Operation, name_of: Callable[[SSAValue], str]) -> str:
        if isinstance(op, rock.ViewOp):
            return view_call(op, name_of)
        if isinstance(op, tensor.EmptyOp) and all(
            isinstance(use.operation, blockwise.LaunchOp) for use in op.tensor.uses
        ):
            sizes = with_dynamic(shape_of(op.tensor), [name_of(size) for size in op.operands])
            return (
                f"torch.empty({tuple_text(sizes)}, dtype={torch_dtype(element_of(op.tensor))}, device=device)"
            )
        if isinstance(op, blockwise.DescribeOp):
            kernels = [
                self.kernels[use.operation.kernel.root_reference.data][1]
                for use in op.result.uses
                if isinstance(use.operation, blockwise.LaunchOp)
            ]
            function = "describe_swizzled" if any(map(specialization_of, kernels)) else "describe"
            return f"{function}({name_of(op.source)}, {list(op.result.type.block.get_shape())})"
        if isinstance(op, blockwise.PairOp):
            return f"paired({name_of(op.source)})"
        if isinstance(op, blockwise.AlignOp):
            return f"aligned({name_of(op.source)}, {op.multiple.value.data})"
        text = torch_call(op, name_of) if len(op.results) == 1 else None
        if text is None:
            raise error_at(op, f"{op.name} cannot be run: there is no PyTorch call for it")
        return text

    def _result(self, value: SSAValue) -> str:
        """What the caller gets is its own to write to, and dense."""
        if isinstance(value.owner, blockwise.LaunchOp):
            return self._text(value)
        if not isinstance(value.type, TensorType):
            raise error_at(self.function, f"a result must be a tensor, not {value.type}")
        source = value
        while isinstance(source.owner, Operation) and _only_views(source.owner):
            source = source.owner.operands[0]
        shared = self._is_fixed(source) or not isinstance(source.owner, Operation)
        return self._text(value) + (
            ".clone(memory_format=torch.contiguous_format)" if shared else ".contiguous()"
        )

    def _launch(self, op: blockwise.LaunchOp) -> None:
        name, kernel = self.kernels[op.kernel.root_reference.data]
        for value, parameter in zip(op.inputs, kernel.body.block.args, strict=False):
            if blockwise.is_written(parameter):
                self.lines.add(f"check_writable({self._text(value)})")
        arguments = [
            f"{text}, {strides_argument(parameter, text)}" if isinstance(value.type, TensorType) else text
            for value, parameter in zip((*op.inputs, *op.outputs), kernel.body.block.args, strict=True)
            for text in [self._text(value)]
        ]
        options = f"num_warps={kernel.warps.value.data}, num_stages={kernel.stages.value.data}"
        if (specialization := specialization_of(kernel)) is not None:
            options = f"num_warps=4, maxnreg={register_budget(specialization)[0]}"
        options += ", enable_fp_fusion=True"  # the softmax counts on it, and Triton's default is changing
        if any(isinstance(inner, blockwise.AwaitInputsOp) for inner in kernel.body.block.ops):
            options += ", launch_pdl=True"
        self.lines.call(f"{name}[({self._text(op.programs)},)]", [*arguments, options])
        self.texts |= {
            filled: self._text(output) for filled, output in zip(op.filled, op.outputs, strict=True)
        }


def _only_views(op: Operation) -> bool:
    """Whether the op's result may share the memory of its first operand."""
    views = "identity reshape transpose slice tile cast abs"
    return op.name.removeprefix("tosa.") in views.split() or op.name in _TENSOR_VIEWS


_TENSOR_VIEWS = (
    "rock.view",
    "tensor.cast",
    "tensor.collapse_shape",
    "tensor.expand_shape",
    "tensor.extract_slice",
)


def _default_name(op: Operation) -> str:
    return {"tensor.dim": "extent", "blockwise.align": "aligned_rows"}.get(op.name) or op.name.rpartition(
        "."
    )[2]
