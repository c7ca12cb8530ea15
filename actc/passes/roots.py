"""The stabilising rule that cancels a root against its power.

    act.multiply (act.divide (act.sqrt %x), %l), (act.sqrt %x)   =>   act.divide (act.sqrt_squared %x), %l

A root has an infinite slope or a kink at 0, where its power is smooth, and the chain rule cannot
recover the power's derivatives from the root's. So a product is searched for enough occurrences
of one root, through views and casts, and is rebuilt with other terms in their places. The other
factors stay where they were written, so that they do not leave the range.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import reduce

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import axes, by_axis
from actc.dialects.types import F32, F64, Element
from actc.passes.batch import Batcher
from actc.passes.formulas import operands
from actc.primitives import arrays
from actc.primitives.arithmetic import select, sqrt_squared
from actc.primitives.power import power
from actc.primitives.term import Operand, Term, apply, splat, terms

_MOST_NODES = 48
"""How much of a product is searched."""


@dataclass(frozen=True)
class Root:
    degree: int
    power: Callable[..., list[list[Operand]]]
    """From the root's operands to its power: a sum of products, each of `degree` factors."""


def _square_of_sqrt(x: Term) -> Term:
    """Another root is never negative, and stays in sight of a higher power."""
    return x if _primitive(x) in ("sqrt", "abs", "hypot") else sqrt_squared(x)


ROOTS = {
    "sqrt": Root(2, lambda x: [[_square_of_sqrt(x), 1]]),
    "cbrt": Root(3, lambda x: [[x, 1, 1]]),
    "abs": Root(2, lambda x: [[x, x]]),
    "hypot": Root(2, lambda a, b: [[a, a], [b, b]]),
}

Path = tuple[int, ...]
"""The way from a product down to one of its factors: a position in `_factors` at each step."""


def _primitive(term: Term) -> str:
    """The primitive that made a term, if it may be rewritten."""
    op = term.value.owner
    return op.primitive if isinstance(op, act.ElementwiseOp) and not op.exact else ""


def _factors(term: Term) -> list[Term]:
    """The operands that a term is proportional to."""
    name, op = _primitive(term), term.value.owner
    found = operands(term, name)
    if isinstance(op, arr.GatherOp):
        return [Term(term.builder, op.operands[0])]
    if name in ("multiply", "product"):
        return found
    if name in ("divide", "negative") or (name == "cast" and found[0].element in (F32, F64)):
        return found[:1]
    if name == "power" and found[1].constant in (2, 3):
        return found[:1] * int(found[1].constant)
    return []


@dataclass(frozen=True)
class _Node:
    """A term in a product, and the views that it is seen through, outermost first."""

    term: Term
    path: Path = ()
    views: tuple[arr.GatherOp, ...] = ()

    def factors(self) -> list[_Node]:
        op = self.term.value.owner
        views = (*self.views, op) if isinstance(op, arr.GatherOp) else self.views
        return [_Node(factor, (*self.path, at), views) for at, factor in enumerate(_factors(self.term))]

    def place(self, product: Term) -> Hashable:
        """Equal for two nodes of one term if each element of the product reads the same one of it."""
        shape, lookups = product.shape, list[Hashable]()
        view = IndexMap(axes(len(shape))).simplify(shape)
        for op in self.views:
            if len(op.operands) == 1 and not op.map.conditions:
                view = op.map.simplify(shape, by_axis(view.results))
            else:
                lookups.append((view, op.map, *op.operands[1:]))
                shape = Term(product.builder, op.operands[0]).shape
                view = IndexMap(axes(len(shape))).simplify(shape)
        return (*lookups, view) if self.term.shape else ()


def _nodes(product: Term) -> list[_Node]:
    """The terms nearest the top of a product, in the order that they were written."""
    nodes = [_Node(product)] if product.element in (F32, F64) else []
    for node in nodes:
        if len(nodes) < _MOST_NODES:
            nodes.extend(node.factors())
    return sorted(nodes, key=lambda node: node.path)


