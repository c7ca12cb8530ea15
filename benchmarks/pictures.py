"""The manual's two pictures."""

import statistics
import sys

import jax
import numpy as np
import torch
import workloads
from matplotlib.figure import Figure
from report import DOCS, ratios

import actc
from actc.sweep import ulp_error

sys.path.insert(0, str(DOCS.parent / "tests" / "unit"))
FRAMEWORKS = "PyTorch, torch.compile, JAX"
RACES = {
    "Activations, value": ("Activations", f"{FRAMEWORKS}, ONNX Runtime"),
    "Activations, value and vjp": ("Activations, with their gradients", FRAMEWORKS),
    "Rows at 256 x 1024, value and vjp": ("Softmax and norms, with gradients", FRAMEWORKS),
    "Index programs, value and vjp": ("Gathers and scatters, with gradients", FRAMEWORKS),
    "Products at drawn shapes": ("Matrix products", "NumPy, PyTorch, JAX"),
    "Layers at drawn shapes": ("Convolutions, attention, MLPs", "NumPy, PyTorch, JAX"),
    "Everyday at drawn shapes": ("Everyday array code", "NumPy, PyTorch, JAX"),
    "Programs with loops": ("Programs with loops", "Numba, NumPy"),
    "Scientific programs": ("Scientific programs", "Numba, NumPy"),
    "Their gradients": ("Their gradients", "JAX"),
    "RNN inference": ("RNN inference", "PyTorch, ONNX Runtime"),
    "RNN training step": ("RNN training", "PyTorch"),
    "Models under torch.compile, inference": ("PyTorch models, inference", "eager, Inductor"),
    "Models under torch.compile, training step": ("PyTorch models, training", "eager, Inductor"),
    "First call of a gradient, on 2 cores": ("First calls: new, edited and cached", "JAX"),
}
"""For each table of the results: its label, and its peers."""


def draw_races(page):
    """A dot for each case, so that losses show beside wins."""
    figure = Figure(figsize=(10, 5.2), layout="constrained")
    axes = figure.subplots()
    for row, name in enumerate(RACES):
        found = ratios(page, name)
        colours = ["C0" if ratio >= 1 else "C3" for ratio in found]
        axes.scatter(found, [row] * len(found), 22, colours, alpha=0.55, linewidths=0)
        mean = statistics.geometric_mean(found)
        axes.scatter(mean, row, 200, "black", "|")
        axes.annotate(f"{mean:.1f}×", (mean, row), (3, 4), textcoords="offset points", fontsize=8)
    labels, peers = zip(*RACES.values(), strict=True)
    ticks = [0.125, 0.25, 0.5, 1, 2, 4, 8, 16]
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set(xscale="log", ylim=(len(RACES) - 0.4, -0.9))
    axes.set_xlabel("actc's speed over the fastest peer's: each case, and the geometric mean")
    axes.set_xticks(ticks, [f"{tick:g}×" for tick in ticks])
    axes.set_yticks(range(len(RACES)), labels)
    axes.secondary_yaxis("right").set_yticks(range(len(RACES)), peers, fontsize=8, color="dimgrey")
    axes.minorticks_off()
    figure.savefig(DOCS / "races.png", dpi=90)


def draw_activations(table):
    """Speed with the vjp, and the error of each derivative, beside PyTorch's and JAX's."""
    from references import FUNCTIONS

    figure, x = (
        Figure(figsize=(11, 3.6), layout="constrained"),
        np.linspace(-20, 20, 400_001, dtype=np.float32),
    )
    speed, error = figure.subplots(1, 2, sharey=True)
    for row, result in enumerate(table.results):
        function, (in_torch, in_jax, _) = FUNCTIONS[result.name], workloads.ACTIVATIONS[result.name]
        kernel = actc.derivative(function.kernel)
        slopes = [
            kernel(x),
            torch.func.vmap(torch.func.grad(in_torch))(torch.from_numpy(x)),
            jax.vmap(jax.grad(in_jax))(x),
        ]
        least = ((x > -2) & (x < -0.25)) / 8 if kernel.root_interval else 0.0
        for at, (who, slope) in enumerate(zip(("actc", "PyTorch", "JAX"), slopes, strict=True)):
            best = min(
                time
                for name, time in result.seconds.items()
                if who.lower().removeprefix("py") in name.lower()
            )
            style = {"height": 0.27, "color": f"C{at}", "label": who if row == 0 else None}
            speed.barh(row + 0.27 * (at - 1), best / 2**18 * 1e9, **style)
            error.barh(
                row + 0.27 * (at - 1),
                ulp_error(np.asarray(slope), function.slope(x.astype(float)), least).max(),
                **style,
            )
    speed.set_yticks(range(len(table.results)), [result.name for result in table.results])
    speed.set(xlabel="value and vjp, ns an element (PyTorch: best of eager and compiled)")
    speed.invert_yaxis(), speed.legend()
    error.set(xscale="log", xlim=(0.5, None), xlabel="the derivative's worst error on [-20, 20], ULP")
    figure.savefig(DOCS / "activations.png", dpi=90)
