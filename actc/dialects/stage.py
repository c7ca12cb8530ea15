"""The `stage` dialect: each array that is stored is one op, with a domain and a scalar body.

    %y = stage.map domain(n, 4) : !arr.array<f32[n, 4]> {
      %0 = stage.read %x at(4 * i0 + i1) : f32
      %1 = act.exp %0 : f32
      act.yield %1
    }

Arrays are flat here: an address counts elements, and only an array's size matters, not its shape.
A stage makes a value until `bufferize`. From then on it has no result, and writes its first operand.
A second one is scratch memory: for `recent` sums, the rows that one of the `owners` lists, a sort or a product.

Between its stages, a driver computes *numbers* with the ops of a stage's body, and `stage.put`s them into arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from xdsl.ir import Attribute, Dialect, SSAValue

from actc.dialects import act, base
from actc.dialects.arr import COMBINERS, CallsLibrary, check_quads, check_sortable
from actc.dialects.base import Clause, Hoisting, Op, require, require_types, yielded
from actc.dialects.directives import Schedule
from actc.dialects.flow import check_item
from actc.dialects.symbolic import ONE, ZERO, Axis, Expr, Operand, Shape, axes, is_size, product
from actc.dialects.types import BOOL, I64, StorageType, count_of, element_of, is_storage

SUM_BLOCK = 512
"""Lanes sum this many floats at a time in their own type, 16 to a lane, as pairwise sums do."""
PRODUCT_BLOCK = 256
TERM_BYTES = 64
RECENT_ROWS = 48
"""All four show in the bits, so they are part of what the ops mean, and of no schedule."""


def _expressions(default: Shape | None = None) -> Clause[Shape]:
    return Clause(base.EXPRS, default)


def with_gap(shape: Shape, gap: Expr) -> Shape:
    return (*shape[:-1], shape[-1] + gap) if shape else shape


def _schedule() -> Clause[Schedule]:
    return Clause(base.SCHEDULE, ())


def _check_indices(indices: Sequence[SSAValue], expressions: Shape) -> None:
    require_types(indices, [I64.type] * len(indices), "the index operands")
    used = {position for value in expressions for position in value.positions(Operand)}
    require(used <= set(range(len(indices))), "an expression uses an unknown index operand")


def _require_elements(type: Attribute, like: Attribute, count: Expr, what: str) -> None:
    element = element_of(like)
    matches = element_of(type) is element and count_of(type) == count
    require(matches, f"{what} must hold {count} elements of {element}, but is {type}")


class IndexingOp(Op):
    """The base of the ops of a body that have expressions over its axes, and over `v0, v1, ...`."""

    is_pure = False  # It depends on the axes of the body that it stands in.

    @property
    def indices(self) -> Sequence[SSAValue]:
        return self.operands

    @property
    def expressions(self) -> Shape:
        raise NotImplementedError

    def rewrite_expressions(self, change: Callable[[Expr], Expr]) -> None:
        for name in self.clauses:
            value = getattr(self, name)
            self.set(**{name: change(value) if isinstance(value, Expr) else tuple(map(change, value))})

    def check(self) -> None:
        _check_indices(self.indices, self.expressions)


class ReadOp(IndexingOp):
    """`stage.read %array, %indices...`: the element `at` an address, or zero unless all of `when`
    are at least 0."""

    name = "stage.read"
    operand_count = (1, None)
    at = base.expression()
    when = _expressions(())

    @property
    def array(self) -> SSAValue:
        return self.operands[0]

    @property
    def indices(self) -> Sequence[SSAValue]:
        return self.operands[1:]

    @property
    def expressions(self) -> Shape:
        return (self.at, *self.when)

    def check(self) -> None:
        super().check()
        require_types(self.results, [element_of(self.array.type).type], "the result")


class PositionOp(IndexingOp):
    """The value of an index expression."""

    name = "stage.position"
    value = base.expression()

    @property
    def expressions(self) -> Shape:
        return (self.value,)

    def check(self) -> None:
        super().check()
        require_types(self.results, [I64.type], "the result")


class GuardOp(IndexingOp):
    """Whether all of `when` are at least 0."""

    name = "stage.guard"
    when = _expressions()

    @property
    def expressions(self) -> Shape:
        return self.when

    def check(self) -> None:
        super().check()
        require_types(self.results, [BOOL.type], "the result")


class StageOp(Op):
    """The base of the stages. The body runs at each point `(i0, i1, ...)` of the domain.

    With `skips(axis, period, offset)`, its kernel's rows come in runs of `period`. For row r of a run, only
    the first `r + offset + further` points along the axis matter. The body yields `further` last.
    """

    operand_count = (0, 2)
    result_count = None
    region_count = 1
    is_pure = False
    hoisting = Hoisting.SEALED
    domain = _expressions()
    skips = _expressions(())
    schedule: Clause[Schedule]

    @property
    def target(self) -> SSAValue:
        """The array that the stage makes, or the buffer that it writes."""
        return self.results[0] if self.results else self.operands[0]

    @property
    def scratch(self) -> SSAValue:
        return self.operands[1]

    @property
    def rank(self) -> int:
        """How many axes the body may use."""
        return len(self.domain)

    def check_stage(self, count: Expr, values: int = 1, operands: int = 0) -> None:
        if self.results:
            require(len(self.results) == 1, f"{self.name} has one result")
            require(len(self.operands) == operands, f"{self.name} takes {operands} operands")
        else:
            on_buffers = self.operands and all(is_storage(value.type) for value in self.operands)
            require(on_buffers, f"{self.name} needs a result, or a buffer to write")
        _require_elements(self.target.type, self.target.type, count, "the array")
        require(all(all(map(is_size, size.symbols)) for size in self.domain), "a domain is made of sizes")
        require(not self.body.args, "a stage's body has no arguments")
        require(len(yielded(self.body)) >= values, f"the body must yield {values} values")
        if self.skips:
            is_whole = len(self.skips) == 3 and self.skips[0] in axes(len(self.domain))
            require(is_whole, "skips(...) is an axis, a period and an offset")
            require_types(yielded(self.body)[values:], [I64.type], "the further points of skips(...)")
        for op in self.body.ops:
            allowed = IndexingOp | act.ElementwiseOp | act.ConstantOp | act.YieldOp
            is_allowed = isinstance(op, allowed) and not isinstance(op, PutOp)
            require(is_allowed, f"{op.name} cannot stand in a stage's body")
            scalars = op.indices if isinstance(op, IndexingOp) else op.operands
            inside = all(value.owner.parent is self.body for value in scalars)
            require(inside, "a stage's body takes values from outside only through stage.read")
            if isinstance(op, IndexingOp):
                self.check_axes(op.expressions)

    def check_axes(self, expressions: Shape) -> None:
        used = {position for value in expressions for position in value.positions(Axis)}
        require(used <= set(range(self.rank)), "an expression uses an axis that the stage lacks")

    def check_yields_own_type(self, count: int = 1) -> None:
        wanted = [element_of(self.target.type).type] * count
        require_types(yielded(self.body)[:count], wanted, "the yielded values")


class MapOp(StageOp):
    """One element for each point of the domain, in row-major order, with a `gap` after each row."""

    name = "stage.map"
    gap = base.expression(ZERO)
    schedule = _schedule()

    def check(self) -> None:
        self.check_stage(product(with_gap(self.domain, self.gap)))
        self.check_yields_own_type()


class FoldOp(StageOp):
    """As `stage.map`, but each element combines the body's values along the further axes `over`, one
    after another. A sum that `widens` keeps more digits than its terms."""

    name = "stage.fold"
    over = _expressions()
    kind = base.word()
    widens = base.flag()
    schedule = _schedule()

    @property
    def rank(self) -> int:
        return len(self.domain) + len(self.over)

    def check(self) -> None:
        self.check_stage(product(self.domain))
        require(self.kind in COMBINERS, f"{self.kind} cannot combine values")


class SweepOp(StageOp, CallsLibrary):
    """As `stage.map`, and then each line `along` an axis becomes its running totals, from the end with
    `reverse`. The kinds `sort` and `extern` do what `arr.sort` and `arr.extern` do instead."""

    clauses = StageOp.clauses | CallsLibrary.clauses

    name = "stage.sweep"
    kind = base.word()
    along = base.integer()
    reverse = base.flag()
    only = base.expression(-ONE)
    sizes = _expressions(())
    schedule = _schedule()

    def check(self) -> None:
        self.check_stage(product(self.domain))
        self.check_yields_own_type()
        require(0 <= self.along < len(self.domain), "along(...) must be one of the domain's axes")
        require(self.kind in (*COMBINERS, "sort", "extern"), f"{self.kind} is not a kind of sweep")
        if self.kind == "sort":
            check_sortable(self.target.type)
        if self.kind == "extern":
            self.check_call(self.target.type, self.sizes, self.domain[-1])
        if self.kind not in COMBINERS:
            require(
                self.along == len(self.domain) - 1 and not self.reverse,
                f"a {self.kind} goes up the last axis",
            )


class ReductionOp(StageOp):
    """Combines the body's values along the last `reduced` axes, in lanes. Floats go in blocks of 512."""

    name = "stage.reduction"
    kind = base.word()
    reduced = base.integer()
    schedule = _schedule()

    def check(self) -> None:
        require(0 < self.reduced <= len(self.domain), "reduced(...) must count some of the domain's axes")
        require(self.kind in COMBINERS, f"{self.kind} cannot combine values")
        self.check_stage(product(self.domain[: -self.reduced]))
        self.check_yields_own_type()


