"""Less usual Python around loops and branches, and loops that passes once got wrong. Python is the judge."""

import contextlib
import itertools

import numpy as np
import pytest
from compare import check_as_python, check_gradients

import actc

pytestmark = pytest.mark.usefixtures("quick_compiles")
BODY = 2.0


class Temperature:
    def __init__(self, kelvin):
        self.kelvin = kelvin

    @property
    def celsius(self):
        return self.kelvin - 273.0

    @celsius.setter
    def celsius(self, value):
        self.kelvin = value + 273.0

    def __getitem__(self, index):
        return self.kelvin[index]

    def __setitem__(self, index, value):
        self.kelvin[index] = value


def updates_through_setters(x):
    heat = Temperature(x * 1)
    heat.celsius += 1.0
    heat[[0, 1]] += 10
    return heat.kelvin


class Counting(Temperature):
    stores = 0

    def __setattr__(self, name, value):
        object.__setattr__(self, "stores", self.stores + 1)
        object.__setattr__(self, name, value)

    @property
    def level(self):
        return self.kelvin

    @level.setter
    def level(self, value):
        pass


def counts_its_own_stores(x):
    heat = Counting(x * 1)
    for _ in range(60):
        heat.level *= 0.9
    return heat.kelvin + heat.stores


def returns_through_a_finally(x):
    try:
        if x[0] > 0:
            return x[1]
        return x[2]
    finally:
        x[0] = 7.0


def reads_in_a_lazy_generator(x):
    factor, total = 1.0, 0.0
    for i, value in enumerate(factor * weight for weight in (1.0, 2.0, 3.0)):
        total = total + value
        if x[i] > 0:
            factor = 10.0
    return x[0] + total


def reads_beside_a_comprehensions_variable(x):
    def shifted():
        return k + sum(k for k in range(3))

    k = 0.0
    if x[0] > 0:
        k = 5.0
    return x[0] + shifted()


def logged(log):
    for value in range(5):
        log.append(value)
        yield value


def breaks_out_of_a_generator(x):
    log = []
    for value in itertools.islice(logged(log), 4):
        if value > x[0]:
            break
    return x[0] * len(log)


def sets_the_parts_of_a_selection(x):
    chosen, others = (x + 1j)[x > 0], x[x < 0]
    chosen.imag, others.flat = 0, 2
    return np.abs(chosen).sum() + others.copy(order="C").sum()


def suppresses_an_error(x):
    k = 0.0
    with contextlib.suppress(KeyError):
        if x[0] > 0:
            k = 5.0
        k = {}["missing"]
    return x[0] * k


def has_effects_in_a_default_and_a_guard(x):
    items, total = list(range(200)), 0.0
    for value in x:
        total += (lambda last=items.pop(): last)() * value  # noqa: B008
    for value in x:
        match 1:
            case 1 if items.pop():
                total += value
    return total + len(items)


def has_the_names_of_placeholders(x):
    ITEM = []
    for value in x:
        ITEM.append(value * BODY)
    return np.array(ITEM)


def reads_past_the_end_only_in_a_loop_of_no_steps(x):
    pairs = np.zeros((len(x), len(x)))
    for i in range(len(x)):
        for j in range(i + 1, len(x)):
            pairs[i, j] = x[i + 1] * x[j]
    return pairs


def counts_under_many_conditions(x):
    count = 0
    for value in x:
        for limit in (-0.5, 0.0, 0.5) * 12:
            if value > limit:
                count += 1
    return np.array(count)


@pytest.mark.parametrize(
    "function",
    [
        updates_through_setters,
        counts_its_own_stores,
        returns_through_a_finally,
        reads_in_a_lazy_generator,
        reads_beside_a_comprehensions_variable,
        breaks_out_of_a_generator,
        sets_the_parts_of_a_selection,
        suppresses_an_error,
        has_effects_in_a_default_and_a_guard,
        has_the_names_of_placeholders,
        reads_past_the_end_only_in_a_loop_of_no_steps,
        counts_under_many_conditions,
    ],
)
def test_it_means_what_it_does_in_python(function):
    check_as_python(function, np.sin(np.arange(1.0, 41)))


def has_temporaries_in_a_with(x):
    with contextlib.nullcontext():
        while np.sum(x * x) > 0.01:
            steps = x * 0.1, x * 0.2
            x = x - steps[0]
        if x.ndim == 1:
            return x
    return -x


def updates_through_setters_in_a_while(x):
    heat = Temperature(x + 2)
    while heat.kelvin.sum() > 1:
        heat[:] *= 0.9
        heat.celsius -= 0.01
    return heat.kelvin


def batches(x):
    for k in range(4):
        yield x * k


def stops_early_among_batches(x):
    for _ in range(8):
        for batch in batches(x):
            x = x - 0.1 * batch
            if x.sum() < 0:
                break
    return x


@pytest.mark.parametrize(
    "function", [has_temporaries_in_a_with, updates_through_setters_in_a_while, stops_early_among_batches]
)
def test_it_needs_no_paths_in_python(function):
    check_as_python(function, np.sin(np.arange(1.0, 41)))


def test_a_loop_on_threads_checks_an_index_from_outside_it(rng):
    def scaled_rows(a, weights, k):
        sums = np.zeros(len(a))
        for i in range(len(a)):
            sums[i] = a[i].sum() * weights[k]
        return sums

    a, weights = rng.random((2000, 300)), rng.random(5)
    check_as_python(scaled_rows, a, weights, 2)
    with pytest.raises(IndexError, match="index 7"):
        actc.jit(scaled_rows)(a, weights, 7)


def test_two_arrays_whose_writes_are_undone_share_one(rng):
    def both(x):
        a, b = x.copy(), x.copy()
        if x[0, 0] > 0:
            a[0, 0] = 2.0
            b = a.copy()
            for i in range(1, len(a)):
                a[i, 0] = np.sin(a[i - 1] @ a[i])
                b[i, 0] = np.sin(b[i - 1] @ b[i])
        return a * b

    check_gradients(both, rng.random((45, 45)) / 5)


def test_lambdas_on_one_line_are_not_confused_without_columns(tmp_path, python, monkeypatch):
    monkeypatch.setenv("PYTHONNODEBUGRANGES", "1")
    (tmp_path / "pair.py").write_text("f, g = (lambda x: x + 1), (lambda x: x * 10)")
    assert python("import actc, pair; print(actc.jit(pair.f)(1.0))").stdout == "2.0\n"
