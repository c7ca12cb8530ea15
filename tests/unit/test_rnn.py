import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
from compare import close, floats, same_bits
from onnx import TensorProto, helper, numpy_helper
from scipy.special import expit
from torch.nn.utils import prune

import actc
from actc.frontend.tracing import dtypes, trees
from actc.rnn import Cell, Network, network, spans
from actc.rnn.conversion import convert_weights
from actc.runtime.compiler import Compiler


@pytest.mark.parametrize(
    "module",
    [
        lambda: torch.nn.LSTM(5, 11, 2, bidirectional=True),
        lambda: torch.nn.GRU(5, 11, 2, batch_first=True),
        lambda: torch.nn.RNN(5, 11, nonlinearity="relu", bias=False),
        lambda: torch.nn.RNN(5, 11, bidirectional=True),
    ],
)
def test_agrees_with_pytorch(module, rng):
    torch.manual_seed(0)
    module, lengths = module(), np.array([7, 2, 4, 7, 1, 3, 5])
    net, x = actc.rnn.from_torch(module), floats(rng, 7, 7, 5)
    state = floats(rng, 2, module.num_layers * (1 + module.bidirectional), 7, 11)
    tensors = [torch.tensor(a, requires_grad=True) for a in (x, state)]
    pick = lambda s: (s[0], s[1]) if net.cell == "lstm" else s[0]
    packed = torch.nn.utils.rnn.pack_padded_sequence(
        tensors[0], lengths, module.batch_first, enforce_sorted=False
    )
    y, final = module(packed, pick(tensors[1]))
    y = torch.nn.utils.rnn.pad_packed_sequence(y, module.batch_first)[0]
    ((y**2).sum() + (final[-1] ** 3).sum()).backward()

    def loss(params, x, state):
        y, final = net.apply(params, x, pick(state), lengths)
        return np.sum(y**2) + np.sum(final[-1] ** 3), y

    padding = np.arange(7)[:, None] >= lengths
    x[padding.T if module.batch_first else padding] = np.nan
    (_, ours), (d_params, d_x, d_state) = actc.value_and_grad(loss, (0, 1, 2), has_aux=True)(
        net.params, x, state
    )
    close([ours, d_x, d_state], [y.detach(), tensors[0].grad, tensors[1].grad], 1e-4)
    for got, weights in zip(sum(d_params, []), module.all_weights, strict=True):
        expected = convert_weights(net.cell, *(w.grad.numpy() for w in weights))
        close([got["w"], got["u"]], [expected["w"], expected["u"]], 1e-4)
        if module.bias and net.cell != "lbr_gru":
            close(got["b"], expected["b"] / 2, 1e-4)


def test_the_plain_gru_agrees_with_onnx_runtime(rng):
    net, x = Network("gru", 5, 11), floats(rng, 6, 3, 5)
    p = net.params[0][0]
    constants = {"w": p["w"][None], "u": p["u"][None], "b": np.concatenate([p["b"], 0 * p["b"]])[None]}
    ports = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, None)] for name in "xy"]
    graph = helper.make_graph(
        [helper.make_node("GRU", list("xwub"), ["y"], hidden_size=11)],
        "gru",
        *ports,
        [numpy_helper.from_array(a, n) for n, a in constants.items()],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    close(net(x)[0], onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})[0][:, 0])


def min_gru(p, h, x):
    gate = 1 / (1 + np.exp(-(x @ p["z"].T)))
    h = (1 - gate) * h + gate * (x @ p["h"].T)
    return h, h


def peephole(p, state, x):
    i, f, g, o = np.split(x @ p["w"].T + state[0] @ p["u"].T, 4, -1)
    c = expit(f + p["p"][0] * state[1]) * state[1] + expit(i + p["p"][1] * state[1]) * np.tanh(g)
    h = expit(o + p["p"][2] * c) * np.tanh(c)
    return (h, c), h


MIN_GRU = Cell(min_gru, lambda i, h: {"z": (h, i), "h": (h, i)})
PEEPHOLE = Cell(peephole, lambda i, h: {"w": (4 * h, i), "u": (4 * h, h), "p": (3, h)}, 2)


