"""The `actc` command."""

from __future__ import annotations

import argparse
import importlib
import pkgutil
import platform
import re
import runpy
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import actc
from actc import sweep, system
from actc.dialects.types import ELEMENTS
from actc.frontend.kernel import Kernel
from actc.lowering.machine import choose_target
from actc.runtime import cache
from actc.runtime.compiler import find_compiler

_DTYPES = {name.replace("ui", "u"): element.dtype for name, element in ELEMENTS.items()}
_SHORT_MODULES = {"np": "numpy", "nn": "actc.nn", "math": "actc.math"}


def _find_dotted(text: str) -> Any:
    first, dot, rest = text.partition(".")
    if not dot:
        return next(
            (getattr(place, text) for place in (actc.nn, actc.math, np) if hasattr(place, text)), None
        )
    sys.path.insert(0, "")
    try:
        return pkgutil.resolve_name(f"{_SHORT_MODULES.get(first, first)}.{rest}")
    except (AttributeError, ModuleNotFoundError):
        return None


def find_function(text: str) -> Any:
    """`FILE.py:NAME`, `module:name`, `module.name`, or a name in `actc.nn`, `actc.math` or NumPy."""
    source, colon, name = text.rpartition(":")
    if not colon:
        found = _find_dotted(text)
    elif source.endswith(".py"):
        sys.path.insert(0, str(Path(source).resolve().parent))
        found = runpy.run_path(source, run_name=Path(source).stem).get(name)
    else:
        sys.path.insert(0, "")
        found = getattr(importlib.import_module(source), name, None)
    if not callable(found):
        raise ValueError(
            f"{text!r} is not a function; give FILE.py:NAME, or a name in actc.nn, actc.math or NumPy"
        )
    return found


def parse_spec(text: str) -> actc.Spec:
    match = re.fullmatch(r"\s*(\w+)\s*(?:\[([^\]]*)\])?\s*", text)
    dtype = match and _DTYPES.get(match[1], match[1])
    if not match or dtype not in _DTYPES.values():
        raise ValueError(
            f"{text!r} is not an array type such as 'f32[n,768]'; the types are {', '.join(_DTYPES)}"
        )
    listed = (match[2] or "").strip().removesuffix(",")
    sizes = [size.strip() for size in listed.split(",")] if listed else []
    return actc.Spec([int(size) if size.isdecimal() else size for size in sizes], dtype)


def _demo(options: argparse.Namespace) -> None:
    runpy.run_module("actc.tools.demo", run_name="__main__")  # As a user's script, which is traced as one.


def _info(options: argparse.Namespace) -> None:
    cpu = f"{system.cpu_name()} ({platform.machine()})".strip()
    try:
        compiler = str(find_compiler())
    except actc.CompileError as error:
        compiler = str(error)
    sizes = [status.st_size for _, status in cache.entries()]
    print(f"actc      {actc.__version__}\nCPU       {cpu}\ntarget    {choose_target().name}")
    print(f"threads   {actc.get_num_threads()}\ncompiler  {compiler}")
    print(
        f"cache     {cache.folder()}: {len(sizes)} files, {sum(sizes) / 2**20:.1f} of {cache.size_limit() / 2**20:g} MiB"
    )


def _accuracy(options: argparse.Namespace) -> None:
    reference = find_function(options.reference) if options.reference else None
    report = actc.accuracy(
        find_function(options.function), reference, dtype=options.dtype, stride=options.stride
    )
    print(report, flush=True)
    print(report.derivative)
    if options.plot:
        sweep.plot([report, report.derivative], options.plot)


def _export(options: argparse.Namespace) -> None:
    function = find_function(options.function)
    name = options.name or options.function.replace(":", ".").rpartition(".")[2]
    kernel = function if isinstance(function, Kernel) else actc.jit(function)
    kernel.lower(*map(parse_spec, options.arg), target=options.target).export(options.output, name)
    suffix = "cu" if choose_target(options.target).name == "cuda" else "c"
    print(f"Wrote {name}.{suffix} and {name}.h in {options.output}")


def _clear(options: argparse.Namespace) -> None:
    print(f"Removed {cache.clear()} files from {cache.folder()}")


def _command_line() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="actc", description=actc.__doc__)
    parser.add_argument("--version", action="version", version=f"actc {actc.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("demo", help="compile an activation and train a network with it").set_defaults(
        run=_demo
    )
    commands.add_parser("info", help="show the CPU, target, compiler and cache").set_defaults(run=_info)
    accuracy = commands.add_parser("accuracy", help="measure the error of a function and its derivative")
    accuracy.add_argument(
        "function", metavar="FUNCTION", help="FILE.py:NAME, or a name in actc.nn, actc.math or NumPy"
    )
    accuracy.add_argument(
        "--reference",
        metavar="FUNCTION",
        help="of float64 arrays; by default, the function itself in float64",
    )
    accuracy.add_argument("--dtype", default="float32", choices=("float32", "float16", "bfloat16"))
    accuracy.add_argument("--stride", type=int, default=1, help="take every STRIDE-th bit pattern")
    accuracy.add_argument("--plot", metavar="FILE", help="draw error against input")
    accuracy.set_defaults(run=_accuracy)
    export = commands.add_parser("export", help="write a function as a C file and its header")
    export.add_argument("function", metavar="FILE.py:NAME")
    export.add_argument(
        "--arg",
        action="append",
        default=[],
        metavar="TYPE",
        help="one for each argument, such as 'f32[n,768]'",
    )
    export.add_argument("-o", "--output", default=".", metavar="FOLDER")
    export.add_argument("--name", help="of the C function and the files; by default, NAME")
    export.add_argument("--target", help="by default, the best that this CPU has")
    export.set_defaults(run=_export)
    manage = commands.add_parser("cache", help="manage the cache of compiled kernels")
    manage.add_argument("action", choices=("clear",))
    manage.set_defaults(run=_clear)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    options = _command_line().parse_args(argv)
    try:
        options.run(options)
    except (actc.ActcError, OSError, ValueError, TypeError, IndexError, ImportError, SyntaxError) as error:
        print(f"actc: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
