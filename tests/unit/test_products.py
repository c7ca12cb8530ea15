"""Matrix products of many shapes and layouts, against NumPy in float64, on each way to schedule them."""

import re

import numpy as np
import pytest
from compare import close, floats, same_bits, widen

import actc

SMALL_MACHINE = "l1=2048,l2=32768,thread_cost=1"
PRODUCTS = {
    "plain": (lambda a, b: a @ b, lambda m, k, n: [(m, k), (k, n)]),
    "left transposed": (lambda a, b: a.T @ b, lambda m, k, n: [(k, m), (k, n)]),
    "right transposed": (lambda a, b: a @ b.T, lambda m, k, n: [(m, k), (n, k)]),
    "batched, with an epilogue": (lambda a, b: abs(a @ b), lambda m, k, n: [(3, m, k), (3, k, n)]),
}


def temporary_bytes(function, *specs):
    text = actc.jit(function).lower(*specs).mlir(after="plan-memory")
    return sum(map(int, re.findall(r"act.memory = #act.exprs<(\d+), (\d+)>", text)[-1]))


@pytest.mark.parametrize("name", PRODUCTS)
@pytest.mark.parametrize(
    "shape, dtype",
    [
        ((3, 530, 300), np.float32),
        ((13, 300, 150), np.float64),
        ((70, 259, 133), np.float32),
        ((1001, 40, 5), np.float64),
        ((3, 3, 3), np.float32),
    ],
)
def test_a_product_has_the_same_bits_on_any_machine(name, shape, dtype, rng, monkeypatch):
    function, shapes = PRODUCTS[name]
    a, b = (floats(rng, *each).astype(dtype) for each in shapes(*shape))
    found = actc.jit(function)(a, b)
    close(found, function(widen(a), widen(b)))
    monkeypatch.setenv("ACTC_MACHINE", SMALL_MACHINE)
    same_bits(actc.jit(function)(a, b), found)


@pytest.mark.parametrize("name", PRODUCTS)
def test_named_sizes_give_the_bits_of_plain_ones(name, rng):
    function, shapes = PRODUCTS[name]
    compiled = actc.jit(function).lower(*(actc.Spec(each, "f") for each in shapes("m", "k", "n"))).compile()
    for shape in [(1, 1, 1), (5, 0, 3), (7, 256, 64), (29, 513, 700), (1000, 9, 65)]:
        a, b = (floats(rng, *each) for each in shapes(*shape))
        close(compiled(a, b), function(widen(a), widen(b)))
    same_bits(compiled(a, b), actc.jit(function)(a, b))


@pytest.mark.parametrize("terms", [(300,), (11, 30), (2, 270)])
def test_a_left_factor_whose_terms_collide_in_the_cache_is_copied_in_strips(terms, rng, tmp_path):
    def function(a, b):
        return np.tensordot(a[..., :509], b, (range(len(terms)),) * 2)

    a, b = floats(rng, *terms, 512), floats(rng, *terms, 150)
    lowered = actc.jit(function).lower(a, b)
    found, text = lowered.compile()(a, b), lowered.mlir(after="choose-schedule")
    close(found, function(widen(a), widen(b)))
    assert ", pack [i1]" in text
    (tmp_path / "in_place.mlir").write_text(text.replace(", pack [i1]", ""))
    same_bits(lowered.with_schedule(tmp_path / "in_place.mlir").compile()(a, b), found)


@pytest.mark.parametrize("rows", [2, 64, "n"])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_large_weight_is_never_packed_whole(rows, is_transposed):
    shapes = [(rows, 768), (50_000, 768) if is_transposed else (768, 50_000)]
    function = PRODUCTS["right transposed" if is_transposed else "plain"][0]
    assert temporary_bytes(function, *(actc.Spec(shape, "f") for shape in shapes)) < 4 << 20


@pytest.mark.parametrize("rows", [1, 4, 40])
@pytest.mark.parametrize("dtype", [np.float16, np.int8])
def test_narrow_weights_are_widened_in_registers(rows, dtype, rng):
    def function(x, w, scale):
        return x @ (w.astype("f") * scale)

    x, w, scale = floats(rng, rows, 700), floats(rng, 700, 2100, scale=20).astype(dtype), floats(rng, 2100)
    close(actc.jit(function)(x, w, scale), widen(x) @ (w.astype(float) * scale))
    assert temporary_bytes(function, x, w, scale) < w.nbytes
