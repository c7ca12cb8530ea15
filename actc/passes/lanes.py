"""`form-lanes`: makes a loop over scalars, whose steps are independent, into work on arrays.

    flow.loop %y step(i) length(n) {                %0 = act.exp %x
      y[i] = exp(x[i])                      =>      %1 = arr.scatter %y, %0
    }

Steps are independent if all that they carry is arrays, and each touches only its own slice of those.
The body is then a `vmap` over the slices, so a `while` inside it runs in lanes, under a mask.
`spreading.py` has two more ways. A loop with independent steps that takes none of them is marked, for threads.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation

from actc.dialects import act, arr, flow, kernel
from actc.dialects.base import Hoisting
from actc.dialects.builder import Builder
from actc.dialects.index_map import IndexMap, in_bounds
from actc.dialects.symbolic import Expr, Shape, axis
from actc.dialects.types import array_type, element_of, is_scalar, shape_of
from actc.passes.carried import Access, accesses_to, domain_of, has_independent_steps, own_part
from actc.passes.divergence import Divergence, has_loop
from actc.passes.mapping import map_steps
from actc.passes.rewriter import FunctionPass, Rewriter, blocks_of, contains, rebuild, remove_unused
from actc.passes.spreading import spread_steps, spread_wavefronts
from actc.primitives import arrays, control
from actc.primitives.term import Term, apply, terms, values_of


def _is_on_scalars(op: Operation) -> bool:
    if isinstance(op, arr.ScatterOp):
        return is_scalar(op.operands[1].type)
    if isinstance(op, act.ElementwiseOp | act.ConstantOp | arr.IotaOp | arr.GatherOp):
        return is_scalar(op.result.type)
    return isinstance(op, flow.LoopOp | flow.SizeOp | arr.CheckOp | act.YieldOp | scf.IfOp | scf.YieldOp)


@dataclass
class _Slice:
    """The part of a carry that one step touches."""

    fixed: dict[int, Expr]
    """Its position on the axes that it lacks."""
    is_inside: bool
    """Whether every step surely touches it, so that it is inside the array."""

    def shape(self, whole: Shape) -> Shape:
        return tuple(size for at, size in enumerate(whole) if at not in self.fixed)

    def map(self, whole: Shape, step: str) -> IndexMap:
        """From the steps, and then the slice's own axes, into the carry."""
        free = iter(range(1, len(whole) + 1))
        fixed = {at: position.substitute({step: axis(0)}) for at, position in self.fixed.items()}
        bounds = () if self.is_inside else (c for at in fixed for c in in_bounds(fixed[at], whole[at]))
        return IndexMap(
            tuple(fixed[at] if at in fixed else axis(next(free)) for at in range(len(whole))), tuple(bounds)
        )


def _slice_of(loop: flow.LoopOp, at: int) -> _Slice | None:
    accesses = accesses_to(loop, at)
    if not accesses or not (fixed := own_part(loop, accesses, loop.step)):
        return None
    if len(fixed) < len(accesses[0].map.results):
        # All of a slice is read and written, so a step must have worked along its axes anyway.
        is_dense = all(len(domain_of(op)) + len(fixed) == len(accesses[0].map.results) for op in accesses)
        if has_loop(loop.body) or not is_dense or any(op.map.operand_count for op in accesses):
            return None
    return _Slice(fixed, any(op.parent is loop.body and not op.map.conditions for op in accesses))


class _Slicer(Rewriter):
    """Copies a loop's body, with each carry's slice in its place."""

    def __init__(self, builder: Builder, slices: dict[Access, _Slice]) -> None:
        super().__init__(builder)
        self.slices = slices

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, flow.LoopOp):
            return control.loop(self.builder, op.step, op.length, operands, lambda x: self.inline(op.body, x))
        if isinstance(op, scf.IfOp):
            sides = [lambda side=side: self.inline(side, []) for side in blocks_of(op)]
            return control.branch(operands[0], *sides, *[list] * (2 - len(sides)))
        if not isinstance(op, Access) or op not in self.slices:
            return self.copy(op, operands)
        results = tuple(x for at, x in enumerate(op.map.results) if at not in self.slices[op].fixed)
        if isinstance(op, arr.GatherOp):
            index_map = IndexMap(results, op.map.conditions if results else ())
            return [arrays.gather(operands[0], shape_of(op.result.type), index_map, operands[1:])]
        if results:
            return [
                arrays.scatter(operands[0], operands[1], IndexMap(results, op.map.conditions), (), op.kind)
            ]
        return [operands[1] if op.kind == "set" else apply(op.kind, operands[0], operands[1])]


