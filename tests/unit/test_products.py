"""Matrix products of many shapes and layouts, against NumPy in float64, on each way to schedule them."""

import re

import numpy as np
import pytest
from compare import check_values, close, floats, same_bits, widen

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


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_threads_that_share_blocks_of_terms_keep_the_bits(dtype, rng, three_threads, monkeypatch):
    def function(x, w):
        return np.tanh(x @ w.astype(np.float32))

    x, w = floats(rng, 1, 256 * 19) / 50, floats(rng, 256 * 19, 269).astype(dtype)
    monkeypatch.setenv("ACTC_MACHINE", SMALL_MACHINE)
    lowered = actc.jit(function).lower(x, w)
    assert "threads [i3]" in lowered.mlir(after="choose-schedule")
    found = lowered.compile()(x, w)
    close(found, np.tanh(widen(x) @ widen(w)))
    monkeypatch.setenv("ACTC_MACHINE", f"l2={1 << 30}")
    same_bits(actc.jit(function)(x, w), found)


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


@pytest.mark.parametrize("shape", [(3, 4500, 9), (7, 37, 50), (1, 1000, 13), (5, 32, 8)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_few_rows_are_dots_with_a_transposed_factor(shape, dtype, rng, monkeypatch):
    function, shapes = PRODUCTS["right transposed"]
    a, b = (floats(rng, *each).astype(dtype) for each in shapes(*shape))
    assert "in_lanes" in actc.jit(function).lower(a, b).mlir("form-stages")
    found = actc.jit(function)(a, b)
    close(found, function(widen(a), widen(b)))
    monkeypatch.setenv("ACTC_TARGET", "scalar")
    same_bits(actc.jit(function)(a, b), found)


def test_a_few_rows_keep_their_bits_after_other_sizes(rng):
    kernel = actc.jit(lambda a, b: a @ b.T)
    for rows, terms in [(20, 100), (30, 100), (5, 100), (5, 90), (5, 20)]:
        a, b = floats(rng, rows, terms), floats(rng, 40, terms)
        same_bits(kernel(a, b), actc.jit(lambda a, b: a @ b.T)(a, b))


def test_threads_that_share_columns_take_no_vector_from_outside(rng):
    x, y = floats(rng, 100_000, 3, dtype=np.float16), floats(rng, 9, 5, dtype=np.float16)
    close(actc.jit(lambda x, y: y[:3, 1:4] @ x.T)(x, y), y[:3, 1:4].astype(float) @ x.T.astype(float), 2e-3)


@pytest.mark.parametrize("function", [lambda a: a.swapaxes(-1, -2) @ a, lambda a: a @ a.swapaxes(-1, -2)])
@pytest.mark.parametrize("shape", [(301, 70), (2, 65, 130)])
def test_half_of_a_gram_matrix_is_mirrored(function, shape, rng, monkeypatch):
    a = floats(rng, *shape)
    assert " lower " in actc.jit(function).lower(a).mlir("form-stages")
    found = actc.jit(function)(a)
    close(found, function(widen(a)))
    monkeypatch.setenv("ACTC_MACHINE", SMALL_MACHINE)
    same_bits(actc.jit(function)(a), found)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("ij,kl,jk->il", [(90, 90)] * 3),
        ("ij,jk,kl,l->i", [(90, 90)] * 3 + [(90,)]),
        ("ij,kl->", [(90, 90)] * 2),
    ],
)
def test_einsum_chooses_its_order(subscripts, shapes, rng):
    kernel, args = actc.jit(lambda *x: np.einsum(subscripts, *x)), [floats(rng, *each) for each in shapes]
    close(kernel(*args), np.einsum(subscripts, *map(widen, args), optimize=True))
    assert kernel.lower(*args).cost.operations < (3 * 90**3 if "il" in subscripts else 30 * 90**2)


def unaligned(array):
    moved = np.ndarray(array.shape, array.dtype, bytearray(array.nbytes + 1), 1)
    moved[...] = array
    return moved


LAYOUTS = {
    "unaligned": unaligned,
    "column-major": np.asfortranarray,
    "both": lambda w: unaligned(w.T).T,
    "sliced": lambda w: np.repeat(np.pad(w, 3), 2, 0)[6:-6:2, 3:-3],
    "repeated": lambda w: np.broadcast_to(w[0], w.shape),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_weights_are_read_where_they_lie(layout, rng):
    passed = actc.jit(lambda x, w: x @ w)
    for rows, columns in [(2, 100), (30, 100), (30, 120), (30, 130)]:
        x, w = floats(rng, rows, 70), LAYOUTS[layout](floats(rng, 70, columns))
        close(passed(x, w), widen(x) @ widen(w))
    assert passed._history.count == 3, "new strides are new sizes, and no more"
    close(passed(x, w[::-1]), widen(x) @ widen(w[::-1]))
    captured = actc.jit(lambda x: x @ w)
    close(captured(x), widen(x) @ widen(w))
    assert passed.profile(x, w).copies == captured.profile(x).copies == []
    if w.flags.writeable:
        w += 1
        close(captured(x), widen(x) @ widen(w))


@pytest.mark.parametrize("dots", [0, 1])
def test_bytes_multiply_exactly_whatever_their_signs(dots, rng, monkeypatch):
    monkeypatch.setenv("ACTC_MACHINE", f"dots={dots}")
    args = [rng.integers(0, 256, shape).astype(kind) for shape in [(13, 301), (301, 37)] for kind in "bB"]

    def products(*args):
        return [a.astype(np.int32) @ b.astype(np.int32) for a in args[:2] for b in args[2:]]

    kernel = actc.jit(products)
    assert ("quads" in kernel.lower(*args, target="avx2").mlir("form-contractions")) == bool(dots)
    for found, wanted in zip(kernel(*args), products(*args), strict=True):
        same_bits(found, wanted)


@pytest.mark.parametrize(("batches", "rows"), [(33, 33), (40, 6), (60, 5)])
def test_a_batched_product_whose_rows_are_summed_down_their_columns(batches, rows, rng, unoptimised):
    """The sum takes a fixed number of rows at a time, which may end inside a matrix."""

    def with_totals(a, b):
        scaled = a @ np.tanh(b).swapaxes(1, 2) / 8
        return scaled, scaled.sum((0, 1))

    check_values(with_totals, rng.standard_normal((batches, rows, 9)), rng.standard_normal((batches, 33, 9)))
