"""Exported C on every target and compiler, under the sanitizers too, gives the same bits."""

import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from compare import floats, same_bits

import actc
from actc import nn
from actc.frontend.tracing import trees
from actc.lowering.machine import choose_target, compiler_flags
from actc.lowering.targets import find_target
from actc.tools.cli import main

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the tool chains here are x86's")
STRICT = ["-O2", "-Wall", "-Wextra", "-Werror"]
EXAMPLES = Path(__file__).parents[2] / "examples"
TABLE = np.linspace(0, 1, 7, dtype=np.float32)
TOOLCHAINS = {
    "avx2, clang": ("avx2", ["clang"], []),
    "avx2, sanitized": ("avx2", ["gcc", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"], []),
    "scalar": ("scalar", ["gcc"], []),
    "sse4": ("sse4", ["gcc"], []),
    "neon": ("neon", ["aarch64-linux-gnu-gcc", "-static"], ["qemu-aarch64"]),
    "neon, clang": ("neon", ["clang", "--target=aarch64-linux-gnu", "-static"], ["qemu-aarch64"]),
    "avx512": ("avx512", ["gcc"], []),
}


def everything(x, w, ids, half):
    def loss(x, w):
        return np.sum(nn.softmax(nn.gelu(x @ w))[:, ::2] * TABLE[ids % 7, None])

    safe = actc.scatter(
        (5, 37), actc.gather(ids.shape, x, lambda i: (ids[i],)), lambda i: (ids[i] // (i - 2),)
    )
    counts = (x * 40).astype(np.int8).astype(np.int32)
    return (
        actc.value_and_grad(loss, (0, 1))(x, w), safe, np.sin(x * 1e6), np.log(abs(x.astype(float))), x.max(0), x.argmax(1),
        np.sort(np.tile(x, 5)), np.argsort(x.astype(float)), np.partition(np.tile(x, 9), 30), w.T[:3] @ x.T,
        nn.silu(half), counts @ counts.T, ids // (ids % 3), (x > 0) ^ (half < 1), actc.jit(lambda y: y.T * 2)(np.cumsum(np.tile(x, (3, 1)), 0)),
    )  # fmt: skip


def with_loops(x, w, ids, half):
    def roots(x):
        found = np.empty(len(x), x.dtype)
        for i in range(len(x)):
            guess = target = abs(x[i, int(abs(x[i, 0]) * 3)]) + 1
            while guess * guess - target > 1e-4:
                guess = (guess + target / guess) / 2
            found[i] = guess
        return found.sum() + np.cumsum(x[x > 0]).sum()

    def eliminate(w):
        for k in range(w.shape[1]):
            for i in range(k + 1, len(w)):
                w[i, k] = np.tanh(w[i, :k] @ w[k, :k] + w[i, k])
        return w.sum()

    return actc.value_and_grad(roots)(x), actc.value_and_grad(eliminate)(w)


def run_exported(lowered, args, results, command, runner, folder):
    """Build the export with a `main` that passes exactly-sized, unaligned copies of the arrays."""
    lowered.export(folder, "kernel")
    lines = ['#include <stdio.h>\n#include <stdlib.h>\n#include "kernel.h"\nint main(void) {']
    for at, array in enumerate([*args, *results]):
        lines.append(f"void *a{at} = (char *)malloc({array.nbytes} + 8) + 8;")
        lines += [f"if (fread(a{at}, 1, {array.nbytes}, stdin) != {array.nbytes}) return 9;"] * (
            at < len(args)
        )
    names = [f"a{at}" for at in range(len(args) + len(results))]
    lines.append(
        f"if (kernel({', '.join(names)}, {len(args[0])}, (char *)malloc(kernel_workspace_size({len(args[0])}) + 1) + 1)) return 8;"
    )
    lines += [
        f"fwrite({name}, 1, {y.nbytes}, stdout);" for name, y in zip(names[len(args) :], results, strict=True)
    ]
    (folder / "main.c").write_text("\n".join([*lines, "}"]))
    subprocess.run(
        [command[0], *STRICT, *command[1:], "main.c", "kernel.c", "-lm", "-o", "main"], cwd=folder, check=True
    )
    given = b"".join(x.tobytes() for x in args)
    data = subprocess.run(
        [*runner, folder / "main"],
        input=given,
        stdout=subprocess.PIPE,
        check=True,
        env={"ASAN_OPTIONS": "detect_leaks=0"},
    ).stdout
    starts = np.cumsum([0, *(y.nbytes for y in results)])
    return [
        np.frombuffer(data, y.dtype, y.size, start).reshape(y.shape)
        for y, start in zip(results, starts, strict=False)
    ]


@pytest.mark.parametrize("function", [everything, with_loops])
@pytest.mark.parametrize("name", TOOLCHAINS)
def test_same_bits(name, function, rng, tmp_path):
    target, command, runner = TOOLCHAINS[name]
    if not all(map(shutil.which, [command[0], *runner])):
        pytest.skip(f"needs {command[0]} {' '.join(runner)}")
    if target == "avx512" and choose_target().name != "avx512":
        if not Path("/usr/include/simde").exists():
            pytest.skip("needs AVX-512 or SIMDe")
        command = [
            *command,
            "-O0",  # Optimising the emulation would take minutes.
            "-mavx2",
            "-mfma",
            "-mf16c",
            "-ffp-contract=off",
            "-DACTC_FLAGS_ARE_SET",
            "-Wno-psabi",
            "-I",
            Path(__file__).parent / "emulated",
        ]
    ids = np.array([0, 3, -1, 2**63 - 1, -(2**63), 2, 5, 1, 1, 12, 4, 0, 7])
    args = floats(rng, 13, 37), floats(rng, 37, 21), ids, floats(rng, 13, 37, dtype=np.float16)
    specs = [actc.Spec(("n", *x.shape[1:]) if len(x) == 13 else x.shape, x.dtype) for x in args]
    kernel = actc.jit(function)
    expected = trees.flatten(kernel.lower(*specs).compile()(*args))[0]
    found = run_exported(
        kernel.lower(*specs, target=target),
        args,
        expected,
        command,
        [shutil.which(r) for r in runner],
        tmp_path,
    )
    for a, b in zip(found, expected, strict=True):
        if target == "sse4" and a.dtype.kind == "f":
            np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-7)
        else:
            same_bits(a, b)


@pytest.mark.skipif(not shutil.which("gcc"), reason="needs gcc")
@pytest.mark.parametrize(
    "target, types, flags, instruction",
    [
        ("avx2", "hh", [], "vpmaddwd"),
        ("avx512", "hh", [], "vpmaddwd"),
        ("avx512", "Bb", ["-mavx512vnni"], "vpdpbusd"),
    ],
)
def test_an_integer_microkernel_keeps_its_sums_in_registers(target, types, flags, instruction, monkeypatch):
    monkeypatch.setenv("ACTC_MACHINE", f"dots={len(flags)}")
    kernel = actc.jit(lambda a, b: a.astype(np.int32) @ b.astype(np.int32).T)
    source = kernel.lower(
        actc.Spec((96, 256), types[0]), actc.Spec((512, 256), types[1]), target=target
    ).c_source
    command = ["gcc", "-O2", *flags, "-S", "-xc", "-", "-o", "-"]
    assembly = subprocess.check_output(command, input=source, text=True)
    blocks = re.split(r"\n\.L\d+:|\n\tj", assembly)
    microkernels = [body for body in blocks if instruction in body]
    assert microkernels, "with no flags but -O2, its helper must still be inlined"
    for body in microkernels:
        spills, copies = (
            re.findall(r"mm\d+, -?\d*\(%r[sb]p\)", body),
            re.findall(r"vmovdq\w+\s+%[yz]mm", body),
        )
        assert not spills and len(copies) < body.count(instruction) / 2


@pytest.mark.parametrize("compiler", [["aarch64-linux-gnu-gcc"], ["clang", "--target=aarch64-linux-gnu"]])
def test_neon_fills_its_registers_and_widens_whole_ones(compiler):
    if not shutil.which(compiler[0]):
        pytest.skip(f"needs {compiler[0]}")

    def assembly(function, *specs):
        source = actc.jit(function).lower(*specs, target="neon").c_source
        return subprocess.check_output(
            [*compiler, "-O2", "-S", "-xc", "-", "-o", "-"], input=source, text=True
        )

    product = assembly(lambda a, b: a @ b, actc.Spec((96, 96), "f"), actc.Spec((96, 64), "f"))
    sums = max(
        (set(re.findall(r"fmla\s+(v\d+)", block)) for block in re.split(r"\n\.L\w+:", product)), key=len
    )
    assert len(sums) >= 24
    narrow = assembly(lambda x, n: x.astype("f") * n, actc.Spec("n", "e"), actc.Spec("n", "b"))
    assert re.search(r"fcvtl\s+v\d+\.4s", narrow) and re.search(r"(sxtl|sshll)\s+v\d+\.8h", narrow)


@pytest.mark.parametrize(
    ("target", "command", "instruction"),
    [
        ("neon", ["aarch64-linux-gnu-gcc", "-static", "-march=armv8.2-a+dotprod"], "sdot"),
        ("neon", ["aarch64-linux-gnu-gcc", "-static"], "smull"),
        ("avx2", ["gcc", "-mavxvnni"], "{vex} vpdpbusd"),
        ("avx512", ["gcc", "-mavx512vnni"], "vpdpbusd"),
    ],
)
def test_dot_instructions_give_exact_sums(target, command, instruction, rng, tmp_path, monkeypatch):
    if not shutil.which(command[0]):
        pytest.skip(f"needs {command[0]}")
    monkeypatch.setenv("ACTC_MACHINE", "dots=1")
    args = [rng.integers(0, 256, shape).astype(kind) for shape in [(13, 50), (50, 21)] for kind in "bB"]

    def products(*args):
        return [a.astype(np.int32) @ b.astype(np.int32) for a in args[:2] for b in args[2:]]

    specs = [actc.Spec(("n", 50), x.dtype) for x in args[:2]]
    lowered = actc.jit(products).lower(*specs, *args[2:], target=target)
    to_assembly = [*command, "-O2", "-S", "-xc", "-", "-o", "-"]
    assert instruction in subprocess.check_output(to_assembly, input=lowered.c_source, text=True)
    if target == "neon" or command[-1] in compiler_flags(find_target(target)):
        runner = [shutil.which("qemu-aarch64")] * (target == "neon")
        found = run_exported(lowered, args, products(*args), command, runner, tmp_path)
        for a, b in zip(found, products(*args), strict=True):
            same_bits(a, b)


def test_exported_results_keep_their_names(tmp_path):
    kernel = actc.jit(
        lambda x: {"loss": x.sum(), "note": "text", "by layer": {"w": x * 2}, "x": -x, "int": x + 1}
    )
    kernel.lower(np.ones(3)).export(tmp_path, "named")
    names = "double *loss, double *by_layer_w, double *x_, double *arg_int_,"
    assert f"int named(const double *x, {names}" in (tmp_path / "named.h").read_text()


def test_two_exports_link_into_one_cpp_program(tmp_path):
    folder = tmp_path / "it's a földer"
    source = tmp_path / 'the "model".py'
    source.write_text(
        "import numpy as np\ndef größe(int, x): return np.tanh(int) + x.sum()\n", encoding="utf-8"
    )
    for name in ("first", "second"):
        assert (
            main(
                [
                    "export",
                    f"{source}:größe",
                    "--arg",
                    "f32[n]",
                    "--arg",
                    "f32[2,n]",
                    "--name",
                    name,
                    "-o",
                    str(folder),
                ]
            )
            == 0
        )
    assert main(["export", f"{source}:größe", "--arg", "f32[n]", "--arg", "f32[n]", "-o", str(folder)]) == 1
    assert main(["export", "tanh", "--arg", "f32[n]", "-o", str(folder)]) == 1
    body = "float x[2] = {0, 3}, y, z; char room[4096]; return first(x, x, &y, 1, room) || second(x, x, &z, 1, room) || y != 3 || z != 3 || first(x, x, &y, -1, room) != -1;"
    (folder / "main.cpp").write_text(f'#include "first.h"\n#include "second.h"\nint main() {{ {body} }}')
    subprocess.run(
        ["gcc", *STRICT, "main.cpp", "first.c", "second.c", "-lm", "-o", "main"], cwd=folder, check=True
    )
    subprocess.run([folder / "main"], check=True)


def test_a_quantised_lstm_exports(rng, tmp_path):
    x = floats(rng, 6, 2, 9)
    net = actc.rnn.Network("lstm", 9, 11).quantize(x)
    lowered = actc.jit(lambda x: net(x)[0]).lower(actc.Spec(("n", 2, 9), "float32"))
    same_bits(run_exported(lowered, [x], [net(x)[0]], ["gcc"], [], tmp_path)[0], net(x)[0])


def test_the_c_example(tmp_path):
    shutil.copytree(EXAMPLES / "export", tmp_path, dirs_exist_ok=True)
    done = subprocess.run(
        ["make", "-s", f"ACTC={sys.executable} -m actc"],
        cwd=tmp_path,
        check=True,
        capture_output=True,
        text=True,
    )
    assert "0.3651 0.7303 1.0954 1.4606" in done.stdout


@pytest.mark.parametrize("compiler", ["clang", "ziglang"])
def test_other_compilers_at_run_time(compiler, python):
    if compiler == "ziglang":
        pytest.importorskip("ziglang")
    elif not shutil.which(compiler):
        pytest.skip("needs clang")
    environment = {"PATH": "/nowhere", "CC": ""} if compiler == "ziglang" else {"CC": compiler}
    done = python("print(actc.nn.gelu(np.float32([-6]))[0])", **environment)
    assert np.float32(done.stdout) == nn.gelu(np.float32(-6))


def test_narrow_lanes_that_are_off_are_not_read(python):
    python("""
        import ctypes, mmap
        page = mmap.PAGESIZE
        memory = mmap.mmap(-1, 2 * page)
        start = ctypes.addressof(ctypes.c_char.from_buffer(memory))
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start + page), page, 0) == 0
        kernel = actc.jit(lambda a, c: (a[:, ::-1].copy(), c[:, 1:6].min(1), c[::-1, :4].max(1)))
        for n in (64, 37):
            last = np.frombuffer(memory, "u1", n * 9, page - n * 9).reshape(n, 9)
            last[...] = np.arange(n * 9).reshape(n, 9)
            assert np.array_equal(kernel(np.ones((n, 3), "u1"), last)[1], last[:, 1:6].min(1))
    """)


def test_constants_in_the_c_have_64_bits():
    counts = np.array([3, 32, 35, 63])
    found = actc.jit(lambda n: (1000 >> n, -1000 >> n))(counts)
    assert np.array_equal(found, [1000 >> counts, -1000 >> counts])
    wide = np.zeros((17, 310_000_000), "u1")  # Only the pages that are touched take memory.
    wide[:, 0] = np.arange(17)
    assert actc.jit(lambda x: x[:, 0] + 1)(wide).tolist() == list(range(1, 18))
