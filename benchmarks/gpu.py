"""The GPU rows. They need neither Ray, Optuna nor MLflow."""

import multiprocessing
import time
from dataclasses import replace

import peers
from measuring import BenchmarkConfig, print_row
from steps import create_digits_spec, create_pacs_spec, format_matmul_fraction, measure_step_seconds

from dgtune.models.config import TrialSpec
from dgtune.models.trainer import Trainer, get_default_device

# Each trial of this CNN gets a quarter of a GPU by default.
CONCURRENCY = 4
# Workers are reused, as in a sweep, and their start counts.
TRIAL_COUNT = 12


def _train(spec: TrialSpec) -> int:
    return len(list(Trainer(spec, get_default_device()).iterate_checkpoints()))


def benchmark_gpu(config: BenchmarkConfig, cnn_steps: int = 5000, resnet_steps: int = 100) -> None:
    step_seconds = measure_step_seconds(create_pacs_spec(config), resnet_steps)
    print_row(
        "PACS ResNet-50 step, with data loading",
        f"{1000 * step_seconds:.1f} ms; {format_matmul_fraction(create_pacs_spec(config), step_seconds)}",
    )
    spec = create_digits_spec(config)
    spec = replace(spec, training=replace(spec.training, steps=cnn_steps, eval_first_step=True))
    with multiprocessing.get_context("spawn").Pool(CONCURRENCY) as pool:
        start_time = time.perf_counter()
        checkpoints = pool.map(_train, [spec] * TRIAL_COUNT, chunksize=1)[0]
        per_trial = (time.perf_counter() - start_time) / TRIAL_COUNT
    print_row("ColoredMNIST CNN", f"{3600 / per_trial:.0f} trials an hour")
    if config.domainbed:
        peer_cost = peers.measure_trial_cost(config.domainbed, config.sample_dir, "PACS", resnet_steps)
        print_row(
            "ResNet-50 against DomainBed",
            f"{peer_cost.step / step_seconds:.2f}x; its step takes {1000 * peer_cost.step:.0f} ms",
        )
        peer_cost = peers.measure_trial_cost(config.domainbed, config.data_dir, "ColoredMNIST", min(cnn_steps, 300))
        print_row(
            "CNN trials an hour against DomainBed",
            f"{peer_cost.get_total_seconds(cnn_steps, checkpoints) / per_trial:.2f}x (extrapolated); its {peer_cost}",
        )
