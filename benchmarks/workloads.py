"""The workloads. Each function runs its races and gives their tables."""

from race import Table, agree, for_values, for_vjps, in_onnx_runtime, normal, RNG  # isort: skip

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from onnx.helper import make_node
from scipy import special

import actc
from actc import nn


def node(op, inputs="x", output="y", **options):
    return make_node(op, list(inputs), [output], **options)


ACTIVATIONS = {
    "sigmoid": (torch.sigmoid, jax.nn.sigmoid, [node("Sigmoid")]),
    "silu": (F.silu, jax.nn.silu, [node("Sigmoid", "x", "s"), node("Mul", "xs")]),
    "tanh": (torch.tanh, jnp.tanh, [node("Tanh")]),
    "gelu": (F.gelu, lambda x: jax.nn.gelu(x, approximate=False), [node("Gelu")]),
    "gelu_tanh": (lambda x: F.gelu(x, approximate="tanh"), jax.nn.gelu, [node("Gelu", approximate="tanh")]),
    "softplus": (F.softplus, jax.nn.softplus, [node("Softplus")]),
    "log_sigmoid": (
        F.logsigmoid,
        jax.nn.log_sigmoid,
        [node("Neg", "x", "n"), node("Softplus", "n", "s"), node("Neg", "s")],
    ),
    "mish": (F.mish, jax.nn.mish, [node("Mish")]),
    "elu": (F.elu, jax.nn.elu, [node("Elu")]),
}


def _activations(size, label, names):
    values, both = Table(f"Activations{label}, value"), Table(f"Activations{label}, value and vjp")
    x = normal(size, scale=2)
    each = lambda seconds: f"{seconds / size * 1e9:.2f} ns an element" if size > 16 else ""  # noqa: E731
    for name in names:
        in_torch, in_jax, nodes = ACTIVATIONS[name]
        ours, rounds = getattr(nn, name), 25 if size < 1 << 20 else 3
        peers = for_values(ours, lambda x, f=in_torch: f(x), in_jax, [x]) | {
            "ONNX Runtime": in_onnx_runtime(nodes, x)
        }
        values.race(name, peers, each, rounds)
        both.race(name, for_vjps(ours, lambda x, f=in_torch: f(x), in_jax, [x]), each, rounds)
    return [values, both]


def activations():
    return _activations(1 << 18, "", ACTIVATIONS)


def sizes():
    five = list(ACTIVATIONS)[:5]
    return _activations(16, " at 16 elements", five) + _activations(1 << 24, " at 2^24 elements", five)


def functions():
    table = Table("Functions beside NumPy and SciPy")
    for dtype in (np.float32, np.float64):
        x, y = normal(2, 1 << 18, scale=2).astype(dtype)
        for function, arrays in [
            (np.exp, [x]),
            (np.log, [abs(x)]),
            (np.sin, [x]),
            (special.erf, [x]),
            (np.power, [abs(x), y]),
            (special.expit, [x]),
            (np.tanh, [x]),
        ]:
            kernel = actc.elementwise(function)
            agree(kernel(*arrays), function(*arrays))
            contestants = {
                "actc": lambda k=kernel, a=arrays: k(*a),
                "NumPy": lambda f=function, a=arrays: f(*a),
            }
            table.race(
                f"{function.__name__}, {dtype.__name__}",
                contestants,
                lambda s: f"{s / 2**18 * 1e9:.2f} ns an element",
            )
    return [table]


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True))
    return e / e.sum(-1, keepdims=True)


def layer_norm(x, gamma, beta):
    return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * gamma + beta


def swiglu(x):
    gate, up = np.split(x, 2, axis=-1)
    return gate / (1 + np.exp(-gate)) * up


def jax_cross_entropy(logits, labels):
    return -jnp.take_along_axis(jax.nn.log_softmax(logits), labels[:, None], 1).mean()


ROWS = {
    "softmax": (softmax, lambda x: torch.softmax(x, -1), jax.nn.softmax, 0),
    "layer norm": (
        layer_norm,
        lambda x, g, b: F.layer_norm(x, (1024,), g, b),
        lambda x, g, b: jax.nn.standardize(x) * g + b,
        2,
    ),
    "rms_norm": (
        nn.rms_norm,
        lambda x, w: F.rms_norm(x, (1024,), w, 1e-6),
        lambda x, w: x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + 1e-6) * w,
        1,
    ),
    "SwiGLU": (
        swiglu,
        lambda x: F.silu(x[:, :512]) * x[:, 512:],
        lambda x: jax.nn.silu(x[:, :512]) * x[:, 512:],
        0,
    ),
}


