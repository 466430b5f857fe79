"""attn-gen: print a module that holds one rock.attention, from rocmlir-gen's attention flags."""

import argparse
import functools
import itertools
import sys
from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import ModuleOp
from xdsl.utils.exceptions import DiagnosticException

from ..dialects.diagnostics import CompileError
from ..dialects.parser import parse
from ..dialects.printer import to_text
from .arguments import ArgumentParser, integer_list, integer_type
from .common import run_tool, write_output

_FLOATS = ("f32", "f16", "bf16")
_CACHE_TYPES = {"f8": "f8E4M3FN", "i8": "i8"}
_SWAPPED = "(d0, d1, d2) -> (d0, d2, d1)"
_size = integer_type(1, 2**31 - 1)
_i32 = integer_type(-(2**31), 2**31 - 1)
_i32_list = integer_list(_i32)


def _boolean(text: str) -> bool:
    if text.lower() not in ("true", "false", "1", "0"):
        raise argparse.ArgumentTypeError(f"expected true or false, not '{text}'")
    return text.lower() in ("true", "1")


def _cap(text: str) -> float:
    try:
        if 1e-37 < float(text) < 1e38:
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a positive number that f32 can hold, not '{text}'")


# Counts that the verifier has a rule for are left to it, so that each rule is stated once.
_OPTIONS: dict[str, dict[str, Any]] = {
    "t": {"choices": (*_FLOATS, "i8"), "default": "f32", "help": "element type; with i8, V is f16"},
    "softmax_dtype": {"choices": _FLOATS, "default": "f32", "help": "recorded only: softmax runs in f32"},
    "g": {"type": _size, "default": 1, "help": "batch size"},
    "num_heads_q": {"type": _i32, "default": 1, "help": "query heads"},
    "num_heads_kv": {"type": _i32, "default": 1, "help": "key and value heads"},
    "seq_len_q": {"type": _size, "default": 128, "help": "queries"},
    "seq_len_k": {"type": _size, "default": 128, "help": "keys"},
    "head_dim_qk": {"type": _size, "default": 64, "help": "head size of Q and K"},
    "head_dim_v": {"type": _size, "help": "head size of V (default: that of Q and K)"},
    "current_seq_len": {"type": _i32_list, "metavar": "P,..", "help": "index of the last valid key"},
    "sliding_window_size": {"type": _i32, "metavar": "W", "help": "keep the keys P - W .. P"},
    "prefix_offset": {"type": _i32_list, "metavar": "F,..", "help": "row i sees the keys up to i + F"},
    "local_window": {"type": _i32_list, "metavar": "LEFT,RIGHT", "help": "a band per row; -1 is no limit"},
    "softcap": {"type": _cap, "metavar": "C", "help": "a score s becomes C * tanh(s / C)"},
    "page_size": {"type": _size, "metavar": "N", "help": "K and V are pages of N keys, with a page table"},
    "kv_dtype": {"choices": ("f8", "i8"), "help": "K and V are stored in 8 bits, with a scale per head"},
    "row_starts": {
        "type": _i32_list,
        "metavar": "T,..",
        "help": "where each sequence's packed queries start",
    },
    "split_kv": {"type": _i32, "default": 1, "help": "chunks of the keys, each with a result and an LSE"},
    "operation": {"choices": ("attention",), "help": "accepted for rocmlir-gen's sake"},
    "arch": {"help": "accepted for rocmlir-gen's sake; attn-opt chooses the target"},
    "o": {"metavar": "FILE", "help": "write here instead of printing"},
}
_SWITCHES = {
    "transQ": "Q is [head size, queries]",
    "transK": "K is [keys, head size]",
    "transV": "V is [head size, keys]",
    "transO": "the result is [head size, queries]",
    "with-attn-scale": "multiply the scores by an argument",
    "with-attn-bias": "add an argument to the scores",
    "transBias": "the bias is [keys, queries]",
    "causal": "row i sees the keys up to i",
    "append": "first write a new key and value for each query into K and V, ending at P",
    "return_lse": "return each row's log-sum-exp too",
}


def _parse_flags(arguments: Sequence[str]) -> argparse.Namespace:
    parser = ArgumentParser(
        "attn-gen",
        description="Print a module that holds one rock.attention.",
        epilog="Flags take one dash or two. A list holds one value per batch entry, or one for all.",
    )
    for name, settings in _OPTIONS.items():
        default = " (default: %(default)s)" if "default" in settings else ""
        parser.add_argument(f"-{name}", **settings | {"help": settings["help"] + default})
    for name, description in _SWITCHES.items():
        parser.add_argument(
            f"-{name}", type=_boolean, nargs="?", const=True, metavar="BOOL", help=description
        )

    # Each value is joined to its flag, or argparse would take a list such as -1,0 for another flag.
    words, remaining = [], iter(arguments)
    for word in remaining:
        if word.startswith("-"):
            name, equals, _ = word.lstrip("-").partition("=")
            if name not in (*_OPTIONS, *_SWITCHES, "h", "help"):
                parser.error(f"unknown flag {word}")
            word = "-h" if name == "help" else f"-{word.lstrip('-')}"
            if name in _OPTIONS and not equals and (value := next(remaining, None)) is not None:
                word = f"{word}={value}"
        words.append(word)
    return parser.parse_args(words)


