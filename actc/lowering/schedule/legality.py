"""Which schedules are allowed: those that give every bit that any other would. None of this is profit.

Each `why_not` gives the reason against something, or None if there is none.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from xdsl.dialects import func
from xdsl.ir import Operation, SSAValue

from actc.dialects import kernel, stage
from actc.dialects.base import OpError
from actc.dialects.directives import Directive, Schedule, find
from actc.dialects.ranges import SIZES, divide
from actc.dialects.stage import SUM_BLOCK
from actc.dialects.symbolic import Axis, Operand, expr
from actc.lowering.schedule.plan import PACK_WHOLE, SHARE_ROWS, SHARE_TERMS, Nest, Plan, ProductPlan
from actc.lowering.stages.factors import COLUMNS, ROWS, TERMS
from actc.lowering.stages.facts import Access, Stage, axes_behind, ops_behind, run_start
from actc.lowering.stages.rows import Axes, conflict, right_factor_arrays, stays_in_row

LANES = (1, 2, 4, 8, 16, 32, 64)
_MOST_UNROLLED = 16

# For each word, how it is written: A stands for axes, and N for a number.
_KERNEL_FORMS = {
    "tile": ["N"],
    "threads": ["N"],
    "owners": [""],
    "prefetch": ["N"],
    "stream": ["N"],
    "slots": ["N"],
    "pad": ["N"],
}
_NEST_FORMS = {"rows": ["A"], "tile": ["AN"], "for": ["A"], "vector": ["A", "AN"], "unroll": ["AN"]}
_PRODUCT_FORMS = _NEST_FORMS | {"vector": ["AN"], "pack": ["A", ""], "threads": ["A"], "alternate": [""]}
_PRODUCT_AXES = {
    "tile": [(COLUMNS,), (TERMS,)],
    "for": [(ROWS,)],
    "unroll": [(ROWS,), (COLUMNS,)],
    "pack": [(ROWS,), (COLUMNS,), None],
    "threads": [(COLUMNS,), (TERMS,)],
}

Fault = tuple[Operation, str]


def checked_plan(function: func.FuncOp) -> Plan:
    plan = Plan.of(function)
    for op, reason in _faults(plan):
        raise OpError(op, f"illegal schedule: {reason}")
    return plan


def _faults(plan: Plan) -> Iterator[Fault]:
    """Only the first counts, so each check may rely on those before it."""
    function = plan.function
    yield from ((function, reason) for reason in _misspellings(plan.schedule, _KERNEL_FORMS, plan))
    for nest in plan.nests:
        yield from _nest_faults(nest, plan)
    if (
        plan.tile is not None
        or plan.is_shared
        or plan.chunks is not None
        or plan.across
        or plan.period is not None
    ):
        yield from _tiling_faults(plan)
    yield from _score_faults(plan)
    if plan.has_owners:
        if reason := why_not_owners(plan):
            yield function, reason
    elif plan.is_shared and plan.colliding:
        yield plan.colliding[0].op, "two rows may update one element, so `threads` cannot share them"


def _score_faults(plan: Plan) -> Iterator[Fault]:
    """Of stages that are `across` the rows, or that skip columns."""
    if plan.slots > (_MOST_UNROLLED if plan.across else 1):
        yield plan.function, f"`slots` needs a product that is `across`, and may be at most {_MOST_UNROLLED}"
    if (plan.across or plan.period is not None) and (
        plan.chunks is not None or plan.colliding or plan.has_owners
    ):
        yield (
            plan.function,
            "`across` and `skips` cannot share a kernel with chunks, owners or colliding updates",
        )
    for nest in plan.nests:
        first = nest.first
        words = {directive.word for directive in nest.schedule if directive != PACK_WHOLE}
        if first.is_across and not words <= {"rows", "for", "vector", "unroll"}:
            yield (
                first.op,
                "a product that is `across` takes only `rows`, `for`, `vector`, `unroll` and `pack`",
            )
        if first.is_across and (first.domain[0], *first.domain[TERMS:]) != plan.across[0].domain[::TERMS]:
            yield first.op, "its terms are not those of the kernel's other products"
        if first.op.skips and first.op.skips[1] != plan.period:
            yield first.op, "its period is not that of the kernel's other stages"
        if first.op.skips and not first.is_product:
            if not any(loop.axes == (len(nest.domain) - 1,) != nest.row_axes for loop in nest.loops):
                yield first.op, "the axis that it skips along needs a loop of its own"


def _named(axes: Axes) -> str:
    return f"[{', '.join(map(Axis.at, axes))}]"


def _misspellings(schedule: Schedule, forms: dict[str, list[str]], plan: Plan) -> Iterator[str]:
    sizes = {name for member in plan.stages for size in member.domain for name in size.symbols}
    for directive in schedule:
        word, axes, size = directive
        if word not in forms:
            yield f"`{word}` is not one of {', '.join(forms)}"
        if "A" * (axes is not None) + "N" * (size is not None) not in forms[word]:
            example = forms[word][-1].replace("A", " [i0]").replace("N", " 8")
            yield f"`{directive}` should have the form `{word}{example}`"
        may_repeat = word in ("for", "tile") or (word in ("unroll", "pack") and forms is _PRODUCT_FORMS)
        if not may_repeat and find(schedule, word) is not directive:
            yield f"`{word}` is given twice"
        if size is None:
            continue
        if not size.symbols <= sizes:
            yield f"`{directive}` uses a name that is in none of the kernel's domains"
        if not SIZES.nonnegative(size - 1) or size.offset >= 1 << 30:
            yield f"the number in `{directive}` must be at least 1, and below 2^30"
        if word != "tile" and not size.is_constant:
            yield f"`{directive}` needs a plain number"
        if word == "vector" and size.offset not in LANES:
            yield f"`{directive}` needs a power of two up to {LANES[-1]}"
        if word == "unroll" and size.offset > _MOST_UNROLLED:
            yield f"`{directive}` may make at most {_MOST_UNROLLED} copies"


def _nest_faults(nest: Nest, plan: Plan) -> Iterator[Fault]:
    first = nest.first
    forms = _PRODUCT_FORMS if first.is_product else _NEST_FORMS | {"cycle": ["A"], "threads": [""]}
    yield from ((first.op, reason) for reason in _misspellings(nest.schedule, forms, plan))
    for directive in nest.schedule:
        if any(at >= len(nest.domain) for at in directive.axes or ()):
            yield first.op, f"`{directive}` names an axis that the domain lacks"
    reasons = _product_reasons(nest, plan) if first.is_product else _loop_reasons(nest)
    yield from ((first.op, reason) for reason in reasons)
    if nest.extent(nest.row_axes) != plan.row_count:
        yield (
            first.op,
            f"it has {nest.extent(nest.row_axes)} rows, but the kernel's first stage has {plan.row_count}",
        )
    if SHARE_ROWS in nest.schedule and (reason := why_not_share_rows(nest, plan)):
        yield first.op, reason
    so_far = Nest()
    for member in nest.stages:
        if so_far.stages and (reason := why_not_join(so_far, member)):
            yield member.op, f"it cannot be `joined`, since {reason}"
        if any(access.memory is member.memory and not access.writes for access in member.accesses):
            yield member.op, "it reads the array that it writes; run insert-copies first"
        if not first.is_product:
            yield from ((member.op, reason) for reason in _order_reasons(nest, member))
        so_far.add(member)


def why_not_share_rows(nest: Nest, plan: Plan) -> str | None:
    """Whether threads may share each tile's rows for this nest alone."""
    if plan.size("threads") is not None or plan.has_owners:
        return "threads may share a kernel's rows or one nest's, but not both"
    if any(member.is_partials or member.is_sweep or member in plan.colliding for member in nest.stages):
        return "`threads` on a nest needs rows that are independent, and no sweep"
    return "`threads` on a nest needs rows that are independent" if plan.colliding_nearby else None


