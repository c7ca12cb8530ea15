"""The one way that passes work: rebuild each function op by op, then drop what is unused."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, TypeVar

from xdsl.context import Context
from xdsl.dialects import func, scf
from xdsl.dialects.builtin import FunctionType, ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass

from actc.dialects import act, arr, flow, grid, kernel, stage, vec
from actc.dialects.base import Hoisting, OpError, yielded
from actc.dialects.builder import Builder, block_of
from actc.dialects.kernel import Level
from actc.primitives.term import Term, apply, terms, values_of


class Rewriter:
    """Copies a block through a builder. Subclasses override `rewrite` for the ops they change."""

    builder_type: ClassVar[type[Builder]] = Builder

    def __init__(self, builder: Builder) -> None:
        self.builder = builder
        self.values: dict[SSAValue, Term] = {}

    def term(self, value: SSAValue) -> Term:
        """What a value became. One from outside the copied blocks stands for itself."""
        return self.values[value] if value in self.values else Term(self.builder, value)

    def rewrite(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        return self.copy(op, operands)

    def visit(self, op: Operation) -> None:
        builder = self.builder
        outer = builder.location  # Of the op that holds this one, which is built after its regions.
        builder.location, builder.exact = op.location, "exact" in op.properties
        results = self.rewrite(op, [self.term(value) for value in op.operands])
        builder.location = outer
        self.values.update(zip(op.results, results, strict=True))

    def inline(self, block: Block, arguments: Sequence[Term]) -> list[Term]:
        """Rewrite a block's ops where the builder stands, and give what it yields."""
        self.values.update(zip(block.args, arguments, strict=True))
        for op in body_ops(block):
            self.visit(op)
        return [self.term(value) for value in yielded(block)]

    def copy_region(self, block: Block) -> Region:
        return self.builder.region(
            block.arg_types,
            lambda inner: values_of(self.inline(block, terms(self.builder, inner))),
            type(block.last_op),  # pyright: ignore[reportArgumentType]
            hoisting_of(block.parent_op()),
        )

    def copy(self, op: Operation, operands: list[Term]) -> Sequence[Term]:
        if isinstance(op, act.ElementwiseOp):
            return [reapply(op, operands)]
        regions = [self.copy_region(region.block) if region.blocks else Region() for region in op.regions]
        results = self.builder.insert(type(op), values_of(operands), op.result_types, op.properties, regions)
        return terms(self.builder, results)


def hoisting_of(op: Operation | None) -> Hoisting:
    return Hoisting.NONE if isinstance(op, scf.IfOp) else getattr(op, "hoisting", Hoisting.ALL)


def reapply(op: act.ElementwiseOp, operands: Sequence[Term]) -> Term:
    """The op's primitive on other operands."""
    clauses = {"table": op.table} if isinstance(op, act.LookupOp) else {}
    return apply(op.primitive, *operands, to=Term(operands[0].builder, op.result).element, **clauses)


R = TypeVar("R", bound=Rewriter)


def body_ops(block: Block) -> list[Operation]:
    return list(block.ops)[:-1]


def blocks_of(op: Operation) -> list[Block]:
    """One for each region, except that an `scf.if` may have none for its `else`."""
    return [block for region in op.regions for block in region.blocks]


def inputs_of(op: Operation) -> list[SSAValue]:
    """An op's operands, then the outer values that its regions use."""
    return [*op.operands, *captures(op)] if op.regions else list(op.operands)


def captures(op: Operation) -> list[SSAValue]:
    inside = set(op.walk_blocks())
    used = (value for region in op.regions for inner in region.walk() for value in inner.operands)
    return [value for value in dict.fromkeys(used) if block_of(value) not in inside]


def ancestors(roots: Sequence[SSAValue], stop: object = ()) -> list[Operation]:
    """The ops that the roots depend on, each after its inputs, never looking behind `stop`."""
    order: list[Operation] = []
    seen: set[Operation] = set()
    stack: list[tuple[Operation | None, Iterator[SSAValue]]] = [(None, iter(roots))]
    while stack:
        op, pending = stack[-1]
        for value in pending:
            owner = value.owner
            if isinstance(owner, Operation) and owner not in seen and value not in stop:  # pyright: ignore[reportOperatorIssue]
                seen.add(owner)
                stack.append((owner, iter(inputs_of(owner))))
                break
        else:
            stack.pop()
            order += [op] if op else []
    return order


