"""Times contestants against each other, interleaved, and builds the peers from one definition."""

import gc
import os
import statistics
import time
from dataclasses import dataclass, field

THREADS = int(os.environ.get("BENCH_THREADS", "1"))
CORES = sorted(os.sched_getaffinity(0))
os.sched_setaffinity(0, CORES[-THREADS:])
for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "ACTC_NUM_THREADS"):
    os.environ[variable] = str(THREADS)
if THREADS == 1:
    os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1"

import jax  # noqa: E402
import numpy as np  # noqa: E402
import onnxruntime  # noqa: E402
import torch  # noqa: E402
from onnx import TensorProto, helper, numpy_helper  # noqa: E402

import actc  # noqa: E402

jax.config.update("jax_cpu_enable_async_dispatch", False)
torch._dynamo.config.recompile_limit = 1000
RNG = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return (scale * RNG.standard_normal(shape)).astype(np.float32)


@dataclass
class Result:
    name: str
    seconds: dict
    note: str = ""

    @property
    def fastest_peer(self):
        return min((name for name in self.seconds if name != "actc"), key=self.seconds.get)

    @property
    def ratio(self):
        return self.seconds[self.fastest_peer] / self.seconds["actc"]


@dataclass
class Table:
    title: str
    results: list = field(default_factory=list)

    def race(self, name, contestants, note=None, rounds=25):
        """Each contestant's time is its median over the rounds, each of about 8 ms."""
        calls = {}
        for who, run in contestants.items():
            run(), run()
            start = time.perf_counter()
            run()
            calls[who] = max(1, int(0.008 / (time.perf_counter() - start)))
        rounds = rounds if THREADS == 1 else min(rounds, 11)
        times = {who: [] for who in contestants}
        gc.collect()
        gc.disable()
        for _ in range(rounds):
            for who, run in contestants.items():
                # OpenBLAS's threads spin for a tenth of a second after a call.
                time.sleep(0.15 * (THREADS > 1))
                run()
                start = time.perf_counter()
                for _ in range(calls[who]):
                    run()
                times[who].append((time.perf_counter() - start) / calls[who])
        gc.enable()
        result = Result(name, {who: statistics.median(found) for who, found in times.items()})
        result.note = note(result.seconds["actc"]) if note else ""
        self.results.append(result)
        shown = "  ".join(f"{who} {seconds * 1e6:.1f}" for who, seconds in result.seconds.items())
        print(f"{self.title} | {name}: {result.ratio:.2f}x  ({shown} us) {result.note}", flush=True)
        return result


def record(table, name, times, note=""):
    table.results.append(Result(name, times, note))
    print(table.title, name, times, note, flush=True)


def agree(ours, theirs, tolerance=2e-4):
    """A race counts only if both sides compute the same thing."""
    for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
        b = b.detach().numpy() if isinstance(b, torch.Tensor) else np.asarray(b)
        np.testing.assert_allclose(a, b.reshape(a.shape), rtol=0, atol=tolerance * abs(b).max())


def for_values(ours, in_torch, in_jax, arrays):
    tensors, on_device = [torch.from_numpy(x) for x in arrays], [jax.numpy.asarray(x) for x in arrays]
    compiled, jitted = torch.compile(in_torch, dynamic=False), jax.jit(in_jax)
    agree(ours(*arrays), in_torch(*tensors))
    return {
        "actc": lambda: ours(*arrays),
        "PyTorch": lambda: in_torch(*tensors),
        "torch.compile": lambda: compiled(*tensors),
        "JAX": lambda: jax.block_until_ready(jitted(*on_device)),
    }


def with_vjp(function, count, vjp):
    """A function of the cotangent and the arguments, of which the first `count` are differentiated."""

    def both(cotangent, *args):
        value, pullback = vjp(lambda *chosen: function(*chosen, *args[count:]), *args[:count])
        return value, *pullback(cotangent)

    return both


def for_vjps(ours, in_torch, in_jax, arrays, count=1):
    """Value and vjp. torch.compile runs both through autograd and as one graph; the faster counts."""
    arrays = [normal(*actc.jit(ours)(*arrays).shape), *arrays]
    arrays[0] = np.asarray(arrays[0])
    kernel, jitted = actc.jit(with_vjp(ours, count, actc.vjp)), jax.jit(with_vjp(in_jax, count, jax.vjp))
    plain, on_device = [torch.from_numpy(x) for x in arrays], [jax.numpy.asarray(x) for x in arrays]
    tensors = [x.detach().requires_grad_(at < count) for at, x in enumerate(plain[1:])]
    compiled = torch.compile(in_torch, dynamic=False)
    one_graph = torch.compile(with_vjp(in_torch, count, torch.func.vjp), dynamic=False)

    def autograd(function):
        value = function(*tensors)
        return value, *torch.autograd.grad(value, tensors[:count], plain[0])

    agree(kernel(*arrays), autograd(in_torch))
    return {
        "actc": lambda: kernel(*arrays),
        "PyTorch": lambda: autograd(in_torch),
        "torch.compile": lambda: autograd(compiled),
        "torch.compile (one graph)": lambda: one_graph(*plain),
        "JAX": lambda: jax.block_until_ready(jitted(*on_device)),
    }


def in_onnx_runtime(nodes, x, constants=()):
    """A call of a graph from "x" to "y"."""
    graph = helper.make_graph(
        nodes,
        "peer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in dict(constants).items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = THREADS, 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    return lambda: session.run(None, {"x": x})
