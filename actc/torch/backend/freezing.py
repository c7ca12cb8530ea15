"""Keeps a parameter's packed copies for as long as it does not change."""

from __future__ import annotations

import weakref
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook

from actc.frontend.tracing.layouts import is_worth_keeping
from actc.runtime.frozen import frozen_view
from actc.torch.tensors import as_array


class _Frozen(NamedTuple):
    """A parameter as the array that holds its packed copies, and what it was when that was made."""

    array: np.ndarray
    state: object
    samples: np.ndarray
    sampled: bytes


_frozen: dict[int, _Frozen] = {}
"""By the identity of the parameter, for as long as that lives."""
_SAMPLES_A_SIDE = 3


def _after_step(optimiser: torch.optim.Optimizer, *call: Any) -> None:
    if torch.compiler.is_compiling():  # A compiled step counts its writes.
        return
    for parameter in (each for group in optimiser.param_groups for each in group["params"]):
        if known := _frozen.get(id(parameter)):
            _frozen[id(parameter)] = known._replace(state=None)


@cache
def _watch_optimisers() -> None:
    """A fused optimiser's step does not count as a write, and may change only a few rows."""
    register_optimizer_step_post_hook(_after_step)


def _samples(array: np.ndarray) -> np.ndarray:
    """A view of a few elements along the two longest axes, or of none if nothing is packed from the array."""
    if not is_worth_keeping(array):
        return np.empty(0)
    longest = np.argsort(array.shape)[-2:]
    steps = (size // _SAMPLES_A_SIDE + 1 if at in longest else size for at, size in enumerate(array.shape))
    return array[tuple(slice(None, None, step) for step in steps)]


def frozen_array(parameter: torch.Tensor, order: list[int] | None) -> np.ndarray:
    """With its axes in `order`. Some writes leave the version alone, so a few elements are compared too."""
    state = parameter.data_ptr(), parameter.shape, order, parameter.is_inference() or parameter._version
    known = _frozen.get(id(parameter))
    if known is None:
        _watch_optimisers()
        weakref.finalize(parameter, _frozen.pop, id(parameter), None).atexit = False
    if known is None or known.state != state or known.samples.tobytes() != known.sampled:
        array = frozen_view(as_array(parameter if order is None else parameter.permute(order)))
        samples = _samples(array)
        known = _frozen[id(parameter)] = _Frozen(array, state, samples, samples.tobytes())
    return known.array
