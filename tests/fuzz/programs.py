"""Random programs over the whole language, and the checks that each must pass.

A program is a list of steps. Each names an operation, two earlier values and a seed for its own
choices, so any step can be dropped to shrink a failure.
"""

import argparse
import itertools
import warnings
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import operations
import whole_programs
from operations import OPERATIONS, Choices

import actc
from actc.frontend.tracing import trees
from actc.lowering.machine import choose_target
from actc.tools import opt

ORACLE = SimpleNamespace(**vars(operations.ORACLE), **vars(whole_programs.ORACLE))
COMPILED = SimpleNamespace(**vars(operations.COMPILED), **vars(whole_programs.COMPILED))
EVERY_OPERATION = OPERATIONS | whole_programs.OPERATIONS


@dataclass(frozen=True)
class Program:
    shapes: tuple
    steps: tuple
    symbolic: bool
    dtype: str
    history: int = 0
    """A bit for each axis of the inputs, set if earlier calls had another size there."""

    def inputs(self, seed=0):
        """In float64, though exact in the program's type."""
        made = (np.random.default_rng([seed, at]).standard_normal(s) for at, s in enumerate(self.shapes))
        return [x.astype(self.dtype).astype(float) for x in made]

    def run(self, m, *inputs, noise=0):
        values = list(inputs)
        for name, first, second, seed in self.steps:
            a, b = values[-1 - first % len(values)], values[-1 - second % len(values)]
            result = EVERY_OPERATION[name](m, a, b, Choices(seed))
            values.append(result * (1 + noise) if noise else result)
        return tuple(values[-2:])

    def moved(self, step, noise=0):
        """NumPy's results, a step away from the inputs. Sorts keep their order, or a long one has kinks everywhere."""
        orders = []

        def noting(x, axis):
            orders.append(np.argsort(x, axis, kind="stable"))
            return np.sort(x, axis)

        def repeating(x, axis):
            return np.take_along_axis(x, orders.pop(0), axis)

        moved = (x + step * t for x, t in zip(self.inputs(), self.inputs(1), strict=True))
        self.run(SimpleNamespace(**vars(ORACLE) | {"sort": noting}), *self.inputs())
        return self.run(SimpleNamespace(**vars(ORACLE) | {"sort": repeating}), *moved, noise=noise)

    def is_valid(self):
        try:
            with np.errstate(all="raise", under="ignore"), warnings.catch_warnings(action="error"):
                found = self.run(ORACLE, *self.inputs())
                if len(self.steps) > 7 and np.size(found[-1]) < min(4, np.size(self.inputs()[0])):
                    return False  # The rest of a long program would have nothing to work on.
                return all(np.size(y) < 200_000 and np.ndim(y) < 6 and (abs(y) < 1e4).all() for y in found)
        except (
            ValueError,
            IndexError,
            ArithmeticError,
            TypeError,
            AttributeError,
            MemoryError,
            RuntimeWarning,
        ):
            return False


def generate(seed, most_steps=60, operations=OPERATIONS):
    r = np.random.default_rng(seed)
    sizes = r.choice([0, 1, 2, 3, 5, 8, 9, 17, 33, 70], 3, p=[0.03, 0.07] + [0.1125] * 8).tolist()
    if r.random() < 0.2:  # Large enough for threads, tiles and transposes.
        sizes = r.permutation([r.choice([1, 2, 5]), r.choice([36, 64, 131]), r.choice([100, 256])]).tolist()
    shapes = tuple(sizes[r.integers(2) :]), tuple(sizes[r.integers(1, 3) :])
    program = Program(shapes, (), r.random() < 0.4, r.choice(["f4", "f8"]).item())
    program = replace(program, history=int(r.integers(1, 32)))
    length = r.integers(2, 8) if r.random() < 0.6 else r.integers(8, 61)
    for _ in range(3 * length):
        if len(program.steps) == min(length, most_steps):
            break
        # Most steps go on from the last value, and meet any earlier one, so long programs stay alive.
        name, first = r.choice(list(operations)).item(), int(r.choice([0, 0, 0, 0, 0, 1, 2]))
        step = (name, first, int(r.integers(60)), int(r.integers(1 << 30)))
        longer = replace(program, steps=(*program.steps, step))
        program = longer if longer.is_valid() else program
    return program


def dot(xs, ys):
    return sum(np.sum(np.multiply(x, y, dtype=float)) for x, y in zip(xs, ys, strict=True))


def single_passes(step):
    return (
        [each for inner in step.passes() for each in single_passes(inner)]
        if hasattr(step, "passes")
        else [step]
    )


def unit_of(program):
    return 1e-5 if program.dtype == "f4" else 1e-11


