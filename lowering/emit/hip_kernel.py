"""A `blockwise.kernel` as a C++ function. `placement.py` says where each tile lives.

A held tile is an array, and a computed one a lambda of its coordinates. `hip_headers/` defines the words.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, f32
from xdsl.ir import Block, Operation, SSAValue

from ...dialects import blockwise, rock
from ...dialects.diagnostics import CompileError, error_at
from ...dialects.types import element_of, shape_of
from ..access_widths import access_width
from ..placement import (
    EXCHANGE_BYTES,
    Layout,
    Placement,
    buffers_for,
    carried_values,
    is_local,
    lds_tile_bytes,
    sources,
    untransposed,
)
from ..problem import bytes_of
from ..targets import Target
from .hip_expressions import Binds, Text, expression
from .hip_text import CppLines, CppNames, cpp_type
from .triton_kernel import default_name

_LONGEST_INLINED = 200
_AT = "at.row", "at.column"


@dataclass(frozen=True)
class PrintedKernel:
    name: str
    source: str
    lds_bytes: int
    op: blockwise.KernelOp


def print_kernel(kernel: blockwise.KernelOp, name: str, target: Target) -> PrintedKernel:
    printer = _KernelPrinter(kernel, target)
    source = printer.print(name)
    if printer.most_lds > target.shared_memory:
        cause = f"needs {printer.most_lds} bytes of LDS, and {target.name} has {target.shared_memory}"
        raise error_at(kernel, f"in HIP C++ this schedule {cause}")
    return PrintedKernel(name, source, printer.most_lds, kernel)


def passed_extents(buffer: SSAValue) -> list[int]:
    """The axes whose extents follow a buffer's address. Its strides depend on them."""
    return [axis for axis, n in enumerate(shape_of(buffer)) if axis and n == DYNAMIC_INDEX]


def _address(buffer: SSAValue, data: str, extents: dict[int, str]) -> str:
    """A lambda from an element's indices to its address."""
    shape, terms = shape_of(buffer), [data]
    for axis in range(len(shape)):
        fixed = math.prod(n for n in shape[axis + 1 :] if n != DYNAMIC_INDEX)
        varying = [extent for inner, extent in extents.items() if inner > axis]
        stride = " * ".join([*varying, *[str(fixed)] * (fixed != 1)])
        terms.append(f"I{axis}" + (f" * ({stride})" if " " in stride else stride and f" * {stride}"))
    indices = ", ".join(f"i64 I{axis}" for axis in range(len(shape)))
    return f"[=]({indices}) {{ return {' + '.join(terms)}; }}"


def _refusal(op: Operation) -> CompileError:
    is_arithmetic = op.dialect_name() in ("arith", "math") and op.operands
    what = f"{op.name} on {element_of(op.operands[0])}" if is_arithmetic else op.name
    return error_at(op, f"{what} cannot be emitted in a HIP C++ kernel")


