"""Each form of call is taken by the shim alone once it has been seen, and only when it is that form."""

import pickle

import numpy as np
import pytest

import actc
from actc.frontend.calls.program import Program


def affine(x, scale=2.0):
    return x * scale + 1


def without_python(kernel):
    def fail(*args):
        raise AssertionError("the call went through Python")

    kernel._call = fail
    return kernel


FORMS = {
    "keyword": lambda f, x: f(x, scale=x[0].item()),
    "all keywords": lambda f, x: f(scale=3.0, x=x),
    "strided": lambda f, x: f(x[::2]),
    "reversed": lambda f, x: f(x[::-1]),
    "transposed": lambda f, x: f(x.reshape(4, 6).T),
    "broadcast": lambda f, x: f(x.reshape(4, 6), x[:6]),
    "lone float": lambda f, x: f(x[0].item()),
    "lone integer": lambda f, x: f(int(100 * x[0])),
    "float64 scalar": lambda f, x: f(x, x[0]),
    "float32 scalar": lambda f, x: f(x, np.float32(x[0])),
    "integer scalar": lambda f, x: f(x, np.int8(9 * x[0])),
}


@pytest.mark.parametrize("make", [actc.jit, actc.elementwise])
@pytest.mark.parametrize("form", FORMS)
def test_a_second_call_needs_no_python(make, form, rng):
    kernel, call = make(affine), FORMS[form]
    call(kernel, rng.random(24))
    x = rng.random(24)
    np.testing.assert_allclose(call(without_python(kernel), x), call(affine, x), rtol=1e-15)


@pytest.mark.parametrize("make", [actc.jit, actc.elementwise])
def test_forms_in_any_order_are_not_mistaken_for_each_other(make, rng):
    kernel, calls = make(affine), list(FORMS.values())
    for at in rng.integers(0, len(calls), 100):
        x = rng.random(24)
        got, expected = calls[at](kernel, x), np.asarray(calls[at](affine, x))
        np.testing.assert_allclose(got, expected, rtol=1e-15, strict=True)


def in_rows(x, width):
    return x.reshape(-1, width).sum(1)


def by_name(x, number):
    return x * len(str(number))


@pytest.mark.parametrize(
    ("make", "function", "numbers"),
    [
        (actc.jit, in_rows, [2, 3]),
        (actc.jit, in_rows, [np.int16(2), np.int16(3)]),
        (actc.jit, by_name, [0.0, -0.0, 0.25]),
        (actc.jit, by_name, [1 + 2j, 1 + 2.5j]),
        (actc.elementwise, by_name, [1, 100]),
    ],
)
@pytest.mark.parametrize("step", [1, 2])
def test_a_number_that_was_specialised_on_is_checked_by_the_shim(make, function, numbers, step, rng):
    kernel, x = make(function), rng.random(24)[::step]
    for number in numbers:
        np.testing.assert_allclose(kernel(x, number), function(x, number))
    for number in numbers:
        np.testing.assert_allclose(without_python(kernel)(x, number), function(x, number))


OUTS = {
    "apart": lambda a: (a[:10], a[10:20]),
    "in place": lambda a: (a[:10], a[:10]),
    "strided": lambda a: (a[:20:2], a[39:19:-2]),
    "strided in place": lambda a: (a[::4], a[::4]),
}
OVERLAPS = {
    "shifted": lambda a: (a[:10], a[1:11]),
    "reversed": lambda a: (a[:10], a[9::-1]),
    "from the other end": lambda a: (a[:20:2], a[25:5:-2]),
}


def check_out(kernel, views, a):
    expected = a.copy()
    x, out = views(expected)
    out[...] = affine(x, 3.0)
    x, out = views(a)
    assert kernel(x, out=out, scale=3.0) is out
    np.testing.assert_array_equal(a, expected)


@pytest.mark.parametrize("name", OUTS)
def test_out_needs_no_python(name):
    kernel = actc.elementwise(affine)
    check_out(kernel, OUTS[name], np.arange(40.0))
    check_out(without_python(kernel), OUTS[name], np.arange(40.0) * 2)


def test_an_out_that_overlaps_is_noticed_after_one_that_did_not():
    kernel = actc.elementwise(affine)
    for views in (*OUTS.values(), *OVERLAPS.values()):
        check_out(kernel, views, np.arange(40.0))


