"""Training steps, timed without Ray."""

from dataclasses import replace

import peers
import torch
from measuring import BenchmarkConfig, measure_matmul_rate, measure_median_seconds, print_row
from torch.utils.flop_counter import FlopCounterMode

from dgtune.models.algorithms import PAPER_ALGORITHMS
from dgtune.models.averaging import WeightAverage
from dgtune.models.config import DataConfig, Precision, TrainingConfig, TrialSpec
from dgtune.models.network import uses_bfloat16
from dgtune.models.trainer import Trainer, get_default_device


def create_digits_spec(config: BenchmarkConfig, algorithm: str = "ERM", precision: Precision = "auto") -> TrialSpec:
    data = DataConfig("ColoredMNIST", ("+90%", "+80%"), ("-90%",), data_dir=str(config.data_dir))
    return TrialSpec(data, TrainingConfig("cnn", precision=precision, threads=2), algorithm)


def create_pacs_spec(config: BenchmarkConfig) -> TrialSpec:
    data = DataConfig("PACS", ("art_painting", "cartoon", "sketch"), ("photo",), data_dir=str(config.sample_dir))
    training_config = TrainingConfig("resnet50.tv_in1k", config.weights, image_size=224, augment=True, threads=2)
    return TrialSpec(data, training_config, "ERM", {"batch_size": 32, "lr": 5e-5})


def measure_step_seconds(spec: TrialSpec, steps: int = 2) -> float:
    training = Trainer(spec, get_default_device())
    return measure_median_seconds(lambda index: training.train_until(steps * index), range(1, 4)) / steps


def format_matmul_fraction(spec: TrialSpec, seconds_per_step: float) -> str:
    device = get_default_device()
    training, dtype = Trainer(spec, device), torch.bfloat16 if uses_bfloat16("auto", device) else torch.float32
    # The counter cannot see inside a CUDA graph.
    training.algorithm.featurizer.cuda_graph_runner = None
    with FlopCounterMode(display=False) as counter:
        training.train_until(1)
    rate = measure_matmul_rate(dtype, device)
    share = counter.get_total_flops() / seconds_per_step / rate
    return f"{share:.0%} of the matrix-multiply rate, {rate / 1e9:.0f} GFLOP/s"


def benchmark_algorithms(config: BenchmarkConfig) -> None:
    assert config.domainbed, "needs --domainbed"
    precisions = ["float32", "bfloat16"] if uses_bfloat16("auto", get_default_device()) else ["float32"]
    for name, peer_cost in peers.measure_step_seconds(config.domainbed, list(PAPER_ALGORITHMS)).items():
        ratios = (
            f"{peer_cost / measure_step_seconds(create_digits_spec(config, name, item)):.2f}x in {item}"
            for item in precisions
        )
        print_row(f"{name}, a CNN step against DomainBed's", ", ".join(ratios))


def benchmark_averaging(config: BenchmarkConfig) -> None:
    """What weight averaging adds. Its update is timed alone, since it is smaller than the noise in a step."""
    digits = create_digits_spec(config)
    mlp = replace(digits, training=TrainingConfig("mlp"))
    for name, spec in ("MLP", mlp), ("CNN", digits), ("ResNet-50", create_pacs_spec(config)):
        step, training = measure_step_seconds(spec), Trainer(spec, get_default_device())
        update = measure_median_seconds(
            WeightAverage(training.networks["plain"], steps=1, penalty_start=0).update, range(2, 22)
        )
        print_row(f"Weight averaging, {name}", f"adds {update / step:.1%} to a step of {1000 * step:.1f} ms")
