"""The profile, the log, the line of progress, lines in C, and tracebacks."""

import inspect
import logging
import os
import pty
import re
import subprocess
import sys
import traceback

import numpy as np
import pytest
from compare import floats, same_bits

import actc


def model(x, w):
    hidden = x @ w
    totals = np.exp(hidden).sum(0)
    return hidden / totals


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    return first + next(at for at, line in enumerate(lines) if text in line)


def test_a_profile_gives_each_kernel_its_lines_and_its_work(rng):
    x, w = floats(rng, 256, 128), floats(rng, 128, 64) / 10
    report = actc.jit(model).profile(x, w)
    product = max(report.rows, key=lambda row: row.operations)
    assert f"{__file__}:{line_of(model, 'x @ w')}" in product.lines
    assert 256 * 128 * 64 <= product.operations < 2 * 256 * 128 * 64
    assert product.bytes >= x.nbytes + w.nbytes
    assert product.temporary_bytes >= 256 * 64 * 4
    last = report.rows[-1]
    assert f"{__file__}:{line_of(model, 'return')}" in last.lines
    assert last.temporary_bytes == 0
    assert all(row.seconds > 0 for row in report.rows)
    assert report.copies == []
    assert product.work.startswith("product 256x128x64")
    assert report.rows[0].work == "packing" and report.rows[0].lines == product.lines[:1]
    source = actc.jit(model).lower(x, w).c_source
    assert re.findall(r"^    actc_(kernel\d+)\(", source, re.MULTILINE) == [row.name for row in report.rows]
    assert all(row.name in str(report) for row in report.rows)
    assert "test_seeing_inside.py:" in str(report)


def test_a_constant_does_not_lend_its_line_to_other_kernels(rng):
    def function(x, y):
        first = x + 1
        second = y + 1
        return first, second

    rows = actc.jit(function).profile(floats(rng, 30), floats(rng, 50)).rows
    assert sorted(len(row.lines) for row in rows) == [1, 1]


def test_fusing_views_moves_no_work_to_another_line(rng):
    def function(table, ids, w):
        rows = table[ids]
        y = rows @ w
        top = y.max(0)
        centred = y - top
        return centred @ w

    arguments = floats(rng, 50, 32), np.arange(12), floats(rng, 32, 32)
    text = actc.jit(function).lower(*arguments).mlir(after="form-stages")

    def lines(pattern):
        return {int(line) for line in re.findall(rf'{pattern}.*"test_seeing_inside.py":(\d+)', text)}

    assert lines("stage.read %table") == {line_of(function, "table[ids]")}
    assert lines("act.subtract") == {line_of(function, "y - top")}
    rows = actc.jit(function).profile(*arguments).rows
    assert [f"{__file__}:{line_of(function, 'y.max')}"] in [row.lines for row in rows]


def test_a_profile_counts_the_calls_in_a_loop(rng):
    def function(w, xs):
        return actc.scan(lambda state, x: (np.tanh(state @ w + x), None), xs[0], xs)[0]

    rows = actc.jit(function).profile(floats(rng, 16, 16), floats(rng, 7, 4, 16)).rows
    assert max(row.calls for row in rows) == 7


def test_a_profile_names_the_arguments_that_are_copied(rng):
    report = actc.jit(model).profile(floats(rng, 64, 256)[:, ::-2], floats(rng, 64, 128).T)
    assert report.copies == ["x"]
    assert str(report).endswith(": x")
    assert actc.nn.relu.profile(floats(rng, 64, 256)[:, ::2]).copies == ["x"]
    nested = [{"w": floats(rng, 9)}, {"w": floats(rng, 18)[::2]}]
    assert actc.jit(lambda p: p[0]["w"] + p[1]["w"]).profile(nested).copies == ["p[1]['w']"]


def test_a_profile_leaves_the_arguments_alone():
    def count(total, x):
        total += x.sum()

    total, x = np.array(1.0), np.ones(5)
    actc.jit(count).profile(total, x)
    assert total == 1


@pytest.mark.parametrize("kernel", [actc.nn.gelu, actc.nn.softmax, actc.grad(lambda x: (x * x).sum())])
def test_every_kind_of_kernel_has_a_profile(kernel, rng):
    x = floats(rng, 20, 50)
    before = kernel(x)
    assert sum(row.bytes for row in kernel.profile(x).rows) >= 2 * x.nbytes
    same_bits(kernel(x), before)


