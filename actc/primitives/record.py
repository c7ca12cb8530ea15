"""The record of a primitive, and the ways to declare one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from actc.dialects import act
from actc.primitives.term import FOLDS, Operand, Term, apply

Rule = Callable[..., Operand]
Expansion = Callable[..., Term | None]


@dataclass(eq=False)
class Primitive:
    """Calling a primitive applies its op; `expand` runs only when the op is lowered."""

    name: str
    expand: Expansion | None
    """The op in simpler ones. Where there is none, or it returns None, targets have the op."""
    pullbacks: Sequence[Rule | None]
    """For each operand, `(cotangent, *operands, result)` to its cotangent. None means zero."""
    cost: int
    """Roughly, the instructions for one vector."""
    max_ulp: float | None
    derivative_max_ulp: float | None
    second_derivative_max_ulp: float | None
    """It holds for mixed partials too."""
    kink: str | None

    def __call__(self, *operands: Operand) -> Term:
        return apply(self.name, *operands)

    def slope(self, *curvature: Rule | None, cost: int = 0) -> Callable[[Expansion], Primitive]:
        """Declare the derivative in the first operand as a primitive of its own.

        Expansions are never differentiated, since their branches would give wrong second
        derivatives at the seams. `curvature` holds the new primitive's own partials.
        """

        def declare(expand: Expansion) -> Primitive:
            slope = primitive(*curvature, cost=cost or self.cost)(expand)
            self.pullbacks = (chained(lambda *operands: slope(*operands[:-1])), *self.pullbacks[1:])
            return slope

        return declare


PRIMITIVES: dict[str, Primitive] = {}
EXACT: dict[str, Any] = {"max_ulp": 0.0, "derivative_max_ulp": 0.0, "second_derivative_max_ulp": 0.0}
ROUNDED: dict[str, Any] = {"max_ulp": 0.5, "derivative_max_ulp": 8.0, "second_derivative_max_ulp": 8.0}


def chained(partial: Rule | None) -> Rule | None:
    """The pullback for a partial derivative, `(*operands, result)` to a term."""
    if partial is None:
        return None
    return lambda cotangent, *values: apply("scale", cotangent, partial(*values))


def define(
    name: str,
    arity: int,
    signature: str,
    summary: str,
    *,
    expand: Expansion | None = None,
    pullbacks: Sequence[Rule | None] = (),
    fold: Rule | None = None,
    evaluate: Callable[..., Any] | None = None,
    cost: int = 1,
    max_ulp: float | None = None,
    derivative_max_ulp: float | None = None,
    second_derivative_max_ulp: float | None = None,
    kink: str | None = None,
) -> Primitive:
    """Declare a primitive. `evaluate` is its NumPy twin, for operands that are all constant."""

    def simplify(*operands: Term) -> Operand | None:
        if evaluate and all(operand.constant is not None for operand in operands):
            with np.errstate(all="ignore"):
                return evaluate(*(np.array(x.constant, x.element.dtype) for x in operands)).item()
        return fold(*operands) if fold else None

    act.define(name, arity, signature, summary)
    if fold or evaluate:
        FOLDS[name] = simplify
    rules = (*pullbacks, *[None] * (arity - len(pullbacks)))
    bounds = max_ulp, derivative_max_ulp, second_derivative_max_ulp
    PRIMITIVES[name] = Primitive(name, expand, rules, cost, *bounds, kink)
    return PRIMITIVES[name]


def primitive(
    *partials: Rule | None, signature: str = "float", name: str = "", **fields: Any
) -> Callable[[Expansion], Primitive]:
    """Declare a primitive by its expansion, with a partial derivative for each operand."""

    def declare(expand: Expansion) -> Primitive:
        fields.setdefault("pullbacks", [chained(partial) for partial in partials])
        arity, summary = expand.__code__.co_argcount, expand.__doc__ or ""
        return define(name or expand.__name__, arity, signature, summary, expand=expand, **fields)

    return declare


def function(*partials: Rule | None, **fields: Any) -> Callable[[Expansion], Primitive]:
    """A primitive with the error bounds of an elementary function."""
    bounds = {"max_ulp": 3.5, "derivative_max_ulp": 8, "second_derivative_max_ulp": 8}
    return primitive(*partials, **{**bounds, "cost": 25, **fields})


def activation(*partials: Rule | None, **fields: Any) -> Callable[[Expansion], Primitive]:
    """A primitive with the error bounds of an activation."""
    bounds = {"max_ulp": 4, "derivative_max_ulp": 6, "second_derivative_max_ulp": 8}
    return primitive(*partials, **{**bounds, "cost": 20, **fields})


def refines(formula: Rule, cost: int) -> Callable[[Expansion], Rule]:
    """Declare a partial derivative by an expansion, where its formula would cancel or leave the range.

    The new op takes the formula's value as a last operand. Its expansion ignores that, and its own
    derivative goes through it alone, so the next derivative needs no rule of its own.
    """

    def declare(expand: Expansion) -> Rule:
        arity = expand.__code__.co_argcount
        refined = define(
            expand.__name__,
            arity + 1,
            "float",
            expand.__doc__ or "",
            expand=lambda *operands: expand(*operands[:arity]),
            pullbacks=[*[None] * arity, lambda cotangent, *_: cotangent],
            cost=cost,
        )
        return lambda *values: refined(*values[:arity], formula(*values))

    return declare


define("lookup", 1, "lookup", "", cost=4)
act.OPERATIONS["lookup"] = act.LookupOp
