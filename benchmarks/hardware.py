"""The least time that the core could take for each workload, and the share of that speed that actc reaches.

A kernel is built once more with its intrinsics counting themselves. That count, at the rate of a
loop of nothing but FMAs, is the ports' limit. A loop that only reads as many bytes, from as large
an array, is the memory's. The three run in one race, so they see the same machine.
"""

from race import RNG, Table, normal, with_vjp  # isort: skip

import ctypes
import re
import string
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import workloads

import actc
from actc import nn
from actc.lowering.machine import choose_target
from actc.frontend.tracing import trees
from actc.runtime import compiler

TARGET = choose_target()
BITS = TARGET.lanes * 32
FLAGS = [*TARGET.flags, *compiler.FLAGS, "-O2", "-shared"]
ON_THE_FMA_PORTS = rf"_mm{BITS}_(?:fmadd|mul|div|sqrt)_p[sd]\("
REGISTER, OFFSETS = {256: ("ymm", "0,32,64,96"), 512: ("zmm", "0,64")}[BITS]
LOOPS = string.Template(r"""
void multiply_add(long count) {
    __builtin_ia32_vzeroall();
    for (; count > 0; count -= 12)
        __asm__ volatile(".irp k,0,1,2,3,4,5,6,7,8,9,10,11\nvfmadd231ps %%${r}15,%%${r}15,%%$r\\k\n.endr" :);
    __builtin_ia32_vzeroupper();
}
void read_bytes(const char *start, long size, long total) {
    for (; total > 0; total -= size)
        for (const char *at = start, *end = start + (size < total ? size : total); at < end; at += 128)
            __asm__ volatile(".irp k,$offsets\nvmovups \\k(%0),%%${r}0\n.endr" : : "r"(at));
    __builtin_ia32_vzeroupper();
}
""").substitute(r=REGISTER, offsets=OFFSETS)


def build(source):
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "library.so")
        subprocess.run(["gcc", *FLAGS, "-xc", "-", "-o", library], input=source, text=True, check=True)
        return ctypes.CDLL(str(library))


def port_instructions(kernel, args, arrays):
    lines = kernel.lower(*args).c_source.split("\n")
    counting = (line + " counted++;" * len(re.findall(ON_THE_FMA_PORTS, line)) for line in lines)
    library = build("\n".join(["long counted;", *counting]))
    library.actc_workspace_size.restype = ctypes.c_size_t
    workspace = np.empty(library.actc_workspace_size(None, ctypes.c_long(1)), np.uint8)
    pointers = (ctypes.c_void_p * len(arrays))(*(x.ctypes.data for x in arrays))
    assert library.actc_run(pointers, None, ctypes.c_void_p(workspace.ctypes.data), None) == 0
    return ctypes.c_long.in_dll(library, "counted").value


def cases():
    """A name, a function, its arguments, and the bytes that it must keep and read, if not just once each."""

    def both(function, count, *args):
        return with_vjp(function, count, actc.vjp), [
            np.asarray(normal(*actc.jit(function)(*args).shape)),
            *args,
        ]

    x = normal(256, 1024, scale=2)
    for name in workloads.ACTIVATIONS:
        yield name, getattr(nn, name), [x], None
        yield f"{name} and vjp", *both(getattr(nn, name), 1, x), None
    for name, (function, *_, weights) in workloads.ROWS.items():
        yield name, *both(function, 1 + weights, x, *normal(weights, 1024)), None
    yield "cross_entropy", *both(nn.cross_entropy, 1, x, RNG.integers(0, 1024, 256)), None
    table, row = normal(5000, 64), 256
    edges = normal(50_000), *RNG.integers(0, 5000, (2, 50_000))
    yield "message passing", *both(workloads.messages, 2, table, *edges), (4 * table.nbytes, 4 * 50_000 * row)
    bags = normal(1024, 32), RNG.integers(0, 5000, (1024, 32))
    yield "embedding bag", *both(workloads.bag, 2, table, *bags), (2 * table.nbytes, 2 * 1024 * 32 * row)
    yield "max pooling", *both(lambda x: nn.max_pool2d(x, 2), 1, normal(8, 32, 56, 56)), None
    yield "512^3 product", np.matmul, list(normal(2, 512, 512)), None
    yield (
        "convolution with SiLU",
        workloads.convolution,
        [normal(4, 64, 28, 28), normal(64, 64, 3, 3), normal(64)],
        None,
    )
    for cell, label in (("lstm", "LSTM"), ("lbr_gru", "GRU")):
        for shape in ((100, 1, 128), (50, 32, 256)):
            net = actc.rnn.Network(cell, shape[2], shape[2])
            args, weights = [net.params, normal(*shape)], net.params[0][0]["u"].nbytes
            yield f"{label} {shape}", net.apply, args, (weights, shape[0] * weights)
            yield (
                f"{label} {shape}, training",
                workloads.training_step(net),
                args,
                (weights, 2 * shape[0] * weights),
            )


def limits():
    loops, table = build(LOOPS), Table("Limits")
    lines = ["| Workload | actc | FMA ports | Memory | Share of the tighter limit |", "|---|---|---|---|---|"]
    for name, function, args, traffic in cases():
        kernel = actc.jit(function)
        arrays = trees.flatten([args, kernel(*args)])[0]
        size, total = map(ctypes.c_long, traffic or [sum(x.nbytes for x in arrays)] * 2)
        count, memory = (
            ctypes.c_long(port_instructions(kernel, args, arrays)),
            np.ones(size.value + 256, np.uint8),
        )
        start = ctypes.c_void_p(memory.ctypes.data + 63 & -64)
        contestants = {
            "actc": lambda: kernel(*args),
            "ports": lambda: loops.multiply_add(count),
            "memory": lambda: loops.read_bytes(start, size, total),
        }
        ours, *least = table.race(name, contestants, rounds=11).seconds.values()
        times = " | ".join(f"{seconds * 1e6:,.0f}" for seconds in (ours, *least))
        lines.append(f"| {name} | {times} | {max(least) / ours:.0%} |")
    return ["\n".join(lines)]


WORKLOADS = [limits]
