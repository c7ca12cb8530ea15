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

FLAGS = ("-fPIC", "-shared", "-ffp-contract=off", "-fno-math-errno", "-DACTC_FLAGS_ARE_SET")
_INCLUDE = Path(__file__).parent / "include"
_ADVICE = "Install gcc or clang, name one in CC, or install actc with its extra `actc[cc]`, which has one."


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
        import subprocess
        import tempfile

        try:
            with tempfile.TemporaryDirectory(prefix="actc-") as folder:
                c_file, library = Path(folder, "kernel.c"), Path(folder, "kernel.so")
                c_file.write_text(source, encoding="utf-8")
                command = [
                    *self.command,
                    *([] if any(word.startswith("-O") for word in self.command) else ["-O2"]),
                    *FLAGS,
                    *flags,
                    "-isystem",
                    str(_INCLUDE),
                    str(c_file),
                    "-o",
                    str(library),
                ]
                command += ["-nostdlib"] if "ziglang" in self.command else ["-lm"]
                done = subprocess.run(
                    command,
                    stdin=subprocess.DEVNULL,
                    capture_output=True,
                    text=True,
                    errors="replace",
                    check=False,
                )
                if done.returncode == 0 and library.exists():
                    return library.read_bytes()
        except OSError as error:
            raise CompileError(f"the C compiler `{self}` could not be run: {error}") from None
        said = (done.stderr + done.stdout).strip()[:2000] or "It printed nothing and made no library."
        raise CompileError(f"the C compiler `{self}` failed with status {done.returncode}:\n{said}")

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
