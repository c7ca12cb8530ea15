"""All that differs between Linux, macOS and Windows, but for a few lines of the runtime's C."""

from __future__ import annotations

import ctypes
import os
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

from actc.errors import CompileError

_CACHES = Path("/sys/devices/system/cpu/cpu0/cache")


def _is_macos() -> bool:
    return sys.platform == "darwin"


def require_support() -> None:
    if sys.platform == "win32":
        raise CompileError(
            "actc cannot compile on Windows. Run it under WSL, the Windows Subsystem for Linux: "
            "https://learn.microsoft.com/windows/wsl/install"
        )


def at_fork(**handlers: Callable[[], object]) -> None:
    """As `os.register_at_fork`, where there is a `fork`."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def library_flags(is_zig: bool) -> list[str]:
    """For a library that may use Python's functions, and that drops those of its own which it does not need."""
    if _is_macos():
        return ["-Wl,-undefined,dynamic_lookup", "-Wl,-dead_strip"]
    return ["-Wl,--gc-sections", "-nostdlib" if is_zig else "-lm"]  # Zig would first build a C library.


def is_in_c_library(name: str) -> bool:
    if sys.platform == "win32":
        return hasattr(ctypes.CDLL("ucrtbase"), name)
    return hasattr(ctypes.CDLL("libSystem.B.dylib" if _is_macos() else "libm.so.6"), name)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _sysctl(name: str) -> bytes:
    """One of macOS's settings, or nothing if it has none of that name."""
    value, size = ctypes.create_string_buffer(256), ctypes.c_size_t(256)
    read = ctypes.CDLL("libSystem.B.dylib").sysctlbyname
    has_failed = read(name.encode(), value, ctypes.byref(size), None, ctypes.c_size_t(0))
    return b"" if has_failed else value.raw[: size.value]


def _sysctl_number(name: str) -> int:
    return int.from_bytes(_sysctl(name), sys.byteorder)


def _cpu_description() -> str:
    """Linux's, of the first core."""
    with suppress(OSError), Path("/proc/cpuinfo").open(encoding="utf-8") as lines:
        return "".join(iter(lambda: lines.readline().strip("\n") + "\n", "\n"))
    return ""


@cache
def cache_sizes() -> dict[str, int]:
    """The bytes of `l1` for data and of `l2` that one core has, where they are known."""
    if _is_macos():  # Level 0 is the quick cores, of which several share an L2.
        l1 = _sysctl_number("hw.perflevel0.l1dcachesize") or _sysctl_number("hw.l1dcachesize")
        l2 = _sysctl_number("hw.perflevel0.l2cachesize") or _sysctl_number("hw.l2cachesize")
        sizes = {"l1": l1, "l2": l2 // (_sysctl_number("hw.perflevel0.cpusperl2") or 1)}
        return {name: size for name, size in sizes.items() if size}
    sizes: dict[str, int] = {}
    for size_file in _CACHES.glob("index*/size"):
        level, kind = (size_file.with_name(name).read_text().strip() for name in ("level", "type"))
        if level in ("1", "2") and kind != "Instruction":
            sizes[f"l{level}"] = int(size_file.read_text().strip().removesuffix("K")) << 10
    return sizes


@cache
def cpu_has(feature: str) -> bool:
    """`feature` is spelt as in /proc/cpuinfo."""
    if _is_macos():
        return feature == "asimddp" and bool(_sysctl_number("hw.optional.arm.FEAT_DotProd"))
    listed = re.search(r"^(?:flags|Features)\s*:(.*)", _cpu_description(), re.MULTILINE)
    return listed is not None and feature in listed[1].split()


def cpu_name() -> str:
    if _is_macos():
        return _sysctl("machdep.cpu.brand_string").rstrip(b"\0").decode()
    return "".join(re.findall(r"model name\s*: (.*)", _cpu_description()))
