"""Attention in tiles: its answers, its memory, and what it skips."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from compare import close, floats, same_bits
from test_layers import check_with_torch

import actc
from actc import nn


def plain(q, k, v, hide=lambda scores: scores):
    scores = hide(q @ k.swapaxes(-1, -2) / 4)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def lower(scores):
    return np.tri(*scores.shape[-2:], dtype=bool)


MASKS = {
    "where": lambda s: np.where(lower(s), s, -np.inf),
    "large": lambda s: np.where(np.arange(s.shape[-1]) > np.arange(s.shape[-2])[:, None], -1e9, s),
    "added": lambda s: s + np.triu(np.full(s.shape[-2:], -np.inf, s.dtype), 1),
    "multiplied": lambda s: s + (1 - np.tri(s.shape[-1], dtype=s.dtype)) * -1e10,
}


def gradient(layer):
    return actc.grad(lambda q, k, v: np.sum(np.tanh(layer(q, k, v))), (0, 1, 2))


@pytest.mark.parametrize(
    ("shapes", "causal"),
    [
        ([(1, 301, 16), (1, 531, 16), (1, 531, 24)], False),
        ([(2, 2, 270, 16)] * 3, True),
        ([(1, 6, 200, 16), (1, 3, 200, 16), (1, 3, 200, 16)], True),
        ([(2, 4, 5, 8), (2, 1, 7, 8), (2, 1, 7, 3)], True),
    ],
)
def test_attention_agrees_with_pytorch(shapes, causal, rng):
    check_with_torch(
        lambda *x: np.sin(nn.attention(*x, causal=causal)),
        lambda *x: F.scaled_dot_product_attention(*x, is_causal=causal, enable_gqa=True).sin(),
        shapes,
        rng,
    )


@pytest.mark.parametrize("kind", ["bool", "float"])
def test_a_query_with_no_keys_gives_zeros(kind, rng):
    mask = rng.random((200, 200)) < 0.5
    mask[3] = False
    mask = mask if kind == "bool" else np.where(mask, rng.random(mask.shape), -np.inf)
    check_with_torch(
        lambda *x: nn.attention(*x, mask=mask, scale=0.3),
        lambda *x: F.scaled_dot_product_attention(*x, torch.tensor(mask), scale=0.3),
        [(2, 200, 8)] * 3,
        rng,
    )


def test_scores_may_be_the_right_factor(rng):
    def channels_first(xp, q, k, v):
        weights = xp.exp(q.T @ k)
        return v @ (weights / weights.sum(-1)[:, None]).T

    shapes = [(4, 200), (4, 260), (16, 260)]
    check_with_torch(lambda *x: channels_first(np, *x), lambda *x: channels_first(torch, *x), shapes, rng)


@pytest.mark.parametrize("hide", [None, *MASKS])
def test_the_gradient_at_length_8192_needs_under_32_mb(hide):
    kernel = gradient(lambda *x: plain(*x, MASKS[hide]) if hide else plain(*x))
    lowered = kernel.lower(*[actc.Spec((8192, 64), "float32")] * 3)
    assert lowered.cost.temporary_bytes < 32e6
    products = [line for line in lowered.mlir("skip-masked").splitlines() if "stage.product" in line]
    assert ["skips" in line for line in products] == [bool(hide)] * 7


def test_queries_that_are_the_keys_need_no_more():
    kernel = gradient(lambda x, _, v: plain(x, x, v))
    assert kernel.lower(*[actc.Spec((8192, 64), "float32")] * 3).cost.temporary_bytes < 32e6


def test_the_gradient_of_pairs_needs_under_160_mb(rng):
    kernel = actc.grad(lambda x: np.exp(-((x[:, None] - x) ** 2).sum(-1)).sum())
    assert kernel.lower(actc.Spec((4096, 64), "float32")).cost.temporary_bytes < 160e6
    x = floats(rng, 70, 9, scale=0.3)
    apart = x[:, None].astype(float) - x
    close(kernel(x), -4 * (np.exp(-(apart**2).sum(-1))[..., None] * apart).sum(1))


@pytest.mark.parametrize(
    "hide",
    [
        lambda s: np.where(lower(s), s, -5),
        lambda s: np.where(lower(s), -np.inf, s),
        lambda s: np.where(lower(s) & (s > 0), s, -1e9),  # A row of -1e9 attends to every key.
    ],
)
def test_a_mask_that_leaves_weights_skips_nothing(hide):
    lowered = actc.jit(lambda *x: plain(*x, hide)).lower(*[actc.Spec((512, 16), "float32")] * 3)
    assert "skips" not in lowered.mlir("skip-masked")


@pytest.mark.filterwarnings("ignore:invalid value")
def test_what_is_hidden_still_counts_where_it_does_in_numpy(rng):
    kernel = actc.jit(lambda *x: plain(*x, MASKS["multiplied"]))
    q, k, v = (floats(rng, 200, 16) for _ in range(3))
    infinite, huge = v.copy(), k.copy()
    infinite[-1, 2], huge[-1] = np.inf, 1e12
    for args in ((q, k, v), (q, k, infinite), (q, huge, v)):
        close(kernel(*args), plain(*args, MASKS["multiplied"]))


def test_tiles_threads_and_named_sizes_change_no_bit(rng, tmp_path, monkeypatch):
    def layer(*x):
        return plain(*x, MASKS["where"])

    args = [floats(rng, 1, 600, 16) for _ in range(3)]
    with monkeypatch.context() as patch:
        patch.setattr("actc.lowering.stages.scores._FEWEST_ROWS", 10**6)
        patch.setenv("ACTC_MACHINE", "thread_cost=99999")  # The cache knows nothing of the patch.
        assert "across" not in gradient(layer).lower(*args).mlir("fuse-stages")
        stored_whole = gradient(layer)(*args)
    lowered, path = gradient(layer).lower(*args), tmp_path / "edited.mlir"
    path.write_text(lowered.mlir("choose-schedule").replace("tile 64, slots 2, pad 16", "tile 20, slots 3"))
    assert "slots 3" in path.read_text()
    named = gradient(layer).lower(*[actc.Spec((1, "n", 16), "float32")] * 3)
    for variant in (lowered, lowered.with_schedule(path), named):
        for a, b in zip(variant.compile()(*args), stored_whole, strict=True):
            same_bits(a, b)


def test_bad_attention_is_refused():
    x = np.ones((4, 5, 8))
    with pytest.raises(ValueError, match="do not fit"):
        nn.attention(x, x, x[:, :3])
    with pytest.raises(ValueError, match="cannot share 3 heads"):
        nn.attention(x, x[:3], x[:3])
    with pytest.raises(TypeError, match="booleans or floats"):
        nn.attention(x, x, x, np.ones((5, 5), int))


def with_a_triangle_over_batches(q, k, v):
    weights = np.where(np.tri(q.shape[1], dtype=bool), np.exp(q @ k.swapaxes(1, 2) / 4), 0)
    fill = np.where(np.tri(*q.shape[:2], dtype=bool), np.tanh(weights.sum(-1)), 0)
    return np.where(np.tri(q.shape[1], dtype=bool), weights, fill[..., None]) @ v


def with_an_absorbed_mask(q, k, v):
    scores = (q @ k.swapaxes(1, 2) - 1e30) + np.where(np.tri(q.shape[1], dtype=bool), 0, -1e20).astype(
        q.dtype
    )
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


@pytest.mark.parametrize("function", [with_a_triangle_over_batches, with_an_absorbed_mask])
def test_what_only_looks_hidden_is_computed(function, rng, unoptimised):
    q, k, v = rng.standard_normal((3, 2, 600, 8), np.float32)
    np.testing.assert_allclose(actc.jit(function)(q, k, v), function(q, k, v), rtol=1e-3, atol=1e-3)
