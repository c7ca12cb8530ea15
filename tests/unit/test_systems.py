"""What can be checked of macOS and Windows from Linux."""

import sys
from pathlib import Path

import numpy as np
import pytest

import actc
from actc import system
from actc.lowering.parts import Parts
from actc.lowering.targets import find_target
from actc.runtime import shim
from actc.runtime.compiler import Compiler
from actc.runtime.linking import Linker
from actc.runtime.reporting import Progress

MACH_O_FOR_ARM = bytes.fromhex("cffaedfe0c000001")


@pytest.fixture
def for_macos(monkeypatch):
    """A workshop with the flags that a Mac would use."""
    pytest.importorskip("ziglang")
    monkeypatch.setattr(system, "_is_macos", lambda: True)
    monkeypatch.setenv("ACTC_MACHINE", "dots=0")
    monkeypatch.setattr(system, "cache_sizes", dict)
    monkeypatch.setattr(system, "cpu_has", lambda _: False)
    zig = (sys.executable, "-m", "ziglang", "cc", "-target", "aarch64-macos", "-g0")
    return Compiler(zig).workshop


def test_the_runtime_builds_for_macos(for_macos):
    import jax.ffi

    with for_macos(["-O1", "-pthread", "-Werror", "-I", jax.ffi.include_dir()]) as workshop:
        assert workshop.library(shim._source()).startswith(MACH_O_FOR_ARM)
        handler = Path(actc.__file__).parent / "jax" / "handler.c"
        assert workshop.library(handler.read_text()).startswith(MACH_O_FOR_ARM)


def test_kernels_build_and_link_for_macos(for_macos):
    def function(x, w, half):
        while x.sum() < 9:
            x = x + np.sort(actc.nn.gelu(x @ w)) * half
        return np.linalg.eigh(x.T @ x)[0]

    specs = actc.Spec(("n", 9), "f"), actc.Spec((9, 9), "f"), actc.Spec(9, "e")
    neon = find_target("neon")
    planned = actc.jit(function).lower(*specs, target="neon")._program.lower(neon, "plan-memory")
    with for_macos([]) as workshop:
        keys = lambda part: actc.runtime.cache.key_for(part, "macOS")
        built = Linker(workshop, Parts(planned, neon, is_timed=True), keys, Progress("")).build()
    assert built.startswith(MACH_O_FOR_ARM) and b"_actc_run\0" in built
    assert actc.runtime.lapack._POINTER.search(built)


def test_a_macs_caches_are_one_quick_cores(monkeypatch):
    settings = {"l1dcachesize": 128 << 10, "l2cachesize": 12 << 20, "cpusperl2": 4}
    answers = {f"hw.perflevel0.{name}": value.to_bytes(8, sys.byteorder) for name, value in settings.items()}
    monkeypatch.setattr(system, "_is_macos", lambda: True)
    monkeypatch.setattr(system, "_sysctl", lambda name: answers.get(name, b""))
    assert system.cache_sizes.__wrapped__() == {"l1": 128 << 10, "l2": 3 << 20}
    assert not system.cpu_has.__wrapped__("asimddp")


def test_windows_imports_and_then_points_to_wsl(python):
    script = """
import os, sys, numpy, xdsl.dialects.builtin, concurrent.futures.thread, logging, random
del os.register_at_fork, os.geteuid, os.sched_getaffinity
import actc
sys.platform = "win32"
try:
    actc.nn.relu(numpy.ones(3))
except actc.CompileError as error:
    print(error)
"""
    done = python(f"import subprocess, sys; subprocess.run([sys.executable, '-c', {script!r}], check=True)")
    assert "Windows" in done.stdout and "WSL" in done.stdout
