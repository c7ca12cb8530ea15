"""Builds a library from parts, of which it compiles only those that the cache lacks.

Python makes the next part while the C compiler works on the last few. Starting the compiler is dear, so
parts go in batches. The cache holds each batch's object file once, and for each part the key of a batch.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from actc import system
from actc.runtime import cache
from actc.runtime.compiler import Job, Workshop
from actc.runtime.reporting import Progress, log

_LEAST_BATCH = 16_000
"""The characters of C that take the compiler about as long as starting does."""
_LARGE_BATCH = 80_000
"""A larger one might run on alone after all others have ended."""
_MOST_JOBS = 8


class Parts(Protocol):
    names: list[str]
    """Each determines its part's code."""

    def code(self, name: str) -> str: ...
    def file(self, codes: Sequence[str]) -> str: ...
    def main(self, codes: Sequence[str]) -> str:
        """The file that has the entry points and uses the parts, with these codes inside it."""
        ...


@dataclass
class _Batch:
    names: list[str]
    job: Job


def _split_evenly(codes: dict[str, str], count: int) -> list[dict[str, str]]:
    shares = [dict[str, str]() for _ in range(count)]
    for name in sorted(codes, key=lambda name: -len(codes[name])):
        min(shares, key=_length)[name] = codes[name]
    return [share for share in shares if share]


def _length(codes: dict[str, str]) -> int:
    return sum(map(len, codes.values()))


def _take_batch(waiting: dict[str, str]) -> dict[str, str]:
    batch: dict[str, str] = {}
    while waiting and _length(batch) < _LARGE_BATCH:
        name, code = waiting.popitem()
        batch[name] = code
    return batch


@dataclass
class Linker:
    workshop: Workshop
    parts: Parts
    key_for: Callable[[str], str]
    progress: Progress

    def build(self) -> bytes:
        names = self.parts.names
        if len(names) <= 1:  # Nothing could be reused, and one run of the compiler is quicker than three.
            return self.workshop.library(self.parts.main([self.parts.code(name) for name in names]))
        cached, missing = self._cached_objects()
        log.info(
            "%s has %d kernels, of which %d must be compiled", self.progress.name, len(names), len(missing)
        )
        main = self.workshop.start_object(self.parts.main([]))
        batches = self._compile(missing)
        self.progress.doing = "waiting for the C compiler"
        self._store(batches)
        objects = [main.result(), *cached, *(batch.job.result() for batch in batches)]
        return self.workshop.link(objects)

    def _cached_objects(self) -> tuple[list[Path], list[str]]:
        """Copies of the object files that hold some parts, and the names of the other parts."""
        objects: dict[str, Path | None] = {}
        missing: list[str] = []
        for name in self.parts.names:
            batch = (cache.read(self.key_for(name), cache.REFERENCE) or b"").decode()
            if batch not in objects:
                data = cache.read(batch, cache.OBJECT) if batch else None
                objects[batch] = self.workshop.add_object(data) if data else None
            if objects[batch] is None:
                missing.append(name)
        return [path for path in objects.values() if path], missing

    def _compile(self, names: list[str]) -> list[_Batch]:
        cores = min(system.usable_cores(), _MOST_JOBS)
        batches: list[_Batch] = []
        waiting: dict[str, str] = {}

        def start(codes: dict[str, str]) -> None:
            batches.append(
                _Batch(list(codes), self.workshop.start_object(self.parts.file([*codes.values()])))
            )

        for count, name in enumerate(names, 1):
            self.progress.doing = f"kernel {count} of {len(names)}"
            waiting[name] = self.parts.code(name)
            has_free_core = sum(batch.job.is_running for batch in batches) < cores - 1
            if has_free_core and _length(waiting) >= _LEAST_BATCH and count < len(names):
                start(_take_batch(waiting))
        for share in _split_evenly(waiting, min(cores, 1 + _length(waiting) // _LEAST_BATCH)):
            start(share)
        return batches

    def _store(self, batches: list[_Batch]) -> None:
        entries: dict[tuple[str, str], bytes] = {}
        for batch in batches:
            key = self.key_for(" ".join(["batch", *batch.names]))
            entries[key, cache.OBJECT] = batch.job.result().read_bytes()
            entries.update({(self.key_for(name), cache.REFERENCE): key.encode() for name in batch.names})
        cache.write_all(entries)
