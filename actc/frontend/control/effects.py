"""Stops a loop's body, or a side of a branch, before it does something in Python that the kernel would not.

Such code runs once while tracing, however often the kernel runs it. So it may write to arrays, assign
its function's variables and `Field`s, and change what it has made itself. It may call only what is known to
do no more.
"""

from __future__ import annotations

import builtins
import functools
import operator
import types
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from actc.frontend.control.fields import Field, made_object
from actc.frontend.control.rewriting import is_rewritten
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.origins import package_of
from actc.frontend.tracing.trace import Mismatch, NeedsPython, current, state
from actc.frontend.tracing.traced import Traced

_PURE_BUILTINS = {
    id(getattr(builtins, name))
    for name in """abs all any bool callable complex divmod enumerate filter format frozenset getattr hash id map
    pow range repr reversed round slice str sum tuple zip""".split()
}
_FUNCTIONS = (
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.MethodDescriptorType,
    types.MethodWrapperType,
    functools.partial,
)
_MAKERS = (list, dict, set, sorted, types.SimpleNamespace)
_PURE_PACKAGES = ("actc", "numpy", "math", "cmath")
_PURE_MODULES = ("_operator", "_functools", "functools", "itertools", "copy")
_IMMUTABLE = (
    str,
    bytes,
    int,
    float,
    complex,
    tuple,
    frozenset,
    range,
    slice,
    np.generic,
    np.dtype,
    type(None),
)
_CHANGERS = """setitem delitem iadd iand iconcat ifloordiv ilshift imatmul imod imul ior ipow irshift isub itruediv ixor
methodcaller call""".split()
_READERS = {"get", "items", "keys", "values", "index", "count", "copy"}


def fresh(container: Any) -> Any:
    """Note when an object that can change was made."""
    if trace := state.trace:
        trace.births[id(container)] = container, trace.tick()
    return container


def is_older(value: Any, start: int) -> bool:
    return current().births.get(id(value), (None, 0))[1] < start


def before_change(owner: Any) -> None:
    trace = current()
    if id(owner) in trace.joined_containers:
        raise NeedsPython(f"changes a {type(owner).__name__} that may have a second name")
    if trace.control and is_older(owner, trace.control.start):
        raise NeedsPython(f"changes the {owner.__class__.__name__} that was made before it")


def _store(field: Field, value: Any) -> None:
    control = current().control
    if field.exists:
        field.assign(value)
    elif control and field.birth < control.start:
        raise Mismatch(f"sets `{field}`, which has no value before it")
    else:
        field.restore(value)


def _is_array(value: Any) -> bool:
    return issubclass(type(value), Operators) or type(value).__name__ == "Flat"


def updating(value: Any) -> None:
    """Before `+=` and the like."""
    if state.trace and not _is_array(value) and not issubclass(type(value), _IMMUTABLE):
        before_change(value)


def _only_stores(kind: type, action: Callable[..., Any], key: Any) -> bool:
    """Whether setting this item or attribute runs none of the class's own code."""
    if action is operator.setitem:
        return not isinstance(getattr(kind, "__setitem__", None), types.FunctionType)
    member = getattr(kind, key, None)
    setters = kind.__setattr__, getattr(type(member), "__set__", None)
    return not isinstance(member, property) and not any(isinstance(x, types.FunctionType) for x in setters)


def sole_setter(kind: type, name: str) -> Callable[[Any, Any], None] | None:
    """A property's setter, if that is all that runs when the attribute is set."""
    member = getattr(kind, name, None)
    return member.fset if isinstance(member, property) and kind.__setattr__ is object.__setattr__ else None


def _is_followed(owner: Any, action: Callable[..., Any], key: Any) -> bool:
    """Whether a stand-in runs a copy of the code that sets this item or attribute."""
    is_setter = action is setattr and sole_setter(owner.__class__, key) is not None
    return hasattr(type(owner), "made_object") and (action is operator.setitem or is_setter)


