"""The `flow` dialect: loops over values, sizes that come from data, and the stacks that reverse a loop.

    %last = flow.loop %first step(t) length(n) : f64 { ^bb0(%total: f64): ... act.yield %next }

A loop's step and a `flow.size` are *local* sizes. Types and maps may use one from its definition to the
end of its block. A branch is an `scf.if`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from xdsl.ir import Attribute, Dialect, Operation, SSAValue

from actc.dialects import base
from actc.dialects.base import Hoisting, Op, require, require_types, yielded
from actc.dialects.symbolic import Expr, expr, is_size
from actc.dialects.types import BOOL, I64, StackType, element_of, is_stack, sizes_of

ENDLESS = expr(1 << 62)
"""The length of a loop that only its own test ends."""


class LoopOp(Op):
    """At most `length` steps, which the size called `step` counts from 0. The operands pass from step
    to step. With `exits`, the region yields one more value, and the loop ends once that is true.
    If it is `independent`, each step touches a part of the carries that no other does."""

    name = "flow.loop"
    result_count = None
    region_count = 1
    is_pure = False
    hoisting = Hoisting.NONE
    step = base.word()
    length = base.expression(ENDLESS)
    exits = base.flag()
    independent = base.flag()

    @property
    def nexts(self) -> Sequence[SSAValue]:
        """The carries that a step yields."""
        return yielded(self.body)[: len(self.operands)]

    def check(self) -> None:
        require(is_size(self.step), "the step needs a name of its own")
        require(all(map(is_size, self.length.symbols)), "the length must be a size")
        require(not (self.exits and self.independent), "a loop with an exit is not independent")
        require_types(self.body.args, self.operand_types, "the region's arguments")
        require_types(self.results, self.operand_types, "the results")
        wanted = [*self.operand_types, *[BOOL.type] * self.exits]
        require_types(yielded(self.body), wanted, "the yielded values")


class SizeOp(Op):
    """Gives the name `defines` to its operand, as a size. One that is negative counts as 0."""

    name = "flow.size"
    operand_count = (1, 1)
    result_count = 0
    is_pure = False
    defines = base.word()

    def check(self) -> None:
        require(is_size(self.defines), "a size needs a name of its own")
        require_types(self.operands, [I64.type], "the operand")


class StackOp(Op):
    """An empty stack. A stack is used once: each op that takes it gives the next."""

    name = "flow.stack"
    operand_count = (0, 0)
    is_pure = False

    def check(self) -> None:
        require(is_stack(self.result.type), "flow.stack makes a stack")


def check_item(stack: Attribute, item: Attribute) -> None:
    require(is_stack(stack) and not is_stack(item), "it needs a stack, and an array or a scalar")
    require(element_of(stack) is element_of(item), "element types must match")


class PushOp(Op):
    """`flow.push %stack, %array`: the stack with the array's elements on top."""

    name = "flow.push"
    operand_count = (2, 2)
    is_pure = False

    def check(self) -> None:
        check_item(*self.operand_types)
        require_types(self.results, self.operand_types[:1], "the result")


class PopOp(Op):
    """The rest of a stack, and the array that was on top. Zeros lie under its bottom."""

    name = "flow.pop"
    operand_count = (1, 1)
    result_count = 2
    is_pure = False

    def check(self) -> None:
        check_item(*self.result_types)
        require_types(self.operands, self.result_types[:1], "the operand")


class ReleaseOp(Op):
    """Gives a stack's memory to the kernel's caller, who must free it. The result is its address."""

    name = "flow.release"
    operand_count = (1, 1)
    is_pure = False

    def check(self) -> None:
        require(is_stack(self.operands[0].type), "the operand must be a stack")
        require_types(self.results, [I64.type], "the result")


def is_barrier(op: Operation) -> bool:
    """Whether later ops depend on it, though not as an operand: it defines a size, or is a check that guards."""
    return isinstance(op, SizeOp) or "guards" in op.properties


def is_in_loop(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (isinstance(parent, LoopOp) or is_in_loop(parent))


def local_sizes(op: Operation) -> set[str]:
    """Those that are defined inside the op."""
    steps = {inner.step for inner in op.walk() if isinstance(inner, LoopOp)}
    return steps | {inner.defines for inner in op.walk() if isinstance(inner, SizeOp)}


def _expressions(op: Operation) -> Iterator[Expr]:
    for value in (*op.results, *op.operands):
        yield from sizes_of(value.type)
    for clause in op.properties.values():
        if isinstance(clause, base.EXPR | base.EXPRS):
            yield from clause.data if clause.is_list else [clause.data]
        elif isinstance(clause, base.MAP):
            yield from (*clause.data.results, *clause.data.conditions)


def sizes_used(op: Operation) -> set[str]:
    """The sizes in the types and clauses of an op, and of the ops inside it."""
    found = (value for inner in op.walk() for value in _expressions(inner))
    return {name for value in found for name in value.symbols if is_size(name)}


def dialect() -> Dialect:
    return Dialect("flow", [LoopOp, SizeOp, StackOp, PushOp, PopOp, ReleaseOp], [StackType])
