"""From the passes named on a command line to pass objects."""

import dataclasses
import difflib
import re
from collections.abc import Collection, Sequence
from typing import get_args, get_type_hints

from xdsl.passes import ModulePass
from xdsl.utils.arg_spec import ArgSpec, parse_pipeline
from xdsl.utils.exceptions import ArgSpecParseError, DiagnosticException

_LONG_FLAG = re.compile(r"--?([a-z][\w-]+)(?:=(.*))?", re.DOTALL)
_BARE_EXPONENT = re.compile(r"(?<==)([-+]?\d+)(?=[eE][-+]?\d)")


def as_pipelines(arguments: Sequence[str], own_flags: Collection[str]) -> list[str]:
    """Rewrite each `--pass=options` as `--passes=pass{options}`.

    Left to argparse, a flag with an optional value would take the file name after it.
    As in MLIR's tools, a long flag may have one dash or two.
    """
    rewritten: list[str] = []
    for position, argument in enumerate(arguments):
        if argument == "--":
            return [*rewritten, *arguments[position:]]
        if flag := _LONG_FLAG.fullmatch(argument):
            name, options = flag[1], flag[2] or ""
            if f"--{name}" in own_flags:
                argument = f"--{argument.lstrip('-')}"
            else:
                argument = f"--passes={name}{{{options.strip().strip('{}')}}}"
        rewritten.append(argument)
    return rewritten


def all_passes() -> dict[str, type[ModulePass]]:
    """Imported on demand: a run with no pass needs none of the compiler."""
    from xdsl.transforms.canonicalize import CanonicalizePass
    from xdsl.transforms.common_subexpression_elimination import CommonSubexpressionElimination
    from xdsl.transforms.dead_code_elimination import DeadCodeElimination

    from ..lowering.pipeline import PASSES

    clean_ups = (CanonicalizePass, CommonSubexpressionElimination, DeadCodeElimination)
    return {clean_up.name: clean_up for clean_up in clean_ups} | PASSES


def build_passes(pipelines: Sequence[str], arch: str) -> list[ModulePass]:
    """The passes of pipelines in xDSL's syntax. `arch` is the default for a pass with that option."""
    return [_build_pass(spec, arch) for pipeline in pipelines for spec in _parse_specs(pipeline)]


def _parse_specs(pipeline: str) -> list[ArgSpec]:
    try:
        return list(parse_pipeline(_BARE_EXPONENT.sub(r"\1.", pipeline)))  # xDSL reads 1.e4, but not 1e4
    except ArgSpecParseError as error:
        raise DiagnosticException(f"bad pipeline '{pipeline}': {str(error).splitlines()[-1]}") from None


def _build_pass(spec: ArgSpec, arch: str) -> ModulePass:
    passes = all_passes()
    if spec.name not in passes:
        hint = "".join(
            f"; did you mean '{name}'?" for name in difflib.get_close_matches(spec.name, passes, 1)
        )
        raise DiagnosticException(f"unknown pass or option '{spec.name}'{hint}")
    pass_type = passes[spec.name]
    fields = [field.name for field in dataclasses.fields(pass_type)]
    options = dict(spec.normalize_parameter_names().parameters)
    hints = get_type_hints(pass_type)
    try:
        for key, values in options.items():
            if key not in fields:
                choices = ", ".join(fields).replace("_", "-") or "none"
                raise ValueError(f"unknown option '{key.replace('_', '-')}' (it has: {choices})")
            if float in (hints[key], *get_args(hints[key])):  # xDSL takes neither 1 nor -inf for a float
                options[key] = tuple(float(value) for value in values)
        if "arch" in fields:
            options.setdefault("arch", (arch,))
        return pass_type.from_spec(ArgSpec(spec.name, options))
    except ValueError as error:
        raise DiagnosticException(f"{spec.name}: {error}") from None
