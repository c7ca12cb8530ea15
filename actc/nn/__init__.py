"""Activations, norms, losses, convolution and pooling, on arrays or inside a traced function."""

from actc.nn.activations import (
    celu,
    elu,
    gelu,
    gelu_tanh,
    hard_sigmoid,
    hard_swish,
    hard_tanh,
    identity,
    leaky_relu,
    log_sigmoid,
    mish,
    prelu,
    relu,
    relu6,
    selu,
    sigmoid,
    silu,
    softplus,
    softsign,
    tanh,
)
from actc.nn.rows import cross_entropy, layer_norm, log_softmax, logsumexp, rms_norm, softmax
from actc.nn.windows import conv2d, max_pool2d

__all__ = [
    "celu", "conv2d", "cross_entropy", "elu", "gelu", "gelu_tanh", "hard_sigmoid", "hard_swish",
    "hard_tanh", "identity", "layer_norm", "leaky_relu", "log_sigmoid", "log_softmax", "logsumexp",
    "max_pool2d", "mish", "prelu", "relu", "relu6", "rms_norm", "selu", "sigmoid", "silu",
    "softmax", "softplus", "softsign", "tanh",
]  # fmt: skip
