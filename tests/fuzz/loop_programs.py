"""Random programs with loops, branches, jumps and aliased writes, checked against Python and central differences."""

import copy
import linecache
import random
import re

import numpy as np

import actc

PRELUDE = """\
import numpy as np

def relax(v, rate):
    for j in range(1, len(v)):
        if v[j] > 0.9:
            return v[j]
        v[j] += rate * np.sin(v[j - 1])
    return v[0]

def f(a, b, m, s, count):
    n = len(a)
    x, y, k = s, 0.5, 0
    c, d = np.zeros(n), a * 0.5
    log = [0.1, 0.2, s]
"""
VECTORS = ("a", "b", "c", "d")


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.pick, self.lines, self.indices, self.names = self.random.choice, [], [], 0

    def index(self):
        inside = [
            form.format(i) for i in self.indices for form in ("{}", "{}", "{} - 1", "n - 1 - {}", "{} // 2")
        ]
        return self.pick([*inside, *inside, "0", "-1", "2", "k % n", "int(abs(x) * 7) % n"])

    def scalar(self, depth=2):
        if depth and self.random.random() < 0.65:
            p, q = self.scalar(depth - 1), self.scalar(depth - 1)
            forms = [
                f"({p} + {q})",
                f"({p} - 0.5 * {q})",
                f"{p} * {q}",
                f"np.sin({p})",
                f"max({p}, {q} - 0.1)",
            ]
            return self.pick([*forms, f"({p} if {self.condition(0)} else {q})"])
        v, w, i, j = self.pick(VECTORS), self.pick(VECTORS), self.index(), self.index()
        elements = [f"{v}[{i}]", f"{v}[{i}]", f"m[{i}, {j}]", f"m[{i}][{j}]", "x", "y", "s", "0.3"]
        sums = [
            f"{v}[:{i}].sum()",
            f"np.dot({v}[{i}:], {w}[{i}:])",
            f"({v} * m[{i}]).mean()",
            f"{v}[{i}:{j}].sum()",
        ]
        return self.pick([*elements, *elements, *sums])

    def vector(self):
        v, w = self.pick(VECTORS), self.pick(VECTORS)
        forms = [
            f"np.tanh({v} + {self.scalar(1)})",
            f"0.5 * ({v} + {w}[::-1])",
            f"np.sin(m @ {v})",
            f"{v}.copy()",
        ]
        return self.pick([*forms, f"np.cos(m[{self.index()}] * {w})"])

    def condition(self, depth=1):
        if depth and self.random.random() < 0.3:
            p, q = self.condition(depth - 1), self.condition(depth - 1)
            return self.pick([f"({p} and {q})", f"({p} or not {q})"])
        on_data = [
            f"{self.scalar(0)} > {self.random.uniform(-0.5, 0.7):.3f}",
            f"-0.41 < {self.scalar(0)} < 0.43",
        ]
        return self.pick([*on_data, *on_data, "k % 2 == 0", *(f"{i} % 3 == 1" for i in self.indices)])

    def simple(self):
        v, w, i, p = self.pick(VECTORS), self.pick(VECTORS), self.index(), f"np.tanh({self.scalar()})"
        writes = [
            f"{v}[{i}] = {p}",
            f"{v}[{i}] += 0.1 * {p}",
            f"m[{i}, {self.index()}] = {p}",
            f"m[{i}][{self.index()}] *= {p}",
        ]
        slices = [
            *(f"{v}[1:] = 0.5 * ({v}[1:] + {w}[:-1])", f"{v}[:{i}] *= {p}", f"{v}[{i}:] = np.sin({w}[{i}:])"),
            *(
                f"m[{i}] = {self.vector()}",
                f"m[:, {i}] -= 0.1 * {v}",
                f"{v} *= 0.9",
                f"{v}[:] = {self.vector()}",
            ),
        ]
        numbers = [f"x = {p}", f"y += 0.1 * {p}", "x, y = y, x", "k += 1", f"log.append({p})"]
        numbers.append(f"log.append(0.5 * log[{self.pick([-1, -2, -3])}] + {p})")
        names = [
            f"c = {self.vector()}",
            f"d = {self.vector()}",
            "c, d = d, c",
            "a, b = b, a",
            f"c = {v}",
            f"d = m[{i}]",
        ]
        return self.pick(
            [
                *writes,
                *writes,
                *slices,
                *numbers,
                *numbers,
                *names[: self.pick([2, 3, 6])],
                f"x = relax({v}, 0.1)",
            ]
        )

    def block(self, indent, depth, in_loop):
        for _ in range(self.random.randint(1, 3)):
            kind = self.random.random() if depth else 1
            if kind < 0.3 or (depth == 3 and kind < 0.6):
                self.loop(indent, depth)
            elif kind < 0.55:
                self.branch(indent, depth, in_loop)
            else:
                self.lines.append(indent + self.simple())

    def loop(self, indent, depth):
        self.names += 1
        i, outer = f"i{self.names}", list(self.indices)
        ranges = [
            "n",
            "n",
            "1, n",
            "n - 1, -1, -1",
            "0, n, 2",
            "min(count, n)",
            "k % n",
            *outer,
            *(f"{j} + 1, n" for j in outer),
        ]
        heads = [[f"for {i} in range({each}):"] for each in ranges]
        heads.append([f"for {i}, y in enumerate({self.pick(VECTORS)}):"])
        heads.append([f"{i} = -1", f"while {i} < n - 1 and {self.condition(0)}:", f"    {i} += 1"])
        self.lines += [indent + line for line in self.pick(heads)]
        self.indices.append(i)
        self.block(indent + "    ", depth - 1, True)
        self.indices = outer
        if self.random.random() < 0.1:
            self.lines += [indent + "else:", indent + "    " + self.simple()]

    def branch(self, indent, depth, in_loop):
        for keyword in self.pick([["if"], ["if"], ["if", "else"], ["if", "elif", "else"]]):
            self.lines.append(f"{indent}{keyword}{f' {self.condition()}' * (keyword != 'else')}:")
            self.block(indent + "    ", depth - 1, in_loop)
            if self.random.random() < 0.3:
                self.lines.append(
                    indent + "    " + self.pick([*["break", "continue"] * 2 * in_loop, "return x, c + y"])
                )


