"""One-line errors that point into the user's file, and the verifier that raises them."""

from collections.abc import Iterable

from xdsl.ir import Block, Operation, SSAValue
from xdsl.traits import NoTerminator
from xdsl.utils.exceptions import DiagnosticException

from . import locations
from .upstream_checks import check_upstream_op

_MAX_CAUSE_LENGTH = 400


class CompileError(DiagnosticException):
    """A fault in the user's input. Its text is `file:line:col: error: cause`."""

    @classmethod
    def at(cls, place: str, cause: str) -> "CompileError":
        cause = " ".join(cause.split())
        if len(cause) > _MAX_CAUSE_LENGTH:  # it quotes a large literal
            half = _MAX_CAUSE_LENGTH // 2
            cause = f"{cause[:half]} ... {cause[-half:]}"
        return cls(f"{place}: error: {cause}")


def where(op: Operation) -> str:
    """The `file:line:col` of an op in the parsed text, or else of the nearest op around it."""
    current: Operation | None = op
    while current is not None:
        if place := locations.describe(locations.unpair(current.location)[0]):
            return place
        current = current.parent_op()
    return "<unknown>"


def origin(op: Operation) -> str | None:
    """Where the model's own source has the op, if the file said so with `loc(...)`."""
    written = locations.unpair(op.location)[1]
    return None if written is None else locations.describe(written)


def error_at(op: Operation, message: str) -> CompileError:
    source = origin(op)
    return CompileError.at(where(op), f"{message} (from {source})" if source else message)


def verify(module: Operation) -> None:
    """Check every op, and raise a CompileError at the first that is wrong."""
    _verify_op(module, set())


def _verify_op(op: Operation, visible: set[SSAValue]) -> None:
    for position, operand in enumerate(op.operands):
        if operand not in visible:
            raise error_at(op, f"{op.name}: operand {position} is not defined before this use")
    for region in op.regions:
        for block in region.blocks:
            _verify_block(op, block, visible)
        for block in region.blocks:
            visible.difference_update(_definitions(block))
    try:
        # `Operation.verify` prints the whole module when `verify_` fails, so that runs first.
        op.verify_()
        check_upstream_op(op)
        if op.successors or (op.parent is not None and op.next_op is None):
            op.verify(verify_nested_ops=False)
    except CompileError:
        raise
    except Exception as error:  # xDSL's verifiers also assert, and index out of range
        cause = str(error) if isinstance(error, DiagnosticException) else f"malformed op ({error!r})"
        raise error_at(op, cause if op.name in cause else f"{op.name}: {cause}") from error


def _verify_block(parent: Operation, block: Block, visible: set[SSAValue]) -> None:
    if block.first_op is None and not parent.has_trait(NoTerminator):
        raise error_at(parent, f"{parent.name}: a block is empty, but needs a terminator")
    visible.update(block.args)
    for op in block.ops:
        _verify_op(op, visible)
        visible.update(op.results)


def _definitions(block: Block) -> Iterable[SSAValue]:
    yield from block.args
    for op in block.ops:
        yield from op.results
