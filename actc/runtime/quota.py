"""The CPU quota of this process's control groups, under cgroup v1 and v2."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

_QUOTA_FILES = {"cgroup": ("cpu.cfs_quota_us", "cpu.cfs_period_us"), "cgroup2": ("cpu.max",)}
"""For each version's file system, the files that hold the allowed time and its period."""


@dataclass(frozen=True)
class _Mount:
    version: str
    top_group: str
    """A container often sees only the part of the tree below its own group."""
    folder: str


_USUAL_MOUNTS = (
    _Mount("cgroup2", "/", "/sys/fs/cgroup"),
    _Mount("cgroup", "/", "/sys/fs/cgroup/cpu"),
    _Mount("cgroup", "/", "/sys/fs/cgroup/cpu,cpuacct"),
)


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""


def _own_groups(root: Path) -> dict[str, PurePosixPath]:
    """For each version, the group that limits this process's CPU time."""
    groups = dict.fromkeys(_QUOTA_FILES, PurePosixPath("/"))
    for line in _text(root / "proc/self/cgroup").splitlines():
        controllers, _, group = line.partition(":")[2].partition(":")
        if not controllers:
            groups["cgroup2"] = PurePosixPath(group)
        elif "cpu" in controllers.split(","):
            groups["cgroup"] = PurePosixPath(group)
    return groups


def _mounts(root: Path) -> Iterator[_Mount]:
    """Where the groups' files may be. A place without them costs only a failed read."""
    yield from _USUAL_MOUNTS
    for line in _text(root / "proc/self/mountinfo").splitlines():
        place, _, file_system = line.partition(" - ")
        version = file_system.partition(" ")[0]
        if version in _QUOTA_FILES:
            top_group, folder = place.split()[3:5]
            yield _Mount(version, top_group, folder)


def _cores_of(folder: Path, version: str) -> float:
    numbers = " ".join(_text(folder / name) for name in _QUOTA_FILES[version]).split()
    if len(numbers) != 2 or not all(number.isdigit() and int(number) for number in numbers):
        return math.inf  # No limit is written "max" or -1.
    allowed, period = map(int, numbers)
    return allowed / period


def allowed_cores(root: Path = Path("/")) -> float:
    """The least quota of the process's own group and of those above it, or infinity."""
    groups, least = _own_groups(root), math.inf
    for mount in _mounts(root):
        own = groups[mount.version]
        below_top = own.relative_to(mount.top_group) if own.is_relative_to(mount.top_group) else Path()
        for group in (below_top, *below_top.parents):
            least = min(least, _cores_of(root / mount.folder.lstrip("/") / group, mount.version))
    return least
