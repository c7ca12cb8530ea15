"""Stand-ins for what asks about types: `isinstance`, `type`, `hasattr`, `copy` and `dataclasses`.

Each answers for the real object that a stand-in or a traced value stands for.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from actc.frontend.numpy import python
from actc.frontend.numpy.table import plain_type
from actc.frontend.stand_ins.objects import made_here
from actc.frontend.stand_ins.substitution import real_of, substitute
from actc.frontend.tracing import trees
from actc.frontend.tracing.guards import watch
from actc.frontend.tracing.traced import Traced


def _plain_classes(kinds: Any) -> Any:
    return trees.map_leaves(lambda kind: plain_type(real_of(kind)), kinds)


def _isinstance(value: Any, kinds: Any) -> bool:
    if type(value) is not Traced or not value.is_scalar:
        return isinstance(value, kinds)  # Asked from here, `__class__` is the real one.
    # An element is a Python number too, since `elementwise` takes functions of those.
    classes = [value.__class__] if value.weak else [value.dtype.type, _python_class(value)]
    return any(issubclass(each, _plain_classes(kinds)) for each in classes)


def _python_class(scalar: Traced) -> type:
    return {"b": bool, "i": int, "u": int, "c": complex}.get(scalar.dtype.kind, float)


def _type(*args: Any) -> Any:
    if len(args) != 1:
        return type(*args)
    is_numpy_scalar = type(args[0]) is Traced and args[0].is_scalar and not args[0].weak
    return substitute(args[0].dtype.type if is_numpy_scalar else args[0].__class__)


def _hasattr(value: Any, name: str) -> bool:
    if type(value) is not Traced:
        return hasattr(value, name)
    if not value.is_scalar:
        return hasattr(np.ndarray, name)
    return hasattr(value.__class__ if value.weak else value.dtype.type, name)


def _getattr(value: Any, name: str, *default: Any) -> Any:
    if default and type(value) is Traced and not _hasattr(value, name):
        return default[0]
    return getattr(value, name, *default)


def _on_real(function: Callable[..., Any]) -> Callable[..., Any]:
    """A library's function that needs the real object, and so reads it without guards."""

    def stand_in(value: Any, /, *args: Any, **kwargs: Any) -> Any:
        real = real_of(value)
        result = function(real, *args, **kwargs)
        if real is value:
            return result
        watch(real)
        return made_here(result) if type(result) is type(real) else result

    return stand_in


STAND_INS: dict[int, Any] = {
    id(type): python.type_stand_in(type, _type),
    id(isinstance): _isinstance,
    id(issubclass): lambda kind, bases: issubclass(plain_type(real_of(kind)), _plain_classes(bases)),
    id(hasattr): _hasattr,
    id(getattr): _getattr,
    id(dataclasses.is_dataclass): lambda value: dataclasses.is_dataclass(real_of(value)),
    **{
        id(function): _on_real(function)
        for function in (
            copy.copy,
            copy.deepcopy,
            dataclasses.replace,
            dataclasses.asdict,
            dataclasses.astuple,
        )
    },
}
