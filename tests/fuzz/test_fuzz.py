from functools import partial

import mixed
import programs
import pytest

from actc.dialects.index_map import IndexMap
from actc.passes import fuse
from actc.primitives.record import PRIMITIVES
from actc.runtime import library
from actc.runtime.compiler import find_compiler

SHORT = [pytest.param(seed, 7, marks=() if seed % 4 == 1 else pytest.mark.long) for seed in range(32)]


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


def test_a_second_derivative_whose_branch_makes_a_tape_on_each_side(unoptimised):
    steps = ("cumsum", 2, 57, 1016730729), ("elements", 0, 24, 669987019)
    program = programs.Program(((100, 64), (64,)), steps, symbolic=True, dtype="f4", history=11)
    mixed.check(program, "second", "scalar", 1)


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