def test_a_profile_is_drawn(rng, tmp_path):
    actc.jit(model).profile(floats(rng, 256, 128), floats(rng, 128, 64) / 10).plot(tmp_path / "roof.svg")
    drawing = (tmp_path / "roof.svg").read_text()
    assert "test_seeing_inside.py:" in drawing and "memory, " in drawing


SCALE = 2.0


def test_the_log_gives_each_trace_its_cause(caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("ACTC_CACHE_DIR", str(tmp_path))

    def scaled(x):
        return x * SCALE + 0.8125

    def messages(kernel, x):
        caplog.clear()
        with caplog.at_level(logging.INFO, "actc"):
            kernel(x)
        return caplog.text

    kernel, x = actc.jit(scaled), np.ones(3, "f")
    first = messages(kernel, x)
    assert "because it is the first call" in first and "compiled scaled in " in first
    assert messages(kernel, x) == ""
    assert "because x was float32[3] and is float64[3]" in messages(kernel, np.ones(3))
    again = messages(actc.jit(scaled), x)
    assert "cache hit for scaled" in again and "compiled" not in again
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert "because a variable that it captures has changed: SCALE" in messages(kernel, x)


def test_moving_a_function_finds_it_in_the_cache(python, tmp_path):
    script = "import logging, moved; logging.basicConfig(level='INFO'); actc.jit(moved.f)(np.ones(3))"
    for blank_lines, expected in ((0, "compiled f in"), (5, "cache hit for f, on disk")):
        (tmp_path / "moved.py").write_text("\n" * blank_lines + "def f(x):\n    return x * 3\n")
        assert expected in python(script, ACTC_CACHE_DIR=tmp_path / "cache").stderr


def test_c_names_lines_by_a_base_name_that_stays_text(rng):
    namespace = {"np": np}
    exec(compile("def f(x):\n    return np.exp(x)", "/secret/a*/#error b.py", "exec"), namespace)
    assert "/* _error_b.py:2 */" in (source := actc.jit(namespace["f"]).lower(floats(rng, 9)).c_source)
    assert "secret" not in source


@pytest.mark.parametrize("on_terminal, delay", [(True, 2.5), (False, 2.5), (True, 0)])
def test_progress_shows_on_a_terminal_when_compiling_is_slow(on_terminal, delay):
    script = f"""
import time, numpy as np, actc
from actc.frontend.calls.boundary import Boundary
from actc.runtime import reporting
reporting._QUIET_SECONDS, quiet = 200, reporting._QUIET_SECONDS
actc.nn.relu(np.ones(3))
trace = Boundary.trace
Boundary.trace = lambda *args: time.sleep({delay}) or trace(*args)
reporting._QUIET_SECONDS = quiet * {1 if delay else 100}  # A busy machine may be slow by itself.
def slow(x): return x + {delay} + {on_terminal:d}.3125
actc.jit(slow)(np.ones(3))
"""
    reader, writer = pty.openpty() if on_terminal else os.pipe()
    subprocess.run([sys.executable, "-c", script], stderr=writer, check=True)
    os.write(writer, b".")
    shown = os.read(reader, 1 << 16).decode()
    os.close(reader), os.close(writer)
    if on_terminal and delay:
        assert "\ractc: compiling slow: tracing" in shown and shown.count("\n") == 1
        assert float(re.search(r"\ractc: compiled slow in (\S+) s", shown)[1]) >= delay
    else:
        assert "slow" not in shown


def helper(x):
    return x @ np.ones(4)


def faulty(x):
    return helper(x) + 1


@pytest.mark.parametrize("transform", [actc.jit, actc.grad, actc.vmap, lambda f: actc.jit(f).lower])
def test_a_traceback_has_the_users_frames(transform, monkeypatch):
    def files():
        with pytest.raises(ValueError) as caught:
            transform(faulty)(np.ones((2, 3)))
        frames = traceback.extract_tb(caught.value.__traceback__)
        assert [frame.name for frame in frames if frame.filename == __file__] == ["files", "faulty", "helper"]
        return {frame.filename for frame in frames}

    monkeypatch.delenv("ACTC_TRACEBACK")
    assert files() == {__file__}
    monkeypatch.setenv("ACTC_TRACEBACK", "full")
    assert len(files()) > 2
