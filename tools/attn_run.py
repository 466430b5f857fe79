"""attn-run: compile a graph, run it, and check or time the result.

PyTorch takes seconds to import, so it is imported only once the flags and the graph have proved sound.
"""

import argparse
import sys
from collections.abc import Callable, Sequence

from xdsl.dialects.builtin import DYNAMIC_INDEX, IndexType, ModuleOp
from xdsl.dialects.func import FuncOp
from xdsl.utils.exceptions import DiagnosticException

from ..dialects import context
from ..dialects.functions import entry_function
from ..dialects.types import shape_of
from ..passes.migraphx_to_tosa import MigraphxToTosa
from ..reference.caches import written_arguments
from ..reference.interpreter import Evaluator
from ..reference.properties import with_dynamic
from ..reference.sampling import Graph
from .arguments import ArgumentParser, integer_list, integer_type
from .common import read_module, run_tool, write_output

_DEFAULT_SIZE = 77
"""For a `?`. It is odd, and longer than a small tile."""


def _sizes(text: str) -> tuple[str, list[int]]:
    argument, _, sizes = text.rpartition("=")
    return argument, integer_list(integer_type(0, 2**40))(sizes)


def _parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = ArgumentParser("attn-run", description="Compile a graph, run it, and check or time the result.")
    add = parser.add_argument
    add("input", help="an MLIR file, or - for stdin")
    add("--inputs", metavar="FILE", help="an .npz file with arg0, arg1, ... (default: draw them)")
    add("--output", metavar="FILE", help="write out0, out1, ... to this .npz file")
    add("--device", choices=("cpu", "cuda"), help="default: the GPU, if there is one")
    add("--verify", action="store_true", help="compare with the reference, and with any out0.. in --inputs")
    add("--benchmark", action="store_true", help="time the call")
    add("--tune", action="store_true", help="time other schedules, and keep the fastest for later runs")
    add("--seed", type=integer_type(0, 2**64 - 1), metavar="N", help="for drawn inputs (default: 0)")
    add(
        "--size",
        type=_sizes,
        action="append",
        default=[],
        metavar="[argN=]SIZES",
        help=f"to draw: every ? and index (default: {_DEFAULT_SIZE}), or one argument's, as arg1=4,128",
    )
    flags = parser.parse_args(arguments)
    if flags.inputs is not None and (flags.size or flags.seed is not None):
        parser.error("--seed and --size are for drawn inputs, so they cannot be combined with --inputs")
    return flags


def _sizes_of_arguments(function: FuncOp, sizes: dict[str, list[int]]) -> list[list[int]]:
    """A tensor's shape. An `index` counts as one `?`, and its size is its value."""
    declared = {
        f"arg{x.index}": (DYNAMIC_INDEX,) if isinstance(x.type, IndexType) else shape_of(x)
        for x in function.args
    }
    for name, given in sizes.items():
        if name and name not in declared:
            raise DiagnosticException(
                f"--size: there is no {name}; the function has {len(declared)} argument(s)"
            )
        needed = declared[name].count(DYNAMIC_INDEX) if name else 1
        if len(given) != needed:
            raise DiagnosticException(
                f"--size: {name or 'without argN= it'} takes {needed} size(s), not {len(given)}"
            )
    common = sizes.get("", [_DEFAULT_SIZE])
    return [with_dynamic(shape, sizes.get(name, common * len(shape))) for name, shape in declared.items()]


def _choose_device(asked: str | None) -> str:
    import torch

    if asked == "cuda" and not torch.cuda.is_available():
        raise DiagnosticException("--device cuda: PyTorch finds no GPU")
    return asked or ("cuda" if torch.cuda.is_available() else "cpu")


def _print_times(call: Callable[[], object], device: str) -> None:
    from ..runtime import timing

    if device == "cpu":
        print(f"time: {timing.wall_time(call) * 1e3:.1f} ms in the interpreter, which says nothing of a GPU")
    else:
        print(f"device time: {timing.device_time(call) * 1e6:.1f} us, replayed from a CUDA graph")
        print(f"host time: {timing.host_time(call) * 1e6:.1f} us per eager call")


def _run_module(module: ModuleOp, flags: argparse.Namespace) -> int:
    source = module.clone()
    MigraphxToTosa().apply(context(), source)
    function = entry_function(source)
    sizes = _sizes_of_arguments(function, dict(flags.size))

    import torch

    from .. import compile
    from ..reference.verification import verify
    from ..runtime import arrays, drawing

    device = _choose_device(flags.device)
    if flags.inputs is None:
        inputs, recorded = drawing.draw_arguments(function, sizes, flags.seed or 0, device), {}
    else:
        inputs, recorded = arrays.load_inputs(flags.inputs, function)
        inputs = [x if isinstance(x, int) else x.to(device) for x in inputs]
    compiled = compile(module)
    written = written_arguments(function) if flags.verify else ()
    before = [
        x.clone() if isinstance(x, torch.Tensor) and argument in written else x
        for x, argument in zip(inputs, function.args, strict=True)
    ]
    if flags.tune:
        if device != "cuda" or all(isinstance(x, int) for x in inputs):
            raise DiagnosticException(
                "--tune times kernels, so it needs a GPU and a graph that takes a tensor"
            )
        from ..runtime.tuner import tune

        tune(compiled, inputs, lambda line: print(line, flush=True))
    given, left = ([arrays.HostView(torch.as_tensor(x)) for x in each] for each in (before, inputs))
    try:
        returned = compiled(*inputs)
    except RuntimeError:
        if any(isinstance(x, int) for x in inputs):
            # PyTorch may have refused a size that an index gave. The reference can name the op.
            for _, sample in Graph(function, given).samples():
                sample.evaluate(Evaluator())
        raise
    results = [
        torch.as_tensor(result) for result in (returned if isinstance(returned, tuple) else [returned])
    ]

    print(f"device: {torch.cuda.get_device_name() if device == 'cuda' else 'cpu, in the Triton interpreter'}")
    print(f"kernels: {compiled.kernels}")
    for index, result in enumerate(results):
        print(f"out{index}: {list(result.shape)} {str(result.dtype).removeprefix('torch.')}")
    if flags.output is not None:
        write_output(flags.output, arrays.results_file(results))
    is_right = True
    if flags.verify:
        verdict = verify(source, given, [*map(arrays.HostView, results)], recorded, left=left)
        is_right = verdict.ok
        print(f"verify: {'PASSED' if is_right else 'FAILED'}", *str(verdict).splitlines(), sep="\n  ")
    if flags.benchmark:
        _print_times(lambda: compiled(*inputs), device)
    return 0 if is_right else 1


def run(arguments: Sequence[str]) -> int:
    flags = _parse_flags(arguments)
    module = read_module(flags.input)
    try:
        return _run_module(module, flags)
    except RuntimeError as error:
        # PyTorch reports a lack of memory, on either device, only by its message.
        if "out of memory" in str(error) or "can't allocate memory" in str(error):
            raise MemoryError("The graph's tensors do not fit on the device.") from error
        raise


def main() -> None:
    run_tool(lambda: run(sys.argv[1:]))