def by_loops(net, x):
    outputs = []
    for way, reverse in enumerate({"forward": [0], "reverse": [1]}.get(net.direction, [0, 1])):
        rows = x[::-1] if reverse else x
        for layer in net.params:
            state, below, rows = np.zeros((net.cell.states, x.shape[1], net.hidden_size)).squeeze(), rows, []
            for row in below:
                state, y = net.cell.step(layer[way], state, row)
                rows.append(y)
        outputs.append(np.array(rows[::-1] if reverse else rows))
    return sum(outputs) if net.direction == "sum" else np.concatenate(outputs, -1)


@pytest.mark.parametrize("cell, direction", [(MIN_GRU, "sum"), (MIN_GRU, "reverse"), (PEEPHOLE, "concat")])
def test_custom_cells_and_directions(cell, direction, rng):
    net, x = Network(cell, 5, 9, 2, direction), floats(rng, 6, 3, 5)
    close(net(x)[0], by_loops(net, x))


@pytest.mark.parametrize("direction", ["reverse", "sum", "bidirectional"])
def test_long_sequences_run_in_spans(direction, rng, monkeypatch):
    net, x, lengths = Network("tanh", 5, 9, 2, direction), floats(rng, 11, 3, 5), np.array([11, 0, 5])
    whole = net(x, lengths=lengths)
    for module in (network, spans):
        monkeypatch.setattr(module, "SPAN_ELEMENTS", 100)
    close(net(x, lengths=lengths), whole)


def test_new_lengths_and_batches_compile_nothing(rng, monkeypatch):
    net = Network("sigmoid", 4, 6)
    net(floats(rng, 1, 1, 4))
    monkeypatch.setattr(Compiler, "workshop", None)
    for shape in [(9, 4), (0, 3), (3, 0), (1000, 1)]:
        y, state = net(floats(rng, *shape, 4))
        assert y.shape == (*shape, 6) and state.shape == (1, shape[1], 6)


def integer_model(p, q, down):
    (x_scale, x_shift), (h_scale, h_shift) = p["x_quantization"], p["h_quantization"]
    centred, c, outputs = np.zeros((q.shape[1], len(p["u"].T)), int), 0, []
    for row in q.astype(int) - int(x_shift):
        a = (row @ p["w"].T / x_scale + centred @ p["u"].T / h_scale) / p["weight_scale"] + p["b"]
        i, f, g, o = np.split(a, 4, -1)
        c = expit(f) * c + expit(i) * np.tanh(g)
        outputs.append(
            np.clip((np.floor if down else np.rint)(expit(o) * np.tanh(c) * h_scale + h_shift), 0, 255)
        )
        centred = outputs[-1].astype(int) - int(h_shift)
    return np.array(outputs)


@pytest.mark.parametrize("per_channel, rounding", [(True, "nearest"), (False, "down")])
def test_int8(per_channel, rounding, rng):
    net, x = Network("lstm", 37, 19), floats(rng, 8, 7, 37)
    small = net.quantize(x, per_channel, rounding)
    assert abs(small(x)[0] - net(x)[0]).max() < 0.05
    q = rng.choice([0, 255, 3, 130], x.shape).astype(np.uint8)
    got = small(q, dequantize=False)[0]
    assert got.dtype == np.uint8
    same_bits(small.apply(small.params, q)[0], small(q)[0])
    np.testing.assert_array_equal(got, integer_model(small.params[0][0], q, rounding == "down"))


def onednn_lstm(p, q, h, c, scale, shift, weight_scales, order):
    """From uint8 input and state, in float64, with the shift taken from each code as oneDNN's manual has it."""
    w, u = (np.rint(p[name] * np.float32(weight_scales)[:, None]).clip(-128, 127) for name in "wu")
    outputs = []
    for row in q:
        i, f, g, o = np.split(
            ((row - shift) @ w.T + (h - shift) @ u.T) / scale / weight_scales + p["b"], 4, 1
        )
        c = expit(f) * c + expit(i) * np.tanh(g)
        level = expit(o) * np.tanh(c) * scale
        outputs.append(
            h := (np.rint(level + shift) if order == "shift_first" else np.rint(level) + shift).clip(0, 255)
        )
    return np.array(outputs), c


