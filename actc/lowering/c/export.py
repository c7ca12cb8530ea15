"""The C file and the header that `export` writes."""

from __future__ import annotations

from collections.abc import Iterator

from actc.lowering.c.files import WholeProgram
from actc.lowering.c.interface import Export, Interface
from actc.lowering.c.libraries import POINTER_PREFIX


def _remarks(program: WholeProgram, export: Export) -> Iterator[str]:
    if program.driver.printer.control.has_stacks:
        yield "It uses the heap, frees what it takes, and returns 1 << 30 if there is no memory."
    if export.fixed:
        yield "Returns -1 for any other value of an input that must be as it was when traced."
    if program.target.extensions:
        yield f"The CPU must have {', '.join(program.target.extensions)}."
    if any(POINTER_PREFIX in text for text in program.kernels):
        yield "Link it with LAPACK and BLAS, with 32-bit integers: -llapack -lblas."


def _value_check(name: str, value: bytes) -> str:
    escaped = "".join(f"\\x{byte:02x}" for byte in value)
    return f'if (__builtin_memcmp({name}, "{escaped}", {len(value)})) return -1;'


def exported_files(program: WholeProgram, export: Export) -> tuple[str, str]:
    """The source and the header."""
    driver, parameters = program.driver, program.driver.parameters
    interface = Interface(export, driver.function, parameters)
    tables = interface.embed(driver.printer)
    arguments = [tables.get(at, name) for at, name in enumerate(parameters.names[:-1])]
    entry_points = [
        interface.size_definition(driver.workspace_bytes(parameters.sizes)),
        "",
        f"{interface.run_prototype} {{",
        *(f"    {check}" for check in interface.size_checks(-1)),
        *(f"    {_value_check(parameters.names[at], value)}" for at, value in export.fixed.items()),
        f"    return actc_code(actc_driver({', '.join([*arguments, 'workspace', 'NULL'])}));",
        "}",
    ]
    header = interface.header(program.target.name, list(_remarks(program, export)))
    return program.file("\n".join(entry_points), [f'"{export.name}.h"']), header
