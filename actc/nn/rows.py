"""Softmax, norms and cross-entropy, as NumPy programs for the compiler."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from actc.frontend.kernel import jit
from actc.frontend.numpy.indexing import checked
from actc.frontend.tracing.operands import floating, lift
from actc.frontend.tracing.trace import located
from actc.frontend.transforms import stop_gradient


def _as_floats(x: Any) -> Any:
    x = lift(x)
    return x.astype(floating(x.dtype), copy=False)


def _shifted(x: Any, axis: Any) -> tuple[Any, Any, Any]:
    """`(m, x - m, sum(exp(x - m)))` for the maximum m, or for 0 where that is not finite."""
    x = _as_floats(x)
    top = stop_gradient(np.max(x, axis, keepdims=True, initial=-math.inf))
    top = np.where(np.isfinite(top), top, 0)
    return top, x - top, np.sum(np.exp(x - top), axis, keepdims=True)


@jit(stabilize=False)
def softmax(x: Any, axis: Any = -1) -> Any:
    """exp(x), scaled to sum to 1 along the axis. A row that is all -inf gives zeros."""
    _, shifted, total = _shifted(x, axis)
    return np.exp(shifted) * (1 / np.where(total == 0, 1, total))


@jit(stabilize=False)
def log_softmax(x: Any, axis: Any = -1) -> Any:
    """log(softmax(x))."""
    _, shifted, total = _shifted(x, axis)
    return shifted - np.log(np.where(total == 0, 1, total))


@jit(stabilize=False)
def logsumexp(x: Any, axis: Any = -1, keepdims: bool = False) -> Any:
    """log(sum(exp(x))) along the axis."""
    top, _, total = _shifted(x, axis)
    return np.log(total) + top if keepdims else np.squeeze(np.log(total) + top, axis)


@jit(stabilize=False)
def cross_entropy(logits: Any, labels: Any) -> Any:
    """The mean of -log_softmax(logits) at each row's label. Classes are along the last axis."""
    logits, labels = _as_floats(logits), lift(labels)
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            located(
                f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, not {labels.shape}"
            )
        )
    top, _, total = _shifted(logits, -1)
    # A negative label is an error, not a count from the end.
    checked(labels, logits.dims[-1], logits.ndim - 1, wraps=False)
    return np.mean(np.log(total) - (np.take_along_axis(logits, labels[..., None], -1) - top))


def _rescaled(x: Any, eps: Any) -> tuple[Any, Any]:
    """x and eps, scaled by a power of two for each row so that squares stay in range."""
    x = _as_floats(x)
    limit, factor, least = (
        (2.0**400, 2.0**600, 2.0**-1000) if x.dtype == np.float64 else (2.0**36, 2.0**90, 2.0**-120)
    )
    size = np.maximum(
        stop_gradient(np.max(abs(x), -1, keepdims=True, initial=0)), np.sqrt(stop_gradient(eps))
    )
    scale = np.where(size > limit, 1 / factor, np.where(size < 1 / limit, factor, 1.0))
    return x * scale, eps * scale * scale + np.where(eps > 0, least, 0.0)


def _normalized(x: Any, eps: Any, weight: Any) -> Any:
    y = x * (1 / np.sqrt(np.mean(x * x, -1, keepdims=True) + eps))
    return y if weight is None else y * weight


@jit(stabilize=False)
def rms_norm(x: Any, weight: Any = None, eps: Any = 1e-6) -> Any:
    """x over its root mean square along the last axis, times `weight`."""
    return _normalized(*_rescaled(x, eps), weight)


@jit(stabilize=False)
def layer_norm(x: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    """x with mean 0 and variance 1 along the last axis, times `weight`, plus `bias`."""
    x, eps = _rescaled(x, eps)
    # The second mean removes the rounding error of the first, which matters far from zero.
    x = x - stop_gradient(np.mean(x, -1, keepdims=True))
    y = _normalized(x - np.mean(x, -1, keepdims=True), eps, weight)
    return y if bias is None else y + bias
