"""What an exported header tells its reader, and how a wrong use fails."""

import ctypes
import shutil
import subprocess
import sys

import numpy as np
import pytest
from scipy import special

import actc
from actc.tools.cli import find_function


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


def exported(lowered, folder):
    """A function of arrays and sizes, which gives the status."""
    lowered.export(folder, "subject")
    subprocess.run("cc -shared -fPIC subject.c -lm -o subject.so".split(), cwd=folder, check=True)
    function, workspace = ctypes.CDLL(folder / "subject.so").subject, np.empty(1 << 16, np.uint8)
    return lambda *args: function(
        *(ctypes.c_int64(x) if type(x) is int else x.ctypes for x in (*args, workspace))
    )


def test_a_number_that_the_trace_needed_is_checked(tmp_path):
    x, result = np.arange(6.0).reshape(2, 3), np.zeros((2, 3))
    kernel = actc.jit(lambda mode, x, axis, rate: np.cumsum(x, axis) * rate)
    run = exported(kernel.lower("plain", x, 1, 2.0, target="scalar"), tmp_path)
    assert "axis: int64[], which must be 1" in (tmp_path / "subject.h").read_text()
    assert run(x, np.array(0), np.array(2.0), result) == -1
    assert run(x, np.array(1), np.array(3.0), result) == 0
    assert np.array_equal(result, np.cumsum(x, 1) * 3)


def test_a_median_takes_odd_and_even_lengths(tmp_path, rng):
    run = exported(actc.jit(np.median).lower(actc.Spec(("n",), "f8"), target="scalar"), tmp_path)
    for length in (3, 4, 9):
        x, result = rng.random(length), np.zeros(())
        assert run(x, result, length) == 0 and result == np.median(x)


def test_a_header_stands_beside_the_standard_ones(tmp_path):
    def function(complex, thread_local, not_eq):
        return complex + thread_local + not_eq

    lowered = actc.jit(function).lower(*np.ones((3, 2)), target="scalar")
    lowered.export(tmp_path, "subject")
    (tmp_path / "main.c").write_text('#include <complex.h>\n#include <iso646.h>\n#include "subject.h"\n')
    subprocess.run("cc -fsyntax-only main.c".split(), cwd=tmp_path, check=True)
    with pytest.warns(UserWarning, match=r"C\+\+ has its own std"):
        lowered.export(tmp_path, "std")


def test_a_dotted_name_means_its_own_module(monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    assert find_function("np.linalg.trace") is np.linalg.trace
    assert find_function("scipy.special.erf") is special.erf
    assert find_function("nn.gelu") is find_function("actc.nn.gelu") is find_function("gelu") is actc.nn.gelu
    with pytest.raises(ValueError, match="'absent.softmax' is not a function"):
        find_function("absent.softmax")


def test_numpys_print_options_do_not_reach_the_c():
    kernel = lambda: actc.jit(lambda x: np.exp(x) / 3).lower(np.ones(3, "f"))
    with np.printoptions(legacy="1.13", precision=2):
        source = kernel().c_source
    assert "12583166.0f" in source and source == kernel().c_source


def test_a_number_that_only_chose_a_branch_may_change_within_it(tmp_path):
    x, result = np.ones(3), np.zeros(3)
    run = exported(actc.jit(lambda x, n: x * 2**n).lower(x, 1, target="scalar"), tmp_path)
    assert run(x, np.array(3), result) == 0 and result.tolist() == [8, 8, 8]
    assert run(x, np.array(-1), result) > 0
    assert "as it was when traced" in (tmp_path / "subject.h").read_text()
