"""Leaves in a scan only the work that must wait for the carry.

`hoist-from-scans` computes the products that depend only on the inputs for all steps at once.
`sink-from-scans` does the same, after the loop, for outputs that are only summed over the steps,
such as weight gradients. Both drop the carries, inputs and outputs that nothing needs.

A scan's tape has every carry whole. So before a derivative, `hoist-from-scans` makes one that writes to
only part of a carry into a `flow.loop`, whose tape has only what is needed.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from actc.dialects import act, ad, arr, flow
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import axes, symbol
from actc.dialects.types import count_of
from actc.passes.batch import Batcher
from actc.passes.rewriter import (
    FunctionPass,
    Rewriter,
    ancestors,
    body_ops,
    captures,
    contains,
    has_effect,
    inputs_of,
    rebuild,
)
from actc.primitives import arrays, control
from actc.primitives.term import Term

_BATCHABLE = (act.ElementwiseOp, arr.GatherOp, arr.ScatterOp, arr.ReduceOp)


def _is_product_term(op: object) -> bool:
    return isinstance(op, act.ElementwiseOp) and op.primitive == "product"


def _slice(scan: arr.ScanOp, roots: Iterable[SSAValue], known: Iterable[SSAValue] = ()) -> list[Operation]:
    """The ops of the body that the roots need, in order."""
    needed = set(ancestors(list(roots), {*captures(scan), *known}))
    return [op for op in body_ops(scan.body) if op in needed]


class _ScanRewriter(Rewriter):
    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        is_plain = isinstance(op, arr.ScanOp) and not any(map(flow.is_barrier, op.body.ops))
        return self.scan(op, operands) if is_plain else self.copy(op, operands)  # pyright: ignore[reportArgumentType]

    def scan(self, op: arr.ScanOp, operands: list[Term]) -> Sequence[Term]:
        raise NotImplementedError

    def for_all_steps(
        self, op: arr.ScanOp, stacks: dict[SSAValue, Term], wanted: list[SSAValue]
    ) -> list[Term]:
        batcher = Batcher(self.builder, op.length)
        batcher.values.update({value: self.term(value) for value in captures(op)} | stacks)
        for inner in _slice(op, wanted, stacks):
            batcher.visit(inner)
        return [batcher.batched(value) for value in wanted]

    def least_scan(
        self, op: arr.ScanOp, operands: list[Term], stacks: dict[SSAValue, Term], outputs: list[SSAValue]
    ) -> tuple[list[Term], dict[SSAValue, Term]]:
        """The last carries, and the stacks of `outputs`, given the stacks of other body values."""
        arguments, values = op.body.args, yielded(op.body)
        effects = [inner for inner in body_ops(op.body) if has_effect(inner)]
        live = [at for at in range(op.carries) if op.results[at].first_use]
        while True:
            roots = [*(values[at] for at in live), *outputs, *(v for e in effects for v in inputs_of(e))]
            needed = _slice(op, roots, stacks)
            used = {*roots, *(value for inner in needed for value in inputs_of(inner))}
            grown = [at for at in range(op.carries) if at in live or arguments[at] in used]
            if grown == live:
                break
            live = grown
        inputs = [value for value in stacks if value in used]
        outputs = list(dict.fromkeys(outputs))
        kept = {*needed, *effects}

        def step(carried: list[Term], slices: list[Term]) -> list[Term]:
            self.values.update(zip([*(arguments[at] for at in live), *inputs], carried + slices, strict=True))
            for inner in body_ops(op.body):
                if inner in kept:
                    self.visit(inner)
            return [self.term(value) for value in [*(values[at] for at in live), *outputs]]

        carries = operands[: op.carries]
        results = arrays.scan(
            self.builder,
            op.length,
            [carries[at] for at in live],
            [stacks[v] for v in inputs],
            step,
            op.reverse,
        )
        for at, result in zip(live, results, strict=False):
            carries[at] = result
        return carries, dict(zip(outputs, results[len(live) :], strict=True))

    def inputs(self, op: arr.ScanOp, operands: list[Term]) -> dict[SSAValue, Term]:
        return dict(zip(op.body.args[op.carries :], operands[op.carries :], strict=True))

    def used_outputs(self, op: arr.ScanOp) -> dict[SSAValue, SSAValue]:
        pairs = list(zip(op.results, yielded(op.body), strict=True))[op.carries :]
        return {result: value for result, value in pairs if result.first_use}

    def results(self, op: arr.ScanOp, carries: list[Term], stacks: dict[SSAValue, Term]) -> list[Term]:
        pairs = list(zip(op.results, yielded(op.body), strict=True))[op.carries :]
        return carries + [stacks.get(value, Term(self.builder, result)) for result, value in pairs]


def _is_differentiated(op: Operation) -> bool:
    parent = op.parent_op()
    return parent is not None and (isinstance(parent, ad.ForwardOp | ad.JvpOp) or _is_differentiated(parent))


def _writes_part_of_a_carry(op: arr.ScanOp) -> bool:
    for argument, value in zip(op.body.args[: op.carries], yielded(op.body), strict=False):
        while isinstance(write := value.owner, arr.ScatterOp) and write.parent is op.body:
            value = write.operands[0]
            if value is argument and count_of(write.operands[1].type) != count_of(argument.type):
                return True
    return False


class _Hoister(_ScanRewriter):
    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, arr.ScanOp) and _is_differentiated(op) and _writes_part_of_a_carry(op):
            return self.as_loop(op, operands)
        return super().rewrite(op, operands)

    def as_loop(self, op: arr.ScanOp, operands: list[Term]) -> list[Term]:
        count, name = op.carries, self.builder.new_size_name(f"scan_step{self.builder.depth}")
        position = op.length - 1 - symbol(name) if op.reverse else symbol(name)

        def row_of(whole: Term) -> IndexMap:
            return IndexMap((position, *axes(len(whole.shape) - 1)))

        def step(carried: list[Term]) -> list[Term]:
            slices = [arrays.gather(x, x.shape[1:], row_of(x)) for x in operands[count:]]
            values = self.inline(op.body, [*carried[:count], *slices])
            pairs = zip(carried[count:], values[count:], strict=True)
            return [
                *values[:count],
                *(arrays.scatter(rows, row, row_of(rows), (), "set") for rows, row in pairs),
            ]

        outputs = [control.zero_of(self.builder, result.type) for result in op.results[count:]]
        return control.loop(self.builder, name, op.length, [*operands[:count], *outputs], step)

    def scan(self, op: arr.ScanOp, operands: list[Term]) -> Sequence[Term]:
        stacks = self.inputs(op, operands)
        early = {*stacks, *captures(op)}
        products: list[SSAValue] = []
        for inner in body_ops(op.body):
            if isinstance(inner, _BATCHABLE) and early.issuperset(inner.operands):
                early.add(inner.result)
                if isinstance(inner, arr.ReduceOp) and _is_product_term(inner.operands[0].owner):
                    products.append(inner.result)
        stacks |= zip(products, self.for_all_steps(op, stacks, products), strict=True)
        return self.results(op, *self.least_scan(op, operands, stacks, list(self.used_outputs(op).values())))


class _Sinker(_ScanRewriter):
    def scan(self, op: arr.ScanOp, operands: list[Term]) -> Sequence[Term]:
        stacks, outputs = self.inputs(op, operands), self.used_outputs(op)
        summed = [
            value
            for result, value in outputs.items()
            if all(isinstance(use.operation, arr.ReduceOp) and 0 in use.operation.axes for use in result.uses)
        ]
        others = [value for value in outputs.values() if value not in summed]
        core = set(_slice(op, [*yielded(op.body)[: op.carries], *others]))
        # Stack what the loop computes anyway, but never a view, which may be far larger.
        frontier = {
            result
            for inner in body_ops(op.body)
            for result in inner.results
            if not isinstance(inner, _BATCHABLE)
            or (inner in core and not isinstance(inner, arr.GatherOp) and not _is_product_term(inner))
        } | set(op.body.args[: op.carries])
        sunk = _slice(op, summed, frontier)
        read = dict.fromkeys([*summed, *(value for inner in sunk for value in inner.operands)])
        crossing = [value for value in read if value in frontier and block_of(value) is op.body]
        carries, found = self.least_scan(op, operands, stacks, others + crossing)
        known = stacks | {value: found[value] for value in crossing}
        found |= zip(summed, self.for_all_steps(op, known, summed), strict=True)
        return self.results(op, carries, found)


@dataclass(frozen=True)
class HoistFromScans(FunctionPass):
    """Compute a scan's products that do not depend on its carry once, for all steps."""

    name = "hoist-from-scans"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, arr.ScanOp):
            rebuild(function, _Hoister)


@dataclass(frozen=True)
class SinkFromScans(FunctionPass):
    """Compute a scan's outputs that are only summed over its steps after it, and prune it."""

    name = "sink-from-scans"

    def run(self, function: func.FuncOp) -> None:
        # Pruning a reverse scan frees outputs of the forward scan, which a further round prunes.
        sizes = None
        while sizes != (sizes := [(len(op.operands), len(op.results)) for op in _scans(function)]) and sizes:
            rebuild(function, _Sinker)


def _scans(function: func.FuncOp) -> list[Operation]:
    return [op for op in function.walk() if isinstance(op, arr.ScanOp)]
