"""The reverse pass of a loop or a branch: the same control, backwards, which pops what a recording pushed.

It is built twice. The first time has a placeholder for each value that could be saved, and those that
turn out to be used are the tape. The cotangent of an array from outside a loop is carried through it,
so reading an element costs one addition in place.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, ad, arr, flow
from actc.dialects.base import Hoisting, yielded
from actc.dialects.builder import Builder, block_of
from actc.dialects.symbolic import symbol
from actc.dialects.types import element_of
from actc.passes.carried import has_independent_steps, only_writes
from actc.passes.histories import History, worth_restoring
from actc.passes.recording import Recorder, Resolve, Saved, Tape, type_of
from actc.passes.rewriter import Rewriter, ancestors, blocks_of, body_ops, captures, inputs_of, remove_unused
from actc.primitives import arrays, control
from actc.primitives.term import Term

Cotangents = list[tuple[SSAValue, Term]]
Threaded = Saved | History
"""What passes through the reverse loops besides cotangents: a stack, or an array that is being restored."""
Totals = dict[SSAValue, Term]
Backpropagate = Callable[[Cotangents, Sequence[SSAValue], Resolve], list[Term]]


class Replay:
    """The forward values of one block, where its reverse is being built. It is a `Resolve`."""

    def __init__(self, reversal: Reversal, block: Block, outer: Resolve) -> None:
        self.reversal, self.block, self.outer = reversal, block, outer
        self.builder, self.place = reversal.builder, reversal.builder.block
        self.known: dict[Saved, Term] = {}
        histories = [history for history in reversal.histories if block in history.last]
        self.restored = {history: (history.last[block], reversal.stacks[history]) for history in histories}
        """For each array whose writes are undone: the version that the reverse pass has reached."""
        self.writes = [op for op in block.ops if any(history.version_from(op) for history in histories)]
        self._places = {op: at for at, op in enumerate(block.ops)} if self.writes else {}

    def version(self, value: SSAValue) -> Term | None:
        """The value, if it is what a restored array is now."""
        replay, passed = self, set[History]()
        while isinstance(replay, Replay):
            for history, (version, term) in replay.restored.items():
                if version is value and history not in passed:
                    return term
            passed.update(replay.restored)
            replay = replay.outer
        return None

    def is_recomputed(self, value: SSAValue) -> bool:
        op = value.owner
        is_restored = isinstance(op, arr.GatherOp) and self.version(op.operands[0]) is not None
        return is_restored or self.reversal.tape.is_recomputed(value)

    def in_order(self, ops: list[Operation]) -> list[Operation]:
        """Where writes are undone, the reverse pass must meet them as the block has them."""
        return sorted(ops, key=lambda op: self._places.get(op, -1))

    def rewind(self, op: Operation | None) -> None:
        """Undo the writes that come after the op, or all."""
        while self.writes and (op is None or self._places[self.writes[-1]] > self._places[op]):
            write = self.writes[-1]
            if isinstance(write, arr.ScatterOp):
                (history,) = (history for history in self.restored if history.version_from(write))
                old, indices = self.saved(write), [*map(self, write.operands[2:])]
                now = self.restored[history][1]
                self.reversal.stacks[history] = arrays.scatter(now, old, write.map, indices, "set")
                self.note_undone(write)
            else:
                self.reversal.pull(write, [None] * len(write.results), {}, set(), self)

    def note_undone(self, op: Operation) -> None:
        if self.writes and self.writes[-1] is op:
            self.writes.pop()
            for history in self.restored:
                if version := history.version_from(op):
                    self.restored[history] = history.earlier[version], self.reversal.stacks[history]

    def __call__(self, value: SSAValue) -> Term:
        if (restored := self.version(value)) is not None:
            return restored
        if block_of(value) is not self.block:
            return self.outer(value)
        if value not in self.known:
            is_found = lambda x: x in self.known or block_of(x) is not self.block or not self.is_recomputed(x)  # noqa: E731
            for op in ancestors([value], _Where(is_found)):
                copier = Rewriter(self.builder)
                copier.values.update((operand, self(operand)) for operand in op.operands)
                with self.builder.back_in(self.place):
                    copier.visit(op)
                self.known[op.results[0]] = copier.term(op.results[0])
        return self.saved(value)

    def saved(self, key: Saved) -> Term:
        if key not in self.known:
            with self.builder.back_in(self.place):
                (placeholder,) = self.builder.add(ad.UnsavedOp, (), [type_of(key)])
            self.reversal.placeholders[placeholder] = key
            self.known[key] = Term(self.builder, placeholder)
        return self.known[key]

    def begin(self) -> None:
        """Pop the block's saved values, and define its sizes again."""
        self._pop(self.block.args)
        for op in body_ops(self.block):
            if isinstance(op, flow.SizeOp):
                control.define_size(op.defines, self(op.operands[0]))
            self._pop([*op.results, op] if isinstance(op, flow.LoopOp | arr.ScatterOp) else op.results)

    def _pop(self, keys: Sequence[Saved]) -> None:
        stacks = self.reversal.stacks
        for key in filter(stacks.__contains__, keys):
            stacks[key], self.known[key] = control.pop(stacks[key], type_of(key))


