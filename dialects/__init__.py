"""Ops, types, syntax and verifiers."""

from functools import partial
from importlib import import_module

from xdsl.context import Context
from xdsl.ir import Dialect

# Dialect name -> (module, variable). A dialect is imported when a file first uses it.
_DIALECTS = {
    "builtin": ("xdsl.dialects.builtin", "Builtin"),
    "func": ("xdsl.dialects.func", "Func"),
    "arith": ("xdsl.dialects.arith", "Arith"),
    "math": ("xdsl.dialects.math", "Math"),
    "scf": ("xdsl.dialects.scf", "Scf"),
    "cf": ("xdsl.dialects.cf", "Cf"),
    "tensor": ("xdsl.dialects.tensor", "Tensor"),
    "tosa": (".tosa", "Tosa"),
    "migraphx": (".migraphx", "Migraphx"),
    "rock": (".rock", "Rock"),
    "blockwise": (".blockwise", "Blockwise"),
    "hopper": (".hopper", "Hopper"),
}


def context() -> Context:
    """A fresh context that knows every dialect of attnc."""
    ctx = Context()
    for name in _DIALECTS:
        ctx.register_dialect(name, partial(_import_dialect, name))
    return ctx


def _import_dialect(name: str) -> Dialect:
    module, variable = _DIALECTS[name]
    return getattr(import_module(module, __name__), variable)