@pytest.mark.parametrize(
    "shift, order", [(100.4, "shift_first"), (-2.5, "shift_first"), (101.0, "round_first")]
)
def test_int8_with_given_scales_and_byte_states(shift, order, rng, tmp_path):
    net, scales = Network("lstm", 9, 6), rng.uniform(200, 400, 24)
    net.quantize(data_quantization=(120, shift), weight_scales=scales, order=order).save(tmp_path / "net")
    small = actc.rnn.load(tmp_path / "net")
    q, h, c = (
        rng.integers(0, 256, (4, 3, 9), np.uint8),
        rng.integers(0, 256, (1, 3, 6), np.uint8),
        floats(rng, 1, 3, 6),
    )
    codes, (last, cell) = small(q, (h, c), dequantize=False, dequantize_state=False)
    expected, expected_cell = onednn_lstm(net.params[0][0], q, h[0], c[0], 120, shift, scales, order)
    assert codes.dtype == last.dtype == np.uint8
    np.testing.assert_array_equal(codes, expected)
    np.testing.assert_array_equal(last[0], expected[-1])
    np.testing.assert_allclose(cell[0], expected_cell, atol=1e-5)


@pytest.mark.parametrize("order, codes", [("shift_first", [2, 2, 4]), ("round_first", [1, 3, 3])])
def test_the_order_of_rounding_and_shift_decides_ties(order, codes):
    small = Network("lstm", 1, 3).quantize(data_quantization=(2, 1), order=order)
    h = np.float32([[[0.25, 0.75, 1.25]]])
    state = small(np.zeros((1, 1, 1), "f"), (h, h), [0], dequantize_state=False)[1]
    assert state[0].ravel().tolist() == codes


def test_a_state_of_another_width(rng, tmp_path):
    Network("lstm", 5, 4, 2, state_size=7).save(tmp_path / "net")
    net, x, h, c = (
        actc.rnn.load(tmp_path / "net"),
        floats(rng, 1, 3, 5),
        floats(rng, 2, 3, 7),
        floats(rng, 2, 3, 4),
    )
    y = x[0]
    for (p,), hidden, cell in zip(net.params, h, c, strict=True):
        i, f, g, o = np.split(y @ p["w"].T + hidden @ p["u"].T + p["b"], 4, 1)
        y = expit(o) * np.tanh(expit(f) * cell + expit(i) * np.tanh(g))
    np.testing.assert_allclose(net(x, (h, c))[0][0], y, atol=1e-6)
    np.testing.assert_allclose(net.quantize(data_quantization=(40, 128))(x, (h, c))[0][0], y, atol=0.03)
    with pytest.raises(ValueError, match="give data_quantization"):
        net.quantize(x)
    with pytest.raises(ValueError, match="one step"):
        net(floats(rng, 2, 3, 5))
    with pytest.raises(ValueError, match="state_size"):
        Network("gru", 5, 4, state_size=7)


@pytest.mark.parametrize(
    "options, words",
    [
        ({}, "either calibration"),
        ({"data_quantization": (0, 1)}, "positive scale"),
        ({"data_quantization": (1, 0.5), "order": "round_first"}, "must be whole"),
        ({"data_quantization": (1, 0), "order": "other"}, "order must be"),
        ({"data_quantization": (1, 0), "weight_scales": [1, 2]}, "1 or 16"),
    ],
)
def test_bad_quantization(options, words):
    with pytest.raises(ValueError, match=words):
        Network("lstm", 3, 4).quantize(**options)


def test_saving(rng, tmp_path):
    x, path = floats(rng, 4, 2, 5), tmp_path / "net"
    for net, cell in [(Network("lstm", 5, 6).quantize(x), None), (Network(MIN_GRU, 5, 6, seed=3), MIN_GRU)]:
        net.save(path)
        same_bits(actc.rnn.load(path, cell)(x)[0], net(x)[0])
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ValueError, match="pass cell="):
        actc.rnn.load(path)
    entries = dict(np.load(path))
    np.savez(tmp_path / "newer", **entries | {"format_version": 99})
    np.savez(tmp_path / "foreign", x=x)
    (tmp_path / "cut.npz").write_bytes(path.read_bytes()[:-50])
    for name, words in [("newer", "newer actc"), ("foreign", "not a network"), ("cut", "truncated")]:
        with pytest.raises(actc.ActcError, match=words):
            actc.rnn.load(tmp_path / f"{name}.npz")


