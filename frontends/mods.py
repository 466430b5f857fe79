"""Records what a `score_mod` or `mask_mod` computes, by calling it on stand-ins for scalar tensors.

That takes microseconds, so it is done at every call, and no record can go stale.
"""

from __future__ import annotations

from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import torch

SCORE, BATCH, HEAD, QUERY, KEY = range(5)
"""The numbers of the first values. Each step of a record makes the next one."""
RUN_TIME_INTEGERS = 2**29

_ALIASES = {
    **{"truediv": "div", "true_divide": "div", "divide": "div", "multiply": "mul", "subtract": "sub"},
    **{"floor_divide": "floordiv", "remainder": "mod", "negative": "neg", "absolute": "abs", "clip": "clamp"},
    **{"min": "minimum", "max": "maximum", "clamp_min": "maximum", "clamp_max": "minimum"},
    **{"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "bitwise_not": "invert"},
    **{"greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le", "not_equal": "ne"},
}
_COMPARISONS = ("lt", "le", "gt", "ge", "eq", "ne")
_ARITHMETIC = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and", "or", "xor")
_OFFSETS = ("add", "sub", "minimum", "maximum", "getitem", *_COMPARISONS)
"""An integer in one of these may be a position that changes at each call, so it is passed at run time."""
_CASTS = {"float": torch.float32, "double": torch.float32, "int": torch.int64, "long": torch.int64}


class Record:
    """Steps such as `add 3 4`, and the tensors and integers that they read at run time."""

    def __init__(self, device: torch.device):
        self.device = device
        self.steps: list[str] = []
        self.tensors: list[torch.Tensor] = []
        self.integers: list[Any] = []

    def add(self, text: str) -> Scalar:
        self.steps.append(text)
        return Scalar(self, KEY + len(self.steps))

    def step(self, name: str, *operands: Any) -> Scalar:
        numbers = [str(self._value(x, name in _OFFSETS).number) for x in operands]
        return self.add(" ".join([name, *numbers]))

    def _value(self, x: Any, is_offset: bool) -> Scalar:
        if isinstance(x, Scalar):
            return x
        if isinstance(x, torch.Tensor):
            self.tensors.append(x)
            return self.add("tensor")
        if isinstance(x, bool | torch.SymBool):
            return self.add("true" if x else "false")
        if isinstance(x, Integral | torch.SymInt):
            if is_offset and x != 0 and abs(x) < RUN_TIME_INTEGERS:
                self.integers.append(x if isinstance(x, torch.SymInt) else int(x))
                return self.add("integer")
            return self.add(f"int:{int(x)}")
        if isinstance(x, Real | torch.SymFloat):
            return self.add(f"float:{float(x)}")
        raise TypeError(f"a score_mod or mask_mod computes on numbers and tensors, not on {type(x).__name__}")

    def function(self, name: str, operands: tuple[Any, ...], options: dict[str, Any]) -> Scalar:
        """A function of torch, or a method of tensors."""
        name = name.strip("_") if name.startswith("__") else name
        name, x = _ALIASES.get(name, name), operands[0] if operands else None
        if name == "getitem":
            return self.step(name, x, *(operands[1] if isinstance(operands[1], tuple) else operands[1:]))
        if name == "clamp":
            low, high = [*operands[1:], None, None][:2]
            low, high = options.get("min", low), options.get("max", high)
            x = x if low is None else self.step("maximum", x, low)
            return self._value(x, False) if high is None else self.step("minimum", x, high)
        if name in ("to", "type", "bool") or name in _CASTS:
            types = [
                t for t in (*operands, options.get("dtype"), _CASTS.get(name)) if isinstance(t, torch.dtype)
            ]
            return self._cast(self._value(x, False), torch.bool if name == "bool" else (*types, None)[0])
        if name in ("new_ones", "new_zeros", "new_full", "ones_like", "zeros_like", "full_like"):
            fill = options.get("fill_value", operands[-1]) if "full" in name else 1 if "ones" in name else 0
            return self._cast(self.step("like", x, fill), options.get("dtype"))
        if name == "div" and options.get("rounding_mode") == "floor":
            return self.step("floordiv", *operands)
        if options:
            raise TypeError(f"{name} takes no keyword arguments in a score_mod or mask_mod")
        return self.step(name, *operands)

    def _cast(self, x: Scalar, dtype: torch.dtype | None) -> Scalar:
        if dtype is None:
            return x
        return self.step("bool" if dtype == torch.bool else "float" if dtype.is_floating_point else "int", x)


class Scalar:
    """Stands for a score, an index, or what is computed from them."""

    dtype = torch.float32

    def __init__(self, record: Record, number: int):
        self.record, self.number, self.device = record, number, record.device

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Scalar:
        kwargs = kwargs or {}
        found = (y for x in (*args, *kwargs.values()) for y in (x if isinstance(x, tuple | list) else (x,)))
        record = next(x.record for x in found if isinstance(x, Scalar))
        return record.function(function.__name__.removeprefix("special_"), args, kwargs)

    def __getattr__(self, name: str) -> Callable[..., Scalar]:
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda *operands, **options: self.record.function(name, (self, *operands), options)

    def where(self, condition: Any, other: Any) -> Scalar:
        return self.record.step("where", condition, self, other)

    def __getitem__(self, index: Any) -> Scalar:
        return self.record.function("getitem", (self, index), {})

    def __bool__(self) -> bool:
        raise TypeError("a score_mod or mask_mod cannot branch on its arguments: use torch.where, &, | and ~")

    __iter__ = None  # or Python would iterate by indexing, without end


def stand_ins(q: torch.Tensor) -> tuple[Any, ...]:
    """The arguments of a `score_mod`, on a new record."""
    record = Record(q.device)
    return tuple(Scalar(record, number) for number in range(KEY + 1))


def _operator(name: str, reflected: bool = False) -> Callable[..., Scalar]:
    name = _ALIASES.get(name, name)
    if reflected:
        return lambda self, other: self.record.step(name, other, self)
    return lambda self, *others: self.record.step(name, self, *others)


for _name in (*_ARITHMETIC, *_COMPARISONS, "neg", "abs", "invert"):
    setattr(Scalar, f"__{_name}__", _operator(_name))
for _name in _ARITHMETIC:
    setattr(Scalar, f"__r{_name}__", _operator(_name, reflected=True))
