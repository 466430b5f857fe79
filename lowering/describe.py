"""An attention problem in plain words."""

from __future__ import annotations

from ..analysis.algebra import conjuncts
from ..analysis.expr import ONE, TRUE, Expr
from ..analysis.integers import terms_of
from ..analysis.tracer import access_of
from ..dialects.rock_attention import UNBOUNDED
from ..dialects.types import element_of
from .problem import Problem

_INFIX = {
    **{"add": "+", "sub": "-", "mul": "*", "product": "*", "div": "/", "floordiv": "//", "mod": "%"},
    **{
        "le": "<=",
        "lt": "<",
        "eq": "==",
        "and": "and",
        "or": "or",
        "bitand": "&",
        "bitor": "|",
        "bitxor": "^",
    },
}
_LONGEST = 160


def describe_problem(problem: Problem) -> list[str]:
    """Its sizes and its named masks. Nothing in it depends on the names in the source."""
    groups, queries, keys = (
        x.data if x.is_const else "?" for x in (problem.groups, problem.queries, problem.length)
    )
    sizes = str(problem.head_size) + f" (values {problem.value_size})" * (
        problem.value_size != problem.head_size
    )
    heads = f"{groups} K/V head(s) x {problem.members} query head(s) each"
    shape = f"{queries} queries x {keys} keys, {heads}, head size {sizes}, {element_of(problem.k.value)}"
    return [shape, *named_masks(problem)]


def describe_cache(problem: Problem) -> list[str]:
    features = {
        "paged: K and V are read through a table": problem.is_paged,
        "ragged: each sequence has its own number of queries": problem.ragged is not None,
        "append: the new keys and values are written to the cache": problem.appended is not None,
    }
    return [text for text, is_there in features.items() if is_there]


def named_masks(problem: Problem) -> list[str]:
    masks, lines = problem.masks, []
    if masks.last is not None:
        if masks.window is None:
            lines.append("KV cache: keys 0..P")
        else:
            lines.append(f"sliding window: keys max(0, P-{masks.window})..P, {masks.window + 1} at most")
    diagonal = "i" if masks.offset is None else "i+F"
    if masks.local is not None:
        left, right = masks.local[0], 0 if masks.causal else masks.local[1]
        first = "0" if left == UNBOUNDED else f"{diagonal}-{left}"
        last = "" if right == UNBOUNDED else diagonal + f"+{right}" * (right > 0)
        count = "" if UNBOUNDED in (left, right) else f", {left + right + 1} at most"
        lines.append(
            f"{'causal' if masks.causal else 'local'} window: query i sees keys {first}..{last}{count}"
        )
    elif masks.causal:
        lines.append(f"causal: query i sees keys 0..{diagonal}")
    return lines


def formula(x: Expr, problem: Problem) -> str:
    """With i for the query, j for the key and s for the raw score. A tensor goes by its name."""
    names = {
        problem.query: "i",
        problem.key: "j",
        problem.group: "g",
        problem.member: "h",
        problem.score: "s",
    }

    extents = {problem.queries: "queries", problem.length: "keys"}

    def text(x: Expr, depth: int, nested: bool = True) -> str:
        if x.is_const:
            return f"{x.data:.6g}" if x.kind.is_float else str(x.data).lower()
        if not x.args:
            return names.get(x) or extents.get(x, "n")
        if x.op == "load":
            axes = ", ".join(name for axis, name in names.items() if x.uses(axis))
            return f"%{access_of(x).value.name_hint or 'tensor'}" + f"[{axes}]" * bool(axes)
        if depth > 6:
            return "..."
        if x.op in ("round", "float", "wrap"):
            return text(x.args[0], depth, nested)
        if x.op == "sum":
            terms = sorted(terms_of(x).items(), key=lambda item: item[1] < 0)
            words = " ".join(
                f"{'+-'[n < 0]} "
                + (str(abs(n)) if t is ONE else f"{abs(n)}*" * (abs(n) != 1) + text(t, depth + 1))
                for t, n in terms
            ).removeprefix("+ ")
        elif x.op in _INFIX:
            words = f" {_INFIX[x.op]} ".join(text(arg, depth + 1) for arg in x.args)
        else:
            return f"{x.op}({', '.join(text(arg, depth + 1, False) for arg in x.args)})"
        return f"({words})" if nested else words

    words = text(x, 0, False)
    return words if len(words) <= _LONGEST else f"{words[:_LONGEST]} ..."


def other_masks(problem: Problem) -> list[str]:
    masks = problem.masks
    lines = [
        f"{name} = {formula(x, problem)}"
        for name, x in (("P", masks.last), ("F", masks.offset))
        if x is not None
    ]
    lines += [f"keeps keys where {formula(part, problem)}" for part in conjuncts(masks.rest)]
    if problem.unfilled is not TRUE:
        lines.append(
            f"finite fill unless {formula(problem.unfilled, problem)}; its tiles are skipped"
            f" while every row's best score is above {problem.fill_ceiling:.4g}"
        )
    return lines
