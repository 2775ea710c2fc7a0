"""How planning, training and evaluation scale with the number of domains, through each version's command."""

from pathlib import Path
from statistics import median

import numpy as np
from measuring import BenchmarkConfig, print_row, print_run, time_command, write_sweep_file

from dgtune.store.sweep import open_sweep

_INTERVAL_COUNT = 5
_STEPS_PER_INTERVAL = 20


def benchmark_many_domains(config: BenchmarkConfig) -> None:
    few_domains, many_domains = (_write_dataset(config, count, row_count=2000) for count in (5, 50))
    small_domains = _write_dataset(config, domain_count=34, row_count=200)
    for version, package_directory in config.get_versions().items():
        few, many = (_measure_interval(path, "ERM", 1, package_directory) for path in (few_domains, many_domains))
        print_row(
            f"A checkpoint with 5 and 50 domains of 2,000 rows, {version}",
            f"{few:.3f} s and {many:.3f} s: {many / few:.1f}x",
        )
        for algorithm in "CORAL", "MMD":
            short, long = (
                _measure_interval(small_domains, algorithm, step_count, package_directory)
                for step_count in (1, 1 + _STEPS_PER_INTERVAL)
            )
            step_seconds = (long - short) / _STEPS_PER_INTERVAL
            print_row(f"A step of {algorithm} with 34 domains, {version}", f"{1000 * step_seconds:.1f} ms")
    for path, algorithm in (many_domains, "ERM"), (small_domains, "CORAL"), (small_domains, "MMD"):
        out = path.with_name(f"{path.stem}-{algorithm}")
        sweep_file = write_sweep_file(out, dataset=path, algorithm=algorithm, test_domain="none")
        print_run(f"A default search of {algorithm} on {path.stem} rows", None, sweep_file)


def benchmark_planning(config: BenchmarkConfig) -> None:
    """`--dry-run` also imports PyTorch and times a trial, so a run with three domains gives the fixed cost."""
    paths = [_write_dataset(config, domain_count, row_count=250) for domain_count in (3, 200)]
    for version, package_directory in config.get_versions().items():
        few, many = (
            time_command(
                "run",
                write_sweep_file(path.with_suffix(""), dataset=path),
                "--dry-run",
                package_directory=package_directory,
            )
            for path in paths
        )
        print_row(f"`--dry-run` with 3 and 200 test domains, with groups, {version}", f"{few:.1f} s and {many:.1f} s")


def _measure_interval(dataset: Path, algorithm: str, step_count: int, package_directory: Path | None) -> float:
    """Return the median seconds that a trial records for `step_count` steps and one checkpoint."""
    out = dataset.with_name(
        f"{dataset.stem}-{algorithm}-{step_count}-{'baseline' if package_directory else 'installed'}"
    )
    sweep_file = write_sweep_file(
        out,
        dataset=dataset,
        algorithm=algorithm,
        test_domain="none",
        trials=1,
        steps=_INTERVAL_COUNT * step_count,
        eval_every=step_count,
        hyperparameters={"batch_size": 64},
    )
    time_command("run", sweep_file, package_directory=package_directory)
    return median(event.seconds for event in open_sweep(out).get_all_records()[0].events)


def _write_dataset(config: BenchmarkConfig, domain_count: int, row_count: int) -> Path:
    rows, path = np.arange(domain_count * row_count), config.temporary_directory / f"{domain_count}x{row_count}.npz"
    labels = rows // 5 % 2
    features = np.random.RandomState(0).randn(len(rows), 32) + labels[:, None]
    np.savez(path, x=features, y=labels, domain=rows // row_count, group=rows // 5)
    return path
