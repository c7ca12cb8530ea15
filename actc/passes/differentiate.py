"""Carries out `ad.forward`, `ad.reverse`, `ad.jvp` and `arr.vmap`, innermost first.

    %y, %tape = ad.forward %x { act.gelu }        %y, %t = ad.primitive_forward %x primitive(gelu)
    %dx = ad.reverse %tape, %dy               =>  %dx = ad.primitive_reverse %t, %dy wrt(0)

A value used twice gets the sum of two cotangents, and an unused one a zero. Forward mode is the
reverse pass of the reverse pass, which is linear, so each op needs only one rule.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, ad, arr, flow
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.symbolic import Expr
from actc.dialects.types import element_of
from actc.errors import CompileError
from actc.passes.divergence import has_flow
from actc.passes.mapping import map_steps
from actc.passes.pullbacks import ARRAY_PULLBACKS, primitive_pullback
from actc.passes.recording import Resolve, take_place
from actc.passes.reversal import Cotangents, Replay, Rerun, Reversal, Totals
from actc.passes.rewriter import (
    FunctionPass,
    Rewriter,
    ancestors,
    body_ops,
    captures,
    contains,
    inputs_of,
    reapply,
    rebuild,
    remove_unused,
)
from actc.passes.routines.pullbacks import routine_pullback
from actc.primitives import arrays, control
from actc.primitives.arithmetic import stored
from actc.primitives.record import PRIMITIVES
from actc.primitives.term import Term, terms, values_of


def _is_float(value: SSAValue) -> bool:
    return value.type != ad.TAPE and element_of(value.type).is_float


def _differentiable_inputs(op: Operation) -> list[SSAValue]:
    if isinstance(op, act.ElementwiseOp):
        rules = PRIMITIVES[op.primitive].pullbacks
        return [value for value, rule in zip(op.operands, rules, strict=True) if rule]
    return inputs_of(op)


class _Differentiator(Rewriter):
    """Inlines each forward pass, and finds its reverse pass by walking back over what it built."""

    def __init__(self, builder: Builder) -> None:
        super().__init__(builder)
        self.tapes: dict[SSAValue, tuple[list[Term], list[Term]]] = {}
        self.nesting = 0
        """How many derivatives will still be taken of what is being built."""
        self.masking = 0
        """How many vmaps with loops or branches are around it. Their masks do not reach into a checkpoint."""
        self.recorded: list[tuple[Operation, Operation]] = []
        """Loops and branches, each with a copy that also writes a tape."""

    def use_recordings(self, block: Block) -> None:
        """In a block that is finished, let each recording take the place of its original."""
        inside = set(block.walk())
        for original, recording in self.recorded:
            if recording in inside:
                take_place(original, recording)

    @contextmanager
    def differentiating(self) -> Iterator[None]:
        self.nesting += 1
        yield
        self.nesting -= 1

    def variables(self, values: Sequence[Term]) -> list[Term]:
        made = (self.builder.add(ad.VariableOp, [x.value], [x.value.type])[0] for x in values)
        return terms(self.builder, list(made))

    def forward(self, block: Block, operands: Sequence[Term]) -> tuple[list[Term], list[Term]]:
        inputs = self.variables(operands)
        with self.differentiating():
            return inputs, self.inline(block, inputs)

    def reverse(self, inputs: list[Term], outputs: list[Term], seeds: Sequence[Term]) -> list[Term]:
        roots = list(zip(values_of(outputs), seeds, strict=True))
        return self.backpropagate(roots, values_of(inputs), lambda value: Term(self.builder, value))

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        match op:
            case ad.ForwardOp():
                tape = self.tapes[op.results[-1]] = self.forward(op.body, operands)
                return [*tape[1], Term(self.builder, op.results[-1])]
            case ad.ReverseOp():
                return self.reverse(*self.tapes[op.operands[0]], operands[1:])
            case ad.JvpOp():
                count = len(operands) // 2
                inputs, outputs = self.forward(op.body, operands[:count])
                seeds = self.variables([arrays.zeros_like(output) for output in outputs])
                with self.differentiating():
                    pulled = self.reverse(inputs, outputs, seeds)
                return [*outputs, *self.reverse(seeds, pulled, operands[count:])]
            case ad.CheckpointOp() if not self.nesting or self.masking:
                return self.inline(op.body, [])
            case arr.VmapOp():
                self.masking += has_flow(op.body)
                region = self.copy_region(op.body)
                self.masking -= has_flow(op.body)
                self.use_recordings(region.block)
                remove_unused(region.block)  # A rule on complex terms leaves their pairs behind.
                results = map_steps(self.builder, op.length, region.block, operands)
                region.drop_all_references()
                return results
            case arr.ScanOp():
                carries, inputs = operands[: op.carries], operands[op.carries :]
                step = lambda c, x: self.inline(op.body, c + x)  # noqa: E731
                return self.scan(op.length, carries, inputs, step, op.reverse)[: len(op.results)]
            case ad.PrimitiveForwardOp() | ad.PrimitiveReverseOp() if self.nesting or self.builder.depth:
                raise CompileError("run inline-suffix-passes before differentiating again")
            case _:
                return self.copy(op, operands)

    def scan(
        self,
        length: Expr,
        carries: list[Term],
        inputs: list[Term],
        step: Callable[[list[Term], list[Term]], list[Term]],
        reverse: bool,
    ) -> list[Term]:
        """A scan that, if it is to be differentiated, also stacks what is dear to recompute."""

        def recording(carried: list[Term], slices: list[Term]) -> list[Term]:
            outputs = step(carried, slices)
            if not self.nesting:
                return outputs
            ops = takewhile(lambda op: not isinstance(op, flow.SizeOp), self.builder.block.ops)
            dear = [op.result for op in ops if isinstance(op, arr.ReduceOp)]
            return [*outputs, *carried, *terms(self.builder, dear)]

        return arrays.scan(self.builder, length, carries, inputs, recording, reverse)

    def backpropagate(self, roots: Cotangents, sources: Sequence[SSAValue], resolve: Resolve) -> list[Term]:
        """The cotangents of `sources`. `resolve` finds a forward value where the builder stands."""
        ops = ancestors([value for value, _ in roots], set(sources))
        if isinstance(resolve, Replay):
            ops = resolve.in_order(ops)
        active = {value for value in sources if _is_float(value)}
        for op in ops:
            if not active.isdisjoint(_differentiable_inputs(op)):
                active.update(filter(_is_float, op.results))
        totals: Totals = {}

        def add(cotangents: Cotangents) -> None:
            for value, term in cotangents:
                if value in active and term.constant != 0:
                    totals[value] = totals[value] + term if value in totals else term

        add(roots)
        request = self.builder.location
        for op in reversed(ops):
            if any(result in totals and result not in sources for result in op.results):
                found = [totals.get(result) if result not in sources else None for result in op.results]
                self.builder.location = op.location  # A derivative belongs to its value's line.
                add(self.pull(op, found, totals, active, resolve))
        self.builder.location = request
        return [totals[v] if v in totals else control.zero_of(self.builder, v.type) for v in sources]

    def pull(
        self, op: Operation, found: list[Term | None], totals: Totals, active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        """What to add to the `totals`. A rule that adds in place takes its total out of them."""
        if isinstance(resolve, Replay):
            resolve.rewind(op)
        if isinstance(op, arr.ScanOp):
            return self.pull_scan(op, found, active, resolve)
        if isinstance(op, ad.CheckpointOp):
            return self.pull_checkpoint(op, found, active, resolve)
        if isinstance(op, flow.LoopOp | scf.IfOp):
            so_far = {value: totals.pop(value) for value in captures(op) if value in totals}
            return self.pull_flow(op, found, so_far, active, resolve)
        if isinstance(op, flow.PushOp | flow.PopOp):
            return self.pull_stack(op, found)
        if isinstance(op, arr.GatherOp) and isinstance(resolve, Replay | Rerun) and op.operands[0] in totals:
            source, *indices = op.operands
            assert found[0] is not None
            return [(source, arrays.scatter(totals.pop(source), found[0], op.map, [*map(resolve, indices)]))]
        return self.pull_by_rule(op, found, active, resolve)

    def pull_by_rule(
        self, op: Operation, found: list[Term | None], active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        """For an op whose rule takes its operands, its results and a cotangent for each result."""
        operands, results = [resolve(v) for v in op.operands], [resolve(v) for v in op.results]
        cotangents = [arrays.zeros_like(y) if c is None else c for c, y in zip(found, results, strict=True)]
        wanted = [at for at, value in enumerate(op.operands) if value in active]
        if isinstance(op, ad.VariableOp):
            pulled = cotangents
        elif isinstance(op, ad.CustomOp):
            pulled = self.pull_custom(op, operands, cotangents, active, resolve)
            pulled = [pulled[at] for at in wanted]
        elif isinstance(op, arr.RoutineOp):
            pulled = routine_pullback(op, operands, results, cotangents)
            pulled = [pulled[at] for at in wanted]
        elif isinstance(op, act.ElementwiseOp):
            wanted = [at for at in wanted if PRIMITIVES[op.primitive].pullbacks[at]]
            pulled = self.pull_primitive(op.primitive, wanted, cotangents[0], operands, results[0])
        elif type(op) in ARRAY_PULLBACKS:
            rule = ARRAY_PULLBACKS[type(op)]
            if isinstance(resolve, Replay | Rerun):
                wanted.reverse()  # A scatter's updates read the cotangent before its base overwrites that.
            pulled = [rule(op, at, cotangents[0], operands, results[0]) for at in wanted]
        else:
            raise CompileError(f"{op.name} has no derivative")
        return [(op.operands[at], term) for at, term in zip(wanted, pulled, strict=True)]

    def pull_flow(
        self, op: Operation, found: list[Term | None], so_far: Totals, active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        if isinstance(resolve, Replay):
            return resolve.reversal.pull(op, found, so_far, active, resolve)
        reversal = Reversal(self.builder, op, self.backpropagate)
        pulled = reversal.record_and_pull(found, so_far, active, resolve)
        if reversal.recording:
            self.recorded.append((op, reversal.recording))
        return pulled

    def pull_stack(self, op: flow.PushOp | flow.PopOp, found: list[Term | None]) -> Cotangents:
        """A stack's cotangent is a stack, and a push and a pop are each other's reverse."""
        pairs = zip(op.results, found, strict=True)
        stack, *item = (control.zero_of(self.builder, x.type) if term is None else term for x, term in pairs)
        pulled = [control.push(stack, *item)] if item else control.pop(stack, op.operands[1].type)
        return list(zip(op.operands, pulled, strict=True))

    def pull_primitive(
        self, name: str, wanted: list[int], cotangent: Term, operands: list[Term], result: Term
    ) -> list[Term]:
        if self.nesting or self.builder.depth:
            return [primitive_pullback(name, at, cotangent, operands, result) for at in wanted]
        _, tape = self.builder.add(
            ad.PrimitiveForwardOp, values_of(operands), [result.value.type, ad.TAPE], primitive=name
        )
        types = [operands[at].value.type for at in wanted]
        pulled = self.builder.add(ad.PrimitiveReverseOp, [tape, cotangent.value], types, wrt=tuple(wanted))
        return terms(self.builder, pulled)

    def replayer(self, op: Operation, resolve: Resolve) -> Rewriter:
        replay = Rewriter(self.builder)
        replay.values.update((value, resolve(value)) for value in captures(op))
        return replay

    def pull_checkpoint(
        self, op: ad.CheckpointOp, found: list[Term | None], active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        """The inputs are `stored`, so that the builder does not find the forward pass's ops and share those."""
        replay, inputs = self.replayer(op, resolve), [value for value in captures(op) if value in active]
        variables = self.variables([stored(resolve(value)) for value in inputs])
        replay.values.update(zip(inputs, variables, strict=True))
        pairs = [pair for pair in zip(replay.inline(op.body, []), found, strict=True) if pair[1] is not None]
        pulled = self.reverse(
            variables, [output for output, _ in pairs], [seed for _, seed in pairs if seed is not None]
        )
        return list(zip(inputs, pulled, strict=True))

    def pull_custom(
        self,
        op: ad.CustomOp,
        operands: list[Term],
        cotangents: list[Term],
        active: set[SSAValue],
        resolve: Resolve,
    ) -> list[Term]:
        if not active.isdisjoint(captures(op)):
            raise CompileError(
                "a custom_vjp function is differentiated in a value that it captures; "
                "pass that value as an argument"
            )
        replay = self.replayer(op, resolve)
        residuals = replay.inline(op.body, operands)[len(op.results) :]
        return replay.inline(op.regions[1].block, [*residuals, *cotangents])

    def pull_scan(
        self, op: arr.ScanOp, found: list[Term | None], active: set[SSAValue], resolve: Resolve
    ) -> Cotangents:
        count, body = op.carries, op.body
        values = yielded(body)
        floats = [at for at in range(count) if _is_float(op.results[at])]
        seeded = [at for at in range(count, len(values)) if found[at] is not None]
        sliced = [at for at in range(count, len(op.operands)) if op.operands[at] in active]
        captured = [value for value in captures(op) if value in active]
        stacks = dict(zip(values[count:], op.results[count:], strict=True))
        if any(argument not in stacks for argument in body.args[:count]):
            # The scan was made by a rule, without its tape, so it runs once more to record one.
            replay = self.replayer(op, resolve)
            operands = [resolve(value) for value in op.operands]
            with self.differentiating():
                taped = self.scan(
                    op.length,
                    operands[:count],
                    operands[count:],
                    lambda c, x: replay.inline(body, c + x),
                    op.reverse,
                )
            saved = dict(zip(body.args[:count], taped[len(values) :], strict=False))
        else:
            saved = {
                value: resolve(stack)
                for value, stack in stacks.items()
                if value in body.args[:count]
                or (isinstance(value.owner, arr.ReduceOp) and value.owner.parent is body)
            }
        saved.update(zip(body.args[count:], map(resolve, op.operands[count:]), strict=True))

        def step(carried: list[Term], slices: list[Term]) -> list[Term]:
            replay = self.replayer(op, resolve)
            replay.values.update(zip(saved, slices, strict=False))
            for inner in body_ops(body):
                if isinstance(inner, flow.SizeOp) or not all(result in saved for result in inner.results):
                    replay.visit(inner)
            roots = list(
                zip([values[at] for at in floats + seeded], carried + slices[len(saved) :], strict=True)
            )
            sources = [*(body.args[at] for at in floats + sliced), *captured]
            return self.backpropagate(roots, sources, replay.term)

        last = [
            arrays.zeros_like(resolve(op.results[at])) if (c := found[at]) is None else c for at in floats
        ]
        seeds = [term for term in found[count:] if term is not None]
        results = self.scan(op.length, last, [*saved.values(), *seeds], step, not op.reverse)
        direct = [op.operands[at] for at in floats + sliced]
        # `sink-from-scans` moves these sums, and what only they need, out of the loop.
        sums = [arrays.reduce(stack, "add", [0]) for stack in results[len(direct) :][: len(captured)]]
        return [*zip(direct, results, strict=False), *zip(captured, sums, strict=True)]


