"""Stand-ins for objects, classes and modules: the user's, whose code is followed, and libraries'."""

from __future__ import annotations

import inspect
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from actc.errors import TraceError
from actc.frontend.control.effects import fresh, sole_setter
from actc.frontend.numpy.constants import are_constants, as_constant, call_on_constants, is_plain_container
from actc.frontend.stand_ins.containers import container_kind
from actc.frontend.stand_ins.members import (
    bound_to,
    class_attribute,
    class_for_caller,
    find_in_class,
    guarded_in_class,
)
from actc.frontend.stand_ins.substitution import Proxy, is_writable, real_of, substitute
from actc.frontend.tracing import randomness, trees
from actc.frontend.tracing.guards import (
    guard,
    guard_attribute,
    guard_elements,
    watch,
)
from actc.frontend.tracing.origins import package_of
from actc.frontend.tracing.trace import NeedsPython, current, refuse
from actc.frontend.tracing.traced import Traced
from actc.runtime.shim import ATTRIBUTE, ITEM, MISSING, PREDICATE


class UsersObject(Proxy):
    """Stands for a user's object, class or module."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        real = real_of(self)
        if name in ("__array__", "__array_interface__", "__array_struct__"):  # NumPy needs real arrays.
            getattr(real, name)
            return object.__getattribute__(self, name)
        if not is_writable(self):
            guard(ATTRIBUTE, real, "__class__", real.__class__)
        if name == "__class__":
            return class_for_caller(type(real))
        key = ((real if isinstance(real, type) else type(real)).__mro__, name)
        if isinstance(real, type) or name not in getattr(real, "__dict__", ()):
            bound = bound_to(found := find_in_class(key), self, real)
            if bound is not MISSING:
                guard(PREDICATE, find_in_class, key, found)
                if type(getattr(real, "__dict__", None)) is dict:
                    guard(ITEM, vars(real), name, MISSING)
                return bound
        fallback = class_attribute(inspect.getmro(type(real)), "__getattr__")
        if (
            isinstance(fallback, types.FunctionType)
            and inspect.getattr_static(real, name, MISSING) is MISSING
        ):
            return substitute(fallback)(self, name)
        if is_writable(self):  # It was made while tracing, but its class was not.
            if name in getattr(real, "__dict__", ()):
                return getattr(real, name)
            guarded_in_class(key)
        elif (value := guard_attribute(real, name)) is not MISSING:
            return substitute(value)
        return substitute(getattr(real, name))

    def __setattr__(self, name: str, value: Any) -> None:
        kind = type(real_of(self))
        if setter := sole_setter(kind, name):
            guarded_in_class((kind.__mro__, name))
            substitute(setter)(self, value)
            return
        if type(value) is Traced and value.source is getattr(real_of(self), name, MISSING):
            return  # As in `self.total += x`, which has written to the array.
        _refuse_unless_writable(self, f".{name}")
        setattr(real_of(self), name, value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real: Any = real_of(self)
        if not isinstance(real, type):
            if isinstance(class_attribute(type(real).__mro__, "__call__"), types.FunctionType):
                return UsersObject.__getattribute__(self, "__call__")(*args, **kwargs)
            return _call_unseen(real, args, kwargs)
        if randomness.is_source(real):
            randomness.refuse_draw()
        if issubclass(real, tuple | dict | list):
            return container_kind(real)(*args, **kwargs)
        if not isinstance(real.__init__, types.FunctionType):
            made = UsersObject(real(*args, **kwargs), writable=True)
            return fresh(made) if real.__new__ is object.__new__ else made
        frozen = getattr(getattr(real, "__dataclass_params__", None), "frozen", False)
        watch(frozen and getattr(real, "__post_init__", None))
        made = real.__new__(real)  # pyright: ignore[reportCallIssue]
        stand_in = made_here(made)
        substitute(real.__init__)(made if frozen else stand_in, *args, **kwargs)
        return stand_in

    def made_object(self) -> Any:
        """The real one, if the function has made it."""
        return real_of(self) if is_writable(self) else None

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, real_of(self))

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        guard_elements(real_of(self))
        return np.array(real_of(self), dtype)


def _refuse_unless_writable(stand_in: UsersObject, what: str) -> None:
    if not is_writable(stand_in):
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

    args, kwargs = trees.map_leaves(lambda x: real_of(x) if type(x) is Foreign else x, (args, kwargs))
    is_constant = are_constants((args, kwargs), any_size=True)
    return _library_result(
        call_on_constants(checked, args, kwargs) if is_constant else checked(*args, **kwargs)
    )


def _library_result(result: Any) -> Any:
    if type(result) is np.ndarray:
        return as_constant(result)
    if is_plain_container(result):
        return trees.map_leaves(_library_result, result, lambda node: not is_plain_container(node))
    is_scipys = type(result) is not Foreign and package_of(result) == "scipy"
    return Foreign(result, writable=True) if is_scipys else result


def made_here(real: Any) -> Any:
    """The stand-in for an object that the function has just made."""
    return fresh(UsersObject(real, writable=True))


def _forward(name: str, fallback: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: UsersObject, *args: Any) -> Any:
        real = real_of(self)
        found = class_attribute(type(real).__mro__, name)
        if isinstance(found, types.FunctionType) and type(self) is not Foreign:
            return substitute(found)(self, *args)
        if name == "__setitem__":
            _refuse_unless_writable(self, "an item")
        if type(self) is Foreign:
            watch(not is_writable(self) and real)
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
    setattr(UsersObject, f"__{_name}__", _forward(f"__{_name}__", getattr(operator, f"__{_name}__")))
for _name in ["enter", "exit", *(f"r{name}" for name in _BINARY)]:
    setattr(UsersObject, f"__{_name}__", _forward(f"__{_name}__", _special_method(f"__{_name}__")))
for _function in (iter, next, len, bool, hash, repr, str, float, int):
    setattr(UsersObject, f"__{_function.__name__}__", _forward(f"__{_function.__name__}__", _function))


class Foreign(UsersObject):
    """Stands for a library's module, or for a function or an object of SciPy's or NumPy's."""

    __slots__ = ()

    def __getattribute__(self, name: str) -> Any:
        real = real_of(self)
        value = getattr(real, name)
        if name == "__class__":
            return value
        if is_writable(self):
            return Foreign(value, writable=True) if callable(value) else _library_result(value)
        if not callable(value) and not isinstance(value, types.ModuleType):
            guard_attribute(real, name)
        return substitute(value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        real = real_of(self)
        if not is_writable(self):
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
        bound = bound_to(guarded_in_class(key), instance, real)
        if bound is not MISSING:
            return bound
        found = getattr(super(start, real), name)
        return found if callable(found) else substitute(found)


def super_of(*args: Any) -> Any:
    if not args:
        frame = sys._getframe(1)
        args = frame.f_locals["__class__"], frame.f_locals[frame.f_code.co_varnames[0]]
    return _Super(real_of(args[0]), args[1])
