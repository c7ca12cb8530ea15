"""Carries out an `arr.vmap`: on whole arrays, on tiles of lanes, or one step after another.

Whole arrays suit a body with no loops. A loop over scalars takes a tile at a time, which stays in the
cache and waits only for its own slowest lane. Steps whose sizes differ, or that update arrays under
conditions that differ, have vectors of their own, and are run in turn.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, Region, SSAValue

from actc.dialects import arr, flow
from actc.dialects.base import yielded
from actc.dialects.builder import Builder
from actc.dialects.index_map import IndexMap
from actc.dialects.ranges import SIZES
from actc.dialects.symbolic import Expr, Shape, axes, axis, expr, symbol
from actc.dialects.types import BOOL, array_type, is_scalar, is_stack, shape_of
from actc.passes.batch import Batcher, Steps
from actc.passes.divergence import Divergence, has_flow, has_loop
from actc.passes.rewriter import Rewriter
from actc.primitives import arrays, control
from actc.primitives.arithmetic import select
from actc.primitives.term import Term

TILE = 32


def _any(mask: Term) -> Term:
    return arrays.reduce(mask, "maximum", [0])


class _MaskingBatcher(Batcher):
    def __init__(
        self,
        builder: Builder,
        length: Expr,
        steps: Steps | None,
        divergence: Divergence,
        mask: Term | None = None,
    ) -> None:
        super().__init__(builder, length, steps)
        self.divergence, self.mask = divergence, mask
        """The lanes that Python would have here, if not all. The others compute what nobody reads."""

    def is_batched(self, value: SSAValue) -> bool:
        return value in self.divergence.varying if is_stack(value.type) else super().is_batched(value)

    def like(self, value: SSAValue, other: SSAValue) -> Term:
        """The value, with a batch axis if the other has one."""
        needs_axis = other in self.divergence.varying and not is_stack(value.type)
        return self.batched(value) if needs_axis else self.term(value)

    def choose(self, mask: Term, chosen: Term, other: Term) -> Term:
        return select(arrays.spread(mask, chosen.shape, [0]), chosen, other)

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        match op:
            case flow.LoopOp():
                return self._loop(op)
            case scf.IfOp() if self.divergence.diverges(op):
                return self._both_sides(op)
            case scf.IfOp():
                return control.branch(operands[0], *(partial(self._side, side, op) for side in op.regions))
            case arr.CheckOp() if self.mask is not None and not op.guards:
                verdict = control.only_where(self.mask, self.batched(op.operands[0]))
                return self.check(op, verdict)
            case flow.PushOp() if self.is_batched(op.result):  # Lanes come last, since one pop may undo many.
                item = self.batched(op.operands[1])
                return [control.push(operands[0], arrays.move_axis(item, 0, len(item.shape) - 1))]
            case flow.PopOp() if self.is_batched(op.operands[0]):
                shape = shape_of(op.results[1].type)
                rest, item = control.pop(operands[0], array_type(operands[0].element, (*shape, self.length)))
                return [rest, arrays.move_axis(item, len(shape), 0)]
            case _:
                return super().rewrite(op, operands)

    def _side(self, side: Region, op: scf.IfOp, mask: Term | None = None) -> list[Term]:
        outer, found = self.mask, list[Term]()
        self.mask = outer if mask is None else mask
        for block in side.blocks:
            self.inline(block, [])
            found = [
                self.like(value, result) for value, result in zip(yielded(block), op.results, strict=True)
            ]
        self.mask = outer
        return found

    def _both_sides(self, op: scf.IfOp) -> list[Term]:
        condition, sides = self.batched(op.cond), list[list[Term]]()
        types = [arr.stacked(type, self.length) for type in op.result_types]
        for side, taken in zip(op.regions, (condition, ~condition), strict=True):
            mask = taken if self.mask is None else taken & self.mask
            compute = partial(self._side, side, op, mask)
            if any(isinstance(inner, flow.LoopOp) or flow.is_barrier(inner) for inner in side.walk()):
                skip = lambda: [control.zero_of(self.builder, type) for type in types]  # noqa: E731
                sides.append(control.branch(_any(mask), compute, skip))
            else:
                sides.append(compute())
        return [self.choose(condition, *pair) for pair in zip(*sides, strict=True)]

    def _loop(self, op: flow.LoopOp) -> list[Term]:
        starts = [
            self.like(start, argument) for start, argument in zip(op.operands, op.body.args, strict=True)
        ]
        count, outer = len(starts), self.mask

        def step(carried: list[Term]) -> list[Term]:
            exit = self.inline(op.body, carried[:count])[count:]
            return [*(self.like(*pair) for pair in zip(op.nexts, op.body.args, strict=True)), *exit]

        def masked_step(carried: list[Term]) -> list[Term]:
            self.mask = running = carried[-1]
            nexts = [
                self.choose(running, *pair) for pair in zip(step(carried), carried[:count], strict=False)
            ]
            running &= ~self.batched(yielded(op.body)[-1])
            self.mask = outer
            return [*nexts, running, ~_any(running)]

        if not self.divergence.diverges(op):
            return control.loop(self.builder, op.step, op.length, starts, step, op.independent)
        running = arrays.full(self.builder, (self.length,), True, BOOL) if outer is None else outer
        return control.loop(self.builder, op.step, op.length, [*starts, running], masked_step)[:count]


def map_steps(
    builder: Builder, length: Expr, body: Block, operands: Sequence[Term], step: str | None = None
) -> list[Term]:
    """The body's values for each slice of the operands, stacked. Its maps may use a size, `step`."""
    whole = Steps({step: axis(0)}) if step else None
    if not has_flow(body):
        return Batcher(builder, length, whole).run(body, operands)
    divergence, name = Divergence(body, body.args, step), step or f"part{builder.depth}"
    if not divergence.fits_lanes:
        place = lambda shape: IndexMap((symbol(name), *axes(len(shape))))  # noqa: E731
        run = partial(Rewriter(builder).inline, body)
        return _by_parts(builder, name, (length, length), body, operands, (), place, run)
    is_on_scalars = all(is_scalar(value.type) for value in (*body.args, *yielded(body)))
    if not (is_on_scalars and has_loop(body)):
        return _MaskingBatcher(builder, length, whole, divergence).run(body, operands)

    index, tiles = TILE * symbol(name) + axis(0), SIZES.ceildiv(length, TILE)
    inside = () if tiles * TILE == length else (length - 1 - index,)

    def run_tile(slices: Sequence[Term]) -> list[Term]:
        mask = arrays.iota(builder, (expr(TILE),), inside[0]) >= 0 if inside else None
        in_tile = Steps({step: index}, inside) if step else None
        return _MaskingBatcher(builder, expr(TILE), in_tile, divergence, mask).run(body, slices)

    place = lambda _: IndexMap((index,), inside)  # noqa: E731
    return _by_parts(builder, name, (length, tiles), body, operands, (expr(TILE),), place, run_tile)


def _by_parts(
    builder: Builder,
    name: str,
    counts: tuple[Expr, Expr],
    body: Block,
    operands: Sequence[Term],
    lanes: Shape,
    place: Callable[[Shape], IndexMap],
    run: Callable[[Sequence[Term]], list[Term]],
) -> list[Term]:
    """A loop over parts of the first axis. `counts` are those of its elements and of the parts."""
    length, parts = counts

    def step(results: list[Term]) -> list[Term]:
        slices = [arrays.gather(x, (*lanes, *x.shape[1:]), place(x.shape[1:])) for x in operands]
        pairs = zip(results, run(slices), strict=True)
        return [arrays.scatter(whole, part, place(whole.shape[1:]), (), "set") for whole, part in pairs]

    starts = [control.zero_of(builder, arr.stacked(value.type, length)) for value in yielded(body)]
    return control.loop(builder, name, parts, starts, step, independent=True)
