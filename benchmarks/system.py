"""What is not a kernel's own speed: start-up, instructions, threads and patched modules."""

from race import CORES, Table, normal, record  # isort: skip

import copy
import ctypes
import os
import re
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from hardware import LOOPS, build
from workloads import convolution, messages

from clock import seconds

import actc
import actc.torch
from actc import nn

FIRST_DERIVATIVE = {
    "actc": "import numpy as np, actc; actc.derivative(lambda x: x * np.tanh(x * {0}) + np.exp(-x * x))(np.ones(99, 'f'))",
    "JAX": "import jax, jax.numpy as np; jax.jit(jax.vmap(jax.grad(lambda x: x * np.tanh(x * {0}) + np.exp(-x * x))))(np.ones(99)).block_until_ready()",
}


def startup():
    table, times = Table("From process start to a first derivative"), {}
    with tempfile.TemporaryDirectory() as cache:
        for constant in range(2, 7):
            for name, who in [
                ("empty cache", "actc"),
                ("new function", "actc"),
                ("cached", "actc"),
                ("", "JAX"),
            ]:
                command = [
                    sys.executable,
                    "-c",
                    FIRST_DERIVATIVE[who].format(constant + 0.5 * (name == "empty cache")),
                ]
                environment = os.environ | {"ACTC_CACHE_DIR": f"{cache}/{constant}"}
                times.setdefault(name, []).append(
                    seconds(lambda: subprocess.run(command, env=environment, check=True))
                )
    in_jax = statistics.median(times.pop(""))
    for name, found in times.items():
        record(table, name, {"actc": statistics.median(found), "JAX": in_jax})
    return [table]


def instructions():
    """Counted in the assembly of the main loop, which is the one with the most stores."""
    lines = ["| Instructions for eight lanes | value | derivative |", "|---|---|---|"]
    for name in ("sigmoid", "silu", "tanh", "gelu", "gelu_tanh"):
        counts = []
        for kernel in (getattr(nn, name), actc.derivative(getattr(nn, name))):
            source = kernel.lower(actc.Spec(("n",), "float32"), target="avx2").c_source
            command = (
                "gcc -O2 -mavx2 -mfma -mf16c -ffp-contract=off -DACTC_FLAGS_ARE_SET -S -xc - -o -".split()
            )
            assembly = subprocess.run(
                command, input=source, capture_output=True, text=True, check=True
            ).stdout
            loops = [body for _, body in re.findall(r"(\.L\d+):\n((?:\t[^\n]*\n)*?\tj\w+\t\1\n)", assembly)]
            stores = lambda body: len(re.findall(r"vmov\w+\t%ymm\d+, [-\d]*\(%(?!r[sb]p)", body))  # noqa: E731
            counts.append(max(loops, key=stores).count("\n") / max(map(stores, loops)))
        lines.append(f"| {name} | {counts[0]:.0f} | {counts[1]:.0f} |")
    print(*lines, sep="\n")
    return ["\n".join(lines)]


