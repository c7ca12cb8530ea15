"""Attention, as the plain formula. The compiler makes that one kernel, whoever writes it."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from actc.frontend.kernel import jit
from actc.frontend.numpy.creation import tri
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import located
from actc.nn.rows import softmax, type_for_sums


def _by_shared_heads(x: Any, shared: Any) -> Any:
    """`x @ shared`, where each head of `shared` serves several neighbouring heads of x."""
    if (
        min(x.ndim, shared.ndim) < 3
        or 1 in (x.shape[-3], shared.shape[-3])
        or x.shape[-3] == shared.shape[-3]
    ):
        return x @ shared
    (*batch, heads, rows, width), fewer = x.shape, shared.shape[-3]
    if fewer == 0 or heads % fewer != 0:
        raise ValueError(located(f"{heads} query heads cannot share {fewer} heads of keys or values evenly"))
    y = x.reshape(*batch, fewer, heads // fewer * rows, width) @ shared
    return y.reshape(*y.shape[:-3], heads, rows, y.shape[-1])


@jit
def attention(q: Any, k: Any, v: Any, mask: Any = None, causal: Any = False, scale: Any = None) -> Any:
    """softmax(q @ k.T * scale) @ v, over the last two axes. The heads come before those.

    A mask of booleans is true where a key counts, and one of floats is added to the scores."""
    q, k, v = (x.astype(type_for_sums(x.dtype), copy=False) for x in map(lift, (q, k, v)))
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        shapes = f"{q.shape}, {k.shape} and {v.shape}"
        raise ValueError(located(f"queries, keys and values of the shapes {shapes} do not fit"))
    if scale is None:
        scale = 1 / math.sqrt(operator.index(q.shape[-1]) or 1)
    scores = _by_shared_heads(q, k.swapaxes(-1, -2)) * scale
    dtype = dtypes.promote(scores.dtype, v.dtype)
    if mask is not None:
        mask = lift(mask)
        if mask.dtype != bool and not dtypes.is_float(mask.dtype):
            raise TypeError(located(f"a mask must be of booleans or floats, not {mask.dtype}"))
        if mask.dtype == bool:
            scores = np.where(mask, scores, -math.inf)
        else:  # Scores of 16 bits are computed in 32, so the mask keeps as many.
            scores = scores + mask.astype(dtypes.computed(scores.dtype).dtype)
    if causal:
        scores = np.where(tri(*scores.shape[-2:], dtype=np.dtype(bool)), scores, -math.inf)
    if mask is not None or k.shape[-2] == 0:  # A query with no keys gives zeros.
        return _by_shared_heads(softmax(scores), v).astype(dtype, copy=False)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return _by_shared_heads(weights / weights.sum(-1, keepdims=True), v)