def rows():
    table, x = Table("Rows at 256 x 1024, value and vjp"), normal(256, 1024, scale=2)
    for name, (ours, in_torch, in_jax, weights) in ROWS.items():
        table.race(name, for_vjps(ours, in_torch, in_jax, [x, *normal(weights, 1024)], 1 + weights))
    labels = RNG.integers(0, 1024, 256)
    table.race(
        "cross_entropy",
        for_vjps(nn.cross_entropy, lambda x, y: F.cross_entropy(x, y), jax_cross_entropy, [x, labels]),
    )
    return [table]


def messages(h, weight, source, target):
    out = np.zeros_like(h)
    np.add.at(out, target, h[source] * weight[:, None])
    return out


def bag(table, w, ids):
    return np.einsum("bl,bld->bd", w, table[ids])


def indexing():
    table = Table("Index programs, value and vjp")
    edges = [normal(5000, 64), normal(50_000), *RNG.integers(0, 5000, (2, 50_000))]
    in_torch = lambda h, w, s, t: torch.zeros_like(h).index_add(0, t, h.index_select(0, s) * w[:, None])  # noqa: E731
    in_jax = lambda h, w, s, t: jax.ops.segment_sum(h[s] * w[:, None], t, 5000)  # noqa: E731
    table.race("message passing", for_vjps(messages, in_torch, in_jax, edges, 2))
    bags = [normal(5000, 64), normal(1024, 32), RNG.integers(0, 5000, (1024, 32))]
    peers = for_vjps(
        bag,
        lambda e, w, ids: F.embedding_bag(ids, e, mode="sum", per_sample_weights=w),
        lambda e, w, ids: (w[..., None] * e[ids]).sum(1),
        bags,
        2,
    )
    table.race("embedding bag", peers)
    in_jax = lambda x: jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")  # noqa: E731
    table.race(
        "max pooling",
        for_vjps(
            lambda x: nn.max_pool2d(x, 2), lambda x: F.max_pool2d(x, 2), in_jax, [normal(8, 32, 56, 56)]
        ),
    )
    return [table]


def gigaflops(operations):
    return lambda seconds: f"{operations / seconds / 1e9:.0f} GFLOP/s"


def convolution(x, w, b):
    return nn.conv2d(x, w, b, padding=1, activation=nn.silu)


def products():
    table = Table("Products")
    a, b = normal(2, 512, 512)
    product = actc.jit(lambda a, b: a @ b)
    agree(product(a, b), a @ b)
    table.race(
        "512^3 product", {"actc": lambda: product(a, b), "NumPy": lambda: a @ b}, gigaflops(2 * 512**3)
    )
    arrays = [normal(4, 64, 28, 28), normal(64, 64, 3, 3, scale=0.05), normal(64)]
    peers = for_values(
        actc.jit(convolution),
        lambda x, w, b: F.silu(F.conv2d(x, w, b, padding=1)),
        lambda x, w, b: jax.nn.silu(jax.lax.conv(x, w, (1, 1), "SAME") + b[:, None, None]),
        arrays,
    )
    table.race("convolution with SiLU", peers, gigaflops(2 * 4 * 64 * 28 * 28 * 64 * 9))
    return [table]


def onnx_rnn(net, x):
    p, hidden = net.params[0][0], net.hidden_size
    order = [0, 3, 1, 2] if net.cell == "lstm" else [0, 1, 2]
    w, u = (
        p[name].reshape(len(order), hidden, -1)[order].reshape(1, len(order) * hidden, -1) for name in "wu"
    )
    b = np.zeros((2, len(order), hidden), np.float32)
    b[0] = p["b"].reshape(-1, hidden)[order]
    b[1, 2] = p["b"][3 * hidden :] if net.cell == "lbr_gru" else 0
    options = {"linear_before_reset": 1} if net.cell == "lbr_gru" else {}
    return in_onnx_runtime(
        [node("LSTM" if net.cell == "lstm" else "GRU", "xwub", hidden_size=hidden, **options)],
        x,
        {"w": w, "u": u, "b": b.reshape(1, -1)},
    )