def source_of(seed):
    writer = Writer(seed)
    writer.block("    ", 3, False)
    source = PRELUDE + "\n".join(writer.lines) + "\n    return x + y + k + np.sum(np.array(log)), c + d\n"
    return source if seed % 2 else with_fields(source, writer.random)


def with_fields(source, chooser):
    """The same program, with some of its variables in an object and in a dict."""
    for name in ("x", "y", "k", "c", "d", "log"):
        place = chooser.choice([name, f"state.{name}", f"state.{name}", f"table['{name}']"])
        source = re.sub(rf"\b{name}\b", place, source)
    source = source.replace("    n = len(a)\n", "    n, state, table = len(a), State(), {}\n")
    return f"class State:\n    pass\n\n{source}"


def function_from(source, file):
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    names = {"__name__": "fuzzed"}
    exec(compile(source, file, "exec"), names)
    return names["f"]


def _close(got, expected, tolerance=1e-7):
    return all(np.allclose(a, b, rtol=tolerance, atol=tolerance) for a, b in zip(got, expected, strict=True))


def check(seed):
    """Raise if actc is wrong. The result is `refused`, `unstable` or `right`."""
    f, rng = function_from(source_of(seed), f"<loops {seed}>"), np.random.default_rng(seed)
    n = int(rng.choice([5, 33, 70 if seed % 4 == 0 else 35]))
    floats = [rng.uniform(-1, 1, shape) for shape in (n, n, (n, n), ())]
    directions = [rng.standard_normal(x.shape) for x in floats]

    def arguments(step=0.0):
        *arrays, s = (x + step * direction for x, direction in zip(floats, directions, strict=True))
        return [*arrays, float(s), 7]

    def outcome(function, step=0.0):
        given = arguments(step)
        return [*copy.deepcopy(function(*given)), *given[:3]]

    expected = outcome(f)
    if not _close(outcome(f, 1e-12), expected, 1e-9):
        return "unstable"
    try:
        got = outcome(actc.jit(f))
    except (actc.TraceError, actc.LimitError):
        return "refused"
    assert _close(got, expected), "the values differ"

    def loss(a, b, m, s, count):
        number, vector = f(a, b, m, s, count)
        return number + np.sum(np.sin(vector)) + np.sum(a * b) + np.sum(np.cos(m))

    slopes = [(loss(*arguments(h)) - loss(*arguments(-h))) / (2 * h) for h in (1e-5, 1e-6)]
    if abs(slopes[0] - slopes[1]) > 1e-6 * (1 + abs(slopes[0])):
        return "right"
    try:
        if seed % 3:
            gradients = actc.grad(loss, (0, 1, 2, 3))(*arguments())
            slope = sum(np.sum(g * direction) for g, direction in zip(gradients, directions, strict=True))
        else:
            tangents = [*directions[:3], float(directions[3])]
            slope = actc.jvp(lambda *given: loss(*given, 7), arguments()[:4], tangents)[1]
    except actc.TraceError as error:  # The loss reads the arguments again, and they may have been swapped.
        assert "after a write to another" in str(error)
        return "refused"
    assert abs(slope - slopes[1]) < 1e-4 * (1 + abs(slope)), f"the slope is {slope}, not {slopes[1]}"
    return "right"
