"""Loops and branches whose state is in the attributes and items of what the function has made."""

import copy
import dataclasses
import types

import numpy as np
import pytest
from compare import check_as_python, check_gradients

import actc

pytestmark = pytest.mark.usefixtures("quick_compiles")
RAIN = np.random.default_rng(0).exponential(2, 300)


class Bucket:
    def __init__(self, capacity, rate):
        self.capacity, self.rate, self.level, self.spills, self.levels = capacity, rate, 0, 0, []

    def step(self, rain):
        self.level += rain
        if self.level > self.capacity:
            self.spilt, self.level = self.level - self.capacity, self.capacity
            self.spills += 1
            return self.spilt
        self.level *= 1 - self.rate
        return 0.0

    def run(self, rains):
        self.spilt = 0.0
        for rain in rains:
            self.step(rain)
            self.levels.append(self.level)


def bucket(p):
    model = Bucket(9 + p[0], 0.1 * p[1] ** 2)
    model.run(RAIN[:100])
    model.levels.append(1.5)
    model.run(RAIN[100:])
    return np.array(model.levels) + model.spills * model.spilt


def dict_of_states(p):
    state, out = {"soil": 5.0}, {"flow": [], "soil": []}
    for day in range(len(RAIN)):
        state["soil"] += RAIN[day]
        flow = 0.0
        if state["soil"] > 9 + p[0]:
            flow, state["soil"] = state["soil"] - 9 - p[0], 9 + p[0]
        state["soil"] *= 0.9
        out["flow"].append(flow)
        out["soil"].append(state["soil"])
    return np.array(out["flow"]) * np.array(out["soil"])


@dataclasses.dataclass
class Spring:
    x: np.ndarray
    v: np.ndarray
    time: float = 0
    path: list = dataclasses.field(default_factory=list)

    def advance(self, dt):
        self.v -= dt * np.sin(self.x + self.time)
        self.previous, self.x = self.x, self.x + dt * self.v
        self.time += dt
        self.path.append(self.x)


def until_a_time(p):
    spring = Spring(p.copy(), np.zeros(2))
    spring.previous = p
    while spring.time < 3 + p[0] ** 2:
        spring.advance(0.0513)
    return np.array(spring.path).sum(0) + spring.previous * spring.v


def changed_and_returned(p):
    def step(state, rain):
        if rain > 6:
            state["x"] = 0.5 * state["x"]
            return state
        state["x"] = np.sin(state["x"] + rain * p[1])
        return state

    state = dict(x=p[0])
    for rain in RAIN:
        state = step(state, rain)
    return state["x"]


def in_a_list_and_a_namespace(p):
    pair, best = [p[0], p[1]], types.SimpleNamespace(value=-9.0)
    for rain in RAIN:
        pair[0], pair[-1] = pair[1], np.sin(pair[0] + rain)
        if pair[1] > best.value:
            best.value = pair[1]
    return np.array(pair) + best.value


OUTSIDE = Bucket(9.0, 0.1)
OUTSIDE.spilt = 0.0


def on_a_copy(p):
    model = copy.copy(OUTSIDE)
    model.rate = 0.1 * p[0] ** 2
    return np.array([model.step(rain) for rain in RAIN])


@pytest.mark.parametrize(
    "function",
    [bucket, dict_of_states, until_a_time, changed_and_returned, in_a_list_and_a_namespace, on_a_copy],
)
def test_it_stays_a_loop(function):
    p = np.array([0.7, 0.9])
    check_as_python(function, p)
    check_gradients(function, p, tolerance=1e-4)
    text = actc.jit(function).lower(p).mlir()
    assert "flow.loop" in text and text.count("\n") < 400


def test_a_dict_among_the_arguments_is_the_functions_own():
    def decay(state):
        while state["x"] > 1:
            state["x"] = state["x"] / 2
        return state["x"]

    state = {"x": np.array(100.0)}
    assert actc.jit(decay)(state) == 100 / 128 and state["x"] == 100


def second_name_for_a_list(x):
    model = Bucket(1.0, 1.0)
    levels = model.levels
    for each in x:
        model.levels.append(each)
    return np.array(levels)


def second_name_inside_the_loop(x):
    model, total = Bucket(1.0, 1.0), 0.0
    model.levels.append(0.5)
    for at in range(len(x)):
        model.levels.append(x[at])
        levels = model.levels
        model.levels.append(2 * x[at])
        total += levels[-1]
    return total


def second_name_after_the_loop(x):
    model = Bucket(1.0, 1.0)
    for each in x:
        model.levels.append(each)
    levels = model.levels
    model.levels.append(7.0)
    return np.array(levels)


def one_of_two_dicts(x):
    first = {"x": x[0]}
    if x[1] > 0:
        first["x"], chosen = x[2], first
    else:
        chosen = {"x": x[3]}
    return chosen["x"], first["x"]


def a_dict_that_is_the_same_only_at_first(x):
    first = {"x": x[0]}
    latest, total = first, 0.0
    for each in x:
        first["x"] = first["x"] + each
        total += latest["x"]
        latest = {"x": each}
    return total


class Clipped:
    def __init__(self):
        self._x = 0.0

    @property
    def x(self):
        return self._x

    @x.setter
    def x(self, value):
        self._x = np.minimum(value, 9.0)


def through_a_setter(x):
    model = Clipped()
    for each in x:
        model.x += each
    return model.x


def asked_whether_it_is_set(x):
    model, total = Clipped(), 0.0
    for each in x:
        total += model.last if hasattr(model, "last") else 100.0
        model.last = each
    return total


def inside_a_nested_kernel(x):
    state = {"x": 0.0}

    @actc.jit
    def add(each):
        state["x"] = state["x"] + each
        return each

    for each in x:
        add(each)
    return state["x"]


@pytest.mark.parametrize(
    "function",
    [
        second_name_for_a_list,
        second_name_inside_the_loop,
        second_name_after_the_loop,
        one_of_two_dicts,
        a_dict_that_is_the_same_only_at_first,
        through_a_setter,
        asked_whether_it_is_set,
    ],
)
def test_what_is_no_plain_variable_keeps_pythons_meaning(function):
    check_as_python(function, np.arange(1.0, 41))


def test_a_store_inside_a_nested_kernel_is_made_in_each_step():
    assert actc.jit(inside_a_nested_kernel)(np.arange(1.0, 41)) == 820


def test_an_attribute_that_only_the_data_may_set_is_refused():
    def swing(x):
        spring = Spring(x.copy(), np.zeros(2))
        while spring.time < x[0]:
            spring.advance(0.1)
        return spring.x

    with pytest.raises(actc.TraceError, match="sets `.previous`, which has no value before it"):
        actc.jit(swing)(np.ones(2))
