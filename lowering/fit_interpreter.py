"""`fit-interpreter`: rewrites what Triton's interpreter gets wrong.

It multiplies the bits of bf16 operands as integers, rounds wrongly to bf16 and f8, gives a
comparison of scalars the type of its operands, and under NumPy 2.4 fails on a `range` whose bounds
are not constants.
"""

from __future__ import annotations

from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import BoolAttr, ModuleOp, TensorType, UnitAttr, bf16, f32
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ..dialects import blockwise, rock
from ..dialects.constants import FLOAT8
from ..dialects.types import element_of, shape_of

_MISCONVERTED = {bf16, FLOAT8}


@dataclass(frozen=True)
class FitInterpreter(ModulePass):
    name = "fit-interpreter"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for kernel in (x for x in op.walk() if isinstance(x, blockwise.KernelOp)):
            for inner in list(kernel.walk()):
                if isinstance(inner, scf.ForOp):
                    _as_while(inner)
                elif isinstance(inner, arith.CmpiOp | arith.CmpfOp):
                    _as_boolean(inner)
                elif isinstance(inner, blockwise.DotOp) and element_of(inner.lhs) == bf16:
                    inner.operands = [
                        *(_converted(x, f32, inner) for x in inner.operands[:2]),
                        *inner.operands[2:],
                    ]
                elif isinstance(inner, rock.ConvertOp) and _MISCONVERTED & {
                    *map(element_of, (inner.input, inner.result))
                }:
                    value = _converted(_converted(inner.input, f32, inner), element_of(inner.result), inner)
                    Rewriter.replace_op(inner, [], [value])


def _converted(value: SSAValue, element: Attribute, before: Operation) -> SSAValue:
    if element_of(value) == element:
        return value
    convert = rock.ConvertOp(value, TensorType(element, shape_of(value)) if shape_of(value) else element)
    if _MISCONVERTED & {element, element_of(value)}:
        convert.attributes[blockwise.IN_SOFTWARE] = UnitAttr()
    Rewriter.insert_op(convert, InsertPoint.before(before))
    return convert.result


def _as_boolean(comparison: Operation) -> None:
    """The wrong type shows only once the result is broadcast."""
    result = comparison.results[0]
    if not all(isinstance(use.operation, scf.IfOp | scf.ConditionOp) for use in result.uses):
        true, false = (arith.ConstantOp(BoolAttr.from_bool(value)) for value in (True, False))
        choice = arith.SelectOp(result, true, false)
        result.replace_uses_with_if(choice.result, lambda use: use.operation is not choice)
        Rewriter.insert_op([true, false, choice], InsertPoint.after(comparison))


def _as_while(loop: scf.ForOp) -> None:
    body = loop.body.detach_block(0)
    types = [argument.type for argument in body.args]
    test = Block(arg_types=types)
    test.add_ops([more := arith.CmpiOp(test.args[0], loop.ub, "slt"), scf.ConditionOp(more, *test.args)])
    assert body.last_op is not None
    following = arith.AddiOp(body.args[0], loop.step)
    Rewriter.replace_op(body.last_op, [following, scf.YieldOp(following, *body.last_op.operands)])
    replacement = scf.WhileOp([loop.lb, *loop.iter_args], types, Region(test), Region(body))
    Rewriter.replace_op(loop, replacement, replacement.results[1:])
