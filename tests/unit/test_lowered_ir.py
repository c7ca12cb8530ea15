"""The IR between the passes: each stage can be stored as text and continued, and written by hand and run."""

import ctypes

import numpy as np
import pytest
from compare import close, floats

import actc
from actc.runtime import library
from actc.tools import opt

BACK_END = [
    *("form-contractions", "form-stages", "insert-copies", "fuse-stages", "outline-kernels"),
    *("choose-schedule", "pack-operands", "bufferize", "merge-kernels", "plan-memory", "apply-schedule"),
    *("expand-math", "vectorize", "advise-compiler"),
]


@pytest.fixture
def to_c(tmp_path):
    def compile_text(text, pipeline):
        (tmp_path / "in.mlir").write_text(text)
        arguments = [f"--pass-pipeline={pipeline}", "-t", "c", "-o", str(tmp_path / "out.c")]
        assert opt.main([str(tmp_path / "in.mlir"), *arguments]) == 0
        return (tmp_path / "out.c").read_text()

    return compile_text


def run(source, *arrays):
    """Calls C for the scalar target, on its arguments and then its results."""
    code = library.load(source, (), lambda: source)
    pointer = ctypes.c_void_p
    size = ctypes.CFUNCTYPE(ctypes.c_size_t, pointer, ctypes.c_int64)(code.address("actc_workspace_size"))
    workspace = np.empty(size(None, 1), np.uint8)
    addresses = (pointer * len(arrays))(*(array.ctypes.data for array in arrays))
    entry = ctypes.CFUNCTYPE(ctypes.c_int64, pointer, pointer, pointer, pointer)(code.address("actc_run"))
    return entry(addresses, None, workspace.ctypes.data, None)


def test_the_passes_one_by_one_follow_the_target(to_c, capsys, tmp_path):
    lowered = actc.jit(np.matmul).lower(np.ones((9, 20), "f"), np.ones((20, 40), "f"), target="avx512")
    assert "avx512" in to_c(lowered.mlir(), "form-products{width=24},make-loops,expand-math,vectorize")
    assert opt.main([str(tmp_path / "in.mlir"), "-p", "make-loops,vectorize{lanes=4}", "-t", "c"]) == 1
    assert "use vectorize{lanes=16}" in capsys.readouterr().err


def recurrent_loss(w, table, ids):
    def step(state, x):
        state = np.tanh(state @ w + x)
        return state, state

    states = actc.scan(step, np.zeros((4, 16), "f"), table[ids])[1]
    return (states - states.mean(-1, keepdims=True)).max()


@pytest.fixture(scope="module")
def lowered():
    specs = actc.Spec((16, 16), "f"), actc.Spec(("n", 16), "f"), actc.Spec(("t", 4), "int64")
    return actc.grad(recurrent_loss, argnums=(0, 1)).lower(*specs, target="scalar")


@pytest.mark.parametrize("name", BACK_END)
def test_the_text_after_a_pass_gives_the_same_c(name, lowered, to_c):
    text = lowered.mlir(after=name)
    assert '"test_lowered_ir.py":' in text
    assert to_c(text, "lower-to-vector") == lowered.c_source


BRANCH = """
func.func @f(%test: i1, %safe: i1, %x: !arr.array<f32[20]>) -> !arr.array<f32[20]> {
  %y = scf.if %test -> (!arr.array<f32[20]>) {
    arr.check %safe code(7)
    %a = act.exp %x : !arr.array<f32[20]>
    scf.yield %a : !arr.array<f32[20]>
  } else {
    scf.yield %x : !arr.array<f32[20]>
  }
  %z = act.add %y, %x : !arr.array<f32[20]>
  func.return %z : !arr.array<f32[20]>
}
"""


def test_a_branch_runs_only_the_side_that_is_taken(to_c, rng):
    source, x, result = to_c(BRANCH, "compile{target=scalar}"), floats(rng, 20), np.zeros(20, "f")
    yes, no = np.array(True), np.array(False)
    assert run(source, yes, yes, x, result) == 0
    close(result, np.exp(x) + x)
    assert run(source, no, no, x, result) == 0
    close(result, x + x)
    assert run(source, yes, no, x, result) == 7


OVERWRITE = """
func.func @f(%x: !arr.array<f32[64, 64]>) -> (!arr.array<f32[64]>, !arr.array<f32[64, 64]>)
    attributes {act.level = #act.word<stages>} {
  %a = stage.map domain(64, 64) : !arr.array<f32[64, 64]> {
    %0 = stage.read %x at(64 * i0 + i1) : f32
    act.yield %0
  }
  %sums = stage.reduction domain(64, 64) kind(add) reduced(1) : !arr.array<f32[64]> {
    %0 = stage.read %a at(ADDRESS) : f32
    act.yield %0
  }
  %b = stage.update %a domain(64) kind(set) at(64 * i0) unique : !arr.array<f32[64, 64]> {
    %0 = act.constant value(9.0) : f32
    act.yield %0
  }
  func.return %sums, %b : !arr.array<f32[64]>, !arr.array<f32[64, 64]>
}
"""


@pytest.mark.parametrize("address, axis", [("64 * i0 + i1", 1), ("i0 + 64 * i1", 0)])
def test_a_write_waits_for_the_reads_before_it(address, axis, to_c, rng):
    source = to_c(OVERWRITE.replace("ADDRESS", address), "compile{target=scalar}")
    x, sums, updated = floats(rng, 64, 64), np.zeros(64, "f"), np.zeros((64, 64), "f")
    assert run(source, x, sums, updated) == 0
    close(sums, x.sum(axis))
    close(updated, np.where(np.arange(64) == 0, 9, x))
