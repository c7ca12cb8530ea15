"""`torch.compile(backend="actc")` gives what eager PyTorch does."""

import copy
import math
import os
import warnings

import mpmath
import numpy as np
import opinfo
import pytest
import torch
import torch.nn.functional as F

import actc
from actc.frontend.calls.program import Program
from actc.nn.pixels import fills_lanes


@pytest.fixture(autouse=True)
def fresh_graphs():
    torch._dynamo.reset()
    torch.manual_seed(0)


@pytest.fixture
def traces(monkeypatch):
    made, original = [], Program.__init__
    monkeypatch.setattr(Program, "__init__", lambda *a, **k: made.append(a[1]) or original(*a, **k))
    return made


def compiled(function, dynamic=None, fullgraph=True, **options):
    options = {"fallback": False} | options
    return torch.compile(function, backend="actc", dynamic=dynamic, fullgraph=fullgraph, options=options)


def agree(found, expected, tolerance=1e-5):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)


def test_it_is_found_without_importing_actc(tmp_path, python):
    (tmp_path / "use.py").write_text(
        "import torch\nprint(torch.compile(lambda x: x.exp() * 2, backend='actc')(torch.zeros(1)).item())"
    )
    assert (
        python("import subprocess, sys; subprocess.run([sys.executable, 'use.py'], check=True)").stdout
        == "2.0\n"
    )


def test_gradients_keep_their_tails(quick_compiles):
    def function(a, b, c, d):
        return a.sigmoid() + b.tanh() + F.gelu(c) + F.silu(d)

    points = [30, 15, -9, -40]
    inputs = [torch.tensor([float(x)], requires_grad=True) for x in points]
    found = torch.autograd.grad(compiled(function)(*inputs), inputs)
    with mpmath.workdps(60):
        exact = [mpmath.sigmoid, mpmath.tanh, lambda x: x * mpmath.ncdf(x), lambda x: x * mpmath.sigmoid(x)]
        for gradient, f, x in zip(found, exact, points, strict=True):
            assert gradient.item() == pytest.approx(float(mpmath.diff(f, x)), rel=1e-6, abs=0)


def test_views_strides_and_writes(quick_compiles):
    def function(x, y):
        y[1:].mul_(2)
        z = (x * 3).T
        return x[1], z, z[0], x.sum() + y

    x, ours, theirs = torch.randn(4, 6).T, torch.ones(3), torch.ones(3)
    found, expected = compiled(function)(x, ours), function(x, theirs)
    agree((found, ours), (expected, theirs))
    assert [y.stride() for y in found] == [y.stride() for y in expected]
    assert found[0].data_ptr() == x[1].data_ptr() and found[1].data_ptr() == found[2].data_ptr()


def test_buffers_and_channels_last(quick_compiles):
    plain = torch.nn.Sequential(
        torch.nn.Conv2d(2, 3, 3, bias=False), torch.nn.BatchNorm2d(3), torch.nn.MaxPool2d(2)
    )
    ours, x = copy.deepcopy(plain), torch.randn(2, 2, 6, 6).contiguous(memory_format=torch.channels_last)
    found, expected = compiled(ours)(x), plain(x)
    (found.sin().sum() + expected.sin().sum()).backward()
    agree((found, ours.state_dict()), (expected, plain.state_dict()))
    agree([p.grad for p in ours.parameters()], [p.grad for p in plain.parameters()], 1e-4)
    assert found.stride() == expected.stride()


def test_dropout_follows_the_seed(quick_compiles):
    function, x = compiled(lambda x: F.dropout(x, 0.25)), torch.ones(20_000, requires_grad=True)
    first, second = function(x), function(x)
    torch.manual_seed(0)
    assert torch.equal(function(x), first) and not torch.equal(first, second)
    assert abs((first == 0).float().mean() - 0.25) < 0.015
    agree(first.unique(), torch.tensor([0, 4 / 3]))
    agree(torch.autograd.grad(first.sum(), x)[0], first)


