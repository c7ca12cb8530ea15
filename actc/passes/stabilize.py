"""Replaces textbook formulas that overflow or cancel by the accurate operations that they mean.

    act.log (act.add 1.0, (act.exp %x))   =>   act.softplus %x

Rules are small and build on one another: `1 + tanh(g)` becomes a sigmoid, and then `x * sigmoid`
of the right cubic becomes `gelu_tanh`.

No rule drops or changes a term. Constants must match exactly, so `1 + 1e-6` is a guard and stays.
Only those that cannot be typed exactly, such as sqrt(2 / pi), have a tolerance.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import permutations

import numpy as np
from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from actc.dialects import act, arr
from actc.dialects.builder import Builder
from actc.passes.divergence import has_flow
from actc.passes.formulas import (
    Coefficient,
    Product,
    addends,
    argument,
    both_orders,
    monomials_in,
    multiplied,
    near,
    offset,
    operands,
    ratio,
    scaled,
)
from actc.passes.rewriter import FunctionPass, Rewriter, rebuild
from actc.passes.roots import RootBatcher, cancel_roots, hides_root
from actc.passes.softmax import Softmaxes
from actc.primitives.activations import (
    GELU_CUBIC,
    GELU_LINEAR,
    gelu,
    gelu_tanh,
    log_sigmoid,
    mish,
    sigmoid,
    sigmoid_slope,
    silu,
    softplus,
)
from actc.primitives.exponential import exp, expm1
from actc.primitives.gaussian import erfc, ndtr
from actc.primitives.hyperbolic import sinh, tanh, tanh_slope
from actc.primitives.logarithm import log1p, logaddexp
from actc.primitives.term import Term, terms, values_of

Scaled = tuple[float, Term]


def _erfc(x: Term) -> Scaled:
    slope, inner = scaled(x)
    if slope.stands_for(-math.sqrt(0.5)):
        return 2, ndtr(inner)
    if slope.stands_for(math.sqrt(0.5)):
        return 2, ndtr(-inner)
    return 1, erfc(x)


ONE_PLUS: dict[tuple[float, tuple[str, ...]], Callable[[Term], Scaled]] = {
    # 1 + c * f(x) * ... => coefficient, g(x)
    (-1, ("exp",)): lambda x: (-1, expm1(x)),
    (-1, ("sigmoid",)): lambda x: (1, sigmoid(-x)),
    (-2, ("sigmoid",)): lambda x: (-1, tanh(0.5 * x)),
    (-1, ("ndtr",)): lambda x: (1, ndtr(-x)),
    (-1, ("tanh", "tanh")): lambda x: (1, tanh_slope(x)),
    (+1, ("tanh",)): lambda x: (2, sigmoid(2 * x)),
    (-1, ("tanh",)): lambda x: (2, sigmoid(-2 * x)),
    (+1, ("erf",)): lambda x: _erfc(-x),
    (-1, ("erf",)): _erfc,
}

COMPOSITIONS: dict[tuple[str, str], Callable[[Term], Term]] = {
    # outer(inner(x)) => g(x)
    ("log1p", "exp"): softplus,
    ("log", "sigmoid"): log_sigmoid,
}


def _is_gelu_cubic(x: Term, inner: Term) -> bool:
    found = sorted(monomials_in(inner, x) or [], key=lambda monomial: monomial[0])
    if [power for power, _ in found] != [1, 3]:
        return False
    (_, linear), (_, cubic) = found
    if not linear.stands_for(float(GELU_LINEAR)) or not cubic.stands_for(float(GELU_CUBIC)):
        return False
    # 0.044715 can be typed exactly, in float64 or in x's own type. Its product with sqrt(2 / pi) cannot.
    weight = float(GELU_CUBIC / GELU_LINEAR)
    if any(math.isclose(constant, weight, rel_tol=1e-3) for constant in cubic.written):
        return float(cubic.exact / linear.exact) in (weight, np.array(weight, x.element.dtype).item())
    return True


def _is_softplus(x: Term, inner: Term) -> bool:
    found = argument(inner, "softplus")
    return found is not None and found.value is x.value


PAIRS: list[tuple[str, str, Callable[[Term, Term], object], Callable[[Term, Term], Term]]] = [
    # f(a) * g(b), if guard(a, b) => h(a, b). An empty name stands for a itself.
    ("exp", "sigmoid", lambda a, b: ratio(a, b) == -1, lambda a, b: sigmoid(a)),
    ("expm1", "sigmoid", lambda a, b: ratio(a, b) == -1, lambda a, b: tanh(0.5 * a)),
    ("sigmoid", "sigmoid", lambda a, b: ratio(a, b) == -1, lambda a, b: sigmoid_slope(a)),
    ("", "sigmoid", lambda a, b: ratio(b, a) == 1, lambda a, b: silu(a)),
    ("", "sigmoid", _is_gelu_cubic, lambda a, b: gelu_tanh(a)),
    ("", "ndtr", lambda a, b: ratio(b, a) == 1, lambda a, b: gelu(a)),
    ("", "tanh", _is_softplus, lambda a, b: mish(a)),
]

KINKS: list[tuple[tuple[str, ...], int, Callable[[Term], Term]]] = [
    # side(x, 0) + sign * softplus(-|x|) => g(x)
    (("maximum", "larger", "relu"), 1, softplus),
    (("minimum", "smaller"), -1, log_sigmoid),
]


def _one_plus(term: Term) -> Scaled | None:
    if not (found := offset(term)):
        return None
    constant, rest = found[0], Product.of(found[1])
    names = tuple(getattr(factor.value.owner, "primitive", "") for factor in rest.above)
    rule = ONE_PLUS.get((rest.coefficient.value / constant, names))
    if not rule or rest.below or len({f.value for f in rest.above}) > 1:
        return None
    if (x := argument(rest.above[0], names[0])) is None:
        return None
    coefficient, result = rule(x)
    return coefficient * constant, result


def _kinks(term: Term) -> Scaled | None:
    for (sign, side), (other_sign, other) in both_orders(addends(term)):
        tail = argument(other, "softplus")
        if tail is None:
            continue
        slope, size = scaled(tail)
        if slope.value != -1 or (x := argument(size, "abs")) is None:
            continue
        for names, wanted, rule in KINKS:
            sides = [y for name in names for y in operands(side, name)]
            if sign * other_sign == wanted and [y.value for y in sides if y.constant != 0] == [x.value]:
                return sign, rule(x)
    return None


def _hyperbolic(term: Term) -> Scaled | None:
    """exp(x) - exp(-x)"""
    powers = [argument(side, "exp") for side in operands(term, "subtract")]
    return (
        (2, sinh(powers[0]))
        if powers and powers[0] is not None and powers[1] is not None and ratio(powers[0], powers[1]) == -1
        else None
    )


def _below(factor: Term, above: list[Term]) -> Term | None:
    """What to multiply by instead of dividing by `factor`. It may use up one of `above`."""
    found = offset(factor)
    if found and found[0] == 1 and (x := argument(found[1], "exp")) is not None:
        return sigmoid(-x)
    if (x := argument(factor, "exp")) is not None and not above:
        return exp(-x)
    sides = [x for side in operands(factor, "add") if (x := argument(side, "exp")) is not None]
    for at, top in enumerate(above if len(sides) == 2 and ratio(*sides) == -1 else ()):
        if (x := argument(top, "sinh")) is not None and abs(ratio(x, sides[0])) == 1:
            above[at] = tanh(x)
            return x.like(0.5)
    return None


def _logarithm(name: str, x: Term) -> Term | None:
    for (outer, inner), rule in COMPOSITIONS.items():
        if outer == name and (found := argument(x, inner)) is not None:
            return rule(found)
    if name != "log":
        return None
    if (found := offset(x)) and found[0] == 1:
        better = _logarithm("log1p", found[1])
        return log1p(found[1]) if better is None else better
    powers = [argument(side, "exp") for side in operands(x, "add")]
    return logaddexp(*powers) if powers and None not in powers else None


class _Stabilizer(Rewriter):
    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.softmaxes = Softmaxes()
        self.scalings: set[SSAValue] = set()
        """Multiplications by constants that rules made, and so may regroup."""

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, arr.VmapOp):
            return self.vmap(op, operands)
        results = self.copy(op, operands)
        if not isinstance(op, act.ElementwiseOp) or op.exact or not results[0].element.is_float:
            return results
        better = cancel_roots(results[0])
        if better is None:
            better = self.improve(op.primitive, results[0], operands)
        return results if better is None or better.shape != results[0].shape else [better]

    def vmap(self, op: arr.VmapOp, operands: list[Term]) -> Sequence[Term]:
        """A vmap that may stand between a root and its power becomes whole-array ops."""
        region = self.copy_region(op.body)
        if has_flow(region.block) or not hides_root(self.builder, region.block, operands):
            kept = self.builder.insert(
                arr.VmapOp, values_of(operands), op.result_types, op.properties, [region]
            )
            return terms(self.builder, kept)
        results = RootBatcher(self.builder, op.length).run(region.block, operands)
        region.drop_all_references()
        return results

    def improve(self, name: str, term: Term, operands: list[Term]) -> Term | None:
        if name in ("add", "subtract"):
            return self.scale(_one_plus(term) or _kinks(term) or _hyperbolic(term))
        if name in ("log", "log1p"):
            better = self.softmaxes.logarithm(operands[0]) if name == "log" else None
            return _logarithm(name, operands[0]) if better is None else better
        if name == "power" and operands[0].constant is not None and near(operands[0].constant, math.e):
            return exp(operands[1])
        if name == "erfc":
            return self.scale(_erfc(operands[0]))
        if name in ("multiply", "divide", "power"):
            better = self.softmaxes.quotient(*operands) if name == "divide" else None
            return self.product(Product.of(term)) if better is None else better
        return None

    def scale(self, found: Scaled | None) -> Term | None:
        if found is None or found[0] == 1:
            return found and found[1]
        result = found[1] * found[0]
        self.scalings.add(result.value)
        return result

    def product(self, product: Product) -> Term | None:
        above, below, constant = list(product.above), list[Term](), Coefficient()
        for factor in product.below:
            instead = _below(factor, above)
            if instead is None:
                below.append(factor)
            elif instead.constant is None:
                above.append(instead)
            else:
                constant *= Coefficient.of(instead.constant)
        while merged := _merge_pair(above):
            above = merged
        written, wanted = _counted(product.above, product.below), _counted(above, below)
        taken, added = written - wanted, wanted - written
        has_one_factor = len(product.above) == 1 and not product.below
        if has_one_factor and any(node.value in self.scalings for node in product.nodes):
            taken, added = written, wanted  # Only its constants are regrouped.
        if not taken:
            return None
        beside, rest = product.without(taken)
        if math.isnan(coefficient := (beside * constant).value):
            return None
        new = [(Term(self.builder, value), power) for value, power in added.elements()]
        return self.scale((coefficient, multiplied([*rest, *new])[0]))


def _counted(above: list[Term], below: list[Term]) -> Counter[tuple[SSAValue, int]]:
    return Counter([*((x.value, 1) for x in above), *((x.value, -1) for x in below)])


def _merge_pair(factors: list[Term]) -> list[Term] | None:
    for left, right, guard, rule in PAIRS:
        if not any(operands(factor, right) for factor in factors):
            continue
        for i, j in permutations(range(len(factors)), 2):
            a, b = argument(factors[i], left) if left else factors[i], argument(factors[j], right)
            if a is not None and b is not None and guard(a, b):
                return [*(factor for at, factor in enumerate(factors) if at not in (i, j)), rule(a, b)]
    return None


@dataclass(frozen=True)
class Stabilize(FunctionPass):
    """Replace formulas that overflow or cancel by accurate operations. `exact` ops are spared."""

    name = "stabilize"

    def run(self, function: func.FuncOp) -> None:
        rebuild(function, _Stabilizer)
