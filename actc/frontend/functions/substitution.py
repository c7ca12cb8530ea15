"""Traces a copy of a function, whose globals, closure and defaults are stand-ins.

`math.erf(x)`, `np.zeros(n)` and `table[i]` bypass NumPy's dispatch, and the stand-ins reach them.
Each read is also a guard, so that rebinding what the function reads makes it trace again. The real
modules are never patched, since other threads use them.
"""

from __future__ import annotations

import builtins
import contextvars
import dis
import enum
import functools
import inspect
import io
import operator
import os
import sys
import threading
import types
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from contextlib import suppress
from typing import Any, cast

import numpy as np

from actc.errors import TraceError
from actc.frontend.control import runtime
from actc.frontend.control.effects import check_use, fresh
from actc.frontend.control.rewriting import RUNTIME, SITES, rewritten
from actc.frontend.numpy import call, python
from actc.frontend.numpy.composites.arranging import Joiner
from actc.frontend.numpy.constants import are_constants, as_constant, call_on_constants, is_plain_container
from actc.frontend.numpy.dispatch import scipy_name
from actc.frontend.numpy.libraries import generators
from actc.frontend.tracing import dtypes, randomness, trees
from actc.frontend.tracing.guards import (
    contents,
    guard,
    guard_attribute,
    guard_contents,
    guard_elements,
    guard_item,
    holds_same,
    watch,
)
from actc.frontend.tracing.operands import is_traced
from actc.frontend.tracing.operators import Operators
from actc.frontend.tracing.origins import is_library, package_of
from actc.frontend.tracing.trace import NeedsPython, current, place, refuse
from actc.frontend.tracing.traced import Traced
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
    np.generic,
    np.dtype,
    np.ufunc,
)
_NAMESPACES = (types.SimpleNamespace, threading.local)


def _refusing(message: str, advice: str) -> Callable[..., Any]:
    def refusal(*args: Any, **kwargs: Any) -> Any:
        raise refuse(message, advice)

    return refusal


class _CapturedIterator:
    __iter__ = __next__ = send = _refusing(
        "This takes from an iterator that was made outside the function, which a kernel would do only once.",
        "Take the item outside the kernel and pass it as an argument.",
    )


def substitute(value: Any) -> Any:
    """What a traced function sees in place of a value that it captures."""
    kind = type(value)
    if issubclass(kind, (*_ATOMS, Operators, _Object, generators.Draws)) and not issubclass(kind, enum.Enum):
        return value
    known = current().substitutes
    if id(value) not in known:
        known[id(value)] = value, value  # For a value that contains itself.
        known[id(value)] = value, _stand_in(value, kind)
    if kind is types.FunctionType:
        check_use(known[id(value)][1])
    return known[id(value)][1]


def _stand_in(value: Any, kind: type) -> Any:
    if id(value) in python.STAND_INS:
        return python.STAND_INS[id(value)]
    if issubclass(kind, np.ndarray):
        return _array(value)
    if issubclass(kind, enum.Enum | enum.EnumType):
        watch(value if isinstance(value, type) else kind)
        return value
    if issubclass(kind, tuple | list | dict | set | frozenset):
        return value if "stands_for" in vars(kind) else _container(value)
    if hasattr(kind, "__dlpack__"):  # Another library's array.
        if getattr(value, "requires_grad", False):
            raise refuse(
                "A captured tensor that requires grad would get no gradient.",
                'Pass it as an argument. To compile a model, use torch.compile(model, backend="actc").',
            )
        return Traced.of_captured(dtypes.as_array(value))
    if kind is functools.partial:
        return functools.partial(
            substitute(value.func), *substitute(value.args), **substitute(value.keywords)
        )
    owner = (
        getattr(value, "__self__", None)
        if kind in (types.BuiltinMethodType, types.MethodWrapperType)
        else None
    )
    if isinstance(owner, np.ndarray | list | dict | set | Iterator):
        return getattr(substitute(owner), value.__name__)
    if kind is types.FunctionType and {"registry", "dispatch"} <= vars(value).keys():
        return _single_dispatch(value)
    if kind is types.FunctionType and (not is_library(value) or _wraps_users(value)):
        return value if type(value.__globals__) is _Globals else _copy(value)
    if isinstance(value, type) and issubclass(value, BaseException):
        return value
    if is_library(value):
        return _from_library(value, kind)
    if kind is types.MethodType:
        return types.MethodType(substitute(value.__func__), substitute(value.__self__))
    return _Object(value)


