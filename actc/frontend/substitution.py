"""Traces a copy of a function, whose globals, closure and defaults are stand-ins.

`math.erf(x)`, `np.zeros(n)` and `table[i]` bypass NumPy's dispatch, and the stand-ins reach them.
Each read is also a guard, so that rebinding what the function reads makes it trace again. The real
modules are never patched, since other threads use them.
"""

from __future__ import annotations

import builtins
import dis
import enum
import functools
import inspect
import operator
import sys
import types
from collections.abc import Callable, Mapping, MutableSequence
from contextlib import suppress
from typing import Any

import numpy as np

from actc.errors import TraceError
from actc.frontend import dtypes, trees
from actc.frontend.guards import guard, guard_item, is_same
from actc.frontend.rules import call, python
from actc.frontend.trace import current, place, refuse
from actc.frontend.traced import Operators, Traced
from actc.runtime.shim import ATTRIBUTE, ITEM, MISSING, PREDICATE

_ATOMS = (
    type(None),
    int,
    float,
    complex,
    str,
    bytes,
    range,
    slice,
    frozenset,
    np.generic,
    np.dtype,
    enum.Enum,
    np.ufunc,
)
_LIBRARIES = sys.stdlib_module_names | {"actc", "numpy", "scipy", "ml_dtypes", "xdsl"}
_RANDOM = ("random", "_random", "numpy.random", "secrets")


def _module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__", ""))
    if isinstance(value, type):
        return value.__module__
    owner = (
        getattr(value, "__self__", None)
        if isinstance(value, types.BuiltinMethodType | types.MethodType)
        else None
    )
    if owner is not None:
        return _module_of(owner)
    own = (
        getattr(value, "__module__", None)
        if type(value).__module__.startswith(("builtins", "numpy", "_cython"))
        else None
    )
    return own or type(value).__module__


def _is_library(module: str) -> bool:
    top = module.partition(".")[0]
    # A user's file may be named like a standard module that was never imported.
    file = getattr(sys.modules.get(top), "__file__", None) or ""
    return top in _LIBRARIES and (
        top not in sys.stdlib_module_names or not file or file.startswith(sys.base_prefix)
    )


def _unusable(message: str, advice: str, *args: Any, **kwargs: Any) -> Any:
    raise refuse(message, advice)


_random = functools.partial(
    _unusable,
    "Random numbers drawn here would be frozen into the kernel.",
    "Draw them outside it and pass them as an argument.",
)


def substitute(value: Any) -> Any:
    """What a traced function sees in place of a value that it captures."""
    kind = type(value)
    if issubclass(kind, (*_ATOMS, Operators, _Object)):
        return value
    known = current().substitutes
    if id(value) not in known:
        known[id(value)] = value, value  # For a value that contains itself.
        known[id(value)] = value, _stand_in(value, kind)
    return known[id(value)][1]


def _stand_in(value: Any, kind: type) -> Any:
    if issubclass(kind, np.ndarray):
        plain = dtypes.is_supported(value.dtype) and not hasattr(value, "mask")
        return Traced.of_captured(value) if plain else value
    if issubclass(kind, tuple | list | dict | set):
        return _container(value)
    if hasattr(kind, "__dlpack__"):  # Another library's array.
        if getattr(value, "requires_grad", False):
            raise refuse(
                "A captured tensor that requires grad would get no gradient.", "Pass it as an argument."
            )
        return Traced.of_captured(dtypes.as_array(value))
    if kind is functools.partial:
        return functools.partial(
            substitute(value.func), *substitute(value.args), **substitute(value.keywords)
        )
    if id(value) in python.STAND_INS:
        return python.STAND_INS[id(value)]
    owner = getattr(value, "__self__", None) if kind is types.BuiltinMethodType else None
    if isinstance(owner, np.ndarray | list | dict | set):
        return getattr(substitute(owner), value.__name__)
    if kind is np.vectorize:
        return functools.partial(_unusable, "np.vectorize cannot be compiled.", "Use actc.elementwise.")
    module = _module_of(value)
    if _is_library(module) and issubclass(kind, Mapping | MutableSequence):
        return _container(value)
    if kind is types.FunctionType and (not _is_library(module) or _wraps_users(value)):
        return value if type(value.__globals__) is _Globals else _copy(value)
    if kind is types.MethodType and not _is_library(module):
        return types.MethodType(substitute(value.__func__), substitute(value.__self__))
    if module.startswith(_RANDOM) and _is_library(module):
        return _random if callable(value) else _Object(value)
    if kind is types.SimpleNamespace or module == "argparse":
        return _Object(value)
    if issubclass(kind, types.ModuleType) and module.partition(".")[0] in ("math", "numpy", "scipy"):
        return _Library(value)
    if module.partition(".")[0] == "numpy" and callable(value) and not issubclass(kind, type):
        return functools.wraps(value)(lambda *args, **kwargs: call(value, args, kwargs))
    if _is_library(module) or (isinstance(value, type) and issubclass(value, BaseException | enum.Enum)):
        return value
    return _Object(value)


