"""Copies of functions, which read their globals, closures and defaults through stand-ins."""

from __future__ import annotations

import builtins
import dis
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from actc.errors import TraceError
from actc.frontend.control import runtime
from actc.frontend.control.rewriting import RUNTIME, SITES, rewritten
from actc.frontend.stand_ins.substitution import substitute
from actc.frontend.tracing.guards import (
    guard,
    guard_attribute,
    guard_item,
)
from actc.frontend.tracing.trace import current, place
from actc.runtime.shim import ATTRIBUTE, MISSING


class Globals(dict[str, Any]):
    def __init__(self, function: types.FunctionType) -> None:
        self.real, self.builtins = function.__globals__, function.__builtins__
        super().__init__(__builtins__={**self.builtins, "__import__": import_module})
        self.update({n: self.real[n] for n in ("__name__", "__package__", "__spec__") if n in self.real})
        self[RUNTIME] = runtime
        self.own, self.fixed = set(self), current().stand_ins.fixed

    def __missing__(self, name: str) -> Any:
        value = guard_item(self.real, name)
        if value is MISSING:
            return self.fixed.get(id(self.builtins[name]), self.builtins[name])
        return substitute(value)

    def __contains__(self, name: object) -> bool:
        return guard_item(self.real, str(name)) is not MISSING

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


def import_module(name: str, *args: Any, **kwargs: Any) -> Any:
    return substitute(builtins.__import__(name, *args, **kwargs))


def copy_of(function: types.FunctionType) -> types.FunctionType:
    trace, code = current(), function.__code__
    guard(ATTRIBUTE, function, "__code__", code)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    namespace = Globals(function)
    new_code, sites = (trace.manner.compiles_control and rewritten(function)) or (code, [])
    by_name = dict(zip(code.co_freevars, cells, strict=True)) | {SITES: types.CellType(sites)}
    made = types.FunctionType(
        new_code, namespace, function.__name__, None, tuple(by_name[name] for name in new_code.co_freevars)
    )
    trace.substitutes[id(function)] = function, made
    made.__defaults__ = substitute(guard_attribute(function, "__defaults__"))
    if code.co_kwonlyargcount:
        made.__kwdefaults__ = substitute(guard_attribute(function, "__kwdefaults__"))
    attributes = {
        name: substitute(guard_item(vars(function), name)) for name in vars(function) if name[:2] != "__"
    }
    vars(made).update(attributes)
    before: dict[str, tuple[types.CellType, Any]] = {}
    for name, cell, real in zip(code.co_freevars, cells, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell stays empty.
            value = guard(ATTRIBUTE, real, "cell_contents", real.cell_contents)
            cell.cell_contents = substitute(value)
            before[name] = cell, cell.cell_contents
    trace.at_end.append(lambda: _refuse_writes(code, namespace, before))
    return made


def _refuse_writes(
    code: types.CodeType, namespace: Globals, cells: dict[str, tuple[types.CellType, Any]]
) -> None:
    """To globals, or to the closure's `cells`, each of which comes with what it held at first."""
    rebound = (name for name, (cell, first) in cells.items() if cell.cell_contents is not first)
    written = [*(namespace.keys() - namespace.own), *rebound]
    if not written:
        return
    stores = (
        op for op in dis.get_instructions(code) if op.opname.startswith("STORE") and op.argval == written[0]
    )
    line = next((op.positions.lineno for op in stores if op.positions), None) or code.co_firstlineno
    raise TraceError(
        f"The function assigns to {written[0]!r}, which is outside it, and a kernel cannot do that."
        f"{place(code.co_filename, line, code.co_name)}\nReturn the value instead."
    )


def followed(function: Any) -> Callable[..., Any]:
    """One of actc's own functions, with its loops and branches compiled as a user's are."""
    code, sites = rewritten(function) or (function.__code__, [])
    namespace = function.__globals__ | {RUNTIME: runtime}
    return types.FunctionType(code, namespace, closure=tuple(types.CellType(sites) for _ in code.co_freevars))
