"""Decides which arrays are stored, and describes the stage that stores each."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import count

from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr
from actc.dialects.base import yielded
from actc.dialects.builder import block_of
from actc.dialects.index_map import NEVER, are_disjoint
from actc.dialects.ranges import SIZES, Ranges
from actc.dialects.symbolic import ZERO, Expr, axes, linearize, product, symbol
from actc.dialects.types import BOOL, element_of, shape_of
from actc.lowering.elements import Buffer, Elements
from actc.lowering.reductions import Reductions
from actc.lowering.stages import REDUCING_NEST_COST, Check, Scan, Stage, Step, frame
from actc.passes.fuse import expands
from actc.passes.rewriter import body_ops
from actc.primitives.record import PRIMITIVES

_DEAR = 8
"""A value that costs more than this is stored rather than computed twice."""
_DEEPEST = 40


def _is_constant(value: SSAValue) -> bool:
    op = value.owner
    if isinstance(op, arr.GatherOp) and not op.map.conditions:
        op = op.operands[0].owner
    return isinstance(op, act.ConstantOp)


def _new_buffer(value: SSAValue) -> Buffer:
    return Buffer(element_of(value.type), product(shape_of(value.type)))


@dataclass
class Planner:
    elements: Elements
    costs: dict[SSAValue, tuple[int, int]] = field(default_factory=dict[SSAValue, tuple[int, int]])
    """For values that are not stored: the cost and the depth of recomputing an element."""
    variables: count[int] = field(default_factory=lambda: count(1000))
    assumed: list[Expr] = field(default_factory=list[Expr])

    def plan(self, block: Block, outputs: list[Buffer]) -> list[Step]:
        """The steps that compute a block's yielded values into `outputs`."""
        steps: list[Step] = []
        homes, covered = _homes(block, outputs), set[Operation]()
        for op in body_ops(block):
            if isinstance(op, arr.ScatterOp):
                steps += self.scatter(op, homes[op.result], covered)
            elif isinstance(op, arr.CheckOp):
                steps.append(Check(self.elements.read(op.operands[0], (), (), SIZES), op.code))
            elif isinstance(op, arr.ScanOp):
                steps += self.scan(op, homes)
            elif isinstance(op, arr.ReduceOp):
                steps += Reductions(self.elements, self.variables, self.assumed).reduce(
                    op, homes.get(op.result) or _new_buffer(op.result)
                )
            elif isinstance(op, arr.MatmulOp):
                steps += self.matmul(op, homes.get(op.result) or _new_buffer(op.result))
            elif op.results and (op.results[0] in homes or self.worth_storing(op)):
                steps += self.store(op.results[0], homes.get(op.results[0]))
        for value, buffer in zip(yielded(block), outputs, strict=True):
            steps += self.copy(value, buffer)
        return steps

    def worth_storing(self, op: Operation) -> bool:
        value = op.results[0]
        known = [self.costs.get(operand, (0, 0)) for operand in op.operands]
        own = PRIMITIVES[op.primitive].cost if isinstance(op, act.ElementwiseOp) else 0
        cost = own + sum(cost for cost, _ in known)
        depth = 1 + max((depth for _, depth in known), default=0)
        shape = shape_of(value.type)
        users = {use.operation for use in value.uses}
        repeated = any(
            user.parent is not op.parent
            or (isinstance(user, arr.GatherOp) and user.operands[0] is value and _expands(user))
            for user in users
        )
        if any(isinstance(user, arr.MatmulOp) and user.operands[1] is value for user in users):
            return True
        if cost > REDUCING_NEST_COST and any(isinstance(user, arr.ReduceOp) for user in users):
            return True
        if isinstance(op, arr.GatherOp) and _expands(op):
            cost = min(cost, 1)
        elif depth > _DEEPEST or (
            shape and cost > (2 if repeated else _DEAR) and (repeated or len(users) > 1)
        ):
            return True
        self.costs[value] = (cost if shape else 0, depth)  # A scalar is computed outside all loops.
        return False

    def copy(self, value: SSAValue, buffer: Buffer) -> list[Step]:
        domain, index, ranges = frame(shape_of(value.type))
        node, address = self.elements.read(value, index, (), ranges), linearize(axes(len(domain)), domain)
        in_place = node.kind == "load" and node.data is buffer and node.exprs == (address,)
        return [] if in_place or 0 in domain else [Stage(domain, node, buffer, address)]

    def store(self, value: SSAValue, buffer: Buffer | None = None) -> list[Step]:
        if value in self.elements.stored:
            return []
        buffer = buffer or _new_buffer(value)
        steps = self.copy(value, buffer)
        self.elements.stored[value] = buffer
        return steps

    def scatter(self, op: arr.ScatterOp, buffer: Buffer, covered: set[Operation]) -> list[Step]:
        base, updates, *indices = op.operands
        if _is_constant(base):
            covered.update(_covering_chain(op))
        steps = [] if op in covered else self.copy(base, buffer)
        domain, index, ranges = frame(shape_of(updates.type))
        target, conditions = self.elements.position(op, indices, index, (), ranges)
        address = ranges.simplify(linearize(target, shape_of(base.type)))
        value = self.elements.read(updates, index, (), ranges)
        data = self.elements.operands((address, *conditions))
        injective = op.map.box(shape_of(updates.type)) is not None
        self.elements.stored[op.result] = buffer
        kind = "set" if op in covered else op.kind
        stage = Stage(
            domain, value, buffer, address, conditions, data, kind, injective=injective, piece=op in covered
        )
        chosen = (
            pair for pair in zip(target, shape_of(base.type), strict=True) if self.elements.operands(pair[:1])
        )
        stage.key = next(chosen, None)
        return steps if conditions == NEVER else [*steps, stage]

    def matmul(self, op: arr.MatmulOp, buffer: Buffer) -> list[Step]:
        left, panels = op.operands
        domain = shape_of(left.type)
        index, ranges = axes(len(domain)), Ranges.of(domain)
        steps = self.store(panels)
        node = self.elements.read(left, index, (), ranges)
        stride = (
            node.exprs[0].stride(str(index[-1])) if node.kind == "load" and len(node.exprs) == 1 else None
        )
        direct = stride is not None and stride.is_constant and abs(stride.offset) <= 16 and not node.children
        if not direct and left not in self.elements.stored:
            steps += self.store(left)
            node = self.elements.read(left, index, (), ranges)
            if block_of(left) is not op.parent:  # A scan may never run, so nothing after it may rely on this.
                del self.elements.stored[left]
        self.elements.stored[op.result] = buffer
        address = ranges.simplify(linearize(index[:2], domain[:2])) * shape_of(op.result.type)[2]
        width = shape_of(panels.type)[-1].offset
        return [
            *steps,
            Stage(
                domain,
                node,
                buffer,
                address,
                panels=self.elements.stored[panels],
                pairs=op.pairs,
                width=width,
                row_axes=2,
            ),
        ]

    def scan(self, op: arr.ScanOp, homes: dict[SSAValue, Buffer]) -> list[Step]:
        name = f"i{next(self.variables)}"
        position = op.length - 1 - symbol(name) if op.reverse else symbol(name)
        steps: list[Step] = []
        outputs: list[Buffer] = []

        def half(both: Buffer, size: Expr, step: Expr) -> Buffer:
            return Buffer(both.element, size, parent=both, offset=(step - 2 * SIZES.floordiv(step, 2)) * size)

        # Each step reads one half of a carry's buffer and writes the other.
        for start, argument, result in zip(op.operands[: op.carries], op.body.args, op.results, strict=False):
            size = product(shape_of(start.type))
            both = Buffer(element_of(start.type), 2 * size)
            steps += self.copy(start, half(both, size, ZERO))
            self.elements.stored[argument] = half(both, size, symbol(name))
            self.elements.stored[result] = half(both, size, op.length)
            outputs.append(half(both, size, symbol(name) + 1))
        for whole, argument in zip(op.operands[op.carries :], op.body.args[op.carries :], strict=True):
            self.elements.slices[argument] = (whole, position)
            self.costs[argument] = self.costs.get(whole, (0, 0))
        for result in op.results[op.carries :]:
            whole = self.elements.stored[result] = homes.get(result) or _new_buffer(result)
            size = product(shape_of(result.type)[1:])
            outputs.append(Buffer(whole.element, size, parent=whole, offset=position * size))
        return [*steps, Scan(name, op.length, self.plan(op.body, outputs))]