def _uses_only_as_index(op: Operation, step: str) -> bool:
    sizes = [
        *(size for value in op.results for size in shape_of(value.type)),
        *([op.length] if isinstance(op, flow.LoopOp) else []),
    ]
    return not any(step in size.symbols for size in sizes)


class _LaneFormer(Rewriter):
    def __init__(self, builder: Builder, from_data: set[str]) -> None:
        super().__init__(builder)
        self.from_data, self.assumed = from_data, list[Expr]()

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        results = self.copy(op, operands)
        if not isinstance(op, flow.LoopOp) or op.exits or not results:
            return results
        loop = results[0].value.owner
        assert isinstance(loop, flow.LoopOp)
        if self.suits_lanes(op) and (found := self.on_arrays(loop)):
            self.assumed += kernel.at_least(op.length, kernel.LONG_AXIS)
            self.builder.block.erase_op(loop, safe_erase=False)
            return found
        if has_independent_steps(loop, loop.step):
            loop.set(independent=True)
        return results

    def suits_lanes(self, op: flow.LoopOp) -> bool:
        is_short = op.length.is_constant and op.length.offset < kernel.LONG_AXIS
        is_from_data = not self.from_data.isdisjoint(op.length.symbols)
        return not is_short and not is_from_data and all(map(_is_on_scalars, op.walk()))

    def on_arrays(self, loop: flow.LoopOp) -> list[Term] | None:
        if found := self.in_lanes(loop):
            return found
        if not all(map(_is_on_scalars, loop.walk())):  # An inner loop has become work on arrays.
            return None
        return spread_steps(self.builder, loop) or spread_wavefronts(self.builder, loop)

    def in_lanes(self, loop: flow.LoopOp) -> list[Term] | None:
        inner = list(loop.body.walk())
        slices = [_slice_of(loop, at) for at in range(len(loop.operands))]
        slices = [part for part in slices if part]
        if len(slices) < len(loop.operands) or not all(_uses_only_as_index(op, loop.step) for op in inner):
            return None
        body = self._sliced_body(loop, slices)
        is_tiled_again = has_loop(body) and not all(
            is_scalar(x.type) for op in body.walk() for x in op.results
        )
        found = None
        if not is_tiled_again and Divergence(body, body.args, loop.step).fits_lanes:
            wholes = terms(self.builder, loop.operands)
            maps = [part.map(whole.shape, loop.step) for part, whole in zip(slices, wholes, strict=True)]
            given = [
                arrays.gather(x, (loop.length, *shape_of(part.type)), at)
                for x, part, at in zip(wholes, body.args, maps, strict=True)
            ]
            made = map_steps(self.builder, loop.length, body, given, loop.step)
            found = [arrays.scatter(*each, (), "set") for each in zip(wholes, made, maps, strict=True)]
        body.drop_all_references()
        return found

    def _sliced_body(self, loop: flow.LoopOp, slices: list[_Slice]) -> Block:
        by_access = {op: part for at, part in enumerate(slices) for op in accesses_to(loop, at) or ()}
        pairs = zip(loop.operand_types, slices, strict=True)
        types = [array_type(element_of(type), part.shape(shape_of(type))) for type, part in pairs]
        slicer = _Slicer(self.builder, by_access)
        compute = lambda given: values_of(slicer.inline(loop.body, terms(self.builder, given)))  # noqa: E731
        body = self.builder.region(types, compute, hoisting=Hoisting.NONE).block
        remove_unused(body)
        return body


@dataclass(frozen=True)
class FormLanes(FunctionPass):
    """Make each loop over scalars whose steps are independent into work on arrays."""

    name = "form-lanes"

    def run(self, function: func.FuncOp) -> None:
        if contains(function, flow.LoopOp):
            from_data = {op.defines for op in function.walk() if isinstance(op, flow.SizeOp)}
            kernel.assume(function, rebuild(function, _LaneFormer, from_data).assumed)
