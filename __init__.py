"""An MLIR-style compiler that finds attention in a tensor graph and emits GPU kernels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import passes
    from .dialects import context
    from .dialects.diagnostics import CompileError
    from .dialects.parser import load, parse
    from .dialects.printer import to_text
    from .runtime.compiled import compile

__all__ = ["CompileError", "compile", "context", "load", "parse", "passes", "to_text"]

_HOMES = {
    "CompileError": ".dialects.diagnostics",
    "compile": ".runtime.compiled",
    "context": ".dialects",
    "load": ".dialects.parser",
    "parse": ".dialects.parser",
    "to_text": ".dialects.printer",
}


def __getattr__(name: str) -> Any:
    """Names load at first use, so that only `compile` pays for importing torch."""
    if name == "passes":
        return importlib.import_module(".passes", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'attnc' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name], __name__), name)
