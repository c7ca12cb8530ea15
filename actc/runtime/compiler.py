"""Finds a C compiler and runs it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from actc.errors import CompileError
from actc.runtime import fast_math
from actc.runtime.forking import fork_must_wait

FLAGS = ("-fPIC", "-shared", "-ffp-contract=off", "-fno-math-errno", "-DACTC_FLAGS_ARE_SET")
_INCLUDE = Path(__file__).parent / "include"
_ADVICE = "Install gcc or clang, name one in CC, or install actc with its extra `actc[cc]`, which has one."
_exact_compilers: set[str] = set()
"""The identities of the compilers that have been found not to use fast-math."""


def _new_folder() -> Path:
    """Not a `TemporaryDirectory`, which a forked child would remove as it exits."""
    with fork_must_wait():
        import tempfile

        return Path(tempfile.mkdtemp(prefix="actc-"))


def _run(command: Sequence[str], folder: Path) -> tuple[int, str]:
    """A command's status and output.

    A pipe would be inherited by a forked child, and not end until that child did. So the output
    goes to a file, and `fork` waits while `Popen` has a pipe of its own.
    """
    log = folder / "output.txt"
    with log.open("wb") as output, fork_must_wait():
        import subprocess

        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        status = process.wait()
    except BaseException:
        process.kill()
        process.wait()
        raise
    return status, log.read_text(encoding="utf-8", errors="replace")


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @property
    def identity(self) -> str:
        """Changes when the compiler does, without the cost of running it."""
        files = (os.stat(found) for word in self.command if (found := shutil.which(word)))
        return repr((self.command, [(file.st_size, file.st_mtime_ns) for file in files]))

    def build(self, source: str, flags: Sequence[str]) -> bytes:
        """The bytes of a shared library."""
        try:
            folder = _new_folder()
            try:
                return self._build_in(folder, source, flags)
            finally:
                shutil.rmtree(folder, ignore_errors=True)
        except OSError as error:
            raise CompileError(f"the C compiler `{self}` could not be run: {error}") from None

    def _build_in(self, folder: Path, source: str, flags: Sequence[str]) -> bytes:
        c_file, library = folder / "kernel.c", folder / "kernel.so"
        c_file.write_text(source, encoding="utf-8")
        optimisation = [] if any(word.startswith("-O") for word in self.command) else ["-O2"]
        libraries = ["-nostdlib"] if self._is_zig else ["-lm"]
        files = ["-isystem", str(_INCLUDE), str(c_file), "-o", str(library)]
        command = [*self.command, *optimisation, *FLAGS, *flags, *files, *libraries]
        self._refuse_fast_math(command, folder)
        status, said = _run(command, folder)
        if status == 0 and library.exists():
            return library.read_bytes()
        said = said.strip()[:2000] or "It printed nothing and made no library."
        raise CompileError(f"the C compiler `{self}` failed with status {status}:\n{said}")

    @property
    def _is_zig(self) -> bool:
        return "ziglang" in self.command

    def _refuse_fast_math(self, command: Sequence[str], folder: Path) -> None:
        """With `-###` a compiler prints what it would run, which shows what a wrapper script adds.

        actc_abi.h tests the predefined macros too, for compilers that do not answer.
        """
        identity = self.identity
        if identity in _exact_compilers:
            return
        found = fast_math.flags_in(" ".join(self.command))
        if not found and not self._is_zig:  # Zig is slow to start, and here it has no wrapper.
            found = fast_math.flags_in(_run([*command, "-###"], folder)[1])
        if found:
            raise CompileError(
                f"the C compiler `{self}` uses fast-math ({', '.join(found)}), which would give wrong "
                "results. Remove that from CC, or from the script that CC names."
            )
        _exact_compilers.add(identity)

    def __str__(self) -> str:
        return shlex.join(self.command)


def find_compiler() -> Compiler:
    if named := os.environ.get("CC", "").strip():
        try:
            words = [named] if shutil.which(named) else shlex.split(named)
        except ValueError:
            words = [named]
        if not shutil.which(words[0]):
            raise CompileError(f"CC names the C compiler {named!r}, which was not found. {_ADVICE}")
        return Compiler(tuple(words))
    for name in ("cc", "gcc", "clang"):
        if path := shutil.which(name):
            return Compiler((path,))
    if importlib.util.find_spec("ziglang"):
        return Compiler((sys.executable, "-m", "ziglang", "cc", "-mcpu=baseline", "-g0"))
    raise CompileError(f"no C compiler was found. {_ADVICE}")
