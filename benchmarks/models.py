"""Whole models in plain NumPy, or in `jax.numpy`: each gives a loss and its arguments."""

import numpy

RNG = numpy.random.default_rng(0)


def weights(*shape):
    return (RNG.standard_normal(shape) / numpy.sqrt(shape[0])).astype(numpy.float32)


def transformer(np, layers, batch=4, length=64, width=128, heads=4, hidden=384, mask=-1e9):
    def norm(x, gain):
        centred = x - x.mean(-1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5) * gain

    def by_head(x):
        return x.reshape(batch, length, heads, -1).transpose(0, 2, 1, 3)

    def attention(x, layer):
        q, k, v = (by_head(x @ layer[name]) for name in ("query", "key", "value"))
        scores = q @ k.transpose(0, 1, 3, 2) / (width // heads) ** 0.5
        scores = np.where(np.arange(length)[:, None] >= np.arange(length), scores, mask)
        shares = np.exp(scores - scores.max(-1, keepdims=True))
        shares = shares / shares.sum(-1, keepdims=True)
        return (shares @ v).transpose(0, 2, 1, 3).reshape(x.shape) @ layer["out"]

    def gated(x, layer):
        gate = x @ layer["gate"]
        return (gate / (1 + np.exp(-gate)) * (x @ layer["up"])) @ layer["down"]

    def loss(parameters, x):
        for layer in parameters:
            x = x + attention(norm(x, layer["norm1"]), layer)
            x = x + gated(norm(x, layer["norm2"]), layer)
        return (x * x).mean()

    def layer():
        shapes = dict.fromkeys(("query", "key", "value", "out"), (width, width))
        shapes |= {"gate": (width, hidden), "up": (width, hidden), "down": (hidden, width)}
        return {name: weights(*shape) for name, shape in shapes.items()} | {
            "norm1": 1 + weights(width),
            "norm2": 1 + weights(width),
        }

    return loss, [layer() for _ in range(layers)], weights(batch, length, width)


def mlp(np, layers, batch=64, width=256):
    def loss(parameters, x):
        for layer in parameters:
            x = np.tanh(x @ layer["weight"] + layer["bias"])
        return (x * x).mean()

    parameters = [{"weight": weights(width, width), "bias": weights(width)} for _ in range(layers)]
    return loss, parameters, weights(batch, width)


def resnet(np, blocks, batch=4, side=16, channels=32):
    """Channels last. A convolution is nine shifted products, which both libraries can write."""

    def convolve(x, kernel):
        padded = np.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        windows = [padded[:, i : i + side, j : j + side] for i in range(3) for j in range(3)]
        return np.concatenate(windows, axis=-1) @ kernel

    def norm(x, gain):
        centred = x - x.mean((0, 1, 2))
        return centred / np.sqrt((centred * centred).mean((0, 1, 2)) + 1e-5) * gain

    def loss(parameters, x):
        for block in parameters:
            inner = np.maximum(norm(convolve(x, block["first"]), block["gain1"]), 0)
            x = np.maximum(x + norm(convolve(inner, block["second"]), block["gain2"]), 0)
        return (x.mean((1, 2)) ** 2).mean()

    def block():
        kernels = {name: weights(9 * channels, channels) for name in ("first", "second")}
        return kernels | {"gain1": 1 + weights(channels), "gain2": 1 + weights(channels)}

    return loss, [block() for _ in range(blocks)], weights(batch, side, side, channels)
