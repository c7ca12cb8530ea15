"""How many threads kernels may use."""

from __future__ import annotations

import ctypes
import math
import operator
import os

from actc import system
from actc.runtime import quota

MOST = 256


class _Settings(ctypes.Structure):
    """Read by the call shim. `count` is zero until the default has been found, and `host` is
    PyTorch's number of threads while a kernel runs as its operator."""

    _fields_ = (("count", ctypes.c_int64), ("host", ctypes.c_int64))


settings = _Settings()


def _default() -> int:
    if text := os.environ.get("ACTC_NUM_THREADS", "").strip():
        if not text.isdigit() or int(text) < 1:
            raise ValueError(f"ACTC_NUM_THREADS must be a positive integer, not {text!r}")
        return int(text)
    text = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if text.isdigit() and int(text) > 0:
        return int(text)
    return math.ceil(min(system.usable_cores(), quota.allowed_cores()))


def set_num_threads(n: int) -> None:
    """Let kernels use up to `n` threads. No result depends on it."""
    if operator.index(n) < 1:
        raise ValueError(f"the number of threads must be at least 1, not {n}")
    settings.count = min(n, MOST)


def get_num_threads() -> int:
    """The most threads that a kernel uses: by default, the cores that the process may use."""
    if not settings.count:
        set_num_threads(_default())
    return settings.count