def _from_library(value: Any, kind: type) -> Any:
    package = package_of(value)
    if randomness.is_numpys_generator(value):
        return generators.stand_in_for(value, value)
    if randomness.is_numpys_generator(getattr(value, "__self__", None)):
        return lambda *args, **kwargs: getattr(substitute(value.__self__), value.__name__)(*args, **kwargs)
    if randomness.is_source(value) and getattr(value, "__name__", "") == "default_rng":
        return generators.default_rng
    if randomness.is_source(value):
        return _Object(value) if isinstance(value, type) or not callable(value) else randomness.refuse_draw
    if kind is contextvars.ContextVar:
        guard(PREDICATE, _context_value, value, _context_value(value))
        return types.SimpleNamespace(get=lambda *default: substitute(value.get(*default)))
    if issubclass(kind, Mapping | MutableSequence):
        return _container(value)
    if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
        return _CapturedIterator()
    if issubclass(kind, _NAMESPACES) or package == "argparse":
        return _Object(value)
    if issubclass(kind, types.ModuleType):
        return value if package == "actc" else _Foreign(value)
    if package == "logging" and not isinstance(value, type):
        return python.showing(value) if callable(value) else _Foreign(value)
    if value is np.r_ or value is np.c_:
        return Joiner(by_columns=value is np.c_)
    if kind is np.vectorize:
        return _refusing("np.vectorize cannot be compiled.", "Use actc.elementwise.")
    if scipy_name(value) or (
        package == "numpy"
        and hasattr(value, "__qualname__")
        and callable(value)
        and not isinstance(value, type)
    ):
        return functools.wraps(value)(lambda *args, **kwargs: call(value, args, kwargs))
    if package == "scipy" or (package == "numpy" and not isinstance(value, type)):
        return _Foreign(value)
    if package != "actc":
        watch(value)  # It may wrap a function of the user's.
    return value


def _context_value(variable: contextvars.ContextVar[Any]) -> Any:
    return contextvars.copy_context().get(variable, MISSING)


def _wraps_users(function: Any) -> bool:
    return package_of(function) != "actc" and not is_library(inspect.unwrap(function))


def _single_dispatch(function: Any) -> Callable[..., Any]:
    """What `functools.singledispatch` makes, which keeps the user's functions in a table of its own."""
    guard_contents(function.registry)
    return lambda first, *args, **kwargs: substitute(function.dispatch(first.__class__))(
        first, *args, **kwargs
    )


def _array(value: np.ndarray) -> Any:
    if dtypes.is_supported(value.dtype) and dtypes.is_plain_array(type(value)):
        made = Traced.of_captured(value)
        made.read_only = ""
        current().outside.append(made)
        return made
    watch(value, getattr(value, "mask", None))  # NumPy computes with it now, so its elements are constants.
    return value


def _container(value: Any) -> Any:
    is_mapping = isinstance(value, Mapping)
    keys, items = (list(value), list(value.values())) if is_mapping else ([], list(value))
    new_keys, new_items = [substitute(key) for key in keys], [substitute(item) for item in items]
    if not isinstance(value, tuple | frozenset):
        # Taken at the end, so that appending to a log while tracing does not trace again.
        current().at_end.append(lambda: guard_contents(value))
    if getattr(type(value), "__dictoffset__", 0) and not is_library(value):
        guard_contents(vars(value))
    is_builtin = isinstance(value, dict | list | tuple)
    kind = trees.kind_of(value) if is_builtin else dict if is_mapping else type(value)
    new_kind = container_kind(kind) if is_builtin else kind
    if all(map(operator.is_, keys + items, new_keys + new_items)) and new_kind == kind:
        return value
    made = trees.unflatten(
        (new_kind, tuple(new_keys) if is_mapping else None, (None,) * len(items)), new_items
    )
    before = (made, contents(made))

    def unchanged() -> None:
        if not holds_same(before):
            raise refuse(
                f"The function changes a {type(value).__name__} of arrays that it captures.",
                "Change a .copy() of it, and return that.",
            )

    current().at_end.append(unchanged)
    return made


