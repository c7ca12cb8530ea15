"""Prints the body of one function as C. Each `vec.parallel` in it becomes a function too."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects import func, scf
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr, vec
from actc.dialects.base import OpError, yielded
from actc.dialects.locations import lines_of
from actc.dialects.symbolic import Call, Expr, Operand
from actc.dialects.syntax import Number, read_number
from actc.dialects.types import BOOL, F16, F32, Element, element_of, is_buffer, lanes_of
from actc.lowering.c.access import LaneAccess
from actc.lowering.c.control import CONTROL_OPS, ControlPrinter
from actc.lowering.c.libraries import LibraryPrinter
from actc.lowering.c.registers import Registers, Value, layout_of, literal
from actc.lowering.c.sorting import SortPrinter
from actc.lowering.drivers import callee_of
from actc.lowering.targets.scalar import C_TYPES
from actc.lowering.targets.table import Target
from actc.lowering.vector.hints import unroll_count
from actc.passes.rewriter import blocks_of, body_ops, captures
from actc.primitives.control import index_test

NOT_LOOPS = "only loops can be printed as C; run lower-to-vector or compile first"
_RANGE = "const void *frame, int64_t begin, int64_t end, int64_t worker"


def c_expression(value: Expr, names: Mapping[str, str]) -> str:
    def spell(atom: str) -> str:
        if not isinstance(atom, Call):
            return names[atom]
        return f"actc_{atom.kind}({c_expression(atom.left, names)}, {c_expression(atom.right, names)})"

    return value.format(spell)


def _is_only_widened(value: SSAValue) -> bool:
    users = (use.operation for use in value.uses)
    return all(isinstance(op, act.OPERATIONS["cast"]) and element_of(op.result.type) is F32 for op in users)


def _user_lines(op: Operation) -> str:
    places = sorted({(line.base_name, line.number) for line in lines_of(op.location)})
    return ", ".join(f"{file}:{number}" for file, number in places)


def _outlining(inner: Operation | Block) -> Operation | None:
    """The nearest op around it whose region is a C function of its own."""
    op = inner.parent_op()
    return op if op is None or isinstance(op, vec.ParallelOp) else _outlining(op)


def _unprintable(op: Operation) -> OpError:
    return OpError(op, f"{op.name} cannot be printed as C; run lower-to-vector or compile first")


class BodyPrinter:
    table_qualifiers = "static const"

    def __init__(self, target: Target, symbol: str, callees: Mapping[str, str], qualifiers: str = "") -> None:
        """The names of its `definitions` start with `symbol`, and its functions get the `qualifiers`.
        `callees` has the C name of each function that it calls."""
        self.symbol, self.callees, self.qualifiers = symbol, callees, qualifiers
        self.lines: list[str] = []
        self.definitions: list[str] = []
        """Tables and functions, which come before the body."""
        self.indent = 1
        self.registers = Registers(target, self.write)
        self.control = ControlPrinter(self.registers)
        self.values: dict[SSAValue, Value] = {}
        self.read_only: set[SSAValue] = set()
        self.tables: dict[object, str] = {}
        self.is_in_parallel = False
        self.sorts: set[Element] = set()
        self.op: Operation | None = None
        """The one that is being printed."""
        self._commented: object = None

    def write(self, line: str) -> None:
        """A line of C, after the user's lines if those are not the ones that were last named."""
        if self.op is not None and self.op.location != self._commented and (places := _user_lines(self.op)):
            self._commented = self.op.location
            self.lines.append("    " * self.indent + f"/* {places} */")
        self.lines.append("    " * self.indent + line)

    @contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.write(f"{opening} {{".lstrip())
        outer, self.registers.scope = self.registers.scope, object()
        self.indent += 1
        yield
        self.indent -= 1
        self.registers.scope, self.op = outer, None
        self.write("}")

    def declaration(self, value: SSAValue, name: str) -> str:
        type = C_TYPES[element_of(value.type).name]
        return (
            f"{'const ' * (value in self.read_only)}{type} *{name}"
            if is_buffer(value.type)
            else f"{type} {name}"
        )

    def bind(self, values: Sequence[SSAValue], names: Sequence[str]) -> None:
        for value, name in zip(values, names, strict=True):
            self.values[value] = Value(element_of(value.type), [name])
            if value.first_use is None:
                self.write(f"(void){name};")

    def expression(self, value: Expr, operands: Sequence[Value]) -> str:
        return c_expression(value, {Operand.at(at): operand.text for at, operand in enumerate(operands)})

    def block(self, block: Block) -> list[Value]:
        for op in body_ops(block):
            self.op = op
            results = self.operation(op, [self.values[operand] for operand in op.operands])
            self.values.update(zip(op.results, results, strict=True))
        self.op = None
        return [self.values[value] for value in yielded(block)]

    def operation(self, op: Operation, operands: list[Value]) -> list[Value]:
        type = op.results[0].type if op.results else BOOL.type
        if type.name == "arr.array":
            raise OpError(op, NOT_LOOPS)
        element, lanes = element_of(type), lanes_of(type)
        if lanes % (wanted := self.registers.target.lanes):
            raise OpError(
                op, f"{lanes} lanes do not fill the target's registers; use vectorize{{lanes={wanted}}}"
            )
        if isinstance(op, CONTROL_OPS):
            return self.control.operation(op, operands)
        if op.regions:
            return self.structured(op, operands)
        if op.results:
            return self.computed(op, operands, element, lanes)
        self.statement(op, operands)
        return []

    def computed(self, op: Operation, operands: list[Value], element: Element, lanes: int) -> list[Value]:
        """An op that gives values, of this element and this many lanes."""
        registers = self.registers
        match op:
            case act.ConstantOp():
                return [literal(read_number(op.value), element)]
            case act.LookupOp():
                table = self.table(element, [read_number(entry) for entry in op.table])
                offsets = operands[0] if lanes else None
                access = LaneAccess(registers, table, literal(True, BOOL), operands[0].text, "1", offsets)
                return [access.load(element, lanes)]
            case act.ElementwiseOp() if op.primitive == "cast" and operands[0].element is element:
                return operands  # Its load has widened it.
            case act.ElementwiseOp():
                return [registers.apply(op.primitive, operands, element)]
            case vec.IndexOp() if lanes:
                first, stride = (self.expression(value, operands) for value in (op.value, op.stride))
                return [registers.progression(first, stride, lanes)]
            case vec.IndexOp():
                return [registers.define(Value(element, [self.expression(op.value, operands)]))]
            case vec.ViewOp():
                name, address = registers.name(), f"{operands[0].text} + {operands[1].text}"
                self.write(f"{self.declaration(op.result, name)} = ({C_TYPES[element.name]} *)({address});")
                return [Value(element, [name])]
            case vec.LoadOp():
                access = self.access(op, operands)
                widens = element is F16 and _is_only_widened(op.result) and access.widens_halves(lanes)
                return [access.load_halves(lanes) if widens else access.load(element, lanes)]
            case vec.LoadAdjacentOp():
                return self.access(op, operands).load_adjacent(element, lanes, len(op.results))
            case vec.SplatOp():
                return [registers.vector(operands[0], lanes)]
            case vec.FirstLanesOp():
                return [registers.first_lanes(operands[0], lanes)]
            case vec.CombineLanesOp():
                return [registers.reduce(op.kind, operands[0])]
            case _:
                raise _unprintable(op)

    def statement(self, op: Operation, operands: list[Value]) -> None:
        """An op that only has an effect."""
        match op:
            case vec.StoreAdjacentOp():
                self.access(op, operands[op.count :]).store_adjacent(operands[: op.count])
            case vec.StoreOp():
                self.access(op, operands[1:]).store(operands[0], op.kind)
            case vec.PrefetchOp():
                self.write(f"__builtin_prefetch(&{self.access(op, operands).places(0)[0][1]});")
            case vec.SortOp():
                buffer, spare, start, count, only = (operand.text for operand in operands)
                sort, threads = self.sort(operands[0].element), "0" if self.is_in_parallel else "threads"
                self.write(f"{sort}({buffer} + {start}, {spare}, {count}, {only}, {threads});")
            case vec.ExternOp():
                buffer, start, *numbers = (operand.text for operand in operands)
                routine = self.library_call(op, operands[0].element)
                self.write(f"{routine}({buffer} + {start}, {', '.join(numbers)});")
            case vec.LeaveOp():
                self.write(f"if (__builtin_expect({self.registers.has_nan(operands[0])}, 0)) break;")
            case arr.CheckOp() if operands[0].element is not BOOL:
                self.check_index(op, operands[0].text)
            case arr.CheckOp():
                self.write(f"if (__builtin_expect(!{operands[0].text}, 0)) return {op.code};")
            case func.CallOp() if callee_of(op) in self.callees:
                arguments = ", ".join([*(operand.text for operand in operands), "threads"])
                self.write(f"{self.callees[callee_of(op)]}({arguments});")
            case _:
                raise _unprintable(op)

    def structured(self, op: Operation, operands: list[Value]) -> list[Value]:
        """An op with regions."""
        match op:
            case scf.ForOp():
                return self.loop(op, operands)
            case vec.RepeatOp():
                return [self.repeat(op, operands[0])]
            case act.RareOp():
                return self.rare(op, operands)
            case scf.IfOp() if not op.results:
                for opening, side in zip((f"if ({operands[0].text})", "else"), blocks_of(op), strict=False):
                    with self.braces(opening):
                        self.block(side)
            case vec.ParallelOp(drives=True):
                self.parallel_driver(op, *operands)
            case vec.ParallelOp():
                self.parallel(op, *operands)
            case _:
                raise _unprintable(op)
        return []

    def check_index(self, op: arr.CheckOp, index: str) -> None:
        """It tests what chose the verdict first, since the C compiler would compute all of it each time."""
        failed = f"{index} != INT64_MIN"
        verdict = op.operands[0]
        is_in_this_function = _outlining(verdict.owner) is _outlining(op)
        if is_in_this_function and (test := index_test(verdict)):
            failed, index = f"!{self.values[test[0]].text}", self.values[test[1]].text
        self.write(f"if (__builtin_expect({failed}, 0)) return actc_bad_index({op.code}, {index});")

    def table(self, element: Element, numbers: Sequence[Number]) -> str:
        entries = tuple(literal(number, element).text for number in numbers)
        if (element, entries) not in self.tables:
            name = self.tables[element, entries] = f"{self.symbol}_table{len(self.tables)}"
            rows = "".join(f"    {', '.join(entries[at : at + 4])},\n" for at in range(0, len(entries), 4))
            self.definitions.append(
                f"{self.table_qualifiers} {C_TYPES[element.name]} {name}[] = {{\n{rows}}};"
            )
        return self.tables[element, entries]

    def sort(self, element: Element) -> str:
        name = f"{self.symbol}_sort_{element.name}"
        if element not in self.sorts:
            self.sorts.add(element)
            self.definitions.append(SortPrinter(self.registers.target, element, name).definition())
        return name

    def library_call(self, op: vec.ExternOp, element: Element) -> str:
        name = f"{self.symbol}_{op.routine}{len(self.definitions)}"
        spell = lambda size: c_expression(size, {letter: letter for letter in size.symbols})  # noqa: E731
        self.definitions.append(
            LibraryPrinter(op.routine, op.options, element, op.pairs, spell).definition(name)
        )
        return name

    def access(self, op: vec.AccessOp, operands: list[Value]) -> LaneAccess:
        buffer, mask, *indices = operands
        if indices and indices[0].lanes:
            return LaneAccess(self.registers, buffer.text, mask, "0", "1", indices[0])
        start, stride = (self.expression(value, indices) for value in (op.at, op.stride))
        return LaneAccess(self.registers, buffer.text, mask, start, stride, None)

    def variables(self, values: Sequence[Value]) -> list[Value]:
        """Copies that may be assigned to. A mask among them has the 32-bit layout."""
        plain = (self.registers.vector(value, value.lanes, layout_of(value.element)) for value in values)
        return [self.registers.define(value, "") for value in plain]

    def assign(self, variables: Sequence[Value], values: Sequence[Value]) -> None:
        names = {part for variable in variables for part in variable.parts}
        new = [
            self.registers.vector(value, to.lanes, to.layout)
            for to, value in zip(variables, values, strict=True)
        ]
        reads_old = lambda value: any(names.intersection(re.findall(r"\w+", part)) for part in value.parts)  # noqa: E731
        for to, value in zip(
            variables, [self.registers.define(v) if reads_old(v) else v for v in new], strict=True
        ):
            for name, part in zip(to.parts, value.parts, strict=True):
                self.write(f"{name} = {part};")

    def finished(self, op: Operation, variables: list[Value]) -> list[Value]:
        for result, variable in zip(op.results, variables, strict=True):
            variable.forms.clear()
            if result.first_use is None:
                self.write(" ".join(f"(void){part};" for part in variable.parts))
        return variables

    def loop(self, op: scf.ForOp, operands: list[Value]) -> list[Value]:
        begin, end, step = (operand.text for operand in operands[:3])
        carried, index = self.variables(operands[3:]), "i" + self.registers.name()[1:]
        if copies := unroll_count(op):
            self.write(f"#pragma GCC unroll {copies}")
        with self.braces(f"for (int64_t {index} = {begin}; {index} < {end}; {index} += {step})"):
            counter, *arguments = op.body.block.args
            self.values[counter] = Value(element_of(counter.type), [index])
            self.values.update(zip(arguments, carried, strict=True))
            self.assign(carried, self.block(op.body.block))
        return self.finished(op, carried)

    def repeat(self, op: vec.RepeatOp, length: Value) -> Value:
        steps = self.registers.define(literal(0, length.element), "")
        with self.braces(f"while ({steps.text} < {length.text})"):
            self.values[op.body.args[0]] = self.registers.define(Value(steps.element, [f"{steps.text}++"]))
            if op.body.args[0].first_use is None:
                self.write(f"(void){self.values[op.body.args[0]].text};")
            self.write(f"if ({self.block(op.body)[0].text}) break;")
        return steps

    def rare(self, op: act.RareOp, operands: list[Value]) -> list[Value]:
        condition, count = operands[0], len(op.results)
        results = self.variables(operands[1 : 1 + count])
        with self.braces(f"if (__builtin_expect({self.registers.any(condition)}, 0))"):
            self.values.update(zip(op.body.args, operands[1 + count :], strict=True))
            pairs = zip(self.block(op.body), results, strict=True)
            self.assign(
                results,
                [self.registers.apply("select", [condition, new, old], old.element) for new, old in pairs],
            )
        return self.finished(op, results)

    @contextmanager
    def outlined(self, op: vec.ParallelOp, name: str, head: str, more: str = "") -> Iterator[list[str]]:
        """Inside a function for the op's region, whose frame has the yielded values and `more` fields."""
        shared = {self.values[value].text: value for value in captures(op) if not self._is_literal(value)}
        fields = [self.declaration(value, text) for text, value in shared.items()]
        outer = self.lines, self.indent
        self.lines, self.indent, self.op = [], 0, None
        self.write(
            f"struct {name} {{ {more + ' '.join(field + ';' for field in fields) or 'char nothing;'} }};"
        )
        with self.braces(f"static {self.qualifiers}__attribute__((noinline)) {head}({_RANGE})"):
            for text, field in zip(shared, fields, strict=True):
                self.write(f"{field} = ((const struct {name} *)frame)->{text};")
            self.bind(op.body.args, ["begin", "end", "worker"])
            yield list(shared)
        self.definitions.append("\n".join(self.lines))
        self.lines, self.indent = outer

    def run_ranges(
        self, op: vec.ParallelOp, name: str, frame: Sequence[str], count: Value, cost: Value
    ) -> None:
        self.write(f"const struct {name} frame = {{{', '.join(frame) or '0'}}};")
        if cost.constant != 0:
            self.write(
                f"if (threads) threads->run(threads, {name}, &frame, {count.text}, {cost.text}, {op.grain});"
            )
        self.write(f"{'else ' * (cost.constant != 0)}{name}(&frame, 0, {count.text}, 0);")

    def parallel(self, op: vec.ParallelOp, count: Value, cost: Value) -> None:
        name = f"{self.symbol}_loops{self.registers.name()[1:]}"
        with self.outlined(op, name, f"void {name}") as frame:
            self.is_in_parallel = True
            self.block(op.body)
            self.is_in_parallel = False
        with self.braces(""):
            self.run_ranges(op, name, frame, count, cost)

    def parallel_driver(self, op: vec.ParallelOp, count: Value, cost: Value) -> None:
        """Its kernels may use the threads only if one range has all the steps."""
        name, self.control.shares_loops = f"{self.symbol}_loops{self.registers.name()[1:]}", True
        more = "struct actc_failure *actc_first; const struct actc_threads *threads; int64_t actc_count; "
        own = f"((const struct {name} *)frame)"
        with self.outlined(op, name, f"actc_status {name}_steps", more) as frame:
            self.write(
                f"const struct actc_threads *threads = end - begin == {own}->actc_count ? {own}->threads : 0;"
            )
            self.write("(void)threads;")
            self.control.start_counting(op)
            self.block(op.body)
            self.write("return 0;")
        call = f"actc_run_range({name}_steps, {own}->actc_first, frame, begin, end, worker);"
        self.definitions.append(f"static void {name}({_RANGE}) {{\n    {call}\n}}")
        with self.braces(""):
            self.write("struct actc_failure actc_first = {INT64_MAX, 0, 0};")
            self.run_ranges(op, name, ["&actc_first", "threads", count.text, *frame], count, cost)
            self.write("if (actc_first.status) return actc_first.status;")

    def _is_literal(self, value: SSAValue) -> bool:
        return isinstance(value.owner, act.ConstantOp)
