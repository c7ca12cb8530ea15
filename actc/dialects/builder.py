"""Builds IR in which no pure op is repeated, and each stands as far out as its operands allow.

The tracer and every pass build through this class, so common subexpressions are shared and
loop-invariant work is hoisted without passes of their own. Each region says what may leave it.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, cast

from xdsl.dialects.builtin import UNKNOWN_LOC, LocationAttr
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue

from actc.dialects.act import YieldOp
from actc.dialects.base import Hoisting, Op
from actc.dialects.flow import SizeOp, is_barrier
from actc.errors import CompileError

Values = Sequence[SSAValue]


def block_of(value: SSAValue) -> Block | None:
    owner = value.owner
    return owner if isinstance(owner, Block) else owner.parent


@dataclass
class _Scope:
    """An open block. A floor is the least depth to which a new op may be hoisted from it."""

    block: Block
    scalar_floor: int = 0
    vector_floor: int = 0
    sharing_floor: int = 0
    """The least depth at which a twin may stand."""
    sizes: dict[str, SSAValue] = field(default_factory=dict[str, SSAValue])
    known: dict[Hashable, Operation] = field(default_factory=dict[Hashable, Operation])


class Builder:
    def __init__(self, block: Block, around: Iterable[Block | None] = ()) -> None:
        """Its ops may also use the values of the blocks `around` the place where they will stand."""
        self._scopes = [_Scope(block)]
        self._depths: dict[Block | None, int] = dict.fromkeys((block, *around), 0)
        self.count = 0
        self.location: LocationAttr = UNKNOWN_LOC
        """The user's line that new ops come from."""
        self.exact = False
        """Whether that line's elementwise ops are shielded from `stabilize`."""

    def locate(self) -> LocationAttr:
        return self.location

    @contextmanager
    def at(self, location: LocationAttr) -> Iterator[None]:
        """For ops that do another line's work."""
        outer, self.location = self.location, location
        try:
            yield
        finally:
            self.location = outer

    def expand(self, primitive: str, operands: list[Any], element: Any) -> Any:
        """What to build in place of a primitive, or None for the op itself."""
        return None

    @property
    def depth(self) -> int:
        return len(self._scopes) - 1

    @property
    def block(self) -> Block:
        return self._scopes[-1].block

    def is_open(self, block: Block | None) -> bool:
        return block in self._depths

    def new_size_name(self, wanted: str) -> str:
        """A name that no open block has defined."""
        while any(wanted in scope.sizes for scope in self._scopes):
            wanted += "_"
        return wanted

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
        scope, key = self._scopes[-1], None
        if unchanged or (not regions and getattr(kind, "is_pure", False)):
            least, token = unchanged or (0, None)
            for value in operands:
                least = max(least, self._depths[block_of(value)])
            is_vector = types and types[0].name == "vector"
            depth = max(least, scope.vector_floor if is_vector else scope.scalar_floor)
            key = (kind, *operands, *types, *properties.items(), token)
            # A vector's twin outside the floor may be on another thread.
            for outer in self._scopes[depth if is_vector else max(least, scope.sharing_floor) : depth + 1]:
                if twin := outer.known.get(key):
                    for region in regions:
                        region.drop_all_references()
                    return twin.results
            scope = self._scopes[depth]
        elif kind is SizeOp and not self._is_new_size(cast(Any, properties["defines"]).data, operands[0]):
            return ()
        op = kind.create(
            operands=operands,
            result_types=types,
            properties=properties,
            regions=regions,
            location=self.locate(),
        )
        scope.block.add_op(op)
        self.count += 1
        if key:
            scope.known[key] = op
        elif is_barrier(op):
            scope.scalar_floor = scope.vector_floor = self.depth
        return op.results

    def _is_new_size(self, name: str, value: SSAValue) -> bool:
        earlier = next((scope.sizes[name] for scope in self._scopes if name in scope.sizes), None)
        if earlier not in (None, value):
            raise CompileError(f"the size {name} is defined twice")
        self._scopes[-1].sizes[name] = value
        return earlier is None

    def enter(self, block: Block, hoisting: Hoisting) -> None:
        """Build at the end of a block, until `leave`."""
        outer, depth = self._scopes[-1], len(self._scopes)
        scalar_floor = depth if hoisting in (Hoisting.NONE, Hoisting.SEALED) else outer.scalar_floor
        vector_floor = outer.vector_floor if hoisting is Hoisting.ALL else depth
        self._depths[block] = depth
        sharing_floor = depth if hoisting is Hoisting.SEALED else outer.sharing_floor
        self._scopes.append(_Scope(block, scalar_floor, vector_floor, sharing_floor))

    def leave(self) -> None:
        del self._depths[self._scopes.pop().block]

    @contextmanager
    def inside(self, block: Block, hoisting: Hoisting) -> Iterator[None]:
        self.enter(block, hoisting)
        try:
            yield
        finally:
            self.leave()

    @contextmanager
    def back_in(self, block: Block | None) -> Iterator[None]:
        """Build in an outer block, and so before the ops whose regions are still open."""
        scopes = self._scopes
        self._scopes = scopes[: self._depths[block] + 1]
        try:
            yield
        finally:
            self._scopes = scopes

    def region(
        self,
        types: Sequence[Attribute],
        body: Callable[[Values], Values],
        terminator: type[Operation] = YieldOp,
        hoisting: Hoisting = Hoisting.ALL,
    ) -> Region:
        """A region with arguments of these types, which yields what `body` returns."""
        block = Block(arg_types=types)
        with self.inside(block, hoisting):
            block.add_op(terminator.create(operands=body(block.args)))
        return Region(block)
