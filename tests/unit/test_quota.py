"""The CPU quota, read from made-up /proc and /sys trees."""

import math

import pytest

from actc.runtime import quota, threads

V1, V2 = "sys/fs/cgroup/cpu,cpuacct", "sys/fs/cgroup"


def v1(folder, allowed):
    return {f"{folder}/cpu.cfs_quota_us": allowed, f"{folder}/cpu.cfs_period_us": 100_000}


def process(groups, *mounts):
    lines = [f"37 36 0:33 {top} /{folder} rw shared:9 - {kind} cgroup rw" for kind, top, folder in mounts]
    return {"proc/self/cgroup": groups, "proc/self/mountinfo": "\n".join(lines)}


TREES = {
    "v1, own group": (
        process("5:cpuset:/other\n4:cpu,cpuacct:/a/b\n0::/", ("cgroup", "/", V1))
        | v1(V1, -1)
        | v1(f"{V1}/a/b", 300_000)
        | v1(f"{V1}/other", 100_000),
        3,
    ),
    "v1, a tighter parent": (
        process("4:cpu,cpuacct:/a/b") | v1(f"{V1}/a", 150_000) | v1(f"{V1}/a/b", 400_000),
        1.5,
    ),
    "v1, a container's own group": (process("4:cpu,cpuacct:/docker/1") | v1(V1, 200_000), 2),
    "v1, nested in a container": (
        process("4:cpu,cpuacct:/docker/1/job", ("cgroup", "/docker/1", V1))
        | v1(V1, 800_000)
        | v1(f"{V1}/job", 200_000),
        2,
    ),
    "v1, mounted elsewhere": (process("1:cpu:/a:b", ("cgroup", "/", "cg")) | v1("cg/a:b", 50_000), 0.5),
    "v2, a tighter parent": (
        process("0::/a/b") | {f"{V2}/a/cpu.max": "250000 100000", f"{V2}/a/b/cpu.max": "max 100000"},
        2.5,
    ),
    "v2, listed first beside v1": (
        process("0::/a\n1:name=systemd:/b", ("cgroup2", "/", f"{V2}/unified"))
        | {f"{V2}/unified/a/cpu.max": "100000 50000"},
        2,
    ),
    "no limit": (process("4:cpu,cpuacct:/a\n0::/") | v1(f"{V1}/a", -1), math.inf),
    "nonsense": (process("?") | {f"{V2}/cpu.max": "1 0"}, math.inf),
    "no control groups": ({}, math.inf),
}


@pytest.mark.parametrize("name", TREES)
def test_allowed_cores(name, tmp_path):
    files, cores = TREES[name]
    for path, text in files.items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(f"{text}\n")
    assert quota.allowed_cores(tmp_path) == cores


def test_the_quota_limits_the_default_threads(monkeypatch):
    for name in ("ACTC_NUM_THREADS", "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(quota, "allowed_cores", lambda: 2.5)
    monkeypatch.setattr(threads.settings, "count", 0)
    assert threads.get_num_threads() == 3
