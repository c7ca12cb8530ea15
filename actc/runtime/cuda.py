"""Compiles CUDA source with NVRTC, and launches its kernels through the driver. Both come from `actc[cuda]`."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from actc.errors import CompileError
from actc.runtime import cache as disk
from actc.runtime.forking import fork_must_wait
from actc.runtime.reporting import log

_OPTIONS = ("--std=c++17", "--fmad=false", "--ftz=false", "--prec-div=true", "--prec-sqrt=true")
_ADVICE = "Install actc with its extra `actc[cuda]`, or `actc[cuda12]` beside a PyTorch for CUDA 12."
_MOST_BLOCKS = 2**31 - 1


def _bindings(name: str) -> Any:
    try:
        with fork_must_wait():
            return importlib.import_module(f"cuda.bindings.{name}")
    except ImportError:
        raise CompileError(f"running on a GPU needs NVIDIA's cuda-bindings. {_ADVICE}") from None


def _call(library: Any, function: str, *arguments: Any) -> Any:
    """Each function gives a status and then its results. This gives the one result, several, or None."""
    status, *results = getattr(library, function)(*arguments)
    if int(status) != 0:
        raise RuntimeError(f"CUDA's {function} failed with {getattr(status, 'name', status)}")
    return results[0] if len(results) == 1 else results or None


def compiled(source: str, architecture: int) -> bytes:
    """Machine code for a compute capability such as 90, from the cache if it is there."""
    nvrtc = _bindings("nvrtc")
    try:
        version = _call(nvrtc, "nvrtcVersion")
    except RuntimeError as error:
        raise CompileError(
            f"NVRTC, which compiles kernels for a GPU, was not found ({error}). {_ADVICE}"
        ) from None
    options = [option.encode() for option in (f"--gpu-architecture=sm_{architecture}", *_OPTIONS)]
    key = disk.key_for(source, repr((version, options)))
    if code := disk.read(key, disk.CUBIN):
        log.info("cache hit for a GPU's kernels, on disk")
        return code
    program = _call(nvrtc, "nvrtcCreateProgram", source.encode(), b"actc.cu", 0, [], [])
    try:
        if int(nvrtc.nvrtcCompileProgram(program, len(options), options)[0]) != 0:
            said = bytearray(_call(nvrtc, "nvrtcGetProgramLogSize", program))
            _call(nvrtc, "nvrtcGetProgramLog", program, said)
            raise CompileError(
                f"NVRTC failed for sm_{architecture}:\n{said[:-1].decode(errors='replace')[:2000]}"
            )
        image = bytearray(_call(nvrtc, "nvrtcGetCUBINSize", program))
        _call(nvrtc, "nvrtcGetCUBIN", program, image)
    finally:
        _call(nvrtc, "nvrtcDestroyProgram", program)
    disk.write_all({(key, disk.CUBIN): bytes(image)})
    return bytes(image)


class Device:
    """Its primary context is the one that PyTorch uses. Modules stay loaded, since a kernel may still be running."""

    def __init__(self, number: int) -> None:
        self._driver = driver = _bindings("driver")
        try:
            _call(driver, "cuInit", 0)
            device = _call(driver, "cuDeviceGet", number)
        except RuntimeError as error:  # A missing library is one too.
            raise CompileError(f"there is no NVIDIA driver, or it has no device {number}: {error}") from None
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (
            _call(driver, "cuDeviceGetAttribute", getattr(driver.CUdevice_attribute, name), device)
            for name in names
        )
        self._architecture, self._context = (
            10 * major + minor,
            _call(driver, "cuDevicePrimaryCtxRetain", device),
        )
        self._modules: dict[str, Any] = {}
        self._functions: dict[tuple[str, str], Any] = {}

    @contextmanager
    def current(self) -> Iterator[None]:
        """Around the calls of the methods below."""
        _call(self._driver, "cuCtxPushCurrent", self._context)
        try:
            yield
        finally:
            _call(self._driver, "cuCtxPopCurrent")

    def _function(self, source: str, symbol: str) -> Any:
        if source not in self._modules:
            self._modules[source] = _call(
                self._driver, "cuModuleLoadData", compiled(source, self._architecture)
            )
        if (source, symbol) not in self._functions:
            found = _call(self._driver, "cuModuleGetFunction", self._modules[source], symbol.encode())
            self._functions[source, symbol] = found
        return self._functions[source, symbol]

    def launch(
        self, source: str, symbol: str, blocks: int, threads: int, arguments: Sequence[int], stream: int
    ) -> None:
        """Each argument is a pointer or a size. The driver copies them before this returns."""
        if blocks > _MOST_BLOCKS:
            raise CompileError(
                f"a kernel would need {blocks} blocks of threads, and CUDA allows {_MOST_BLOCKS}"
            )
        values = np.array(arguments, np.uint64)
        pointers = np.arange(len(values), dtype=np.uint64) * 8 + np.uint64(values.ctypes.data)
        shape = (blocks, 1, 1, threads, 1, 1)
        _call(
            self._driver,
            "cuLaunchKernel",
            self._function(source, symbol),
            *shape,
            0,
            stream,
            pointers.ctypes.data,
            0,
        )

    def read(self, address: int, dtype: Any, stream: int) -> Any:
        """One element, once the stream has done all that it was given."""
        value = np.empty(1, dtype)
        _call(self._driver, "cuMemcpyDtoHAsync", value.ctypes.data, address, value.nbytes, stream)
        _call(self._driver, "cuStreamSynchronize", stream)
        return value.item()


@cache
def device(number: int) -> Device:
    return Device(number)
