"""The number of CPUs that this process may use."""

import math
import os
from pathlib import Path


def get_cpu_count(cgroup_root: Path = Path("/sys/fs/cgroup"), membership_file: Path = Path("/proc/self/cgroup")) -> int:
    """The size of the CPU affinity mask, capped by the CPU quota of this process's cgroup and its ancestors."""
    memberships = membership_file.read_text().splitlines() if membership_file.exists() else []
    limits: list[float] = [_count_affinity_cpus()]
    for _, controllers, path in (line.split(":", 2) for line in memberships):
        # cgroup v2 lists no controllers and stores "quota period" in one file. v1 has one file for each value.
        if controllers and "cpu" not in controllers.split(","):
            continue
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for directory in (cgroup_root / controllers / ancestor for ancestor in (group, *group.parents)):
            if (directory / names[0]).exists():
                quota, period = " ".join((directory / name).read_text() for name in names).split()
                if quota not in ("max", "-1"):
                    limits.append(int(quota) / int(period))
    return max(1, math.floor(min(limits)))


def _count_affinity_cpus() -> int:
    # os.process_cpu_count needs Python 3.13, and training also runs on 3.12.
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
