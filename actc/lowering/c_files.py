"""Whole C files: the one that actc loads, and the pair that `export` writes."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from xdsl.dialects import func

from actc.dialects import kernel
from actc.dialects.syntax import Number
from actc.dialects.types import U16, element_of
from actc.errors import CompileError
from actc.lowering.c_printer import BodyPrinter, c_expression
from actc.lowering.memory import ALIGNMENT, THREAD_GAP
from actc.lowering.targets import SCALAR, find_target

_RESERVED = frozenset(
    """alignas alignof and asm auto bool break case catch char class const constexpr continue default
    delete do double else enum explicit export extern false float for friend goto if inline int long
    mutable namespace new not nullptr operator or private protected public register restrict return
    short signed sizeof static struct switch template this throw true try typedef typeid typename
    typeof union unsigned using virtual void volatile while xor bitand bitor compl concept requires
    decltype noexcept linux unix errno main I begin end worker frame threads workspace workers""".split()
)
_ABI_HEADER = Path(__file__).parents[1] / "runtime" / "include" / "actc_abi.h"
"""The runtime's C includes it. Generated C embeds its text, so that it needs no file of actc's."""
_SIZE_HELPERS = {
    f"actc_{name}": f"static inline int64_t actc_{name}(int64_t a, int64_t b) {{ return {value}; }}"
    for name, value in {
        "floordiv": "b > 0 ? a / b - (a % b < 0) : 0",
        "min": "a < b ? a : b",
        "max": "a > b ? a : b",
    }.items()
}


def is_free_name(name: str) -> bool:
    """Whether a name can be in C and C++, beside the headers' names and actc's own."""
    plain = re.fullmatch(r"[a-z][a-zA-Z0-9_]*|[A-Z][a-z0-9_]*", name, re.ASCII)
    return bool(plain) and name not in _RESERVED and not re.fullmatch(r"actc_.*|[vi]\d[\d_]*|.*_t", name)


def _c_names(wanted: list[str]) -> list[str]:
    names: list[str] = []
    for name in wanted:
        name = name if is_free_name(name) else f"arg_{re.sub(r'[^A-Za-z0-9]', '_', name)}_"
        while name in names:
            name += "_"
        names.append(name)
    return names


def _without_unused(code: str) -> str:
    """Drop the constants that nothing reads, such as a mask whose lanes are tested one by one."""
    used: set[str] = set()
    kept: list[str] = []
    for line in reversed(code.split("\n")):
        defined = re.match(r" +const \w+ (v[\d_]+) = (?!\(\(const struct)", line)
        if not defined or defined[1] in used:
            used.update(re.findall(r"\bv[\d_]+", line))
            kept.append(line)
    return "\n".join(reversed(kept))


@dataclass
class CKernel:
    """A lowered function, printed once as the static `actc_kernel`."""

    function: func.FuncOp

    def __post_init__(self) -> None:
        function, block = self.function, self.function.body.block
        memory, target = kernel.attribute(function, "memory"), kernel.attribute(function, "target")
        if memory is None or target is None:
            raise CompileError("only loops can be printed as C; run lower-to-vector or compile first")
        self.target = find_target(target)
        sizes, outputs = kernel.attribute(function, "sizes"), kernel.attribute(function, "outputs")
        inputs = len(block.args) - 1 - len(sizes) - outputs
        given = kernel.attribute(function, "arguments")
        names = [given[at] if at < len(given) else f"x{at}" for at in range(inputs)]
        names += ["result"] if outputs == 1 else [f"result{at}" for at in range(outputs)]
        self.names = _c_names([*names, *sizes])
        self.arrays = len(names)
        self.sizes = dict(zip(sizes, self.names[self.arrays :], strict=True))
        self.memory = memory
        self.printer = BodyPrinter(self.target)
        self.printer.read_only.update(block.args[:inputs])
        self.parameters = [
            self.printer.declaration(*pair) for pair in zip(block.args, self.names, strict=False)
        ]
        self.printer.bind(block.args, [*self.names, "workspace"])
        self.printer.write("(void)threads;")
        self.printer.block(block)

    def _file(self, entry_points: str, include: str = "") -> str:
        parameters = ", ".join([*self.parameters, "void *actc_memory", "const struct actc_threads *threads"])
        aligned = f"    uint8_t *workspace = (uint8_t *)(((uintptr_t)actc_memory + {ALIGNMENT - 1}) & ~(uintptr_t){ALIGNMENT - 1});"
        body = "\n".join(
            [
                f"static actc_status actc_kernel({parameters}) {{",
                aligned,
                *self.printer.lines,
                "    return 0;",
                "}",
            ]
        )
        code = _without_unused("\n\n".join([*self.printer.definitions, body, entry_points]))
        helpers: list[str] = []
        for name, source in reversed((SCALAR.helpers | self.target.helpers | _SIZE_HELPERS).items()):
            if any(f"{name}(" in text for text in (code, *helpers)):
                helpers.insert(0, source)
        name = re.sub(r"[^A-Za-z0-9_]", "_", self.function.sym_name.data)
        flags = " ".join(("-O2", "-ffp-contract=off", *self.target.flags))
        extensions = ",".join(self.target.extensions)
        clang = ["#pragma STDC FP_CONTRACT OFF"]
        # On x86 the loops' own order is best: GCC's would undo the interleaving, and spill more.
        options = "fp-contract=off,no-math-errno" + ",no-tree-ter,no-schedule-insns2" * bool(extensions)
        gcc = [f'#pragma GCC optimize("{options}")']
        if "ACTC_CROWDED" in code:
            crowded = f' __attribute__((optimize("{options},schedule-insns,sched-pressure")))'
            clang.append("#define ACTC_CROWDED")
            gcc.append(f"#define ACTC_CROWDED{crowded * bool(extensions)}")
        ending = ""
        if extensions:
            clang.append(
                f'#pragma clang attribute push(__attribute__((target("{extensions}"))), apply_to = function)'
            )
            gcc += ["#ifndef ACTC_FLAGS_ARE_SET", f'#pragma GCC target("{extensions}")', "#endif"]
            ending = "\n#ifdef __clang__\n#pragma clang attribute pop\n#endif\n"
        headers = [f"#include <{self.target.header}>"] if self.target.header else []
        top = [
            f"/* {name}, generated by actc for the target {self.target.name}.",
            f"   Compile with {flags}, and never with -ffast-math. */",
            _ABI_HEADER.read_text(encoding="utf-8"),
            *headers,
            *([include] if include else []),
            *("", "#ifdef __clang__", *clang, "#else", *gcc, "#endif"),
        ]
        return "\n\n".join(["\n".join(top), *helpers, code]) + "\n" + ending

    def _workspace(self, names: dict[str, str], workers: str = "") -> str:
        shared, local = (c_expression(size, names) for size in self.memory)
        more = f" + ({workers} - 1) * ({local} + {THREAD_GAP})" if workers and local != "0" else ""
        return "0" if shared == local == "0" else f"(size_t)({shared} + {local}{more} + {ALIGNMENT})"

    def source(self) -> str:
        """The file that actc compiles and loads."""
        sizes = {name: f"sizes[{at}]" for at, name in enumerate(self.sizes)}
        arguments = [*(f"arrays[{at}]" for at in range(self.arrays)), *sizes.values(), "workspace", "threads"]
        return self._file(
            "actc_workspace_entry actc_workspace_size;\nactc_entry actc_run;\n\n"
            "size_t actc_workspace_size(const int64_t *sizes, int64_t workers) {\n"
            f"    (void)sizes, (void)workers;\n    return {self._workspace(sizes, 'workers')};\n}}\n\n"
            "actc_status actc_run(void *const *arrays, const int64_t *sizes, void *workspace, const struct actc_threads *threads) {\n"
            f"    (void)arrays, (void)sizes;\n    return actc_kernel({', '.join(arguments)});\n}}"
        )

    def export(self, name: str, notes: list[str], embedded: dict[int, list[Number]]) -> tuple[str, str]:
        """The source and the header. `notes` describe the other arrays, and then the statuses."""
        size_parameters = ", ".join(self.parameters[self.arrays :]) or "void"
        public = [at for at in range(len(self.names)) if at not in embedded]
        run = f"int {name}({', '.join([*(self.parameters[at] for at in public), 'void *workspace'])})"
        size = f"size_t {name}_workspace_size({size_parameters})"
        arguments = list(self.names)
        for at, entries in embedded.items():
            element = element_of(self.function.body.block.args[at].type)
            arguments[at] = self.printer.table(U16 if element.is_narrow_float else element, entries or [0])
        required = [
            *self.sizes.values(),
            *(c_expression(e, self.sizes) for e in kernel.attribute(self.function, "requires")),
        ]
        checks = "".join(f"    if ({claim} < 0) return -1;\n" for claim in required)
        unused = "".join(f"    (void){size_name};\n" for size_name in self.sizes.values())
        source = self._file(
            f"{size} {{\n{unused}    return {self._workspace(self.sizes)};\n}}\n\n"
            f"{run} {{\n{checks}    return actc_code(actc_kernel({', '.join([*arguments, 'workspace', 'NULL'])}));\n}}",
            f'#include "{name}.h"',
        )
        described = [
            f"{self.names[at]}: {note}" for at, note in zip(public, notes, strict=False) if at < self.arrays
        ]
        lines = [
            "Arrays are C-contiguous, and outputs must not overlap inputs.",
            *(f"  {line}" for line in described),
            "Returns 0 on success, and -1 if the sizes are not ones that it was compiled for.",
            *notes[len(described) :],
        ]
        comment = "\n   ".join(re.sub(r"[^ -~]|[*][/]|[/][*]|[?][?]|\\", "_", line) for line in lines)
        header = (
            f"/* Generated by actc for the target {self.target.name}. */\n"
            f"#ifndef ACTC_EXPORT_{name}_H\n#define ACTC_EXPORT_{name}_H\n\n#include <stddef.h>\n#include <stdint.h>\n\n"
            '#ifdef __cplusplus\nextern "C" {\n#endif\n\n'
            f"/* The bytes of workspace that {name} needs. It need not be aligned. */\n{size};\n\n"
            f"/* {comment} */\n{run};\n\n"
            "#ifdef __cplusplus\n}\n#endif\n\n#endif\n"
        )
        return source, header
