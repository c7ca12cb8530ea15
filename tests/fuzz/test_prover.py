"""The index prover and its users, against brute force on small ranges.

An expression is drawn as a tree and evaluated by Python's own integers, so the answer never
passes through `Expr`. Sizes start at 0.
"""

import itertools
import math
import operator
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from actc.dialects.index_map import NEVER, IndexMap, Progression, are_disjoint
from actc.dialects.ranges import SIZES, Ranges, divide
from actc.dialects.symbolic import Axis, Call, axes, expr, linearize, operand, read_symbol, symbol

SIZE_VALUES = [{"m": m, "n": n} for m in (0, 1, 2, 3) for n in (0, 1, 2, 5)]
OPERAND_VALUES = (-7, 0, 9)
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
CALLS = {"floordiv": lambda a, b: a // b if b > 0 else 0, "min": min, "max": max}

m, n, v0 = symbol("m"), symbol("n"), operand(0)
i0, i1, i2 = axes(3)


def value_of(tree, point):
    if isinstance(tree, tuple):
        return (ARITHMETIC | CALLS)[tree[0]](value_of(tree[1], point), value_of(tree[2], point))
    return point[tree] if isinstance(tree, str) else tree


def is_defined(point, *trees):
    """Whether every divisor is positive. Elsewhere there are no elements, and any form will do."""
    calls = [tree for tree in trees if isinstance(tree, tuple)]
    return all(
        is_defined(point, left, right) and (kind != "floordiv" or value_of(right, point) > 0)
        for kind, left, right in calls
    )


def build(tree, call=Call.of):
    if not isinstance(tree, tuple):
        return symbol(read_symbol(tree)) if isinstance(tree, str) else expr(tree)
    kind, left, right = tree[0], build(tree[1], call), build(tree[2], call)
    return ARITHMETIC[kind](left, right) if kind in ARITHMETIC else call(kind, left, right)


def indices(shape, sizes):
    return itertools.product(*(range(value_of(size, sizes)) for size in shape))


def at(index, sizes):
    return sizes | {f"i{axis}": position for axis, position in enumerate(index)}


def points(shape, *trees):
    """Every point of a domain, at each value of the sizes and of the operand."""
    operands = OPERAND_VALUES if "v0" in str(trees) else (0,)
    return [
        at(index, sizes) | {"v0": chosen}
        for sizes in SIZE_VALUES
        for index in indices(shape, sizes)
        for chosen in operands
    ]


def built(shape):
    return tuple(map(build, shape))


def image(index_map, point):
    """Where a map sends a point, or None if a condition fails there."""
    if all(condition.evaluate(point) >= 0 for condition in index_map.conditions):
        return tuple(result.evaluate(point) for result in index_map.results)
    return None


PLAIN_SIZES = [1, 2, 3, 4, "m", "n"]
EXTENTS = [
    *PLAIN_SIZES,
    0,
    ("+", "n", 1),
    ("*", 2, "m"),
    ("*", "m", "n"),
    ("floordiv", "n", 2),
    ("floordiv", ("+", "n", 2), 3),
    ("min", "m", "n"),
    ("max", ("-", "n", 2), 0),
]
SIGNED_EXTENTS = [("-", "n", 1), ("-", "n", "m"), ("-", 3, "m")]
"""A loop whose extent is negative has no steps."""
INNER_EXTENTS = ["i0", ("+", "i0", 1), ("-", "n", "i0"), ("min", 2, ("-", "n", ("*", 2, "i0")))]
"""Triangles, and the last of several tiles."""
DIVISORS = [*EXTENTS, 2, 3, 6, ("*", 2, "n"), ("-", "n", 1), ("+", "m", "n")]

extents = st.sampled_from(PLAIN_SIZES) | st.sampled_from(EXTENTS)
divisors = st.sampled_from(DIVISORS)
shapes = st.lists(extents, max_size=3).map(tuple)
domains = st.tuples(*[extents | st.sampled_from(EXTENTS + SIGNED_EXTENTS)] * 2)


def trees(*names):
    def grown(inner):
        return st.one_of(
            st.tuples(st.sampled_from(["+", "-", "*", "min", "max"]), inner, inner),
            st.tuples(st.just("+"), st.tuples(st.just("*"), inner, divisors), inner),
            st.tuples(st.just("floordiv"), inner, divisors),
        )

    return st.recursive(st.sampled_from(names) | st.integers(-4, 6), grown, max_leaves=6)


size_trees = trees("m", "n")
index_trees = trees("i0", "i1", "m", "n") | trees("i0", "i1", "m", "n", "v0")


def random_tree(rng, depth):
    """A seeded tree. Thousands of these cost what tens of drawn ones do."""
    if not depth or rng.random() < 0.2:
        return rng.choice(["i0", "i0", "i1", "i1", "m", "n", rng.randint(-4, 6), rng.randint(-4, 6)])
    kind = rng.choice(["+", "+", "-", "*", "min", "max", "floordiv", "floordiv"])
    by_size = kind == "floordiv" or (kind == "*" and rng.random() < 0.5)
    return kind, random_tree(rng, depth - 1), rng.choice(DIVISORS) if by_size else random_tree(rng, depth - 1)


# Expressions


@given(index_trees)
def test_an_expression_has_its_trees_value(tree):
    value = build(tree)
    assert all(value.evaluate(point) == value_of(tree, point) for point in points((2, 3), tree))


@given(index_trees, index_trees, index_trees)
def test_equal_polynomials_are_equal_expressions(first, second, third):
    a, b, c = built((first, second, third))
    assert a * (b + c) == c * a + a * b and hash(a * (b + c)) == hash(c * a + a * b)
    assert (a - b) + b == a and a - a == 0 and -a == 0 - a and (a * b) * c == a * (b * c)


@given(index_trees, index_trees, size_trees)
def test_substitute_replaces_symbols_all_at_once(tree, for_axis, for_size):
    replaced = build(tree).substitute({"i0": build(for_axis), "i1": i0, "n": build(for_size)})
    for point in points((2, 2), tree, for_axis):
        moved = point | {"i0": value_of(for_axis, point), "i1": point["i0"], "n": value_of(for_size, point)}
        assert replaced.evaluate(point) == value_of(tree, moved)


@given(index_trees)
def test_split_and_stride(tree):
    value = build(tree)
    for atom in value.atoms():
        coefficient, rest = value.split(atom)
        assert coefficient * symbol(atom) + rest == value and atom not in rest.atoms()
    if (stride := value.stride(Axis.at(0))) is not None:
        for point in points((3, 2), tree):
            step = value_of(tree, point | {"i0": point["i0"] + 1}) - value_of(tree, point)
            assert step == stride.evaluate(point)


def test_strides():
    assert (3 * n * i0 - i1).stride(Axis.at(0)) == 3 * n and (i1 + n).stride(Axis.at(0)) == 0
    assert (i0 * i0).stride(Axis.at(0)) is None and Call.of("min", i0, n).stride(Axis.at(0)) is None


@given(index_trees, divisors.filter(bool))
def test_divide(tree, by):
    value, divisor = build(tree), build(by)
    quotient, rest = divide(value, divisor)
    assert quotient * divisor + rest == value
    assert divide(value * divisor, divisor) == (value, 0)


# The prover


def is_sound(domain, tree):
    """Tries the tightest false claim. Gives whether the tightest true one is proved."""
    values = [value_of(tree, point) for point in points(domain, tree)]
    if not values:
        return False
    ranges, slack = Ranges.of(built(domain)), build(tree) - min(values)
    assert not ranges.nonnegative(slack - 1), (domain, tree)
    assert not ranges.nonnegative(max(values) - 1 - build(tree)), (domain, tree)
    return ranges.nonnegative(slack)


def keeps_its_value(domain, tree):
    ranges = Ranges.of(built(domain))
    forms = ranges.simplify(build(tree)), build(tree, ranges.call)
    for point in points(domain, tree):
        if is_defined(point, tree):
            assert {form.evaluate(point) for form in forms} == {value_of(tree, point)}, (domain, tree, point)
    return forms[0] != build(tree)


@given(domains, index_trees)
def test_what_is_proved_is_true(domain, tree):
    is_sound(domain, tree)


@given(domains, index_trees)
def test_simplify_keeps_the_value(domain, tree):
    keeps_its_value(domain, tree)


@given(st.integers(0, 2**32))
def test_deeper_trees(seed):
    rng = random.Random(seed)
    for _ in range(10):
        domain, tree = rng.choices(EXTENTS + SIGNED_EXTENTS, k=2), random_tree(rng, 4)
        is_sound(domain, tree)
        keeps_its_value(domain, tree)


@given(extents, st.sampled_from(INNER_EXTENTS), index_trees)
def test_an_extent_that_depends_on_an_outer_index(outer, inner, tree):
    ranges = Ranges.of((build(outer),)).extended(Axis.at(1), build(inner))
    inside = [point | {"i1": k} for point in points((outer,), tree) for k in range(value_of(inner, point))]
    if inside:
        assert not ranges.nonnegative(build(tree) - min(value_of(tree, point) for point in inside) - 1)
    simple = ranges.simplify(build(tree))
    assert all(simple.evaluate(point) == value_of(tree, point) for point in inside if is_defined(point, tree))


def test_many_tight_claims_are_proved():
    """A prover that proves nothing is sound too."""
    rng = random.Random(0)
    cases = [(rng.choices(PLAIN_SIZES, k=2), random_tree(rng, 3)) for _ in range(400)]
    cases = [(domain, tree) for domain, tree in cases if not build(tree).is_constant]
    assert sum(is_sound(*case) for case in cases) > len(cases) / 2
    assert sum(keeps_its_value(*case) for case in cases) > len(cases) / 3


@given(domains, index_trees, index_trees, divisors)
def test_divisions_and_extremes(domain, left, right, by):
    ranges, (a, b, divisor) = Ranges.of(built(domain)), built((left, right, by))
    low, high = ranges.minimum(a, b), ranges.maximum(a, b)
    below, above = ranges.floordiv(a, divisor), ranges.ceildiv(a, divisor)
    for point in points(domain, left, right):
        x, y, size = (value_of(tree, point) for tree in (left, right, by))
        assert (low.evaluate(point), high.evaluate(point)) == (min(x, y), max(x, y))
        if size > 0 and is_defined(point, left):
            assert (below.evaluate(point), above.evaluate(point)) == (x // size, -(-x // size))


def floordiv(value, divisor):
    return Call.of("floordiv", value, expr(divisor))


@pytest.mark.parametrize(
    "shape, claim, holds",
    [
        ((n,), n - 1 - i0, True),
        ((n,), n - 2 - i0, False),
        ((n,), n - 1, True),  # The domain has a point.
        ((), n - 1, False),
        ((m, n), m * n - 1 - (i0 * n + i1), True),
        ((4 * m + 1,), m - floordiv(i0, 4), True),
        ((n,), 3 - (i0 - 4 * floordiv(i0, 4)), True),
        ((n,), 2 - (i0 - 4 * floordiv(i0, 4)), False),
        ((floordiv(n, 2),), n - 2 * i0, True),
        ((floordiv(n + 1, 2),), n - 2 - 2 * i0, False),
        ((Call.of("min", m, n),), m - i0, True),
        ((Call.of("max", m, n),), m - i0, False),
        ((n,), v0, False),
        ((n,), Call.of("max", v0, i0), True),
    ],
)
def test_claims(shape, claim, holds):
    assert Ranges.of(tuple(map(expr, shape))).nonnegative(claim) == holds


def test_simplest_forms():
    ranges = Ranges.of((m, n, expr(1)))
    assert ranges.floordiv(i0 * n + i1, n) == i0 and ranges.simplify(i0 + 5 * i2) == i0
    assert ranges.floordiv(floordiv(i0, 2), 3) == floordiv(i0, 6)
    assert ranges.minimum(i1, n) == i1 and ranges.maximum(i1 - n, 0) == 0
    assert SIZES.ceildiv(4 * n + 1, 4) == n + 1
    assert ranges.delinearize(i0 * n + i1, (m, n)) == (i0, i1)


@given(shapes)
def test_delinearize(shape):
    total = math.prod(built(shape), start=expr(1))
    index = Ranges.of((total,)).delinearize(i0, built(shape))
    assert linearize(index, built(shape)) == i0 or total in (0, 1)
    for sizes in SIZE_VALUES:
        for position, exact in enumerate(indices(shape, sizes)):
            assert tuple(part.evaluate(sizes | {"i0": position}) for part in index) == exact


# Maps


@given(domains, index_trees, st.lists(index_trees, max_size=2), index_trees)
def test_a_simplified_map_is_the_same_map(domain, result, conditions, for_operand):
    index_map = IndexMap((build(result),), built(conditions))
    simple = index_map.simplify(built(domain), {"v0": build(for_operand)})
    for point in points(domain, for_operand):
        moved = point | {"v0": value_of(for_operand, point)}
        holds = all(value_of(condition, moved) >= 0 for condition in conditions)
        if is_defined(point, for_operand) and is_defined(moved, result, *conditions):
            assert image(simple, point) == ((value_of(result, moved),) if holds else None)


def test_conditions_are_proved_or_refuted():
    assert IndexMap((i0,), (i0, n - 1 - i0, i0 - 1)).simplify((n,)).conditions == (i0 - 1,)
    assert IndexMap((i0,), (i0 - n,)).simplify((n,)).conditions == NEVER


@st.composite
def regroupings(draw):
    """Two shapes that are products of the same factors."""
    factors = draw(st.lists(extents, min_size=1, max_size=3))

    def shape():
        sizes = []
        for factor in draw(st.permutations(factors)):
            sizes.append(("*", sizes.pop(), factor) if sizes and draw(st.booleans()) else factor)
        return tuple(sizes)

    return shape(), shape()


@given(regroupings())
def test_reshape(shapes):
    domain, shape = shapes
    index_map = IndexMap.reshape(built(domain), built(shape))
    simple, back = index_map.simplify(built(domain)), index_map.inverse(built(domain), built(shape))
    if 0 not in built(shape):
        assert index_map.is_reshape(built(domain), built(shape))
    for sizes in SIZE_VALUES:
        for index, exact in zip(indices(domain, sizes), indices(shape, sizes), strict=True):
            assert image(index_map, at(index, sizes)) == image(simple, at(index, sizes)) == exact
            assert image(back, at(exact, sizes)) == index


@st.composite
def slices(draw):
    """`(domain, shape, results)` of a strided slice of a transpose, which may repeat or drop axes."""
    domain, shape, results = draw(shapes), [], []
    sources = draw(st.permutations(range(len(domain))))
    if domain and draw(st.integers(0, 4)) == 0:
        sources = draw(st.lists(st.sampled_from(sources), max_size=3))
    for source in [*sources, *[None] * draw(st.integers(0, 1))]:
        before, after = (draw(st.sampled_from([0, 0, 1, 2, "m"])) for _ in range(2))
        step = draw(st.sampled_from([1, 1, 2, 3, -1, -2]))
        count, index = (1, 0) if source is None else (domain[source], f"i{source}")
        shape.append(("+", ("+", before, after), ("*", count, abs(step))))
        start = before if step > 0 else ("+", before, ("*", ("-", count, 1), -step))
        results.append(("+", start, ("*", index, step)))
    return domain, tuple(shape), tuple(results)


def positions(side, sizes):
    return [side.start.evaluate(sizes) + side.step * k for k in range(side.count.evaluate(sizes))]


@given(slices())
def test_box_inverse_and_is_reshape(case):
    domain, shape, results = case
    index_map = IndexMap(built(results)).simplify(built(domain))
    box, back = index_map.box(built(domain)), index_map.inverse(built(domain), built(shape))
    is_reshape = index_map.is_reshape(built(domain), built(shape))
    for sizes in SIZE_VALUES[::3]:
        sources = list(indices(domain, sizes))
        targets = [tuple(value_of(result, at(index, sizes)) for result in results) for index in sources]
        if is_reshape:
            assert targets == list(indices(shape, sizes))
        if box is not None:
            assert sorted(itertools.product(*(positions(side, sizes) for side in box))) == sorted(targets)
        if back is not None and math.prod(value_of(size, sizes) for size in shape) < 500:
            found = {index: image(back, at(index, sizes)) for index in indices(shape, sizes)}
            exact = dict(zip(targets, sources, strict=True))
            assert len(exact) == len(sources)
            assert {index: source for index, source in found.items() if source is not None} == exact


@given(domains, st.lists(index_trees, min_size=1, max_size=2))
def test_the_box_of_any_map_is_its_image(domain, results):
    box = IndexMap(built(results)).box(built(domain))
    for sizes in SIZE_VALUES if box is not None else ():
        exact = [
            tuple(value_of(r, at(i, sizes) | {"v0": 9}) for r in results) for i in indices(domain, sizes)
        ]
        assert sorted(itertools.product(*(positions(side, sizes) for side in box))) == sorted(exact)


def test_which_maps_have_a_box_and_an_inverse():
    turned = IndexMap((2 * i1 + 1, m - 1 - i0))
    assert turned.box((m, n)) == [Progression(expr(1), 2, n, 1), Progression(m - 1, -1, m, 0)]
    assert turned.inverse((m, n), (2 * n, m)) is not None and not turned.is_reshape((m, n), (2 * n, m))
    assert IndexMap((i1, i0)).inverse((m, n), (n, m)) == IndexMap((i1, i0))
    for results in ((i0,), (i0, i0), (i0 + i1,), (i0, v0), (i0, n * i1), (i0, floordiv(i1, 2))):
        assert IndexMap(results).box((m, n)) is None
    assert IndexMap((i0, i1), (i0 - 1,)).box((m, n)) is None


# Disjointness

starts = st.builds(
    lambda a, b, c: a * m + b * n + c, st.integers(0, 2), st.integers(0, 2), st.integers(-2, 8)
)
progressions = st.builds(
    Progression, starts, st.sampled_from([1, 1, 2, 3, -1, -2]), extents.map(build), st.just(0)
)


@given(progressions, progressions)
def test_precedes_and_avoids(a, b):
    for sizes in SIZE_VALUES:
        ours, theirs = positions(a, sizes), positions(b, sizes)
        assert not a.precedes(b) or all(x < y for x in ours for y in theirs)
        assert not a.avoids(b) or not set(ours) & set(theirs)


def check_disjointness(boxes):
    for sizes in SIZE_VALUES if are_disjoint(boxes) else ():
        cells = [cell for box in boxes for cell in itertools.product(*(positions(s, sizes) for s in box))]
        assert len(cells) == len(set(cells))


@given(st.lists(st.lists(progressions, min_size=2, max_size=2), min_size=2, max_size=3))
def test_disjoint_boxes_share_no_position(boxes):
    check_disjointness(boxes)


def test_every_short_chain():
    """Progressions that each start near the end of the one before. The middle one may be empty."""
    links = list(itertools.product([0, 1, 2], [1, 2, 3, -1, -2], [expr(0), expr(2), n, n - 1]))
    for middle, last in itertools.product(links, links[::7]):
        chain = [Progression(expr(0), 1, m + 1, 0)]
        for gap, step, count in (middle, last):
            low = chain[-1].ends[1] + gap
            chain.append(Progression(low if step > 0 else low - (count - 1) * step, step, count, 0))
        check_disjointness([[side] for side in chain])


def test_joins_and_interleavings_are_disjoint():
    def side(start, count, step=1):
        return [Progression(expr(start), step, expr(count), 0)]

    starts = np.cumsum([expr(0), *[m, n] * 20])
    pieces = [side(start, count) for start, count in zip(starts, [m, n] * 20, strict=False)]
    assert are_disjoint(pieces) and are_disjoint(pieces[::-1])
    assert are_disjoint([side(0, n, 2), side(1, n, 2)])
    assert not are_disjoint([side(0, n, 2), side(2, n, 2)])
    assert not are_disjoint([side(0, n + 1), side(n, m)])
