"""How much is compiled. It is counted, and benchmarks/compiling.py has the seconds."""

import logging
import re

import numpy as np
import pytest
from compare import close, floats, widen

import actc


def residual_network(activation, last=np.square):
    def loss(layers, x):
        for layer in layers:
            centred = x - x.mean(-1, keepdims=True)
            normal = centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)
            x = x + activation(normal @ layer["up"]) @ layer["down"]
        return last(x).mean()

    return loss


def arguments(rng, depth):
    layers = [{"up": floats(rng, 16, 32) / 4, "down": floats(rng, 32, 16) / 4} for _ in range(depth)]
    return layers, floats(rng, 8, 16)


def test_equal_layers_share_their_kernels(rng):
    def kernels(depth):
        lowered = actc.grad(residual_network(np.tanh)).lower(*arguments(rng, depth))
        return lowered.mlir(after="plan-memory").count("func.func private")

    assert kernels(12) == kernels(6)


def test_an_edit_recompiles_only_the_kernels_that_it_changes(rng, caplog, monkeypatch, tmp_path):
    monkeypatch.setenv("ACTC_CACHE_DIR", str(tmp_path))
    layers, x = arguments(rng, 3)

    def compiled_kernels(loss):
        caplog.clear()
        with caplog.at_level(logging.INFO, "actc"):
            value, _ = actc.value_and_grad(loss)(layers, x)
        close(value, loss([{name: widen(w) for name, w in layer.items()} for layer in layers], widen(x)))
        return tuple(map(int, re.search(r"has (\d+) kernels, of which (\d+)", caplog.text).groups()))

    count, missing = compiled_kernels(residual_network(np.sin))
    assert count == missing > 8
    assert 0 < compiled_kernels(residual_network(np.sin, last=np.abs))[1] <= count // 4
    for path in tmp_path.glob("*.o"):
        path.write_bytes(path.read_bytes()[:-100])
    count, missing = compiled_kernels(residual_network(np.sin, last=np.cos))
    assert count == missing


@pytest.mark.parametrize("differentiated", [False, True])
def test_a_chain_of_awkward_views_grows_linearly(differentiated, rng):
    shapes = [(6, 35), (10, 21), (14, 15), (30, 7), (5, 42)]

    def chain(x, length):
        for step in range(length):
            x = x.reshape(shapes[step % len(shapes)]).T
        return x

    def program(length):
        if differentiated:
            return actc.grad(lambda x: (chain(x, length).ravel() * np.arange(210)).sum())
        return actc.jit(lambda x: chain(x, length))

    x = floats(rng, 210)
    short, long = (len(program(length).lower(x).mlir(after="apply-schedule")) for length in (20, 80))
    assert long < 5 * short
    moved = chain(np.arange(210), 20)
    close(program(20)(x), np.argsort(moved.ravel()) if differentiated else x[moved])
