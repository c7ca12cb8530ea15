"""Softmax, norms and cross-entropy, as NumPy programs for the compiler."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from actc.frontend.kernel import jit
from actc.frontend.numpy.indexing import checked
from actc.frontend.tracing import dtypes
from actc.frontend.tracing.operands import floating, lift
from actc.frontend.tracing.trace import located
from actc.frontend.transforms import stop_gradient


def _as_floats(x: Any) -> Any:
    x = lift(x)
    return x.astype(floating(x.dtype), copy=False)


def type_for_sums(dtype: np.dtype) -> np.dtype:
    """A layer that sums bytes would overflow the float16 that a ufunc makes of them."""
    return dtype if dtypes.is_inexact(dtype) else np.result_type(dtype, np.float32)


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
def cross_entropy(logits: Any, labels: Any, ignore_index: Any = None) -> Any:
    """The mean of -log_softmax(logits) at each row's label, unless that is `ignore_index`.

    Classes are along the last axis."""
    logits, labels = _as_floats(logits), lift(labels)
    if labels.shape != logits.shape[:-1]:
        raise ValueError(
            located(
                f"logits of shape {logits.shape} need labels of shape {logits.shape[:-1]}, not {labels.shape}"
            )
        )
    top, _, total = _shifted(logits, -1)
    counts: Any = True
    if ignore_index is not None:
        counts, labels = (labels != ignore_index)[..., None], np.where(labels != ignore_index, labels, 0)
    # A negative label is an error, not a count from the end.
    checked(labels, logits.dims[-1], logits.ndim - 1, wraps=False)
    losses = np.log(total) - (np.take_along_axis(logits, labels[..., None], -1) - top)
    return np.mean(losses, where=counts)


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


def _for_channels(values: Any, x: Any, name: str) -> Any:
    values = lift(values)
    if values.shape != x.shape[1:2]:
        raise ValueError(located(f"{name} must have the shape {x.shape[1:2]}, not {values.shape}"))
    return values.reshape(x.shape[1], *[1] * (x.ndim - 2))


def _scaled_by_channel(y: Any, weight: Any, bias: Any) -> Any:
    y = y if weight is None else y * _for_channels(weight, y, "weight")
    return y if bias is None else y + _for_channels(bias, y, "bias")


def _with_channels(x: Any) -> Any:
    if lift(x).ndim < 2:
        raise ValueError(
            located(f"the input must have the shape (batch, channels, ...), not {lift(x).shape}")
        )
    return _as_floats(x)


@jit(stabilize=False)
def group_norm(x: Any, num_groups: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5) -> Any:
    """`layer_norm` of each group of an example's channels, with a weight and a bias for each channel."""
    x, groups = _with_channels(x), operator.index(num_groups)
    if groups < 1 or x.shape[1] % groups != 0:
        raise ValueError(located(f"{x.shape[1]} channels cannot make {groups} equal groups"))
    rows = x.reshape(x.shape[0], groups, x.shape[1] // groups * math.prod(x.shape[2:]))
    return _scaled_by_channel(layer_norm(rows, eps=eps).reshape(x.shape), weight, bias)


@jit(stabilize=False)
def _by_running_statistics(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: Any) -> Any:
    x = _with_channels(x)
    mean, variance = _for_channels(mean, x, "running_mean"), _for_channels(variance, x, "running_var")
    return _scaled_by_channel((x - mean) * (1 / np.sqrt(variance + eps)), weight, bias)


@jit(stabilize=False)
def _by_own_statistics(
    x: Any, running_mean: Any, running_var: Any, weight: Any, bias: Any, momentum: Any, eps: Any
) -> Any:
    """It moves the running statistics towards each channel's mean and unbiased variance."""
    x = _with_channels(x)
    others, count = (0, *range(2, x.ndim)), x.shape[0] * math.prod(x.shape[2:])
    if count < 2:
        raise ValueError(
            located(f"training needs more than one value in each channel, not a shape of {x.shape}")
        )
    rough = stop_gradient(np.mean(x, others, keepdims=True))
    rest = np.mean(x - rough, others, keepdims=True)  # As in `layer_norm`.
    centred = x - rough - rest
    variance = np.mean(centred * centred, others, keepdims=True)
    found = (rough + rest).ravel(), (variance * (count / (count - 1))).ravel()
    if running_mean is not None:
        if not running_mean.shape == running_var.shape == found[0].shape:
            raise ValueError(located(f"running_mean and running_var must have the shape {found[0].shape}"))
        for running, value in zip((running_mean, running_var), stop_gradient(found), strict=True):
            running += momentum * (value - running)
    return _scaled_by_channel(centred * (1 / np.sqrt(variance + eps)), weight, bias)


def batch_norm(
    x: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: Any = False,
    momentum: Any = 0.1,
    eps: Any = 1e-5,
) -> Any:
    """Each channel less its mean, over its deviation.

    In `training` those are the batch's, and the running ones, unless they are None, move towards them."""
    if (running_mean is None) != (running_var is None) or (running_mean is None and not training):
        raise ValueError(located("running_mean and running_var must both be given, or in training neither"))
    if not training:
        return _by_running_statistics(x, running_mean, running_var, weight, bias, eps)
    return _by_own_statistics(x, running_mean, running_var, weight, bias, momentum, eps)
