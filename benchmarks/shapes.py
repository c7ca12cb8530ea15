"""Products, layers and everyday programs, at shapes that a seed draws, in float32 and float64.

    python benchmarks/shapes.py GROUP SEED [PATTERN]

Report figures from seeds that you did not tune on.
"""

from race import Table, agree, with_vjp  # isort: skip

import math
import re
import statistics
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

import actc
from actc import nn


@dataclass
class Case:
    """`program` takes `np`, `jnp` or `torch` first. A peer with a better way has a function of its own."""

    name: str
    arrays: list
    program: Callable
    in_torch: Callable | None = None
    in_jax: Callable | None = None
    in_numpy: bool = True


class Draw:
    def __init__(self, seed, dtype):
        self.rng, self.dtype = np.random.default_rng([seed, np.dtype(dtype).itemsize]), dtype

    def size(self, least, most):
        """Evenly spread in its logarithm."""
        return int(math.exp(self.rng.uniform(math.log(least), math.log(most + 1))))

    def floats(self, *shapes):
        return [self.rng.standard_normal(shape).astype(self.dtype) for shape in shapes]

    def integers(self, limit, shape, dtype=np.int64):
        return self.rng.integers(0, limit, shape).astype(dtype)


def product_cases(draw):
    size = draw.size

    def plain(name, m, k, n, batch=()):
        return Case(name, draw.floats((*batch, m, k), (*batch, k, n)), lambda xp, a, b: a @ b)

    side, tiny = size(600, 1500), size(2, 4)
    yield plain("large", side, side, side)
    yield plain("middling", size(100, 500), size(100, 500), size(100, 500))
    yield plain("small", size(16, 80), size(16, 80), size(16, 80))
    yield plain("tall", size(5000, 30000), size(16, 128), size(16, 128))
    yield plain("deep", size(16, 128), size(5000, 30000), size(16, 128))
    yield plain("few columns", size(2000, 10000), size(100, 1000), size(2, 7))
    yield plain("few rows", size(2, 8), size(500, 2000), size(1000, 4000))
    yield plain("some rows", size(12, 64), size(500, 2000), size(1000, 4000))
    yield plain("batched", size(16, 128), size(16, 128), size(16, 128), (size(16, 100),))
    yield plain("batched, tiny", tiny, tiny, tiny, (size(10000, 100000),))
    m, k, n = (size(200, 1000) for _ in range(3))
    yield Case("a.T @ b", draw.floats((k, m), (k, n)), lambda xp, a, b: a.T @ b)
    yield Case("a @ b.T", draw.floats((m, k), (n, k)), lambda xp, a, b: a @ b.T)
    k, n = size(500, 2000), size(1000, 4000)
    yield Case("few rows @ b.T", draw.floats((size(2, 8), k), (n, k)), lambda xp, a, b: a @ b.T)
    yield Case("matrix @ vector", draw.floats((n, k), (k,)), lambda xp, a, b: a @ b)
    yield Case("vector @ matrix", draw.floats((k,), (k, n)), lambda xp, a, b: a @ b)
    yield Case("a.T @ a", draw.floats((size(1000, 8000), size(100, 600))), lambda xp, a: a.T @ a)
    yield Case("a @ a.T", draw.floats((size(300, 1500), size(100, 1000))), lambda xp, a: a @ a.T)