def test_layers_with_dropout_share_their_kernels():
    def layers(count):
        def function(x, w, rng):
            for _ in range(count):
                x = x + actc.nn.dropout(x @ w, 0.1, rng)
            return x

        text = (
            actc.jit(function)
            .lower(*np.ones((2, 64, 64), "f"), np.random.default_rng())
            .mlir(after="merge-kernels")
        )
        return text.count("stage.product")

    assert layers(6) == layers(3)


def test_autocast(quick_compiles):
    model, x = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Softmax(-1)), torch.randn(3, 8)
    with torch.autocast("cpu"), torch.no_grad():
        found = compiled(model)(x)
        agree(found, model(x), 1e-2)
    assert found.dtype == torch.bfloat16 and not found.requires_grad


def test_a_new_length_compiles_nothing(traces, quick_compiles):
    def function(x, w):
        y = (x.flatten(0, 1) @ w).view(*x.shape[:2], -1)
        return F.scaled_dot_product_attention(y[:, None], y[:, None], y[:, None], is_causal=True)[
            :, :, 1:
        ].sum()

    ours, w = compiled(function, dynamic=True), torch.randn(8, 4, requires_grad=True)
    for length in (11, 5, 700):
        x = torch.randn(3, length, 8)
        agree(*(torch.autograd.grad(f(x, w) / length, w) for f in (ours, function)), 1e-3)
    assert len(traces) == 2


def test_an_integer_argument_and_sizes_from_data(quick_compiles):
    ours, x = (
        compiled(lambda x, at: x[at : at + 2] * at + x[x > 0].sum(), dynamic=True),
        torch.arange(-3.0, 9),
    )
    for at in (2, 5, -4):
        agree(ours(x, at), x[at : at + 2] * at + x[x > 0].sum())


def test_freezing_sees_new_weights(quick_compiles):
    model, x = torch.nn.Linear(128, 128), torch.randn(16, 128)
    ours = compiled(model, freeze=True)
    with torch.no_grad():
        for _ in range(2):
            agree(ours(x), model(x))
            model.load_state_dict(torch.nn.Linear(128, 128).state_dict())
            agree(ours(x), model(x))
            model.weight.data += 1  # As a fused optimiser does, this leaves the version alone.


@pytest.mark.parametrize("dynamic", [False, True])
def test_frozen_convolutions_keep_their_channels_last(dynamic, quick_compiles):
    nn = torch.nn
    first, depthwise = nn.Conv2d(3, 17, (3, 2), 2, 1), nn.Conv2d(17, 17, 3, padding=2, dilation=2, groups=17)
    grouped, norm = nn.Conv2d(34, 32, 3, (1, 2), groups=2), nn.BatchNorm2d(17).eval()
    narrow = nn.Conv2d(17, 2, 3, padding=1)

    def function(x):
        y = norm(first(x)).relu()
        z = torch.cat([y, depthwise(y) * y.mean((2, 3), keepdim=True)], 1)
        return grouped(F.max_pool2d(z, 2, 1)), z[:, ::2], narrow(y)

    x = torch.randn(2, 3, 11, 13)
    with torch.no_grad():
        found, expected = compiled(function, dynamic, freeze=True)(x), function(x)
    torch.testing.assert_close(found, expected, check_stride=True)


def test_few_filters_are_not_made_lanes():
    shapes = {(64, 4, 3, 3): 16, (3, 64, 3, 3): 1, (128, 1, 3, 3): 64, (64, 1, 3, 3): 64, (64, 8, 3, 3): 4}
    assert [fills_lanes(np.empty(shape), groups) for shape, groups in shapes.items()] == [False] * 3 + [
        True
    ] * 2