def _roots_in(product: Term) -> list[_Node]:
    return [node for node in _nodes(product) if _primitive(node.term) in ROOTS]


def _full_power(product: Term) -> list[_Node] | None:
    """As many occurrences of one root as its degree."""
    nodes = _roots_in(product)
    alike: dict[tuple[SSAValue, Hashable], list[_Node]] = defaultdict(list)
    for node in nodes if len(nodes) > 1 else ():
        group = alike[node.term.value, node.place(product)]
        group.append(node)
        if len(group) == ROOTS[_primitive(node.term)].degree:
            return group
    return None


def _replace(term: Term, replacements: dict[Path, Term], element: Element) -> Term:
    """The product with other terms at these paths, computed in `element`."""
    if not replacements or () in replacements:
        return replacements.get((), term).cast(element)
    factors = [
        _replace(factor, {path[1:]: new for path, new in replacements.items() if path[0] == at}, element)
        for at, factor in enumerate(_factors(term))
    ]
    name, op = _primitive(term), term.value.owner
    if isinstance(op, arr.GatherOp):
        return arrays.gather(factors[0], term.shape, op.map, terms(term.builder, op.operands[1:]))
    if name in ("cast", "power"):
        return reduce(Term.__mul__, factors)
    divisors = [divisor.cast(element) for divisor in operands(term, "divide")[1:]]
    return apply(name, *factors, *divisors)


def _cancel_in_product(product: Term) -> Term:
    occurrences = _full_power(product)
    if occurrences is None:
        return product
    root, paths = occurrences[0].term, [node.path for node in occurrences]
    name = _primitive(root)
    # A float32 norm is a float64 root, whose square may be outside float32's range.
    element = F64 if any(node.term.element is F64 for node in _nodes(product)) else F32
    addends: list[Term] = []
    for factors in ROOTS[name].power(*operands(root, name)):
        spread = (splat(root.like(factor), root.shape) for factor in factors)
        addend = _replace(product, dict(zip(paths, spread, strict=True)), element)
        addends.append(_cancel_in_product(addend))
    total = reduce(Term.__add__, addends).cast(product.element)
    # An addend can be NaN where the whole is not, as in hypot(inf, nan) and hypot(0, 1) * inf.
    return total if len(addends) == 1 else select(total.differs(total), product, total)


def _cancel_in_high_power(base: Term, exponent: float) -> Term | None:
    """r^4 as (r^2)^2. Above twice the degree, both derivatives are 0 at 0, as the chain rule finds."""
    for degree in {ROOTS[_primitive(node.term)].degree for node in _roots_in(base)}:
        whole, rest = divmod(int(exponent), degree)
        if exponent <= 2 * degree and (inner := cancel_roots(power(base, degree))) is not None:
            return _cancel_in_product(reduce(Term.__mul__, [inner] * whole + [base] * rest))
    return None


def cancel_roots(term: Term) -> Term | None:
    """A product or a power without the roots that it cancels, or None if it cancels none."""
    name = _primitive(term)
    found = operands(term, name)
    if name == "power" and found[1].constant in (4, 5, 6):
        return _cancel_in_high_power(found[0], found[1].constant)
    better = _cancel_in_product(term) if name in ("multiply", "product", "power") else term
    return None if better is term else better


def hides_root(builder: Builder, body: Block, arguments: Sequence[Term]) -> bool:
    """Whether a root enters or leaves the body of a vmap that can be batched before differentiation."""
    crossing = [*arguments, *terms(builder, yielded(body))]
    return any(map(_roots_in, crossing)) and not any(
        isinstance(op, arr.VmapOp) or not op.name.startswith(("act.", "arr.")) for op in body.walk()
    )


class RootBatcher(Batcher):
    """Batches the body of a vmap, and cancels the roots that its arguments bring in."""

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        results = super().rewrite(op, operands)
        better = cancel_roots(results[0]) if isinstance(op, act.ElementwiseOp) else None
        return results if better is None else [better]
