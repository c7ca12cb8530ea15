"""Chooses the stand-in for each kind of captured value."""

from __future__ import annotations

import builtins
import contextvars
import enum
import functools
import inspect
import io
import os
import threading
import types
from collections.abc import Callable, Iterator, Mapping, MutableSequence
from typing import Any

import numpy as np

from actc.frontend.numpy import call, python
from actc.frontend.numpy.composites.arranging import Joiner
from actc.frontend.numpy.dispatch import scipy_name
from actc.frontend.numpy.libraries import generators
from actc.frontend.stand_ins import introspection
from actc.frontend.stand_ins.containers import container
from actc.frontend.stand_ins.copies import Globals, copy_of, import_module
from actc.frontend.stand_ins.objects import Foreign, UsersObject, super_of
from actc.frontend.stand_ins.substitution import StandIns, substitute
from actc.frontend.tracing import dtypes, randomness
from actc.frontend.tracing.guards import (
    guard,
    guard_contents,
    watch,
)
from actc.frontend.tracing.origins import is_library, package_of
from actc.frontend.tracing.trace import current, refuse
from actc.frontend.tracing.traced import Traced
from actc.runtime.shim import MISSING, PREDICATE

_NAMESPACES = (types.SimpleNamespace, threading.local)
_FIXED = {
    **python.STAND_INS,
    **introspection.STAND_INS,
    id(super): super_of,
    id(builtins.__import__): import_module,
    id(os.getenv): lambda key, default=None: substitute(os.environ).get(key, default),
}


def _refusing(message: str, advice: str) -> Callable[..., Any]:
    def refusal(*args: Any, **kwargs: Any) -> Any:
        raise refuse(message, advice)

    return refusal


class _CapturedIterator:
    __iter__ = __next__ = send = _refusing(
        "This takes from an iterator that was made outside the function, which a kernel would do only once.",
        "Take the item outside the kernel and pass it as an argument.",
    )


def _stand_in(value: Any) -> Any:
    kind = type(value)
    if id(value) in _FIXED:
        return _FIXED[id(value)]
    if issubclass(kind, np.ndarray):
        return _array(value)
    if issubclass(kind, enum.Enum | enum.EnumType):
        watch(value if isinstance(value, type) else kind)
        return value
    if issubclass(kind, tuple | list | dict | set | frozenset):
        return value if "stands_for" in vars(kind) else container(value)
    if hasattr(kind, "__dlpack__"):
        return _other_librarys_array(value)
    if kind is functools.partial:
        return functools.partial(
            substitute(value.func), *substitute(value.args), **substitute(value.keywords)
        )
    if _is_method_of_container(value):
        return getattr(substitute(value.__self__), value.__name__)
    if kind is types.FunctionType and {"registry", "dispatch"} <= vars(value).keys():
        return _single_dispatch(value)
    if kind is types.FunctionType and (not is_library(value) or _wraps_users(value)):
        return value if type(value.__globals__) is Globals else copy_of(value)
    if isinstance(value, type) and issubclass(value, BaseException):
        return value
    if is_library(value):
        return _from_library(value)
    if kind is types.MethodType:
        return types.MethodType(substitute(value.__func__), substitute(value.__self__))
    return UsersObject(value)


def _is_method_of_container(value: Any) -> bool:
    is_builtin = type(value) in (types.BuiltinMethodType, types.MethodWrapperType)
    return is_builtin and isinstance(
        getattr(value, "__self__", None), np.ndarray | list | dict | set | Iterator
    )


def _from_library(value: Any) -> Any:
    kind, package = type(value), package_of(value)
    if (drawing := _for_random_numbers(value)) is not None:
        return drawing
    if kind is contextvars.ContextVar:
        guard(PREDICATE, _context_value, value, _context_value(value))
        return types.SimpleNamespace(get=lambda *default: substitute(value.get(*default)))
    if issubclass(kind, Mapping | MutableSequence):
        return container(value)
    if issubclass(kind, Iterator) and not issubclass(kind, io.IOBase):
        return _CapturedIterator()
    if issubclass(kind, _NAMESPACES) or package == "argparse":
        return UsersObject(value)
    if issubclass(kind, types.ModuleType):
        return value if package == "actc" else Foreign(value)
    if package == "logging" and not isinstance(value, type):
        return python.showing(value) if callable(value) else Foreign(value)
    if package == "numpy" and not isinstance(value, type):
        return _from_numpy(value)
    if scipy_name(value):
        return _by_rule(value)
    if package == "scipy":
        return Foreign(value)
    if package != "actc":
        watch(value)  # It may wrap a function of the user's.
    return value


def _for_random_numbers(value: Any) -> Any:
    """None for a value that gives none."""
    if randomness.is_numpys_generator(value):
        return generators.stand_in_for(value, value)
    if randomness.is_numpys_generator(getattr(value, "__self__", None)):
        return lambda *args, **kwargs: getattr(substitute(value.__self__), value.__name__)(*args, **kwargs)
    if not randomness.is_source(value):
        return None
    if getattr(value, "__name__", "") == "default_rng":
        return generators.default_rng
    return UsersObject(value) if isinstance(value, type) or not callable(value) else randomness.refuse_draw


def _from_numpy(value: Any) -> Any:
    if value is np.r_ or value is np.c_:
        return Joiner(by_columns=value is np.c_)
    if type(value) is np.vectorize:
        return _refusing("np.vectorize cannot be compiled.", "Use actc.elementwise.")
    is_function = callable(value) and hasattr(value, "__qualname__")
    return _by_rule(value) if is_function else Foreign(value)


def _by_rule(function: Callable[..., Any]) -> Callable[..., Any]:
    return functools.wraps(function)(lambda *args, **kwargs: call(function, args, kwargs))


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


def _other_librarys_array(value: Any) -> Traced:
    if getattr(value, "requires_grad", False):
        raise refuse(
            "A captured tensor that requires grad would get no gradient.",
            'Pass it as an argument. To compile a model, use torch.compile(model, backend="actc").',
        )
    return Traced.of_captured(dtypes.as_array(value))


STAND_INS = StandIns(_FIXED, _stand_in)
