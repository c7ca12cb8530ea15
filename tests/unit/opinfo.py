"""Runs the samples of one of PyTorch's OpInfos through the back end, all in one graph, and in eager mode.

python tests/unit/opinfo.py float32 [NAME ...]    every OpInfo, or those named, with a line for each
"""

import copy
import itertools
import sys
import warnings
from functools import cache

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from actc.torch.backend.entry import compile_graph

TOLERANCES = {torch.float16: 1e-2, torch.bfloat16: 5e-2, torch.float32: 1e-4, torch.complex64: 1e-4}


@cache
def infos():
    with torch.backends.__allow_nonbracketed_mutation():
        from torch.testing._internal.common_methods_invocations import op_db

    torch.backends.__allow_nonbracketed_mutation_flag = True  # Importing PyTorch's tests freezes its flags.
    return {info.full_name: info for info in op_db}


def spread(items, most):
    """At most so many, from the whole list, since its kinds come one after another."""
    return [items[at * len(items) // most] for at in range(most)] if len(items) > most else items


def gradients(results, inputs):
    results = [y for y in results if y.requires_grad]
    weights = [torch.linspace(-1, 2, y.numel()).view(y.shape).to(y.dtype) for y in results]
    inputs = [x for x in inputs if x.requires_grad]
    return torch.autograd.grad(results, inputs, weights, materialize_grads=True) if results else ()


def check(name, dtype=torch.float32, most=6, backward=True):
    info = infos()[name]
    backward &= info.supports_autograd and dtype in info.supported_backward_dtypes("cpu")
    backward &= dtype.is_floating_point or dtype.is_complex
    samples = spread(list(itertools.islice(info.sample_inputs("cpu", dtype, backward), 400)), most)
    samples = [s for s in samples if not s.kwargs.get("dropout_p")]  # Its draws are not eager mode's.
    leaves, structure = tree_flatten([(s.input, s.args, s.kwargs) for s in samples])
    places = [at for at, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    tensors = [copy.deepcopy(leaves[at].detach()).requires_grad_(leaves[at].requires_grad) for at in places]

    def function(*given):
        replaced = dict(zip(places, given, strict=True))
        calls = tree_unflatten([replaced.get(at, leaf) for at, leaf in enumerate(leaves)], structure)
        results = tree_leaves([info.op(first, *args, **kwargs) for first, args, kwargs in calls])
        return [y for y in results if isinstance(y, torch.Tensor)]

    def outcome(run):
        given = copy.deepcopy(tensors)  # A batch norm writes to some.
        results = run(*given)
        return [*results, *(gradients(results, given) if backward else ())]

    compiled = compile_graph(make_fx(function)(*copy.deepcopy(tensors)), tensors, {"fallback": False})
    found, expected = outcome(compiled), outcome(function)
    tolerance = TOLERANCES.get(dtype, 1e-6)
    torch.testing.assert_close(list(found), expected, rtol=tolerance, atol=tolerance, equal_nan=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    dtype = getattr(torch, sys.argv[1])
    for name in sys.argv[2:] or infos():
        if dtype in infos()[name].supported_dtypes("cpu"):
            try:
                check(name, dtype, most=10)
                print(name, "agrees", flush=True)
            except Exception as error:
                print(name, type(error).__name__, " ".join(str(error).split())[:300], flush=True)
