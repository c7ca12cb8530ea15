"""`freeze` and `tree_map`."""

import gc
import weakref
from collections import namedtuple

import numpy as np
import pytest
from compare import close, floats, same_bits, widen

import actc


def test_frozen_arrays_are_copies_that_cannot_be_written(rng):
    w = floats(rng, 5, 4).T
    frozen = actc.freeze({"w": w, "tied": w, "rate": 0.1, "more": [np.arange(3)]})
    same_bits(frozen["w"], w)
    assert frozen["rate"] == 0.1 and frozen["tied"] is frozen["w"] is actc.freeze(frozen)["w"]
    assert not np.may_share_memory(frozen["w"], w) and w.flags.writeable
    for write in (lambda: frozen["w"].fill(0), lambda: frozen["more"][0].setflags(write=True)):
        with pytest.raises(ValueError, match="read-only|WRITEABLE"):
            write()


def layer(x, w):
    return np.tanh(x @ w.T)


def recurrence(x, w):
    return actc.scan(lambda h, row: (np.tanh(h @ w + row),) * 2, x[0], x)[1]


@pytest.mark.parametrize(("function", "rows"), [(layer, 20), (layer, 300), (recurrence, 5)])
def test_each_frozen_weight_is_packed_once_and_changes_no_bit(function, rows, rng):
    x, kernel = floats(rng, rows, 400), actc.jit(function)
    weights = [floats(rng, 400, 400, scale=0.05) for _ in range(2)]
    weights.append(np.asfortranarray(weights[0]))
    frozen = actc.freeze(weights)
    for _ in range(2):
        for plain, cold in zip(weights, frozen, strict=True):
            same_bits(kernel(x, plain), kernel(x, cold))
    assert [len(w.base) for w in frozen] == [1, 1, 1]
    same_bits(actc.jit(lambda x: function(x, frozen[1]))(x), kernel(x, weights[1]))
    assert len(frozen[1].base) == 1, "another kernel finds the same panels"
    assert "packing" not in str(kernel.profile(x, frozen[0]))


def test_the_panels_go_when_their_array_does(rng):
    x, w, kernel = floats(rng, 20, 100), actc.freeze(floats(rng, 90, 100)), actc.jit(layer)
    close(kernel(x, w), layer(widen(x), widen(w)))
    (panels,) = map(weakref.ref, w.base.values())
    del w
    gc.collect()
    assert panels() is None
    other = actc.freeze(floats(rng, 90, 100))
    close(kernel(x, other), layer(widen(x), widen(other)))


def test_a_frozen_capture_works_wherever_a_plain_one_does(rng, tmp_path):
    x, w = floats(rng, 20, 100), actc.freeze(floats(rng, 90, 100, scale=0.1))
    kernel = actc.jit(lambda x: layer(x, w))
    value, pullback = actc.vjp(kernel, x)
    close(pullback(value), ((1 - value**2) * value) @ widen(w))
    close(actc.jax.wrap(kernel)(x), value)
    kernel.lower(x).export(tmp_path, "layer")
    assert "actc_kept" not in (tmp_path / "layer.c").read_text()


def test_tree_map():
    point = namedtuple("point", "x y")
    first, second = {"a": [1, point(2, 3)], "b": None}, {"b": None, "a": [10, point(20, 30)]}
    assert actc.tree_map(lambda a, b: a + b, first, second) == {"a": [11, point(22, 33)], "b": None}
    step = actc.jit(lambda p, g: actc.tree_map(lambda p, g: p - 0.5 * g, p, g))
    assert step({"w": np.ones(2)}, {"w": np.ones(2)})["w"].tolist() == [0.5, 0.5]
    with pytest.raises(ValueError, match=r"trees like \[\*, \*\], not \[\*\]"):
        actc.tree_map(max, [1, 2], [1])


def test_a_tied_and_narrow_weight_is_streamed(rng):
    tied = lambda table, ids: table.astype("f") @ table[ids].astype("f").sum(0)
    table, ids = rng.standard_normal((5000, 256)), np.array([3, 7])
    assert "arr.contract" in actc.jit(tied).lower(table.astype("f"), ids).mlir("form-contractions")
    narrow, x = table.astype("e"), rng.standard_normal(5000, "f")
    for function, operand in ((tied, ids), (lambda table, x: x @ table.astype("f"), x)):
        source = actc.jit(function).lower(narrow, operand, target="avx2").c_source
        assert "_mm256_cvtph_ps(_mm_loadu_si128" in source
        assert ("prefetch" in source) == (function is not tied)  # Dots read long runs, which need none.
        np.testing.assert_allclose(actc.jit(function)(narrow, operand), function(narrow, operand), atol=2e-3)


def test_a_frozen_weight_that_is_copied_at_each_call_is_not_kept(rng):
    w, x = floats(rng, 96, 80) + 1j * floats(rng, 96, 80), floats(rng, 16, 80) + 0j
    frozen = actc.freeze(w.T)
    close(actc.jit(lambda x: x @ frozen)(x), x @ w.T)
    close(actc.jit(np.matmul)(x, frozen), x @ w.T)