def small_network(quantized):
    net = Network("lstm", 3, 4)
    return net.quantize(np.ones((2, 1, 3), "f")) if quantized else net


@pytest.mark.parametrize(
    "quantized, changes, words",
    [
        (False, {"hidden_size": 10**6}, "must have the shape"),
        (True, {"input_size": 10**12}, "must have the shape"),
        (False, {"num_layers": 10**12}, "num_layers"),
        (False, {"num_layers": 0}, "num_layers"),
        (False, {"hidden_size": 4.0}, "hidden_size must be of type int"),
        (False, {"batch_first": "false"}, "batch_first must be of type bool"),
        (False, {"direction": "sum"}, "2 sets of weights"),
        (True, {"cell": "gru"}, "only an lstm"),
        (True, {"output_quantization": [1]}, "a scale and a shift"),
        (False, {"bfloat16": ["0/0/b"]}, "must be stored as uint16"),
    ],
)
def test_a_header_that_does_not_fit_its_weights(quantized, changes, words, tmp_path):
    small_network(quantized).save(path := tmp_path / "net.npz")
    entries = dict(np.load(path))
    np.savez(path, **entries | {"header": json.dumps(json.loads(str(entries["header"])) | changes)})
    with pytest.raises(actc.ActcError, match=words) as caught:
        actc.rnn.load(path)
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    "quantized, name, dtype",
    [
        (False, "w", "int32"),
        (False, "u", "int8"),
        (False, "b", "bool"),
        (True, "w", "int32"),
        (True, "u", "float32"),
        (True, "weight_scale", "int64"),
        (True, "round_down", "float32"),
    ],
)
def test_weights_of_a_wrong_type_are_neither_loaded_nor_saved(quantized, name, dtype, tmp_path):
    net, key = small_network(quantized), f"0/0/{name}"
    net.save(path := tmp_path / "net.npz")
    entries, before = dict(np.load(path)), path.read_bytes()
    np.savez(tmp_path / "wrong.npz", **entries | {key: entries[key].astype(dtype)})
    with pytest.raises(actc.ActcError, match=f"{key} must be .*, not {dtype}"):
        actc.rnn.load(tmp_path / "wrong.npz")
    net.params[0][0][name] = entries[key].astype(dtype)
    with pytest.raises(actc.ActcError, match=f"cannot be saved: .*{key}"):
        net.save(path)
    assert path.read_bytes() == before


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_weights_of_any_float_type_are_saved(dtype, tmp_path):
    net = Network("gru", 3, 4, 2, "bidirectional")
    net = net.with_params(trees.map_leaves(lambda w: w.astype(dtypes.as_dtype(dtype)), net.params))
    net.save(tmp_path / "net.npz")
    same_bits(actc.rnn.load(tmp_path / "net.npz").params[1][1]["u"], net.params[1][1]["u"])


def test_a_cell_without_weights_is_saved(tmp_path):
    cell = Cell(lambda p, h, x: (h + x, h + x), lambda inputs, hidden: {})
    Network(cell, 1, 1, 2).save(tmp_path / "net.npz")
    y, _ = actc.rnn.load(tmp_path / "net.npz", cell)(np.ones((3, 1, 1), "f"))
    assert y.ravel().tolist() == [1, 3, 6]


