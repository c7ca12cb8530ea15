"""What an exported header tells its reader, and how a wrong use fails."""

import ctypes
import shutil
import subprocess

import numpy as np
import pytest

import actc


def test_the_header_has_the_sizes_that_are_valid(tmp_path):
    kernel = actc.jit(lambda x, z: (np.sort(x[:256] + x[-100:].sum()), z * 2))
    specs = actc.Spec(("int",), "float16"), actc.Spec((3,), "complex64")
    kernel.lower(*specs, target="scalar").export(tmp_path, "window")
    header = (tmp_path / "window.h").read_text()
    assert "x: float16[arg_int_], as its bits" in header and "z: complex64[3], as pairs" in header
    assert "Returns -1 unless arg_int_ >= 256." in header and "heap" not in header

    subprocess.run("cc -shared -fPIC window.c -lm -o window.so".split(), cwd=tmp_path, check=True)
    size = ctypes.CDLL(tmp_path / "window.so").window_workspace_size
    size.argtypes, size.restype = [ctypes.c_int64], ctypes.c_size_t
    assert size(-1000) == size(255) == 0 < size(256)


@pytest.mark.skipif(not shutil.which("clang"), reason="needs clang")
def test_a_tape_is_told_of_and_its_helpers_raise_no_warning(tmp_path):
    def walk(x):
        while x < 100:
            x = x * x + 1
        return x

    actc.grad(walk).lower(np.float32(1), target="scalar").export(tmp_path, "walk")
    header = (tmp_path / "walk.h").read_text()
    assert "uses the heap" in header and "Returns -1" not in header
    subprocess.run(
        "clang -Wall -Wextra -Wpedantic -Werror -fsyntax-only walk.c".split(), cwd=tmp_path, check=True
    )


@pytest.mark.skipif(not shutil.which("aarch64-linux-gnu-gcc"), reason="needs a compiler for Arm")
def test_a_compiler_for_another_cpu_says_to_export_again(tmp_path):
    actc.nn.relu.lower(np.ones(3), target="avx2").export(tmp_path, "rectify")
    assert "The CPU must have avx2" in (tmp_path / "rectify.h").read_text()
    done = subprocess.run(
        ["aarch64-linux-gnu-gcc", "-c", "rectify.c"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode and "export it again" in done.stderr


def test_a_name_that_would_hide_a_system_header_is_warned_of(tmp_path):
    with pytest.warns(UserWarning, match="<features.h>") as told:
        actc.nn.relu.lower(np.ones(3)).export(tmp_path, "features")
    assert told[0].filename == __file__


def test_the_commands_own_script_is_not_given_as_the_users_line(tmp_path, python):
    (tmp_path / "model.py").write_text("def positive(x): return x[x > 0]")
    said = python(
        "from actc.tools.cli import main; main('export model.py:positive --arg f32[n]'.split())"
    ).stderr
    assert "depends on the data" in said and "<string>" not in said
