"""What the command-line tools share."""

import os
import sys
from collections.abc import Callable
from pathlib import Path

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from ..dialects.diagnostics import CompileError
from ..dialects.parser import load, parse, read_stream
from ..runtime.files import write_atomically


def run_tool(main: Callable[[], int | None]) -> None:
    """Run `main` and exit with its status. A fault in the input is one line on stderr and status 1."""
    try:
        status = main()
        sys.stdout.flush()
    except BrokenPipeError:
        # The reader has left, as `head` does. Without this, Python's last flush would complain again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = 141
    except KeyboardInterrupt:
        status = 130
    except (DiagnosticException, OSError, MemoryError) as error:
        print(one_line(error), file=sys.stderr)
        status = 1
    sys.exit(status or 0)


def one_line(error: Exception) -> CompileError:
    """Any expected error in the form `place: error: cause`."""
    if isinstance(error, CompileError):
        return error
    tool = Path(sys.argv[0]).name
    if isinstance(error, OSError):
        return CompileError.at(str(error.filename or tool), error.strerror or str(error))
    return CompileError.at(tool, f"out of memory. {error}" if isinstance(error, MemoryError) else str(error))


def read_module(path: str) -> ModuleOp:
    """`-` is stdin."""
    return parse(read_stream(sys.stdin.buffer, "<stdin>"), "<stdin>") if path == "-" else load(path)


def write_output(path: str | os.PathLike[str], data: bytes) -> None:
    try:
        write_atomically(path, data)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise CompileError.at(os.fspath(path), f"cannot write the file: {error.strerror}") from None
