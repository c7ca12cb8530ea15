"""No rule of `stabilize` drops or changes a term that the user wrote.

Each sample is tried as written, with each constant moved a little, and with a guard at each place.
The stabilised IR is then evaluated by mpmath, and must agree with the formula's own text.
"""

import ast
import copy
import dataclasses
import inspect
import math
import sys

import numpy as np
import pytest
from meaning import PRECISE, interpret, mp, precise
from scipy import special

import actc
from actc.passes import roots, softmax, stabilize
from actc.passes.rewriter import functions
from actc.reader import parse

pytestmark = pytest.mark.usefixtures("unoptimised")
# Each formula, and an op that it must become.
SAMPLES = {
    "exp(x) - 1": "expm1",
    "3 - 3 * exp(x)": "expm1",
    "1 - sigmoid(x)": "negative",
    "2 * sigmoid(x) - 1": "tanh",
    "1 - ndtr(x)": "negative",
    "1 - tanh(x) ** 2": "tanh_slope",
    "0.5 + tanh(x / 2) / 2": "sigmoid",
    "1 - tanh(x)": "sigmoid",
    "1 + erf(x)": "erfc",
    "1 - erf(x / SQRT2)": "ndtr",
    "erfc(-x / SQRT2)": "ndtr",
    "log(1 + x)": "log1p",
    "log(1 - x)": "log1p",
    "log(1 + exp(x))": "softplus",
    "log(sigmoid(x))": "log_sigmoid",
    "log(exp(x) + exp(2 * x))": "logaddexp",
    "1 / (1 + E**-x)": "sigmoid",
    "1 / (1 + 1 / exp(x))": "sigmoid",
    "exp(x) / (1 + exp(x))": "sigmoid",
    "(exp(x) - 1) / (exp(x) + 1)": "tanh",
    "sigmoid(x) * sigmoid(-x)": "sigmoid_slope",
    "x * sigmoid(1 * x)": "silu",
    "x * ndtr(x)": "gelu",
    "0.5 * x * (1 + erf(x / SQRT2))": "gelu",
    "0.5 * x * (1 + tanh(SQRT_2_OVER_PI * (x + 0.044715 * x**3)))": "gelu_tanh",
    "x * sigmoid(SQRT_2_OVER_PI * x * 2 * (1 + 0.044715 * x * x))": "gelu_tanh",
    "x * sigmoid(2 * (SQRT_2_OVER_PI * x + CUBIC * x**3))": "gelu_tanh",
    "x * tanh(log1p(exp(x)))": "mish",
    "maximum(x, 0) + log1p(exp(-abs(x)))": "softplus",
    "minimum(x, 0) - log1p(exp(-abs(x)))": "log_sigmoid",
    "exp(x) - exp(-x)": "sinh",
    "(exp(x) - exp(-x)) / (exp(x) + exp(-x))": "tanh",
    "log(sum(exp(x)))": "stop_gradient",
    "log(exp(x) / sum(exp(x)))": "stop_gradient",
    "exp(x - max(x)) / sum(exp(x - max(x)))": "stop_gradient",
    "sqrt(x) ** 2": "sqrt_squared",
    "-0.5 * sqrt(x)[::-1] * sqrt(x)[::-1]": "sqrt_squared",
    "(sqrt(x) / 3) ** 4": "sqrt_squared",
    "(2 * cbrt(x)) ** 3": "multiply",
    "abs(x) ** 2": "multiply",
    "hypot(x, 2) ** 2": "add",
}

IRRATIONALS = {
    "E": +mp.e,
    "SQRT2": mp.sqrt(2),
    "SQRT_2_OVER_PI": mp.sqrt(2 / mp.pi),
    "CUBIC": mp.sqrt(2 / mp.pi) * 0.044715,
}
TYPED = {name: float(f"{float(value):.7g}") for name, value in IRRATIONALS.items()}
"""A rule may take these for the constants that they stand for."""

TRACED = {name: getattr(np, name) for name in "exp log log1p tanh sqrt cbrt hypot maximum minimum".split()}
TRACED |= {"erf": special.erf, "erfc": special.erfc, "ndtr": special.ndtr, "sigmoid": special.expit}
TRACED |= {"sum": np.sum, "max": np.max}

POINTS = np.array([-9, -1, -1e-20, 1e-9, 0.75, 1, 9])
"""Where sums cancel, and in both tails, so that every guard matters somewhere."""
ROUNDING = 2.0**-53
"""A rule may round a product of constants once. Each change to a constant is at least 4 times this."""


def changes(node):
    """The texts that may replace one node of a formula."""
    if isinstance(node, ast.Constant):
        steps = [1e-6, -1e-6, 3 * 2.0**-52, -3 * 2.0**-52]
        return [repr(node.value * (1 + step) if node.value else step) for step in steps]
    text = ast.unparse(node)
    if not any(isinstance(inner, ast.Name) and inner.id == "x" for inner in ast.walk(node)):
        return []
    return [f"({text}) + 1e-12", f"({text}) * {1 + 1e-6}", f"({text}) + 1e-9 * x"]


