"""Which NumPy types actc takes, and what each is computed in."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from actc.dialects.types import ELEMENTS, F32, Element
from actc.runtime.forking import fork_must_wait

_BY_NAME = {element.dtype: element for element in ELEMENTS.values()}
FLOAT64, INT64, BOOLEAN = np.dtype(np.float64), np.dtype(np.int64), np.dtype(bool)
COMPLEX128 = np.dtype(np.complex128)
_HARMLESS_OVERRIDES = frozenset(
    """__array_finalize__ __array_wrap__ __copy__ __deepcopy__ __init__ __new__ __reduce__ __reduce_ex__
    __repr__ __setstate__ __str__""".split()
)


class Unsupported(TypeError):
    """An array of a type, or of a class, that actc does not take."""


@cache
def stored(dtype: np.dtype) -> Element:
    if dtype.name not in _BY_NAME:
        raise Unsupported(
            f"actc does not take arrays of type {dtype}; it takes floats, complex numbers, integers and booleans"
        )
    return _BY_NAME[dtype.name]


def computed(dtype: np.dtype) -> Element:
    """The 16-bit floats are computed in float32, and rounded only when stored or cast."""
    return F32 if stored(dtype).is_narrow_float else stored(dtype)


def is_float(dtype: np.dtype) -> bool:
    return stored(dtype).is_float


def is_inexact(dtype: np.dtype) -> bool:
    """Whether it is a float or a complex type, and so has derivatives."""
    return stored(dtype).part.is_float


def part_of(dtype: np.dtype) -> np.dtype:
    """The type of a complex number's parts. Any other type is its own."""
    return np.dtype(stored(dtype).part.dtype) if dtype.kind == "c" else dtype


def complex_for(dtype: np.dtype) -> np.dtype:
    """The narrowest complex type that holds a type's values."""
    return np.result_type(for_numpy(dtype), np.complex64)


def is_supported(dtype: np.dtype) -> bool:
    return dtype.name in _BY_NAME


def as_dtype(value: Any) -> np.dtype:
    if isinstance(value, str) and value == "bfloat16":
        with fork_must_wait():
            try:
                import ml_dtypes
            except ModuleNotFoundError as error:
                error.msg = "bfloat16 needs the package ml_dtypes; install it, or actc's extra `bfloat16`"
                raise

        value = ml_dtypes.bfloat16
    dtype = np.dtype(value).newbyteorder("=") if not np.dtype(value).isnative else np.dtype(value)
    stored(dtype)
    return dtype


def for_numpy(dtype: np.dtype) -> np.dtype:
    """The type to ask NumPy about. It has no rules for bfloat16, which follows float16's."""
    return np.dtype(np.float16) if dtype.name == "bfloat16" else dtype


def is_same_kind(source: np.dtype, target: np.dtype) -> bool:
    return np.can_cast(for_numpy(source), for_numpy(target), "same_kind")


def promote(*dtypes: np.dtype) -> np.dtype:
    """NumPy's promotion, with bfloat16 as a second half-precision type."""
    distinct = list(dict.fromkeys(dtypes))
    if len(distinct) == 1:
        return distinct[0]
    result = np.result_type(*map(for_numpy, distinct))
    halves = [dtype for dtype in distinct if stored(dtype).is_narrow_float]
    return result if result != np.float16 else halves[0] if len(halves) == 1 else np.dtype(np.float32)


@cache
def is_plain_array(kind: type) -> bool:
    """Whether a subclass of `ndarray` leaves every operator and method with its usual meaning."""
    own = (base for base in kind.__mro__ if base not in (np.memmap, *np.ndarray.__mro__))
    overrides = {name for base in own for name in vars(base) if callable(getattr(np.ndarray, name, None))}
    return overrides <= _HARMLESS_OVERRIDES


def as_array(value: Any) -> np.ndarray:
    """An input as an array in native byte order, without a copy where none is needed."""
    if type(value) is not np.ndarray:
        if type(value).__module__.split(".")[:2] == ["numpy", "ma"]:
            raise Unsupported(
                "actc does not take masked arrays; pass the data and the mask, and use np.where"
            )
        if issubclass(type(value), np.ndarray) and not is_plain_array(type(value)):
            raise Unsupported(
                f"actc does not take a {type(value).__name__}, whose operations differ from an array's; "
                "pass np.asarray() of it"
            )
        if getattr(value, "requires_grad", False):
            raise Unsupported(
                "a tensor that requires grad would get no gradient; call the kernel through actc.torch.wrap, "
                "or pass the tensor's .detach()"
            )
        value = (
            np.from_dlpack(value)
            if hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
            else np.asarray(value)
        )
    stored(value.dtype)
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def contiguous(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous else array.copy(order="C")
