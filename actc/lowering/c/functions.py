"""A kernel or a driver as a C function. Both take the call's threads after their own arguments."""

from __future__ import annotations

from collections.abc import Mapping

from xdsl.dialects import func

from actc.dialects import kernel
from actc.dialects.base import OpError
from actc.dialects.kernel import Level
from actc.dialects.types import element_of
from actc.lowering.buffers.planning import ALIGNMENT, THREAD_GAP
from actc.lowering.c.hints import HINTS
from actc.lowering.c.names import c_names
from actc.lowering.c.printer import NOT_LOOPS, BodyPrinter, c_expression
from actc.lowering.loops.parameters import needs_scratch
from actc.lowering.targets.scalar import C_TYPES
from actc.lowering.targets.table import Target

_THREADS = "const struct actc_threads *threads"
_CONNECT = """\
actc_connect_entry actc_connect;
void actc_connect(const struct actc_runtime *runtime) { actc_runtime = runtime; }

"""
_SCRATCH = {"scratch": "uint8_t *", "stride": "int64_t "}


class Parameters:
    """A function's parameters in C. They are the same before `apply-schedule` and after it."""

    def __init__(self, function: func.FuncOp, last: Mapping[str, str]) -> None:
        """`last` has the C types of those that follow the sizes."""
        arguments, sizes = function.body.block.args, kernel.attribute(function, "sizes")
        is_planned = kernel.level_of(function) is Level.PLANNED
        self.buffers = arguments if is_planned else arguments[: len(arguments) - len(sizes) - len(last)]
        outputs, given = kernel.attribute(function, "outputs"), kernel.attribute(function, "arguments")
        self.inputs = len(self.buffers) - outputs
        written = kernel.attribute(function, "writes")
        self.read_only = [buffer for buffer in self.buffers[: self.inputs] if buffer.index not in written]

        wanted = [given[at] if at < len(given) else f"x{at}" for at in range(self.inputs)]
        numbered = ["result"] if outputs == 1 else [f"result{at}" for at in range(outputs)]
        results = kernel.attribute(function, "results")
        wanted += results if len(results) == outputs else numbered
        self.names = c_names([*wanted, *sizes, *last])
        self.sizes = dict(zip(sizes, self.names[len(self.buffers) :], strict=False))
        """The C name of each size."""
        types = [
            f"{'const ' * (buffer in self.read_only)}{C_TYPES[element_of(buffer.type).name]} *"
            for buffer in self.buffers
        ]
        types += [*["int64_t "] * len(sizes), *last.values()]
        self.declarations = [type + name for type, name in zip(types, self.names, strict=True)]


def kernel_parameters(function: func.FuncOp) -> Parameters:
    return Parameters(function, _SCRATCH if needs_scratch(function) else {})


def kernel_prototype(function: func.FuncOp, symbol: str) -> str:
    return f"void {symbol}({', '.join([*kernel_parameters(function).declarations, _THREADS])})"


def _print_body(printer: BodyPrinter, function: func.FuncOp, parameters: Parameters) -> None:
    if kernel.level_of(function) is not Level.LOOPS:
        raise OpError(function, NOT_LOOPS)
    block = function.body.block
    printer.read_only.update(parameters.read_only)
    printer.bind(block.args, parameters.names)
    printer.write("(void)threads;")
    printer.control.start_counting(function)
    printer.block(block)


def kernel_definition(function: func.FuncOp, symbol: str, target: Target, linkage: str) -> str:
    qualifiers = "".join(f"{hint.macro} " for hint in HINTS if kernel.attribute(function, hint.attribute))
    printer = BodyPrinter(target, symbol, {}, qualifiers)
    _print_body(printer, function, kernel_parameters(function))
    opening = f"{linkage} {qualifiers}__attribute__((noinline)) {kernel_prototype(function, symbol)} {{"
    return "\n\n".join([*printer.definitions, "\n".join([opening, *printer.lines, "}"])])


class Driver:
    """A driver, printed as the static `actc_driver`. `callees` has the C name of each kernel."""

    def __init__(self, function: func.FuncOp, target: Target, callees: Mapping[str, str]) -> None:
        self.function, self.target = function, target
        self.printer = BodyPrinter(target, "actc_driver", callees)
        self.parameters = Parameters(function, {"memory": "uint8_t *"})
        _print_body(self.printer, function, self.parameters)

    def definition(self) -> str:
        *given, _ = self.parameters.declarations
        aligned = f"((uintptr_t)workspace + {ALIGNMENT - 1}) & ~(uintptr_t){ALIGNMENT - 1}"
        lines = [
            f"static actc_status actc_driver({', '.join([*given, 'void *workspace', _THREADS])}) {{",
            f"    {self.parameters.declarations[-1]} = (uint8_t *)({aligned});",
            *self.printer.lines,
            "    return 0;",
            "}",
        ]
        return "\n\n".join([*self.printer.control.support(), *self.printer.definitions, "\n".join(lines)])

    def workspace_bytes(self, sizes: Mapping[str, str], workers: str = "") -> str:
        shared, local = (c_expression(size, sizes) for size in kernel.attribute(self.function, "memory"))
        more = f" + ({workers} - 1) * ({local} + {THREAD_GAP})" if workers and local != "0" else ""
        return "0" if shared == local == "0" else f"(size_t)({shared} + {local}{more} + {ALIGNMENT})"

    def entry_points(self) -> str:
        """Those of actc_abi.h, which the runtime calls."""
        sizes = {name: f"sizes[{at}]" for at, name in enumerate(self.parameters.sizes)}
        arrays = (f"arrays[{at}]" for at in range(len(self.parameters.buffers)))
        arguments = ", ".join([*arrays, *sizes.values(), "workspace", "threads"])
        return (
            "actc_workspace_entry actc_workspace_size;\n"
            "actc_entry actc_run;\n\n"
            f"{_CONNECT * self.printer.control.uses_runtime}"
            "size_t actc_workspace_size(const int64_t *sizes, int64_t workers) {\n"
            "    (void)sizes, (void)workers;\n"
            f"    return {self.workspace_bytes(sizes, 'workers')};\n"
            "}\n\n"
            f"actc_status actc_run(void *const *arrays, const int64_t *sizes, void *workspace, {_THREADS}) {{\n"
            "    (void)arrays, (void)sizes;\n"
            f"    return actc_driver({arguments});\n"
            "}"
        )