class PartialsOp(StageOp):
    """A reduction across rows, which the first `rows` axes make. They are cut into `chunks`, and each
    chunk has `width` partial results of its own, which `at` addresses. The last `reduced` axes are
    combined in lanes. With `recent`, 48 rows at a time are summed in the terms' own type."""

    name = "stage.partials"
    kind = base.word()
    at = base.expression()
    width = base.expression(ONE)
    rows = base.integer()
    chunks = base.expression()
    reduced = base.integer(0)
    recent = base.flag()
    schedule = _schedule()

    def check(self) -> None:
        self.check_stage(count_of(self.target.type) if self.results or self.operands else ONE)
        self.check_axes((self.at,))
        rank = len(self.domain)
        require(0 < self.rows <= rank and 0 <= self.reduced <= rank, "the domain has too few axes")
        require(self.kind in COMBINERS, f"{self.kind} cannot combine values")


class UpdateOp(StageOp):
    """`stage.update %base`: the base, with the body's value combined in `at` an address wherever all
    of `when` are at least 0. The body yields the index operands after the value.

    `unique` promises that no two points share an address. `fills` promises too that the stage sets a
    part of the array which no other touches. `key` is an index that data chooses, and its extent.
    """

    name = "stage.update"
    operand_count = (1, 2)
    kind = base.word()
    at = base.expression()
    when = _expressions(())
    unique = base.flag()
    fills = base.flag()
    key = _expressions(())
    schedule = _schedule()

    def check(self) -> None:
        self.check_stage(count_of(self.operands[0].type), operands=1)
        self.check_yields_own_type()
        self.check_axes((self.at, *self.when, *self.key))
        _check_indices(yielded(self.body)[1:], (self.at, *self.when))
        require(self.kind in (*COMBINERS, "set"), f"{self.kind} is not a kind of update")
        require(len(self.key) in (0, 2), "key(...) is an index and its extent")