def threads():
    table, before = Table("Two threads beside one"), os.sched_getaffinity(0)
    os.sched_setaffinity(0, CORES)
    product, scatter, net = actc.jit(np.matmul), actc.jit(messages), actc.rnn.Network("lstm", 256, 256)
    square, rows, sequence = normal(512, 512), normal(2560, 1024), normal(50, 32, 256)
    edges = [normal(5000, 64), normal(50_000), *np.random.default_rng(0).integers(0, 5000, (2, 50_000))]
    cases = {f"gelu at 2^{bits}": lambda x=normal(1 << bits): nn.gelu(x) for bits in (10, 14, 16, 18, 22)}  # noqa: B008
    cases |= {"softmax": lambda: nn.softmax(rows), "512^3 product": lambda: product(square, square)}
    cases |= {"LSTM (50, 32, 256)": lambda: net(sequence), "scatter": lambda: scatter(*edges)}
    small, steps = actc.rnn.Network("lstm", 128, 128), normal(100, 1, 128)
    images, convolve = [normal(4, 64, 28, 28), normal(64, 64, 3, 3), normal(64)], actc.jit(convolution)
    cases |= {"LSTM (100, 1, 128)": lambda: small(steps), "convolution with SiLU": lambda: convolve(*images)}
    loop, helpers = build(LOOPS).multiply_add, ThreadPoolExecutor(2)

    def control():
        count = actc.get_num_threads()
        return list(helpers.map(loop, [ctypes.c_long(50_000_000 // count)] * count))

    cases["control: a loop of FMAs, without actc"] = control
    for name, run in cases.items():
        table.race(
            name,
            {
                who: lambda n=n: (actc.set_num_threads(n), run())
                for who, n in (("one thread", 1), ("actc", 2))
            },
            rounds=31,
        )
    actc.set_num_threads(len(before))
    os.sched_setaffinity(0, before)
    return [table]


def training(model, loss):
    return lambda: torch.autograd.grad(loss(model), list(model.parameters()))


def wrapped():
    table, x = Table("Inside PyTorch's autograd"), torch.from_numpy(normal(1 << 18, scale=2)).requires_grad_()
    mish, cotangent = actc.torch.wrap(nn.mish), torch.ones(1 << 18)
    pairs = (("actc", mish), ("PyTorch", torch.nn.functional.mish))
    table.race(
        "mish, forward and backward",
        {who: lambda f=f: torch.autograd.grad(f(x), x, cotangent) for who, f in pairs},
    )

    def custom(tanh, exp):
        return lambda x: x * tanh(exp(-x * x) + x)

    network, batch = torch.nn.ModuleList(torch.nn.Linear(64, 64) for _ in range(4)), torch.randn(1024, 64)

    def loss(activation):
        def forward(layers, x=batch):
            for layer in layers:
                x = activation(layer(x))
            return x.square().mean()

        return training(network, forward)

    ours = actc.torch.wrap(actc.elementwise(custom(np.tanh, np.exp)))
    table.race(
        "a network with a custom activation, training step",
        {"actc": loss(ours), "PyTorch": loss(custom(torch.tanh, torch.exp))},
    )
    t = torch.nn
    blocks = t.Sequential(*(t.Sequential(t.Linear(128, 128), t.LayerNorm(128), t.GELU()) for _ in range(4)))
    small = t.Sequential(*(t.Sequential(t.Linear(32, 32), t.ReLU()) for _ in range(4)))
    wide = t.Sequential(t.Linear(64, 1024), t.Mish(), t.RMSNorm(1024), t.Linear(1024, 64))
    return [
        table,
        *compare_patched("Four tiny blocks of Linear and ReLU (8, 32)", small, torch.randn(1, 8, 32)),
        *compare_patched("Linear, Mish, RMSNorm and Linear (128, 1024)", wide, torch.randn(1, 128, 64)),
        *compare_patched("GRU (50, 8, 128)", torch.nn.GRU(128, 128), torch.randn(50, 8, 128)),
        *compare_patched("LSTM (50, 8, 128)", torch.nn.LSTM(128, 128), torch.randn(50, 8, 128)),
        *compare_patched(
            "Four small blocks of Linear, LayerNorm and GELU (32, 128)",
            blocks,
            torch.randn(1, 32, 128),
        ),
    ]


def compare_patched(name, plain, inputs):
    table, models = Table(f"{name}, patched"), {"actc": copy.deepcopy(plain), "PyTorch": plain}
    actc.torch.patch(models["actc"])
    for label, make in (
        ("inference", lambda m: torch.no_grad()(lambda: m(inputs))),
        ("training step", lambda m: training(m, lambda m: m(inputs)[0].square().mean())),
    ):
        runs = {who: make(model) for who, model in models.items()}
        first = ", ".join(f"{who} {seconds(run):.1f} s" for who, run in runs.items())
        table.race(label, runs, lambda _: f"first call: {first}", rounds=15)
    return [table]


WORKLOADS = [startup, instructions, threads, wrapped]
