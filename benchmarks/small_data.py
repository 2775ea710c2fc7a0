"""Whole commands on small data, beside the `--baseline` version and the estimate of `--dry-run`."""

import os
import time

import numpy as np
import timm
import torch
from measuring import BenchmarkConfig, print_row, print_run, time_command, write_sweep_file
from PIL import Image
from tables import get_table_settings, write_encoded_table

from dgtune.config.backbone_planner import DEFAULT_FROZEN_BACKBONE
from dgtune.data.catalog import open_dataset
from dgtune.store.sweep import open_sweep
from dgtune.utils.hardware import get_cpu_count


def benchmark_start_up(config: BenchmarkConfig) -> None:
    for version, package_directory in config.get_versions().items():
        out, start_time = config.temporary_directory / f"start-{version}", time.time()
        arguments = "--algorithm", "ERM", "--trials", 1, "--steps", 1, "--out", out
        wall_seconds = time_command("run", *arguments, package_directory=package_directory)
        first_step_seconds = open_sweep(out).get_all_records()[0].events[0].time - start_time
        print_row(f"First step and its checkpoint, {version}", f"{first_step_seconds:.1f} s of {wall_seconds:.1f} s")


def benchmark_demo(config: BenchmarkConfig) -> None:
    for version, package_directory in config.get_versions().items():
        print_run(f"The demo, {version}", package_directory, "--out", config.temporary_directory / f"demo-{version}")


def benchmark_heart(config: BenchmarkConfig) -> None:
    for version, package_directory in config.get_versions().items():
        settings = get_table_settings(config, "heart")
        if package_directory:
            settings = {"dataset": str(write_encoded_table(config, "heart"))}
        out = config.temporary_directory / f"heart-{version}"
        sweep_file = write_sweep_file(out, test_domain=["none", "all"], **settings)
        print_run(f"The heart table, {version}", package_directory, sweep_file)


def benchmark_frozen(config: BenchmarkConfig) -> None:
    """Default `--freeze` on the PACS in `--sample-dir`, with an empty cache."""
    paths = open_dataset("PACS", config.sample_dir).inputs.paths
    model = timm.create_model(DEFAULT_FROZEN_BACKBONE, pretrained=True, num_classes=0, img_size=224).eval()
    torch.set_num_threads(get_cpu_count())
    start_time = time.perf_counter()
    with torch.no_grad():
        for start in range(0, len(paths), 16):
            images = [Image.open(path).convert("RGB").resize((224, 224)) for path in paths[start : start + 16]]
            model(torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255)
    print_row(f"A bare timm pass over {len(paths):,} images", f"{time.perf_counter() - start_time:.1f} s")
    os.environ["DGTUNE_CACHE"] = str(config.temporary_directory / "cache")
    arguments = "--dataset", "PACS", "--data-dir", config.sample_dir, "--freeze"
    print_run("`run --freeze` on them", None, *arguments, "--out", config.temporary_directory / "frozen")