class _Function:
    """The text of the function, gathered piece by piece. A value is a name and a type."""

    def __init__(self, flags: argparse.Namespace):
        self.flags = flags
        self.heads = max(1, flags.num_heads_q)
        self.groups = flags.g * self.heads
        self.kv_heads = max(1, flags.num_heads_kv)
        self.float_type = "f16" if flags.t == "i8" else flags.t
        self.arguments: list[str] = []
        self.lines: list[str] = []

    def argument(self, name: str, shape: Sequence[int], element: str) -> tuple[str, str]:
        self.arguments.append(f"%{name}: {_tensor(shape, element)}")
        return f"%{name}", _tensor(shape, element)

    def define(self, stem: str, text: str, type: str) -> tuple[str, str]:
        taken = {line.partition(" ")[0] for line in self.lines}
        name = next(x for n in itertools.count() if (x := stem + f"{n or ''}") not in taken)
        self.lines.append(f"{name} = {text}{type}")
        return name, type

    def view(self, source: tuple[str, str], map: str, shape: Sequence[int], element: str) -> tuple[str, str]:
        text = f"rock.view {source[0]} by affine_map<{map}> : {source[1]} to "
        return self.define(f"{source[0].partition('_view')[0]}_view", text, _tensor(shape, element))

    def tosa(
        self, op: str, operands: Sequence[tuple[str, str]], shape: Sequence[int], element: str
    ) -> tuple[str, str]:
        names, types = (", ".join(part) for part in zip(*operands, strict=True))
        return self.define(f"%{op}", f"tosa.{op} {names} : ({types}) -> ", _tensor(shape, element))

    def constant(self, name: str, values: list[int], element: str = "i32") -> tuple[str, str]:
        return self.define(f"%{name}", f"arith.constant dense<{values}> : ", _tensor([len(values)], element))

    def packed_rows(
        self, name: str, heads: int, width: int, transposed: bool, element: str
    ) -> tuple[str, str]:
        """An argument that has the rows of all sequences, as [sequences x heads, rows, width]."""
        batch, rows = self.flags.g, self.flags.seq_len_q
        source = self.argument(name, _matrices(heads, rows, width, transposed), element)
        if transposed:
            source = self.view(source, _SWAPPED, (heads, rows, width), element)
        shape = heads, batch * rows
        starts = self.view(self.row_starts, f"(d0, d1) -> (d1 floordiv {rows})", shape, "i32")
        own = self.view(self.constant("row", [*range(rows)]), f"(d0, d1) -> (d1 mod {rows})", shape, "i32")
        picked = self.tosa(
            "gather", [source, self.tosa("add", [starts, own], shape, "i32")], (*shape, width), element
        )
        map = f"(d0, d1, d2) -> (d0 mod {heads}, d0 floordiv {heads} * {rows} + d1, d2)"
        return self.view(picked, map, (batch * heads, rows, width), element)

    def rows(self, name: str, heads: int, width: int, transposed: bool, element: str) -> tuple[str, str]:
        """Q, or the new keys or values, as an operand."""
        if self.flags.row_starts:
            return self.packed_rows(name, heads, width, transposed, element)
        shape = _matrices(self.flags.g * heads, self.flags.seq_len_q, width, transposed)
        return _flagged(self.argument(name, shape, element), transposed)

    @functools.cached_property
    def row_starts(self) -> tuple[str, str]:
        flags, starts = self.flags, self.flags.row_starts
        if len(starts) != flags.g + 1:
            raise DiagnosticException(f"-row_starts needs {flags.g + 1} values, since -g is {flags.g}")
        if [0, *starts, flags.seq_len_q] != sorted([0, *starts, flags.seq_len_q]):
            raise DiagnosticException(
                f"-row_starts must ascend from 0 to at most -seq_len_q, {flags.seq_len_q}"
            )
        return self.constant("row_starts", starts)

    def caches(self, depth: int, columns: int) -> list[tuple[str, str]]:
        """K and V, as operands."""
        flags, heads, size = self.flags, self.kv_heads, self.flags.page_size
        if flags.kv_dtype and flags.t == "i8":
            raise DiagnosticException("-kv_dtype needs a float type for -t")
        stored = [_CACHE_TYPES.get(flags.kv_dtype, type) for type in (flags.t, self.float_type)]
        shapes = [(flags.g * heads, flags.seq_len_k, width) for width in (depth, columns)]
        keys_are_last = [not (flags.transK or size), bool(flags.transV and not size)]
        shapes = [_matrices(*shape, swap) for shape, swap in zip(shapes, keys_are_last, strict=True)]
        if size:
            pages = -(-flags.seq_len_k // size)
            pools = [
                self.argument(name, (flags.g * pages, size, heads, shape[2]), element)
                for name, shape, element in zip("kv", shapes, stored, strict=True)
            ]
            table = self.argument("page_table", (flags.g, pages), "i32")
            map = f"(d0, d1) -> (d1 floordiv {pages}, d1 mod {pages})"
            table = self.view(table, map, (heads, flags.g * pages), "i32")
            values = [self.paged(table, pages, *each) for each in zip(pools, shapes, stored, strict=True)]
        else:
            values = [self.argument(*each) for each in zip("kv", shapes, stored, strict=True)]
        if flags.kv_dtype:
            values = [self.dequantised(*each) for each in zip("kv", values, shapes, strict=True)]
        return [_flagged(values[0], not keys_are_last[0]), _flagged(values[1], keys_are_last[1])]

    def paged(
        self, table: tuple[str, str], pages: int, pool: tuple[str, str], shape: Sequence[int], element: str
    ) -> tuple[str, str]:
        heads, size, width = self.kv_heads, self.flags.page_size, shape[2]
        by_head = heads, self.flags.g * pages, size * width
        pool = self.view(
            pool, f"(d0, d1, d2) -> (d1, d2 floordiv {width}, d0, d2 mod {width})", by_head, element
        )
        page, slot = f"d0 floordiv {heads} * {pages} + d1 floordiv {size}", f"d1 mod {size} * {width} + d2"
        in_order = self.tosa("gather", [pool, table], by_head, element)
        return self.view(in_order, f"(d0, d1, d2) -> (d0 mod {heads}, {page}, {slot})", shape, element)

    def dequantised(self, name: str, cache: tuple[str, str], shape: Sequence[int]) -> tuple[str, str]:
        scale = self.argument(f"{name}_scale", [self.kv_heads], "f32")
        scale = self.view(scale, f"(d0, d1, d2) -> (d0 mod {self.kv_heads})", (shape[0], 1, 1), "f32")
        factors = [self.tosa("cast", [cache], shape, "f32"), scale, self.constant("shift", [0], "i8")]
        scaled = self.tosa("mul", factors, shape, "f32")
        return scaled if self.float_type == "f32" else self.tosa("cast", [scaled], shape, self.float_type)

    def serving_clauses(self, depth: int, columns: int) -> list[str]:
        clauses = [f"rowStarts = ({' : '.join(self.row_starts)})"] if self.flags.row_starts else []
        if self.flags.append:
            (k, k_type), (v, v_type) = (
                self.rows(name, self.kv_heads, width, False, element)
                for name, width, element in (
                    ("k_new", depth, self.flags.t),
                    ("v_new", columns, self.float_type),
                )
            )
            clauses.append(f"append = ({k}, {v} : {k_type}, {v_type})")
        return clauses

    def positions(self, flag: str, values: list[int]) -> str:
        """A constant per batch entry, seen through a view that shows the compiler that heads share it."""
        if len(values) not in (1, self.flags.g):
            raise DiagnosticException(f"-{flag} has {len(values)} values, but -g is {self.flags.g}")
        source = self.constant(flag, values)
        batch = f"d0 floordiv {self.heads}" if len(values) > 1 else "0"
        return " : ".join(self.view(source, f"(d0) -> ({batch})", [self.groups], "i32"))

    def mask_clauses(self) -> list[str]:
        flags, clauses = self.flags, []
        if flags.current_seq_len or flags.append or flags.sliding_window_size is not None:
            last = self.positions("current_seq_len", flags.current_seq_len or [flags.seq_len_k - 1])
            clauses.append(f"currentSeqLen = ({last})")
        if flags.sliding_window_size is not None:
            clauses.append(f"slidingWindowSize = {flags.sliding_window_size}")
        if flags.prefix_offset:
            clauses.append(f"prefixOffset = ({self.positions('prefix_offset', flags.prefix_offset)})")
        if flags.causal or flags.prefix_offset:
            clauses.append("causal")
        if flags.local_window:
            clauses.append(f"localWindow = {flags.local_window}")
        return clauses

    def score_inputs(self) -> list[tuple[str, tuple[str, str], str]]:
        """For each extra input, in order: the op that applies it, its value, and its element type."""
        flags, element, inputs = self.flags, self.float_type, []
        scores = (self.groups, flags.seq_len_q, flags.seq_len_k)
        if flags.t == "i8":
            for op, name, type in (("subf", "quant_bias", "i8"), ("mulf", "quant_scale", element)):
                single = self.argument(name, [1], type)
                inputs.append((op, self.view(single, "(d0, d1, d2) -> (0)", scores, type), type))
        if flags.with_attn_scale:
            inputs.append(("mulf", self.argument("scale", scores, element), element))
        if flags.with_attn_bias:
            bias = self.argument("bias", _matrices(*scores, flags.transBias), element)
            if flags.transBias:
                bias = self.view(bias, _SWAPPED, scores, element)
            inputs.append(("addf", bias, element))
        elif flags.transBias:
            raise DiagnosticException("-transBias needs -with-attn-bias")
        return inputs

    def score_clause(self) -> str:
        inputs, cap = self.score_inputs(), self.flags.softcap
        if not inputs and cap is None:
            return ""
        body: list[str] = []

        def emit(text: str) -> str:
            body.append(f"%t{len(body)} = {text}")
            return f"%t{len(body) - 1}"

        def as_f32(name: str, element: str) -> str:
            return name if element == "f32" else emit(f"rock.convert {name} : {element} to f32")

        product = "i32" if self.flags.t == "i8" else "f32"
        parameters, score = [f"%score: {product}"], as_f32("%score", product)
        for op, (name, _), element in inputs:
            parameters.append(f"{name.removesuffix('_view')}_element: {element}")
            score = emit(f"arith.{op} {score}, {as_f32(parameters[-1].partition(':')[0], element)} : f32")
        if cap is not None:
            limit = emit(f"arith.constant {cap:.9e} : f32")
            squashed = emit(f"math.tanh {emit(f'arith.divf {score}, {limit} : f32')} : f32")
            score = emit(f"arith.mulf {squashed}, {limit} : f32")
        names, types = (", ".join(value[part] for _, value, _ in inputs) for part in (0, 1))
        other_inputs = f"otherIns({names} : {types})" if inputs else ""
        block = "\n".join([f"^bb0({', '.join(parameters)}):", *body, f"rock.yield {score} : f32"])
        return f"qk = elementwise {other_inputs} {{\n{block}\n}}"

    def text(self) -> str:
        flags, queries, depth = self.flags, self.flags.seq_len_q, self.flags.head_dim_qk
        columns = flags.head_dim_v or depth
        result_groups = self.heads if flags.row_starts else self.groups * max(1, flags.split_kv)
        q, q_type = self.rows("q", self.heads, depth, flags.transQ, flags.t)
        (k, k_type), (v, v_type) = self.caches(depth, columns)
        clauses = [f"qk = {q} * {k} : {q_type}, {k_type}", *self.serving_clauses(depth, columns)]
        clauses += [*self.mask_clauses(), self.score_clause()]
        clauses.append(f"softmax(qk) * {v} : {v_type}")
        attributes = (
            f"numHeadsQ = {flags.num_heads_q} : i32, numHeadsKV = {flags.num_heads_kv} : i32, "
            f"splitKV = {flags.split_kv} : i32, softmaxType = {flags.softmax_dtype}"
        ) + (", oTransposed" if flags.transO else "")
        results = {"%out": _tensor(_matrices(result_groups, queries, columns, flags.transO), self.float_type)}
        if flags.return_lse:
            results["%lse"] = _tensor([result_groups, queries], "f32")
        names, types = ", ".join(results), ", ".join(results.values())
        return "\n".join(
            [
                f"func.func @attention({', '.join(self.arguments)}) -> ({types}) {{",
                *self.lines,
                f"{names} = rock.attention {{",
                *clauses,
                f"}} {{{attributes}}} -> {types}",
                f"return {names} : {types}",
                "}",
            ]
        )


def _tensor(shape: Sequence[int], element: str) -> str:
    return f"tensor<{''.join(f'{extent}x' for extent in shape)}{element}>"


def _flagged(value: tuple[str, str], transposed: bool) -> tuple[str, str]:
    return f"tr {value[0]}" if transposed else value[0], value[1]


def _matrices(groups: int, rows: int, columns: int, transposed: bool) -> tuple[int, int, int]:
    return (groups, columns, rows) if transposed else (groups, rows, columns)


def _build(flags: argparse.Namespace) -> ModuleOp:
    try:
        return parse(_Function(flags).text())
    except CompileError as error:  # Its place is in a text that the user never sees.
        raise DiagnosticException(str(error).partition(": error: ")[2]) from None


def generate(arguments: Sequence[str]) -> ModuleOp:
    """The module that these flags describe."""
    return _build(_parse_flags(arguments))


def run(arguments: Sequence[str]) -> None:
    flags = _parse_flags(arguments)
    text = to_text(_build(flags))
    if flags.o in (None, "-"):
        sys.stdout.write(text)
    else:
        write_output(flags.o, text.encode())


def main() -> None:
    run_tool(lambda: run(sys.argv[1:]))
