"""Reads the conditions off a mask function of transformers, by calling it on terms that spell what it does.

Dynamo can follow that, whereas it cannot look into a closure.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from torch.overrides import TorchFunctionMode

ALWAYS, CAUSAL, WINDOW, BAND = "(q >= 0)", "(k <= q)", "(k > (q - n))", "(abs((q - k)) <= n)"
CHUNKS, DOCUMENTS = "(((k - t[b]) // n) == ((q - t[b]) // n))", "(t[b, q] == t[b, k])"


class _Term:
    """In the text, `n` stands for a number and `t` for a tensor. They are the operands, in order."""

    device = None

    def __init__(self, text: str, operands: tuple[Any, ...] = ()):
        self.text, self.operands = text, operands

    def _with(self, operator: str, other: Any) -> _Term:
        if not isinstance(other, _Term):
            other = (
                _Term("?") if not isinstance(other, int) else _Term("n", (other,)) if other else _Term("0")
            )
        return _Term(f"({self.text} {operator} {other.text})", self.operands + other.operands)

    def __sub__(self, other: Any) -> _Term:
        return self._with("-", other)

    def __floordiv__(self, other: Any) -> _Term:
        return self._with("//", other)

    def __le__(self, other: Any) -> _Term:
        return self._with("<=", other)

    def __gt__(self, other: Any) -> _Term:
        return self._with(">", other)

    def __ge__(self, other: Any) -> _Term:
        return self._with(">=", other)

    def __eq__(self, other: Any) -> Any:
        return self._with("==", other)

    def __or__(self, other: Any) -> _Term:
        return _Term("?")

    def __and__(self, other: _Term) -> _Term:
        return _All(self.conjuncts() + other.conjuncts())

    def __abs__(self) -> _Term:
        return _Term(f"abs({self.text})", self.operands)

    def conjuncts(self) -> list[_Term]:
        return [self]

    def new_ones(self, *_: Any, **__: Any) -> _Term:
        return _All([])

    def new_zeros(self, *_: Any, **__: Any) -> _Term:
        return _Term("?")

    def to(self, device: None) -> _Term:
        return self


class _All(_Term):
    def __init__(self, terms: list[_Term]):
        super().__init__("?")
        self.terms = terms

    def conjuncts(self) -> list[_Term]:
        return self.terms


class _Indexing(TorchFunctionMode):
    """Lets terms index tensors. A `__torch_function__` of their own would be missed by Dynamo."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> _Term:
        index = args[-1] if isinstance(args[-1], tuple) else (args[-1],)
        if func.__name__ != "__getitem__" or not all(isinstance(x, _Term) for x in index):
            return _Term("?")
        return _Term(f"t[{', '.join([x.text for x in index])}]", (args[0],))


def conditions_of(mask_function: Callable[..., Any]) -> dict[str, tuple[Any, ...]] | None:
    """The operands of each condition that a key must meet. None if one is not among those named above."""
    try:
        with _Indexing():
            terms = mask_function(_Term("b"), _Term("h"), _Term("q"), _Term("k")).conjuncts()
    except (TypeError, AttributeError, IndexError):
        return None
    is_packed = any(term.text == DOCUMENTS for term in terms)
    found: dict[str, tuple[Any, ...]] = {}
    for term in terms:
        text = term.text
        if is_packed and text != DOCUMENTS:
            # These are positions within a document, which are as far apart as the tokens.
            text = text.replace("t[b, q]", "q").replace("t[b, k]", "k")
        if text in found or text not in (ALWAYS, CAUSAL, WINDOW, BAND, DOCUMENTS if is_packed else CHUNKS):
            return None
        found[text] = term.operands
    return found
