"""Builds IR in which no pure op is repeated, and each stands as far out as its operands allow.

The tracer and every pass build through this class, so common subexpressions are shared and
loop-invariant work is hoisted without passes of their own.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from actc.dialects.act import YieldOp
from actc.dialects.base import Op

Values = Sequence[SSAValue]


def block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


class Builder:
    def __init__(self, block: Block) -> None:
        self._blocks = [block]
        self._depths: dict[Block | None, int] = {block: 0}
        self._known: list[dict[Hashable, Operation]] = [{}]
        self.count = 0
        self.exact = False
        """Whether new elementwise ops are shielded from `stabilize`."""
        self.vector_floor = 0
        """The least depth for a vector, which cannot be passed into a parallel region."""
        self.expand: Callable[..., Any] | None = None
        """While math is expanded, what replaces a primitive that targets lack."""

    @property
    def depth(self) -> int:
        return len(self._blocks) - 1

    @property
    def block(self) -> Block:
        return self._blocks[-1]

    def is_open(self, block: Block | None) -> bool:
        return block in self._depths

    def sees(self, value: SSAValue) -> bool:
        """Whether the value may be used here."""
        return self.is_open(block_of(value))

    def add(
        self, kind: type[Op], operands: Values, types: Sequence[Attribute] = (), /, **clauses: Any
    ) -> Values:
        return self.insert(kind, operands, types, kind.encode(**clauses))

    def insert(
        self,
        kind: type[Operation],
        operands: Values,
        types: Sequence[Attribute] = (),
        properties: Mapping[str, Attribute] | None = None,
        regions: Sequence[Region] = (),
        unchanged: tuple[int, Hashable] | None = None,
    ) -> Values:
        """Add an op, or find its twin.

        `unchanged` is a depth and a token. It promises that the memory which the op reads stays
        the same inside that depth, for all ops with that token, so the op counts as pure there.
        """
        properties = properties or {}
        depth, key = self.depth, None
        if unchanged or (getattr(kind, "is_pure", False) and not regions):
            floor, token = unchanged or (0, None)
            if types and types[0].name == "vector":
                floor = self.vector_floor
            depth = max([floor, *(self._depths[block_of(value)] for value in operands)])
            key = (kind, *operands, *types, *properties.items(), token)
            if twin := self._known[depth].get(key):
                for region in regions:
                    region.drop_all_references()
                return twin.results
        op = kind.create(operands=operands, result_types=types, properties=properties, regions=regions)
        self._blocks[depth].add_op(op)
        self.count += 1
        if key:
            self._known[depth][key] = op
        return op.results

    @contextmanager
    def _inside(self, block: Block) -> Iterator[None]:
        self._depths[block] = len(self._blocks)
        self._blocks.append(block)
        self._known.append({})
        try:
            yield
        finally:
            del self._depths[self._blocks.pop()]
            self._known.pop()

    def region(
        self,
        types: Sequence[Attribute],
        body: Callable[[Values], Values],
        terminator: type[Operation] = YieldOp,
    ) -> Region:
        """A region with arguments of these types, which yields what `body` returns."""
        block = Block(arg_types=types)
        with self._inside(block):
            self.insert(terminator, body(block.args))
        return Region(block)