class Rerun:
    """The forward values of one step, from running it again. It is a `Resolve`."""

    def __init__(self, builder: Builder, op: flow.LoopOp, outer: Resolve) -> None:
        self.copier = Rewriter(builder)
        self.copier.values.update((value, outer(value)) for value in captures(op))
        self.copier.inline(op.body, [outer(start) for start in op.operands])

    def __call__(self, value: SSAValue) -> Term:
        return self.copier.term(value)


def _is_run_again(op: flow.LoopOp) -> bool:
    """A step that needs nothing of the others can be. Each inner `while` then has a tape that stays in the cache."""
    has_while = any(isinstance(inner, flow.LoopOp) and inner.exits for inner in op.body.walk())
    return op.independent and has_while and only_writes(op)


class _Where:
    def __init__(self, test: Callable[[SSAValue], bool]) -> None:
        self._test = test

    def __contains__(self, value: SSAValue) -> bool:
        return self._test(value)


def _useful_carries(op: flow.LoopOp, found: Sequence[Term | None]) -> list[int]:
    """Those whose cotangent may not be zero."""
    useful, outside = [at for at, cotangent in enumerate(found) if cotangent is not None], set(captures(op))
    while True:
        roots = [op.nexts[at] for at in useful]
        read = {*roots, *(value for inner in ancestors(roots, outside) for value in inputs_of(inner))}
        floats = (x.index for x in op.body.args if x in read and element_of(x.type).is_float)
        if (grown := sorted({*useful, *floats})) == useful:
            return useful
        useful = grown