class ProductOp(StageOp):
    """A matrix product over the domain `(batch, m, n, k...)`. The body yields two factors: the left
    does not depend on `n`, nor the right on `m`. Terms are summed in order, in blocks of 256.

    `pairs` and `quads` are `arr.contract`'s. `in_lanes`: the terms are dealt to 64 bytes of lanes, each of
    which has such blocks. `lower`: elements above the diagonal may be left unset. `across`: its kernel's
    rows are its terms."""

    name = "stage.product"
    pairs = base.flag()
    quads = base.word("")
    in_lanes = base.flag()
    lower = base.flag()
    across = base.flag()
    gap = base.expression(ZERO)
    schedule = _schedule()

    def check(self) -> None:
        require(len(self.domain) > 3, "the domain of a product is (batch, m, n, k...)")
        self.check_stage(product(with_gap(self.domain[:3], self.gap)), values=2)
        self.check_yields_own_type(2)
        check_quads(self.quads, self.target.type)
        is_plain = len(self.domain) == 4 and element_of(self.target.type).is_float
        require(is_plain or not (self.in_lanes or self.across), "it must have floats, and one axis of terms")
        require(
            self.in_lanes + self.lower + self.across < 2, "it may be only one of in_lanes, lower and across"
        )
        require(not (self.in_lanes and self.skips), "terms in lanes cannot be skipped")


class EmptyOp(Op):
    """An array whose elements are not set yet."""

    name = "stage.empty"
    operand_count = (0, 0)
    is_pure = False


class GroupOp(Op):
    """Stages that run together, a few rows at a time. It yields the arrays that others need."""

    name = "stage.group"
    operand_count = (0, 0)
    result_count = None
    region_count = 1
    is_pure = False
    hoisting = Hoisting.NONE

    def check(self) -> None:
        require_types(yielded(self.body), self.result_types, "the yielded values")
        for op in self.body.ops:
            require(isinstance(op, StageOp | EmptyOp | act.YieldOp), f"{op.name} cannot stand in a group")


