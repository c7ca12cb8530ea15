"""Checks the name of an export, describes a program to its caller, and writes the two files."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from actc import system
from actc.dialects import kernel
from actc.dialects.symbolic import Shape
from actc.frontend.calls.program import Program
from actc.frontend.tracing import dtypes
from actc.lowering.c.export import exported_files
from actc.lowering.c.files import WholeProgram
from actc.lowering.c.interface import ArrayNote, Export
from actc.lowering.c.names import SYSTEM_HEADERS, TAKEN_IN_CPP, is_declared_by_cuda, is_free_name
from actc.lowering.cuda.host import CudaProgram
from actc.lowering.targets import CUDA, Target
from actc.passes.rewriter import main_function


def check_name(name: str, target: Target) -> None:
    if not is_free_name(name):
        raise ValueError(
            f"{name!r} cannot name a C function; use ASCII letters, digits and _, and no name that C, C++ "
            "or actc reserves"
        )
    if system.is_in_c_library(name):
        raise ValueError(f"{name!r} is already a name in the C library; choose another")
    if target is CUDA and is_declared_by_cuda(name):
        raise ValueError(f"{name!r} is already a name in CUDA's headers; choose another")
    if name in SYSTEM_HEADERS:
        message = (
            f"{name}.h will hide the system's <{name}.h> if its folder is given to -I; choose another name"
        )
        warnings.warn(message, stacklevel=4)
    elif name in TAKEN_IN_CPP:
        warnings.warn(f"C++ has its own {name}, so it cannot use {name}.h; choose another name", stacklevel=4)


def _as_stored(array: np.ndarray) -> list[Any]:
    """The numbers of a C array with the same bytes."""
    is_narrow = dtypes.stored(array.dtype).is_narrow_float
    return array.reshape(-1).view(np.uint16 if is_narrow else dtypes.part_of(array.dtype)).tolist()


def _note(dtype: np.dtype, shape: Shape, is_written: bool = False) -> ArrayNote:
    remarks: list[str] = []
    if dtype.kind == "c":
        remarks.append("as pairs of a real and an imaginary part")
    if dtypes.stored(dtype).is_narrow_float:
        remarks.append("as its bits")
    if is_written:
        remarks.append("which is written to, and must overlap no other array")
    return ArrayNote(dtype.name, shape, remarks)


def describe(
    program: Program, inputs: Sequence[tuple[np.dtype, Shape]], leaves: Sequence[Any], name: str
) -> Export:
    written = kernel.attribute(main_function(program.module), "writes")
    arrays = [
        *(_note(dtype, shape, at in written) for at, (dtype, shape) in enumerate(inputs)),
        *(ArrayNote("uint64", (), ["which decides the random numbers"]) for _ in program.captures.seeds),
        *(_note(dtype, shape) for dtype, shape in program.outputs),
    ]
    failures = [f"{failure.kind.__name__}: {failure.text}".partition("\n")[0] for failure in program.failures]
    embedded = {
        len(inputs) + at: _as_stored(array)
        for at, array in enumerate(program.captures.passed())
        if at not in program.captures.seeds
    }
    fixed = program.fixed_inputs(leaves)
    for at, number in fixed.items():
        arrays[at] = replace(arrays[at], remarks=[f"which must be {number.item()}, as it was when traced"])
    return Export(name, arrays, failures, embedded, {at: number.tobytes() for at, number in fixed.items()})


def write(whole: WholeProgram | CudaProgram, export: Export, folder: Path) -> None:
    if isinstance(whole, WholeProgram):
        suffix, (source, header) = "c", exported_files(whole, export)
    else:
        suffix, (source, header) = "cu", whole.exported_files(export)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / f"{export.name}.{suffix}").write_text(source, encoding="ascii")
    (folder / f"{export.name}.h").write_text(header, encoding="ascii")
