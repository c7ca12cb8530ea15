"""Short programs that mix every kind of step. Each draws one target, thread count and order of derivative."""

import numpy as np
import programs
from programs import COMPILED, EVERY_OPERATION, ORACLE, dot

import actc
from actc.errors import CompileError
from actc.lowering.machine import choose_target

MODES = ["value"] * 9 + ["reverse"] * 6 + ["forward"] * 3 + ["second"] * 2


def runs_here(target):
    try:
        actc.nn.relu.lower(np.ones(1), target=target).compile()
    except CompileError:
        return False
    return True


TARGETS = [name for name in ("scalar", "sse4", "avx2", "avx512", "neon") if runs_here(name)]


def generate(seed):
    return programs.generate(seed, 2 + seed % 3, EVERY_OPERATION)


def settings(seed):
    """The mode, the target and the number of threads."""
    r = np.random.default_rng([seed, 1])
    return r.choice(MODES).item(), r.choice([*TARGETS, choose_target().name]).item(), int(r.integers(1, 4))


def check(program, mode, target, threads):
    inputs, tangents = program.inputs(), program.inputs(1)
    expected = program.run(ORACLE, *inputs)
    weights = [np.random.default_rng(2).standard_normal(np.shape(y)).astype(program.dtype) for y in expected]

    def compiled(inputs, tangents, weights):
        function = lambda *given: program.run(COMPILED, *given)
        if mode == "value":
            return function(*inputs), ()
        if mode == "forward":
            return actc.jvp(function, inputs, tangents)

        def reverse(*given):
            values, pullback = actc.vjp(function, *given)
            return values, pullback(tuple(weights))

        if mode == "reverse":
            return reverse(*inputs)
        (values, _), (_, bends) = actc.jvp(reverse, inputs, tangents)
        return values, bends

    args = [[np.asarray(x, program.dtype) for x in part] for part in (inputs, tangents, weights)]
    kernel = actc.jit(compiled).lower(*args, target=target).compile()
    values, derivatives = programs.on_threads(threads, kernel, args)
    programs.check_values(program, values)
    if mode == "value":
        return
    others = weights if mode == "forward" else tangents
    found, scale = dot(derivatives, others), 1 + dot(map(abs, derivatives), map(abs, others))
    scale += 1e-3 * dot(map(abs, values), map(abs, weights))
    along = lambda step: dot(program.moved(step), weights)
    if mode == "second":
        # A kink may lie within the smallest step, so the last two keep to one side.
        places = [(0, 1e-3), (0, 1e-4), (0, 1e-5), (0, 2e-6), (2e-6, 2e-6), (-2e-6, 2e-6)]
        quotients = [(along(at + h) - 2 * along(at) + along(at - h)) / h**2 for at, h in places]
        scale += 1e-2 * dot(map(abs, values), map(abs, weights))  # The smallest step magnifies rounding.
    else:
        quotients = [(along(h) - along(-h)) / (2 * h) for h in (1e-6, 1e-7, 1e-9)]
    tolerance = 1e-3 if program.dtype == "f4" or mode == "second" else 1e-5
    assert any(abs(quotient - found) < tolerance * scale for quotient in quotients), (found, quotients)


def failure(program, *settings):
    try:
        check(program, *settings)
    except Exception as error:
        return error
    return None
