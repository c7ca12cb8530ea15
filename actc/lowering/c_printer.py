"""Prints the body of a vectorised function as C, with one static function for each group of loops."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import scf
from xdsl.ir import Block, Operation, SSAValue

from actc.dialects import act, arr, vec
from actc.dialects.base import yielded
from actc.dialects.symbolic import Call, Expr
from actc.dialects.syntax import Number, read_number
from actc.dialects.types import BOOL, Element, element_of, is_buffer, lanes_of
from actc.errors import CompileError
from actc.lowering.access import Access
from actc.lowering.registers import Registers, Value, layout_of, literal
from actc.lowering.targets.scalar import C_TYPES
from actc.lowering.targets.table import Target
from actc.passes.rewriter import body_ops, captures, has_effect


def c_expression(value: Expr, names: dict[str, str]) -> str:
    def spell(atom: str) -> str:
        if not isinstance(atom, Call):
            return names[atom]
        return f"actc_{atom.kind}({c_expression(atom.left, names)}, {c_expression(atom.right, names)})"

    return value.format(spell)


def _is_product_kernel(loop: scf.ForOp) -> bool:
    ops = body_ops(loop.body.block)
    return len(loop.results) >= 4 and len(ops) < 32 and not any(op.regions or has_effect(op) for op in ops)


def _is_crowded(op: vec.ParallelOp) -> bool:
    """Whether GCC's scheduler pays. It helps a loop with several results, but spills a product's sums."""
    loops = [loop for loop in op.walk() if isinstance(loop, scf.ForOp)]
    bodies = (body_ops(loop.body.block) for loop in loops)
    return not any(map(_is_product_kernel, loops)) and any(
        sum(isinstance(inner, vec.StoreOp) for inner in ops) > 1
        and 16 < len(ops) < 150
        and not any(inner.regions for inner in ops)
        for ops in bodies
    )


class BodyPrinter:
    def __init__(self, target: Target) -> None:
        self.lines: list[str] = []
        self.definitions: list[str] = []
        """Tables and functions, which come before the body."""
        self.indent = 1
        self.registers = Registers(target, self.write)
        self.values: dict[SSAValue, Value] = {}
        self.read_only: set[SSAValue] = set()
        self.tables: dict[object, str] = {}

    def write(self, line: str) -> None:
        self.lines.append("    " * self.indent + line)

    @contextmanager
    def braces(self, opening: str) -> Iterator[None]:
        self.write(f"{opening} {{".lstrip())
        outer, self.registers.scope = self.registers.scope, object()
        self.indent += 1
        yield
        self.indent -= 1
        self.registers.scope = outer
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
        return c_expression(value, {f"v{at}": operand.text for at, operand in enumerate(operands)})

    def block(self, block: Block) -> list[Value]:
        for op in body_ops(block):
            results = self.operation(op, [self.values[operand] for operand in op.operands])
            self.values.update(zip(op.results, results, strict=True))
        return [self.values[value] for value in yielded(block)]

    def operation(self, op: Operation, operands: list[Value]) -> list[Value]:
        registers = self.registers
        type = op.results[0].type if op.results else BOOL.type
        if type.name == "arr.array":
            raise CompileError("only loops can be printed as C; run lower-to-vector or compile first")
        element, lanes = element_of(type), lanes_of(type)
        match op:
            case act.ConstantOp():
                return [literal(read_number(op.value), element)]
            case act.LookupOp():
                offsets = operands[0] if lanes else None
                table = self.table(element, [read_number(entry) for entry in op.table])
                return [
                    Access(registers, table, literal(True, BOOL), operands[0].text, "1", offsets).load(
                        element, lanes
                    )
                ]
            case act.ElementwiseOp():
                return [registers.apply(op.primitive, operands, element)]
            case vec.IndexOp() if lanes:
                return [
                    registers.progression(
                        self.expression(op.value, operands), self.expression(op.stride, operands), lanes
                    )
                ]
            case vec.IndexOp():
                return [registers.define(Value(element, [self.expression(op.value, operands)]))]
            case vec.ViewOp():
                name = registers.name()
                self.write(
                    f"{self.declaration(op.result, name)} = ({C_TYPES[element.name]} *)({operands[0].text} + {operands[1].text});"
                )
                return [Value(element, [name])]
            case vec.LoadOp():
                return [self.access(op, operands).load(element, lanes)]
            case vec.LoadFourOp():
                return self.access(op, operands).load_four(element, lanes)
            case vec.StoreOp():
                self.access(op, operands[1:]).store(operands[0], op.kind)
            case vec.PrefetchOp():
                self.write(f"__builtin_prefetch(&{self.access(op, operands).places(0)[0][1]});")
            case vec.SplatOp():
                return [registers.vector(operands[0], lanes)]
            case vec.FirstLanesOp():
                return [registers.first_lanes(operands[0], lanes)]
            case vec.ReduceOp():
                return [registers.reduce(op.kind, operands[0])]
            case vec.LeaveOp():
                total = registers.folded("add", operands[0])
                is_nan = registers.any(registers.apply("not_equal", [total, total], BOOL))
                self.write(f"if (__builtin_expect({is_nan}, 0)) break;")
            case arr.CheckOp() if operands[0].element is not BOOL:
                index = operands[0].text
                self.write(f"if ({index} != INT64_MIN) return actc_bad_index({op.code}, {index});")
            case arr.CheckOp():
                self.write(f"if (!{operands[0].text}) return {op.code};")
            case scf.ForOp():
                return self.loop(op, operands)
            case act.RareOp():
                return self.rare(op, operands)
            case vec.ParallelOp():
                self.parallel(op, *operands)
            case _:
                raise CompileError(f"{op.name} cannot be printed as C; run lower-to-vector or compile first")
        return []

    def table(self, element: Element, numbers: Sequence[Number]) -> str:
        entries = tuple(literal(number, element).text for number in numbers)
        if (element, entries) not in self.tables:
            name = self.tables[element, entries] = f"actc_table_{len(self.tables)}"
            rows = "".join(f"    {', '.join(entries[at : at + 4])},\n" for at in range(0, len(entries), 4))
            self.definitions.append(f"static const {C_TYPES[element.name]} {name}[] = {{\n{rows}}};")
        return self.tables[element, entries]

    def access(self, op: vec.AccessOp, operands: list[Value]) -> Access:
        buffer, mask, *indices = operands
        if indices and indices[0].lanes:
            return Access(self.registers, buffer.text, mask, "0", "1", indices[0])
        start, stride = (self.expression(value, indices) for value in (op.at, op.stride))
        return Access(self.registers, buffer.text, mask, start, stride, None)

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
        if _is_product_kernel(op):
            self.write("#pragma GCC unroll 4")  # The counter is a tenth of its instructions.
        with self.braces(f"for (int64_t {index} = {begin}; {index} < {end}; {index} += {step})"):
            counter, *arguments = op.body.block.args
            self.values[counter] = Value(element_of(counter.type), [index])
            self.values.update(zip(arguments, carried, strict=True))
            self.assign(carried, self.block(op.body.block))
        return self.finished(op, carried)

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

    def parallel(self, op: vec.ParallelOp, count: Value, cost: Value) -> None:
        name = "actc_loops_" + self.registers.name()[1:]
        shared = {self.values[value].text: value for value in captures(op) if not self._is_literal(value)}
        fields = [self.declaration(value, text) for text, value in shared.items()]
        outer = self.lines, self.indent
        self.lines, self.indent = [], 0
        self.write(f"struct {name} {{ {' '.join(field + ';' for field in fields) or 'char nothing;'} }};")
        with self.braces(
            f"static {'ACTC_CROWDED ' * _is_crowded(op)}__attribute__((noinline)) void {name}(const void *frame, int64_t begin, int64_t end, int64_t worker)"
        ):
            for text, field in zip(shared, fields, strict=True):
                self.write(f"{field} = ((const struct {name} *)frame)->{text};")
            self.bind(op.body.args, ["begin", "end", "worker"])
            self.block(op.body)
        self.definitions.append("\n".join(self.lines))
        self.lines, self.indent = outer
        with self.braces(""):
            self.write(f"const struct {name} frame = {{{', '.join(shared) or '0'}}};")
            if cost.constant != 0:
                self.write(
                    f"if (threads) threads->run(threads, {name}, &frame, {count.text}, {cost.text}, {op.grain});"
                )
            self.write(f"{'else ' * (cost.constant != 0)}{name}(&frame, 0, {count.text}, 0);")

    def _is_literal(self, value: SSAValue) -> bool:
        return isinstance(value.owner, act.ConstantOp)
