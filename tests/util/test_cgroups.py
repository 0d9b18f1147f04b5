import os
from types import SimpleNamespace

import pytest

from kernelfuzz.util.cgroups import free_memory, usable_cores

HOST = 64
V2 = "30 20 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
V1 = "31 20 0:27 {} /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct\n"
CPUSET = "32 20 0:28 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"


@pytest.fixture
def cores(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(HOST)))

    def count(cgroup, mounts, files):
        for name, text in {"proc/self/cgroup": cgroup, "proc/self/mountinfo": mounts, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(os.fsencode(f"{text}\n"))
        return usable_cores(tmp_path)

    return count


def v1(folder, quota):
    return {f"cg/{folder}/cpu.cfs_quota_us": quota, f"cg/{folder}/cpu.cfs_period_us": 100000}


@pytest.mark.parametrize(
    ("limit", "expected"),
    [
        ("200000 100000", 2),
        ("200000 50000", 4),
        ("150000 100000", 2),
        ("1000 100000", 1),
        ("9900000 100000", HOST),
        ("max 100000", HOST),
        ("100000 0", HOST),
        ("", HOST),
    ],
)
def test_a_v2_container(cores, limit, expected):
    assert cores("0::/", V2, {"cg/cpu.max": limit}) == expected


@pytest.mark.parametrize(("outer", "inner", "expected"), [(3, 8, 3), (8, 3, 3), (3, "max", 3), ("max", "max", HOST)])
def test_the_tightest_ancestor_counts_and_a_neighbour_does_not(cores, outer, inner, expected):
    files = {"cg/pod/cpu.max": f"{outer} 1", "cg/pod/a:b/c/cpu.max": f"{inner} 1", "cg/pod/other/cpu.max": "1 1"}
    assert cores("0::/pod/a:b/c", V2, files) == expected


@pytest.mark.parametrize(("quota", "expected"), [(200000, 2), (-1, HOST)])
def test_nested_v1_beside_other_hierarchies(cores, quota, expected):
    files = v1("cpu,cpuacct/job", quota) | v1("cpu,cpuacct/job/step", -1) | v1("cpu,cpuacct/other", 100000)
    assert cores("4:cpu,cpuacct:/job/step\n3:cpuset:/other\n0::/", V2 + V1.format("/") + CPUSET, files) == expected


@pytest.mark.parametrize(("path", "expected"), [("/docker/a", 4), ("/docker/a/inner", 2), ("/docker/ab", HOST)])
def test_a_v1_container_has_its_own_cgroup_at_the_top_of_the_mount(cores, path, expected):
    files = v1("cpu,cpuacct", 400000) | v1("cpu,cpuacct/inner", 200000)
    assert cores(f"4:cpu,cpuacct:{path}", V1.format("/docker/a"), files) == expected


def test_a_process_outside_the_namespace_is_not_bound_by_its_quota(cores):
    assert cores("0::/../other", V2, {"cg/cpu.max": "2 1"}) == HOST


def test_odd_mount_points(cores):
    mounts = "1 1 0:1 / /not-utf-8-\udcff rw - ext4 disk rw\n" + V2.replace("/cg", r"/c\040g")
    assert cores("0::/", mounts, {"c g/cpu.max": "2 1"}) == 2


def test_without_cgroups_the_affinity_counts(tmp_path):
    assert usable_cores(tmp_path) == len(os.sched_getaffinity(0))


@pytest.mark.parametrize(
    ("mount", "files", "expected"),
    [
        (
            V2,
            {"a/memory.max": 900, "a/memory.current": 500, "a/memory.stat": "anon 1\ninactive_file 70\nactive_file 30"},
            500,
        ),
        (V2, {"a/memory.max": "max", "a/memory.current": 5, "memory.max": 300, "memory.current": 100}, 200),
        (V2, {"a/memory.max": "max", "a/memory.current": 5}, 10_000),
        (
            "31 20 0:27 / /cg rw - cgroup cgroup rw,memory",
            {"a/memory.limit_in_bytes": 800, "a/memory.usage_in_bytes": 100},
            700,
        ),
    ],
)
def test_free_memory_is_what_the_tightest_cgroup_has_left(tmp_path, monkeypatch, mount, files, expected):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(available=10_000))
    own = {"proc/self/cgroup": "4:memory:/a\n0::/a", "proc/self/mountinfo": mount}
    for name, text in (own | {f"cg/{name}": text for name, text in files.items()}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert free_memory(tmp_path) == expected
