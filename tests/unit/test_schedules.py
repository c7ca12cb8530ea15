"""Schedules that a person edits: a legal one gives the same bits, and any other a diagnostic."""

import random
import re

import numpy as np
import pytest
from compare import close, floats, same_bits, widen

import actc


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def outer_sum(x):
    return np.tanh(x[:, :, None] + x[:, None, :19])


def centred_columns(x):
    return x - x.mean(0)


def layer(x):
    return np.tanh(x @ x[:37].T) + 1


def scattered(x):
    total = np.zeros((7, 45), x.dtype)
    np.add.at(total, np.arange(70) * 3 % 7, x)
    return total


@pytest.fixture
def edited(tmp_path):
    def with_text(lowered, text):
        (tmp_path / "edited.mlir").write_text(text)
        return lowered.with_schedule(tmp_path / "edited.mlir")

    return with_text


def replaced(text, nest=None, whole=None):
    """The text with another schedule for its first nest, or for its first kernel."""
    if nest is not None:
        text = re.sub(r" schedule\(.*?\) :", f" schedule({nest}) :", text, count=1)
    if whole is not None:
        text = re.sub(r"#act.schedule<.*?>", f"#act.schedule<{whole}>", text, count=1)
    return text


@pytest.mark.parametrize(
    "function, nest, whole",
    [
        (outer_sum, "rows [i0], for [i2], for [i0], vector [i1]", "threads 1"),
        (outer_sum, "rows [i1], tile [i0] 16, tile [i2] 7, for [i1], for [i0], vector [i2]", "threads 4"),
        (outer_sum, "rows [i2], for [i0], vector [i1] 8, unroll [i2] 3", "tile 5, threads 2"),
        (layer, "rows [i0, i1], vector [i2] 8, unroll [i1] 3, pack", "tile 9, threads 1"),
        (layer, "rows [i0, i1], vector [i2] 32, unroll [i1] 2", ""),
        (layer, "rows [i0, i1], tile [i2] 16, vector [i2] 8, unroll [i1] 2, pack", None),
        (layer, "rows [i0, i1], tile [i2] 24, for [i1], vector [i2] 8, unroll [i1] 6, pack", None),
        (layer, "rows [i0, i1], tile [i2] 16, vector [i2] 8, unroll [i1] 4, pack [i2], threads [i2]", ""),
        (
            layer,
            "rows [i0, i1], tile [i2] 32, tile [i3] 7, vector [i2] 8, unroll [i1] 2, unroll [i2] 4",
            None,
        ),
        (softmax, None, "tile 3, threads 3"),
    ],
)
def test_an_edited_schedule_gives_other_code_and_the_same_bits(function, nest, whole, edited, rng):
    x = floats(rng, 70, 45)
    lowered = actc.jit(function).lower(x)
    other = edited(lowered, replaced(lowered.mlir(after="choose-schedule"), nest, whole))
    assert other.c_source != lowered.c_source
    close(other.compile()(x), function(widen(x)))
    same_bits(other.compile()(x), lowered.compile()(x))
    assert sum(row.operations for row in other.profile(x).rows) >= x.size


def random_nest(chooser, rank):
    axes = chooser.sample(range(rank), rank) if chooser.random() < 0.5 else list(range(rank))
    groups = [[axes[0]]]
    for at in axes[1:]:
        if chooser.random() < 0.25:
            groups[-1].append(at)
        else:
            groups.append([at])
    named = [f"[{', '.join(f'i{at}' for at in group)}]" for group in groups]
    tiles = [f"tile {name} {chooser.choice([1, 3, 8, 100])}" for name in named if chooser.random() < 0.3]
    loops = [f"for {name}" for name in named[:-1]] + [
        f"vector {named[-1]}{chooser.choice(['', '', ' 1', ' 8'])}"
    ]
    if len(named) > 1 and chooser.random() < 0.3:
        loops = [*loops[1:], f"unroll {named[0]} {chooser.choice([2, 3, 4])}"]
    return ", ".join([f"rows [i{chooser.choice(groups)[0]}]", *tiles, *loops])


@pytest.mark.parametrize("function", [softmax, outer_sum, centred_columns, layer, scattered])
def test_a_random_schedule_is_refused_or_changes_no_bit(function, edited, rng, monkeypatch):
    monkeypatch.setenv("ACTC_MACHINE", "thread_cost=1")
    x, chooser = floats(rng, 70, 45), random.Random(0)
    lowered = actc.jit(function).lower(x)
    text, expected = lowered.mlir(after="choose-schedule"), lowered.compile()(x)
    close(expected, function(widen(x)))
    nests = list(re.finditer(r"domain\(([^)]*)\).* schedule\((rows.*?)\) :", text))
    accepted = 0
    for _ in range(200):
        nest = chooser.choice(nests)
        changed = text[: nest.start(2)] + random_nest(chooser, nest[1].count(",") + 1) + text[nest.end(2) :]
        whole = chooser.choice([None, "", "threads 1", "tile 5", "tile 16, threads 16", "owners"])
        try:
            other = edited(lowered, replaced(changed, whole=whole))
        except actc.CompileError as error:
            assert re.search(r"edited\.mlir:\d+:\d+: illegal schedule: ", str(error))
            continue
        same_bits(other.compile()(x), expected)
        if (accepted := accepted + 1) == 4:
            break
    assert accepted == 4


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("for [i0], vector [i1]", "for [i1], vector [i0]", "illegal schedule: the reduced axes"),
        ("rows [i0]", "rows [i5]", "names an axis that the domain lacks"),
        ("act.exp", "act.tanh", "only schedules may be edited"),
        ("vector [i1]", "vector [j]", "j is not an axis"),
    ],
)
def test_a_faulty_edit_is_named_at_its_line(old, new, message, edited, rng):
    lowered = actc.jit(softmax).lower(floats(rng, 70, 45))
    text = lowered.mlir(after="choose-schedule")
    line = text[: text.index(old)].count("\n") + 1
    with pytest.raises(actc.CompileError, match=rf"edited\.mlir:{line}:\d+: .*{message}"):
        edited(lowered, text.replace(old, new, 1))


