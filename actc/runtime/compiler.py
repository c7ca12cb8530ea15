"""Finds a C compiler and runs it."""

from __future__ import annotations

import importlib.util
import os
import shlex
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from actc import system
from actc.errors import CompileError
from actc.runtime import fast_math
from actc.runtime.forking import fork_must_wait

FLAGS = ("-fPIC", "-ffp-contract=off", "-fno-math-errno", "-DACTC_FLAGS_ARE_SET")
_INCLUDE = Path(__file__).parent / "include"
_ADVICE = "Install gcc or clang, name one in CC, or install actc with its extra `actc[cc]`, which has one."
_exact_compilers: set[str] = set()
"""The identities of the compilers that have been found not to use fast-math."""


def _new_folder() -> Path:
    """Not a `TemporaryDirectory`, which a forked child would remove as it exits."""
    with fork_must_wait():
        import tempfile

        return Path(tempfile.mkdtemp(prefix="actc-"))


class Job:
    """A run of the compiler, which makes the file `output`.

    A pipe would be inherited by a forked child, and not end until that child did. So what it prints
    goes to a file, and `fork` waits while `Popen` has a pipe of its own.
    """

    def __init__(self, compiler: Compiler, command: Sequence[str], output: Path) -> None:
        self._compiler, self._output, self._log = compiler, output, output.with_suffix(".txt")
        with self._log.open("wb") as log, fork_must_wait():
            import subprocess

            self._process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def printed(self) -> str:
        self._process.wait()
        return self._log.read_text(encoding="utf-8", errors="replace")

    def result(self) -> Path:
        status = self._process.wait()
        if status == 0 and self._output.exists():
            return self._output
        said = self.printed().strip()[:2000] or "It printed nothing and made no library."
        raise CompileError(f"the C compiler `{self._compiler}` failed with status {status}:\n{said}")

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()


class Workshop:
    """A temporary folder, and the runs of one compiler in it."""

    def __init__(self, compiler: Compiler, flags: Sequence[str], folder: Path) -> None:
        optimisation = [] if any(word.startswith("-O") for word in compiler.command) else ["-O2"]
        self._command = [*compiler.command, *optimisation, *FLAGS, *flags]
        self._libraries = system.library_flags(compiler.is_zig)
        self._compiler, self._folder, self._count = compiler, folder, 0
        self.jobs: list[Job] = []

    def library(self, source: str) -> bytes:
        return self._start(["-shared", *self._source(source), *self._libraries], "so").result().read_bytes()

    def start_object(self, source: str) -> Job:
        return self._start(["-c", "-ffunction-sections", *self._source(source)], "o")

    def add_object(self, data: bytes) -> Path:
        path = self._new_file("o")
        path.write_bytes(data)
        return path

    def link(self, objects: Sequence[Path]) -> bytes:
        """A library of them, without the functions that its entry points do not need."""
        arguments = ["-shared", *map(str, objects), *self._libraries]
        return self._start(arguments, "so").result().read_bytes()

    def _new_file(self, suffix: str) -> Path:
        self._count += 1
        return self._folder / f"kernel{self._count}.{suffix}"

    def _source(self, source: str) -> list[str]:
        path = self._new_file("c")
        path.write_text(source, encoding="utf-8")
        return ["-isystem", str(_INCLUDE), str(path)]

    def _start(self, arguments: Sequence[str], suffix: str) -> Job:
        output = self._new_file(suffix)
        command = [*self._command, *arguments, "-o", str(output)]
        self._refuse_fast_math(command)
        return self._run(command, output)

    def _run(self, command: Sequence[str], output: Path) -> Job:
        self.jobs.append(Job(self._compiler, command, output))
        return self.jobs[-1]

    def _refuse_fast_math(self, command: Sequence[str]) -> None:
        """With `-###` a compiler prints what it would run, which shows what a wrapper script adds.

        actc_abi.h tests the predefined macros too, for compilers that do not answer.
        """
        compiler, identity = self._compiler, self._compiler.identity
        if identity in _exact_compilers:
            return
        found = fast_math.flags_in(" ".join(compiler.command))
        if not found and not compiler.is_zig:  # Zig is slow to start, and here it has no wrapper.
            found = fast_math.flags_in(self._run([*command, "-###"], self._new_file("plan")).printed())
        if found:
            raise CompileError(
                f"the C compiler `{compiler}` uses fast-math ({', '.join(found)}), which would give wrong "
                "results. Remove that from CC, or from the script that CC names."
            )
        _exact_compilers.add(identity)


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]

    @property
    def identity(self) -> str:
        """Changes when the compiler does, without the cost of running it."""
        files = (os.stat(found) for word in self.command if (found := shutil.which(word)))
        return repr((self.command, [(file.st_size, file.st_mtime_ns) for file in files]))

    @contextmanager
    def workshop(self, flags: Sequence[str]) -> Iterator[Workshop]:
        """However the block ends, no compiler runs on and no file stays."""
        try:
            folder = _new_folder()
            workshop = Workshop(self, flags, folder)
            try:
                yield workshop
            finally:
                for job in workshop.jobs:
                    job.stop()
                shutil.rmtree(folder, ignore_errors=True)
        except OSError as error:
            raise CompileError(f"the C compiler `{self}` could not be run: {error}") from None

    @property
    def is_zig(self) -> bool:
        return "ziglang" in self.command

    def __str__(self) -> str:
        return shlex.join(self.command)


def find_compiler() -> Compiler:
    system.require_support()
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
