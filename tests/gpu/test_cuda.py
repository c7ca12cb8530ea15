"""The target cuda. With ACTC_TEST_GPU set, kernels run on a GPU, and otherwise on the host's emulation of one."""

import ctypes
import os
import shutil
import subprocess
import sys

import emulated_driver
import numpy as np
import programs
import pytest
import torch
import torch.nn.functional as F
from compare import close, floats, same_bits, widen

import actc
import actc.torch
from actc import nn
from actc.dialects.symbolic import expr
from actc.frontend.calls.on_device import for_device
from actc.frontend.tracing import trees
from actc.lowering.cuda.coverage import NotCovered
from actc.lowering.cuda.patches import Patches
from actc.primitives.record import PRIMITIVES
from actc.runtime import cuda
from actc.runtime.cuda import compiled
from actc.torch import gpu
from actc.torch.tensors import as_array, as_tensor

ON_HARDWARE = bool(os.environ.get("ACTC_TEST_GPU"))
STREAM = 77
pytestmark = pytest.mark.skipif(ON_HARDWARE and not torch.cuda.is_available(), reason="there is no GPU")
emulated_only = pytest.mark.skipif(ON_HARDWARE, reason="it looks at the emulated driver")


@pytest.fixture
def device(monkeypatch):
    """The name of the device that stands for a GPU, and its driver if that is emulated."""
    torch._dynamo.reset()
    if ON_HARDWARE:
        yield "cuda", None
        return
    driver = emulated_driver.Driver()
    monkeypatch.setattr(
        cuda, "_bindings", lambda name, real=cuda._bindings: driver if name == "driver" else real(name)
    )
    monkeypatch.setattr(cuda, "compiled", lambda source, architecture: source.encode())
    monkeypatch.setattr(cuda, "device", actc.runtime.cuda.cache(cuda.Device))
    monkeypatch.setattr(gpu, "holds", lambda tensor: True)
    monkeypatch.setattr(gpu, "_stream_of", lambda device: STREAM)
    yield "cpu", driver


@pytest.fixture
def run(device):
    """Calls a function on the device, with arrays for its arguments and results."""

    def call(function, *args):
        kernel = function if hasattr(function, "lower") else actc.jit(function)
        given = [as_tensor(x).to(device[0]) if isinstance(x, np.ndarray) else x for x in args]
        return trees.map_leaves(as_array, gpu.call(kernel, given, torch.device(device[0])))

    return call


def device_source_of(function, *args):
    return for_device(actc.jit(function).lower(*args, target="cuda")._program).source


def with_vjp(function):
    def both(x, *others):
        y, pullback = actc.vjp(lambda x: function(x, *others), x)
        return y, pullback(np.cos(np.arange(y.size).reshape(y.shape)).astype(y.dtype))[0]

    return both


UNARY = [getattr(nn, name) for name in nn.__all__ if name in PRIMITIVES and name != "prelu"]
UNARY += [getattr(np, name) for name in PRIMITIVES if getattr(getattr(np, name, None), "nin", 0) == 1]
BINARY = [getattr(np, name) for name in PRIMITIVES if getattr(getattr(np, name, None), "nin", 0) == 2]


def every_operator(x):
    import scipy.special as special

    unary = [
        *UNARY,
        *(getattr(special, name) for name in "erf erfc erfinv gammaln psi j0 y1 i0e i1e ndtri".split()),
    ]
    values = [*(f(x) for f in unary), *(f(x, x[::-1]) for f in BINARY)]
    return values, [
        actc.grad(lambda x, f=f: f(x).sum())(x)
        for f in unary
        if f not in (np.isnan, np.isinf, np.signbit, np.isfinite)
    ]


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.long)])
def test_operators_have_the_cpus_bits(dtype, run, rng, quick_compiles):
    special = [0, -0.0, np.inf, -np.inf, np.nan, 1e-42, -90, 90, 1e9]
    x = np.concatenate([special, rng.standard_normal(30) * 3]).astype(dtype)
    found, expected = run(every_operator, x), actc.jit(every_operator)(x)
    for ours, cpus in zip(trees.flatten(found)[0], trees.flatten(expected)[0], strict=True):
        same_bits(ours, cpus)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats(dtype, run, rng):
    x = floats(rng, 5, 43).astype(actc.Spec((), dtype).dtype)
    function = lambda x: (nn.silu(x), nn.softmax(x))
    found, expected = run(function, x), function(x.astype(float))
    assert all(y.dtype == x.dtype for y in found)
    close([y.astype(float) for y in found], expected, 4e-3 if dtype == "bfloat16" else 5e-4)


