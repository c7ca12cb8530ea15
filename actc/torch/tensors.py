"""Tensors as NumPy's arrays, and back, in the same memory."""

from __future__ import annotations

from functools import cache

import numpy as np
import torch

from actc.frontend.tracing import dtypes

Tensor = torch.Tensor


@cache
def numpy_dtype(dtype: torch.dtype) -> np.dtype:
    return dtypes.as_dtype(str(dtype).removeprefix("torch."))


def as_array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype is torch.bfloat16:
        bits = tensor.detach().resolve_neg().view(torch.int16).numpy(force=True)
        array = bits.view(numpy_dtype(tensor.dtype))
    else:
        try:
            array = tensor.numpy()
        except (RuntimeError, TypeError):  # It needs to be detached, or resolved. That takes twice as long.
            array = tensor.numpy(force=True)
    # A kernel may write to an argument with no axes, which autograd would not know of.
    return array if array.ndim else array.copy()


def as_tensor(array: np.ndarray) -> Tensor:
    if array.dtype.kind == "V":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
