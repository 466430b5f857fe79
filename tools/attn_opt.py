"""attn-opt: read MLIR, run passes, and print IR, a kernel's source or a report."""

import argparse
import re
import sys
import time
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from itertools import takewhile
from typing import IO, TYPE_CHECKING, Any, NoReturn

from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass, PassPipeline
from xdsl.utils.exceptions import DiagnosticException
from xdsl.xdsl_opt_main import xDSLOptMain

from ..dialects import context
from ..dialects.diagnostics import verify
from ..dialects.parser import parse, read_file, read_stream
from ..dialects.printer import to_text
from .common import one_line, run_tool, write_output
from .pass_flags import all_passes, as_pipelines, build_passes

if TYPE_CHECKING:
    from ..lowering.targets import Target

_SEPARATOR = "// -----"
_SEPARATOR_LINE = re.compile(rf"^[ \t]*{_SEPARATOR}[ \t\r]*$", re.MULTILINE)
_ONLY_COMMENTS = re.compile(r"(?:\s++|//[^\n]*+)*+")

_DEFAULT_ARCH = "sm_90"
_VALUE_OPTIONS: dict[tuple[str, ...], dict[str, Any]] = {
    ("-o", "--output-file"): {"metavar": "FILE", "help": "write here, and only if all went well"},
    ("-t", "--target"): {
        "default": "mlir",
        "choices": ("mlir", "triton", "hip"),
        "help": "what to print; triton and hip first run the rest of the pipeline",
    },
    ("--arch",): {"default": _DEFAULT_ARCH, "help": "the processor to compile for (default: %(default)s)"},
    ("-p", "--passes"): {"action": "append", "default": [], "help": "passes as 'first{option=value},second'"},
}
_SWITCHES = {
    ("--explain",): "print only a report: what is fused, what is not, and why",
    ("--split-input-file",): f"treat each part between '{_SEPARATOR}' lines on its own",
    ("--verify-diagnostics", "--parsing-diagnostics"): "print each part's error to stdout, and go on",
    ("--print-op-generic", "--mlir-print-op-generic"): "print ops in the generic form",
    ("--print-debuginfo", "--mlir-print-debuginfo"): "print locations",
    ("--print-between-passes", "--mlir-print-ir-after-all"): "print the IR after each pass, to stderr",
    ("--time-passes", "--mlir-timing"): "print each pass's time, to stderr",
}
_OWN_FLAGS = {"--help", "--version", *(flag for flags in (*_VALUE_OPTIONS, *_SWITCHES) for flag in flags)}