def test_a_bags_offsets_are_checked(quick_compiles):
    bags = compiled(lambda offsets: F.embedding_bag(torch.arange(6), torch.ones(6, 1), offsets, mode="sum"))
    assert bags(torch.tensor([0, 2])).tolist() == [[2], [4]]
    for offsets in ([1, 3], [0, 20]):
        with pytest.raises(RuntimeError, match="offsets must rise"):
            bags(torch.tensor(offsets))


def test_a_training_step_reuses_the_memory_of_the_last(python):
    source = """
        import resource, torch
        def faults():
            return resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        def megabytes():
            return int(open("/proc/self/statm").read().split()[1]) // 256
        step = torch.compile(lambda *xs: [x + 1 for x in xs], backend="actc")
        xs = [torch.ones(3 << 18) for _ in range(120)]
        step(*xs)
        before, held = faults(), megabytes()
        step(*xs)
        assert faults() - before < 3000, faults() - before
        del step
        torch._dynamo.reset()
        import ctypes, gc
        gc.collect(), ctypes.CDLL(None).malloc_trim(0)
        assert megabytes() < held - 100, (held, megabytes())
    """
    python(source, CC="cc -O0")


def test_an_operand_that_eager_mode_does_not_save_may_be_written(quick_compiles):
    x = torch.tensor([20.0, 0], requires_grad=True)
    h = x * 1
    y = compiled(torch.sigmoid)(h)
    h.add_(1)
    torch.testing.assert_close(
        torch.autograd.grad(y.sum(), x)[0], torch.tensor([2.0611536e-9, 0.25]), atol=0, rtol=1e-6
    )


def test_jacobians(quick_compiles):
    jacobian, x = lambda x: torch.func.jacrev(lambda x: x.tanh().softmax(0))(x), torch.randn(3)
    agree(compiled(jacobian)(x), jacobian(x))


def test_a_size_that_is_rounded_up_stays_symbolic(traces, quick_compiles):
    padded = lambda x: F.pad(x, (0, math.ceil(len(x) / 4) * 4 - len(x))) + 1
    ours = compiled(padded, dynamic=True)
    for length in (9, 10, 15):
        agree(ours(torch.ones(length)), padded(torch.ones(length)))
    assert len(traces) == 1


def test_the_first_call_draws_as_later_ones_do(quick_compiles):
    ours, found = compiled(lambda x: (x + torch.rand(2)).view(torch.int16) + torch.rand(4), fallback=True), []
    for _ in range(2):
        torch.manual_seed(1)
        with warnings.catch_warnings(action="ignore"):
            found.append(ours(torch.ones(2)))
    assert torch.equal(*found)


def lacking(x):
    return torch.special.zeta(x.exp() + 1, 2.0).sin() + (x * 2).view(torch.int16)[::2]


def test_what_is_lacking_runs_in_pytorch(quick_compiles):
    ours, x = compiled(lacking, fallback=True), torch.tensor([0.5, 1.0])
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        agree([ours(x), ours(x)], [lacking(x)] * 2)
    (told,) = [str(warning.message) for warning in caught if "actc" in str(warning.message)]
    assert "aten.special_zeta" in told and "aten.view.dtype" in told and "test_backend.py" in told


def test_errors(quick_compiles):
    with pytest.raises(actc.CompileError, match="special_zeta"):
        compiled(lacking)(torch.ones(2))
    with pytest.raises(Exception, match="options are fallback and freeze, not frozen"):
        compiled(torch.sin, frozen=True)(torch.ones(2))
    look_up = compiled(lambda ids, table: F.embedding(ids, table))
    for index in (-1, 5):
        with pytest.raises(IndexError, match=f"(?s)index {index} is out of bounds.*F.embedding"):
            look_up(torch.tensor([0, index]), torch.ones(5, 2))


OPERATORS = """
    addmm cat clamp cumsum div.floor_rounding gather index_add masked_scatter max.reduction_with_dim
    nn.functional.adaptive_avg_pool2d nn.functional.cross_entropy nn.functional.group_norm nn.functional.pad.constant
    pow repeat scatter_reduce.amax slice_scatter topk var_mean cdist cummax kthvalue median native_batch_norm
    nn.functional.embedding_bag nn.functional.grid_sample nn.functional.pdist
"""


