"""Finds and binds a class's members as Python would, with their code substituted."""

from __future__ import annotations

import functools
import sys
import types
from typing import Any

from actc.frontend.stand_ins.copies import Globals
from actc.frontend.stand_ins.substitution import substitute
from actc.frontend.tracing.guards import (
    guard,
)
from actc.frontend.tracing.origins import is_library
from actc.runtime.shim import MISSING, PREDICATE

MemberKey = tuple[tuple[type, ...], str]
"""The classes to look through, and a name."""


def class_attribute(kinds: tuple[type, ...], name: str) -> Any:
    return next((vars(kind)[name] for kind in kinds if name in vars(kind)), MISSING)


def find_in_class(key: MemberKey) -> Any:
    return class_attribute(*key)


def guarded_in_class(key: MemberKey) -> Any:
    return guard(PREDICATE, find_in_class, key, find_in_class(key))


def bound_to(found: Any, stand_in: Any, real: Any) -> Any:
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


def class_for_caller(kind: type) -> Any:
    """What `__class__` is: a stand-in for the user's code, and the real class for Python's own checks."""
    return substitute(kind) if type(sys._getframe(2).f_globals) is Globals else kind
