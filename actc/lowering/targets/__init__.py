"""The targets: each is a table from op and type to an intrinsic."""

from __future__ import annotations

from actc.errors import CompileError
from actc.lowering.targets.cuda import CUDA
from actc.lowering.targets.neon import NEON
from actc.lowering.targets.scalar import SCALAR
from actc.lowering.targets.table import Target
from actc.lowering.targets.x86 import AVX2, AVX512, SSE4

TARGETS = {target.name: target for target in (AVX512, AVX2, SSE4, NEON, SCALAR)}
"""Those for CPUs, best first."""


def find_target(name: str) -> Target:
    if name == CUDA.name:
        return CUDA
    if name not in TARGETS:
        raise CompileError(f"there is no target {name!r}; the targets are {', '.join(TARGETS)} and cuda")
    return TARGETS[name]
