"""Every refusal names the user's line, and its advice works when it is followed."""

import logging
import math
import types

import numpy as np
import pytest
import scipy.special
import torch

import actc
from actc.frontend.tracing import trees

X = np.array([[3.0, -1, 2], [0.5, 4, -2]])
TABLE, STATE, ARRAYS = np.ones(3), types.SimpleNamespace(), [np.ones(3)]
WEIGHT, ITEMS = torch.ones(3, requires_grad=True), iter(range(9))
SCOPE = {"TABLE": TABLE, "STATE": STATE, "ARRAYS": ARRAYS, "WEIGHT": WEIGHT, "ITEMS": ITEMS}

# The body of a function of `x` that is refused, words of its advice, and the body with that advice followed.
CASES = [
    ("s = x.sum()\nwhile s > 1: s = print() or s / 2\nreturn s", "outside the kernel",
     "s = x.sum()\nwhile s > 1: s = s / 2\nreturn s"),
    ("return x if x > 0 else -x", "np.where", "return np.where(x > 0, x, -x)"),
    ("return sum(map(bool, (v > k for v in x.flat for k in range(2))))", "actc.elementwise on the helpers",
     "return sum(actc.elementwise(lambda v, k: bool(v > k))(v, k) for v in x.flat for k in range(2))"),
    ("return (x, x) if x.sum() > 0 else x", "the same on every path", "return (x, x) if x.sum() > 0 else (x, 0 * x)"),
    ("return x if x.sum() > 0 else x[:1]", "np.pad", "return x if x.sum() > 0 else np.pad(x[:1], ((0, 1), (0, 0)))"),
    ("return x[1, :: x[0].argmax() + 1]", "np.arange(length)", "return x[1, (x[0].argmax() + 1) * np.arange(3)]"),
    ("return actc.vmap(lambda row: row[row > 0])(x)", "np.where(mask, a, b)",
     "return actc.vmap(lambda row: np.where(row > 0, row, 0))(x)"),
    ("return np.real_if_close(x)", "docs/functions.md", "return np.real(x)"),
    ("return math.gamma(x[0, 0])", "docs/functions.md", "return math.exp(x[0, 0])"),
    ("return scipy.special.exprel(x)", "docs/functions.md", "return np.expm1(x) / x"),
    ("return x.var(mean=x.mean(keepdims=True))", "Leave that out", "return x.var()"),
    ("return x.var(dtype=int)", ".astype", "return x.var().astype(int)"),
    ("return np.sum(x, 0, out=np.zeros(3, int))", "out[...] = result", "y = np.zeros(3, int)\ny[...] = x.sum(0)\nreturn y"),
    ("return np.pad(x, 1, 'mean')", "'edge'", "return np.pad(x, 1, 'edge')"),
    ("return np.take(x, 7, mode=0)", "'clip'", "return np.take(x, 7, mode='clip')"),
    ("return np.bincount(x.argmax(0))", "minlength", "return np.bincount(x.argmax(0), minlength=2)"),
    ("y = np.zeros(2, int)\nnp.add.at(y, [0, 0, 1], x[0])\nreturn y", ".astype",
     "y = np.zeros(2, int)\nnp.add.at(y, [0, 0, 1], x[0].astype(int))\nreturn y"),
    ("y = x.copy()\nnp.put_along_axis(y, np.array([4]), 9, None)\nreturn y", "arr.flat[indices] = values",
     "y = x.copy()\ny.flat[np.array([4])] = 9\nreturn y"),
    ("return [1.5, 2.5][x[:, 0].argmin()]", "np.array() of the list", "return np.array([1.5, 2.5])[x[:, 0].argmin()]"),
    ("return x.argmax() in {0, 4}", "==", "return x.argmax() == 0 or x.argmax() == 4"),
    ("return {'4': 1.0}.get(str(x.argmax()), 0.0)", "index an array", "return np.eye(6)[4][x.argmax()]"),
    ("return x[::-1].ravel('K')", 'order="C"', "return x[::-1].ravel(order='C')"),
    ("return x[::-1].view('f4')", ".copy()", "return x[::-1].copy().view('f4')"),
    ("y = x * 2\nz = y[:, 1:].reshape(-1)\nz[0] = 9\nreturn y", "take a .copy() of one",
     "y = x * 2\nz = y[:, 1:].reshape(-1).copy()\nz[0] = 9\nreturn y"),
    ("y = x * 2\ny.shape = 6\nreturn y", "a.reshape(shape)", "y = x * 2\ny = y.reshape(6)\nreturn y"),
    ("y = x * 2\ny.dtype = 'i8'\nreturn y", "a.view(dtype)", "y = x * 2\ny = y.view('i8')\nreturn y"),
    ("y = np.ones(2)\ny.resize(3, refcheck=False)\nreturn x + y", "np.resize", "return x + np.resize(np.ones(2), 3)"),
    ("return actc.vmap(lambda row: row.fill(0) or row)(x)", ".copy()", "return actc.vmap(lambda row: row.copy() * 0)(x)"),
    ("y = torch.ones(3).numpy()\ny += x[0]\nreturn y", "np.array()", "y = np.array(torch.ones(3).numpy())\ny += x[0]\nreturn y"),
    ("t = torch.ones(3).numpy()\ny = x + t\nt[0] = 5\nreturn y", "np.array()",
     "t = torch.ones(3).numpy()\ny = x + np.array(t)\nt[0] = 5\nreturn y"),
    ("ARRAYS.append(x)\nreturn x", ".copy()", "made = ARRAYS.copy()\nmade.append(x)\nreturn made"),
    ("STATE.last = x\nreturn x", "Return the value", "return x, x"),
    ("global TABLE\nTABLE = x\nreturn x", "Return the value", "return x, x"),
    ("kept = []\nactc.vmap(lambda row: kept.append(row * 2) or row)(x)\nreturn kept[0]", "Return it",
     "return actc.vmap(lambda row: row * 2)(x)"),
    ("return x * WEIGHT", "as an argument", "return x * given"),
    ("return x * next(ITEMS)", "as an argument", "return x * given"),
    ("return x * __import__(\"random\").random()", "as an argument", "return x * given"),
    ("return np.vectorize(abs)(x)", "docs/functions.md", "return abs(x)"),
    ("return VECTORIZED(x)", "actc.elementwise", "return actc.elementwise(VECTORIZED_FUNCTION)(x)"),
    ("return actc.elementwise(lambda v: np.ones(2) * v)(x)", "actc.jit", "return actc.jit(lambda v: np.ones(2) * v[..., None])(x)"),
    ("return types.SimpleNamespace(y=x)", "dicts", "return {'y': x}"),
]  # fmt: skip


