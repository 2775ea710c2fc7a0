"""The configuration, timers and output that the benchmarks share."""

import json
import os
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import torch

from dgtune.utils.statistics import compute_confidence_interval

# Ray and MLflow call outside addresses unless told otherwise.
os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", MLFLOW_DISABLE_TELEMETRY="true")

FULL_STEPS, FULL_CHECKPOINTS = 5000, 18


@dataclass(frozen=True)
class BenchmarkConfig:
    data_dir: Path
    # A data directory with a small PACS, since the peers evaluate every image at each checkpoint.
    sample_dir: Path
    domainbed: Path | None
    paper: Path | None
    temporary_directory: Path
    # The accuracy rows resume the sweeps that they find here.
    output_directory: Path
    weights: str | None
    # The directory of heart.csv and autism.csv.
    table_dir: Path | None = None
    # A directory that has another version of the dgtune package, for side-by-side rows.
    baseline: Path | None = None

    def get_versions(self) -> dict[str, Path | None]:
        """The `package_directory` of each version to measure."""
        return {"installed": None} | ({"baseline": self.baseline} if self.baseline else {})


@dataclass(frozen=True)
class TrialCost:
    """In seconds."""

    start: float
    step: float
    checkpoint: float

    def get_total_seconds(self, steps: int = FULL_STEPS, checkpoints: int = FULL_CHECKPOINTS) -> float:
        return self.start + steps * self.step + checkpoints * self.checkpoint

    def __str__(self) -> str:
        return f"start {self.start:.1f} s, step {1000 * self.step:.1f} ms, checkpoint {self.checkpoint:.1f} s"


def print_row(name: str, result: str) -> None:
    print(f"| {name} | {result} |", flush=True)


def format_mean_and_interval(differences: Iterable[float], digits: int = 1) -> str:
    """Their mean, and its 95% interval."""
    low, high = compute_confidence_interval(list(differences)) or (0, 0)
    return f"{(low + high) / 2:+.{digits}f} [{low:+.{digits}f}, {high:+.{digits}f}]"


def time_command(*arguments: object, package_directory: Path | None = None) -> float:
    """Seconds that the installed command takes, or the version of it in `package_directory`."""
    program = (
        ["dgtune"]
        if package_directory is None
        else ["env", f"PYTHONPATH={package_directory}", sys.executable, "-m", "dgtune"]
    )
    start_time = time.perf_counter()
    process = subprocess.run([*program, *map(str, arguments)], capture_output=True, text=True)
    if process.returncode:
        raise SystemExit(process.stdout + process.stderr)
    return time.perf_counter() - start_time


def print_run(name: str, package_directory: Path | None, *arguments: object) -> None:
    """Print the time of `run` and, for the installed version, the estimate of `--dry-run`."""
    estimate = ""
    if package_directory is None:
        plan = subprocess.check_output(["dgtune", "run", *map(str, arguments), "--dry-run"], text=True)
        estimate = f"; estimated {re.findall(r'Estimated time: (.*?) on', plan)[0]}"
    print_row(name, f"{time_command('run', *arguments, package_directory=package_directory):.1f} s{estimate}")


def write_sweep_file(out: Path, **settings: object) -> Path:
    path = out.with_suffix(".yaml")
    path.write_text(json.dumps(settings | {"out": out}, default=str))
    return path


def measure_median_seconds(action: Callable[[int], object], indices: Iterable[int]) -> float:
    times = []
    for index in indices:
        start_time = time.perf_counter()
        action(index)
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start_time)
    return sorted(times)[len(times) // 2]


def measure_matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Floating-point operations a second."""
    size = 2048 if device.type == "cpu" else 8192
    matrix = torch.randn(size, size, dtype=dtype, device=device)
    return 2 * size**3 / measure_median_seconds(lambda _: matrix @ matrix, range(9))