class AttnOpt(xDSLOptMain):
    def __init__(self, arguments: Sequence[str]) -> None:
        self._arguments = as_pipelines(arguments, _OWN_FLAGS)
        self._pass_start = 0.0
        self._explain_options: dict[str, float] = {}
        super().__init__("Find attention in a tensor graph, and compile it.", self._arguments)

    def register_all_dialects(self) -> None:
        self.ctx = context()

    def register_all_frontends(self) -> None:
        """Every input is MLIR text, whatever its file is called."""

    def register_all_passes(self) -> None:
        """Passes are imported only once one is named."""

    def register_all_targets(self) -> None:
        self.available_targets = {
            "mlir": self._print_mlir,
            "triton": self._print_triton,
            "hip": self._print_hip,
        }

    def register_all_arguments(self, arg_parser: argparse.ArgumentParser) -> None:
        def fail(message: str) -> NoReturn:
            raise DiagnosticException(message)

        arg_parser.error = fail
        arg_parser.add_argument("input_file", nargs="?", default="-", help="an MLIR file (default: stdin)")
        for flags, settings in _VALUE_OPTIONS.items():
            arg_parser.add_argument(*flags, **settings)
        for flags, description in _SWITCHES.items():
            arg_parser.add_argument(*flags, action="store_true", help=description)
        arg_parser.add_argument("--version", action="version", version=f"attn-opt {version('attnc')}")
        # xDSL reads these, but they would get round our parser and verifier.
        arg_parser.set_defaults(
            frontend=None, allow_unregistered_dialect=False, disable_verify=False, syntax_highlight=False
        )
        if {"-h", "--help"} & set(self._arguments):
            flags = ", ".join(f"--{name}" for name in all_passes())
            arg_parser.epilog = f'Passes run in the order given, as --pass or --pass="option=value": {flags}'

    def setup_pipeline(self) -> None:
        if self.args.explain and self.args.target != "mlir":
            raise DiagnosticException("--explain prints only its report, so it cannot be used with -t")
        if self.args.arch != _DEFAULT_ARCH:  # refuse a misspelt one even where no pass needs it
            self._target()
        passes = build_passes(self.args.passes, self.args.arch)
        if self.args.explain:
            passes = self._before_fusion(passes)
        self.pipeline = PassPipeline(tuple(passes), self._between_passes)

    def _before_fusion(self, passes: list[ModulePass]) -> list[ModulePass]:
        """The report is made from the unfused graph, under the options that were given for fusing it."""
        earlier = list(takewhile(lambda step: step.name != "tosa-to-rock", passes))
        if len(earlier) < len(passes):
            threshold = getattr(passes[len(earlier)], "mask_threshold", None)
            self._explain_options = {} if threshold is None else {"mask_threshold": threshold}
        return earlier

    def _between_passes(
        self, finished: ModulePass | None, module: ModuleOp, _next: ModulePass | None
    ) -> None:
        if finished is not None:
            if self.args.time_passes:
                print(f"// {finished.name}: {time.perf_counter() - self._pass_start:.3f} s", file=sys.stderr)
            if self.args.print_between_passes:
                print(f"// IR after {finished.name}", file=sys.stderr)
                self._print_mlir(module, sys.stderr)
            verify(module)
        self._pass_start = time.perf_counter()

    def run(self) -> None:
        if self.args.input_file == "-":
            name, text = "<stdin>", read_stream(sys.stdin.buffer, "<stdin>")
        else:
            name, text = self.args.input_file, read_file(self.args.input_file)
        to_stdout = self.args.output_file in (None, "-")
        outputs: list[str] = []
        failed = False
        for part, first_line in _split(text) if self.args.split_input_file else [(text, 1)]:
            try:
                outputs.append(self._process(parse(part, name, first_line)))
            except DiagnosticException as error:
                if not self.args.verify_diagnostics:
                    raise
                failed = True
                outputs.append(f"{one_line(error)}\n")
        data = f"{_SEPARATOR}\n".join(outputs).encode(errors="backslashreplace")
        if to_stdout or failed:
            sys.stdout.buffer.write(data)
        else:
            write_output(self.args.output_file, data)

    def _process(self, module: ModuleOp) -> str:
        self.apply_passes(module)
        if not self.args.explain:
            return self.output_resulting_program(module)
        from ..lowering.explain import explain

        return explain(module, self._target(), **self._explain_options).rstrip("\n") + "\n"

    def _print_mlir(self, module: ModuleOp, output: IO[str]) -> None:
        output.write(to_text(module, self.args.print_op_generic, self.args.print_debuginfo))

    def _print_triton(self, module: ModuleOp, output: IO[str]) -> None:
        from ..lowering.pipeline import emit_triton

        output.write(emit_triton(module, self._target()))

    def _print_hip(self, module: ModuleOp, output: IO[str]) -> None:
        from ..lowering.pipeline import emit_hip

        output.write(emit_hip(module, self._target()))

    def _target(self) -> "Target":
        from ..lowering.targets import TARGETS

        if self.args.arch not in TARGETS:
            raise DiagnosticException(f"unknown --arch '{self.args.arch}' (choose from {', '.join(TARGETS)})")
        return TARGETS[self.args.arch]


def _split(text: str) -> Iterator[tuple[str, int]]:
    """Each part that holds more than comments, and the number of its first line."""
    line = 1
    for part in _SEPARATOR_LINE.split(text):
        if not _ONLY_COMMENTS.fullmatch(part):
            yield part, line
        line += part.count("\n")


def main() -> None:
    run_tool(lambda: AttnOpt(sys.argv[1:]).run())
