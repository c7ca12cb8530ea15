"""Damaged text and files, for each parser that the project wrote. Each is read rightly, or refused in words."""

import json
import random
import re
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import actc
from actc.lowering.machine import read_machine
from actc.lowering.targets import SCALAR
from actc.tools import cli, opt

FILES = sorted((Path(__file__).parents[1] / "filecheck").glob("[pl]*/**/*.mlir"))
SAMPLES = [part for path in FILES for part in path.read_text().split("// -----")]
ODD_TOKENS = ["", " ", "-1", "0", "9" * 30, "é", "²", ",", "[", "]", "(", ")", "="]
ROUNDS = settings().max_examples


@pytest.fixture
def chooser():
    return random.Random(0 if settings().derandomize else None)


def mutated(text, chooser, token=r"\s+|[\w.%]+|.", least=1):
    tokens = re.findall(token, text)
    for _ in range(chooser.randint(least, 2)):
        at, other = chooser.randrange(len(tokens)), chooser.choice(chooser.choice([tokens, ODD_TOKENS]))
        tokens[at] = chooser.choice([other, other, tokens[at] + other])
    return "".join(tokens)


def run_opt(path, *arguments):
    return opt.main([str(path), *arguments, "-o", str(path) + ".out"])


def test_ir_and_pipelines(chooser, tmp_path, capsys):
    path, rejected = tmp_path / "in.mlir", 0
    passes = [*opt.PASSES, "compile{target=1}", "vectorize{lanes=3}", "cse{", "func.func("]
    for _ in range(5 * ROUNDS):
        text = mutated(re.sub(r"//.*", "", chooser.choice(SAMPLES)), chooser, least=0)
        path.write_text(text, encoding="utf-8")
        pipeline = ",".join(chooser.choices(passes, k=2))
        status = run_opt(path, f"--pass-pipeline={pipeline}", "-t", chooser.choice(["mlir", "mlir", "c"]))
        message = capsys.readouterr().err
        assert status == 0 or re.match(r".*in\.mlir:\d+:\d+: error: \S", message), (pipeline, text)
        rejected += status
    assert ROUNDS < rejected < 5 * ROUNDS


def test_text_as_editors_save_it(tmp_path):
    lowered = actc.derivative(actc.nn.gelu).lower(np.ones(9, "f"), target="scalar")
    path = tmp_path / "in.mlir"
    path.write_bytes(b"\xef\xbb\xbf" + ("// größe\n" + lowered.mlir()).replace("\n", "\r\n").encode())
    assert run_opt(path, "--pass-pipeline=compile", "-t", "c") == 0
    assert (tmp_path / "in.mlir.out").read_text() == lowered.c_source
    assert run_opt(path, "--pass-pipeline=polish") == 1
    assert (tmp_path / "in.mlir.out").read_text() == lowered.c_source


def test_schedules(chooser, rng, tmp_path, quick_compiles):
    kernel = actc.jit(lambda x: (np.tanh(x @ x[:37].T), x - x.mean(0), x.max(1)))
    x, path, refused = rng.standard_normal((70, 45), "f"), tmp_path / "edited.mlir", 0
    lowered = kernel.lower(x)
    text = lowered.mlir(after="choose-schedule")
    schedules = list(re.finditer(r"schedule[(<](.*?)[)>]", text))
    for _ in range(ROUNDS):
        schedule = chooser.choice(schedules)
        words = mutated(schedule[1] or " ", chooser)
        path.write_text(text[: schedule.start(1)] + words + text[schedule.end(1) :], encoding="utf-8")
        try:
            results = lowered.with_schedule(path).compile()(x)
        except actc.CompileError as error:
            assert re.match(r".*edited\.mlir:\d+:\d+: \S", str(error)), words
            refused += 1
        else:
            assert all(map(np.array_equal, results, kernel(x))), words
    assert ROUNDS // 2 < refused < ROUNDS


EINSUMS = ["ij,jk->ik", "...ii->...i", "i...,...j", "bij, bjk -> bki", "ij->", "i,j,Ij->I", "a...b->b...a"]


def test_einsum_subscripts(chooser, quick_compiles):
    accepted = 0
    for _ in range(3 * ROUNDS):
        sample = chooser.choice(EINSUMS)
        ranks = [len(part.strip().replace("...", ".")) for part in sample.split("->")[0].split(",")]
        operands = [np.arange(2.0**rank).reshape((2,) * rank) + at for at, rank in enumerate(ranks)]
        subscripts = mutated(sample, chooser, token=r"\.\.\.|." if chooser.random() < 0.5 else ".")
        kernel = actc.jit(lambda *operands: np.einsum(subscripts, *operands))  # noqa: B023
        try:
            wanted = np.einsum(subscripts, *operands)
        except ValueError:
            with pytest.raises(ValueError, match="einsum"):
                print(repr(subscripts), kernel(*operands))
        else:
            np.testing.assert_array_equal(kernel(*operands), wanted, subscripts, strict=True)
            accepted += 1
    assert accepted > ROUNDS // 10


def test_array_types_on_the_command_line(chooser):
    for _ in range(20 * ROUNDS):
        text = mutated(chooser.choice(["f32[n,768]", "i64[ 3 , b ]", "f64", "bool[]"]), chooser)
        try:
            spec = cli.parse_spec(text)
        except ValueError as error:
            assert re.search("is not an array type|a size must be", str(error)), text
        else:
            assert not spec.shape or len(spec.shape) == len(re.findall(r"\[|,(?!\s*\])", text)), text


def test_machine_settings(chooser, monkeypatch):
    for _ in range(20 * ROUNDS):
        text = mutated("l1=32768, l2=524288,dots=0", chooser)
        monkeypatch.setenv("ACTC_MACHINE", text)
        try:
            machine = read_machine(SCALAR)
        except actc.CompileError as error:
            assert "ACTC_MACHINE has" in str(error)
        else:
            numbers = dict(re.findall(r"(\w+)=(\d+)", text))
            assert all(getattr(machine, name) == int(number) for name, number in numbers.items()), text


ODD_VALUES = [
    None,
    True,
    -1,
    0,
    3,
    10**30,
    1.5,
    float("nan"),
    "",
    "gru",
    "bidirectional",
    [],
    [0, 0],
    [[]],
    {},
]


@pytest.mark.parametrize("is_quantized", [False, True])
def test_saved_networks(is_quantized, chooser, rng, tmp_path, quick_compiles):
    net, x, path = actc.rnn.Network("lstm", 3, 4), rng.standard_normal((2, 1, 3), "f"), tmp_path / "net.npz"
    (net.quantize(x) if is_quantized else net).save(path)
    saved, refused = dict(np.load(path)), 0
    for _ in range(ROUNDS):
        entries, header = dict(saved), json.loads(str(saved["header"]))
        name = chooser.choice(list(entries))
        match chooser.choice(["field", "field", "missing", "shape", "type"]):
            case "field":
                entries["header"] = json.dumps(
                    header | {chooser.choice(list(header)): chooser.choice(ODD_VALUES)}
                )
            case "missing":
                del entries[name]
            case "shape":
                entries[name] = np.resize(entries[name], chooser.choice([(), (0,), (1,), (16, 1), (1, 1, 1)]))
            case "type":
                entries[name] = np.ones(entries[name].shape, chooser.choice(["?", "i1", "c8", "U1", "f8"]))
        np.savez(path, **entries)
        try:
            loaded = actc.rnn.load(path)
        except actc.ActcError as error:
            assert str(path) in str(error)
            refused += 1
        else:
            assert loaded(x)[0].shape == (2, 1, 4)
    assert ROUNDS // 2 < refused < ROUNDS