def define(body, tmp_path):
    path = tmp_path / f"user{abs(hash(body))}.py"
    lines = "".join(f"    {line}\n" for line in body.split("\n"))
    path.write_text(f"def function(x, given=2):\n{lines}")
    step = lambda v: v if v > 0 else 0.0
    scope = SCOPE | {"VECTORIZED": np.vectorize(step), "VECTORIZED_FUNCTION": step, "__name__": "user"}
    scope |= {"np": np, "actc": actc, "math": math, "scipy": scipy, "torch": torch, "types": types}
    exec(compile(path.read_text(), str(path), "exec"), scope)
    return scope["function"]


def refusal(body, tmp_path):
    with pytest.raises((actc.TraceError, actc.LimitError)) as caught:
        actc.jit(define(body, tmp_path))(X)
    return caught.value


@pytest.mark.parametrize("refused, words, followed", CASES)
def test_advice_can_be_followed(refused, words, followed, tmp_path, quick_compiles):
    message = str(refusal(refused, tmp_path))
    assert words in message.rpartition("\n")[2] and ".py:" in message
    function = define(followed, tmp_path)
    np.testing.assert_equal(
        *(
            trees.map_leaves(lambda y: np.round(np.asarray(y, float), 9), f(X, 3))
            for f in (actc.jit(function), function)
        )
    )


def test_text_that_is_logged_is_not_refused(caplog):
    logger = logging.getLogger("user")

    def function(x):
        logger.warning(f"sum {x.sum()}")
        logging.warning("mean %s", x.mean())
        return x

    assert actc.jit(function)(X).tolist() == X.tolist() and len(caplog.records) == 2