USUAL = ("cat", "gather", "index_add", "nn.functional.cross_entropy", "pow", "slice_scatter", "topk")


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=() if name in USUAL else pytest.mark.long) for name in OPERATORS.split()],
)
def test_pytorchs_own_samples(name, quick_compiles):
    opinfo.check(name, most=4)


def tiny_models():
    import transformers as t

    ids = torch.randint(3, 50, (2, 9))
    mask = (torch.arange(9) < torch.tensor([[9], [6]])).long()
    gpt2 = t.GPT2Config(vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    bert = t.BertConfig(
        vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=8
    )
    resnet = t.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1])
    return {
        "gpt2": lambda: (t.GPT2LMHeadModel(gpt2), {"input_ids": ids, "labels": ids}),
        "bert": lambda: (t.BertModel(bert), {"input_ids": ids, "attention_mask": mask}),
        "resnet": lambda: (
            t.ResNetForImageClassification(resnet),
            {"pixel_values": torch.randn(2, 3, 16, 16)},
        ),
    }


def check_model(model, inputs, backward):
    def run(function):
        with torch.set_grad_enabled(backward):
            y = function(**inputs)[0]
            parameters = list(model.parameters())
            found = (
                torch.autograd.grad(y.sin().sum(), parameters, materialize_grads=True) if backward else [y]
            )
            return y, torch.cat([x.ravel() for x in found])

    for found, expected in zip(
        run(compiled(model.eval(), fullgraph=False, freeze=True)), run(model), strict=True
    ):
        assert (found - expected).abs().max() <= 2e-4 * expected.abs().max()


@pytest.mark.parametrize("name, backward", [("gpt2", True), ("bert", False), ("resnet", False)])
def test_tiny_models(name, backward, quick_compiles):
    check_model(*tiny_models()[name](), backward)


@pytest.mark.skipif(not os.environ.get("ACTC_TEST_MODELS"), reason="downloads models; use make test-models")
@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize(
    "name, kind",
    [
        ("distilbert/distilgpt2", "AutoModelForCausalLM"),
        ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel"),
        ("microsoft/resnet-50", "AutoModelForImageClassification"),
    ],
)
def test_real_models_compiled(name, kind, backward):
    import transformers

    model = getattr(transformers, kind).from_pretrained(name)
    if "resnet" in name:
        # In float32, rounding moves some ReLUs across their kinks, in eager mode too, and the gradient jumps.
        dtype = torch.float64 if backward else torch.float32
        model, inputs = model.to(dtype), {"pixel_values": torch.randn(1, 3, 224, 224).to(dtype)}
    else:
        inputs = transformers.AutoTokenizer.from_pretrained(name)(
            "A compiler turns a program into", return_tensors="pt"
        )
    check_model(model, inputs, backward)


def test_adams_update_has_a_rule():
    step = lambda v, g: v.clone().addcmul_(g, g, value=0.01)
    v, g = torch.randn(2, 5)
    compiled = torch.compile(step, backend="actc", options={"fallback": False})
    torch.testing.assert_close(compiled(v, g), step(v, g))


def test_a_fused_optimisers_step_on_one_row_is_seen_through_freeze(quick_compiles):
    model, x = torch.nn.Linear(256, 64), torch.randn(16, 256)
    served, optimiser = compiled(model, freeze=True), torch.optim.Adam(model.parameters(), 0.1, fused=True)
    for _ in range(2):
        with torch.no_grad():
            agree(served(x), model(x))
        model(x)[:, 5].sum().backward()
        optimiser.step()


