"""One element of an array, as an expression over loads from buffers.

Whatever is not stored is recomputed where it is read. That is all that fusing a producer is.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from xdsl.ir import SSAValue

from actc.dialects import act, arr
from actc.dialects.index_map import NEVER, simplify_conditions
from actc.dialects.ranges import Ranges
from actc.dialects.symbolic import ZERO, Expr, Shape, is_operand, linearize, operand, product
from actc.dialects.syntax import read_number
from actc.dialects.types import BOOL, I64, Element, element_of, shape_of
from actc.errors import CompileError
from actc.primitives.record import PRIMITIVES

_FAR = 8
"""What an access that data chooses costs besides, since it misses the cache."""


@dataclass(eq=False)
class Buffer:
    """Flat memory: an argument, a temporary, or the part of another buffer at an offset."""

    element: Element
    size: Expr
    argument: int | None = None
    parent: Buffer | None = None
    offset: Expr = ZERO
    is_input: bool = False

    @property
    def root(self) -> Buffer:
        return self.parent.root if self.parent else self

    @property
    def is_temporary(self) -> bool:
        return self.argument is None and self.parent is None


@dataclass(eq=False)
class Node:
    """A scalar expression. In `exprs`, `v7` stands for the value of the node numbered 7.

    constant: `data` is the number.
    index:    the value of `exprs[0]`.
    guard:    whether every one of `exprs` is at least zero.
    load:     from the buffer `data` at `exprs[0]`, or zero unless the other `exprs` hold.
    apply:    `data` is a primitive's name and its clauses.
    fold:     `data` is a combiner, the variables with their extents, and whether to sum widely.
    """

    kind: str
    element: Element
    data: Any
    exprs: Shape
    children: tuple[Node, ...]
    number: int

    @cached_property
    def cost(self) -> int:
        return PRIMITIVES[self.data[0]].cost if self.kind == "apply" else int(self.kind != "constant")


def walk(roots: Iterable[Node]) -> Iterator[Node]:
    seen: set[Node] = set()
    stack = list(roots)
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            stack += node.children
            yield node


def depends_on(roots: Iterable[Node], name: str) -> bool:
    return any(name in value.symbols for node in walk(roots) for value in node.exprs)


def work(roots: Iterable[Node]) -> Expr:
    """Roughly, the operations that it takes to compute the nodes once."""
    total = ZERO
    for node in walk(roots):
        total = total + node.cost + _FAR * (node.kind == "load" and bool(node.children))
        if node.kind == "fold":
            total = total + (product(extent for _, extent in node.data[1]) - 1) * (work(node.children) + 1)
    return total


@dataclass
class Elements:
    """Builds nodes, each once, for the values of one function."""

    stored: dict[SSAValue, Buffer] = field(default_factory=dict[SSAValue, Buffer])
    slices: dict[SSAValue, tuple[SSAValue, Expr]] = field(
        default_factory=dict[SSAValue, tuple[SSAValue, Expr]]
    )
    """A scan's sliced arguments: the array, and the step."""
    nodes: list[Node] = field(default_factory=list[Node])
    _known: dict[Hashable, Node] = field(default_factory=dict[Hashable, Node])

    def operands(self, exprs: Iterable[Expr]) -> tuple[Node, ...]:
        names = {name for value in exprs for name in value.symbols if is_operand(name)}
        return tuple(self.nodes[number] for number in sorted(int(name[1:]) for name in names))

    def node(self, kind: str, element: Element, data: Any = None, exprs: Shape = (), *children: Node) -> Node:
        key = (kind, element, repr(data) if kind == "constant" else data, exprs, children)
        if key not in self._known:
            self._known[key] = Node(
                kind, element, data, exprs, children or self.operands(exprs), len(self.nodes)
            )
            self.nodes.append(self._known[key])
        return self._known[key]

    def apply(self, name: str, element: Element, *children: Node, table: tuple[str, ...] = ()) -> Node:
        return self.node("apply", element, (name, table), (), *children)

    def load(self, buffer: Buffer, address: Expr, conditions: Shape = ()) -> Node:
        return self.node("load", buffer.element, buffer, (address, *conditions))

    def position(
        self,
        op: arr.GatherOp | arr.ScatterOp,
        indices: Sequence[SSAValue],
        index: Shape,
        conditions: Shape,
        ranges: Ranges,
    ) -> tuple[Shape, Shape]:
        """Where an op's map sends `index`, and all the conditions for going there."""
        values = {f"i{at}": part for at, part in enumerate(index)}
        for at, value in enumerate(indices):
            values[f"v{at}"] = operand(self.read(value, index, conditions, ranges).number)
        added = (ranges.simplify(condition, values) for condition in op.map.conditions)
        results = tuple(ranges.simplify(result, values) for result in op.map.results)
        return results, simplify_conditions((*conditions, *added), ranges)

    def read(self, value: SSAValue, index: Shape, conditions: Shape, ranges: Ranges) -> Node:
        """A value's element. Where the conditions fail, it is arbitrary but touches no memory."""
        shape = shape_of(value.type)
        if not shape:
            index, conditions = (), ()
        if value in self.stored:
            return self.load(self.stored[value], ranges.simplify(linearize(index, shape)), conditions)
        if value in self.slices:
            whole, step = self.slices[value]
            return self.read(whole, (step, *index), conditions, ranges)
        key = (value, index, conditions, ranges if shape else None)
        if key not in self._known:
            self._known[key] = self.compute(value, index, conditions, ranges)
        return self._known[key]

    def compute(self, value: SSAValue, index: Shape, conditions: Shape, ranges: Ranges) -> Node:
        op, element = value.owner, element_of(value.type)
        if isinstance(op, act.ConstantOp):
            return self.node("constant", element, read_number(op.value))
        if isinstance(op, act.ElementwiseOp):
            children = [self.read(x, index, conditions, ranges) for x in op.operands]
            return self.apply(op.primitive, element, *children, table=getattr(op, "table", ()))
        if isinstance(op, arr.IotaOp):
            found = ranges.simplify(op.value, {f"i{at}": part for at, part in enumerate(index)})
            return self.node("index", I64, None, (found,))
        if not isinstance(op, arr.GatherOp):
            name = getattr(op, "name", "a region's argument")
            raise CompileError(f"{name} cannot be made into loops; run the passes of `compile` in order")
        inner, needed = self.position(op, op.operands[1:], index, conditions, ranges)
        zero = self.node("constant", element, 0)
        if needed == NEVER:
            return zero
        source = self.read(op.operands[0], inner, needed, ranges)
        added = tuple(condition for condition in needed if condition not in conditions)
        if not added or (source.kind == "load" and set(added) <= set(source.exprs[1:])):
            return source
        return self.apply("select", element, self.node("guard", BOOL, None, added), source, zero)
