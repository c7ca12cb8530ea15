"""`pack-operands`: copies a product's right factor into panels, where its schedule says `pack`.

    %c = func.call @product(%a, %b)     =>      %panels = func.call @packing(%b)
                                                %c = func.call @product(%a, %panels)

A panel is as many columns as the product has lanes, with all of their rows one after another. Packing
is a kernel of its own, so it leaves the loops whose steps do not change the factor, and products that
have one factor in common share it.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType
from xdsl.ir import Block, BlockArgument, Operation, Region, SSAValue

from actc.dialects import act, flow, kernel, stage
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.dialects.directives import find
from actc.dialects.index_map import simplify_conditions
from actc.dialects.kernel import Level
from actc.dialects.locations import Line, all_lines, location_of
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import ZERO, Shape, axes, by_axis, expr, linearize
from actc.dialects.types import array_type, element_of
from actc.lowering.drivers import DriverPass, callee_of, calls_in, kernels_of
from actc.lowering.schedule.legality import checked_plan
from actc.lowering.schedule.plan import PACK_WHOLE
from actc.lowering.stages.facts import ops_behind
from actc.lowering.stages.outlining import Outliner
from actc.passes.rewriter import remove_unused


def _panel_width(product: stage.ProductOp) -> int:
    vector = find(product.schedule, "vector")
    assert vector and vector.size is not None
    return vector.size.offset


def _panels_shape(product: stage.ProductOp) -> Shape:
    batches, _, columns, *depth = product.domain
    width = _panel_width(product)
    return (batches, SIZES.ceildiv(columns, width), *depth, expr(width))


def _packing_stage(product: stage.ProductOp) -> stage.MapOp:
    """A stage that computes the right factor at each place of the panels."""
    shape = _panels_shape(product)
    ranges = Ranges.of(shape)
    batch, panel, *depth, lane = axes(len(shape))
    column = panel * shape[-1] + lane
    moved = by_axis((batch, ZERO, column, *depth))
    is_real_column = ranges.simplify(product.domain[2] - 1 - column)

    right = yielded(product.body)[1]
    needed, copies, body = set(ops_behind([right])), dict[SSAValue, SSAValue](), Block()
    for op in filter(needed.__contains__, product.body.ops):
        body.add_op(copy := op.clone(copies))
        if isinstance(copy, stage.PositionOp | stage.GuardOp):
            copy.rewrite_expressions(lambda value: ranges.simplify(value, moved))
        elif isinstance(copy, stage.ReadOp):
            when = [*(ranges.simplify(condition, moved) for condition in copy.when), is_real_column]
            is_scalar = copy.at == 0 and not copy.when and copy.array.type == copy.result.type
            copy.set(
                at=ranges.simplify(copy.at, moved),
                when=() if is_scalar else simplify_conditions(when, ranges),
            )
    body.add_op(act.YieldOp.create(operands=[copies[right]]))
    return stage.MapOp.create(
        result_types=[array_type(element_of(right.type), shape)],
        properties=stage.MapOp.encode(domain=shape),
        regions=[Region(body)],
        location=product.location,
    )


def _read_from_panels(product: stage.ProductOp, panels: SSAValue) -> None:
    shape, ranges = _panels_shape(product), Ranges.of(product.domain)
    batch, _, column, *depth = axes(len(product.domain))
    panel = ranges.floordiv(column, shape[-1])
    address = linearize((batch, panel, *depth, column - panel * shape[-1]), shape)
    read = stage.ReadOp.create(
        operands=[panels],
        result_types=[element_of(panels.type).type],
        properties=stage.ReadOp.encode(at=ranges.simplify(address)),
        location=product.location,
    )
    terminator = product.body.last_op
    assert terminator
    product.body.insert_op_before(read, terminator)
    terminator.operands[1] = read.result
    remove_unused(product.body)
    product.set(schedule=tuple(directive for directive in product.schedule if directive != PACK_WHOLE))


@dataclass
class _Packing:
    """A kernel that packs, and which arguments of the product's kernel it takes."""

    function: func.FuncOp
    arguments: list[int]
    lines: list[Line]
    """The product's, in the first of the groups that its kernel stands for."""


@dataclass
class _PackedKernel:
    kept: list[int]
    """The old arguments that it still takes. The panels follow them."""
    packings: list[_Packing]


def _pack_kernel(function: func.FuncOp, outliner: Outliner) -> _PackedKernel | None:
    body, packings = function.body.block, list[_Packing]()
    old_arguments = body.args
    for op in body.ops:
        if isinstance(op, stage.ProductOp) and PACK_WHOLE in op.schedule:
            packing = _packing_stage(op)
            panels = body.insert_arg(packing.result.type, len(body.args))
            group = Block([packing, act.YieldOp.create(operands=packing.results)])
            outlined, arguments = outliner.kernel_for(stage.GroupOp.create(regions=[Region(group)]), None)
            places = [value.index for value in arguments if isinstance(value, BlockArgument)]
            kernel.annotate(outlined, role="packing")
            packings.append(_Packing(outlined, places, all_lines([op])))
            _read_from_panels(op, panels)
    if not packings:
        return None
    function.attributes.pop("act.frozen", None)  # It counts the old arguments.
    kept = [argument.index for argument in old_arguments if argument.first_use is not None]
    for argument in old_arguments:
        if argument.first_use is None:
            body.erase_arg(argument)
    function.function_type = FunctionType.from_lists(body.arg_types, function.function_type.outputs.data)
    return _PackedKernel(kept, packings)


def _outermost_place(call: Operation, packing: _Packing, operands: list[SSAValue]) -> Operation:
    """The call, or the outermost loop around it whose steps would all pack the same."""
    place = call
    while isinstance(loop := place.parent_op(), stage.RepeatOp):
        defined = {loop.step, *(op.defines for op in loop.body.ops if isinstance(op, flow.SizeOp))}
        uses_step = not defined.isdisjoint(kernel.attribute(packing.function, "sizes"))
        if uses_step or any(block_of(value) is loop.body for value in operands):
            break
        place = loop
    return place


def _pass_panels(call: func.CallOp, packed: _PackedKernel, known: dict[Hashable, SSAValue]) -> None:
    panels: list[SSAValue] = []
    for packing in packed.packings:
        operands = [call.operands[at] for at in packing.arguments]
        place = _outermost_place(call, packing, operands)
        assert place.parent
        key = (place.parent, packing.function, *operands)
        if key not in known:
            types = packing.function.function_type.outputs.data
            packs = func.CallOp(packing.function.sym_name.data, operands, types)
            are_this_calls = set(packing.lines) <= set(all_lines([call]))
            packs.location = location_of(*packing.lines) if are_this_calls else call.location
            place.parent.insert_op_before(packs, place)
            known[key] = packs.results[0]
        panels.append(known[key])
    call.operands = [*(call.operands[at] for at in packed.kept), *panels]


@dataclass(frozen=True)
class PackOperands(DriverPass):
    """Make each `pack` of a schedule into a kernel of its own, outside the loops that it can leave."""

    name = "pack-operands"
    levels = (Level.KERNELS,)

    def run(self, function: func.FuncOp) -> None:
        kernels, outliner = kernels_of(function), Outliner(function)
        for outlined in kernels.values():
            checked_plan(outlined)
        packed = {name: _pack_kernel(outlined, outliner) for name, outlined in kernels.items()}
        known: dict[Hashable, SSAValue] = {}
        for call in calls_in(function):
            if found := packed[callee_of(call)]:
                _pass_panels(call, found, known)
