"""attn-build: compile a graph to a GPU binary and a description of its launch. It needs no GPU."""

import argparse
import importlib.util
import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from xdsl.utils.exceptions import DiagnosticException

from ..lowering.targets import TARGETS
from .arguments import ArgumentParser
from .common import read_module, run_tool, write_output


def _parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = ArgumentParser("attn-build", description="Compile a graph to a GPU binary, with no GPU.")
    gpus = [name for name, target in TARGETS.items() if not target.interpreted]
    add = parser.add_argument
    add("input", help="an MLIR file, or - for stdin")
    add("--arch", required=True, choices=gpus, help="the GPU to compile for")
    add("-o", "--output", required=True, metavar="FILE", help="a .hsaco or .cubin; FILE.json describes it")
    flags = parser.parse_args(arguments)
    if Path(flags.output).suffix != (suffix := f".{TARGETS[flags.arch].binary_format}"):
        parser.error(f"-o: the name of a binary for {flags.arch} must end in {suffix}")
    return flags


def run(arguments: Sequence[str]) -> None:
    flags = _parse_flags(arguments)
    module = read_module(flags.input)
    if importlib.util.find_spec("triton") is None:
        raise DiagnosticException("building a kernel needs Triton: pip install triton")

    os.environ.pop("TRITON_INTERPRET", None)  # the interpreter makes no binary
    from ..runtime.ahead_of_time import build

    built = build(module, TARGETS[flags.arch])
    # The description goes first: its hash shows if the binary then could not be replaced.
    write_output(f"{flags.output}.json", f"{json.dumps(built.description, indent=2)}\n".encode())
    write_output(flags.output, built.binary)


def main() -> None:
    run_tool(lambda: run(sys.argv[1:]))