def attention(xp, q, k, v, causal):
    scores = q @ xp.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])
    if causal:
        scores = xp.where(xp.tril(xp.ones(scores.shape[-2:], bool)), scores, -xp.inf)
    weights = xp.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def layer_cases(draw):
    size = draw.size

    def convolution(name, channels, filters, side, window, stride=1, groups=1):
        options = {"stride": stride, "padding": window // 2, "groups": groups}
        return Case(
            name,
            draw.floats((size(1, 8), channels, side, side), (filters, channels // groups, window, window)),
            lambda xp, x, w: nn.conv2d(x, w, **options),
            partial(F.conv2d, **options),
            lambda x, w: jax.lax.conv_general_dilated(
                x, w, (stride, stride), [(window // 2,) * 2] * 2, feature_group_count=groups
            ),
            in_numpy=False,
        )

    yield convolution("3x3 convolution", 8 * size(4, 16), 8 * size(4, 16), size(14, 56), 3)
    yield convolution("1x1 convolution", 8 * size(8, 32), 8 * size(8, 32), size(14, 56), 1)
    yield convolution("strided stem", 3, 8 * size(4, 8), size(96, 224), 2 * size(1, 3) + 1, stride=2)
    yield convolution("grouped", 32 * size(2, 6), 32 * size(2, 6), size(14, 40), 3, groups=4)
    channels = 8 * size(4, 32)
    yield convolution("depthwise", channels, channels, size(14, 56), 3, groups=channels)
    for name, causal in (("attention", False), ("causal attention", True)):
        shape = (1, size(2, 8), size(256, 1500), 32 * size(1, 3))
        in_torch = partial(F.scaled_dot_product_attention, is_causal=causal)
        yield Case(name, draw.floats(shape, shape, shape), partial(attention, causal=causal), in_torch)
    rows, width = size(64, 512), 32 * size(4, 24)
    yield Case(
        "MLP",
        [x / 8 for x in draw.floats((rows, width), (width, 4 * width), (4 * width,), (4 * width, width))],
        lambda xp, x, w, b, v: xp.tanh(x @ w + b) @ v,
    )


def normalized(xp, p):
    return p / xp.sqrt((p * p).sum(-1))[:, None]


def quaternion_product(xp, p, q):
    (a, b, c, d), (e, f, g, h) = ([x[:, at] for at in range(4)] for x in (p, q))
    return xp.stack(
        [
            a * e - b * f - c * g - d * h,
            a * f + b * e + c * h - d * g,
            a * g - b * h + c * e + d * f,
            a * h + b * g - c * f + d * e,
        ],
        -1,
    )


def laplacian(xp, u):
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def rolled(xp, u):
    return xp.roll(u, 1, 0) + xp.roll(u, -1, 0) + xp.roll(u, 1, 1) + xp.roll(u, -1, 1) - 4 * u


def blurred(padded):
    rows, columns = (size - 2 for size in padded.shape)
    return sum(padded[i : i + rows, j : j + columns] for i in range(3) for j in range(3)) / 9


def adam(xp, w, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v * v + 0.001 * g * g
    return w - 1e-3 * m / (xp.sqrt(v) + 1e-8), m, v


def everyday_cases(draw):
    size, floats = draw.size, draw.floats

    def line():
        return (size(100_000, 1_000_000),)

    def plane():
        return (size(300, 1200), size(300, 1200))

    count = size(30_000, 300_000)
    yield Case("unit vectors", floats((count, 3)), normalized)
    yield Case("quaternion products", floats((count, 4), (count, 4)), quaternion_product)
    yield Case("moved points", floats((count, 3), (3, 3), (3,)), lambda xp, p, r, t: p @ r.T + t)
    yield Case("centroid", floats((count, 3)), lambda xp, p: p.mean(0))
    yield Case("colour channels", floats((*plane(), 3), (3,), (3,)), lambda xp, x, m, s: (x - m) * s)
    yield Case("grey", floats((*plane(), 3)), lambda xp, x: 0.3 * x[..., 0] + 0.6 * x[..., 1] + x[..., 2] / 9)
    yield Case(
        "pairwise sums",
        floats((size(300, 1500), size(2, 16))),
        lambda xp, x: xp.exp(-((x[:, None] - x) ** 2).sum(-1)).sum(1),
    )
    yield Case("stencil", floats(plane()), laplacian)
    yield Case("roll", floats(plane()), rolled)
    yield Case(
        "pad", floats(plane()), lambda xp, x: blurred(xp.pad(x, 1)), lambda x: blurred(F.pad(x, (1,) * 4))
    )
    yield Case("transpose", floats(plane()), lambda xp, x: x.T.copy(), lambda x: x.T.contiguous())
    yield Case(
        "column statistics",
        floats((size(2000, 20000), size(10, 200))),
        lambda xp, x: (x - x.mean(0)) / x.std(0),
        lambda x: (x - x.mean(0)) / x.std(0, correction=0),
    )
    yield Case("argmax", floats(line()), lambda xp, x: x.argmax())
    yield Case("argmax of rows", floats((size(1000, 5000), size(10, 1000))), lambda xp, x: x.argmax(1))
    yield Case("cumsum", floats(line()), lambda xp, x: x.cumsum(0))
    yield Case("cumsum of rows", floats(plane()), lambda xp, x: x.cumsum(1))
    yield Case("cumsum of columns", floats(plane()), lambda xp, x: x.cumsum(0))
    for name, shape in (("", line()), (" of short rows", (size(5000, 30000), size(4, 64)))):
        yield Case(f"sort{name}", floats(shape), lambda xp, x: xp.sort(x), lambda x: x.sort()[0])
        yield Case(f"argsort{name}", floats(shape), lambda xp, x: xp.argsort(x, stable=True))
    yield Case(
        "top ten",
        floats((size(16, 200), size(1000, 50000))),
        lambda xp, x: xp.sort(xp.partition(x, -10)[:, -10:]),
        lambda x: x.topk(10)[0].flip(1),
        lambda x: jax.lax.top_k(x, 10)[0][:, ::-1],
    )
    bins = size(16, 4096)
    yield Case(
        "bincount",
        [draw.integers(bins, line())],
        lambda xp, x: xp.bincount(x, minlength=bins),
        in_jax=partial(jnp.bincount, length=bins),
    )
    yield Case("table look-up", [*floats((bins,)), draw.integers(bins, line())], lambda xp, t, i: t[i])
    yield Case(
        "bytes to floats",
        [draw.integers(256, (*plane(), 3), np.uint8), *floats((3,))],
        lambda xp, x, s: x * s - 0.5,
    )
    yield Case(
        "floats to bytes",
        floats((*plane(), 3)),
        lambda xp, x: xp.clip(x * 64 + 128, 0, 255).astype(np.uint8),
        lambda x: torch.clip(x * 64 + 128, 0, 255).to(torch.uint8),
    )
    yield Case("Adam", floats(*[line()] * 4), adam)


def torch_vjp(function, cotangent, *tensors):
    leaves = [x.detach().requires_grad_() for x in tensors]
    value = function(*leaves)
    return value, *torch.autograd.grad(value, leaves, cotangent)


def contestants(case, has_gradient):
    arrays, ours = case.arrays, partial(case.program, np)
    in_torch, in_jax = (
        case.in_torch or partial(case.program, torch),
        case.in_jax or partial(case.program, jnp),
    )
    if has_gradient:
        count, value = len(arrays), in_torch(*map(torch.from_numpy, arrays))
        arrays = [value.sin().contiguous().numpy(), *arrays]
        ours, in_jax = with_vjp(ours, count, actc.vjp), with_vjp(in_jax, count, jax.vjp)
        in_torch = partial(torch_vjp, in_torch)
    kernel, jitted = actc.jit(ours), jax.jit(in_jax)
    tensors, on_device = [torch.from_numpy(x) for x in arrays], [jnp.asarray(x) for x in arrays]
    agree(kernel(*arrays), in_torch(*tensors), tolerance=1e-3)
    found = {
        "actc": lambda: kernel(*arrays),
        "PyTorch": lambda: in_torch(*tensors),
        "JAX": lambda: jax.block_until_ready(jitted(*on_device)),
    }
    return found | ({"NumPy": lambda: ours(*arrays)} if case.in_numpy and not has_gradient else {})


REPORTED_SEED = 1001
"""Tuning used the seeds 1, 2 and 1000."""
GROUPS = {"products": product_cases, "layers": layer_cases, "everyday": everyday_cases}


def race_group(group, seed, pattern=""):
    table = Table(f"{group.capitalize()} at drawn shapes")
    for dtype in (np.float32, np.float64):
        with jax.enable_x64(True):
            for case in GROUPS[group](Draw(seed, dtype)):
                shapes = ", ".join("×".join(map(str, x.shape)) for x in case.arrays[:2])
                for has_gradient in (False, True) if group == "layers" else (False,):
                    name = f"{case.name}{', with vjp' * has_gradient}, {np.dtype(dtype)}"
                    if re.search(pattern, name):
                        table.race(name, contestants(case, has_gradient), lambda _: shapes, rounds=5)  # noqa: B023
    return table


def drawn_shapes():
    return [race_group(group, REPORTED_SEED) for group in GROUPS]


WORKLOADS = [drawn_shapes]

if __name__ == "__main__":
    ratios = [result.ratio for result in race_group(sys.argv[1], int(sys.argv[2]), *sys.argv[3:]).results]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}, least {min(ratios):.2f}")
