"""Wrapped functions and patched modules under PyTorch's modes, copies and exports."""

import copy
import pickle
import threading
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.autograd.functional import hessian, jacobian
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import actc
import actc.torch
from actc import nn

pytestmark = pytest.mark.usefixtures("every_call_gains")
F = torch.nn.functional
DATA = Path(__file__).parents[1] / "data"
X = torch.linspace(-2, 2, 24).view(2, 3, 4)
MODULES = {
    "PReLU": torch.nn.PReLU,
    "LayerNorm": lambda: torch.nn.LayerNorm(4),
    "ELU": torch.nn.ELU,
    "RNN": lambda: torch.nn.RNN(4, 2),
}
COPIES = {
    "copy": copy.copy,
    "copy of a copy": lambda module: copy.copy(copy.deepcopy(copy.copy(module))),
    "copy of a pickle": lambda module: copy.copy(pickle.loads(pickle.dumps(module))),
}
mish = actc.torch.wrap(nn.mish)


def counting():
    return FlopCounterMode(display=False)


def plain_and_patched(make):
    plain = make()
    patched = copy.deepcopy(plain)
    assert actc.torch.patch(patched)
    return plain, patched


@pytest.mark.parametrize("how", COPIES)
@pytest.mark.parametrize("name", MODULES)
def test_a_copy_of_a_patched_module_uses_its_own_weights(name, how):
    plain, patched = plain_and_patched(MODULES[name])
    expected, twin = plain(X), COPIES[how](patched)
    for module in (plain, twin):
        module._parameters = dict(module._parameters)  # A shallow copy shares this dict.
        vars(module).update(_flat_weights=list(vars(module).get("_flat_weights", [])), alpha=3.0)
        for key, weight in module._parameters.items():
            setattr(module, key, torch.nn.Parameter(weight.detach() * 2 + 1))
    assert type(twin) is type(plain) and "forward" in vars(twin)
    assert_close(twin(X), plain(X))
    assert_close(twin.forward(X), plain(X))
    assert_close(patched(X), expected)


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_keeps_a_forward_that_the_user_has_changed(how):
    _, patched = plain_and_patched(torch.nn.ELU)
    patched.forward = torch.neg
    assert_close(COPIES[how](patched)(X), -X)
    del patched.forward
    assert "forward" not in vars(COPIES[how](patched))


def test_a_data_parallel_replica_uses_its_own_weights():
    replica = plain_and_patched(torch.nn.PReLU)[1]._replicate_for_data_parallel()
    replica.weight = torch.tensor([2.0])
    assert_close(replica(X), F.prelu(X, replica.weight))


def test_a_model_pickled_by_release_0_1_loads():
    model = torch.load(DATA / "patched_model_0_1.pt", weights_only=False)
    assert_close(model(X), F.layer_norm(F.mish(F.prelu(X, torch.tensor([0.25]))), (4,)))


@pytest.mark.parametrize("name", MODULES)
def test_patched_modules_under_autocast(name):
    plain, patched = plain_and_patched(MODULES[name])
    with torch.autocast("cpu", torch.bfloat16):
        assert_close(patched(X), plain(X), atol=0, rtol=0)


def dual_tangent(function):
    with forward_ad.dual_level():
        return forward_ad.unpack_dual(function(forward_ad.make_dual(X, X))).tangent


def func_tangent(function):
    return torch.func.jvp(function, (X,), (X,))[1]


@pytest.mark.parametrize("mode", [nullcontext, counting, torch.no_grad])
@pytest.mark.parametrize("tangent", [dual_tangent, func_tangent])
def test_a_tangent_is_right_or_refused(tangent, mode):
    plain, patched = plain_and_patched(torch.nn.ELU)
    graph = make_fx(lambda x: mish(x))(X)
    with mode():
        assert_close(tangent(patched), tangent(plain))
        for function in (mish, graph):
            with pytest.raises(NotImplementedError, match="forward-mode"):
                tangent(function)
        assert_close(tangent(lambda x: x * mish(X)), X * F.mish(X))