def container_kind(kind: Any) -> Any:
    """What a traced function sees in place of a kind of container, whose methods may read anything."""
    if type(kind) is trees.WithAttributes:
        attributes = {
            name: x if name == "default_factory" else substitute(x) for name, x in kind.attributes.items()
        }
        return trees.WithAttributes(container_kind(kind.base), attributes)
    if is_library(kind) or "stands_for" in vars(kind):
        return kind
    classes = current().container_classes
    if kind not in classes:
        classes[kind] = _container_subclass(kind)
    return classes[kind]


def real_container_kind(kind: Any) -> Any:
    """The inverse of `container_kind`, for results. An attribute that the function computed is dropped."""
    if type(kind) is not trees.WithAttributes:
        return vars(kind).get("stands_for", kind)
    reals = {id(stand_in): real for real, stand_in in current().substitutes.values()}
    attributes = {name: reals.get(id(value), value) for name, value in kind.attributes.items()}
    kept = {name: value for name, value in attributes.items() if not is_traced(value)}
    return trees.WithAttributes(real_container_kind(kind.base), kept)


def _container_subclass(kind: type) -> type:
    own = {name: x for base in kind.__mro__[::-1] if not is_library(base) for name, x in vars(base).items()}

    def is_users(member: Any) -> bool:
        function = getattr(member, "__func__", member)
        return not is_library(function) or not (
            isinstance(function, types.FunctionType) or hasattr(member, "__set__")
        )

    def get_attribute(self: Any, name: str) -> Any:
        if name == "__class__":
            return _class_for_caller(kind)
        is_set = kind.__dictoffset__ and name in object.__getattribute__(self, "__dict__")
        is_member = name in own and name[:2] != "__" and not is_set
        if not is_member or not (type(own[name]) is property or is_users(own[name])):
            return cast(Any, kind).__getattribute__(self, name)
        key = kind.__mro__, name
        bound = _bind(found := guard(PREDICATE, _find_in_class, key, _find_in_class(key)), self, self)
        return substitute(found) if bound is MISSING else bound

    def operator_method(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: substitute(function)(*args, **kwargs)

    members: dict[str, Any] = {
        name: operator_method(member)
        for name, member in own.items()
        if name[:2] == "__" and isinstance(member, types.FunctionType) and not is_library(member)
    }
    members |= {"__slots__": (), "__module__": kind.__module__, "__hash__": kind.__hash__, "stands_for": kind}
    return type(kind)(kind.__name__, (kind,), members | {"__getattribute__": get_attribute})


def _class_for_caller(kind: type) -> Any:
    """What `__class__` is: a stand-in for the user's code, and the real class for Python's own checks."""
    return substitute(kind) if type(sys._getframe(2).f_globals) is _Globals else kind


class _Globals(dict[str, Any]):
    def __init__(self, function: types.FunctionType) -> None:
        self.real, self.builtins = function.__globals__, function.__builtins__
        super().__init__(__builtins__={**self.builtins, "__import__": _import})
        self.update({n: self.real[n] for n in ("__name__", "__package__", "__spec__") if n in self.real})
        self[RUNTIME] = runtime
        self.own = set(self)

    def __missing__(self, name: str) -> Any:
        value = guard_item(self.real, name)
        if value is MISSING:
            return python.STAND_INS.get(id(self.builtins[name]), self.builtins[name])
        return substitute(value)

    def __contains__(self, name: object) -> bool:
        return guard_item(self.real, str(name)) is not MISSING

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default


def _import(name: str, *args: Any, **kwargs: Any) -> Any:
    return substitute(builtins.__import__(name, *args, **kwargs))


def _copy(function: types.FunctionType) -> types.FunctionType:
    trace, code = current(), function.__code__
    guard(ATTRIBUTE, function, "__code__", code)
    cells = tuple(types.CellType() for _ in code.co_freevars)
    namespace = _Globals(function)
    new_code, sites = (trace.rewrites and rewritten(function)) or (code, [])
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

    def no_writes() -> None:
        written = [
            *(namespace.keys() - namespace.own),
            *(name for name, (cell, old) in before.items() if cell.cell_contents is not old),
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
    return made


def followed(function: Any) -> Callable[..., Any]:
    """One of actc's own functions, with its loops and branches compiled as a user's are."""
    code, sites = rewritten(function) or (function.__code__, [])
    namespace = function.__globals__ | {RUNTIME: runtime}
    return types.FunctionType(code, namespace, closure=tuple(types.CellType(sites) for _ in code.co_freevars))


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
        return types.MethodType(
            substitute(found.__func__), stand_in if is_class else substitute(real.__class__)
        )
    if isinstance(found, types.FunctionType):
        return substitute(found) if is_class else types.MethodType(substitute(found), stand_in)
    if isinstance(found, property) and not is_class:
        return substitute(found.fget)(stand_in)
    if isinstance(found, functools.partialmethod) and not is_class:
        return substitute(functools.partial(found.func, real, *found.args, **found.keywords))
    if not is_library(type(found)) and isinstance(getattr(type(found), "__get__", None), types.FunctionType):
        owner = stand_in if is_class else substitute(type(real))
        return substitute(type(found).__get__)(substitute(found), None if is_class else stand_in, owner)
    return MISSING


class _Object:
    """Stands for a user's object, class or module."""

    __slots__ = ("real", "writable")

    def __init__(self, real: Any, writable: bool = False) -> None:
        object.__setattr__(self, "real", real)
        object.__setattr__(self, "writable", writable)

    def __getattribute__(self, name: str) -> Any:
        real = real_of(self)
        if name in ("__array__", "__array_interface__", "__array_struct__"):  # NumPy needs real arrays.
            getattr(real, name)
            return object.__getattribute__(self, name)
        if not object.__getattribute__(self, "writable"):
            guard(ATTRIBUTE, real, "__class__", real.__class__)
        if name == "__class__":
            return _class_for_caller(type(real))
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
        if object.__getattribute__(self, "writable"):  # It was made while tracing, but its class was not.
            if name in getattr(real, "__dict__", ()):
                return getattr(real, name)
            guard(PREDICATE, _find_in_class, key, _find_in_class(key))
        elif (value := guard_attribute(real, name)) is not MISSING:
            return substitute(value)
        return substitute(getattr(real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        if type(value) is Traced and value.source is getattr(real_of(self), name, MISSING):
            return  # As in `self.total += x`, which has written to the array.
        _refuse_unless_writable(self, f".{name}")
        setattr(real_of(self), name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real: Any = real_of(self)
        if not isinstance(real, type):
            if isinstance(_class_attribute(type(real).__mro__, "__call__"), types.FunctionType):
                return _Object.__getattribute__(self, "__call__")(*args, **kwargs)
            return _call_unseen(real, args, kwargs)
        if randomness.is_source(real):
            randomness.refuse_draw()
        if issubclass(real, tuple | dict | list):
            return container_kind(real)(*args, **kwargs)
        if not isinstance(real.__init__, types.FunctionType):
            made = _Object(real(*args, **kwargs), writable=True)
            return fresh(made) if real.__new__ is object.__new__ else made
        frozen = getattr(getattr(real, "__dataclass_params__", None), "frozen", False)
        watch(frozen and getattr(real, "__post_init__", None))
        made = real.__new__(real)  # pyright: ignore[reportCallIssue]
        stand_in = made_here(made)
        substitute(real.__init__)(made if frozen else stand_in, *args, **kwargs)
        return stand_in

    def made_object(self) -> Any:
        """The real one, if the function has made it."""
        return real_of(self) if object.__getattribute__(self, "writable") else None

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, real_of(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        guard_elements(real_of(self))
        return np.array(real_of(self), dtype)


def _refuse_unless_writable(stand_in: _Object, what: str) -> None:
    if not object.__getattribute__(stand_in, "writable"):
        raise refuse(
            f"The function sets {what} on an object from outside it, and a kernel cannot do that.",
            "Return the value instead, or work on a copy.copy() of the object.",
        )


def _call_unseen(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call code that the tracer cannot follow. The arrays that it gives are constants."""

    if current().control and package_of(function) not in ("numpy", "scipy"):
        raise NeedsPython(f"calls {function!r}, which may have an effect")

    def checked(*args: Any, **kwargs: Any) -> Any:
        try:
            return randomness.call_without_draws(function, args, kwargs)
        except TraceError as error:
            if package_of(function) == "scipy":
                name = getattr(function, "__name__", type(function).__name__)
                error.args = (f"SciPy's {name} cannot be compiled. {error}",)
            raise

    args, kwargs = trees.map_leaves(lambda x: real_of(x) if type(x) is _Foreign else x, (args, kwargs))
    is_constant = are_constants((args, kwargs), any_size=True)
    return _library_result(
        call_on_constants(checked, args, kwargs) if is_constant else checked(*args, **kwargs)
    )


def _library_result(result: Any) -> Any:
    if type(result) is np.ndarray:
        return as_constant(result)
    if is_plain_container(result):
        return trees.map_leaves(_library_result, result, lambda node: not is_plain_container(node))
    is_scipys = type(result) is not _Foreign and package_of(result) == "scipy"
    return _Foreign(result, writable=True) if is_scipys else result


def made_here(real: Any) -> Any:
    """The stand-in for an object that the function has just made."""
    return fresh(_Object(real, writable=True))


def real_of(value: Any) -> Any:
    return object.__getattribute__(value, "real") if issubclass(type(value), _Object) else value


def _forward(name: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: _Object, *args: Any) -> Any:
        real = real_of(self)
        found = _class_attribute(type(real).__mro__, name)
        if isinstance(found, types.FunctionType) and type(self) is not _Foreign:
            return substitute(found)(self, *args)
        if name == "__setitem__":
            _refuse_unless_writable(self, "an item")
        if type(self) is _Foreign:
            watch(not object.__getattribute__(self, "writable") and real)
            return _library_result(fallback(real, *map(real_of, args)))
        result = fallback(real, *map(real_of, args))
        return map(substitute, result) if name == "__iter__" else substitute(result)

    return method


def _special_method(name: str) -> Callable[..., Any]:
    """For a method that only the class itself can have."""

    def call_if_there(real: Any, *args: Any) -> Any:
        if hasattr(type(real), name):
            return getattr(type(real), name)(real, *args)
        if name in ("__enter__", "__exit__"):
            raise TypeError(f"{type(real).__name__!r} object does not support the context manager protocol")
        return NotImplemented

    return call_if_there


_BINARY = "add sub mul truediv floordiv mod matmul pow and or xor".split()
for _name in [*"getitem setitem contains eq ne lt le gt ge neg abs invert".split(), *_BINARY]:
    setattr(_Object, f"__{_name}__", _forward(f"__{_name}__", getattr(operator, f"__{_name}__")))
for _name in ["enter", "exit", *(f"r{name}" for name in _BINARY)]:
    setattr(_Object, f"__{_name}__", _forward(f"__{_name}__", _special_method(f"__{_name}__")))
for _function in (iter, next, len, bool, hash, repr, str, float, int):
    setattr(_Object, f"__{_function.__name__}__", _forward(f"__{_function.__name__}__", _function))


class _Foreign(_Object):
    """Stands for a library's module, or for a function or an object of SciPy's or NumPy's."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        real = real_of(self)
        value = getattr(real, name)
        if name == "__class__":
            return value
        if object.__getattribute__(self, "writable"):
            return _Foreign(value, writable=True) if callable(value) else _library_result(value)
        if not callable(value) and not isinstance(value, types.ModuleType):
            guard_attribute(real, name)
        return substitute(value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real = real_of(self)
        if not object.__getattribute__(self, "writable"):
            watch(getattr(real, "__self__", real))
        return _call_unseen(real, args, kwargs)


class _Super:
    def __init__(self, start: type, instance: Any) -> None:
        self.__dict__["pair"] = start, instance

    def __getattribute__(self, name: str) -> Any:
        if name == "__dict__":
            return object.__getattribute__(self, name)
        start, instance = self.__dict__["pair"]
        real = real_of(instance)
        order = (real if isinstance(real, type) else type(real)).__mro__
        key = order[order.index(start) + 1 :], name
        bound = _bind(guard(PREDICATE, _find_in_class, key, _find_in_class(key)), instance, real)
        if bound is not MISSING:
            return bound
        found = getattr(super(start, real), name)
        return found if callable(found) else substitute(found)


def _super(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(real_of(args[0]), args[1])


python.STAND_INS |= {
    id(super): _super,
    id(builtins.__import__): _import,
    id(os.getenv): lambda key, default=None: substitute(os.environ).get(key, default),
}
