import copy
import os
import pickle

import jax
import jax.numpy as jnp
import jax.test_util
import numpy as np
import pytest
import torch

import actc
import actc.jax
import actc.torch
from actc import nn

pytestmark = pytest.mark.usefixtures("unoptimised")
F = torch.nn.functional


def gated(x, w):
    return nn.softmax(x) * np.tanh(w), np.sum(x * w)


def doubles(*shape):
    return torch.randn(
        *shape, dtype=torch.float64, generator=torch.Generator().manual_seed(len(shape)), requires_grad=True
    )


@pytest.mark.parametrize("function", [nn.prelu, actc.elementwise(lambda x, w: nn.mish(x * w)), gated])
def test_pytorch_checks(function):
    wrapped, args = actc.torch.wrap(function), (doubles(2, 3), doubles(3))
    assert torch.autograd.gradcheck(wrapped, args)
    assert torch.autograd.gradgradcheck(wrapped, args)
    torch.library.opcheck(torch.ops.actc.call.default, (wrapped.key(*args), list(args), []))


def test_torch_func_and_compile():
    elu, x = actc.torch.wrap(nn.elu), doubles(4, 5)
    (expected,) = torch.autograd.grad(F.elu(x, 0.5).square().sum(), x)
    loss = lambda x: elu(x, 0.5).square().sum()
    torch.testing.assert_close(torch.func.vmap(torch.func.grad(loss))(x), expected)
    torch.testing.assert_close(
        torch.autograd.grad(torch.compile(loss, fullgraph=True, backend="aot_eager")(x), x)[0], expected
    )


def test_strides_types_devices_and_what_is_saved():
    silu, x = actc.torch.wrap(nn.silu), torch.linspace(-4, 4, 60).view(6, 10)
    for view in (x.T, x[:, ::3], x.bfloat16().T, x.half()):
        torch.testing.assert_close(silu(view), F.silu(view))
    with pytest.raises(ValueError, match="meta"):
        silu(x.to("meta"))
    y = actc.torch.wrap(actc.elementwise(lambda a, b: a * b))(x.clone().requires_grad_(), x)
    assert [saved is None for saved in y.grad_fn.saved_tensors] == [True, False]


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        t = torch.nn
        self.layers = t.Sequential(
            t.Linear(6, 6),
            t.ReLU(inplace=True),
            t.LayerNorm(6),
            t.GELU("tanh"),
            t.RMSNorm(6),
            t.Softplus(2, 1),
            t.Hardtanh(0.1, 0.9),
            t.PReLU(),
            t.LayerNorm((3, 6)),
        )
        self.rnn = t.GRU(6, 5, batch_first=True, bidirectional=True)

    def forward(self, x):
        return self.rnn(self.layers(x))[0]


def test_patch(every_call_gains):
    torch.manual_seed(0)
    plain, x = Model(), torch.randn(4, 3, 6)
    patched = copy.deepcopy(plain)
    assert actc.torch.patch(patched) == [*(f"layers.{at}" for at in range(1, 8)), "rnn"]
    assert patched.state_dict().keys() == plain.state_dict().keys()
    for model in (plain, patched):
        model(x).square().sum().backward()
    torch.testing.assert_close(
        [p.grad for p in patched.parameters()], [p.grad for p in plain.parameters()], atol=1e-4, rtol=1e-3
    )
    for twin in (copy.deepcopy(patched), pickle.loads(pickle.dumps(patched))):
        torch.testing.assert_close(twin(x), plain(x))
    packed = torch.nn.utils.rnn.pack_sequence(list(x))
    torch.testing.assert_close(patched.rnn(packed)[1], plain.rnn(packed)[1])
    assert patched.layers.to("meta")(x.to("meta")).shape == x.shape


