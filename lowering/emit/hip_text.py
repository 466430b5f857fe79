"""C++ source: types, literals, safe names and blocks."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
from xdsl.dialects.builtin import AnyFloat, IndexType, IntegerType, bf16, f16, f32, f64, i1, i32
from xdsl.ir import Attribute, Operation

from ...dialects.constants import FLOAT8, numpy_dtype
from ...dialects.diagnostics import error_at
from .python_text import Lines, Names, comment_lines

_FLOATS: dict[Attribute, str] = {FLOAT8: "f8", f16: "f16", bf16: "bf16", f32: "f32", f64: "f64"}

_KEYWORDS = """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval constexpr constinit
    continue decltype default delete do double dynamic_cast else enum explicit export extern false float for
    friend goto if inline int long mutable namespace new noexcept not not_eq nullptr operator or or_eq
    private protected public register reinterpret_cast requires return short signed sizeof static
    static_assert static_cast struct switch template this thread_local throw true try typedef typeid
    typename typeof union unsigned using virtual void volatile wchar_t while xor xor_eq"""
_MACROS = """alloca assert errno i386 isascii issubnormal linux math_errhandling offsetof sched_priority
    stderr stdin stdout strdupa strndupa toascii unix va_arg va_copy va_end va_start"""
_OURS = """abs always arrive at await_inputs barrier bf16 ceil ceil_divide check_in claim_lds convert cos
    cumulative_sum dot erf error exp exp2 f16 f32 f64 f8 fast_tanh fetch find_on_device floor floor_divide
    fraction greatest i i16 i32 i64 i8 infinity j launch lds least load log log2 magnitude maximum maxnum
    meet minimum not_a_number only_if open_counter program_id read read_afresh reduce reduce_rows rsqrt share
    sin sqrt store stream tanh tile ui16 ui32 ui64 ui8 where workspace write_once"""


class CppNames(Names):
    """They are in lower case, where few macros are."""

    def __init__(self, reserved: Iterable[str] = ()):
        super().__init__([*f"{_KEYWORDS} {_MACROS} {_OURS}".split(), *reserved])

    def fresh(self, hint: str) -> str:
        return super().fresh(hint.lower())


class CppLines(Lines):
    @contextmanager
    def braced(self, header: str, end: str = "") -> Iterator[None]:
        self.add(f"{header} {{")
        self._indent += "  "
        yield
        self._indent = self._indent[:-2]
        self.add(f"}}{end}")

    def comment(self, text: str) -> None:
        """Any text. A backslash or a trigraph at its end would swallow the next line."""
        for line in comment_lines(text):
            self.add("//" + line[1:].replace("\\", "/").replace("??", "?.?"))


def cpp_type(type: Attribute, op: Operation) -> str:
    if type in _FLOATS:
        return _FLOATS[type]
    if isinstance(type, IndexType):
        return "i64"
    if isinstance(type, IntegerType) and type.bitwidth in (1, 8, 16, 32, 64):
        return "bool" if type == i1 else f"{'u' * (numpy_dtype(type).kind == 'u')}i{type.bitwidth}"
    raise error_at(op, f"{op.name}: HIP C++ has no type for {type}")


def literal(number: np.generic, type: Attribute, op: Operation) -> str:
    value, name = number.item(), cpp_type(type, op)
    if type == i1:
        return str(bool(value)).lower()
    if not isinstance(type, AnyFloat):
        text = f"{value + 1} - 1" if value in (-(2**31), -(2**63)) else f"{value}{'u' * (value >= 2**63)}"
        return text if type == i32 and " " not in text else f"{name}({text})"
    if not math.isfinite(value):
        text = "not_a_number()" if math.isnan(value) else f"{'-' * (value < 0)}infinity()"
    else:
        text = repr(value) if type == f64 else f"{np.float32(value)!s}f"
    return text if type == f32 or (type == f64 and math.isfinite(value)) else f"convert<{name}>({text})"


def string_literal(text: str) -> str:
    data = text.encode(errors="backslashreplace")
    return '"' + "".join(chr(c) if 32 <= c < 127 and c not in b'"\\?' else f"\\{c:03o}" for c in data) + '"'
