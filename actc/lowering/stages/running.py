"""Recognises the scans that are running totals, such as `cumsum` and its reverse pass."""

from __future__ import annotations

from xdsl.ir import SSAValue

from actc.dialects import act, arr, stage
from actc.dialects.base import yielded
from actc.dialects.index_map import IndexMap
from actc.dialects.symbolic import Axis
from actc.dialects.types import element_of, shape_of
from actc.lowering.stages.bodies import Arrays, Body, frame
from actc.passes.rewriter import body_ops
from actc.primitives.arrays import neutral
from actc.primitives.term import Term


def running_kind(op: arr.ScanOp) -> str | None:
    """The combiner, if all that the scan gives is the totals so far, from a start that adds nothing."""
    ops = body_ops(op.body)
    if op.carries != 1 or len(ops) != 1 or op.results[0].first_use or op.length in (0, 1):
        return None
    (step,) = ops
    if not isinstance(step, act.ElementwiseOp) or step.primitive not in arr.COMBINERS:
        return None
    combines_arguments = len(op.body.args) == 2 and set(step.operands) == set(op.body.args)
    is_alike = op.operands[-1].type == op.results[-1].type and 0 not in shape_of(op.results[-1].type)
    starts_plainly = _start(op) == neutral(step.primitive, element_of(step.result.type))
    is_total = tuple(yielded(op.body)) == (step.result, step.result)
    return step.primitive if combines_arguments and is_alike and starts_plainly and is_total else None


def _start(op: arr.ScanOp) -> object:
    start = op.operands[0]
    if isinstance(start.owner, arr.GatherOp) and start.owner.map == IndexMap(()):
        start = start.owner.operands[0]
    return act.constant_of(start)


def _place_of_steps(source: SSAValue) -> int:
    """Where the scanned axis was before a gather made it the first."""
    if not isinstance(source.owner, arr.GatherOp):
        return 0
    used = [result.positions(Axis) for result in source.owner.map.results]
    at = next((at for at, found in enumerate(used) if 0 in found), 0)
    return len(set[int]().union(*used[:at]))


def form_running_totals(arrays: Arrays, op: arr.ScanOp, kind: str) -> None:
    """They are stored with their axes in the source's order, so that neither side is transposed."""
    source, result = op.operands[1], op.results[1]
    shape = shape_of(source.type)
    order = list(range(1, len(shape)))
    order.insert(_place_of_steps(source), 0)
    domain, index = frame(shape, order)

    def compute(body: Body) -> list[Term]:
        value = body.element(source, index)
        return [value + 0.0 if str(_start(op)) == "0.0" else value]  # After that start no total is -0.0.

    along = min(index[0].positions(Axis))
    body = arrays.body(domain, compute)
    totals = arrays.add_stage(
        stage.SweepOp, result.type, body, domain=domain, kind=kind, along=along, reverse=op.reverse
    )
    arrays.transposed[result] = totals, order
