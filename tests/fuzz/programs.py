"""Random programs over the whole language, and the checks that each must pass.

A program is a list of steps. Each names an operation, two earlier values and a seed for its own
choices, so any step can be dropped to shrink a failure.
"""

import argparse
import itertools
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
from test_index_programs import LOOPS

import actc
from actc.frontend.program import choose_target
from actc.tools import opt


def loop_scan(step, carry, xs):
    ys = [step(carry, np.zeros(xs.shape[1:]))[1]]
    for x in xs:
        carry, y = step(carry, x)
        ys.append(y)
    return carry, np.array(ys)[1:]


def loop_vmap(f):
    return lambda x: np.array([f(row) for row in [np.ones(x.shape[1:]), *x]])[1:]


ORACLE = SimpleNamespace(
    **vars(LOOPS),
    scan=loop_scan,
    vmap=loop_vmap,
    jit=lambda f: f,
    slope=lambda x: np.tanh(x) + x * (1 - np.tanh(x) ** 2),
)
COMPILED = SimpleNamespace(
    **{name: getattr(actc, name) for name in ("build", "gather", "scatter", "scan", "vmap", "jit")}
)
COMPILED.slope = actc.grad(lambda x: np.sum(x * np.tanh(x)))


class Choices:
    """A step's own choices. actc refuses NumPy's generators inside a kernel, so this is a plain LCG."""

    def __init__(self, seed):
        self.state = seed

    def random(self):
        self.state = (self.state * 6364136223846793005 + 1442695040888963407) % 2**64
        return (self.state >> 11) / 2**53

    def integers(self, low, high=None, size=None):
        low, high = (0, low) if high is None else (low, high)
        return (
            low + int(self.random() * (high - low))
            if size is None
            else [self.integers(low, high) for _ in range(size)]
        )

    def choice(self, items):
        return items[self.integers(len(items))]


def fit(b, a):
    """b, reduced until it broadcasts against a."""
    b = b.sum(tuple(range(max(b.ndim - a.ndim, 0)))) / 4
    return (
        b.sum(
            tuple(at for at in range(b.ndim) if b.shape[at] != a.shape[at + a.ndim - b.ndim]), keepdims=True
        )
        / 2
    )


def some_slice(r):
    return slice(
        *(r.choice([None, None, 0, 1, 2, -1, -3]) for _ in range(2)), r.choice([None, None, 2, -1, 3])
    )


def assigned(m, a, b, r):
    out, index = a.copy(), (..., some_slice(r))
    out[index] = np.tanh(out[index]) if r.random() < 0.5 else fit(b, out[index])
    out[out > 1] *= 0.5
    return out


def added_at(m, a, b, r):
    out = a.copy()
    np.add.at(out, r.integers(-2, 2, 5), fit(b, a[0]))
    return out


