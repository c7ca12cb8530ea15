"""Refuses the random numbers that are not NumPy's, which would be drawn once while tracing and frozen into the kernel."""

from __future__ import annotations

import ctypes
import inspect
import os
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from actc.frontend.tracing import trees
from actc.frontend.tracing.origins import is_library, module_of
from actc.frontend.tracing.trace import refuse

_MODULES = ("random", "_random", "numpy.random", "secrets", "uuid")
_SAMPLING_METHODS = ("rvs", "random", "sample", "resample", "integers")
_SEED_PARAMETERS = ("rng", "random_state", "seed")


def refuse_draw(*args: Any, **kwargs: Any) -> NoReturn:
    raise refuse(
        "Random numbers drawn here would be frozen into the kernel.",
        "Use a numpy.random.Generator, as from np.random.default_rng(seed), or draw them outside the kernel and pass them as an argument.",
    )


def is_numpys_generator(value: Any) -> bool:
    module = sys.modules.get("numpy.random")  # NumPy imports it only when it is first used.
    return type(value) in (getattr(module, "Generator", None), getattr(module, "RandomState", None))


def is_source(value: Any) -> bool:
    module = module_of(value)
    is_in_module = any(module == name or module.startswith(f"{name}.") for name in _MODULES)
    return (
        (is_in_module and is_library(value)) or value is os.urandom or value is getattr(os, "getrandom", os)
    )


def _tensor_bytes(tensor: Any) -> bytes:
    """Not by `.numpy()`, which PyTorch's tracing modes would take for a step of their own graph."""
    return ctypes.string_at(tensor.data_ptr(), tensor.nbytes)


def global_states() -> dict[str, bytes]:
    """The states of the generators that libraries draw from when they are given none."""
    readers: dict[str, Callable[[Any], Any]] = {
        "random": lambda module: module.getstate(),
        "numpy.random": lambda module: module.get_state(legacy=False),
        "torch.random": lambda module: _tensor_bytes(module.get_rng_state()),
    }
    states: dict[str, bytes] = {}
    for name, read in readers.items():
        with suppress(KeyError, AttributeError):  # It is not imported, or not yet wholly.
            states[name] = pickle.dumps(read(sys.modules[name]))
    return states


def has_drawn(before: dict[str, bytes]) -> bool:
    after = global_states()
    return any(after[name] != state for name, state in before.items())


def generator_state(value: Any) -> bytes | None:
    """The state, if the value is a generator of NumPy's or of Python's."""
    is_generator = is_source(value) and not callable(value) and not inspect.ismodule(value)
    return pickle.dumps(value) if is_generator and type(value).__name__ != "SystemRandom" else None


def _draws_unseeded(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    given, takes_seed = dict(kwargs), False
    with suppress(TypeError, ValueError):
        signature = inspect.signature(function)
        takes_seed = not signature.parameters.keys().isdisjoint(_SEED_PARAMETERS)
        given |= signature.bind(*args, **kwargs).arguments
    is_seeded = any(isinstance(given.get(name), int) for name in _SEED_PARAMETERS)
    is_sampling = inspect.ismethod(function) and function.__name__ in _SAMPLING_METHODS
    return not is_seeded and (takes_seed or is_sampling)


def _numbers(result: Any) -> list[Any]:
    return [x for x in trees.flatten(result)[0] if isinstance(x, int | float) or hasattr(x, "__array__")]


def call_without_draws(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Call code that the tracer cannot follow."""
    before = global_states()
    result = function(*args, **kwargs)
    if _numbers(result) and _draws_unseeded(function, args, kwargs):
        refuse_draw()
    if has_drawn(before):
        if threading.active_count() == 1:
            refuse_draw()
        # Another thread may have drawn, and then a second call gives the same.
        if not all(map(np.array_equal, _numbers(function(*args, **kwargs)), _numbers(result))):
            refuse_draw()
    return result
