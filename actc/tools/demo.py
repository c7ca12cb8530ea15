"""`actc demo`: compiles an activation, and trains a small network with its derivative."""

from __future__ import annotations

import math
import time
import timeit
from typing import Any

import numpy as np

import actc


@actc.elementwise
def mish(x: float) -> float:
    return x * math.tanh(math.log(1 + math.exp(x)))


def numpy_mish(x: np.ndarray) -> np.ndarray:
    return x * np.tanh(np.log1p(np.exp(x)))


def exact_mish(x: np.ndarray) -> np.ndarray:
    return np.maximum(x, -1000) * np.tanh(np.logaddexp(0, x))


def loss(weights: dict[str, Any], points: Any, labels: Any) -> Any:
    hidden = mish(points @ weights["w1"] + weights["b1"])
    return actc.nn.cross_entropy(hidden @ weights["w2"], labels)


def _train(rng: np.random.Generator) -> None:
    labels, radius = rng.integers(0, 3, 512), rng.uniform(0.1, 2, 512)
    angle = 2 * radius + labels * (2 * np.pi / 3) + rng.normal(0, 0.15, 512)
    points = np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype(np.float32)
    shapes = {"w1": (2, 64), "b1": (64,), "w2": (64, 3)}
    weights = {
        name: rng.normal(0, 0.1 if name == "w2" else 1.5, shape).astype(np.float32)
        for name, shape in shapes.items()
    }
    velocity = dict.fromkeys(weights, 0.0)
    print("Training a network with it to tell three spirals apart:")
    for step in range(601):
        value, gradients = actc.value_and_grad(loss)(weights, points, labels)
        velocity = {name: 0.9 * velocity[name] + gradients[name] for name in weights}
        weights = {name: weights[name] - 0.05 * velocity[name] for name in weights}
        if step % 150 == 0:
            print(f"  step {step:3}   loss {value:.4f}")


def main() -> None:
    rng = np.random.default_rng(0)
    x = rng.normal(0, 2, 1 << 18).astype(np.float32)
    print("The activation, as a paper prints it:  x * math.tanh(math.log(1 + math.exp(x)))")
    start = time.perf_counter()
    slope = actc.derivative(mish)(np.array([-30, 0, 100], np.float32))
    print(f"Its derivative at -30, 0 and 100 is {slope} (ready in {time.perf_counter() - start:.2f} s).")
    _train(rng)
    report = actc.accuracy(mish, exact_mish, stride=4099)
    print(f"Error: at most {report.max_ulp:.2f} ULP on {report.count:,} inputs across all of float32.")
    ours, theirs = (
        min(timeit.repeat(lambda f=f: f(x), number=5, repeat=20)) / 5 / x.size * 1e9
        for f in (mish, numpy_mish)
    )
    print(
        f"Speed: {ours:.2f} ns an element (threads: {actc.get_num_threads()}); NumPy takes {theirs:.2f}, or {theirs / ours:.1f} times as long."
    )


if __name__ == "__main__":
    main()
