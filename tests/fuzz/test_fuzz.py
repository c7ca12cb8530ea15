import random
import re
from functools import partial
from pathlib import Path

import mixed
import numpy as np
import programs
import pytest

import actc
from actc.dialects.index_map import IndexMap
from actc.passes import fuse
from actc.primitives.record import PRIMITIVES
from actc.runtime import library
from actc.runtime.compiler import find_compiler
from actc.tools import opt

FILES = sorted((Path(__file__).parents[1] / "filecheck").glob("[pl]*/**/*.mlir"))
SAMPLES = [part for path in FILES for part in path.read_text().split("// -----")]


SHORT = [pytest.param(seed, 7, marks=() if seed % 2 else pytest.mark.long) for seed in range(32)]


@pytest.mark.parametrize("seed, most_steps", [*SHORT, (100, 60), (102, 60)])
def test_random_program(seed, most_steps):
    program, thorough = programs.generate(seed, most_steps), seed % 10 == 0 and most_steps < 8
    if error := programs.failure(program, thorough):
        raise AssertionError(
            programs.shrink(program, partial(programs.failure, thorough=thorough))
        ) from error


@pytest.mark.parametrize("seed", range(12))
def test_mixed_program(seed):
    mixed.check(mixed.generate(seed), *mixed.settings(seed))


@pytest.mark.parametrize("fault", [pytest.param("lost bounds", marks=pytest.mark.long), "wrong slope"])
def test_planted_faults_are_found_and_shrunk(fault, monkeypatch, tmp_path):
    monkeypatch.setenv("ACTC_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CC", f"{find_compiler()} -O0")
    monkeypatch.setattr(library, "_loaded", {})
    if fault == "lost bounds":
        compose = fuse.compose
        monkeypatch.setattr(fuse, "compose", lambda first, *rest: compose(IndexMap(first.results), *rest))
        wanted = {"gather", "slice"}
    else:
        monkeypatch.setattr(PRIMITIVES["tanh"], "pullbacks", [lambda cotangent, x, y: cotangent * y])
        wanted = {"join"}
    generated = (programs.generate(seed, 7) for seed in range(1000, 9000))
    candidates = (p for p in generated if wanted <= {step[0] for step in p.steps})
    assert len(programs.shrink(next(filter(programs.failure, candidates))).steps) <= 4


def run_opt(path, *arguments):
    return opt.main([str(path), *arguments, "-o", str(path) + ".out"])


def test_mutated_ir_and_pipelines_get_diagnostics(tmp_path, capsys):
    chooser, path, rejected = random.Random(0), tmp_path / "in.mlir", 0
    for _ in range(300):
        tokens = re.findall(r"\s+|[\w.%]+|.", re.sub(r"//.*", "", chooser.choice(SAMPLES)))
        for _ in range(chooser.randint(0, 2)):
            tokens[chooser.randrange(len(tokens))] = chooser.choice([*tokens, "", "-1", "9" * 30, "é"])
        path.write_text("".join(tokens), encoding="utf-8")
        pipeline = ",".join(
            chooser.choices(
                [*opt.PASSES, "compile{target=1}", "vectorize{lanes=3}", "cse{", "func.func("], k=2
            )
        )
        status = run_opt(path, f"--pass-pipeline={pipeline}", "-t", chooser.choice(["mlir", "mlir", "c"]))
        assert status == 0 or re.match(r".*in\.mlir:\d+:\d+: error: \S", capsys.readouterr().err)
        rejected += status
    assert 50 < rejected < 290


def test_text_as_editors_save_it(tmp_path):
    lowered = actc.derivative(actc.nn.gelu).lower(np.ones(9, "f"), target="scalar")
    path = tmp_path / "in.mlir"
    path.write_bytes(b"\xef\xbb\xbf" + ("// größe\n" + lowered.mlir()).replace("\n", "\r\n").encode())
    assert run_opt(path, "--pass-pipeline=compile", "-t", "c") == 0
    assert (tmp_path / "in.mlir.out").read_text() == lowered.c_source
    assert run_opt(path, "--pass-pipeline=polish") == 1
    assert (tmp_path / "in.mlir.out").read_text() == lowered.c_source
