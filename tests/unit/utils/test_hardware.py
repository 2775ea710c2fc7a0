import os

import pytest

from dgtune.utils.hardware import get_cpu_count


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/job/task", {"job/task/cpu.max": "max 100000", "job/cpu.max": "350000 100000"}, 3),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 8),
        (
            "4:cpu,cpuacct:/job",
            {"cpu,cpuacct/cpu.cfs_quota_us": "200000", "cpu,cpuacct/cpu.cfs_period_us": "100000"},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
    ],
)
def test_the_cpu_count_follows_affinity_and_cgroup_quotas(tmp_path, monkeypatch, membership, files, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(8)), raising=False)
    for name, content in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert get_cpu_count(tmp_path, tmp_path / "membership") == expected
