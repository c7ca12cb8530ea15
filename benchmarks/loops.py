"""Programs with loops beside Numba and NumPy, and what a call costs in each of its forms."""

from race import Table, agree  # isort: skip

import itertools
import statistics
import time
from functools import partial

import numba
import numpy as np
from looping_programs import PROGRAMS

import actc

HOPELESS = 10
"""A peer that is so many times slower than the other is timed only once."""


def timed(run):
    start = time.perf_counter()
    result = run()
    return result, time.perf_counter() - start


def copied(arguments):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]


def squares_of(function):
    return lambda *arguments: np.sum(function(*arguments) ** 2)


def loops():
    """Each contestant keeps its own arguments, so one that is written to goes on from call to call."""
    table, firsts, gradients = Table("Programs with loops"), [], []
    for name, (function, make, differentiable) in PROGRAMS.items():
        arguments = make(np.random.default_rng(0))
        forms = {"actc": actc.jit(function), "Numba": numba.njit(function), "NumPy": function}
        calls = {who: partial(form, *copied(arguments)) for who, form in forms.items()}
        (ours, first), (expected, in_python) = timed(calls["actc"]), timed(calls["NumPy"])
        agree([ours, np.asarray(calls["Numba"]())], [expected] * 2, 1e-9)
        if in_python > max(HOPELESS * timed(calls["Numba"])[1], 0.01):
            del calls["NumPy"]
        if differentiable:
            calls["gradient"] = partial(actc.grad(squares_of(function), differentiable), *arguments)
        result = table.race(name, calls, rounds=11)
        result.seconds.setdefault("NumPy", in_python)
        result.note = f"First call {first:.1f} s"
        firsts.append(first)
        if differentiable:
            gradients.append(result.seconds.pop("gradient") / result.seconds["actc"])
            result.note += f"; the gradient costs {gradients[-1]:.1f} values"
    summary = (
        f"The median first call takes {statistics.median(firsts):.1f} s. A gradient costs "
        f"{statistics.geometric_mean(gradients):.1f} values, in geometric mean."
    )
    return [table, summary]


def affine(x, scale=2.0):
    return x * scale + 1


def prefix_sum(x, count):
    total = 0.0
    for i in range(count):
        total += x[i]
    return total


def calls():
    x, out, strided, number = np.ones(16), np.empty(16), np.ones(32)[::2], np.float32(3)
    each, whole, counting = actc.elementwise(affine), actc.jit(affine), actc.jit(prefix_sum)
    pairs = actc.jit(lambda x, width: x.reshape(-1, width) * 2)
    lowered, counts = whole.lower(x).compile(), itertools.cycle(range(2, 17))
    forms = {
        "plain": lambda: each(x),
        "`out=`": lambda: each(x, out=out),
        "a strided array": lambda: each(strided),
        "a keyword": lambda: each(x, scale=3.0),
        "a lone Python number": lambda: each(1.5),
        "`jit`, plain": lambda: whole(x),
        "`jit`, a strided array": lambda: whole(strided),
        "`jit`, a keyword": lambda: whole(x, scale=3.0),
        "`jit`, a NumPy scalar": lambda: whole(x, number),
        "`jit`, a new trip count": lambda: counting(x, next(counts)),
        "`jit`, an integer that is a size": lambda: pairs(x, 2),
        "`lower(...).compile()`": lambda: lowered(x),
    }
    seconds = Table("").race("calls", {"actc": forms["plain"], **forms}).seconds
    rows = (
        f"| {name} | {seconds[name] * 1e6:.2f} | {seconds[name] / seconds['plain']:.1f} |" for name in forms
    )
    return [
        "\n".join(
            [
                "| A call on 16 elements, in turn with the others | Time | Plain calls |",
                "|---|---|---|",
                *rows,
            ]
        )
    ]


WORKLOADS = [loops, calls]