def _wraps_users(function: Any) -> bool:
    return not _module_of(function).startswith("actc") and not _is_library(
        _module_of(inspect.unwrap(function))
    )


def _holds_same(pair: tuple[Any, list[Any]]) -> bool:
    items = _contents(pair[0])
    return len(items) == len(pair[1]) and all(map(is_same, items, pair[1]))


def _contents(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, Mapping) else list(container)


def _container(value: Any) -> Any:
    items = list(value.values() if isinstance(value, Mapping) else value)
    replaced = items if isinstance(value, set) else [substitute(item) for item in items]
    if not isinstance(value, tuple):
        # Taken at the end, so that appending to a log while tracing does not trace again.
        current().at_end.append(lambda: guard(PREDICATE, _holds_same, (value, _contents(value)), True))
    if all(map(operator.is_, items, replaced)):
        return value
    keys = tuple(value) if isinstance(value, Mapping) else None
    kind = dict if keys is not None and not isinstance(value, dict) else type(value)
    copy = trees.unflatten((kind, keys, (None,) * len(items)), replaced)
    before = (copy, _contents(copy))

    def unchanged() -> None:
        if not _holds_same(before):
            raise refuse(
                f"The function changes a {type(value).__name__} of arrays that it captures.",
                "Return the new values instead.",
            )

    current().at_end.append(unchanged)
    return copy


class _Globals(dict[str, Any]):
    def __init__(self, real: dict[str, Any]) -> None:
        super().__init__(__builtins__={**vars(builtins), "__import__": _import})
        self.update({name: real[name] for name in ("__name__", "__package__", "__spec__") if name in real})
        self.real, self.own = real, set(self)

    def __missing__(self, name: str) -> Any:
        value = guard_item(self.real, name)
        if value is MISSING:
            own = {"super": _super, "__import__": _import}.get(name)
            return own or python.STAND_INS.get(id(vars(builtins)[name]), vars(builtins)[name])
        return substitute(value)


def _import(name: str, *args: Any, **kwargs: Any) -> Any:
    return substitute(builtins.__import__(name, *args, **kwargs))


