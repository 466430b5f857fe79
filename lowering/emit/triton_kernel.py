"""A `blockwise.kernel` as a Triton function: its statements, and which values get a variable."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from dataclasses import replace

from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import IntegerType, MemRefType
from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import Pure

from ...dialects import blockwise, hopper
from ...dialects.diagnostics import error_at
from ...dialects.types import shape_of
from .python_text import Lines, Names, comment_lines
from .triton_expressions import (
    Binds,
    Text,
    counter_call,
    expression,
    full,
    has_fixed_strides,
    pointer,
    triton_type,
    whole,
)

_PREFETCH_DEPTH = 4
_LONGEST_INLINED = 400


def print_kernel(kernel: blockwise.KernelOp, name: str, reserved: Iterable[str]) -> str:
    """A buffer becomes two parameters: the tensor and the tuple of its strides."""
    return KernelPrinter(reserved).print(kernel, name)


class KernelPrinter:
    DECORATOR = "@triton.jit"

    def __init__(self, reserved: Iterable[str]):
        self.names = Names([*reserved, "grid", "warmup", "num_warps", "num_stages", "launch_pdl"])
        self.lines = Lines()
        self.texts: dict[SSAValue, Text] = {}
        self.strides: dict[SSAValue, str] = {}
        self.parameters: dict[SSAValue, str] = {}

    def print(self, kernel: blockwise.KernelOp, name: str) -> str:
        parameters, extents = [], []
        for argument in kernel.body.block.args:
            parameter = self._name(argument)
            if isinstance(argument.type, MemRefType):
                self.strides[argument] = self.names.fresh(f"{parameter}_strides")
                constant = ": tl.constexpr" * has_fixed_strides(argument)
                parameter += f", {self.strides[argument]}{constant}"
            elif isinstance(argument.type, IntegerType):
                extents.append(parameter)
                parameter += f": {triton_type(argument.type)}"
            parameters.append(parameter)
            self.parameters[argument] = parameter
        for line in comment_lines(kernel.summary.data if kernel.summary else ""):
            self.lines.add(line)
        self.lines.add(self.DECORATOR + f"(do_not_specialize={extents})".replace("'", '"') * bool(extents))
        self.lines.call(f"def {name}", parameters, ":")
        with self.lines.under(self.lines.lines.pop()):
            self._block(kernel.body.block)
        return str(self.lines)

    def _name(self, value: SSAValue) -> str:
        self.texts[value] = whole(name := self.names.fresh(value.name_hint or "t"), value)
        return name

    def _block(self, block: Block) -> None:
        for op in block.ops:
            if isinstance(op, scf.ForOp):
                self._for(op)
            elif isinstance(op, scf.WhileOp):
                self._while(op)
            elif isinstance(op, scf.IfOp):
                self._if(op)
            elif len(op.results) == 1 and not isinstance(op, hopper.AwaitDotsOp):
                self._define(op)
            elif not isinstance(op, scf.YieldOp):
                self._statement(op)

    def _expression(self, op: Operation) -> Text:
        text = expression(op, self.texts.__getitem__, self.strides.__getitem__)
        if text is None:
            raise error_at(op, f"{op.name} cannot be emitted in a Triton kernel")
        return text

    def _define(self, op: Operation) -> None:
        result, text = op.results[0], self._expression(op)
        if _is_inlined(op) and (len(text.code) < _LONGEST_INLINED or isinstance(op, blockwise.BroadcastOp)):
            self.texts[result] = text
            return
        name = self.names.fresh(result.name_hint or default_name(result))
        self.lines.add(f"{name} = {text.code}")
        self.texts[result] = replace(text, code=name, binds=Binds.ATOM)

    def _statement(self, op: Operation) -> None:
        args = [self.texts[operand] for operand in op.operands]
        if isinstance(op, blockwise.StoreOp):
            index = args[2 : 2 + len(op.indices)]
            place = pointer(op.buffer, args[1].code, self.strides[op.buffer], index, op.value)
            self.lines.call(
                "tl.store", [place, args[0].code, *[f"mask={args[-1].code}"] * (op.mask is not None)]
            )
        elif isinstance(op, blockwise.PrefetchOp):
            self.lines.add(f"prefetch({self._pointers(op)})")
        elif isinstance(op, blockwise.OpenCounterOp | blockwise.CheckInOp):
            self.lines.add(counter_call(op, args))
        elif isinstance(op, blockwise.BarrierOp):
            self.lines.add("tl.debug_barrier()")
        elif isinstance(op, blockwise.AwaitInputsOp):
            self.lines.add("tl.extra.cuda.gdc_wait()")
            self.lines.add("tl.extra.cuda.gdc_launch_dependents()")
        else:
            raise error_at(op, f"{op.name} cannot be emitted in a Triton kernel")

    def _pointers(self, op: blockwise.PrefetchOp | hopper.FetchTileOp) -> str:
        """These ops have no tile of values, so the index with the most axes gives the shape."""
        index = [self.texts[position] for position in op.indices]
        tile = max(op.indices, key=lambda position: len(shape_of(position)))
        return pointer(op.buffer, self.texts[op.buffer].code, self.strides[op.buffer], index, tile)

    def _takes_over(self, op: Operation, value: SSAValue) -> bool:
        """Whether `op` may assign to the variable of `value`, because nothing else reads that."""
        home = value.owner.parent if isinstance(value.owner, Operation) else value.owner
        own = self.texts[value].code.isidentifier() and not (
            isinstance(value.owner, Operation) and _is_inlined(value.owner)
        )
        return own and home is op.parent and self.texts[value] == whole(self.texts[value].code, value)

    def _carry(self, loop: Operation, initial: Sequence[SSAValue], *roles: Sequence[SSAValue]) -> list[str]:
        """One variable for each value that a loop hands on. `roles` are all the values that it holds."""
        names = []
        for value, *same in zip(initial, *roles, strict=True):
            if value.has_one_use() and self._takes_over(loop, value):
                name = self.texts[value].code
            else:
                name = self.names.fresh(same[0].name_hint or "carried")
                self.lines.add(f"{name} = {full(self.texts[value], value).code}")
            self.texts |= {other: whole(name, other) for other in same}
            names.append(name)
        return names

    def _body(self, header: str, block: Block, names: Sequence[str]) -> None:
        """A block whose yield assigns to `names`."""
        assert block.last_op is not None
        with self.lines.under(header):
            self._block(block)
            codes = [full(self.texts[value], value).code for value in block.last_op.operands]
            pending = [(name, code) for name, code in zip(names, codes, strict=True) if name != code]
            while pending:
                # A variable is assigned only once no later assignment reads its old value.
                free = [
                    (n, c)
                    for n, c in pending
                    if not any(m != n and re.search(rf"\b{n}\b", d) for m, d in pending)
                ]
                batch = free[:1] or pending
                self.lines.add(f"{', '.join(n for n, _ in batch)} = {', '.join(c for _, c in batch)}")
                pending = [pair for pair in pending if pair not in batch]

    def _for(self, loop: scf.ForOp) -> None:
        counter, *carried = loop.body.block.args
        names = self._carry(loop, loop.iter_args, carried, loop.results)
        bounds = [self.texts[value].code for value in (loop.lb, loop.ub, loop.step)]
        arguments = ", ".join(bounds[:2] if bounds[2] == "1" else bounds)
        ahead = blockwise.PREFETCH in loop.attributes
        iterator = f"tl.range({arguments}, num_stages={_PREFETCH_DEPTH})" if ahead else f"range({arguments})"
        if blockwise.UNROLL in loop.attributes:
            iterator = f"tl.static_range({arguments})"
        # The variables of an unrolled loop outlive it, and a later loop would take them for its own.
        with nullcontext() if blockwise.UNROLL in loop.attributes else self.names.scope():
            self._body(f"for {self._name(counter)} in {iterator}:", loop.body.block, names)

    def _while(self, loop: scf.WhileOp) -> None:
        test, body = loop.before_region.block, loop.after_region.block
        *ops, condition = test.ops
        if tuple(condition.operands[1:]) != test.args or not all(op.has_trait(Pure) for op in ops):
            raise error_at(loop, "scf.while: its first region may only compute the condition")
        names = self._carry(loop, loop.arguments, body.args, test.args, loop.results)
        for op in ops:
            self.texts[op.results[0]] = self._expression(op)
        with self.names.scope():
            self._body(f"while {self.texts[condition.operands[0]].code}:", body, names)

    def _if(self, branch: scf.IfOp) -> None:
        otherwise = branch.false_region.first_block
        unchanged = otherwise.last_op.operands if otherwise and otherwise.last_op else ()
        names = []
        for result, old in zip(branch.results, unchanged, strict=True):
            in_place = old in self.texts and all(branch.is_ancestor(use.operation) for use in old.uses)
            in_place = in_place and unchanged.count(old) == 1 and self._takes_over(branch, old)
            names.append(self.texts[old].code if in_place else self.names.fresh(result.name_hint or "chosen"))
            self.texts[result] = whole(names[-1], result)
        with self.names.scope():
            self._body(f"if {self.texts[branch.cond].code}:", branch.true_region.block, names)
            if otherwise is not None:
                self._body("else:", otherwise, names)
                if [line.strip() for line in self.lines.lines[-2:]] == ["else:", "pass"]:
                    del self.lines.lines[-2:]


def _is_inlined(op: Operation) -> bool:
    """A value stays part of its user's expression, unless it has a name or would be computed twice."""
    result = op.results[0]
    if isinstance(op, arith.ConstantOp | blockwise.BroadcastOp):
        return True
    if result.name_hint or not op.has_trait(Pure):
        return False
    if isinstance(op, blockwise.RangeOp):
        return True
    users = [use.operation for use in result.uses]
    while len(users) == 1 and isinstance(users[0], blockwise.BroadcastOp):
        users = [use.operation for use in users[0].result.uses]
    return len(users) == 1 and users[0].parent is op.parent


def default_name(value: SSAValue) -> str:
    op = value.owner
    if isinstance(op, blockwise.LoadOp):
        return f"{op.buffer.name_hint or 'input'}_{'tile' if shape_of(value) else 'entry'}"
    return "is_last" if isinstance(op, blockwise.ArriveOp) else "t"
