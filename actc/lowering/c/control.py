"""Prints what only a driver with loops has: local buffers, stacks on the heap, and polls for Ctrl-C."""

from __future__ import annotations

from pathlib import Path

from xdsl.ir import Operation

from actc.dialects import flow, vec
from actc.dialects.types import I64, element_of
from actc.lowering.c.registers import Registers, Value
from actc.lowering.targets.scalar import C_TYPES

CONTROL_OPS = (
    flow.StackOp,
    flow.ReleaseOp,
    vec.PushOp,
    vec.PopOp,
    vec.ClearOp,
    vec.ReserveOp,
    vec.LocalOp,
    vec.PollOp,
)
_RUNTIME = """\
/* Set by actc's runtime. It is polled after about a millisecond's worth of operations. */
static const struct actc_runtime *actc_runtime;
enum { ACTC_BETWEEN_POLLS = 1 << 20 };"""


class ControlPrinter:
    def __init__(self, registers: Registers) -> None:
        self.registers, self.write = registers, registers.write
        self.polls = self.has_stacks = self.shares_loops = False

    @property
    def uses_runtime(self) -> bool:
        return self.polls or self.has_stacks

    def support(self) -> list[str]:
        """The C that must come before the function."""
        names = [*["stack.c"] * self.has_stacks, *["failure.c"] * self.shares_loops]
        files = (Path(__file__).with_name(name).read_text().strip() for name in names)
        return [*[_RUNTIME] * self.uses_runtime, *files]

    def start_counting(self, owner: Operation) -> None:
        """At the top of the C function for a driver, or for a loop that threads share."""
        if any(isinstance(op, vec.PollOp) for op in owner.walk()):
            self.polls = True
            self.write("int64_t actc_budget = ACTC_BETWEEN_POLLS;")
            self.write("(void)actc_budget;")

    def operation(self, op: Operation, operands: list[Value]) -> list[Value]:
        if isinstance(op, vec.PollOp):
            self.write(f"if (__builtin_expect((actc_budget -= {operands[0].text}) < 0, 0)) {{")
            self.write("    if (actc_runtime && actc_runtime->is_interrupted()) return ACTC_INTERRUPTED;")
            self.write("    actc_budget = ACTC_BETWEEN_POLLS;")
            self.write("}")
            return []
        element = operands[0].element if operands else element_of(op.results[0].type)
        type, name = C_TYPES[element.name], self.registers.name()
        match op, [operand.text for operand in operands]:
            case vec.LocalOp(), _:
                self.write(f"{type} {name}[{op.count}] = {{0}};")
            case flow.StackOp(), _:
                self.has_stacks = True
                self.write(f"ACTC_STACK({name});")
            case flow.ReleaseOp(), [stack]:
                element = I64
                self.write(f"const int64_t {name} = (intptr_t){stack}.block;")
                self.write(f"{stack} = (struct actc_stack){{0, 0, 0, 0}};")
            case vec.ClearOp(), [stack]:
                self.write(f"{stack}.top = {stack}.bottom;")
            case vec.ReserveOp(each_worker=each_worker), [stack, count]:
                count = f"({count}) * (threads ? threads->workers : 1)" if each_worker else count
                self._make_room(stack, count, type)
                self.write(f"{type} *const {name} = ({type} *){stack}.top;")
            case vec.PushOp(), [stack, number]:
                self._make_room(stack, "1", type)
                self.write(f"*({type} *){stack}.top = {number}, {stack}.top += sizeof({type});")
            case vec.PushOp(), [stack, buffer, count]:
                self._make_room(stack, count, type)
                self.write(f"actc_push(&{stack}, {buffer}, ({count}) * sizeof({type}));")
            case vec.PopOp(), [stack]:
                popped = f"*({type} *)({stack}.top -= sizeof({type}))"
                self.write(f"const {type} {name} = {stack}.top != {stack}.bottom ? {popped} : 0;")
            case _, [stack, buffer, count]:
                self.write(f"actc_pop(&{stack}, {buffer}, ({count}) * sizeof({type}));")
        return [Value(element, [name]) for _ in op.results]

    def _make_room(self, stack: str, count: str, type: str) -> None:
        self.write(f"if (!actc_make_room(&{stack}, {count}, sizeof({type}))) return ACTC_NO_MEMORY;")