@pytest.mark.parametrize("shape", [(1, 1), (70, 3), (37, 30), (5, 130), (3, 1030), (0, 8)])
def test_fused_rows(shape, run, rng):
    def function(x, w, labels):
        y = nn.softmax(nn.layer_norm(x, w) * w) + nn.rms_norm(x)
        return y * (nn.cross_entropy(x, labels) if len(x) else 1)

    args = floats(rng, *shape), floats(rng, shape[1]), rng.integers(shape[1], size=shape[0])
    close(run(with_vjp(function), *args), actc.jit(with_vjp(function))(*map(widen, args)), 1e-4)


@pytest.mark.parametrize("shape", [(3, 5, 7), (2, 90, 111), (130, 3, 9)])
def test_reductions(shape, run, rng):
    def function(x):
        sums = [x.sum(axes) for axes in (None, 0, 1, 2, (0, 2))]
        return *sums, x.max(), x.min(0), x.argmax(-1), (x > 2).any(), (x > 0).sum(1), np.prod(1 + x / 999, 1)

    x = floats(rng, *shape)
    close(run(function, x), function(widen(x)))


@pytest.mark.parametrize("shape, dtype", [((3, 37, 21), "f"), ((2, 32, 64), "e"), ((1, 9, 50), "d")])
def test_transposes(shape, dtype, run, rng):
    function, x = (lambda x: 2 * x.swapaxes(1, 2)), floats(rng, *shape).astype(dtype)
    same_bits(run(function, x), function(x))