def test_a_forked_data_loader_worker():
    mish, rows = actc.torch.wrap(nn.mish), torch.linspace(-3, 3, 1 << 21).view(2, -1)
    expected = mish(rows)
    loader = torch.utils.data.DataLoader(
        rows,
        num_workers=1,
        collate_fn=lambda batch: mish(batch[0]),
        multiprocessing_context="fork",
        timeout=60,
    )
    torch.testing.assert_close(torch.stack(list(loader)), expected)


@pytest.mark.skipif(not os.environ.get("ACTC_TEST_MODELS"), reason="downloads models; run `make test-models`")
@pytest.mark.parametrize(
    "name, kind",
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("distilbert/distilbert-base-uncased", "AutoModelForMaskedLM"),
    ],
)
def test_real_models(name, kind, every_call_gains):
    import transformers

    plain = getattr(transformers, kind).from_pretrained(name).eval()
    inputs = transformers.AutoTokenizer.from_pretrained(name)(
        "A compiler turns a program into", return_tensors="pt"
    )
    patched = copy.deepcopy(plain)
    assert len(actc.torch.patch(patched)) >= 19
    outputs = [model(inputs["input_ids"], labels=inputs["input_ids"]) for model in (plain, patched)]
    for output in outputs:
        output.loss.backward()
    assert (outputs[0].logits - outputs[1].logits).abs().max() <= 1e-4 * outputs[0].logits.abs().max()
    before, after = (torch.cat([p.grad.ravel() for p in model.parameters()]) for model in (plain, patched))
    assert (before - after).abs().max() <= 1e-4 * before.abs().max()
    if "gpt2" in name:
        assert torch.equal(
            *(model.generate(**inputs, max_new_tokens=20, do_sample=False) for model in (plain, patched))
        )


@pytest.mark.parametrize(
    "module, shape, trains, is_swapped",
    [
        (torch.nn.Mish(), (64, 64), False, False),
        (torch.nn.Mish(), (128, 64), False, True),
        (torch.nn.Mish(), (128, 64), True, False),
        (torch.nn.Mish(inplace=True), (256, 64), False, False),
        (torch.nn.ReLU(), (4, 4), True, False),
        (torch.nn.LayerNorm(4), (4, 4), True, False),
        (torch.nn.LayerNorm(64), (4096, 64), False, True),
        (torch.nn.LayerNorm(128), (4096, 128), False, False),
        (torch.nn.GRU(2, 2), (1, 8, 2), False, False),
        (torch.nn.GRU(2, 2, batch_first=True), (1, 8, 2), False, True),
    ],
)
def test_a_patched_module_leaves_to_pytorch_what_cannot_gain(module, shape, trains, is_swapped, monkeypatch):
    calls, run = [], actc.torch.calls.Call.run
    monkeypatch.setattr(actc.torch.calls.Call, "run", lambda *args: calls.append(1) or run(*args))
    patched, x = copy.deepcopy(module), torch.randn(shape, requires_grad=trains)
    actc.torch.patch(patched)
    with torch.set_grad_enabled(trains):
        torch.testing.assert_close(patched(x.clone()), module(x.clone()))
    assert bool(calls) == is_swapped


def test_a_patched_relu6_keeps_its_bounds(every_call_gains):
    module, x = torch.nn.ReLU6(), torch.arange(-2.0, 8)
    module.max_val = 1.0
    actc.torch.patch(module)
    torch.testing.assert_close(module(x), x.clamp(0, 1))


def test_unpatch():
    model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.GELU(), torch.nn.LayerNorm(2))
    before = [set(vars(module)) for module in model]
    assert actc.torch.patch(model) == actc.torch.unpatch(model) == ["1", "2"]
    assert [set(vars(module)) for module in model] == before and actc.torch.unpatch(model) == []