@pytest.mark.parametrize("norm_first, activation, is_causal", [(False, "relu", False), (True, "gelu", True)])
def test_pytorchs_encoder_layer_compiles_for_inference(norm_first, activation, is_causal, quick_compiles):
    layer = torch.nn.TransformerEncoderLayer(
        8, 2, 12, 0, activation, batch_first=True, norm_first=norm_first
    ).eval()
    for parameter in layer.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    x, padding = torch.randn(3, 5, 8), torch.arange(5) >= torch.tensor([[5], [2], [4]])
    mask = torch.ones(5, 5, dtype=torch.bool).triu(1) if is_causal else None
    with torch.no_grad():
        agree(compiled(layer)(x, mask, padding), layer(x, mask, padding))


@pytest.mark.parametrize("layer", [torch.nn.Linear(3, 2), torch.nn.Conv1d(2, 2, 1)])
def test_a_product_of_two_types_raises_as_in_eager_mode(layer):
    with pytest.raises(RuntimeError, match="type"):
        compiled(layer, fallback=True)(torch.ones(2, 3, dtype=torch.float64))


def test_a_wrapped_function_is_not_lacking(quick_compiles):
    import actc.torch

    square, x = actc.torch.wrap(lambda x: x * x), torch.randn(5, requires_grad=True)
    agree(torch.autograd.grad(compiled(lambda x: square(x + 1).sum())(x), x)[0], 2 * (x + 1))


CORNERS = {
    "a long cumsum": lambda x: (x.new_full((48000,), 0.1) + x[0]).cumsum(0)[-1],
    "alpha of an integer": lambda x: torch.add(x, 2, alpha=0.5),
    "a scalar among edges": lambda x: torch.searchsorted(x + 0.7, 0.7),
    "an infinite imaginary part": lambda x: torch.view_as_real(torch.complex(x, 1 / x)),
    "the angle of negative zero": lambda x: (-x).angle(),
}


@pytest.mark.parametrize("case", CORNERS)
def test_corners(case, quick_compiles):
    x = torch.arange(3.0)
    agree(compiled(CORNERS[case])(x), CORNERS[case](x), 1e-6)


def test_two_equal_draws_in_training_stay_two(quick_compiles):
    scale = torch.ones(8, requires_grad=True)
    assert compiled(lambda s: s * torch.randn_like(s) - s * torch.randn_like(s))(scale).all()


def test_draws_keep_to_their_ranges(quick_compiles):
    draw = compiled(lambda x, y: (torch.randint_like(x, 10**9), torch.empty_like(y).uniform_()))
    integer, fractions = draw(torch.tensor(5), torch.zeros(5000, dtype=torch.bfloat16))
    assert integer > 5
    assert 0.99 < fractions.max() < 1


@pytest.mark.parametrize("options", [{"sparse": True}, {"scale_grad_by_freq": True, "padding_idx": 1}])
def test_pytorch_can_take_the_gradient_of_an_embedding_bag(options, quick_compiles):
    bag, indices = torch.nn.EmbeddingBag(5, 2, **options), torch.tensor([[0, 1], [2, 3], [2, 4]])
    found, expected = (
        torch.autograd.grad(f(indices), bag.weight, torch.arange(6.0).view(3, 2))[0].to_dense()
        for f in (compiled(bag, fallback=True), bag)
    )
    agree(found, expected)


def test_a_frozen_parameter_with_no_axes_is_read_on_each_call(quick_compiles):
    scale = torch.nn.Parameter(torch.tensor(5.0))
    function = compiled(lambda x: x * scale, freeze=True)
    with torch.no_grad():
        function(torch.ones(2))
        scale.data.clamp_(max=2)
        assert function(torch.ones(2)).tolist() == [2, 2]


def test_the_gradient_of_a_greatest_difference_that_ties(quick_compiles):
    a = torch.ones(1, 2, requires_grad=True)
    compiled(lambda a: torch.cdist(a, torch.zeros(1, 2), math.inf), fallback=True)(a).sum().backward()
    assert a.grad.tolist() == [[1, 1]]
