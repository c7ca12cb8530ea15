"""The decompositions for what has no rule: PyTorch's to core ATen, some more of its own, and one of actc's."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions

from actc.torch.backend.aten import RULES
from actc.torch.backend.encoder import encoder_layer
from actc.torch.backend.pullbacks import REPLACED

_FURTHER = """
    _fused_rms_norm _upsample_bicubic2d_aa _upsample_bilinear2d_aa adaptive_max_pool2d addmv
    as_strided_copy dist linalg_vector_norm narrow_copy permute_copy tril_indices
    triu_indices unbind_copy upsample_bicubic2d view_copy
"""


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    further = get_decompositions([getattr(torch.ops.aten, name) for name in _FURTHER.split()])
    further[torch.ops.aten._transformer_encoder_layer_fwd.default] = encoder_layer
    return {
        operator: decomposition
        for operator, decomposition in (_core_aten_decompositions_post_autograd() | further).items()
        if not RULES.find(operator) and str(operator).split(".")[1] not in REPLACED
    }