class RepeatOp(Op):
    """A loop of `length` steps, in whose region the size called `step` counts from 0. The operands
    pass from step to step. The region's further values are stacked, last first with `reverse`.
    After a loop with a `stage.exit`, `step` is the number of steps that it took. The steps of an
    `independent` one may run in any order, and at once. Threads share them if `plan-memory` gives the
    loop a `cost`, which estimates the operations in one."""

    name = "stage.repeat"
    result_count = None
    region_count = 1
    is_pure = False
    hoisting = Hoisting.NONE
    length = base.expression()
    step = base.word()
    reverse = base.flag()
    independent = base.flag()
    cost = base.expression(ZERO)

    @property
    def exits(self) -> bool:
        return any(isinstance(op, ExitOp) for op in self.body.ops)

    def check(self) -> None:
        carries, values = len(self.operands), yielded(self.body)
        require(is_size(self.step), "the step needs a name of its own")
        require(len(self.body.args) == carries <= len(values) == len(self.results), "the counts differ")
        for group in zip(self.operands, self.body.args, values, self.results, strict=False):
            for value in group:
                _require_elements(value.type, group[0].type, count_of(group[0].type), "a carry")
        for value, result in zip(values[carries:], self.results[carries:], strict=True):
            _require_elements(result.type, value.type, self.length * count_of(value.type), "a stack")


class ExitOp(Op):
    """Makes this step of a `stage.repeat` its last, if the operand, a number, is true."""

    name = "stage.exit"
    operand_count = (1, 1)
    result_count = 0
    is_pure = False

    def check(self) -> None:
        require(isinstance(self.parent_op(), RepeatOp), "stage.exit must stand in stage.repeat")
        require_types(self.operands, [BOOL.type], "the condition")


class PutOp(IndexingOp):
    """`stage.put %array, %number, %indices...`: as `stage.update`, for one number, with no kernel."""

    name = "stage.put"
    operand_count = (2, None)
    result_count = None
    kind = base.word("set")
    at = base.expression()
    when = _expressions(())

    @property
    def indices(self) -> Sequence[SSAValue]:
        return self.operands[2:]

    @property
    def expressions(self) -> Shape:
        return (self.at, *self.when)

    def check(self) -> None:
        super().check()
        array = self.operands[0].type
        require_types(self.operands[1:2], [element_of(array).type], "the number")
        require_types(self.results, [] if is_storage(array) else [array], "the results")
        require(self.kind in (*COMBINERS, "set"), f"{self.kind} is not a kind of update")


class PushOp(Op):
    """`stage.push %stack, %item`: as `flow.push`, but it changes the stack. A scalar is a number."""

    name = "stage.push"
    operand_count = (2, 2)
    result_count = 0
    is_pure = False

    def check(self) -> None:
        check_item(*self.operand_types)


class PopOp(Op):
    """As `flow.pop`, but it changes the stack. After `bufferize`, an array goes into a second operand."""

    name = "stage.pop"
    operand_count = (1, 2)
    result_count = None
    is_pure = False

    def check(self) -> None:
        types = [*self.operand_types, *self.result_types]
        require(len(types) == 2, "stage.pop needs one result, or a buffer")
        check_item(*types)


# The ops from here on are for buffers.


class AllocOp(Op):
    """A temporary buffer. Its `scope` is what it really holds:

    `whole`, every element, for all threads; `tile`, the rows that one thread is at;
    `thread`, every element, for one thread; `registers`, nothing, since no loop needs it in memory;
    `kept`, a frozen argument's panels, which the runtime holds from call to call;
    `local`, a few numbers that no kernel sees; `heap`, every element, where a local size counts them;
    `shared`, the rows of one block of a GPU's threads.
    `offset` is in bytes, into the shared workspace or into a thread's part of it.
    """

    name = "stage.alloc"
    operand_count = (0, 0)
    is_pure = False
    scope = base.word("whole")
    offset = base.expression(-ONE)

    def check(self) -> None:
        require(is_storage(self.result.type), "stage.alloc makes a buffer")
        scopes = ("whole", "tile", "thread", "registers", "kept", "local", "heap", "shared")
        require(self.scope in scopes, f"{self.scope} is not a scope")


class PartOp(Op):
    """The part of a buffer that starts `at` an element."""

    name = "stage.part"
    operand_count = (1, 1)
    is_pure = False  # Its address may use a loop's step.
    at = base.expression()

    def check(self) -> None:
        whole, part = self.operands[0].type, self.result.type
        require(is_storage(whole) and is_storage(part), "stage.part needs buffers")
        require(element_of(whole) is element_of(part), "element types must match")


def whole_of(buffer: SSAValue) -> SSAValue:
    while isinstance(buffer.owner, PartOp):
        buffer = buffer.owner.operands[0]
    return buffer


def dialect() -> Dialect:
    stages = [MapOp, FoldOp, SweepOp, ReductionOp, PartialsOp, UpdateOp, ProductOp]
    numbers = [ReadOp, PositionOp, GuardOp, PutOp]
    others = [EmptyOp, GroupOp, RepeatOp, ExitOp, PushOp, PopOp, AllocOp, PartOp]
    return Dialect("stage", [*stages, *numbers, *others], [StorageType])