class _KernelPrinter:
    def __init__(self, kernel: blockwise.KernelOp, target: Target):
        self.kernel, self.target = kernel, target
        self.names, self.lines = CppNames(), CppLines()
        self.texts: dict[SSAValue, Text] = {}
        self.variables: dict[SSAValue, str] = {}
        """The values that have one, as a scalar, an array or a tile in LDS."""
        self.lds = self.most_lds = EXCHANGE_BYTES
        self.rooms: dict[SSAValue, tuple[Block | None, int, int]] = {}
        """Where tiles were put in LDS. If none lies behind a right operand, its product frees its room."""
        self.pipeline = "ByRegisters" if target.is_amd else f"ByCopies<{kernel.stages.value.data}>"
        self.queues: dict[Operation, str] = {}
        """For each load that is fetched ahead, the variable that its tiles are taken from."""
        for op in kernel.body.walk():
            if op.dialect_name() == "hopper" or isinstance(op, blockwise.LoadBlockOp):
                raise _refusal(op)
        self.places = Placement(kernel, target)

    def print(self, name: str) -> str:
        parameters, lines = [], self.lines
        body = self.kernel.body.block
        lines.comment(self.kernel.summary.data if self.kernel.summary else "")
        header = len(lines.lines)
        with lines.braced(")"):
            for argument in body.args:
                parameters += self._parameters(argument)
            start = len(lines.lines)
            self._block(body)
        lines.lines.insert(start, f"  [[maybe_unused]] char* lds = claim_lds<{self.most_lds}>();")
        listed = ",\n".join(f"    {parameter}" for parameter in parameters)
        lines.lines[header] = f"ATTNC_KERNEL({self.places.waves}) {name}(\n{listed}) {{"
        return str(lines)

    def _parameters(self, argument: SSAValue) -> list[str]:
        type, name = cpp_type(element_of(argument), self.kernel), self._name(argument)
        if not isinstance(argument.type, MemRefType):
            return [f"{type} {name}"]
        data = self.names.fresh(f"{name}_data")
        extents = {axis: self.names.fresh(f"{name}_extent{axis}") for axis in passed_extents(argument)}
        if argument.first_use is not None:
            self.lines.add(f"auto {name} = {_address(argument, data, extents)};")
        is_constant = all(isinstance(use.operation, blockwise.LoadOp) for use in argument.uses)
        return [f"{'const ' * is_constant}{type}* {data}", *(f"i64 {x}" for x in extents.values())]

    # Values

    def _name(self, value: SSAValue, name: str | None = None) -> str:
        """Gives a value a variable."""
        name = self.variables[value] = name or self.names.fresh(value.name_hint or default_name(value))
        coordinates = ["{0}", "{1}"][: len(shape_of(value))]
        if value in self.places.held:
            self.texts[value] = Text(f"{name}[at]")
        elif isinstance(value.type, MemRefType) or not coordinates:
            self.texts[value] = Text(name)
        else:
            is_turned = value in self.places.in_lds and self.places.lies_transposed(value)
            self.texts[value] = Text(f"{name}({', '.join(coordinates[:: -1 if is_turned else 1])})")
        return name

    def _type(self, value: SSAValue) -> str:
        return cpp_type(element_of(value), value.owner if isinstance(value.owner, Operation) else self.kernel)

    def _tile_type(self, value: SSAValue) -> str:
        return f"{self._type(value)}, {self.places.layout(value)}"

    def _each(self, text: Text, turned: bool = False) -> str:
        return f"[&](At at) {{ return {text.at(*_AT[:: -1 if turned else 1]).code}; }}"

    def _whole(self, value: SSAValue, like: SSAValue) -> str:
        """A scalar, or a tile in the registers that `like` has."""
        if not shape_of(value):
            return self.texts[value].code
        if value in self.places.held and value in self.variables:
            return self.variables[value]
        return f"tile<{self._tile_type(like)}>({self._each(self.texts[value])})"

    def _place(self, op: blockwise.LoadOp | blockwise.StoreOp) -> Text:
        address = f"{self.texts[op.buffer].code}({', '.join(self.texts[x].code for x in op.indices)})"
        return Text(
            f"always({address})" if op.mask is None else f"only_if({self.texts[op.mask].code}, {address})"
        )

    def _allocate(self, value: SSAValue, copies: int = 1) -> str:
        """The room is free again at the end of the block."""
        layout, start = self.places.chunks(value), self.lds
        self.lds += copies * lds_tile_bytes(layout.rows, layout.columns, bytes_of(value))
        self.most_lds = max(self.most_lds, self.lds)
        return f"lds + {start}"

    @contextmanager
    def _braced(self, header: str, end: str = "") -> Iterator[None]:
        lds = self.lds
        with self.names.scope(), self.lines.braced(header, end):
            yield
        self.lds = lds

    # Ops

    def _block(self, block: Block) -> None:
        unused = set[Operation]()  # as are those that only a fetch needs, since it has its own copy
        for op in reversed(block.ops):
            users = (use.operation for result in op.results for use in result.uses)
            if is_local(op) and all(user in unused or user in self.queues for user in users):
                unused.add(op)
        for op in (op for op in block.ops if op not in unused):
            if isinstance(op, scf.ForOp):
                self._for(op)
            elif isinstance(op, scf.WhileOp):
                self._while(op)
            elif isinstance(op, scf.IfOp):
                self._if(op)
            elif op in self.queues:
                self.lines.add(f"auto {self._name(op.results[0])} = {self.queues[op]}.take();")
            elif len(op.results) == 1:
                self._define(op)
            elif not isinstance(op, scf.YieldOp | scf.ConditionOp | blockwise.PrefetchOp):
                self.lines.add(f"{self._statement(op)};")

    def _define(self, op: Operation) -> None:
        result, places = op.results[0], self.places
        if (whole := self._collective(op)) is not None:
            self.lines.add(f"auto {self._name(result)} = {whole};")
            return
        text, rank = self._element(op), len(shape_of(result))
        if result in places.in_lds:
            self._share(op, text)
        elif result in places.held and isinstance(op, blockwise.LoadOp):
            self.lines.add(f"auto {self._name(result)} = {self._load(op, places.layout(result))};")
        elif self._is_inlined(op, text):
            self.texts[result] = text
        elif result in places.held:
            self.lines.add(
                f"auto {self._name(result)} = tile<{self._tile_type(result)}>({self._each(text)});"
            )
        elif rank:
            function = f"[&]({', '.join(['i32 i', 'i32 j'][:rank])}) {{ return {text.at('i', 'j').code}; }}"
            self.lines.add(f"auto {self._name(result)} = {function};")
        else:
            self.lines.add(f"{self._type(result)} {self._name(result)} = {text.code};")

    def _is_inlined(self, op: Operation, text: Text) -> bool:
        """A value stays part of its user's expression, unless it has a name or would be printed twice."""
        result = op.results[0]
        users = [use.operation for use in result.uses]
        is_rearranged = isinstance(op, blockwise.BroadcastOp | blockwise.TransposeOp)
        if result in self.places.held and not self.places.reads_registers(op):
            return False
        if is_rearranged or isinstance(op, arith.ConstantOp | blockwise.RangeOp):
            return True
        if result.name_hint or len(text.code) > _LONGEST_INLINED:
            return False
        if isinstance(op, blockwise.LoadOp) and not shape_of(result):
            return False
        while len(users) == 1 and isinstance(users[0], blockwise.BroadcastOp):
            users = [use.operation for use in users[0].result.uses]
        return len(users) == 1 and users[0].parent is op.parent

    def _element(self, op: Operation) -> Text:
        args = [self.texts[operand] for operand in op.operands]
        match op:
            case blockwise.ProgramIdOp():
                return Text("program_id()")
            case blockwise.RangeOp():
                return Text("{0}")
            case blockwise.BroadcastOp():
                return args[0].at(*(f"{{{axis}}}" for axis in op.axes.get_values()))
            case blockwise.TransposeOp():
                return args[0].at("{1}", "{0}")
            case blockwise.LoadOp():
                # An acquire in `arrive` has made all that other programs stored in tiles visible.
                is_shared = op.coherent and not shape_of(op.result)
                return Text(f"{'read_afresh' if is_shared else 'read'}({self._place(op).code})")
        if (text := expression(op, args)) is None:
            raise _refusal(op)
        return text

    def _load(self, op: blockwise.LoadOp, layout: Layout, turned: bool = False) -> str:
        width = access_width(op, int(not turned)) if len(shape_of(op.result)) == 2 else 1
        return f"load<{self._type(op.result)}, {layout}, {width}>({self._each(self._place(op), turned)})"

    def _share(self, op: Operation, text: Text) -> None:
        result, places = op.results[0], self.places
        layout = places.layout(result) if places.reads_registers(op) else places.chunks(result)
        turned = places.lies_transposed(result)
        if isinstance(op, blockwise.LoadOp):
            loaded = self.names.fresh(f"{result.name_hint or 'tile'}_loaded")
            self.lines.add(f"auto {loaded} = {self._load(op, layout, turned)};")
            text = Text(f"{loaded}[at]")
        start = self.lds
        arguments = f"{self._allocate(result)}, {self._each(text)}"
        self.rooms[result] = op.parent, start, self.lds
        self.lines.add(f"auto {self._name(result)} = share<{self._type(result)}, {layout}>({arguments});")

    def _collective(self, op: Operation) -> str | None:
        """An op in which threads work together."""
        result, places = op.results[0], self.places
        if isinstance(op, blockwise.DotOp):
            return self._dot(op)
        if isinstance(op, blockwise.ArriveOp | blockwise.MeetOp):
            return self._counter_call(op, "lds")
        if not isinstance(op, blockwise.ReduceOp | blockwise.CumulativeSumOp):
            return None
        each, layout = self._each(self.texts[op.input]), places.layout(op.input, op)
        if isinstance(op, blockwise.CumulativeSumOp):
            if layout.kind != "Spread" or layout.waves > 1 or layout.columns > 1:
                raise error_at(op, f"{op.name}: in HIP C++ its vector may not meet a matrix")
            return f"cumulative_sum<{self._tile_type(result)}>({each})"
        if shape_of(result):
            return f"reduce_rows<{op.kind.data.upper()}, {self._tile_type(result)}, {layout}>({each})"
        return f"reduce<{op.kind.data.upper()}, {self._type(result)}, {layout}>(lds, {each})"

    def _dot(self, op: blockwise.DotOp) -> str:
        rhs, is_transposed = untransposed(op.rhs)
        is_transposed ^= self.places.lies_transposed(rhs)
        if (
            rhs in self.rooms
            and rhs.has_one_use()
            and op.rhs.has_one_use()
            and self.rooms[rhs][0] is op.parent
        ):
            _, start, end = self.rooms[rhs]
            self.lds = start if self.lds == end else self.lds
        lhs, rounding = op.lhs, op.lhs.owner
        if (
            isinstance(rounding, rock.ConvertOp)
            and element_of(rounding.input) == f32
            and lhs not in self.variables
        ):
            lhs = rounding.input  # `dot` rounds two at a time
        left = self.variables[lhs] if lhs in self.places.in_lds else self._each(self.texts[lhs])
        addend = (
            f"Tile<{self._tile_type(op.result)}>{{}}"
            if op.addend is None
            else self._whole(op.addend, op.result)
        )
        return f"dot<{str(is_transposed).lower()}>({left}, {self.variables[rhs]}, {addend})"

    def _counter_call(self, op: Operation, *first: str) -> str:
        counters, index, other = (self.texts[x].code for x in op.operands)
        return f"{op.name.removeprefix('blockwise.')}({', '.join([*first, f'{counters}({index})', other])})"

    def _statement(self, op: Operation) -> str:
        match op:
            case blockwise.StoreOp() if not shape_of(op.value):
                return f"write_once({self._place(op).code}, {self.texts[op.value].code})"
            case blockwise.StoreOp():
                width = access_width(op, 1) if len(shape_of(op.value)) == 2 else 1
                arguments = f"{self._each(self._place(op))}, {self._each(self.texts[op.value])}"
                return f"store<{self._tile_type(op.value)}, {width}>({arguments})"
            case blockwise.OpenCounterOp() | blockwise.CheckInOp():
                return self._counter_call(op)
            case blockwise.BarrierOp():
                return "barrier()"
            case blockwise.AwaitInputsOp():
                return "await_inputs()"
        raise _refusal(op)

    # Control flow

    def _carry(self, op: scf.ForOp | scf.WhileOp | scf.IfOp, initial: Sequence[SSAValue] = ()) -> None:
        """One variable for each value that a loop or a branch hands on."""
        for number, (result, *same) in enumerate(carried_values(op)):
            start = f" = {self._whole(initial[number], result)}" if initial else ""
            type = f"Tile<{self._tile_type(result)}>" if shape_of(result) else self._type(result)
            name = self._name(result)
            self.lines.add(f"{'auto' if start.startswith(' = tile<') else type} {name}{start};")
            for value in same:
                self._name(value, name)

    def _body(self, block: Block, results: Sequence[SSAValue]) -> None:
        """A block whose yield assigns to the variables of `results`."""
        self._block(block)
        assert block.last_op is not None
        pairs = zip(results, block.last_op.operands, strict=True)
        pending = {self.variables[result]: self._whole(value, result) for result, value in pairs}
        pending = {name: code for name, code in pending.items() if name != code}
        if block.args and len(pending) > 1:  # one new value may read another's old one
            for name, code in pending.items():
                if not code.isidentifier() or code in pending:
                    pending[name] = self.names.fresh(f"next_{name}")
                    self.lines.add(f"auto {pending[name]} = {code};")
        for name, code in pending.items():
            self.lines.add(f"{name} = {code};")

    def _for(self, loop: scf.ForOp) -> None:
        self._carry(loop, loop.iter_args)
        counter, loads = loop.body.block.args[0], self.places.fetched.get(loop, [])
        start, end, step = (self.texts[x].within(Binds.SUM) for x in (loop.lb, loop.ub, loop.step))
        name, lds = self._name(counter), self.lds
        fetch = self._fetch_ahead(loop, loads) if loads else None
        if fetch:
            self.lines.add(f"{self.pipeline}::prime({fetch}, {start}, {end}, {step});")
        self.lines.add(f"#pragma unroll{'' if blockwise.UNROLL in loop.attributes else ' 1'}")
        with self._braced(f"for ({self._type(counter)} {name} = {start}; {name} < {end}; {name} += {step})"):
            if fetch:
                queues = ", ".join(self.queues[load] for load in loads)
                self.lines.add(f"{self.pipeline}::advance({fetch}, {name}, {end}, {step}, {queues});")
            self._body(loop.body.block, loop.results)
        self.lds = lds

    def _fetch_ahead(self, loop: scf.ForOp, loads: Sequence[blockwise.LoadOp]) -> str:
        """Prints a queue for each load, and a lambda that asks for the tiles of any one step."""
        counter, buffers = loop.body.block.args[0], buffers_for(self.kernel.stages.value.data, self.target)
        for load in loads:
            tile = load.result
            name = self.queues[load] = self.names.fresh(f"{tile.name_hint or 'tile'}s")
            type = f"{self.pipeline}::Tiles<{self._type(tile)}, {self.places.chunks(tile)}>"
            self.lines.add(f"{type} {name}{{{self._allocate(tile, buffers)}}};")
        fetch = self.names.fresh("fetch_step")
        needed = {op for load in loads for op in sources(load.result, load.parent)}
        with self._braced(
            f"auto {fetch} = [&]({self._type(counter)} {self.variables[counter]}) ATTNC_INLINE", ";"
        ):
            for op in (op for op in loop.body.block.ops if op in needed):
                if isinstance(op, blockwise.LoadOp) and op in loads:
                    source = self._each(self._place(op), self.places.lies_transposed(op.result))
                    self.lines.add(f"{self.queues[op]}.fetch({source});")
                    self.texts[op.result] = self._element(op)
                else:
                    self._define(op)
        return fetch

    def _while(self, loop: scf.WhileOp) -> None:
        test, body = loop.before_region.block, loop.after_region.block
        assert test.last_op is not None
        condition, *passed = test.last_op.operands
        if tuple(passed) != test.args:
            raise error_at(loop, "scf.while: its first region may only compute the condition")
        self._carry(loop, loop.arguments)
        with self._braced("while (true)"):
            self._block(test)
            self.lines.add(f"if (!({self.texts[condition].code})) break;")
            self._body(body, loop.results)

    def _if(self, branch: scf.IfOp) -> None:
        self._carry(branch)
        with self._braced(f"if ({self.texts[branch.cond].code})"):
            self._body(branch.true_region.block, branch.results)
        otherwise = branch.false_region.first_block
        if otherwise is not None and (branch.results or len(otherwise.ops) > 1):
            self.lines.lines.pop()
            with self._braced("} else"):
                self._body(otherwise, branch.results)
