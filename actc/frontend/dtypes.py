"""Which NumPy types actc takes, and what each is computed in."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from actc.dialects.types import ELEMENTS, F32, Element

_BY_NAME = {element.dtype: element for element in ELEMENTS.values()}
FLOAT64, INT64, BOOLEAN = np.dtype(np.float64), np.dtype(np.int64), np.dtype(bool)


@cache
def stored(dtype: np.dtype) -> Element:
    if dtype.name not in _BY_NAME:
        raise TypeError(f"actc does not take arrays of type {dtype}; it takes floats, integers and booleans")
    return _BY_NAME[dtype.name]


def computed(dtype: np.dtype) -> Element:
    """The 16-bit floats are computed in float32, and rounded only when stored or cast."""
    return F32 if stored(dtype).is_narrow_float else stored(dtype)


def is_float(dtype: np.dtype) -> bool:
    return stored(dtype).is_float


def is_supported(dtype: np.dtype) -> bool:
    return dtype.name in _BY_NAME


def as_dtype(value: Any) -> np.dtype:
    if isinstance(value, str) and value == "bfloat16":
        import ml_dtypes

        value = ml_dtypes.bfloat16
    dtype = np.dtype(value).newbyteorder("=") if not np.dtype(value).isnative else np.dtype(value)
    stored(dtype)
    return dtype


def promote(*dtypes: np.dtype) -> np.dtype:
    """NumPy's promotion, with bfloat16 as a second half-precision type."""
    distinct = list(dict.fromkeys(dtypes))
    if len(distinct) == 1:
        return distinct[0]
    result = np.result_type(*(np.float16 if dtype.name == "bfloat16" else dtype for dtype in distinct))
    halves = [dtype for dtype in distinct if stored(dtype).is_narrow_float]
    return result if result != np.float16 else halves[0] if len(halves) == 1 else np.dtype(np.float32)


def as_array(value: Any) -> np.ndarray:
    """An input as an array in native byte order, without a copy where none is needed."""
    if type(value) is not np.ndarray:
        if type(value).__module__.startswith("numpy.ma") or (
            hasattr(value, "mask") and isinstance(value, np.ndarray)
        ):
            raise TypeError("actc does not take masked arrays; pass the data and the mask, and use np.where")
        value = (
            np.from_dlpack(value)
            if hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
            else np.asarray(value)
        )
    stored(value.dtype)
    return value if value.dtype.isnative else value.astype(value.dtype.newbyteorder("="))


def contiguous(array: np.ndarray) -> np.ndarray:
    return array if array.flags.c_contiguous and array.flags.aligned else array.copy(order="C")