class Reversal:
    """Of an outermost loop or branch, and of all inside it."""

    def __init__(self, builder: Builder, op: Operation, backpropagate: Backpropagate) -> None:
        self.builder, self.backpropagate = builder, backpropagate
        self.tape = Tape(op)
        self.histories: list[History] = []
        self.stacks: dict[Threaded, Term] = {}
        self.placeholders: dict[SSAValue, Saved] = {}
        self.outermost_steps: Term | None = None
        self.recording: Operation | None = None

    def record_and_pull(
        self, found: list[Term | None], so_far: Totals, active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        op = self.tape.outermost
        outside = {value: resolve(value) for value in inputs_of(op)}.__getitem__
        self._find_saved(partial(self.pull, op, found, so_far, active, outside))
        self.histories = worth_restoring(op, set(self.tape.saved))
        last_versions: dict[Threaded, Term] = {history: resolve(history.result) for history in self.histories}
        if self.histories:
            self.tape.saved, self.stacks = [], dict(last_versions)
            self._find_saved(partial(self.pull, op, found, so_far, active, outside))

        recorder = Recorder(self.builder, self.tape)
        if self.tape.saved or getattr(op, "exits", False):
            self.recording = recorder.record(resolve)
        self.stacks, self.outermost_steps = {**recorder.stacks, **last_versions}, recorder.steps
        return self.pull(op, found, so_far, active, outside)

    def _find_saved(self, pull: Callable[[], Cotangents]) -> None:
        trial = Block()
        with self.builder.inside(trial, Hoisting.NONE):
            self.outermost_steps = arrays.iota(self.builder, (), symbol("steps"))
            trial.add_op(act.YieldOp.create(operands=[term.value for _, term in pull()]))
        remove_unused(trial)
        used = (inner.result for inner in trial.walk() if isinstance(inner, ad.UnsavedOp))
        self.tape.saved = list(dict.fromkeys(self.placeholders[x] for x in used if x in self.placeholders))
        trial.drop_all_references()

    def _threaded(self, op: Operation) -> list[Threaded]:
        return [*self.tape.saved_in(op), *(history for history in self.histories if history.version_from(op))]

    def pull(
        self, op: Operation, found: list[Term | None], so_far: Totals, active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        """The cotangents of the op's inputs. Those of its captures include what they had `so_far`."""
        with self.builder.at(op.location):
            if isinstance(op, flow.LoopOp):
                pulled = self._pull_loop(op, found, so_far, active, resolve)
            else:
                pulled = self._pull_branch(op, found, so_far, active, resolve)
        if isinstance(resolve, Replay):
            resolve.note_undone(op)
        return pulled

    def _reverse_block(
        self,
        block: Block,
        roots: Cotangents,
        sources: list[SSAValue],
        stacks: dict[Threaded, Term],
        resolve: Resolve,
    ) -> list[Term]:
        self.stacks.update(stacks)
        replay = Replay(self, block, resolve)
        replay.begin()
        cotangents = self.backpropagate(roots, sources, replay)
        replay.rewind(None)
        return [*cotangents, *(self.stacks[key] for key in stacks)]

    def _finish(self, results: list[Term], keys: list[Threaded]) -> None:
        self.stacks.update(zip(keys, results[len(results) - len(keys) :], strict=True))
        for block in blocks_of(results[0].value.owner) if results else ():  # pyright: ignore[reportArgumentType]
            remove_unused(block)

    def _pull_branch(
        self, op: Operation, found: list[Term | None], so_far: Totals, active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        captured = [value for value in captures(op) if value in active]
        stacks = {key: self.stacks[key] for key in self._threaded(op)}

        def side(block: Block) -> list[Term]:
            seeds = [
                (value, term) for value, term in zip(yielded(block), found, strict=True) if term is not None
            ]
            return self._reverse_block(block, [*so_far.items(), *seeds], captured, stacks, resolve)

        results = control.branch(resolve(op.operands[0]), *(partial(side, block) for block in blocks_of(op)))
        self._finish(results, list(stacks))
        return list(zip(captured, results, strict=False))

    def _pull_loop(
        self,
        op: flow.LoopOp,
        found: list[Term | None],
        so_far: Totals,
        active: set[SSAValue],
        resolve: Resolve,
    ) -> Cotangents:
        useful, keys = _useful_carries(op, found), self._threaded(op)
        captured = [value for value in captures(op) if value in active]
        length, back = op.length, f"{op.step}_back"
        if op.exits:
            steps = resolve.saved(op) if isinstance(resolve, Replay) else self.outermost_steps
            assert steps is not None
            length = control.define_size(self.builder.new_size_name(f"{op.step}_count"), steps)

        def step(carried: list[Term]) -> list[Term]:
            control.define_size(op.step, arrays.iota(self.builder, (), length - 1 - symbol(back)))
            roots = list(zip([*(op.nexts[at] for at in useful), *captured], carried, strict=False))
            stacks = dict(zip(keys, carried[len(roots) :], strict=True))
            sources = [*(op.body.args[at] for at in useful), *captured]
            if _is_run_again(op) and not keys:
                return self.backpropagate(roots, sources, Rerun(self.builder, op, resolve))
            return self._reverse_block(op.body, roots, sources, stacks, resolve)

        given = [*((op.results[at], found[at]) for at in useful), *((x, so_far.get(x)) for x in captured)]
        starts = [control.zero_of(self.builder, x.type) if term is None else term for x, term in given]
        results = control.loop(
            self.builder, back, length, [*starts, *(self.stacks[key] for key in keys)], step
        )
        self._finish(results, keys)
        if op.independent and results and isinstance(made := results[0].value.owner, flow.LoopOp):
            made.set(independent=has_independent_steps(made, op.step))
        return list(zip([*(op.operands[at] for at in useful), *captured], results, strict=False))
