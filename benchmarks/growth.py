"""How time and memory grow at ten times a usual size. Each size has a process, so that no memory is reused."""

import math
import os
import re
import subprocess
import sys
import tempfile
from functools import reduce
from pathlib import Path

import numpy as np

from clock import seconds

import actc
from actc import nn

RNG = np.random.default_rng(0)


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


def gradient_of(function):
    return actc.grad(lambda *args: np.sum(function(*args) ** 2))


def pendulums(x, steps):
    v = np.zeros_like(x)
    for _ in range(steps):
        v = v - 0.01 * np.sin(x)
        x = x + 0.01 * v
    return x


def running_peaks(x):
    peaks, best = [], 0.0
    for value in x:
        best *= 0.9
        if value > best:
            best = value
            peaks.append(value)
    return np.array(peaks)


def solved(a):
    return np.linalg.solve(a + 9 * np.eye(a.shape[-1], dtype="f"), a[..., :1])


def n_log_n(n):
    return 10 * math.log(10 * n) / math.log(n)


CASES = {
    "Layer norm's gradient, rows": (256, 10, 10, lambda n: (gradient_of(nn.layer_norm), normal(n, 1024))),
    "A loop's gradient, steps": (1000, 10, 10, lambda n: (gradient_of(pendulums), normal(256), n)),
    "A list that a loop fills, steps": (10**6, 10, 10, lambda n: (actc.jit(running_peaks), normal(n))),
    "Attention's gradient, length": (
        512, 100, 10, lambda n: (gradient_of(lambda x: nn.attention(x, x, x, causal=True)), normal(1, 4, n, 64)),
    ),
    "A convolution's gradient, images": (
        4, 10, 10, lambda n: (gradient_of(nn.conv2d), normal(n, 64, 28, 28), normal(64, 64, 3, 3)),
    ),
    "A product, side": (300, 1000, 100, lambda n: (actc.jit(np.matmul), *normal(2, n, n))),
    "An FFT, length": (10**5, n_log_n(10**5), 10, lambda n: (actc.jit(np.fft.fft), normal(n))),
    "`unique`, length": (10**5, n_log_n(10**5), 10, lambda n: (actc.jit(np.unique), normal(n))),
    "3 x 3 solves' gradient, matrices": (10**4, 10, 10, lambda n: (gradient_of(solved), normal(n, 3, 3))),
    "A Jacobian, side": (300, 100, 100, lambda n: (actc.jacobian(nn.softmax), normal(n))),
    "Random numbers, count": (10**5, 10, 10, lambda n: (actc.jit(lambda: RNG.standard_normal(n)),)),
}  # fmt: skip
"""A usual size; the factors by which the job's work and memory grow; and a kernel with its arguments."""


def status(name):
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def with_memory(run):
    """The seconds of a call, and the bytes that it adds to the process at its peak."""
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    return seconds(run), status("VmHWM") - before


def measure_call(name, size):
    kernel, *args = CASES[name][-1](size)
    compiled = kernel.lower(*args).compile()
    _, memory = with_memory(lambda: compiled(*args))
    return min(seconds(lambda: compiled(*args)) for _ in range(7)), memory


def measure_compile(size):
    def link(x, k):
        return np.tanh(x * (0.5 + k)) + x / (k + 3) if k % 50 else x - x.mean(-1, keepdims=True)

    def chain(x):
        return reduce(link, range(size // 5), x)  # A `for` would stay a loop of one link.

    nn.relu(normal(3))  # What any first compile costs is not counted.
    return with_memory(lambda: actc.jit(chain)(normal(8, 100)))


COMPILING = "Compiling a chain, operations"


def growth():
    lines = [
        "| At ten times the size | Size | Time | Grows | Megabytes | Grows | The job grows |",
        "|---" * 7 + "|",
    ]
    for name, (size, work, memory, *_) in (CASES | {COMPILING: (500, 10, 10)}).items():
        with tempfile.TemporaryDirectory() as cache:
            commands = ([sys.executable, __file__, name, str(n)] for n in (size, 10 * size))
            printed = (
                subprocess.check_output(each, env=os.environ | {"ACTC_CACHE_DIR": cache}) for each in commands
            )
            (took, used), (took_more, used_more) = (map(float, text.split()) for text in printed)
        lines.append(
            f"| {name} | {size:,} | {took * 1e6:,.0f} | {took_more / took:.1f}× | {used / 1e6:.1f} "
            f"| {used_more / used:.1f}× | {work:.0f}× in time, {memory}× in memory |"
        )
        print(lines[-1], flush=True)
    return ["\n".join(lines)]


WORKLOADS = [growth]

if __name__ == "__main__":
    name, size = sys.argv[1], int(sys.argv[2])
    print(*(measure_compile(size) if name == COMPILING else measure_call(name, size)))