def test_an_out_that_has_become_read_only():
    kernel, out = actc.elementwise(affine), np.empty(5)
    kernel(np.ones(5), out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        kernel(np.ones(5), out=out)


def test_an_integer_that_no_longer_fits():
    kernel = actc.elementwise(lambda x: x // 2)
    assert kernel(7) == 3
    assert kernel(2**63 + 2) == 2**62 + 1


def prefix_sum(x, count):
    total = 0.0
    for i in range(count):
        total += x[i]
    return total


@pytest.mark.parametrize("kind", [int, np.int64, np.int32])
def test_a_new_trip_count_needs_no_python(kind):
    kernel, x = actc.jit(prefix_sum), np.arange(100.0)
    kernel(x, kind(50))
    assert [without_python(kernel)(x, kind(count)) for count in (51, 100, 3)] == [1275, 4950, 3]


def test_a_count_is_checked_against_what_its_trace_assumed():
    kernel, x = actc.jit(prefix_sum), np.arange(100.0)
    assert [kernel(x, count) for count in (50, 0, -3, 1, 100)] == [1225, 0, 0, 0, 4950]
    for count in (101, 2**31 + 5, 2**40):
        with pytest.raises(IndexError, match="index 100 is out of bounds"):
            kernel(x, count)


def test_a_count_that_sets_the_size_of_a_result():
    def powers(x, count):
        found = []
        for i in range(count):
            found.append(x**i)
        return np.array(found)

    kernel = actc.jit(powers)
    for count in (40, 50, 40, 41):
        np.testing.assert_allclose(kernel(1.1, count), powers(1.1, count))


@pytest.mark.parametrize("make", [actc.jit, actc.elementwise])
def test_a_lowered_kernel_needs_no_python_either(make, rng, monkeypatch):
    compiled = make(affine).lower(actc.Spec("n", float), scale=1.0).compile()

    def check_forms():
        x, scale = rng.random(24), rng.random()
        for view in (x, x[:7], x[::2], x[::-1]):
            np.testing.assert_allclose(compiled(view, scale=scale), affine(view, scale), rtol=1e-15)

    check_forms()
    with pytest.raises(TypeError, match="lowered for"):
        compiled(np.ones(24, np.float32), scale=1.0)
    monkeypatch.delattr(Program, "run")
    check_forms()


def test_a_lowered_kernel_writes_to_a_strided_argument_at_every_call():
    def double(x):
        x *= 2

    compiled, x = actc.jit(double).lower(np.ones(3)).compile(), np.ones(6)
    for view in (x[:3], x[::2], x[::2], x[:3]):
        compiled(view)
    assert x.tolist() == [16, 4, 16, 1, 4, 1]


def test_a_lowered_kernel_sees_changes_to_what_it_captures():
    settings, weights = {"shift": 1.0}, np.ones(6)
    for captured in (weights[:3], weights[::2]):
        function = lambda x: x * captured + settings["shift"]  # noqa: B023, E731
        compiled = actc.jit(function).lower(np.ones(3)).compile()
        for shift in (1.0, 1.0, 5.0, 5.0):
            settings["shift"] = shift
            weights += 1
            np.testing.assert_array_equal(compiled(np.ones(3)), function(np.ones(3)))


def test_a_short_count_that_orders_a_sum_does_not_leave_the_shim(monkeypatch, quick_compiles):
    def function(x, end):
        return np.sum(x[:end] @ x[:end].T)

    kernel, x, slow_calls = actc.jit(function), np.linspace(0, 1, 64 * 40).reshape(64, 40), []
    for end in range(14, 20):
        kernel(x, end)
    monkeypatch.setattr(kernel, "_call", lambda *call, slow=kernel._call: slow_calls.append(1) or slow(*call))
    for end in range(20, 30):
        assert kernel(x, end) == pytest.approx(function(x, end))
    assert not slow_calls


def test_an_unpickled_array_has_the_same_form():
    kernel, x = actc.jit(affine), np.arange(4.0)
    kernel(x)
    assert without_python(kernel)(pickle.loads(pickle.dumps(x))).tolist() == [1, 3, 5, 7]
