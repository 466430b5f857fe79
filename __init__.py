"""An MLIR-style compiler that finds attention in a tensor graph and emits GPU kernels."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import passes
    from .dialects import context
    from .dialects.diagnostics import CompileError
    from .dialects.parser import load, parse
    from .dialects.printer import to_text
    from .frontends.attention import attention
    from .frontends.explain import explain
    from .frontends.merge import merge
    from .frontends.transformers import register_transformers
    from .runtime.compiled import compile

__all__ = [
    "CompileError",
    "attention",
    "compile",
    "context",
    "explain",
    "load",
    "merge",
    "parse",
    "passes",
    "register_transformers",
    "to_text",
]

_HOMES = {
    "CompileError": ".dialects.diagnostics",
    "attention": ".frontends.attention",
    "explain": ".frontends.explain",
    "compile": ".runtime.compiled",
    "context": ".dialects",
    "load": ".dialects.parser",
    "merge": ".frontends.merge",
    "register_transformers": ".frontends.transformers",
    "parse": ".dialects.parser",
    "to_text": ".dialects.printer",
}


def __getattr__(name: str) -> Any:
    """Names load at first use, so that only those that run tensors pay for importing torch."""
    if name == "passes":
        return importlib.import_module(".passes", __name__)
    if name not in _HOMES:
        raise AttributeError(f"module 'attnc' has no attribute '{name}'")
    if name in ("attention", "compile"):
        importlib.import_module(".runtime.triton_start", __name__).start_triton_if_gpu_is_in_use()
    globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
    return globals()[name]