@pytest.mark.parametrize("rows, run_length, size", [(8, 4, 4), (16, 8, 2), (8, 2, 8)])
def test_a_patch_reads_and_writes_whole_sectors(rows, run_length, size):
    patches = Patches((expr(64), expr(96)), 0, rows, run_length)
    for warp in (0, 5):
        runs = [patches.points(expr(32 * warp + thread)) for thread in range(32)]
        index = np.array([[[at.offset for at in point.axes.values()] for point in run] for run in runs])
        stored, *loads = index @ [96, 1], *(index @ [1, 64]).T
        for addresses in (stored, *loads):
            assert len(np.unique(addresses * size // 32)) * 32 == addresses.size * size


def test_a_call_follows_what_it_captures(run):
    scale, x = 2.0, np.ones(3)
    kernel = actc.jit(lambda x, shift: x * scale + shift)
    assert [run(kernel, x, shift)[0] for shift in (1.0, 1.0, 5.0)] == [3, 3, 7]
    scale = 4.0
    assert run(kernel, x, 1.0)[0] == 5


def test_a_long_sum_does_not_drift(run):
    x = np.full(100_003, 0.1, np.float32)
    assert run(np.sum, x) == pytest.approx(x.astype(float).sum(), rel=3e-7)


def test_gathers_and_scatters(run, rng):
    def function(table, ids, counts):
        added, written, largest, small = table.copy(), table.copy(), table.copy(), counts.copy()
        rows = table[ids] * np.arange(len(ids))[:, None].astype(table.dtype)
        np.add.at(added, ids, rows)
        written[ids] = rows  # The last of those that collide wins.
        np.maximum.at(largest, ids, rows)
        np.add.at(small, ids, np.int8(3))
        return added, written, largest, small, np.pad(table, 1), np.concatenate([table.T, rows.T], 1)

    args = floats(rng, 7, 12), rng.integers(-7, 7, 300), np.arange(7, dtype=np.int8)
    close(run(function, *args), function(*args))


def test_a_verdict_is_read_before_its_memory_is_reused(run, rng):
    gradient = actc.grad(lambda x, i: nn.softmax(x[i], 0).max())
    x, i = rng.standard_normal((300, 64)), np.array([0, 2, 1, 2, 0])
    np.testing.assert_allclose(run(lambda x, i: gradient(x, i), x, i), gradient(x, i), atol=1e-14)


@pytest.mark.parametrize(
    "function, shape",
    [
        (lambda x: x.sum(1), (4, 10**7)),
        (nn.softmax, (4, 10**7)),
        (lambda x: x.sum((0, 2, 3)), (64, 3, 512, 512)),
        (lambda x: np.concatenate([x, x[:, :32] * 2], 1), (4, 64, 256, 256)),
    ],
)
def test_a_few_long_rows_are_spread_over_many_blocks(function, shape):
    program = for_device(actc.jit(function).lower(actc.Spec(shape, "f"), target="cuda")._program)
    assert program.steps[0].blocks.offset > 1000


def test_a_scatter_keeps_subnormals(run):
    function = actc.grad(lambda x, ids, scale: np.sum(x[ids] * scale))
    found = run(function, np.ones(2, "f"), np.array([0, 0, 1]), np.float32([1e-42, 1e-42, 1]))
    assert found.tolist() == [2 * np.float32(1e-42), 1]


def test_an_index_out_of_range_raises(run):
    with pytest.raises(IndexError, match=r"(?s)index 9 is out of bounds.*x\[ids\]"):
        run(lambda x, ids: x[ids], np.ones(4, "f"), np.array([0, 9]))


@pytest.mark.parametrize(
    "seed", [pytest.param(n, marks=() if n < 6 else pytest.mark.long) for n in range(80)]
)
def test_random_programs(seed, run):
    for program in (programs.generate(1000 * seed + tried, 7) for tried in range(50)):
        function = lambda *inputs, program=program: program.run(programs.COMPILED, *inputs)
        both = lambda *inputs, function=function: (lambda y, pull: (y, pull(y)))(*actc.vjp(function, *inputs))
        inputs = program.inputs()
        try:
            values, gradients = run(both, *inputs)
        except (NotCovered, actc.TraceError):
            continue
        close(values, program.run(programs.ORACLE, *inputs), 1e-7)
        close(gradients, actc.jit(both)(*inputs)[1], 1e-7)
        if sys.platform == "linux":  # The emulation's compiler is g++, so NVRTC must take it too.
            assert compiled(device_source_of(both, *inputs), 90).startswith(b"\x7fELF")
        return
    pytest.fail("no program was covered")


@pytest.mark.parametrize(
    "function, what",
    [
        (lambda x: x @ x, "a matrix product"),
        (lambda x: np.cumsum(x), "a scan"),
        (lambda x: np.sort(x), "a sort"),
        (lambda x: x[x > 0], "an array whose size"),
    ],
)
def test_what_is_not_covered_names_its_line(function, what):
    with pytest.raises(actc.CompileError, match=f"(?s)cannot compile {what}.*test_cuda.py:.*lambda x"):
        _ = actc.jit(function).lower(np.ones((9, 9), "f"), target="cuda").c_source


def test_a_loop_in_an_elementwise_kernel_names_its_line():
    @actc.elementwise
    def halved(x):
        while x > 1:
            x = x / 2
        return x

    with pytest.raises(actc.CompileError, match=r"(?s)a sequential loop.*test_cuda.py:.*while x > 1"):
        _ = halved.lower(np.ones(9), target="cuda").c_source


def test_a_sum_of_plain_products_is_a_reduction(run, rng):
    function, args = (lambda x, y: (x[:, None] * y).sum(-1)), floats(rng, 2, 20, 64)
    close(run(function, *args), function(*map(widen, args)))


def test_cudas_own_names_are_refused(tmp_path):
    with pytest.raises(ValueError, match="CUDA's headers"):
        nn.relu.lower(np.ones(3), target="cuda").export(tmp_path, "norm")


def test_none_as_an_argument(device):
    x, bias = torch.randn(3, 8, device=device[0]), torch.randn(8, device=device[0])
    found = actc.torch.wrap(nn.layer_norm)(x, bias=bias, eps=1e-3)
    torch.testing.assert_close(found, F.layer_norm(x, (8,), None, bias, 1e-3))


def test_numpy_arrays_are_refused():
    with pytest.raises(actc.CompileError, match="not on a GPU"):
        nn.relu.lower(np.ones(3), target="cuda").compile()


def test_wrapped_functions(device):
    snake = actc.torch.wrap(actc.elementwise(lambda x, a, k: x + np.sin(a * x) ** 2 / k))
    memory, a = (torch.randn(shape, device=device[0], requires_grad=True) for shape in ((9, 14), (9,)))
    for x in (memory.T[1::2], memory[:, 1], memory.view(14, 9)):
        outcomes = []
        for y in (snake(x, a, 2.5), x + torch.sin(a * x) ** 2 / 2.5):
            outcomes.append((y, *torch.autograd.grad(y.square().sum(), (memory, a), retain_graph=True)))
        torch.testing.assert_close(*outcomes, rtol=1e-4, atol=1e-4)
    assert ON_HARDWARE or set(device[1].streams) == {STREAM}


def test_the_back_end_leaves_products_to_pytorch(device):
    model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.GELU(), torch.nn.LayerNorm(16)).to(device[0])
    x, labels = torch.randn(5, 8, device=device[0]), torch.arange(5, device=device[0])

    def outcome(function):
        loss = function(x)
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    loss = lambda x: F.cross_entropy(model(x), labels)
    with pytest.warns(UserWarning, match="on a GPU, as a matrix product"):
        torch.testing.assert_close(outcome(torch.compile(loss, backend="actc")), outcome(loss))
    assert ON_HARDWARE or device[1].sources


@emulated_only
def test_new_strided_shapes_soon_stop_compiling(device):
    double = actc.torch.wrap(actc.elementwise(lambda x: 2 * x))
    for count in range(3, 11):
        x = torch.randn(count).expand(4, count)
        torch.testing.assert_close(double(x), 2 * x)
    assert len(device[1].sources) == 5


def test_a_traced_result_is_on_the_gpu_if_any_argument_is():
    with torch._subclasses.FakeTensorMode():
        y = actc.torch.wrap(lambda scale, x: scale * x)(torch.ones(()), torch.empty(3, device="cuda"))
    assert y.is_cuda


def test_dropout_in_the_back_end_follows_the_seed(device):
    drop, x = torch.compile(lambda x: F.dropout(x, 0.5), backend="actc"), torch.ones(400, device=device[0])
    torch.manual_seed(1)
    first, second = drop(x), drop(x)
    torch.manual_seed(1)
    assert torch.equal(drop(x), first) and not torch.equal(first, second)
    assert set(first.tolist()) == {0, 2} and 0.8 < first.mean() < 1.2


@emulated_only
def test_a_failed_call_of_the_driver_raises(device, run, monkeypatch):
    monkeypatch.setattr(device[1], "cuLaunchKernel", lambda *_: (700,))
    with pytest.raises(RuntimeError, match="cuLaunchKernel failed with 700"):
        run(np.exp, np.ones(3))
    assert not device[1].contexts


@pytest.mark.skipif(torch.cuda.is_available(), reason="there is a driver")
def test_without_a_driver_the_error_says_so():
    pytest.importorskip("cuda.bindings")
    with pytest.raises(actc.CompileError, match="no NVIDIA driver"):
        cuda.Device(0)


TABLE = np.float32([1, 2, 3])


def exported(x, ids):
    return nn.softmax(x) * TABLE[ids][:, None], x.astype("e").max(0)


def test_exported_source(rng, tmp_path):
    specs = actc.Spec(("n", 50), "f"), actc.Spec("n", "l")
    actc.jit(exported).lower(*specs, target="cuda").export(tmp_path, "rows")
    assert "void *workspace, cudaStream_t" in (tmp_path / "rows.h").read_text()
    if shutil.which("nvcc"):
        subprocess.run(
            ["nvcc", "-std=c++17", "-c", "-include", "rows.h", "rows.cu"], cwd=tmp_path, check=True
        )
    library, count = emulated_driver.build((tmp_path / "rows.cu").read_text()), ctypes.c_int64(77)
    x, ids = floats(rng, 77 * 50 + 1)[1:].reshape(77, 50), rng.integers(3, size=77)
    results = np.empty_like(x), np.empty(50, "e")
    workspace = np.empty(library.rows_workspace_size(count), np.uint8)

    def call():
        return library.rows(*(y.ctypes for y in (x, ids, *results)), count, workspace.ctypes, None)

    assert call() == 0
    close(results, exported(widen(x), ids))
    ids[5] = 3
    assert call() == 1


def test_nvrtc_takes_every_operator_and_loads_16_bytes(tmp_path):
    pytest.importorskip("cuda.bindings")

    def everything(x, rows, ids):
        small = np.zeros(9, np.int8)
        np.maximum.at(small, ids, np.int8(1))
        return (
            every_operator(x),
            with_vjp(lambda y: nn.softmax(y)[ids])(rows),
            rows.astype("e").astype("f").sum(),
            small,
            rows[:, :3] + np.float32([0, -np.inf, np.nan]),
        )

    specs = actc.Spec("n", "f"), actc.Spec((99, 512), "f"), actc.Spec(7, "l")
    source = device_source_of(everything, *specs)
    (tmp_path / "code.cubin").write_bytes(cuda.compiled(source, 90))
    assert (tmp_path / "code.cubin").read_bytes().startswith(b"\x7fELF")
    if shutil.which("cuobjdump") and shutil.which("nvdisasm"):
        listing = subprocess.check_output(["cuobjdump", "-sass", tmp_path / "code.cubin"], text=True)
        assert "LDG.E.128" in listing and "STG.E.128" in listing and "SHFL.BFLY" in listing
    with pytest.raises(actc.CompileError, match="NVRTC failed"):
        cuda.compiled("not CUDA", 90)