def check_values(program, values):
    """Rounding may move a value as far as a small change to the inputs or to each step does, across a jump too."""
    unit, moved = unit_of(program), program.moved
    for got, wanted, *nearby in zip(
        values, moved(0), moved(unit), moved(-unit), moved(0, unit / 10), strict=True
    ):
        assert (got.shape, got.dtype) == (np.shape(wanted), program.dtype)
        spread = 3 * max(np.max(abs(y - wanted), initial=0) for y in nearby)
        np.testing.assert_allclose(got, wanted, rtol=10 * unit, atol=10 * unit + spread)


def check(program, thorough=False):
    """Values against NumPy, the two modes against each other and a difference quotient, and bits."""
    inputs, tangents = program.inputs(), program.inputs(1)
    expected = program.run(ORACLE, *inputs)
    cotangents = [np.random.default_rng(2).standard_normal(np.shape(y)) for y in expected]

    def derivatives(inputs, tangents, cotangents):
        function = lambda *given: program.run(COMPILED, *given)
        values, pullback = actc.vjp(function, *inputs)
        return values, pullback(cotangents), actc.jvp(function, inputs, tangents)[1]

    args = [[np.asarray(x, program.dtype) for x in part] for part in (inputs, tangents, cotangents)]
    everything = actc.jit(derivatives)
    values, gradients, slopes = found = on_threads(1, everything, args)
    assert_same_bits(on_threads(3, everything, args), found)
    if program.symbolic:
        assert_same_bits(after_other_sizes(derivatives, program, args), found)

    check_values(program, values)
    unit, moved = unit_of(program), program.moved
    scale = (
        1 + dot(map(abs, slopes), map(abs, cotangents)) + 1e-3 * dot(map(abs, values), map(abs, cotangents))
    )
    assert abs(dot(gradients, tangents) - dot(slopes, cotangents)) < 10 * unit * scale
    quotients = ((dot(moved(h), cotangents) - dot(moved(-h), cotangents)) / (2 * h) for h in (1e-7, 1e-9))
    assert any(abs(quotient - dot(slopes, cotangents)) < 1e-3 * scale for quotient in quotients)
    if thorough:
        check_thoroughly(everything, args)


def on_threads(count, kernel, args):
    before = actc.get_num_threads()
    actc.set_num_threads(count)
    try:
        for _ in range(3 * (count > 1)):  # Workers wake only for calls that keep coming.
            kernel(*args)
        return kernel(*args)
    finally:
        actc.set_num_threads(before)


def assert_same_bits(got, expected):
    for ours, theirs in zip(trees.flatten(got)[0], trees.flatten(expected)[0], strict=True):
        np.testing.assert_array_equal(ours, theirs, strict=True)


def after_other_sizes(function, program, args):
    """The result from a kernel that earlier calls have made symbolic in some of the inputs' sizes."""
    kernel, sizes = actc.jit(function), [size for shape in program.shapes for size in shape]
    changed = {size for at, size in enumerate(sizes) if program.history >> at & 1}
    original = kernel._new_program

    def new_program(arguments, family, shapes):
        family.varying |= {
            (at, k) for at, shape in shapes.items() for k, n in enumerate(shape) if n in changed
        }
        return original(arguments, family, shapes)

    kernel._new_program = new_program
    return kernel(*args)


def check_thoroughly(kernel, args):
    """The same numbers on two targets, and the IR through text after every pass."""
    lowered = kernel.lower(*args)
    np.testing.assert_equal(lowered.compile()(*args), kernel.lower(*args, target="scalar").compile()(*args))
    text, options = (
        lowered.mlir(),
        argparse.Namespace(target="mlir", print_between_passes=False, print_op_generic=False),
    )
    for step in single_passes(opt.PASSES["compile"](choose_target().name)):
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


def shrink(program, fails=failure):
    """Drop half or one of the steps, or keep two, chained one after the other, for as long as it still fails."""
    steps = program.steps
    for fewer in (steps[: len(steps) // 2], steps[len(steps) // 2 :], steps[:-4], steps[4:]):
        shorter = replace(program, steps=fewer)
        if len(steps) > 8 and shorter.is_valid() and fails(shorter):
            return shrink(shorter, fails)
    chained = [(name, 0, second, seed) for name, _, second, seed in steps]
    pairs = itertools.combinations(chained, 2) if 2 < len(steps) < 8 else ()
    for fewer in (*(steps[:at] + steps[at + 1 :] for at in reversed(range(len(steps)))), *pairs):
        shorter = replace(program, steps=fewer)
        if shorter.is_valid() and fails(shorter):
            return shrink(shorter, fails)
    return program
