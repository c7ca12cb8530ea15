"""Prints kernels as CUDA C++. Scalar code is the C printer's; this adds the ops of `grid`, and atomics."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from xdsl.dialects import func
from xdsl.ir import Operation

from actc.dialects import grid, kernel, vec
from actc.dialects.base import OpError
from actc.dialects.kernel import Level
from actc.dialects.types import F32, F64, I32, I64, element_of
from actc.lowering.c.files import helpers_for
from actc.lowering.c.printer import NOT_LOOPS, BodyPrinter
from actc.lowering.c.registers import Value
from actc.lowering.targets import CUDA
from actc.lowering.targets.scalar import C_TYPES

_PRELUDE = Path(__file__).with_name("prelude.cuh")
_PLACES = {"block": "blockIdx.x", "thread": "threadIdx.x"}
_BARRIERS = {"block": "__syncthreads();", "warp": "__syncwarp();"}


class _ThreadPrinter(BodyPrinter):
    table_qualifiers = "static __device__ const"

    def operation(self, op: Operation, operands: list[Value]) -> list[Value]:
        texts, define = [operand.text for operand in operands], self.registers.define
        match op:
            case grid.PlaceOp():
                return [define(Value(I64, [_PLACES[op.of]]))]
            case grid.SharedOp():
                element, name = element_of(op.result.type), self.registers.name()
                self.write(f"__shared__ __align__(16) {C_TYPES[element.name]} {name}[{op.count}];")
                return [Value(element, [name])]
            case grid.LoadOp():
                name, (buffer, at, on) = self.registers.name(), texts
                self.write(f"const auto {name} = actc_load<{len(op.results)}>({buffer} + {at}, {on});")
                return [Value(operands[0].element, [f"{name}.at[{lane}]"]) for lane in range(len(op.results))]
            case grid.StoreOp():
                (buffer, at, on, *values), type = texts, C_TYPES[operands[0].element.name]
                items = ", ".join(f"({type}){value}" for value in values)
                self.write(f"actc_store<{len(values)}, {type}>({buffer} + {at}, {on}, {{{{{items}}}}});")
            case grid.ExchangeOp():
                return [
                    define(Value(operands[0].element, [f"__shfl_xor_sync(~0u, {texts[0]}, {op.distance})"]))
                ]
            case grid.BarrierOp():
                self.write(_BARRIERS[op.of])
            case vec.StoreOp() if op.kind != "set":
                self.atomic(op, operands)
            case _:
                return super().operation(op, operands)
        return []

    def atomic(self, op: vec.StoreOp, operands: list[Value]) -> None:
        value, ((test, place),) = operands[0], self.access(op, operands[1:]).places(0)
        guard, type = f"if ({test}) " if test else "", C_TYPES[value.element.name]
        if op.kind == "add" and value.element in (F32, F64, I32, I64):
            self.write(f"{guard}actc_atomic_add(&{place}, ({type}){value.text});")
            return
        with self.braces(guard.strip()):
            with self.braces(f"const auto change = [=]({type} old) -> {type}"):
                self.write(
                    f"return {self.registers.combine(op.kind, value, Value(value.element, ['old'])).text};"
                )
            self.write(f"; actc_atomic(&{place}, change);")


def symbol_of(position: int) -> str:
    """Of a program's kernels, in the order of their first calls."""
    return f"actc_kernel{position}"


def kernel_definition(function: func.FuncOp, symbol: str, linkage: str) -> str:
    if kernel.level_of(function) is not Level.LOOPS or kernel.attribute(function, "grid") is None:
        raise OpError(function, NOT_LOOPS)
    printer, arguments = _ThreadPrinter(CUDA, symbol, {}), function.body.block.args
    buffers = len(arguments) - len(kernel.attribute(function, "sizes"))
    printer.read_only.update(arguments[: buffers - kernel.attribute(function, "outputs")])
    names = [f"{'x' if at < buffers else 'size'}{at}" for at in range(len(arguments))]
    printer.bind(arguments, names)
    printer.block(function.body.block)
    parameters, threads = (
        ", ".join(map(printer.declaration, arguments, names)),
        kernel.attribute(function, "grid")[1],
    )
    opening = f"{linkage} __global__ void __launch_bounds__({threads}) {symbol}({parameters}) {{"
    return "\n\n".join([*printer.definitions, "\n".join([opening, *printer.lines, "}"])])


def file_text(functions: Sequence[str]) -> str:
    """Some functions, after the prelude and the helpers that they need."""
    code = "\n\n".join(functions)
    helpers = helpers_for(code, CUDA, "static __host__ __device__ inline")
    return "\n\n".join([_PRELUDE.read_text(encoding="ascii").strip(), *helpers, code]) + "\n"


def device_source(kernels: Sequence[func.FuncOp]) -> str:
    """For NVRTC."""
    return file_text(
        [kernel_definition(each, symbol_of(at), 'extern "C"') for at, each in enumerate(kernels)]
    )
