"""Finding the functions of a module."""

from xdsl.dialects.builtin import ModuleOp
from xdsl.dialects.func import FuncOp

from .diagnostics import error_at


def defined_functions(module: ModuleOp) -> list[FuncOp]:
    return [op for op in module.walk() if isinstance(op, FuncOp) and op.body.blocks]


def entry_function(module: ModuleOp) -> FuncOp:
    """The function that is run: the only one, or else the one called `main`."""
    functions = defined_functions(module)
    if not functions:
        raise error_at(module, "there is no function to run")
    if len(functions) > 1:
        named = [function for function in functions if function.sym_name.data == "main"]
        if not named:
            raise error_at(functions[1], "there are several functions: name the one to run @main")
        functions = named
    if len(functions[0].body.blocks) > 1:
        raise error_at(functions[0], "functions with more than one block are not supported")
    return functions[0]