def test_jax():
    x, w = jnp.linspace(-2, 2, 12).reshape(3, 4), jnp.linspace(0.1, 1, 4)
    mish, both = actc.jax.wrap(nn.mish), actc.jax.wrap(gated)
    jax.test_util.check_grads(mish, (x,), 2, modes=["rev"], eps=1e-2)
    jax.test_util.check_grads(both, (x, w), 1, modes=["rev"])
    np.testing.assert_allclose(
        jax.jit(jax.vmap(jax.vmap(jax.grad(mish))))(x), jax.grad(lambda x: jax.nn.mish(x).sum())(x), atol=1e-6
    )
    np.testing.assert_allclose(jax.vmap(both, (0, None))(x, w)[1], x @ w, atol=1e-6)
    np.testing.assert_allclose(
        jax.grad(lambda w: actc.jax.wrap(nn.prelu)(x, w).sum())(w), jnp.minimum(x, 0).sum(0)
    )
    assert "callback" not in str(jax.make_jaxpr(mish)(x))
    assert float(jax.jit(actc.jax.wrap(nn.sigmoid))(jnp.float32(-100))) == pytest.approx(
        np.exp(-100), rel=0.02, abs=0
    )
    with pytest.raises(Exception, match="IndexError"):
        actc.jax.wrap(lambda x, i: x[i])(x, jnp.array([3])).block_until_ready()


def test_jax_results_keep_their_keys_and_get_jax_types():
    both = actc.jax.wrap(lambda a, axis=0: {"z": a * 2, "a": a * 30, "i": a.argmax(axis)})
    assert jax.grad(lambda a: both(a, axis=-1)["z"].sum())(jnp.ones(2)).tolist() == [2, 2]
    assert both(jnp.ones(2))["i"].dtype == jnp.int32


def test_a_patched_rms_norm_keeps_pytorchs_default_eps(every_call_gains):
    norm, x = torch.nn.RMSNorm(3).half(), torch.full((3,), 0.05).half()
    expected = norm(x)
    actc.torch.patch(norm)
    torch.testing.assert_close(norm(x), expected)


def test_captured_tensors():
    plain, learnt = torch.full((3,), 2.0), torch.nn.Parameter(torch.ones(3))
    assert actc.torch.wrap(lambda a, n: a * plain + n)(torch.ones(3), n=1).tolist() == [3, 3, 3]
    with pytest.raises(actc.TraceError, match="no gradient"):
        actc.torch.wrap(lambda a: a * learnt)(torch.ones(3))