@pytest.mark.parametrize(
    "words, whole, message",
    [
        ("pack [i2]", "", r"need a `tile \[i2\]`"),
        ("tile [i2] 12", "", "needs a multiple of the 8 columns"),
        ("tile [i2] 16, tile [i3] 8, pack [i2]", "", "but not both"),
        ("threads [i2]", "threads 4", "a kernel's rows or a product's columns"),
        ("tile [i1] 8", "", r"may have only `tile \[i2\]` or `tile \[i3\]`"),
    ],
)
def test_a_faulty_schedule_of_a_product_is_refused(words, whole, message, edited, rng):
    lowered = actc.jit(layer).lower(floats(rng, 70, 45))
    nest = f"rows [i0, i1], {words}, vector [i2] 8, unroll [i1] 2"
    with pytest.raises(actc.CompileError, match=message):
        edited(lowered, replaced(lowered.mlir(after="choose-schedule"), nest, whole))


def test_a_kernel_without_its_schedule_does_not_lose_its_stages_edits(edited, rng):
    lowered = actc.jit(softmax).lower(floats(rng, 70, 45))
    text = re.sub(r", act.schedule = #act.schedule<.*?>", "", lowered.mlir(after="choose-schedule"))
    with pytest.raises(actc.CompileError, match="its stages have schedules"):
        edited(lowered, text)


def test_a_tile_cannot_depend_on_the_step(edited, rng):
    def recurrent(w, xs):
        return actc.scan(lambda state, x: (np.tanh(state @ w + x), None), xs[0], xs)[0]

    lowered = actc.jit(recurrent).lower(floats(rng, 16, 16), floats(rng, 7, 4, 16))
    with pytest.raises(actc.CompileError, match="in none of the kernel's domains"):
        edited(lowered, replaced(lowered.mlir(after="choose-schedule"), whole="tile step0 + 1"))


def test_no_tile_changes_how_a_product_of_floats_rounds(edited, rng):
    def function(x):
        y = np.exp(x)
        return y.prod(), y

    x = floats(rng, 5000, scale=0.01)
    lowered = actc.jit(function).lower(x)
    text, expected = lowered.mlir(after="choose-schedule"), lowered.compile()(x)[0]
    close(expected, function(widen(x))[0], 1e-4)
    for size in (512, 2048):
        same_bits(edited(lowered, replaced(text, whole=f"tile {size}")).compile()(x)[0], expected)


def test_the_machine_changes_the_schedule_but_no_bit(monkeypatch, rng):
    x, texts, results = floats(rng, 300, 200), set(), []
    for machine in ("l1=16384,l2=65536,thread_cost=1", "l1=131072,l2=4194304,thread_cost=999999999"):
        monkeypatch.setenv("ACTC_MACHINE", machine)
        lowered = actc.jit(lambda x: softmax(x).sum(0)).lower(x)
        texts.add(lowered.mlir(after="choose-schedule"))
        results.append(lowered.compile()(x))
    assert len(texts) == 2
    same_bits(*results)


def test_a_faulty_machine_is_named(monkeypatch):
    monkeypatch.setenv("ACTC_MACHINE", "l3=big")
    with pytest.raises(actc.CompileError, match="ACTC_MACHINE has 'l3=big'"):
        actc.jit(np.exp)(np.ones(3))


@pytest.mark.parametrize("rows", [4, 8, 12, 20, 52, 100])
def test_threads_cut_no_rows_of_a_product_apart(rows, rng, monkeypatch):
    monkeypatch.setenv("ACTC_MACHINE", "thread_cost=1")
    a, b = floats(rng, 3, rows, 600), floats(rng, 3, 600, 200)
    close(actc.jit(np.matmul)(a, b), widen(a) @ widen(b))


def with_a_table_for_each_batch(table, own, places, own_places, values):
    table, own = table.copy(), own.copy()
    np.add.at(table, places, values)
    np.add.at(own, (np.arange(2)[:, None], own_places), values)
    return table, own


def test_owners_do_not_share_rows_that_collide_in_a_second_array(rng, three_threads):
    """Threads wake only for this much work, and the sums are exact."""
    places = rng.integers(0, 100, (2, 32768)), rng.integers(0, 4, (2, 32768))
    values = rng.integers(1, 9, (2, 32768, 128), np.int8).astype(np.float32)
    args = np.zeros((100, 128), np.float32), np.zeros((2, 4, 128), np.float32), *places, values
    kernel, expected = actc.jit(with_a_table_for_each_batch), with_a_table_for_each_batch(*args)
    for _ in range(4):
        np.testing.assert_array_equal(kernel(*args)[1], expected[1])


def test_threads_on_a_nest_do_not_share_rows_that_collide(rng, three_threads):
    def counted(x, w, places):
        sizes, totals = np.abs((x @ w).reshape(2, 4, -1)), np.zeros((2, 16), x.dtype)
        np.add.at(totals, (np.arange(2)[:, None, None], places), sizes)
        return sizes, totals

    x, w = (rng.integers(-2, 3, shape).astype(np.float32) for shape in ((8, 16), (16, 1 << 18)))
    places = rng.integers(0, 16, (2, 4, 1 << 18))
    kernel, expected = actc.jit(counted), counted(x, w, places)
    for _ in range(8):
        np.testing.assert_array_equal(kernel(x, w, places)[1], expected[1])
