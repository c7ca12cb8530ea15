"""Trains a character model with a custom cell on Python's own documentation, and samples from it."""

import argparse
from pydoc_data.topics import topics

import numpy as np

import actc

HIDDEN, EMBEDDING, LENGTH, BATCH = 192, 32, 64, 32
TEXT = " ".join(" ".join(topics.values()).split())
ALPHABET, CODES = np.unique(list(TEXT), return_inverse=True)


def minimal_gated_unit(p, h, x):
    """A GRU with one gate, after Zhou et al. (2016)."""
    from_x = x @ p["w"].T + p["b"]
    forget = actc.nn.sigmoid(from_x[:, :HIDDEN] + h @ p["u_forget"].T)
    candidate = np.tanh(from_x[:, HIDDEN:] + (forget * h) @ p["u"].T)
    h = h + forget * (candidate - h)
    return h, h


def shapes(inputs, hidden):
    return {
        "w": (2 * hidden, inputs),
        "b": (2 * hidden,),
        "u_forget": (hidden, hidden),
        "u": (hidden, hidden),
    }


NET = actc.rnn.Network(actc.rnn.Cell(minimal_gated_unit, shapes), EMBEDDING, HIDDEN)


@actc.jit
def predict(weights, codes, state=None):
    cell = {name: weights[name] for name in NET.params[0][0]}
    y, state = NET.apply([[cell]], weights["embedding"][codes], state)
    return y @ weights["readout"], state


@actc.jit
def train(weights, moments, codes, step):
    """One step of Adam."""
    loss, slopes = actc.value_and_grad(lambda w: actc.nn.cross_entropy(predict(w, codes[:-1])[0], codes[1:]))(
        weights
    )
    moments = {
        name: (0.9 * m + 0.1 * slopes[name], 0.99 * v + 0.01 * slopes[name] ** 2)
        for name, (m, v) in moments.items()
    }
    rate = 0.006 * np.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    return (
        loss,
        {name: weights[name] - rate * m / (np.sqrt(v) + 1e-8) for name, (m, v) in moments.items()},
        moments,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1500)
    steps, rng = parser.parse_args().steps, np.random.default_rng(0)
    weights = NET.params[0][0] | {
        "embedding": rng.standard_normal((len(ALPHABET), EMBEDDING), np.float32),
        "readout": np.zeros((HIDDEN, len(ALPHABET)), np.float32),
    }
    moments = {name: (0 * w, 0 * w) for name, w in weights.items()}
    for step in range(1, steps + 1):
        starts = rng.integers(0, len(CODES) - LENGTH, BATCH)
        loss, weights, moments = train(weights, moments, CODES[starts + np.arange(LENGTH + 1)[:, None]], step)
        if step == 1 or step % max(1, steps // 10) == 0:
            print(f"step {step:5} of {steps}   loss {loss:.3f}", flush=True)
    code, state = CODES[0], np.zeros((1, 1, HIDDEN), np.float32)
    for _ in range(400):
        logits, state = predict(weights, np.array([[code]]), state)
        code = np.argmax(logits.ravel() / 0.7 + rng.gumbel(size=len(ALPHABET)))
        print(ALPHABET[code], end="")
    print()


if __name__ == "__main__":
    main()
