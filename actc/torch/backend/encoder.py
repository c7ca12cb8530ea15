"""Decomposes the one operator that a `TransformerEncoderLayer` becomes for inference."""

from __future__ import annotations

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

_OF_KEYS = 1
"""The `mask_type` of a mask with a row for each sequence. The others broadcast against the scores."""


def _self_attention(
    x: Tensor,
    heads: int,
    packed: tuple[Tensor, Tensor],
    projection: tuple[Tensor, Tensor],
    mask: Tensor | None,
    mask_type: int | None,
) -> Tensor:
    q, k, v = F.linear(x, *packed).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    scores = q * q.shape[-1] ** -0.5 @ k.mT
    if mask is not None:  # As in PyTorch's kernel, any number but 0 hides a key.
        hidden = mask[:, None, None, :] if mask_type == _OF_KEYS else mask
        scores = scores.masked_fill(hidden != 0, -torch.inf)
    return F.linear((scores.softmax(-1) @ v).transpose(1, 2).flatten(2), *projection)


def encoder_layer(
    x: Tensor,
    width: int,
    heads: int,
    packed_weight: Tensor,
    packed_bias: Tensor,
    projection_weight: Tensor,
    projection_bias: Tensor,
    uses_gelu: bool,
    norms_first: bool,
    eps: float,
    first_gain: Tensor,
    first_shift: Tensor,
    second_gain: Tensor,
    second_shift: Tensor,
    up_weight: Tensor,
    up_bias: Tensor,
    down_weight: Tensor,
    down_bias: Tensor,
    mask: Tensor | None = None,
    mask_type: int | None = None,
) -> Any:
    if x.is_nested:
        return NotImplemented

    def attend(x: Tensor) -> Tensor:
        packed, projection = (packed_weight, packed_bias), (projection_weight, projection_bias)
        return _self_attention(x, heads, packed, projection, mask, mask_type)

    def feed_forward(x: Tensor) -> Tensor:
        activation = F.gelu if uses_gelu else F.relu
        return F.linear(activation(F.linear(x, up_weight, up_bias)), down_weight, down_bias)

    for block, gain, shift in ((attend, first_gain, first_shift), (feed_forward, second_gain, second_shift)):
        if norms_first:
            x = x + block(F.layer_norm(x, [width], gain, shift, eps))
        else:
            x = F.layer_norm(x + block(x), [width], gain, shift, eps)
    return x