class _Finisher(Rewriter):
    """Removes the markers that differentiation needed, and puts each tape beside its value."""

    def inline(self, block: Block, arguments: Sequence[Term]) -> list[Term]:
        if not self.values:
            forwards = (op for op in block.ops if isinstance(op, ad.PrimitiveForwardOp))
            self.taped = {(op.primitive, *op.operands) for op in forwards}
        return super().inline(block, arguments)

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, ad.VariableOp):
            return operands
        if isinstance(op, ad.CustomOp | ad.CheckpointOp):
            return self.inline(op.body, operands)[: len(op.results)]
        if isinstance(op, act.ElementwiseOp) and (op.primitive, *op.operands) in self.taped:
            types = [op.result.type, ad.TAPE]
            value, _ = self.builder.add(
                ad.PrimitiveForwardOp, values_of(operands), types, primitive=op.primitive
            )
            return [Term(self.builder, value)]
        return self.copy(op, operands)


@dataclass(frozen=True)
class Differentiate(FunctionPass):
    """Replace requests for derivatives and vmaps by forward and reverse passes."""

    name = "differentiate"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, ad.ForwardOp, ad.JvpOp, ad.CustomOp, ad.CheckpointOp, arr.VmapOp):
            rebuild(function, _Differentiator).use_recordings(function.body.block)
            rebuild(function, _Finisher)


class _SuffixInliner(Rewriter):
    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, ad.PrimitiveForwardOp):
            plain = act.OPERATIONS[op.primitive].create(result_types=[op.result.type])
            return [reapply(plain, operands), Term(self.builder, op.results[1])]
        if isinstance(op, ad.PrimitiveReverseOp):
            forward = op.operands[0].owner
            assert isinstance(forward, ad.PrimitiveForwardOp)
            inputs, result = [self.term(v) for v in forward.operands], self.term(forward.result)
            return [primitive_pullback(forward.primitive, at, operands[1], inputs, result) for at in op.wrt]
        return self.copy(op, operands)


@dataclass(frozen=True)
class InlineSuffixPasses(FunctionPass):
    """Replace each primitive's forward and reverse pass by its body, which leaves no tape."""

    name = "inline-suffix-passes"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, ad.PrimitiveForwardOp):
            rebuild(function, _SuffixInliner)