def _expands(op: arr.GatherOp) -> bool:
    return expands(op.map, shape_of(op.result.type), shape_of(op.operands[0].type))


def _homes(block: Block, outputs: list[Buffer]) -> dict[SSAValue, Buffer]:
    """The values that are computed straight into an output, or into a scatter's result."""
    homes: dict[SSAValue, Buffer] = {}

    def settle(value: SSAValue, buffer: Buffer) -> None:
        if isinstance(value.owner, Operation) and value.owner.parent is block and not _is_constant(value):
            homes.setdefault(value, buffer)

    for value, buffer in zip(yielded(block), outputs, strict=True):
        settle(value, buffer)
    for op in reversed(body_ops(block)):
        if isinstance(op, arr.ScatterOp):
            homes.setdefault(op.result, _new_buffer(op.result))
        elif not isinstance(op, arr.GatherOp) or op.result not in homes:
            continue
        source = op.operands[0]
        moved = isinstance(op, arr.GatherOp) and not op.map.is_reshape(
            shape_of(op.result.type), shape_of(source.type)
        )
        if source.has_one_use() and not moved:
            settle(source, homes[op.result])
    return homes


def _covering_chain(first: arr.ScatterOp) -> list[arr.ScatterOp]:
    """The scatters from `first` on, if they write each element once, so that none need read."""
    start = first.operands[0].owner
    fill = act.constant_of(start.operands[0] if isinstance(start, arr.GatherOp) else first.operands[0])
    chain, boxes, total = list[arr.ScatterOp](), [], ZERO
    op: Operation | None = first
    while isinstance(op, arr.ScatterOp):
        shape = shape_of(op.operands[1].type)
        box = op.map.box(shape)
        neutral = op.kind == "add" or (op.kind == "maximum" and element_of(op.result.type) is BOOL)
        if box is None or not (op.kind == "set" or (neutral and fill == 0)):
            break
        chain.append(op)
        boxes.append(box)
        total = total + product(shape)
        if total == product(shape_of(op.result.type)):
            return chain if are_disjoint(boxes) else []
        use = op.result.get_unique_use()
        op = use.operation if use and use.index == 0 and use.operation.parent is first.parent else None
    return []