_EFFECTS = (
    *(grid.StoreOp, grid.BarrierOp),
    *(arr.CheckOp, func.CallOp, stage.ExitOp, stage.PushOp, stage.PopOp),
    *(vec.WriteOp, vec.PrefetchOp, vec.SortOp, vec.ExternOp, vec.LeaveOp, vec.PollOp, vec.PushOp, vec.PopOp),
)


def has_effect(op: Operation) -> bool:
    if isinstance(op, stage.StageOp | stage.PutOp):
        return not op.results
    if op.regions:
        # A loop's own exit is nothing to those outside it.
        inner = (inner for block in blocks_of(op) for inner in body_ops(block))
        return any(has_effect(each) and not isinstance(each, stage.ExitOp) for each in inner)
    return isinstance(op, _EFFECTS)


def remove_unused(block: Block) -> None:
    *ops, terminator = block.ops
    defines_sizes = any(isinstance(op, flow.SizeOp) for op in ops)
    sizes = flow.sizes_used(terminator) if defines_sizes else set[str]()
    if defines_sizes and any(isinstance(op, func.CallOp) for op in block.walk()):  # A kernel may use any.
        sizes.update(op.defines for op in ops if isinstance(op, flow.SizeOp))
    for op in reversed(ops):
        is_used = any(result.first_use is not None for result in op.results)
        if not (is_used or has_effect(op) or (isinstance(op, flow.SizeOp) and op.defines in sizes)):
            block.erase_op(op, safe_erase=False)
            continue
        for inner in blocks_of(op):
            remove_unused(inner)
        if defines_sizes:
            sizes |= flow.sizes_used(op)


def functions(module: ModuleOp) -> list[func.FuncOp]:
    return [op for op in module.ops if isinstance(op, func.FuncOp) and op.body.blocks]


def main_function(module: ModuleOp) -> func.FuncOp:
    """Of a module that holds one program: the function that is not among its kernels."""
    return next(function for function in functions(module) if not kernel.is_outlined(function))


def replace_body(function: func.FuncOp, block: Block) -> None:
    remove_unused(block)
    function.body.detach_block(function.body.block)
    function.body.add_block(block)
    function.function_type = FunctionType.from_lists(block.arg_types, [v.type for v in yielded(block)])


def rebuild(function: func.FuncOp, rewriter: type[R], *options: object) -> R:
    old = function.body.block
    block = Block(arg_types=old.arg_types)
    for new, argument in zip(block.args, old.args, strict=True):
        new.name_hint = argument.name_hint
    made = rewriter(rewriter.builder_type(block), *options)
    results = made.inline(old, terms(made.builder, block.args))
    block.add_op(func.ReturnOp(*values_of(results)))
    replace_body(function, block)
    return made


def contains(function: func.FuncOp, *kinds: type[Operation]) -> bool:
    return any(isinstance(op, kinds) for op in function.walk())


_REACHED_BY = {
    Level.STAGES: "form-stages",
    Level.GROUPS: "fuse-stages",
    Level.KERNELS: "outline-kernels",
    Level.BUFFERS: "bufferize",
    Level.PLANNED: "plan-memory",
    Level.LOOPS: "apply-schedule",
}


@dataclass(frozen=True)
class FunctionPass(ModulePass):
    levels: ClassVar[tuple[Level, ...]] = (Level.ARRAYS,)
    """Those of the functions that the pass works on."""

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for function in functions(op):
            self.run_if_due(function)

    def run_if_due(self, function: func.FuncOp) -> None:
        level = kernel.level_of(function)
        if level in self.levels:
            self.run(function)
        elif level < max(self.levels):
            needed = min(later for later in self.levels if later > level)
            raise OpError(function, f"{self.name} needs {_REACHED_BY[needed]} to run first")

    def run(self, function: func.FuncOp) -> None:
        raise NotImplementedError
