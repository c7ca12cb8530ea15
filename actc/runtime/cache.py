"""The disk cache of compiled code.

An entry is one file, its data followed by a checksum, published by rename. The checksum is
verified on every read, since loading a truncated library kills the process.
"""

from __future__ import annotations

import hashlib
import os
import random
import re
import time
import warnings
from contextlib import suppress
from functools import cache
from pathlib import Path

LIBRARY, OBJECT, REFERENCE, CUBIN = "so", "o", "ref", "cubin"
"""The kinds of entry: a program, a batch of kernels, the key of the batch that holds a kernel, and a GPU's code."""
_ENTRY = re.compile(r"[0-9a-f]{64}\.(so|o|ref|cubin)(\.[0-9a-f]+\.partial)?")
_DEFAULT_MEGABYTES = 512
_ABANDONED_SECONDS = 3600
_TRIMS_IN_A_FILLING = 100


def folder() -> Path:
    if chosen := os.environ.get("ACTC_CACHE_DIR"):
        return Path(os.path.expanduser(chosen))
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "actc")


def size_limit() -> int:
    text = os.environ.get("ACTC_CACHE_MEGABYTES") or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"\d+(\.\d+)?", text):
        raise ValueError(f"ACTC_CACHE_MEGABYTES must be a number, not {text!r}")
    return int(float(text) * 2**20)


@cache
def _own_source() -> bytes:
    digest = hashlib.sha256()
    for folder, _, names in sorted(os.walk(Path(__file__).parent.parent)):
        for name in sorted(names):
            if name.endswith((".py", ".c", ".h")):
                digest.update(Path(folder, name).read_bytes())
    return digest.digest()


def key_for(*parts: str) -> str:
    return hashlib.sha256(_own_source() + repr(parts).encode(errors="backslashreplace")).hexdigest()


def _checksum(key: str, data: bytes) -> bytes:
    return hashlib.sha256(key.encode() + data).digest()


def read(key: str, kind: str = LIBRARY) -> bytes | None:
    path = folder() / f"{key}.{kind}"
    with suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        if status.st_uid != os.geteuid() or status.st_mode & 0o022:  # Others could have written it.
            return None
        data = file.read()
        if _checksum(key, data[:-32]) == data[-32:]:
            with suppress(OSError):
                os.utime(path)
            return data[:-32]
    return None


def write_private(path: Path, data: bytes) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o700), "wb") as file:
        file.write(data)


def scratch_name(key: str) -> str:
    return f"{key}.so.{os.urandom(8).hex()}.partial"


def write(key: str, library: bytes) -> None:
    write_all({(key, LIBRARY): library})


def write_all(entries: dict[tuple[str, str], bytes]) -> None:
    """Each is given by its key and its kind."""
    home = folder()
    try:
        home.mkdir(mode=0o700, parents=True, exist_ok=True)
        for (key, kind), data in entries.items():
            _publish(home / scratch_name(key), home / f"{key}.{kind}", data + _checksum(key, data))
        if _is_time_to_trim(sum(map(len, entries.values()))):
            _trim(size_limit())
    except OSError as error:
        message = f"actc cannot write to its cache in {home} ({error.strerror}), so each process compiles afresh. Set ACTC_CACHE_DIR."
        warnings.warn(message, RuntimeWarning, stacklevel=1)


def _publish(partial: Path, path: Path, data: bytes) -> None:
    try:
        write_private(partial, data)
        partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def entries() -> list[tuple[Path, os.stat_result]]:
    """The cache's own files, most recently used first. Other files in its folder are left alone."""
    found: list[tuple[Path, os.stat_result]] = []
    with suppress(OSError), os.scandir(folder()) as listing:
        for entry in listing:
            if _ENTRY.fullmatch(entry.name):
                with suppress(OSError):
                    found.append((Path(entry.path), entry.stat()))
    return sorted(found, key=lambda entry: -entry[1].st_mtime)


def _is_time_to_trim(written: int) -> bool:
    """Listing a full cache takes longer than a small compile. Chance needs no count that processes share."""
    return random.SystemRandom().random() * size_limit() <= written * _TRIMS_IN_A_FILLING


def _trim(limit: int) -> None:
    for path, status in entries():
        limit -= status.st_size
        abandoned = status.st_mtime < time.time() - _ABANDONED_SECONDS
        if abandoned if path.suffix == ".partial" else limit < 0:
            path.unlink(missing_ok=True)


def clear() -> int:
    found = entries()
    for path, _ in found:
        path.unlink(missing_ok=True)
    return len(found)