def test_format_1_still_opens(tmp_path):
    header = {
        "input_size": 1,
        "hidden_size": 1,
        "num_layers": 1,
        "direction": "forward",
        "batch_first": False,
        "cell": "relu",
        "output_quantization": None,
        "bfloat16": [],
    }
    weights = {"0/0/w": np.float32([[2]]), "0/0/u": np.float32([[3]]), "0/0/b": np.float32([1])}
    np.savez(tmp_path / "old", format="actc.rnn", format_version=1, header=json.dumps(header), **weights)
    assert actc.rnn.load(tmp_path / "old.npz")(np.ones((2, 1, 1), "f"))[0].ravel().tolist() == [3, 12]


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda net, x: net(x[..., :2]), "x must have"),
        (lambda net, x: net(x, np.zeros((1, 5, 4))), "state must"),
        (lambda net, x: net(x, lengths=[1, 6]), "lengths must"),
        (lambda net, x: net.with_params([[{"w": x}]]), "structure"),
        (lambda net, x: net.quantize(x), "lstm"),
        (lambda net, x: actc.rnn.from_torch(torch.nn.LSTM(3, 4, proj_size=2)), "proj_size"),
        (lambda net, x: actc.rnn.from_torch(torch.nn.GRU(3, 4, 2, dropout=0.5)), "dropout"),
    ],
)
def test_errors(call, words):
    with pytest.raises(ValueError, match=words):
        call(Network("tanh", 3, 4), np.ones((5, 2, 3), "f"))


def test_the_character_model_learns(python):
    script = Path(__file__).parents[2] / "examples" / "character_model.py"
    output = python(
        f"import runpy, sys; sys.argv = ['', '--steps', '60']; runpy.run_path({str(script)!r}, run_name='__main__')"
    ).stdout
    losses = [float(line.split()[-1]) for line in output.splitlines() if line.startswith("step")]
    assert losses[-1] < 0.75 * losses[0]


def test_lengths_may_be_a_constant_of_a_kernel(rng):
    net, x = Network("tanh", 3, 4), floats(rng, 4, 2, 3)
    close(actc.jit(lambda x: net(x, lengths=np.array([4, 2])))(x), net(x, lengths=[4, 2]))


def test_new_lengths_of_a_transposed_input_compile_nothing(rng, monkeypatch):
    net = Network("tanh", 64, 4)
    net(floats(rng, 8, 100, 64).swapaxes(0, 1))
    x = floats(rng, 9, 101, 64).swapaxes(0, 1)
    expected = net(x.copy())[0]
    monkeypatch.setattr(Compiler, "workshop", None)
    same_bits(net(x)[0], expected)


@pytest.mark.parametrize("output", [lambda h: h.sum(-1), lambda h: np.stack([h[:, :2], h[:, 2:]], 1)])
def test_lengths_hide_the_padding_of_an_output_of_any_rank(output, rng, monkeypatch):
    def step(p, h, x):
        h = np.tanh(h + x @ p["w"])
        return h, output(h)

    net, x = Network(Cell(step, lambda i, h: {"w": (i, h)}), 4, 4), floats(rng, 5, 2, 4)
    expected = net(x)[0]
    expected[3:, 1] = 0
    close(net(x, lengths=[5, 3])[0], expected)
    for module in (network, spans):
        monkeypatch.setattr(module, "SPAN_ELEMENTS", 16)
    close(net(x, lengths=[5, 3])[0], expected)


def test_small_float16_weights_get_finite_scales(rng):
    net = Network("lstm", 4, 4)
    net = net.with_params(actc.tree_map(lambda w: (w / 1000).astype(np.float16), net.params))
    assert np.isfinite(net.quantize(data_quantization=(100, 128)).params[0][0]["weight_scale"]).all()


def test_a_pruned_module_gives_the_weights_of_its_next_call(rng):
    module, x = torch.nn.LSTM(4, 4), floats(rng, 3, 2, 4)
    type("Own", (prune.L1Unstructured,), {"__module__": __name__}).apply(module, "weight_hh_l0", 0.5)
    module.load_state_dict({name: 2 * w for name, w in module.state_dict().items()})
    close(actc.rnn.from_torch(module)(x)[0], module(torch.from_numpy(x))[0].detach().numpy())


def test_saving_keeps_a_files_mode(tmp_path):
    path = tmp_path / "private.npz"
    path.touch(0o600)
    Network("tanh", 2, 2).save(path)
    assert path.stat().st_mode & 0o777 == 0o600
