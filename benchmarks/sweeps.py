"""Whole sweeps: what running them costs, and whether bfloat16 changes their results."""

import subprocess
import time
from contextlib import suppress

import numpy as np
import psutil
from measuring import BenchmarkConfig, format_mean_and_interval, print_row, time_command, write_sweep_file

from dgtune.store.sweep import open_sweep


def benchmark_precision(config: BenchmarkConfig) -> None:
    """The same trials in both precisions, with IRM's penalty from large to its largest."""
    settings = {
        "dataset": "ColoredMNIST",
        "data_dir": config.data_dir,
        "backbone": "mlp",
        "algorithm": "IRM",
        "trials": 3,
    }
    fixed = {"irm_lambda": {"low": 1e3, "high": 1e5}, "irm_penalty_anneal_iters": 400, "lr": 3e-4, "batch_size": 128}
    settings |= {"seed": [0, 1, 2, 3], "steps": 800, "eval_every": 800, "search": "random", "hyperparameters": fixed}
    last = []
    for name in ("bfloat16", "float32"):
        time_command(
            "run", write_sweep_file(config.temporary_directory / name, precision=name, average=False, **settings)
        )
        records = sorted(
            open_sweep(config.temporary_directory / name).get_all_records(),
            key=lambda record: (record.key.cell.seed, record.key.number),
        )
        ends = [record.events[-1].evaluations[0] for record in records]
        last.append(100 * np.array([(end.validation.accuracy, end.test.accuracy) for end in ends]).T)
    for name, half, single in zip(("seen", "unseen"), *last, strict=True):
        difference = format_mean_and_interval(half - single)
        result = f"{half.mean():.1f}% in bfloat16, {single.mean():.1f}% in float32: {difference}"
        print_row(f"IRM with λ from 1e3 to 1e5, {len(half)} trials, {name} accuracy", result)


def benchmark_orchestration(config: BenchmarkConfig) -> None:
    out = config.temporary_directory / "overhead"
    time_command(
        "run",
        write_sweep_file(out, algorithm="ERM", trials=8, steps=2400, prune=False, hyperparameters={"batch_size": 64}),
    )
    records = sorted(open_sweep(out).get_all_records(), key=lambda record: record.start.time)[-6:]
    training_seconds = sum(item.seconds for record in records for item in record.events)
    occupied_seconds = sum(record.events[-1].time - record.start.time for record in records)
    print_row(
        f"Overhead on {training_seconds / len(records):.0f} s trials", f"{occupied_seconds / training_seconds - 1:.1%}"
    )


def benchmark_many_trials(config: BenchmarkConfig) -> None:
    """3,000 trials of 18 checkpoints, and then the commands that read them."""
    random, out = np.random.RandomState(0), config.temporary_directory / "many"
    labels = random.randint(2, size=200)
    np.savez(
        config.temporary_directory / "tiny.npz",
        x=random.randn(200, 4) + labels[:, None],
        y=labels,
        domain=np.arange(200) % 3,
    )
    settings = {"trials": 100, "seed": list(range(10)), "steps": 18, "eval_every": 1, "prune": False, "average": False}
    file = write_sweep_file(
        out, dataset=config.temporary_directory / "tiny.npz", hyperparameters={"batch_size": 8}, **settings
    )
    start_time, peak = time.perf_counter(), 0
    with subprocess.Popen(["dgtune", "run", file], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, psutil.Process(driver.pid).memory_info().rss)
            time.sleep(0.2)
    assert driver.returncode == 0
    wall_seconds, ends = (
        time.perf_counter() - start_time,
        sorted(item.events[-1].time for item in open_sweep(out).get_all_records()),
    )
    early, late = (ends[600] - ends[100]) / 500, (ends[-1] - ends[-501]) / 500
    print_row(
        f"{len(ends):,} trials",
        f"{1000 * early:.0f} ms each early, {1000 * late:.0f} ms late; "
        f"driver {peak / 1e9:.2f} GB; {wall_seconds:.0f} s in all",
    )
    for name in ("compare", "report", "status"):
        print_row(f"`{name}` on them", f"{time_command(name, out):.1f} s")
