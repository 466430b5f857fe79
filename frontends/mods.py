"""Records what a `score_mod` or `mask_mod` computes, by calling it on stand-ins for scalar tensors.

That takes microseconds, so it is done at every call, and no record can go stale.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from numbers import Integral, Real
from typing import Any

import numpy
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
_SHIFTS = ("lshift", "rshift")
_OFFSETS = ("add", "sub", "minimum", "maximum", "getitem", *_COMPARISONS)
"""An integer in one of these may be a position that changes at each call, so it is passed at run time."""
_CASTS = {
    **dict.fromkeys(("float", "double", "half", "bfloat16"), torch.float32),
    **{"int": torch.int64, "long": torch.int64, "bool": torch.bool},
}
_PROMOTING = (
    *("add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor", *_SHIFTS, "minimum"),
    *("maximum", "where", "neg", "abs", "invert", "square", "sign", "floor", "ceil", "relu"),
)
_TYPES = {
    **dict.fromkeys((*_COMPARISONS, "true", "false", "bool"), torch.bool),
    **dict.fromkeys(("logical_and", "logical_or", "logical_xor", "logical_not"), torch.bool),
    **dict.fromkeys(("int", "integer"), torch.int64),
}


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

    def dtype(self, number: int) -> torch.dtype:
        """That of a value, for a mod that casts to it."""
        types, tensors = [torch.float32, *[torch.int64] * KEY], iter(self.tensors)
        for name, *numbers in map(str.split, self.steps[: max(number - KEY, 0)]):
            operands = [types[int(n)] for n in numbers]
            if name == "tensor":
                types.append(next(tensors).dtype)
            elif name in _PROMOTING:
                types.append(functools.reduce(torch.promote_types, operands))
            elif name in ("getitem", "masked_fill"):
                types.append(operands[0])
            else:
                types.append(_TYPES.get(name.partition(":")[0], torch.float32))
        return types[number]

    def _value(self, x: Any, is_offset: bool) -> Scalar:
        if isinstance(x, Scalar):
            return x
        if isinstance(x, torch.Tensor):
            self.tensors.append(x)
            return self.add("tensor")
        if isinstance(x, bool | numpy.bool_ | torch.SymBool):
            return self.add("true" if x else "false")
        if isinstance(x, Integral | torch.SymInt):
            number: Any = x if isinstance(x, torch.SymInt) else int(x)
            if is_offset and number != 0 and abs(number) < RUN_TIME_INTEGERS:
                self.integers.append(number)
                return self.add("integer")
            return self.add(f"int:{int(number)}")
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
        if name in ("to", "type", "type_as", "clone", "detach", "contiguous") or name in _CASTS:
            wanted = (getattr(t, "dtype", t) for t in (*operands[1:], *options.values(), _CASTS.get(name)))
            return self._cast(
                self._value(x, False), next((t for t in wanted if isinstance(t, torch.dtype)), None)
            )
        if name in ("new_ones", "new_zeros", "new_full", "ones_like", "zeros_like", "full_like"):
            fill = options.get("fill_value", operands[-1]) if "full" in name else 1 if "ones" in name else 0
            return self._cast(self._value(fill, False), options.get("dtype") or self._value(x, False).dtype)
        if name == "div" and options.get("rounding_mode") == "floor":
            return self.step("floordiv", *operands)
        if name == "where":
            named = [options[key] for key in ("condition", "input", "other") if key in options]
            return self.step(name, *operands, *named)
        if options and options != {"inplace": False}:
            raise TypeError(f"{name} takes no keyword arguments in a score_mod or mask_mod")
        return self.step(name, *operands)

    def _cast(self, x: Scalar, dtype: torch.dtype | None) -> Scalar:
        if dtype is None:
            return x
        if dtype in (torch.uint8, torch.int8, torch.int16):
            raise TypeError(f"a score_mod or mask_mod has wide integers only, and cannot cast to {dtype}")
        return self.step("bool" if dtype == torch.bool else "float" if dtype.is_floating_point else "int", x)


class Scalar:
    """Stands for a score, an index, or what is computed from them."""

    def __init__(self, record: Record, number: int):
        self.record, self.number, self.device = record, number, record.device

    @property
    def dtype(self) -> torch.dtype:
        return self.record.dtype(self.number)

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

    def __pos__(self) -> Scalar:
        return self

    def __float__(self) -> Any:
        raise TypeError(
            "the arguments of a score_mod or mask_mod are not Python numbers:"
            " use the functions of torch, and index only tensors with them"
        )

    __index__ = __float__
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


for _name in (*_ARITHMETIC, *_SHIFTS, *_COMPARISONS, "neg", "abs", "invert"):
    setattr(Scalar, f"__{_name}__", _operator(_name))
for _name in (*_ARITHMETIC, *_SHIFTS):
    setattr(Scalar, f"__r{_name}__", _operator(_name, reflected=True))