def why_not_join(nest: Nest, member: Stage) -> str | None:
    if member.is_product or nest.first.is_product:
        return "a product has loops of its own"
    if member.is_sweep or nest.first.is_sweep:
        return "a sweep has loops of its own"
    if member.op.skips != nest.first.op.skips:
        return "it skips other points"
    if member.domain != nest.domain:
        return "its domain is another"
    if member.runs_across_rows or nest.first.runs_across_rows:
        return "a sum over short rows needs loops of its own"
    if member.reduced and nest.reduced not in (0, member.reduced):
        return "it reduces other axes"
    earlier = nest.writers.get(member.memory)
    if (earlier and not (earlier.fills and member.fills)) or member.memory in nest.read:
        return "it updates an array that those loops still use"
    if any(
        member.memory_of(read.array) in nest.writers and not nest.forwarder(read) for read in member.reads
    ):
        return "it reads elements that those loops have not written yet"
    return None


def _product_reasons(nest: Nest, plan: Plan) -> Iterator[str]:
    lanes = TERMS if nest.first.in_lanes else COLUMNS
    wanted = {"rows": (0, TERMS if nest.first.is_across else ROWS), "vector": (lanes,), "unroll": (ROWS,)}
    if lanes == TERMS:
        if {directive.word for directive in nest.schedule} - {*wanted, "threads"}:
            yield "a product whose terms are `in_lanes` takes only `rows`, `vector`, `unroll` and `threads`"
        whole = Directive("vector", (TERMS,), expr(stage.TERM_BYTES // nest.first.element.size))
        if whole not in nest.schedule:
            yield f"other lanes than `{whole}` would change how the sums round"
    for word, axes in wanted.items():
        if find(nest.schedule, word, axes) is None:
            yield f"a product needs `{word} {_named(axes)}`"
    yield from _product_loop_reasons(nest, ProductPlan(nest.first.op, plan.tile))
    if SHARE_TERMS in nest.schedule:
        yield from _shared_terms_reasons(nest)
    if find(nest.schedule, "threads") and (plan.size("threads") is not None or plan.has_owners):
        yield "threads may share a kernel's rows or a product's columns, but not both"
    if find(nest.schedule, "alternate") and kernel.attribute(plan.function, "step") is None:
        yield "`alternate` needs a kernel that a loop calls"
    written = {member.memory for member in plan.stages}
    if not written.isdisjoint(right_factor_arrays(nest.first)):
        yield "the right factor of a product must be ready before its kernel starts"


def _shared_terms_reasons(nest: Nest) -> Iterator[str]:
    first, terms = nest.first, nest.domain[TERMS]
    has_whole_blocks = terms != 0 and divide(terms, expr(stage.PRODUCT_BLOCK))[1] == 0
    if first.in_lanes or len(nest.domain) > TERMS + 1 or not has_whole_blocks:
        yield f"`{SHARE_TERMS}` needs one axis of terms, in whole blocks of {stage.PRODUCT_BLOCK}, and not in lanes"
    others = {directive.word for directive in nest.schedule} - {"rows", "vector", "unroll", "threads"}
    if others or first.is_lower or first.op.skips or first.is_across:
        yield f"`{SHARE_TERMS}` goes only with `rows`, `vector` and `unroll`, on a plain product"


def _product_loop_reasons(nest: Nest, product: ProductPlan) -> Iterator[str]:
    for directive in nest.schedule:
        word, axes, size = directive
        if axes not in _PRODUCT_AXES.get(word, [axes]):
            forms = (f"`{Directive(word, allowed)}`" for allowed in _PRODUCT_AXES[word])
            yield f"a product may have only {' or '.join(forms)}"
        if find(nest.schedule, word, axes) is not directive:
            yield f"`{Directive(word, axes)}` is given twice"
        if size is not None and not size.is_constant:
            yield f"`{directive}` needs a plain number"
    if (product.tile_columns or 0) % product.width:
        yield f"`tile [i2]` needs a multiple of the {product.width} columns of a panel"
    if product.packs_blocks and product.slice_terms:
        yield "a product may have `pack [i2]` or `tile [i3]`, but not both"
    if product.packs_strips and product.slice_terms:
        yield "a product may have `pack [i1]` or `tile [i3]`, but not both"
    if product.packs_blocks and PACK_WHOLE in nest.schedule:
        yield "a product may have `pack [i2]` or `pack`, but not both"
    if product.packs_blocks or product.slice_terms:
        if product.tile_columns is None or len(nest.domain) > TERMS + 1:
            yield "`pack [i2]` and `tile [i3]` need a `tile [i2]`, and one axis of terms"


def _may_cycle(nest: Nest, axes: tuple[int, ...]) -> bool:
    if not axes:
        return False
    last, length = nest.loops[-1], nest.extent(axes)
    are_last = last.word == "vector" and (last.axes or ())[-len(axes) :] == axes
    are_maps = all(isinstance(member.op, stage.MapOp) for member in nest.stages)
    are_whole = set(axes).isdisjoint(nest.row_axes) and all(loop.word != "tile" for loop in nest.loops)
    are_few = length.is_constant and 0 < length.offset <= _MOST_UNROLLED
    return are_last and are_maps and are_whole and are_few


def _loop_reasons(nest: Nest) -> Iterator[str]:
    """Whether the loops visit each point once."""
    rank, loops, rows = len(nest.domain), nest.loops, nest.row_axes
    visiting = [loop for loop in loops if loop.word != "tile"]
    if sorted(at for loop in visiting for at in loop.axes or ()) != list(range(rank)):
        yield f"`for`, `vector` and `unroll` must together name each of {_named(tuple(range(rank)))} once"
    words = [loop.word for loop in loops]
    if words[-1:] != ["vector"] and words[-2:] != ["vector", "unroll"]:
        yield "the loops must end in `vector`, or in `vector` and then `unroll`"
    if "unroll" in words[:-1]:
        yield "`unroll` must be the last loop"
    for at, loop in enumerate(loops):
        if rank and not loop.axes:
            yield f"`{loop}` has no axes"
        if loop.word == "tile" and not any(_visits(later, loop) for later in loops[at + 1 :]):
            yield f"`{loop}` must be followed by a loop over the same axes"
    if (cycle := find(nest.schedule, "cycle")) and not _may_cycle(nest, cycle.axes or ()):
        yield f"`{cycle}` is for maps, and names a few last points of an untiled `vector` that are not rows"
    if rows and not any((loop.axes or ())[: len(rows)] == rows for loop in visiting):
        yield f"some loop's axes must start with the rows, {_named(rows)}"


def _visits(loop: Directive, tile: Directive) -> bool:
    return loop.word != "tile" and loop.axes == tile.axes


def _order_reasons(nest: Nest, member: Stage) -> Iterator[str]:
    """Whether the loops combine a stage's values in the order that defines its bits."""
    rank = len(nest.domain)
    reduced = set(range(rank - member.reduced, rank))
    ordered = reduced if member.rounds_in_lanes else set[int]()
    if isinstance(member.op, stage.PartialsOp):
        across = set(range(rank)) - member.op.at.positions(Axis) - reduced
        ordered = ordered | across
        yield from _partials_reasons(nest, member.op, across)
    elif not reduced.isdisjoint(nest.row_axes):
        yield "a reduced axis cannot be among the rows"
    if (
        isinstance(member.op, stage.SweepOp)
        and nest.row_axes != tuple(range(member.op.along))[: len(nest.row_axes)]
    ):
        yield "the rows of a sweep must be first axes, before the one that it goes along"
    if member.may_collide:
        ordered = set(range(rank))
        if nest.row_axes != tuple(range(len(nest.row_axes))):
            yield "updates that may collide run in row-major order, so the rows must be first axes"
    if reduced:
        yield from _reduction_reasons(nest, member, reduced)
    if not _run_in_order(nest, ordered, may_unroll=member.sums_recent_rows):
        yield f"the axes {_named(tuple(sorted(ordered)))} must run in order and untiled, or the result would change"


def _vector_loop(nest: Nest) -> Directive:
    return next(loop for loop in nest.loops if loop.word == "vector")


def _partials_reasons(nest: Nest, op: stage.PartialsOp, across: set[int]) -> Iterator[str]:
    """Points that differ only `across` some axes update the same partial result."""
    if nest.row_axes != tuple(range(op.rows)):
        yield f"its chunks are cut from `rows {_named(tuple(range(op.rows)))}`"
    if not across.isdisjoint(_vector_loop(nest).axes or ()):
        yield "two lanes would update one partial result"


def _reduction_reasons(nest: Nest, member: Stage, reduced: set[int]) -> Iterator[str]:
    rank, vector = len(nest.domain), _vector_loop(nest)
    is_reduced = [at in reduced for loop in nest.loops for at in loop.axes or ()]
    is_mixed = any(len({at in reduced for at in loop.axes or ()}) > 1 for loop in nest.loops)
    if is_mixed or is_reduced != sorted(is_reduced):
        yield f"the reduced axes, {_named(tuple(sorted(reduced)))}, must have the last loops to themselves"
    if vector.size is not None or nest.loops[-1] is not vector:
        yield "a reduction has lanes of its own number, and is not unrolled"
    if member.rounds_in_lanes:
        start = (
            rank - 1
            if member.keeps_rows_apart
            else run_start(nest.domain, member.reduced, member.expressions)
        )
        if vector.axes != (lanes := tuple(range(start, rank))):
            yield f"other lanes than `vector {_named(lanes)}` would change how the sum rounds"


def _run_in_order(nest: Nest, axes: set[int], may_unroll: bool) -> bool:
    """Recent sums take one unrolled point after another, so all their rows may be tiled and unrolled."""
    last = nest.loops[-1]
    if may_unroll and last.word == "unroll" and last.axes == tuple(sorted(axes)):
        return True
    visits = [at for loop in nest.loops for at in loop.axes or () if at in axes]
    is_unrolled = last.word == "unroll" and not axes.isdisjoint(last.axes or ())
    return visits == sorted(axes) and not is_unrolled


def _tiling_faults(plan: Plan) -> Iterator[Fault]:
    """Whether some rows may go through all nests before other rows start."""
    nest_of = {member: nest for nest in plan.nests for member in nest.stages}
    earlier: dict[SSAValue, list[Access]] = defaultdict(list)
    for member, nest in nest_of.items():
        if member.is_partials and member.chunks != plan.chunks:
            yield member.op, "its chunks are not those of the kernel's other stages"
        if plan.tile is not None and _sums_along_rows(nest, member) and not _keeps_blocks_whole(plan, nest):
            yield (
                member.op,
                f"a tile must be a multiple of {SUM_BLOCK} terms, or the sum would round otherwise",
            )
        for access in member.accesses:
            for other in earlier[access.memory]:
                if nest_of[other.stage] is nest or not conflict(other, access):
                    continue
                if not (
                    stays_in_row(other, nest_of[other.stage].row_axes) and stays_in_row(access, nest.row_axes)
                ):
                    yield (
                        member.op,
                        "it shares an array with an earlier stage across rows, so they cannot be split",
                    )
            earlier[access.memory].append(access)


def _sums_along_rows(nest: Nest, member: Stage) -> bool:
    return member.rounds_in_lanes and not set(nest.row_axes).isdisjoint(nest.loops[-1].axes or ())


def _keeps_blocks_whole(plan: Plan, nest: Nest) -> bool:
    assert plan.tile is not None
    terms = plan.tile * nest.row_size(nest.row_axes)
    return all(coefficient % SUM_BLOCK == 0 for _, coefficient in terms.terms)


def why_not_owners(plan: Plan) -> str | None:
    """With `owners`, each thread runs the rows whose updates go to its own range of the array."""
    if len(plan.nests) > 1 or plan.tile is not None or plan.chunks is not None:
        return "`owners` needs a kernel of one nest, without a tile or chunks"
    (nest,), colliding = plan.nests, plan.colliding
    update = colliding[0].op if len(colliding) == 1 else None
    if plan.colliding_nearby or not isinstance(update, stage.UpdateOp) or not update.key:
        return "`owners` needs exactly one update that may collide, and it must have a key"
    if nest.loops[0] != Directive("for", nest.row_axes):
        return "`owners` needs the rows to be the first loop"
    key = update.key[0]
    data = [colliding[0].indices[at] for at in key.positions(Operand)]
    if not key.positions(Axis) | axes_behind(data) <= set(nest.row_axes):
        return "`owners` needs a key that is the same all along a row"
    reads = (op for op in ops_behind(data) if isinstance(op, stage.ReadOp))
    if any(nest.first.memory_of(read.array) in nest.writers for read in reads):
        return "`owners` needs a key that is ready before the kernel starts"
    return None
