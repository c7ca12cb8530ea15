"""Random numbers. A call of a kernel takes one seed from PyTorch's generator."""

from __future__ import annotations

from typing import Any

import numpy as np

from actc.frontend.numpy.checks import require
from actc.frontend.numpy.table import numpy
from actc.torch.backend.aten.table import Lacking, Out, Table, wide

rules = Table()


def _source(out: Out, generator: Any = None) -> Any:
    if generator is not None:
        raise Lacking("with a generator of its own")
    return out.seed


def _uniform(out: Out, generator: Any = None) -> Any:
    if out.dtype.kind == "c":
        raise Lacking("of complex numbers")
    return _source(out, generator).random(out.shape, np.float64 if out.dtype == np.float64 else np.float32)


@rules("native_dropout")
def dropout(out: Out, x: Any, rate: Any, is_training: bool | None) -> Any:
    if is_training is False:
        return x, np.ones_like(x, bool)
    is_kept = out.seed.random(out.shape, np.float32) >= rate
    return out.widened(x) * is_kept * (0.0 if rate == 1 else 1 / (1 - rate)), is_kept


@rules("rand.default rand_like.default")
def rand(out: Out, _: Any, generator: Any = None) -> Any:
    drawn, bits = _uniform(out, generator), {"float16": 11, "bfloat16": 8}.get(out.dtype.name)
    # Rounding to a narrow type must not reach 1.
    return np.floor(drawn * 2**bits) / 2**bits if bits else drawn


@rules("uniform")
def uniform(out: Out, x: Any, low: Any, high: Any, generator: Any) -> Any:
    return low + (high - low) * rand(out, x, generator)


@rules("exponential")
def exponential(out: Out, x: Any, rate: Any, generator: Any) -> Any:
    return -np.log(_uniform(out, generator)) / rate


@rules("randn.default randn_like.default")
def randn(out: Out, _: Any) -> Any:
    return out.seed.standard_normal(out.shape, wide(out.dtype))


@rules("normal.Tensor_Tensor normal.Tensor_float normal.float_Tensor")
def normal(out: Out, mean: Any, deviation: Any, generator: Any) -> Any:
    require(numpy.asarray(deviation) >= 0, "normal's standard deviation must not be negative", RuntimeError)
    return mean + deviation * _source(out, generator).standard_normal(out.shape, wide(out.dtype))


@rules("normal_functional")
def normal_like(out: Out, x: Any, *options: Any) -> Any:
    return normal(out, *options)


@rules("normal.float_float")
def normal_of_size(out: Out, mean: Any, deviation: Any, size: Any, generator: Any) -> Any:
    return normal(out, mean, deviation, generator)


@rules("bernoulli.p bernoulli.Tensor")
def bernoulli(out: Out, x: Any, chance: Any, generator: Any) -> Any:
    require((chance >= 0) & (chance <= 1), "bernoulli's probabilities must be from 0 to 1", RuntimeError)
    return _uniform(out, generator) < chance


@rules("randint.default")
def integers_below(out: Out, high: Any, size: Any) -> Any:
    return out.seed.integers(0, high, out.shape)


@rules("randint_like.default")
def integers_like(out: Out, x: Any, high: Any) -> Any:
    return out.seed.integers(0, high, out.shape)


@rules("randint.low")
def integers_between(out: Out, low: Any, high: Any, size: Any) -> Any:
    return out.seed.integers(low, high, out.shape)


@rules("randperm.default")
def permutation(out: Out, count: Any) -> Any:
    return out.seed.permutation(count)
