"""Measures the most that the threads together can compute and read. See peaks.c for the loops."""

from __future__ import annotations

import ctypes
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from actc.runtime import library, shim, threads

_CHAINS = 12
"""Independent sums: more than the ports hold at once, and fewer than there are registers."""
_STEPS = 500_000
_UNCACHED_BYTES = 256 << 20
_LEAST_TRIES = 3
_TRYING_SECONDS = 0.2
"""As long as a profile looks for its quickest run."""


class Peaks(NamedTuple):
    """Each is for one second."""

    operations: float
    """In float32. A multiply-add is one, as it is in a kernel's cost."""
    cached_bytes: float
    bytes: float


def _least_time(work: Callable[[int], object], arrays: Sequence[np.ndarray]) -> float:
    """For one thread on each array, which is given by its address."""
    times: list[float] = []
    with ThreadPoolExecutor(len(arrays)) as pool:
        while len(times) < _LEAST_TRIES or sum(times) < _TRYING_SECONDS:
            start = time.perf_counter()
            list(pool.map(work, [array.ctypes.data for array in arrays]))
            times.append(time.perf_counter() - start)
    return min(times)


def measure_peaks(flags: Sequence[str], lanes: int, cache_bytes: int) -> Peaks:
    loops = Path(__file__).with_suffix(".c").read_text(encoding="ascii")
    source = f"#define LANES {lanes}\n#define CHAINS {_CHAINS}\n{loops}"
    code = library.load(source, [*flags, "-ffp-contract=fast"], lambda: source)
    pointer, count = ctypes.c_void_p, ctypes.c_int64
    multiply_add = ctypes.CFUNCTYPE(None, pointer, count)(code.address("actc_multiply_add"))
    read = ctypes.CFUNCTYPE(None, pointer, count, count)(code.address("actc_read"))
    workers = threads.get_num_threads()

    def arrays_of(size: int) -> list[np.ndarray]:
        arrays = [shim.empty((np.dtype(np.float32), (size,))) for _ in range(workers)]
        for array in arrays:
            array[...] = 0.5
        return arrays

    def bandwidth(bytes_for_each: int) -> float:
        size, passes = bytes_for_each // 4, _UNCACHED_BYTES // bytes_for_each
        seconds = _least_time(lambda address: read(address, size, passes), arrays_of(size))
        return workers * bytes_for_each * passes / seconds

    seconds = _least_time(lambda address: multiply_add(address, _STEPS), arrays_of((_CHAINS + 1) * lanes))
    operations = workers * _STEPS * _CHAINS * lanes / seconds
    return Peaks(operations, bandwidth(cache_bytes // 2), bandwidth(_UNCACHED_BYTES // workers))
