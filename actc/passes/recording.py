"""The tape of a loop or a branch: which of its values the reverse pass saves, and a copy that saves them.

Each saved value has a stack of its own, so a loop of any length and any nesting needs no layout.
What follows from the steps' numbers and from arrays outside the loop is computed again instead.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import scf
from xdsl.ir import Attribute, Block, Operation, SSAValue

from actc.dialects import act, ad, arr, flow
from actc.dialects.builder import Builder, block_of
from actc.dialects.types import I64, array_type, count_of, element_of, is_stack, shape_of
from actc.passes.carried import domain_of
from actc.passes.fuse import broadcasts, expands
from actc.passes.rewriter import Rewriter, ancestors, blocks_of, inputs_of
from actc.primitives import arrays, control
from actc.primitives.record import PRIMITIVES
from actc.primitives.term import Term, constant

Resolve = Callable[[SSAValue], Term]
Saved = SSAValue | flow.LoopOp | arr.ScatterOp
"""A value, the number of steps that a loop with an exit took, or the elements that a write overwrote."""
_CHEAP = 2


def type_of(saved: Saved) -> Attribute:
    if isinstance(saved, arr.ScatterOp):
        return array_type(element_of(saved.result.type), domain_of(saved))
    return saved.type if isinstance(saved, SSAValue) else I64.type


def _is_broadcast(op: object) -> bool:
    return isinstance(op, arr.GatherOp) and broadcasts(op.map, shape_of(op.result.type))


class Tape:
    def __init__(self, outermost: Operation) -> None:
        self.outermost, self.blocks = outermost, set(outermost.walk_blocks())
        self.saved: list[Saved] = []
        self._varying: set[SSAValue] = {value for block in self.blocks for value in block.args}
        for op in outermost.walk():
            is_formula = isinstance(op, act.ElementwiseOp | act.ConstantOp | arr.IotaOp | arr.GatherOp)
            if not is_formula or not self._varying.isdisjoint(op.operands):
                self._varying.update(op.results)

    def is_inside(self, value: SSAValue) -> bool:
        return block_of(value) in self.blocks

    def saved_in(self, op: Operation) -> list[Saved]:
        blocks = set(op.walk_blocks())
        return [x for x in self.saved if (block_of(x) if isinstance(x, SSAValue) else x.parent) in blocks]

    def is_recomputed(self, value: SSAValue) -> bool:
        """Whether saving what it is made from takes no more room than saving it."""
        op = value.owner
        if value not in self._varying or isinstance(op, ad.VariableOp):
            return True
        if isinstance(op, arr.GatherOp):
            return op.operands[0] not in self._varying or self._reads_all(op)
        if not isinstance(op, act.ElementwiseOp):
            return False
        is_cheap = (
            PRIMITIVES[op.primitive].cost <= _CHEAP and len(self._varying.intersection(op.operands)) == 1
        )
        arrays = [operand.owner for operand in op.operands if shape_of(operand.type)]
        return is_cheap or op.primitive == "product" or (bool(arrays) and all(map(_is_broadcast, arrays)))

    def _reads_all(self, op: arr.GatherOp) -> bool:
        source, result = op.operands[0].type, op.result.type
        if op.map.operand_count or not shape_of(result):
            return not shape_of(source)
        return count_of(source) == count_of(result) or expands(op.map, shape_of(result), shape_of(source))


class Recorder(Rewriter):
    """Copies a loop or a branch. The copy's first results are the original's."""

    def __init__(self, builder: Builder, tape: Tape) -> None:
        super().__init__(builder)
        self.tape, self._saved = tape, set(tape.saved)
        self.stacks = {saved: control.stack_for(builder, type_of(saved)) for saved in tape.saved}
        self.steps: Term | None = None
        """Those of the last loop with an exit."""

    def record(self, resolve: Resolve) -> Operation | None:
        op = self.tape.outermost
        self.values.update(_inputs(op, resolve, Rewriter(self.builder)))
        self.visit(op)
        return self.builder.block.last_op

    def _push(self, values: Sequence[SSAValue]) -> None:
        for value in filter(self._saved.__contains__, values):
            self.stacks[value] = control.push(self.stacks[value], self.term(value))

    def visit(self, op: Operation) -> None:
        super().visit(op)
        self._push(op.results)

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, arr.ScatterOp) and op in self._saved:
            overwritten = arrays.gather(operands[0], domain_of(op), op.map, operands[2:])
            self.stacks[op] = control.push(self.stacks[op], overwritten)
        if not isinstance(op, flow.LoopOp | scf.IfOp):
            return self.copy(op, operands)
        keys, count = self.tape.saved_in(op), len(op.results)
        stacks = [self.stacks[key] for key in keys]

        def run(block: Block, arguments: list[Term], given: list[Term]) -> list[Term]:
            self.stacks.update(zip(keys, given, strict=False))
            self.values.update(zip(block.args, arguments, strict=True))
            self._push(block.args)
            values = self.inline(block, arguments)
            counter = [given[-1] + 1] if len(values) > count else []
            return [*values[:count], *(self.stacks[key] for key in keys), *counter, *values[count:]]

        if isinstance(op, scf.IfOp):
            sides = [partial(run, block, [], stacks) for block in blocks_of(op)]
            results = control.branch(operands[0], *sides)
        else:
            starts = [*operands, *stacks, *[constant(self.builder, 0, I64)] * op.exits]
            step = lambda carried: run(op.body, carried[:count], carried[count:])  # noqa: E731
            results = control.loop(self.builder, op.step, op.length, starts, step)
            self.steps = results[-1] if op.exits else None
            if op in self._saved:
                self.stacks[op] = control.push(self.stacks[op], results[-1])
        self.stacks.update(zip(keys, results[count:], strict=False))
        return results[:count]


def _inputs(op: Operation, resolve: Resolve, copier: Rewriter) -> dict[SSAValue, Term]:
    """What a copy of the op takes. The original uses up its stacks, so those are filled once more."""
    found: dict[SSAValue, Term] = {}
    for value in inputs_of(op):
        if is_stack(value.type) and value not in copier.values:
            assert isinstance(value.owner, Operation)
            copier.values.update(_inputs(value.owner, resolve, copier))
            copier.visit(value.owner)
        found[value] = copier.values[value] if is_stack(value.type) else resolve(value)
    return found


def take_place(original: Operation, recording: Operation) -> None:
    """Let a recording do the work of its original too, if the two still stand in one block."""
    block = original.parent
    if block is None or recording.parent is not block:
        return
    later, op = set[Operation](), original
    while op := op.next_op:
        later.add(op)
    needed = ancestors(inputs_of(recording), set(inputs_of(original)))
    for op in (*filter(later.__contains__, needed), recording):
        block.insert_op_before(block.detach_op(op), original)
    for old, new in zip(original.results, recording.results, strict=False):
        old.replace_all_uses_with(new)
    block.erase_op(original, safe_erase=False)
