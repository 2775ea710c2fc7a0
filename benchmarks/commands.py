"""The commands around a sweep."""

import io
import os
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import BenchmarkConfig, print_row, time_command
from PIL import Image

from dgtune.store.sweep import open_sweep


def benchmark_deployment(config: BenchmarkConfig) -> None:
    print_row("`--help`", f"{min(time_command('--help') for _ in range(5)):.2f} s")
    out, model = config.temporary_directory / "deploy", config.temporary_directory / "model"
    small = "--freeze", "--backbone", "resnet50.tv_in1k", "--test-domain", "none", "--trials", 1, "--steps", 20
    time_command("run", "--dataset", "PACS", "--data-dir", config.sample_dir, *small, "--out", out)
    print_row("`export` of a ResNet-50", f"{time_command('export', out, '--to', model):.1f} s")
    images = sorted((config.data_dir / "PACS/photo").glob("*/*"))
    one, many = (time_command("predict", model, *images[:count]) for count in (1, 301))
    print_row("`predict` with it", f"{one:.1f} s for one image, then {300 / (many - one):.0f} images a second")
    print_row("`data check` on PACS", f"{time_command('data', 'check', 'PACS', '--data-dir', config.data_dir):.1f} s")


def benchmark_table_commands(config: BenchmarkConfig) -> None:
    out, model = config.temporary_directory / "table-sweep", config.temporary_directory / "table-model"
    tables = {count: _write_table(config.temporary_directory / f"{count}.csv", count) for count in (2_000, 200_000)}
    time_command("run", "--dataset", tables[2_000], "--test-domain", "none", "--trials", 1, "--out", out)
    print_row("`export` of a table model", f"{time_command('export', out, '--to', model):.1f} s")
    for name in "predict", "evaluate":
        results = (f"{time_command(name, model, path):.1f} s for {count:,} rows" for count, path in tables.items())
        print_row(f"`{name}` on a CSV file of 30 columns", ", ".join(results))


def benchmark_many_algorithms(config: BenchmarkConfig) -> None:
    out, table = config.temporary_directory / "algorithms", _write_table(config.temporary_directory / "small.csv", 300)
    time_command("run", "--dataset", table, "--algorithm", "all", "--trials", 2, "--steps", 4, "--out", out)
    results = (f"`{name}` {time_command(name, out):.1f} s" for name in ("compare", "report"))
    print_row("28 algorithms on 3 test domains, 168 trials", ", ".join(results))


def benchmark_soup(config: BenchmarkConfig) -> None:
    """A soup of three trials evaluates two candidates, and a checkpoint its plain and averaged weights."""
    model = "--backbone", "resnet18.tv_in1k", "--image-size", 64
    search = "--trials", 3, "--steps", 1, "--test-domain", "none"
    for name, data_dir in ("sample", config.sample_dir), ("whole", config.data_dir):
        out = config.temporary_directory / f"soup-{name}"
        time_command("run", "--dataset", "PACS", "--data-dir", data_dir, *model, *search, "--out", out)
        seconds = {record.key.is_soup: record.events[0].seconds for record in open_sweep(out).get_all_records()}
        print_row(f"A soup, {name} PACS", f"{seconds[True]:.1f} s; one step and its checkpoint {seconds[False]:.1f} s")


def _write_table(path: Path, row_count: int) -> Path:
    random = np.random.RandomState(row_count)
    labels = random.randint(2, size=row_count)
    frame = pd.DataFrame((random.randn(row_count, 25) + labels[:, None] / 4).round(3)).add_prefix("value")
    categories = {f"category{index}": random.choice(["low", "medium", "high", ""], row_count) for index in range(3)}
    frame.assign(**categories, label=labels, domain=np.arange(row_count) % 3).to_csv(path, index=False)
    return path


def benchmark_many_images(config: BenchmarkConfig) -> None:
    for count in (10_000, 100_000):
        directory = _write_images(config.temporary_directory / f"images-{count}", count)
        check = _measure_time_and_memory("data", "check", directory)
        start = "--backbone", "mlp", "--image-size", 64, "--test-domain", 0, "--trials", 1, "--steps", 1
        sweep = _measure_time_and_memory("run", "--dataset", directory, *start, "--out", f"{directory}-sweep")
        print_row(f"{count:,} JPEGs of 128 pixels", f"`data check` {check}; a one-step sweep, cache empty, {sweep}")


def _write_images(directory: Path, count: int) -> Path:
    random = np.random.RandomState(count)
    for index in range(count):
        (class_directory := directory / f"site{index % 5}" / f"class{index // 5 % 10}").mkdir(
            parents=True, exist_ok=True
        )
        pixels = Image.fromarray(random.randint(256, size=(8, 8, 3), dtype=np.uint8))
        pixels.resize((128, 128), Image.Resampling.NEAREST).save(encoded := io.BytesIO(), "JPEG")
        (class_directory / f"{index}.jpg").write_bytes(encoded.getvalue())
    return directory


def _measure_time_and_memory(*arguments: object) -> str:
    start_time = time.perf_counter()
    process = subprocess.Popen(["dgtune", *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    peak = 0
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak = max([peak, *(int(line.split()[1]) for line in status.splitlines() if line.startswith("VmHWM"))])
        time.sleep(0.1)
    assert process.returncode == os.EX_OK
    return f"{time.perf_counter() - start_time:.0f} s and {peak / 1e3:.0f} MB"