def _copy(function: types.FunctionType) -> types.FunctionType:
    trace, code = current(), function.__code__
    guard(ATTRIBUTE, function, "__code__", code)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    namespace = _Globals(function.__globals__)
    copy = types.FunctionType(code, namespace, function.__name__, None, cells)
    trace.substitutes[id(function)] = function, copy
    copy.__defaults__ = substitute(guard(ATTRIBUTE, function, "__defaults__", function.__defaults__))
    copy.__kwdefaults__ = substitute(function.__kwdefaults__)
    vars(copy).update(
        (name, substitute(guard(ITEM, vars(function), name, item)))
        for name, item in vars(function).items()
        if name[0] != "_"
    )
    before: dict[str, tuple[types.CellType, Any]] = {}
    for name, cell, real in zip(code.co_freevars, cells, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # An empty cell stays empty.
            value = guard(ATTRIBUTE, real, "cell_contents", real.cell_contents)
            cell.cell_contents = value if name == "__class__" else substitute(value)
            before[name] = cell, cell.cell_contents

    def no_writes() -> None:
        written = [
            *(namespace.keys() - namespace.own),
            *(n for n, (c, old) in before.items() if c.cell_contents is not old),
        ]
        if written:
            stores = (
                op
                for op in dis.get_instructions(code)
                if op.opname.startswith("STORE") and op.argval == written[0]
            )
            line = next((op.positions.lineno for op in stores if op.positions), None) or code.co_firstlineno
            raise TraceError(
                f"The function assigns to {written[0]!r}, which is outside it, and a kernel cannot do that."
                f"{place(code.co_filename, line, code.co_name)}\nReturn the value instead."
            )

    trace.at_end.append(no_writes)
    return copy


def _class_attribute(kinds: tuple[type, ...], name: str) -> Any:
    return next((vars(kind)[name] for kind in kinds if name in vars(kind)), MISSING)


def _find_in_class(key: tuple[tuple[type, ...], str]) -> Any:
    return _class_attribute(*key)


def _bind(found: Any, stand_in: Any, real: Any) -> Any:
    """A class attribute as seen through an object, with its code substituted. Else `MISSING`."""
    is_class = isinstance(real, type)
    if isinstance(found, staticmethod):
        return substitute(found.__func__)
    if isinstance(found, classmethod):
        return types.MethodType(substitute(found.__func__), stand_in if is_class else substitute(type(real)))
    if isinstance(found, types.FunctionType):
        return substitute(found) if is_class else types.MethodType(substitute(found), stand_in)
    return substitute(found.fget)(stand_in) if isinstance(found, property) and not is_class else MISSING


class _Object:
    """Stands for a user's object, class or module."""

    __slots__ = ("real", "writable")

    def __init__(self, real: Any, writable: bool = False) -> None:
        object.__setattr__(self, "real", real)
        object.__setattr__(self, "writable", writable)

    def __getattribute__(self, name: str) -> Any:
        real = _real(self)
        if name == "__class__":
            return type(real)
        key = ((real if isinstance(real, type) else type(real)).__mro__, name)
        if isinstance(real, type) or name not in getattr(real, "__dict__", ()):
            bound = _bind(found := _find_in_class(key), self, real)
            if bound is not MISSING:
                guard(PREDICATE, _find_in_class, key, found)
                if type(getattr(real, "__dict__", None)) is dict:
                    guard(ITEM, vars(real), name, MISSING)
                return bound
        fallback = _class_attribute(inspect.getmro(type(real)), "__getattr__")
        if (
            isinstance(fallback, types.FunctionType)
            and inspect.getattr_static(real, name, MISSING) is MISSING
        ):
            return substitute(fallback)(self, name)
        value = getattr(real, name, MISSING)
        if not object.__getattribute__(self, "writable") and value is getattr(real, name, MISSING):
            guard(ATTRIBUTE, real, name, value)
        return substitute(getattr(real, name) if value is MISSING else value)

    def __setattr__(self, name: str, value: Any) -> None:
        if not object.__getattribute__(self, "writable"):
            raise refuse(
                f"The function sets .{name} on an object from outside it, and a kernel cannot do that.",
                "Return the value instead.",
            )
        setattr(_real(self), name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real: Any = _real(self)
        if not inspect.isclass(_real(self)):
            return _Object.__getattribute__(self, "__call__")(*args, **kwargs)
        if issubclass(real, tuple | dict | list) or not isinstance(real.__init__, types.FunctionType):
            made = real(*args, **kwargs)
            return made if issubclass(real, tuple | dict | list) else _Object(made, writable=True)
        made = real.__new__(real)
        frozen = getattr(getattr(real, "__dataclass_params__", None), "frozen", False)
        substitute(real.__init__)(made if frozen else _Object(made, writable=True), *args, **kwargs)
        return _Object(made, writable=True)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, _real(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(_real(self), dtype)


def _real(value: Any) -> Any:
    return object.__getattribute__(value, "real") if issubclass(type(value), _Object) else value


def _forward(name: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: _Object, *args: Any) -> Any:
        real = _real(self)
        found = _class_attribute(type(real).__mro__, name)
        if isinstance(found, types.FunctionType):
            return substitute(found)(self, *args)
        return substitute(fallback(real, *map(_real, args)))

    return method


for _name in "getitem contains eq ne lt le gt ge add sub mul truediv matmul pow neg".split():
    setattr(_Object, f"__{_name}__", _forward(f"__{_name}__", getattr(operator, _name)))
for _name in "add sub mul truediv matmul pow".split():
    setattr(_Object, f"__r{_name}__", _forward(f"__r{_name}__", lambda real, other: NotImplemented))
for _function in (iter, next, len, bool, hash, repr, str, float):
    setattr(_Object, f"__{_function.__name__}__", _forward(f"__{_function.__name__}__", _function))


class _Library(_Object):
    """Stands for `math`, `numpy` or `scipy`, whose attributes need no guards."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        return substitute(getattr(_real(self), name))


class _Super:
    def __init__(self, start: type, instance: Any) -> None:
        self.__dict__["pair"] = start, instance

    def __getattribute__(self, name: str) -> Any:
        if name == "__dict__":
            return object.__getattribute__(self, name)
        start, instance = self.__dict__["pair"]
        real = _real(instance)
        order = (real if isinstance(real, type) else type(real)).__mro__
        bound = _bind(_class_attribute(order[order.index(start) + 1 :], name), instance, real)
        return getattr(super(start, real), name) if bound is MISSING else bound


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(_real(args[0]), args[1])
