"""The runtime's C under other compiler flags: unoptimised, sanitized, and with fast-math."""

import platform
import re
import shlex
import shutil
import subprocess
import tomllib
from pathlib import Path

import pytest

import actc

PACKAGE = Path(actc.__file__).parent
pytestmark = pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("gcc"), reason="needs gcc on x86"
)

EVERY_PATH = """
    import jax, actc.jax
    from numpy.testing import assert_allclose

    x = np.linspace(-4, 4, 1 << 21, dtype="f").reshape(1024, -1)
    mish = x * np.tanh(np.log1p(np.exp(x.astype(float))))
    for view in (np.s_[:], np.s_[::-3, 1::2], np.s_[:5, :3]):  # Threads, and strides.
        assert_allclose(actc.nn.mish(x[view]), mish[view], atol=1e-6)

    pick = actc.jit(lambda tree: {"rows": tree["x"][tree["ids"][0]] * tree["scale"]})
    for _ in range(2):  # The second call takes the nested arguments apart in C.
        assert_allclose(pick({"x": x, "ids": [np.array([3, -1])], "scale": 2.0})["rows"], x[[3, -1]] * 2)
    try:
        pick({"x": x, "ids": [np.array([3, 1024])], "scale": 2.0})
    except IndexError:
        print("IndexError")

    assert_allclose(jax.jit(actc.jax.wrap(actc.nn.mish))(x), mish, atol=1e-6)
    try:
        actc.jax.wrap(lambda x, i: x[i])(x[0], np.int32([2048])).block_until_ready()
    except Exception as error:
        print("IndexError" in str(error))
"""


def test_the_runtime_and_the_jax_handler_unoptimised(python):
    assert python(EVERY_PATH, CC="gcc -O0", ACTC_NUM_THREADS=3).stdout == "IndexError\nTrue\n"


def test_the_runtime_and_the_jax_handler_under_address_sanitizer(python):
    # The sanitizer must be loaded first, and must find C++'s library to follow XLA's exceptions.
    libraries = [
        subprocess.check_output(["gcc", f"-print-file-name={name}"], text=True).strip()
        for name in ("libasan.so", "libstdc++.so.6")
    ]
    if not all(Path(library).is_absolute() for library in libraries):
        pytest.skip("needs libasan")
    done = python(
        EVERY_PATH,
        CC="gcc -O1 -fsanitize=address",
        LD_PRELOAD=" ".join(libraries),
        ASAN_OPTIONS="detect_leaks=0",
        ACTC_NUM_THREADS=3,
    )
    assert done.stdout == "IndexError\nTrue\n"


def test_the_shared_struct_is_defined_once_and_its_header_is_shipped():
    sources = [path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".c", ".h")]
    (header,) = [path for path in sources if re.search(r"struct \w*threads \{", path.read_text())]
    assert header.read_text() in actc.nn.relu.lower(1.0).c_source
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())
    patterns = project["tool"]["setuptools"]["package-data"]["*"]
    assert any(header in (PACKAGE / "runtime").glob(pattern) for pattern in patterns)


EXPORT_REFUSES = [
    "gcc -Ofast",
    "gcc -ffast-math",
    "gcc -funsafe-math-optimizations",
    "gcc -ffinite-math-only",
    "gcc -fassociative-math -fno-signed-zeros -fno-trapping-math",
    "gcc -freciprocal-math",
    "gcc -fno-signed-zeros",
    "gcc -fsingle-precision-constant",
    "gcc -mfpmath=387",
    "clang -ffp-model=fast",
    "clang -funsafe-math-optimizations",
    "clang -freciprocal-math",
    "clang -fno-signed-zeros",
]
WITHOUT_A_MACRO = [
    "gcc -Ofast -fno-fast-math",
    "gcc -mdaz-ftz",
    "gcc -mpc32",
    "clang -fno-honor-nans",
    "clang -fno-honor-infinities",
    "clang -fdenormal-fp-math=preserve-sign",
]


def words_of(command):
    if not shutil.which(command.split()[0]):
        pytest.skip(f"needs {command.split()[0]}")
    return shlex.split(command)


def script(folder, text):
    path = folder / "compiler"
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.parametrize("command", EXPORT_REFUSES + WITHOUT_A_MACRO)
def test_fast_math_is_refused_even_in_a_wrapper(command, monkeypatch, tmp_path):
    compiler, *flags = words_of(command)
    monkeypatch.setenv("CC", command)
    with pytest.raises(actc.CompileError, match=f"fast-math .*{flags[0]}"):
        actc.jit(lambda x: x + 1)(1.0)
    monkeypatch.setenv("CC", script(tmp_path, f'exec {compiler} "$@" {shlex.join(flags)}'))
    with pytest.raises(actc.CompileError, match="fast-math"):
        actc.jit(lambda x: x + 1)(1.0)


def test_a_refused_compiler_loads_nothing(python, tmp_path):
    source = """
        try:
            actc.nn.relu(np.float32([1]))
        except actc.CompileError as error:
            print("-ffast-math" in str(error), np.float32(1e-40) * np.float32(1) > 0)
    """
    silent = script(tmp_path, 'case "$*" in *"-###"*) exit 1;; esac\nexec gcc -ffast-math "$@"')
    for compiler in ("gcc -ffast-math", silent):
        assert python(source, CC=compiler, ACTC_CACHE_DIR=tmp_path / "cache").stdout == "True True\n"
    assert not list(tmp_path.glob("cache/*"))


@pytest.mark.parametrize("command", ["gcc -fno-fast-math -fno-trapping-math -mfpmath=sse", "clang -O3"])
def test_harmless_flags_are_accepted(command, monkeypatch):
    monkeypatch.setenv("CC", shlex.join(words_of(command)))
    assert actc.jit(lambda x: (x + 2.0**60) - 2.0**60)(1.0) == 0


@pytest.mark.parametrize("command", EXPORT_REFUSES)
def test_exported_c_refuses_fast_math(command, tmp_path):
    actc.nn.relu.lower(1.0, target="scalar").export(tmp_path, "kernel")
    done = subprocess.run(
        [*words_of(command), "-c", "kernel.c"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode and "actc needs" in done.stderr
