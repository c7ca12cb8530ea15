"""Convolutions in NCHW, as sums of products over windows."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from actc.dialects.symbolic import product
from actc.frontend.elementwise import Elementwise
from actc.frontend.kernel import Kernel, jit
from actc.frontend.numpy.creation import full
from actc.frontend.tracing.operands import lift
from actc.frontend.tracing.trace import current, located
from actc.frontend.transforms import custom_vjp, vjp
from actc.nn.rows import type_for_sums
from actc.nn.windows import MOST_DEPTHWISE_TAPS, Windows, as_integers, as_pair
from actc.primitives import arrays
from actc.primitives.arithmetic import scale


def _windows(size: Any, stride: Any, padding: Any, dilation: Any) -> Windows:
    plain = Windows(
        as_pair(size, "the window", 1),
        as_pair(stride, "stride", 1),
        dilation=as_pair(dilation, "dilation", 1),
    )
    if not isinstance(padding, str):
        before = after = as_pair(padding, "padding", 0)
    elif padding == "valid" or (padding == "same" and plain.stride == (1, 1)):
        rows, columns = plain.reach if padding == "same" else (0, 0)
        before, after = (rows // 2, columns // 2), (rows - rows // 2, columns - columns // 2)
    else:
        raise ValueError(
            located(f"padding must be integers, 'valid', or 'same' with a stride of 1, not {padding!r}")
        )
    return Windows(plain.size, plain.stride, before, after, plain.dilation)


def _is_depthwise(w: Any, windows: Windows) -> bool:
    """Whether each of several groups has one channel, so that there is no product of matrices in it."""
    return w.shape[0] > 1 and w.shape[2] == 1 and windows.size[0] * windows.size[1] <= MOST_DEPTHWISE_TAPS


def _correlate(x: Any, w: Any, windows: Windows) -> Any:
    """x has the axes (batch, group, channel, row, column), and w (group, filter, channel, row, column)."""
    if _is_depthwise(w, windows):
        view: Any = windows.of(x)
        taps = (view[..., i, j] * w[:, :, 0, i, j, None, None] for i, j in np.ndindex(windows.size))
        return reduce(operator.add, taps)
    if windows.suit_a_line(x):
        return windows.from_line(np.einsum("gfcij,ngcijp->ngfp", w, windows.in_line(x)), x)
    return np.einsum("ngchwij,gfcij->ngfhw", windows.of(x), w)


def _input_cotangent(x: Any, w: Any, dy: Any, windows: Windows) -> Any:
    """If it is not much larger than dy, it is a convolution too. Otherwise each tap adds a whole line to its phase."""
    before, after = (
        (windows.reach[0] - side[0], windows.reach[1] - side[1]) for side in (windows.before, windows.after)
    )
    is_similar = current().favours(3 * product(dy.dims[-2:]) - 2 * product(x.dims[-2:]))
    if windows.stride == (1, 1) and min(*before, *after) >= 0 and is_similar:
        return _correlate(dy, w.swapaxes(1, 2)[..., ::-1, ::-1], replace(windows, before=before, after=after))
    return vjp(windows.in_line, x)[1](np.einsum("gfcij,ngfp->ngcijp", w, windows.to_line(dy, x)))[0]


def _weight_cotangent(x: Any, w: Any, dy: Any, windows: Windows) -> Any:
    if not _is_depthwise(w, windows):
        return np.einsum("ngchwij,ngfhw->gfcij", windows.of(x), dy)
    # Along whole lines, so that the lanes are added up once for each image, and not for each row.
    factors: Any = np.broadcast_arrays(windows.in_line(x), windows.to_line(dy, x)[:, :, :, None, None])
    return dy.like(arrays.reduce(scale(factors[0].term, factors[1].term), "add", (0, 5)))[:, :, None]


def _reverse(windows: Windows, saved: tuple[Any, Any], dy: Any) -> tuple[Any, Any]:
    return _input_cotangent(*saved, dy, windows), _weight_cotangent(*saved, dy, windows)


_with_own_reverse = custom_vjp(_correlate, nondiff_argnums=(2,))
"""The chain rule would scatter windows a few taps at a time, and multiply by the zeros between rows."""
_with_own_reverse.defvjp(lambda x, w, windows: (_correlate(x, w, windows), (x, w)), _reverse)


def _convolve(x: Any, w: Any, windows: Windows, groups: int) -> Any:
    (batch, _, *plane), (filters, channels, *size) = x.shape, w.shape
    dtype = np.result_type(x.dtype, w.dtype)
    x = x.astype(dtype, copy=False).reshape(batch, groups, channels, *plane)
    w = w.astype(dtype, copy=False).reshape(groups, filters // groups, channels, *size)
    reverses_in_lines = _is_depthwise(w, windows) or windows.suit_a_line(x)
    y = (_with_own_reverse if reverses_in_lines else _correlate)(x, w, windows)
    return y.reshape(batch, filters, *y.shape[3:])


def _check_fit(x: Any, w: Any, rank: int, groups: int, is_transposed: bool = False) -> None:
    fits = x.ndim == rank and w.ndim == rank and groups >= 1 and w.shape[0] % groups == 0
    if not fits or x.shape[1] != (w.shape[0] if is_transposed else w.shape[1] * groups):
        raise ValueError(
            located(
                f"an input of shape {x.shape} and weights of shape {w.shape} do not fit, in {groups} groups"
            )
        )


def _biased(y: Any, bias: Any) -> Any:
    if bias is not None and lift(bias).size != y.shape[1]:
        raise ValueError(located(f"a bias of shape {lift(bias).shape} does not fit {y.shape[1]} filters"))
    return y if bias is None else y + lift(bias).reshape(y.shape[1], 1, 1)


@jit
def conv2d(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
    activation: Callable[[Any], Any] | None = None,
) -> Any:
    """Cross-correlate x with w, of shape (filters, channels / groups, height, width)."""
    x, w, groups = lift(x), lift(w), operator.index(groups)
    if x.ndim == 3:
        return conv2d(x[None], w, bias, stride, padding, dilation, groups, activation)[0]
    _check_fit(x, w, 4, groups)
    if activation is not None and not callable(activation):
        raise TypeError(located(f"activation must be a function, such as actc.nn.relu, not {activation!r}"))
    y = _biased(_convolve(x, w, _windows(w.shape[2:], stride, padding, dilation), groups), bias)
    if activation is None:
        return y
    return (activation if isinstance(activation, Kernel) else Elementwise(activation))(y)


@jit
def conv1d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    """Cross-correlate x with a weight of shape (filters, channels / groups, width)."""
    x, weight, groups = lift(x), lift(weight), operator.index(groups)
    if x.ndim == 2:
        return conv1d(x[None], weight, bias, stride, padding, dilation, groups)[0]
    _check_fit(x, weight, 3, groups)

    def for_width(value: Any, name: str, least: int) -> Any:
        return value if isinstance(value, str) else (least, *as_integers(value, name, least, 1))

    options = (
        for_width(stride, "stride", 1),
        for_width(padding, "padding", 0),
        for_width(dilation, "dilation", 1),
    )
    return conv2d(x[:, :, None], weight[:, :, None], bias, *options, groups)[:, :, 0]


@jit
def conv_transpose2d(
    x: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    output_padding: Any = 0,
    groups: Any = 1,
    dilation: Any = 1,
) -> Any:
    """The transpose of `conv2d`, with a weight of shape (channels, filters / groups, height, width)."""
    x, weight, groups = lift(x), lift(weight), operator.index(groups)
    if x.ndim == 3:
        return conv_transpose2d(x[None], weight, bias, stride, padding, output_padding, groups, dilation)[0]
    _check_fit(x, weight, 4, groups, is_transposed=True)
    windows = _windows(weight.shape[2:], stride, as_pair(padding, "padding", 0), dilation)
    extra = as_pair(output_padding, "output_padding", 0)
    if any(extra[at] >= max(windows.stride[at], windows.dilation[at]) for at in (0, 1)):
        raise ValueError(located(f"output_padding must be below the stride or the dilation, not {extra}"))
    batch, _, height, width = x.shape
    plane = [
        (size - 1) * windows.stride[at] + windows.reach[at] + 1 + extra[at] - 2 * windows.before[at]
        for at, size in enumerate((height, width))
    ]
    if plane[0] < 1 or plane[1] < 1:
        raise ValueError(
            located(f"a padding of {windows.before} leaves no output from an input of {x.shape}")
        )
    dtype = type_for_sums(np.result_type(x.dtype, weight.dtype))
    image = full((batch, weight.shape[1] * groups, *plane), 0, dtype)
    pullback = vjp(
        lambda y: _convolve(y, weight.astype(dtype), windows, groups)[..., :height, :width], image
    )[1]
    return _biased(pullback(x.astype(dtype))[0], bias)
