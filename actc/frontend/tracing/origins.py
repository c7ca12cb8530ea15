"""Whose code a value is: the user's, which the tracer follows, or a library's, which it does not."""

from __future__ import annotations

import sys
import types
from typing import Any

_LIBRARIES = sys.stdlib_module_names | {"actc", "numpy", "scipy", "ml_dtypes", "xdsl"}


def module_of(value: Any) -> str:
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):
        return str(value.__globals__.get("__name__", ""))
    if isinstance(value, type):
        return value.__module__
    is_method = isinstance(value, types.BuiltinMethodType | types.MethodType)
    if is_method and (owner := getattr(value, "__self__", None)) is not None:
        return module_of(owner)
    is_compiled = type(value).__module__.startswith(("builtins", "numpy", "_cython"))
    return (getattr(value, "__module__", None) if is_compiled else None) or type(value).__module__


def package_of(value: Any) -> str:
    return module_of(value).partition(".")[0]


def is_library(value: Any) -> bool:
    package = package_of(value)
    if package not in sys.stdlib_module_names:
        return package in _LIBRARIES
    # A user's file may be named like a standard module that was never imported.
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return not file or file.startswith(sys.base_prefix)
