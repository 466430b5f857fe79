"""`gridwise-to-blockwise`: turns each gridwise op into a kernel and its launch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects.builtin import IntegerAttr, ModuleOp, StringAttr, SymbolRefAttr, TensorType, i32
from xdsl.dialects.func import FuncOp
from xdsl.dialects.tensor import CastOp
from xdsl.ir import Block, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import Pure, SymbolOpInterface

from ..analysis.expr import Expr
from ..dialects import blockwise, rock
from ..dialects.diagnostics import error_at
from ..dialects.rock_schedule import Schedule
from ..passes.dead_ops import erase_dead_ops
from ..passes.tensors import assert_requirements
from .band import BandKernel
from .describe import describe_problem
from .kernel import Kernel
from .problem import Problem
from .rock_to_gridwise import fused_ops
from .schedules import can_serve
from .split_keys import SplitKeysKernel
from .streaming import StreamingKernel
from .targets import Target, target_named
from .warp_specialized import WarpSpecializedKernel
from .write_first import WritingKernel


@dataclass(frozen=True)
class GridwiseToBlockwise(ModulePass):
    name = "gridwise-to-blockwise"

    for_hip: bool = False
    """Leaves out what only steers Triton."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function, tracer, ops in list(fused_ops(op)):
            assert_requirements(tracer.shapes)
            kernels = _Kernels(function)
            for gridwise in ops:
                if not isinstance(gridwise, rock.GridwiseAttentionOp):
                    continue
                if gridwise.schedule is None or gridwise.arch is None:
                    raise error_at(
                        gridwise, f"{gridwise.name} has no schedule and arch: run rock-to-gridwise first"
                    )
                target = replace(target_named(gridwise.arch.data, gridwise), for_hip=self.for_hip)
                _lower(Problem(gridwise, tracer), gridwise.schedule.data, target, kernels)
            erase_dead_ops(function.body.block)


def _lower(problem: Problem, schedule: Schedule, target: Target, kernels: _Kernels) -> None:
    if not can_serve(schedule, problem, target):
        raise error_at(
            problem.op, f"{problem.op.name}: its kind of schedule cannot serve this problem on {target.name}"
        )
    if problem.appended is not None and schedule.appends_separately:
        writing = WritingKernel(problem, target)
        problem = writing.what_is_left(*kernels.launch(writing, "write"))
    built = _build(problem, schedule, target)
    results = kernels.launch(built, "attention" if problem.op.has_softmax else "gemm_gemm")
    for destination, filled in zip(filter(None, (problem.out, problem.lse)), results, strict=False):
        old = destination.value
        assert isinstance(old.type, TensorType)
        new = filled if filled.type == old.type else built.host.insert(CastOp(filled, old.type))
        for value in (filled, new):
            problem.tracer.shapes.declare(value, problem.tracer.shapes.of(old))
        old.replace_all_uses_with(new)


def _build(problem: Problem, schedule: Schedule, target: Target) -> Kernel:
    if schedule.consumers or schedule.band:
        return (WarpSpecializedKernel if schedule.consumers else BandKernel)(problem, schedule, target)
    return (SplitKeysKernel if schedule.splits > 1 else StreamingKernel)(problem, schedule, target)


def _erase_dead_tiles(block: Block) -> None:
    """A load has no effect but its value."""
    for op in list(reversed(block.ops)):
        for region in op.regions:
            _erase_dead_tiles(region.block)
        unused = all(result.first_use is None for result in op.results)
        if (
            op.results
            and unused
            and not op.regions
            and (op.has_trait(Pure) or isinstance(op, blockwise.LoadOp))
        ):
            block.erase_op(op)


class _Kernels:
    """The kernels of one function. The layers of a model mostly need the same one."""

    def __init__(self, function: FuncOp):
        self.function = function
        self.made: list[blockwise.KernelOp] = []
        siblings = function.parent.ops if function.parent else ()
        names = (op.get_attr_or_prop("sym_name") for op in siblings if op.has_trait(SymbolOpInterface))
        self.taken = {name.data for name in names if isinstance(name, StringAttr)}

    def launch(self, built: Kernel, stem: str) -> Sequence[SSAValue]:
        problem, block = built.problem, built.b.block
        _erase_dead_tiles(block)
        inputs = []
        for source, argument in built.b.arguments.items():
            if source in built.outputs:
                continue
            if argument.first_use is None:
                block.erase_arg(argument)
            else:
                inputs.append(source)
        # Arguments were added as they were needed. The launch wants the outputs last.
        for output in built.outputs:
            old = built.b.arguments[output]
            old.replace_all_uses_with(block.insert_arg(old.type, len(block.args)))
            block.args[-1].name_hint = old.name_hint
            block.erase_arg(old)
        launch = blockwise.LaunchOp.build(
            operands=[
                built.host.sizes.value(built.programs),
                [built.host.sizes.value(x) if isinstance(x, Expr) else x for x in inputs],
                built.outputs,
            ],
            properties={"kernel": SymbolRefAttr(self._define(built, stem).sym_name)},
            result_types=[[output.type for output in built.outputs]],
        )
        built.host.insert(launch)
        launch.location = problem.op.location
        return launch.filled

    def _define(self, built: Kernel, stem: str) -> blockwise.KernelOp:
        body = Region(built.b.block)
        properties = {
            "warps": IntegerAttr(built.schedule.warps, i32),
            "stages": IntegerAttr(built.schedule.stages, i32),
            "summary": StringAttr("\n".join(describe_problem(built.problem))),
        }
        for kernel in self.made:
            if properties.items() <= kernel.properties.items() and kernel.body.is_structurally_equivalent(
                body
            ):
                return kernel
        name = next(
            x for n in range(len(self.taken) + 1) if (x := f"{stem}_{n}" if n else stem) not in self.taken
        )
        self.taken.add(name)
        kernel = blockwise.KernelOp.create(
            properties={"sym_name": StringAttr(name), **properties},
            regions=[body],
            location=built.problem.op.location,
        )
        Rewriter.insert_op(kernel, InsertPoint.before(self.function))
        self.made.append(kernel)
        return kernel