def variants(sample):
    """The sample, and then each small change to it."""
    tree = ast.parse(sample, mode="eval")
    indices = [node.slice for node in ast.walk(tree) if isinstance(node, ast.Subscript)]
    fixed = {inner for index in indices for inner in ast.walk(index)}
    found = [sample]
    for node in ast.walk(tree.body):
        for text in changes(node) if isinstance(node, ast.expr) and node not in fixed else ():
            replacement = ast.parse(text, mode="eval").body
            found.append(ast.unparse(copy.deepcopy(tree, {id(node): replacement})))
    return found


def traced(formulas):
    return actc.jit(lambda x: [eval(formula, TRACED | TYPED | {"x": x}) for formula in formulas])


def stabilized(formulas):
    return traced(formulas).lower(POINTS).mlir("stabilize")


class Precisely(ast.NodeTransformer):
    """Sends division and powers through `PRECISE`, where a pole or a complex result is NaN."""

    def visit_BinOp(self, node):
        self.generic_visit(node)
        name = {ast.Div: "divide", ast.Pow: "power"}.get(type(node.op))
        return ast.Call(ast.Name(name), [node.left, node.right], []) if name else node


def means(formula, constants, got):
    text = ast.unparse(Precisely().visit(ast.parse(formula)))
    exact = eval(text, vars(PRECISE) | constants | {"x": precise(POINTS)})
    return all(
        abs(a - b) <= ROUNDING * abs(b) if mp.isfinite(b) else not mp.isfinite(a)
        for a, b in zip(np.ravel(got), np.ravel(exact), strict=True)
    )


@pytest.mark.parametrize("sample", SAMPLES)
def test_small_changes_keep_their_meaning(sample):
    formulas = variants(sample)
    (function,) = functions(parse(stabilized(formulas))[0])
    results = zip(formulas, interpret(function, precise(POINTS)), strict=True)
    changed = [f for f, got in results if not means(f, TYPED, got) and not means(f, IRRATIONALS, got)]
    assert not changed


@pytest.mark.parametrize("sample", SAMPLES)
def test_each_sample_is_rewritten(sample):
    lowered, op = traced([sample]).lower(POINTS), f"act.{SAMPLES[sample]} "
    assert lowered.mlir("stabilize").count(op) > lowered.mlir().count(op)


def test_every_row_of_the_tables_has_a_sample(monkeypatch):
    unused = set()

    def watched(name, rule):
        unused.add(name)
        return lambda *terms: (unused.discard(name), rule(*terms))[1]

    for module in (stabilize, softmax, roots):
        for name, table in list(vars(module).items()):
            if name.isupper() and isinstance(table, list):
                rows = [(*row[:-1], watched((name, at), row[-1])) for at, row in enumerate(table)]
                monkeypatch.setattr(module, name, rows)
            for key, row in table.items() if name.isupper() and isinstance(table, dict) else ():
                if isinstance(row, roots.Root):
                    monkeypatch.setitem(table, key, dataclasses.replace(row, power=watched(key, row.power)))
                else:
                    monkeypatch.setitem(table, key, watched((name, key), row))
    assert unused
    stabilized(SAMPLES)
    assert not unused


def test_every_other_rule_has_a_sample():
    """A rule is a `return` in a function that gives a better term or None. Each must give a term."""
    unused = {}
    for module in (stabilize, softmax, roots):
        for node in ast.walk(ast.parse(inspect.getsource(module))):
            if isinstance(node, ast.FunctionDef) and ast.unparse(node.returns).endswith("| None"):
                for end in ast.walk(node):
                    if isinstance(end, ast.Return) and ast.unparse(end) != "return None":
                        unused[module.__file__, end.lineno] = range(end.lineno, end.end_lineno + 1)

    def watch(frame, event, result):
        if event == "return" and result is not None and frame.f_code.co_filename in files:
            for (file, first), lines in list(unused.items()):
                if file == frame.f_code.co_filename and frame.f_lineno in lines:
                    del unused[file, first]

    files = {file for file, _ in unused}
    sys.setprofile(watch)
    try:
        stabilized(SAMPLES)
    finally:
        sys.setprofile(None)
    assert files and not unused


@pytest.mark.parametrize("dtype, guard", [(np.float64, 1e-6), (np.float64, 2.2e-16), (np.float32, 1e-6)])
def test_compiled_guards_give_numpys_answer(dtype, guard):
    def formulas(p):
        one, x = 1 + guard, p - 1
        return [np.log(one - p), np.exp(x) - one, one - np.tanh(50 * p), np.log(one + np.exp(-200 * p))]

    p = np.ones(1, dtype)
    with np.errstate(under="ignore"):
        np.testing.assert_allclose(actc.jit(formulas)(p), formulas(p), rtol=4 * np.finfo(dtype).eps)


def test_a_constant_in_float32_is_exact_in_float32():
    weight, rate = np.float32(0.044715), np.float32(math.sqrt(2 / math.pi))
    gelu = actc.jit(lambda x: 0.5 * x * (1 + np.tanh(rate * (x + weight * x**3))))
    assert "gelu_tanh" in gelu.lower(np.ones(2, np.float32)).mlir("stabilize")
    assert "gelu_tanh" not in gelu.lower(np.ones(2, np.float64)).mlir("stabilize")