class _Changing:
    """`table[key] += x` writes to an array, and then stores that same array, which changes nothing more."""

    def __init__(self, owner: Any) -> None:
        object.__setattr__(self, "owner", owner)

    def _apply(self, action: Callable[..., Any], key: Any, *value: Any) -> None:
        owner, read = (
            object.__getattribute__(self, "owner"),
            object.__getattribute__(self, "__dict__").get("read"),
        )
        if value and value[0] is read and _is_array(read):
            if _only_stores(owner.__class__, action, key):
                return
            if _is_followed(owner, action, key):  # Its own stores are checked.
                action(owner, key, *value)
                return
        find = {operator.setitem: Field.of_item, setattr: Field.of_attribute}.get(action)
        if current().control and find and (field := find(owner, key)):
            _store(field, value[0])
        else:
            before_change(owner)
            action(owner, key, *value)

    def _read(self, look: Callable[[Any, Any], Any], key: Any) -> Any:
        value = look(object.__getattribute__(self, "owner"), key)
        updating(value)
        object.__setattr__(self, "read", value)
        return value

    def __getitem__(self, key: Any) -> Any:
        return _Changing._read(self, operator.getitem, key)

    def __getattribute__(self, name: str) -> Any:
        return _Changing._read(self, getattr, name)

    def __setitem__(self, key: Any, value: Any) -> None:
        _Changing._apply(self, operator.setitem, key, value)

    def __setattr__(self, name: str, value: Any) -> None:
        _Changing._apply(self, setattr, name, value)

    def __delitem__(self, key: Any) -> None:
        _Changing._apply(self, operator.delitem, key)

    def __delattr__(self, name: str) -> None:
        _Changing._apply(self, delattr, name)


def changing(owner: Any) -> Any:
    """What to store an item or an attribute in."""
    return owner if _is_array(owner) or not state.trace else _Changing(owner)


def _parts_of(value: Any) -> Iterable[Any]:
    """What code can reach from a value that the function has made. What it captures is checked as it is read."""
    kind = type(value)
    if issubclass(kind, dict):
        return dict.values(value)
    if kind in (list, tuple, set, frozenset, deque) or issubclass(kind, tuple):
        return value
    if kind is types.FunctionType and is_rewritten(value.__code__):
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        return [
            cell.cell_contents for name, cell in cells if name[:5] != "_actc" and cell != types.CellType()
        ]
    if kind is types.MethodType:
        return [value.__self__]
    return getattr(made_object(value), "__dict__", {}).values()


def check_use(value: Any) -> None:
    """For a value that the code could run, use up or change, without calling it by name."""
    if not current().control or current().trusted:
        return
    reached, seen = [value], set[int]()
    for each in reached:
        if type(each) in (Traced, int, float, str) or id(each) in seen:
            continue
        seen.add(id(each))
        if issubclass(each.__class__, Iterator):  # The type of an object's stand-in has every method.
            raise NeedsPython("can take from an iterator")
        if issubclass(type(each), dict) and hasattr(type(each), "__missing__"):
            raise NeedsPython(f"can read a {type(each).__name__}, which may add an item to it")
        is_users = type(each) is types.FunctionType and package_of(each) not in _PURE_PACKAGES
        if is_users and not is_rewritten(each.__code__):
            raise NeedsPython(f"uses {each.__qualname__}, whose source cannot be followed")
        reached += _parts_of(each)


def _is_pure(function: Any) -> bool:
    kind = type(function)
    if kind is functools.partial:
        return _is_pure(function.func)
    if kind is types.MethodType:
        return _is_pure(function.__func__)
    if kind is types.FunctionType and (is_rewritten(function.__code__) or current().trusted):
        return True
    if id(function) in _PURE_BUILTINS or kind.__module__.startswith("actc.") or kind is np.ufunc:
        return True
    if issubclass(kind, type) and issubclass(function, BaseException):
        return True
    if package_of(function) in _PURE_MODULES:
        name = getattr(function, "__name__", "").strip("_")
        return name not in _CHANGERS
    return (
        package_of(function) in _PURE_PACKAGES and type(getattr(function, "__self__", None)) is not np.ndarray
    )


def _with_checked_callees(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a function that may call its arguments."""
    for argument in (*args, *kwargs.values()):
        if issubclass(type(argument), _FUNCTIONS):
            callee(argument)
    return function(*args, **kwargs)


def callee(function: Any) -> Any:
    """What to call."""
    trace = state.trace
    if trace is None:
        return function
    if any(function is maker for maker in _MAKERS):
        return lambda *args, **kwargs: fresh(_with_checked_callees(function, *args, **kwargs))
    owner = (
        function.__self__ if type(function) in (types.BuiltinMethodType, types.MethodWrapperType) else None
    )
    if issubclass(type(owner), list | dict | set):
        if function.__name__ not in _READERS:
            before_change(owner)
    elif (
        trace.control and not (owner is not None and isinstance(owner, _IMMUTABLE)) and not _is_pure(function)
    ):
        raise NeedsPython(f"calls {getattr(function, '__qualname__', function)}, which may have an effect")
    elif trace.control and (function is map or function is filter or package_of(function) in _PURE_MODULES):
        return functools.partial(_with_checked_callees, function)
    return function
