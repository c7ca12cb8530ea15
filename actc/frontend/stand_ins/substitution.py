"""Gives each captured value one stand-in for the whole of a trace."""

from __future__ import annotations

import enum
import types
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from actc.frontend.control.effects import check_use
from actc.frontend.numpy.libraries import generators
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.trace import current

_ATOMS = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    np.generic,
    np.dtype,
    np.ufunc,
)


class StandIns(NamedTuple):
    """How they are chosen. A stand-in substitutes what is read from it, so it asks its trace for this."""

    fixed: dict[int, Any]
    """Those of Python's own functions and types, by the `id` of the real one."""
    choose: Callable[[Any], Any]


class Proxy:
    """Stands for an object. Every attribute is that object's, so its own are read by the functions below."""

    __slots__ = ("real", "writable")

    def __init__(self, real: Any, writable: bool = False) -> None:
        object.__setattr__(self, "real", real)
        object.__setattr__(self, "writable", writable)


def real_of(value: Any) -> Any:
    return object.__getattribute__(value, "real") if issubclass(type(value), Proxy) else value


def is_writable(proxy: Proxy) -> bool:
    """Whether its object was made while tracing."""
    return object.__getattribute__(proxy, "writable")


def substitute(value: Any) -> Any:
    """What a traced function sees in place of a value that it captures."""
    kind = type(value)
    if issubclass(kind, (*_ATOMS, Operators, Proxy, generators.Draws)) and not issubclass(kind, enum.Enum):
        return value
    known = current().substitutes
    if id(value) not in known:
        known[id(value)] = value, value  # For a value that contains itself.
        known[id(value)] = value, current().stand_ins.choose(value)
    if kind is types.FunctionType:
        check_use(known[id(value)][1])
    return known[id(value)][1]