def training_step(net):
    return actc.value_and_grad(lambda params, x: np.sum(net.apply(params, x)[0] ** 2))


def rnns():
    inference, training, int8 = (
        Table("RNN inference"),
        Table("RNN training step"),
        Table("int8 LSTM beside actc's float32"),
    )
    for kind, gates in ((torch.nn.LSTM, 4), (torch.nn.GRU, 3)):
        for steps, batch, hidden in ((100, 1, 128), (50, 32, 256)):
            module, x = kind(hidden, hidden), normal(steps, batch, hidden)
            net, tensor, name = (
                actc.rnn.from_torch(module),
                torch.from_numpy(x),
                f"{kind.__name__} {steps, batch, hidden}",
            )
            forward, step, operations = (
                torch.no_grad()(module),
                training_step(net),
                4 * steps * batch * gates * hidden**2,
            )
            contestants = {
                "actc": lambda: net(x),
                "PyTorch": lambda: forward(tensor),
                "ONNX Runtime": onnx_rnn(net, x),
            }
            agree([net(x)[0]] * 2, [forward(tensor)[0], contestants["ONNX Runtime"]()])
            inference.race(name, contestants, gigaflops(operations))
            in_torch = lambda: torch.autograd.grad((module(tensor)[0] ** 2).sum(), list(module.parameters()))  # noqa: E731
            training.race(
                name, {"actc": lambda: step(net.params, x), "PyTorch": in_torch}, gigaflops(2.5 * operations)
            )
            if kind is torch.nn.LSTM and batch > 1:
                small = net.quantize(x)
                error = abs(small(x)[0] - net(x)[0])
                int8.race(
                    name,
                    {"actc": lambda: small(x), "float32": lambda: net(x)},
                    lambda _: f"error {error.max():.3f} at most, {error.mean():.4f} on average",
                )
    return [inference, training, int8]


def peephole(sigmoid, tanh):
    def step(p, state, x):
        h, c = state
        a, n = x @ p["w"].T + h @ p["u"].T + p["b"], h.shape[-1]
        c = sigmoid(a[:, n : 2 * n] + p["p"][1] * c) * c + sigmoid(a[:, :n] + p["p"][0] * c) * tanh(
            a[:, 2 * n : 3 * n]
        )
        h = sigmoid(a[:, 3 * n :] + p["p"][2] * c) * tanh(c)
        return (h, c), h

    return step


def custom_cell():
    shapes = lambda i, h: {"w": (4 * h, i), "u": (4 * h, h), "b": (4 * h,), "p": (3, h)}  # noqa: E731
    net, x = (
        actc.rnn.Network(actc.rnn.Cell(peephole(nn.sigmoid, np.tanh), shapes, 2), 128, 128),
        normal(100, 1, 128),
    )
    params, step = net.params[0][0], training_step(net)
    tensors = {name: torch.tensor(w, requires_grad=True) for name, w in sorted(params.items())}

    def in_torch():
        state, outputs, cell = (torch.zeros(1, 128),) * 2, [], peephole(torch.sigmoid, torch.tanh)
        for row in torch.from_numpy(x):
            state, y = cell(tensors, state, row)
            outputs.append(y)
        return torch.autograd.grad((torch.stack(outputs) ** 2).sum(), list(tensors.values()))

    def loss(p, x):
        return (
            jax.lax.scan(
                lambda s, row: peephole(jax.nn.sigmoid, jnp.tanh)(p, s, row), (jnp.zeros((1, 128)),) * 2, x
            )[1]
            ** 2
        ).sum()

    jitted, on_device = jax.jit(jax.value_and_grad(loss)), jax.tree.map(jnp.asarray, (params, x))
    agree(step(net.params, x)[1], in_torch())
    table = Table("A peephole LSTM's training step")
    table.race(
        "(100, 1, 128)",
        {
            "actc": lambda: step(net.params, x),
            "PyTorch loop": in_torch,
            "jax.lax.scan": lambda: jax.block_until_ready(jitted(*on_device)),
        },
    )
    return [table]


WORKLOADS = [activations, sizes, functions, rows, indexing, products, rnns, custom_cell]
