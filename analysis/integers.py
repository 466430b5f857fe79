"""Exact integer arithmetic in a normal form: a sum of products of atoms, with floor division and modulo.

The rules undo what reshapes do to an index, such as `x // 4 * 4 + x % 4 -> x`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping

from xdsl.ir import Attribute

from .expr import ONE, ZERO, Expr, Kind, const, node, range_of

Terms = Mapping[Expr, int]
"""The coefficient of each product. The constant is that of ONE."""


def terms_of(x: Expr) -> Terms:
    if x.is_const:
        return {ONE: x.data} if x.data else {}
    return dict(zip(x.args, x.data, strict=True)) if x.op == "sum" else {x: 1}


def static_factor(x: Expr) -> int:
    """The largest number that is known to divide x."""
    return math.gcd(*terms_of(x).values())


def from_terms(terms: Terms) -> Expr:
    terms = {term: count for term, count in terms.items() if count}
    if len(terms) > 1 and (rejoined := _rejoin_digits(terms)) is not None:
        return rejoined
    if terms.keys() <= {ONE}:
        return const(terms.get(ONE, 0))
    if list(terms.values()) == [1]:
        return next(iter(terms))
    args = sorted(terms, key=lambda term: (term is ONE, term.serial))
    ends = [sorted((terms[term] * term.lo, terms[term] * term.hi)) for term in args]
    lo, hi = (sum(side) for side in zip(*ends, strict=True))
    return node("sum", Kind.INT, args, tuple(terms[term] for term in args), lo, hi)


def _rejoin_digits(terms: Terms) -> Expr | None:
    """k * (x % m) + k * m * (x // m) is k * x, and likewise when the quotient is itself taken modulo n."""
    for term, count in terms.items():
        for digit in (factor for factor in _factors(term) if factor.op == "mod"):
            x, modulus = digit.args
            weight = scale(_product(other for other in _factors(term) if other is not digit), count)
            moduli = [f.args[1] for t in terms for f in _factors(t) if f.op == "mod" and f is not digit]
            for outer in (None, *moduli):
                quotient = floordiv(x, modulus) if outer is None else mod(floordiv(x, modulus), outer)
                upper = _multiplied(_multiplied(terms_of(weight), terms_of(modulus)), terms_of(quotient))
                if upper and term not in upper and all(terms.get(t) == c for t, c in upper.items()):
                    rest = from_terms({t: c for t, c in terms.items() if t is not term and t not in upper})
                    whole = x if outer is None else mod(x, multiply(modulus, outer))
                    return add(rest, multiply(weight, whole))
    return None


def _factors(term: Expr) -> tuple[Expr, ...]:
    return term.args if term.op == "product" else () if term is ONE else (term,)


def _product(factors: Iterable[Expr]) -> Expr:
    factors = sorted(factors, key=lambda factor: factor.serial)
    if len(factors) <= 1:
        return factors[0] if factors else ONE
    ends = [1]
    for factor in factors:
        ends = [end * side for end in (min(ends), max(ends)) for side in (factor.lo, factor.hi)]
    return node("product", Kind.INT, factors, None, min(ends), max(ends))


def add(*operands: Expr) -> Expr:
    terms: defaultdict[Expr, int] = defaultdict(int)
    for operand in operands:
        for term, count in terms_of(operand).items():
            terms[term] += count
    return from_terms(terms)


def scale(x: Expr, factor: int) -> Expr:
    return from_terms({term: count * factor for term, count in terms_of(x).items()})


def subtract(a: Expr, b: Expr) -> Expr:
    return add(a, scale(b, -1))


def multiply(a: Expr, b: Expr) -> Expr:
    left, right = terms_of(a), terms_of(b)
    if len(left) * len(right) > 16 and not (a.is_const or b.is_const):
        return _product([a, b])  # multiplying out repeated squares would never end
    return from_terms(_multiplied(left, right))


def _multiplied(left: Terms, right: Terms) -> Terms:
    terms: defaultdict[Expr, int] = defaultdict(int)
    for x, x_count in left.items():
        for y, y_count in right.items():
            factors = _factors(x) + _factors(y)
            terms[_product(factors if len(factors) <= 8 else (x, y))] += x_count * y_count
    return {term: count for term, count in terms.items() if count}


def split(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """(q, r) with x = q * divisor + r, where q takes every term that the divisor divides."""
    if len(terms_of(divisor)) != 1:
        # A sum such as `past + new`: try the multiple that its newest term suggests.
        if divisor is ZERO:
            return ZERO, x
        lead = max(terms_of(divisor).items(), key=lambda item: item[0].serial)
        quotient = split(x, from_terms(dict([lead])))[0]
        rest = subtract(x, multiply(quotient, divisor))
        return (quotient, rest) if len(terms_of(rest)) <= len(terms_of(x)) else (ZERO, x)
    ((unit, size),) = terms_of(divisor).items()
    quotient_terms: dict[Expr, int] = {}
    rest_terms: dict[Expr, int] = {}
    for term, count in terms_of(x).items():
        factors = list(_factors(term))
        divides = all(factors.count(factor) >= _factors(unit).count(factor) for factor in _factors(unit))
        if term is ONE and unit is ONE:
            quotient_terms[ONE], rest_terms[ONE] = divmod(count, size)
        elif divides and count % size == 0:
            for factor in _factors(unit):
                factors.remove(factor)
            quotient_terms[_product(factors)] = count // size
        else:
            rest_terms[term] = count
    return from_terms(quotient_terms), from_terms(rest_terms)


def _split_low_digits(x: Expr, divisor: Expr) -> tuple[Expr, int, Expr] | None:
    """(a, c, r) with x = a * c + r and 0 <= r < c, for some c > 1 that divides a constant divisor."""
    if divisor.is_const:
        factors = {math.gcd(count, divisor.data) for count in terms_of(x).values()}
        for factor in sorted(factors - {1, divisor.data}, reverse=True):
            high, low = split(x, const(factor))
            if high is not ZERO and low.within(0, factor - 1):
                return high, factor, low
    return None


def _divide(x: Expr, divisor: Expr) -> tuple[Expr, Expr]:
    """Floor quotient and remainder by a positive divisor."""
    if x.is_const and divisor.is_const:
        return const(x.data // divisor.data), const(x.data % divisor.data)
    whole, rest = split(x, divisor)
    if rest.lo >= 0 and least(subtract(divisor, rest)).lo > 0:
        return whole, rest
    if divisor.is_const and (step := rest.lo // divisor.data) == rest.hi // divisor.data:
        return add(whole, const(step)), add(rest, const(-step * divisor.data))
    if rest.lo < 0 <= x.lo:
        whole, rest = ZERO, x  # a dividend that cannot be negative needs no rounding code
    if digits := _split_low_digits(rest, divisor):
        high, factor, low = digits
        quotient, remainder = _divide(high, const(divisor.data // factor))
        return add(whole, quotient), add(scale(remainder, factor), low)
    if rest.op == "mod":
        multiple, uneven = split(rest.args[1], divisor)
        if uneven is ZERO and multiple.lo > 0:
            quotient, remainder = _divide(rest.args[0], divisor)
            return add(whole, mod(quotient, multiple)), remainder
    remainder = node("mod", Kind.INT, (rest, divisor), None, 0, divisor.hi - 1)
    if rest.op == "floordiv":
        return add(whole, floordiv(rest.args[0], multiply(rest.args[1], divisor))), remainder
    ends = [end // side for end in (rest.lo, rest.hi) for side in (max(divisor.lo, 1), divisor.hi)]
    return add(whole, node("floordiv", Kind.INT, (rest, divisor), None, min(ends), max(ends))), remainder


def floordiv(x: Expr, divisor: Expr) -> Expr:
    return _divide(x, divisor)[0]


def mod(x: Expr, divisor: Expr) -> Expr:
    return _divide(x, divisor)[1]


def extremum(op: str, a: Expr, b: Expr) -> Expr:
    """`min` or `max`."""
    a, b = sorted((a, b), key=lambda x: (x.is_const, x.serial))
    for winner, loser in ((a, b), (b, a)):
        lead = least(subtract(winner, loser) if op == "max" else subtract(loser, winner)).lo
        # On a tie a run-time value stays, so that a clip to a single value is still a clip.
        tied_with_data = winner.is_const and any(leaf.op == "tensor" for leaf in loser.leaves)
        if lead >= tied_with_data:
            return winner
    pick = max if op == "max" else min
    if b.is_const and a.op == op and a.args[1].is_const:
        return extremum(op, a.args[0], const(pick(a.args[1].data, b.data)))
    return node(op, Kind.INT, (a, b), None, pick(a.lo, b.lo), pick(a.hi, b.hi))


def wrap(x: Expr, type: Attribute) -> Expr:
    """What is left of x in an integer type."""
    lo, hi = range_of(type)
    if x.within(lo, hi):
        return x
    if x.is_const:
        return const((x.data - lo) % (hi - lo + 1) + lo)
    return node("wrap", Kind.INT, (x,), type, lo, hi)


def least(x: Expr) -> Expr:
    """A lower bound over all index variables, which may still hold run-time extents: `n - j` gives 1."""
    return _extreme(x, False)


def greatest(x: Expr) -> Expr:
    return _extreme(x, True)


def _extreme(x: Expr, upward: bool) -> Expr:
    if all(leaf.op != "variable" for leaf in x.leaves):
        return x
    if upward not in x.derived:
        x.derived[upward] = _find_extreme(x, upward)
    return x.derived[upward]


def _find_extreme(x: Expr, upward: bool) -> Expr:
    if x.op == "variable":
        return subtract(x.data, ONE) if upward else ZERO
    if x.op == "sum":
        return add(*(scale(_extreme(t, upward == (count > 0)), count) for t, count in terms_of(x).items()))
    if x.op == "product" and all(factor.lo >= 0 for factor in x.args):
        result = ONE
        for factor in x.args:
            result = multiply(result, _extreme(factor, upward))
        return result
    if x.op == "floordiv" and _extreme(x.args[1], upward) is x.args[1]:
        dividend, divisor = _extreme(x.args[0], upward), x.args[1]
        whole, rest = split(add(dividend, ONE), divisor)
        return subtract(whole, ONE) if rest is ZERO else floordiv(dividend, divisor)
    if x.op == "mod" and upward:
        return subtract(greatest(x.args[1]), ONE)
    if x.op in ("min", "max"):
        return extremum(x.op, *(_extreme(arg, upward) for arg in x.args))
    return const(x.hi if upward else x.lo)


def never_falls(x: Expr, along: Expr) -> bool:
    """Whether x is known not to decrease as the leaf `along` grows."""
    if x is along or not x.uses(along):
        return True
    if x.op == "sum":
        return all(not t.uses(along) or (c > 0 and never_falls(t, along)) for t, c in terms_of(x).items())
    if x.op == "floordiv":
        return not x.args[1].uses(along) and never_falls(x.args[0], along)
    return x.op in ("min", "max") and all(never_falls(arg, along) for arg in x.args)


def saturate(x: Expr, lo: int, hi: int) -> Expr:
    """x inside lo .. hi, and some value on the same side outside it.

    Run-time values that fill their whole type are clipped first, so that adding to them cannot overflow.
    """
    wide = from_terms({t: c for t, c in terms_of(x).items() if not scale(t, c).within(-(2**30), 2**30)})
    if wide is ZERO:
        return x
    rest = subtract(x, wide)
    sign = -1 if all(count < 0 for count in terms_of(wide).values()) else 1
    floor, ceiling = sorted((sign * (lo - rest.hi), sign * (hi - rest.lo)))
    clipped = extremum("min", extremum("max", scale(wide, sign), const(floor)), const(ceiling))
    return add(scale(clipped, sign), rest)


def divisors(number: int) -> list[int]:
    small = [n for n in range(1, math.isqrt(number) + 1) if number % n == 0]
    return sorted({*small, *(number // n for n in small)})