def test_a_deep_copy_reads_its_own_attributes():
    class Scaled(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain, self.function = 2.0, actc.torch.wrap(self.scale)

        def scale(self, x):
            return x * self.gain

    twin = copy.deepcopy(Scaled())
    twin.gain = 5.0
    assert twin.function(torch.ones(1)).item() == 5


def test_a_jit_kernel_reads_strided_tensors_in_place(monkeypatch):
    from actc.frontend.tracing import dtypes

    def uncopied(array):
        assert array.flags.c_contiguous or array.size < 4096
        return np.ascontiguousarray(array).reshape(array.shape)

    monkeypatch.setattr(dtypes, "contiguous", uncopied)
    norm, whole, w = actc.torch.wrap(nn.rms_norm), torch.randn(200, 200), torch.randn(64)
    views = [whole[:64, :80].T, whole[3:73, 1:193:3], whole[:90, 5:69], whole[0, :64].expand(70, 64)]
    for view in [*views, whole.bfloat16()[:64, :80].T]:
        x, weight = view.detach().requires_grad_(), w.to(view.dtype)
        found, expected = norm(x, weight), F.rms_norm(x.float(), (64,), weight.float(), 1e-6).to(x.dtype)
        torch.testing.assert_close(found, expected)
    x = views[0].detach().requires_grad_()  # A sum's cotangent has strides of 0.
    torch.testing.assert_close(
        *(torch.autograd.grad(y.sum(), x) for y in (norm(x, w), F.rms_norm(x, (64,), w, 1e-6)))
    )


def test_a_jit_kernel_saves_only_what_its_reverse_pass_reads():
    x, w, b = doubles(4, 3), doubles(3, 5).detach(), doubles(5)
    y = actc.torch.wrap(lambda x, k, w, b: k * (x @ w) + b)(x, 2.0, w, b)
    assert [saved is None for saved in y.grad_fn.saved_tensors] == [True, False, True]
    torch.testing.assert_close(
        torch.autograd.grad(y.sum(), (x, b)), torch.autograd.grad((2 * x @ w + b).sum(), (x, b))
    )


@pytest.mark.parametrize("make", [actc.jit, actc.elementwise])
def test_backward_sees_what_forward_captured(make):
    gain, x = 2.0, doubles(2, 3)
    scaled = actc.torch.wrap(make(lambda x: gain * x * x))
    first = scaled(x)
    gain = 5.0
    total = (first + scaled(x)).sum()
    torch.testing.assert_close(torch.autograd.grad(total, x, retain_graph=True)[0], 14 * x)
    with pytest.raises(RuntimeError, match="rebound"):
        torch.autograd.grad(total, x, create_graph=True)


def test_one_compiled_graph_serves_all_sizes_and_keeps_the_results_structure():
    both, graphs = actc.torch.wrap(lambda x: {"odd": x[1::2] * 2, "sums": [x.sum(1)]}), []
    backend = lambda graph, _: graphs.append(graph) or graph
    compiled = torch.compile(lambda x: both(x + 1), backend=backend, fullgraph=True, dynamic=True)
    for x in (torch.randn(5, 3), torch.randn(8, 4), torch.randn(11, 7)):
        torch.testing.assert_close(compiled(x), {"odd": (x[1::2] + 1) * 2, "sums": [(x + 1).sum(1)]})
    assert len(graphs) == 1


def test_wrapped_kernels_run_on_pytorchs_threads(python):
    source = """
        import os, torch, actc.torch
        torch.set_num_threads(2)
        count, x = lambda: len(os.listdir("/proc/self/task")), torch.linspace(-3, 3, 1 << 22)
        expected, mish = torch.nn.functional.mish(x), actc.torch.wrap(actc.nn.mish)
        before = count()
        torch.testing.assert_close(mish(x), expected)
        assert count() == before
        if (child := os.fork()) == 0:
            os._exit(int(abs(mish(x).numpy() - expected.numpy()).max() > 1e-5))
        assert os.waitpid(child, 0)[1] == 0
        actc.nn.mish(x.numpy())
        assert count() == before + 1
    """
    python(source, ACTC_NUM_THREADS=2, OPENBLAS_NUM_THREADS=1)


def test_a_tape_spares_the_reverse_pass_its_reductions_and_scans():
    norm, w = actc.torch.wrap(nn.layer_norm), doubles(128)
    for rows in (256, 300, 301):
        x, seed = doubles(rows, 128), doubles(1, rows, 128)[0].detach()
        y, expected = norm(x, w, None, 0.01), F.layer_norm(x, (128,), w, None, 0.01)
        assert {saved.numel() for saved in y.grad_fn.saved_tensors[2:]} == {rows}
        torch.testing.assert_close(*(torch.autograd.grad(z, (x, w), seed) for z in (y, expected)))
    running = actc.torch.wrap(lambda x, u: actc.scan(lambda h, row: (np.tanh(h @ u + row),) * 2, x[0], x)[1])
    args = doubles(4, 3), doubles(1, 3, 3)[0]
    assert len(running(*args).grad_fn.saved_tensors) > 2
    assert torch.autograd.gradcheck(running, args) and torch.autograd.gradgradcheck(running, args)


def test_looking_ahead_to_the_reverse_pass_never_breaks_the_forward_one():
    def doubled(x, times):
        for _ in range(times):
            x = x * 2
        return x

    wrapped, x = actc.torch.wrap(doubled), doubles(256, 128)
    for times in (3, 3, 2):
        assert (torch.autograd.grad(wrapped(x, torch.tensor(times)).sum(), x)[0] == 2**times).all()

    norm = actc.torch.wrap(actc.jit(lambda axis, x, mode: x / (x * x).sum(axis), static_argnums=0))
    torch.testing.assert_close(
        *(torch.autograd.grad(y, x, x) for y in (norm(None, x, "a"), x / (x * x).sum()))
    )

    def refuse(residuals, cotangent):
        raise NotImplementedError("inference only")

    one_way = actc.custom_vjp(lambda x: x * 2)
    one_way.defvjp(lambda x: (x * 2, None), refuse)
    y = actc.torch.wrap(one_way)(x)
    with pytest.raises(NotImplementedError):
        y.sum().backward()


def settle(x, steps):
    for _ in range(steps):
        x = np.sin(x)
    while x.max() > 0.01:
        x = x * np.cos(x) / 2
    return x


def test_a_function_with_loops_in_both_frameworks():
    x, step = np.array([0.3, 1.0, 2.0]), 1e-6
    expected = (settle(x + step, 100) - settle(x - step, 100)) / (2 * step)
    tensor = torch.tensor(x, requires_grad=True)
    actc.torch.wrap(settle)(tensor, 100).sum().backward()
    np.testing.assert_allclose(tensor.grad, expected, rtol=1e-4)
    in_jax = jax.jit(jax.grad(lambda x: actc.jax.wrap(settle)(x, 100).sum()))(jnp.float32(x))
    np.testing.assert_allclose(in_jax, expected, rtol=1e-2)


def test_a_wrapped_loop_takes_new_trip_counts():
    def repeat(name, x, steps):
        x = np.tanh(x @ np.ones((3, 3)) / 3)
        for _ in range(steps):
            x = getattr(np, name)(x)
        return x

    wrapped = actc.torch.wrap(repeat)
    for steps in (50, 60, 3, 50):
        ours, theirs = doubles(3), doubles(3)
        wrapped("sin", ours, steps).sum().backward()
        y = torch.tanh(theirs.mean().expand(3))
        for _ in range(steps):
            y = torch.sin(y)
        y.sum().backward()
        torch.testing.assert_close(ours.grad, theirs.grad)


@pytest.mark.parametrize(
    "wrap, ones", [(actc.torch.wrap, lambda n: torch.ones(n, requires_grad=True)), (actc.jax.wrap, jnp.ones)]
)
def test_the_wrappers_refuse_writes_and_sizes_from_data(wrap, ones):
    with pytest.raises(actc.TraceError, match="writes to an array that is an argument"):
        wrap(lambda x: np.add(x, 1, out=x))(ones(3))
    with pytest.raises(actc.TraceError, match="depends on the data"):
        wrap(lambda x: x[x > 0])(ones(3)).sum().backward()


def test_complex_gradients_follow_each_framework():
    function = lambda z, x: (z * z * x + 1j * x, abs(z) * x)
    z, x = torch.randn(3, dtype=torch.complex128), torch.randn(3, dtype=torch.float64)
    assert torch.autograd.gradcheck(actc.torch.wrap(function), (z.requires_grad_(), x.requires_grad_()))
    assert torch.autograd.gradgradcheck(actc.torch.wrap(function), (z, x))

    args = np.complex64([1 + 2j, -3j]), np.float32([2, 5])
    gradient = lambda f: jax.grad(lambda *given: sum((y * y).real.sum() for y in f(*given)), (0, 1))(*args)
    np.testing.assert_allclose(gradient(actc.jax.wrap(function)), gradient(function), rtol=1e-5)


@pytest.mark.parametrize(
    "function, advice",
    [
        (lambda x: torch.tanh(x), "PyTorch's tanh .*Write it with NumPy"),
        (lambda x: x.sum(dim=0), "NumPy calls that `axis`"),
        (torch.nn.Linear(3, 3), 'backend="actc"'),
    ],
)
def test_pytorchs_own_code_in_a_kernel_gets_advice(function, advice):
    with pytest.raises(actc.TraceError, match=f"(?s){advice}"):
        actc.torch.wrap(function)(torch.ones(3))


def test_a_tensor_that_requires_grad_is_sent_to_wrap():
    with pytest.raises(TypeError, match=r"actc\.torch\.wrap"):
        actc.nn.gelu(torch.ones(3, requires_grad=True))


def test_bfloat16_without_its_package_names_it(python):
    source = "import sys; sys.modules['ml_dtypes'] = None; actc.Spec((), 'bfloat16')"
    assert "bfloat16 needs the package ml_dtypes" in python(source, check=False).stderr


def test_jax_pulls_back_with_what_the_forward_pass_captured():
    factor = np.ones(3, "f")
    wrapped = actc.jax.wrap(lambda a: a * factor)
    _, pullback = jax.vjp(wrapped, jnp.ones(3))
    factor = np.full(3, 5, "f")
    assert pullback(jnp.ones(3))[0].tolist() == [1, 1, 1]
    assert jax.grad(lambda a: wrapped(a).sum())(jnp.ones(3)).tolist() == [5, 5, 5]


@pytest.mark.parametrize("make", [actc.jit, actc.elementwise])
def test_a_number_stays_weak_under_jax_jit(make):
    product = jax.jit(actc.jax.wrap(make(lambda a, b: a * b)))
    assert product(jnp.ones(2, jnp.bfloat16), 2.0).dtype == jnp.bfloat16
    assert product(jnp.uint8([200]), 2).tolist() == [144]
    assert jax.grad(lambda b: product(jnp.arange(3.0), b).sum())(2.0) == 3


def test_jax_types_of_tuples_lengths_and_64_bits():
    outer = actc.jax.wrap(actc.elementwise(lambda a, b: a * b))(jnp.arange(3.0), ((1.0,), (2.0,)))
    assert outer.tolist() == [[0, 1, 2], [0, 2, 4]]
    wrapped = actc.jax.wrap(lambda a: (a.astype(float), len(a)))
    assert [y.dtype for y in wrapped(jnp.ones(2, "f"))] == [np.float32, np.int32]
    with jax.enable_x64():
        assert [y.dtype for y in wrapped(jnp.ones(2, "f"))] == [np.float64, np.int64]


def test_jax_differentiates_a_wrapped_kernel_in_a_scan():
    def total(activation, w):
        return jax.lax.scan(lambda h, _: (jax.checkpoint(activation)(h * w), None), jnp.ones(3), None, 4)[
            0
        ].sum()

    found = jax.jit(jax.grad(total, 1), static_argnums=0)(actc.jax.wrap(nn.silu), jnp.arange(3.0))
    np.testing.assert_allclose(found, jax.grad(total, 1)(jax.nn.silu, jnp.arange(3.0)), rtol=1e-5)


def test_jax_refuses_a_derivative_that_it_asks_for_too_late():
    factor = 2.0
    wrapped = actc.jax.wrap(lambda a: a * factor)

    def twice(a):
        nonlocal factor
        first, factor = wrapped(a), 3.0
        return (first + wrapped(a)).sum()

    with pytest.raises(actc.TraceError, match="has changed since JAX traced"):
        jax.grad(jax.jit(twice))(jnp.ones(2))


def test_jax_needs_no_derivative_of_what_gets_no_cotangent():
    def products(a):
        y = np.ones_like(a)
        np.multiply.at(y, np.array([0, 0, 1]), a)
        return y

    wrapped = actc.jax.wrap(products)
    found = jax.grad(lambda a: (a * jax.lax.stop_gradient(wrapped(a))).sum())(jnp.array([1.0, 2, 3]))
    assert found.tolist() == [2, 3, 1]
