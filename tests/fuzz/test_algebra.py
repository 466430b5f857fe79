"""The expression algebra against plain Python integers, at every point of a small domain."""

import itertools
import operator
import os
from random import Random

import numpy as np
import pytest
from attnc.analysis import algebra
from attnc.analysis.expr import Kind, const, leaf, variable
from attnc.analysis.integers import greatest, least, never_falls, saturate
from attnc.analysis.key_bounds import key_range
from attnc.analysis.layout import reshape_index
from attnc.analysis.named_masks import name_masks

EXAMPLES = int(os.environ.get("ATTNC_FUZZ_EXPRESSIONS", 400))

INTEGER_OPS = [
    *((op, op) for op in (operator.add, operator.add, operator.sub, operator.sub, operator.mul)),
    (algebra.minimum, min),
    (algebra.maximum, max),
]
COMPARISONS = [(op, op) for op in (operator.le, operator.lt, operator.ge, operator.gt)]
COMPARISONS.append((algebra.equal, operator.eq))
CONNECTIVES = [(operator.and_, operator.and_), (operator.or_, operator.or_), (algebra.equal, operator.eq)]


class Domain:
    """A query i, a key j below a run-time length n, and a position p. Terms are (expression, values)."""

    def __init__(self, seed):
        self.random = Random(seed)
        self.n, self.p = leaf("symbol", Kind.INT, None, 1, 6), leaf("symbol", Kind.INT, None, -3, 8)
        self.i, self.j = variable(const(4)), variable(self.n)
        points = itertools.product(range(1, 7), (-3, 0, 2, 8), range(4), range(6))
        columns = zip(*(point for point in points if point[3] < point[0]), strict=True)
        self.leaves = dict(zip((self.n, self.p, self.i, self.j), map(list, columns), strict=True))
        self.size = len(self.leaves[self.n])

    def values(self, expression):
        arrays = {unknown: np.array(values, object) for unknown, values in self.leaves.items()}
        return np.broadcast_to(algebra.evaluate(expression, arrays), self.size)

    def constant(self, number):
        return const(number), [number] * self.size

    def combine(self, choices, *terms):
        symbolic, plain = self.random.choice(choices)
        return symbolic(*(term[0] for term in terms)), list(map(plain, *(term[1] for term in terms)))

    def integer(self, depth):
        draw = self.random.random()
        if depth == 0 or draw < 0.1:
            unknown = self.random.choice([*self.leaves, self.j, None, None])
            return (
                self.constant(self.random.randint(-4, 8))
                if unknown is None
                else (unknown, self.leaves[unknown])
            )
        if draw < 0.45:
            divisors = [self.constant(number) for number in (1, 2, 3, 4, 6)] + [(self.n, self.leaves[self.n])]
            ops = [(op, op) for op in (operator.floordiv, operator.mod, operator.mul)]
            return self.combine(ops, self.integer(depth - 1), self.random.choice(divisors))
        if draw < 0.52:
            terms = self.condition(depth - 1), self.integer(depth - 1), self.integer(depth - 1)
            return self.combine([(algebra.select, lambda test, a, b: a if test else b)], *terms)
        return self.combine(INTEGER_OPS, self.integer(depth - 1), self.integer(depth - 1))

    def condition(self, depth):
        draw = self.random.random()
        if depth == 0 or draw < 0.4:
            return self.combine(COMPARISONS, *(self.integer(self.random.randint(0, depth)) for _ in "ab"))
        if draw < 0.5:
            return self.combine([(operator.invert, operator.not_)], self.condition(depth - 1))
        return self.combine(
            CONNECTIVES[:1] + CONNECTIVES, self.condition(depth - 1), self.condition(depth - 1)
        )


def test_integers_keep_their_values_and_their_bounds():
    for seed in range(EXAMPLES):
        domain = Domain(seed)
        x, expected = domain.integer(4)
        assert domain.values(x).tolist() == expected, (seed, x)
        assert x.lo <= min(expected) and max(expected) <= x.hi, (seed, x)
        assert (domain.values(least(x)) <= expected).all(), (seed, x)
        assert (domain.values(greatest(x)) >= expected).all(), (seed, x)
        if never_falls(x, domain.j):
            assert (np.diff(expected)[np.diff(domain.leaves[domain.j]) > 0] >= 0).all(), (seed, x)


def test_conditions_survive_naming_and_range_analysis():
    for seed in range(EXAMPLES):
        domain = Domain(seed)
        (visible, expected), i, j = domain.condition(3), domain.i, domain.j
        keys = key_range(visible, j, domain.n)
        in_range = (keys.start <= j) & (j < keys.end) & keys.rest
        for form in (visible, name_masks(visible, i, j).predicate(i, j), in_range):
            assert domain.values(form).astype(bool).tolist() == expected, (seed, visible, form)


@pytest.mark.parametrize("factor", [1, -1, 3])
def test_saturation_keeps_a_value_inside_and_its_side_outside(factor):
    position, i = leaf("symbol", Kind.INT, None, -(2**63), 2**63 - 1), variable(const(9))
    saturated = saturate(position * factor + i - 4, 0, 100)
    assert saturated.within(-(2**31), 2**31 - 1)
    for p, row in itertools.product([-(2**63), *range(-110, 110), 2**63 - 1], (0, 8)):
        value = algebra.evaluate(saturated, {position: np.array([p], object), i: row})[0]
        assert np.clip(value, 0, 100) == min(max(p * factor + row - 4, 0), 100)


def test_indices_follow_reshapes_and_transposes():
    for seed in range(EXAMPLES // 2):
        random = Random(seed)

        def shape(random=random):
            extents = [1] * random.randint(1, 4)
            for prime in (2, 2, 2, 3, 3):
                extents[random.randrange(len(extents))] *= prime
            return extents

        start = shape()
        variables = index = tuple(variable(const(n)) for n in start)
        numbered = moved = np.arange(72).reshape(start)
        for _ in range(3):
            new = shape()
            index = reshape_index(index, tuple(map(const, moved.shape)), tuple(map(const, new)))
            order = random.sample(range(len(new)), len(new))
            index, moved = tuple(index[axis] for axis in order), moved.reshape(new).transpose(order)
        grid = dict(zip(variables, np.indices(start), strict=True))
        assert (moved[tuple(algebra.evaluate(x, grid) for x in index)] == numbered).all(), seed