def affine(r):
    k, c, d = (int(v) for v in (r.integers(-2, 3), r.integers(-1, 4), r.integers(1, 3)))
    return lambda i: ((k * i + c) // d,)


def axis(a, r):
    return int(r.integers(a.ndim))


def some_axes(a, r):
    return tuple(at for at in range(a.ndim) if r.random() < 0.5)


OPERATIONS = {
    "unary": lambda m, a, b, r: r.choice(
        [np.tanh, np.sin, np.negative, lambda x: x / (1 + np.exp(-x)), lambda x: np.sqrt(x * x + 1)]
    )(a),
    "binary": lambda m, a, b, r: r.choice([np.add, np.subtract, np.logaddexp, lambda x, y: x * np.sin(y)])(
        a, fit(b, a)
    ),
    "where": lambda m, a, b, r: np.where(a > 0.123, a, fit(b, a)),
    "branch": lambda m, a, b, r: m.jit(lambda x: x * 0.5 if x.sum() > 0.123 else np.cos(x))(a),
    "integers": lambda m, a, b, r: (
        a + ((a * 2.345 + 0.123).astype(r.choice(["i2", "i4", "i8"])) % 3).astype(a.dtype)
    ),
    "sum": lambda m, a, b, r: a.sum(some_axes(a, r), keepdims=bool(r.integers(2))) / 4,
    "max": lambda m, a, b, r: a - a.max(some_axes(a, r), keepdims=True, initial=-5),
    "normalise": lambda m, a, b, r: np.exp(np.tanh(a)) / np.exp(np.tanh(a)).sum(axis(a, r), keepdims=True),
    "cumsum": lambda m, a, b, r: np.cumsum(a, axis(a, r)) / 4,
    "transpose": lambda m, a, b, r: a.transpose(sorted(range(a.ndim), key=lambda _: r.random())),
    "reshape": lambda m, a, b, r: a.reshape([a.shape[::-1], (a.size,), (1, *a.shape)][r.integers(3)]),
    "slice": lambda m, a, b, r: a[tuple(some_slice(r) for _ in range(a.ndim))],
    "broadcast": lambda m, a, b, r: np.broadcast_to(
        np.expand_dims(a, -1), (*a.shape, int(r.choice([1, 2, 9])))
    ),
    "join": lambda m, a, b, r: np.concatenate([a, np.sin(a), a * 2][: r.integers(2, 4)], axis(a, r)),
    "pad": lambda m, a, b, r: np.pad(
        a, [r.integers(0, 2, 2) for _ in range(a.ndim)], r.choice(["constant", "edge"])
    ),
    "roll": lambda m, a, b, r: np.roll(a, int(r.integers(-3, 4)), axis(a, r)),
    "product": lambda m, a, b, r: (
        a @ np.swapaxes(np.cos(a), -1, -2) / 8 if r.random() < 0.5 else np.tensordot(a, np.sin(a), (0, 0)) / 8
    ),
    "take": lambda m, a, b, r: np.take(a, r.integers(-2, 2, r.integers(1, 12)), axis(a, r)),
    "sort": lambda m, a, b, r: np.sort(a, axis(a, r)),
    "assign": assigned,
    "add.at": added_at,
    "gather": lambda m, a, b, r: m.gather((int(r.integers(1, 12)),), a, affine(r)),
    "scatter": lambda m, a, b, r: m.scatter((int(r.integers(1, 12)), *a.shape[1:]), a, affine(r)),
    "build": lambda m, a, b, r: m.build((3,), lambda i: a[i % 2] * i if i < 2 else np.sin(a[0])),
    "scan": lambda m, a, b, r: m.scan(lambda h, x: (np.tanh(h + x) * fit(b, x), h * x), a.sum(0) / 4, a)[
        r.integers(2)
    ],
    "vmap": lambda m, a, b, r: m.vmap(lambda row: row * np.sin(row.sum()) + fit(b, row))(a),
    "grad": lambda m, a, b, r: m.slope(a),
}


@dataclass(frozen=True)
class Program:
    shapes: tuple
    steps: tuple
    symbolic: bool

    def inputs(self, seed=0):
        return [
            np.random.default_rng([seed, at]).standard_normal(shape) for at, shape in enumerate(self.shapes)
        ]

    def run(self, m, *inputs):
        values = list(inputs)
        for name, first, second, seed in self.steps:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            values.append(OPERATIONS[name](m, a, b, Choices(seed)))
        return tuple(values[-2:])

    def is_valid(self):
        try:
            with np.errstate(all="raise", under="ignore"):
                return all(np.size(y) < 20_000 and np.ndim(y) < 6 for y in self.run(ORACLE, *self.inputs()))
        except (ValueError, IndexError, FloatingPointError, TypeError, AttributeError):
            return False


def generate(seed):
    r = np.random.default_rng(seed)
    sizes = r.choice([0, 1, 2, 3, 5, 8, 9, 17, 33, 70], 3, p=[0.03, 0.07] + [0.1125] * 8).tolist()
    program = Program((tuple(sizes[r.integers(2) :]), tuple(sizes[r.integers(1, 3) :])), (), r.random() < 0.4)
    for _ in range(r.integers(2, 8)):
        step = (
            r.choice(list(OPERATIONS)).item(),
            int(r.choice([0, 0, 0, 1, 2])),
            int(r.integers(5)),
            int(r.integers(1 << 30)),
        )
        longer = replace(program, steps=(*program.steps, step))
        program = longer if longer.is_valid() else program
    return program


def check(program, thorough=False):
    """Values against NumPy, and reverse mode against forward mode and a difference quotient."""
    inputs, tangents = program.inputs(), program.inputs(1)
    expected = program.run(ORACLE, *inputs)
    cotangents = [np.random.default_rng(2).standard_normal(np.shape(y)) for y in expected]

    @actc.jit
    def everything(inputs, tangents, cotangents):
        function = lambda *given: program.run(COMPILED, *given)
        values, pullback = actc.vjp(function, *inputs)
        return values, pullback(cotangents), actc.jvp(function, inputs, tangents)[1]

    args = inputs, tangents, cotangents
    if program.symbolic:  # A kernel's second shape is traced with symbolic sizes.
        everything._new_program = symbolic_from_the_start(everything)
    values, gradients, slopes = found = everything(*args)
    for got, wanted in zip(values, expected, strict=True):
        np.testing.assert_allclose(got, np.asarray(wanted), rtol=1e-9, atol=1e-9, strict=True)
    dot = lambda xs, ys: sum(np.sum(x * y) for x, y in zip(xs, ys, strict=True))
    np.testing.assert_allclose(dot(gradients, tangents), dot(slopes, cotangents), rtol=1e-7, atol=1e-7)
    ahead, behind = (
        dot(program.run(ORACLE, *(x + h * t for x, t in zip(inputs, tangents, strict=True))), cotangents)
        for h in (1e-8, -1e-8)
    )
    scale = (
        1 + dot(map(abs, slopes), map(abs, cotangents)) + 1e-3 * dot(map(abs, values), map(abs, cotangents))
    )
    assert abs((ahead - behind) / 2e-8 - dot(slopes, cotangents)) < 1e-3 * scale
    if thorough:
        check_thoroughly(program, everything, args, found)


def symbolic_from_the_start(kernel):
    original = kernel._new_program

    def new_program(arguments, family, shapes):
        family.varying |= {(at, k) for at, shape in shapes.items() for k in range(len(shape))}
        return original(arguments, family, shapes)

    return new_program


def check_thoroughly(program, kernel, args, found):
    """Float32 on two targets, more threads, and the IR through text after every pass."""
    threads = actc.get_num_threads()
    actc.set_num_threads(3)
    np.testing.assert_equal(kernel(*args), found)
    actc.set_num_threads(threads)
    forward, singles = (
        actc.jit(lambda *given: program.run(COMPILED, *given)),
        [x.astype("f") for x in args[0]],
    )
    np.testing.assert_equal(
        *(forward.lower(*singles, target=target).compile()(*singles) for target in (None, "scalar"))
    )
    lowered = forward.lower(*singles)
    text, options = (
        lowered.mlir(),
        argparse.Namespace(target="mlir", print_between_passes=False, print_op_generic=False),
    )
    *passes, last = opt.PASSES["compile"](choose_target().name).passes()
    for step in [*passes, *last.passes()]:
        text = opt.process(text, [step], options)
    options.target = "c"
    assert (
        opt.process(lowered.mlir(), [opt.PASSES["compile"](choose_target().name)], options)
        == lowered.c_source
    )


def failure(program, thorough=False):
    try:
        check(program, thorough)
    except Exception as error:
        return error
    return None


def shrink(program, thorough=False):
    """Drop a step, or keep two, chained one after the other, for as long as it still fails."""
    steps = program.steps
    chained = [(name, 0, second, seed) for name, _, second, seed in steps]
    pairs = itertools.combinations(chained, 2) if len(steps) > 2 else ()
    for fewer in (*(steps[:at] + steps[at + 1 :] for at in reversed(range(len(steps)))), *pairs):
        shorter = replace(program, steps=fewer)
        if shorter.is_valid() and failure(shorter, thorough):
            return shrink(shorter, thorough)
    return program