def test_a_cotangents_tangent_is_not_dropped_by_a_tape():
    running = actc.torch.wrap(lambda x: actc.scan(lambda h, row: (np.tanh(h + row),) * 2, x[0], x)[1])
    x = X.clone().requires_grad_()
    y = running(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        dual_tangent(lambda seed: torch.autograd.grad(y, x, seed)[0])
    assert_close(jacobian(running, X, vectorize=True), jacobian(running, X))


def test_torch_func_under_a_mode():
    slopes = lambda function: torch.func.vmap(torch.func.grad(lambda x: function(x).sum()))(X)
    with counting():
        found = slopes(mish)
    assert_close(found, slopes(F.mish))


@pytest.mark.parametrize("how", ["mode", "compile"])
def test_large_integers_stay_exact(how):
    shifted = actc.torch.wrap(lambda x, k, scale: (x + k, x * scale))
    function = lambda x, k: shifted(x, k, -0.5)
    if how == "compile":
        function = torch.compile(function, backend="aot_eager", fullgraph=True)
    with counting() if how == "mode" else nullcontext():
        for k in (2**53 + 1, 3, -(2**62) - 1, 2**63 - 2):
            assert [y.item() for y in function(torch.tensor([1]), k)] == [k + 1, -0.5]


def test_a_large_integer_reaches_the_reverse_pass():
    odd, x = actc.torch.wrap(lambda x, k: x * (k % 2)), X.clone().requires_grad_()
    with counting():
        odd(x, 2**53 + 1).sum().backward()
    assert (x.grad == 1).all()


@pytest.mark.parametrize("make", [actc.elementwise, actc.jit])
@pytest.mark.parametrize("rows", [1, 3])
def test_vectorised_jacobians_and_hessians(make, rows):
    wrapped, plain = actc.torch.wrap(make(lambda x, w: nn.mish(x * w))), lambda x, w: F.mish(x * w)
    args = X[0, :rows, :rows].double(), X[1, 0, :rows].double()
    assert_close(jacobian(wrapped, args, vectorize=True), jacobian(plain, args))
    total = lambda function: lambda *args: function(*args).square().sum()
    assert_close(hessian(total(wrapped), args, vectorize=True), hessian(total(plain), args))
    slopes = lambda function: lambda *args: jacobian(function, args, create_graph=True, vectorize=True)
    assert_close(jacobian(slopes(wrapped), args, vectorize=True), jacobian(slopes(plain), args))


def test_inference_mode_default_devices_and_lazy_tensors():
    with torch.inference_mode():
        assert_close(mish(X), F.mish(X))
    for x in (X, X.bfloat16()):
        assert_close(mish(torch._neg_view(x)), F.mish(-x))
        assert_close(mish(torch._efficientzerotensor(x.shape, dtype=x.dtype)), x * 0)
    assert_close(mish(torch.complex(X, X).conj().imag), F.mish(-X))
    y = actc.torch.wrap(lambda x: x * 2)(x := X.clone().requires_grad_())
    seed = torch.ones_like(y)
    with torch.device("meta"):
        assert_close(torch.autograd.grad(y, x, seed)[0], 2 * seed)


class Wrapping(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = actc.torch.wrap(function)

    def forward(self, x):
        return self.function(x, 3)


def test_an_exported_model_runs_in_another_process(python, tmp_path):
    plain, patched = plain_and_patched(
        lambda: torch.nn.Sequential(torch.nn.Softplus(), torch.nn.LayerNorm(4))
    )
    model = torch.nn.Sequential(patched, Wrapping(lambda x, k: np.tanh(x) * k))
    for strict in (False, True):
        torch.export.save(torch.export.export(model, (X,), strict=strict), tmp_path / f"{strict}.pt2")
    torch.save((X, 3 * plain(X).tanh().detach()), tmp_path / "pair.pt")
    source = """
        import torch, actc.torch
        x, y = torch.load("pair.pt")
        for strict in (False, True):
            torch.testing.assert_close(torch.export.load(f"{strict}.pt2").module()(x), y)
    """
    python(source)


def test_what_cannot_be_exported_or_found_says_why():
    lock = threading.Lock()
    with pytest.raises(actc.ActcError, match="cannot be pickled"):
        torch.export.export(Wrapping(lambda x, k: x * k if lock else x), (X,))
    with pytest.raises(actc.ActcError, match="another process"):
        torch.ops.actc.call("0123456789abcdef\nt", [X], [])
