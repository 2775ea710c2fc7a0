"""Times real training steps and evaluations on random inputs, for the cost estimate. No dataset or weights are read."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import torch

from dgtune.data.batches import BatchLoader, Normalization
from dgtune.data.splits import HOLDOUT_FRACTION, Split
from dgtune.models.backbones import create_backbone
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec
from dgtune.models.evaluation import evaluate_network
from dgtune.models.factory import create_hyperparameters
from dgtune.models.hyperparameters import Value
from dgtune.models.labeled_split import LabeledSplit
from dgtune.models.network import exact_float32, get_feature_width
from dgtune.models.prepared_data import PreparedData
from dgtune.models.trainer import Trainer

# Work above this many examples is timed on that many and scaled. The limits are for a CPU.
_MAX_EXAMPLES_MLP, _MAX_EXAMPLES_CNN, _MAX_EXAMPLES_LARGE_BACKBONE = 20_000, 128, 8
_GPU_EXAMPLE_FACTOR = 32
_RANDOM_ROW_COUNT = 256
_MIN_TIMED_SECONDS = 0.05


@dataclass(frozen=True)
class DataShape:
    # One input of the trained network: (channels, height, width), or (width,) for features and frozen backbones.
    input_shape: tuple[int, ...]
    class_count: int
    seen_domain_count: int
    # Training and validation rows together, summed over the seen domains.
    seen_row_count: int
    test_row_count: int


@dataclass(frozen=True)
class TrialCost:
    step_seconds: float
    # For one variant. A trial with `TrainingConfig.average` evaluates two at each checkpoint.
    evaluation_seconds: float
    weight_bytes: int


def measure_trial_cost(
    training: TrainingConfig,
    algorithm: str,
    hyperparameters: Mapping[str, Value],
    shape: DataShape,
    device: torch.device,
) -> TrialCost:
    """Time `algorithm` with its penalty active. Like a `Trainer`, it sets PyTorch's seed and thread count."""
    max_examples = _get_max_examples(training, device)
    values = create_hyperparameters(algorithm, hyperparameters)
    batch_size = min(values.batch_size, max(2, max_examples // shape.seen_domain_count))
    evaluated_count = shape.seen_row_count * HOLDOUT_FRACTION + shape.test_row_count
    data = _create_random_data(shape, min(1.0, max_examples / evaluated_count), training.augment, device)
    data_config = DataConfig("random", tuple(data.split.seen), tuple(data.split.test))
    spec = TrialSpec(data_config, training, algorithm, {**hyperparameters, "batch_size": batch_size})
    trainer = Trainer(spec, device, data, load_pretrained=False)
    network = trainer.networks["plain"]
    # Timed first, because training on random labels may diverge, and non-finite logits skip most metrics.
    evaluation_seconds = _measure_seconds(lambda: evaluate_network(network, data, training, 0), device)
    timed_count = sum(len(split.validation_indices) for split in data.split.seen.values())
    timed_count += sum(len(split.train_indices) + len(split.validation_indices) for split in data.split.test.values())
    trainer.step = values.penalty_start + 1
    step_seconds = _measure_seconds(lambda: trainer.train_until(trainer.step + 1), device)
    return TrialCost(
        step_seconds * values.batch_size / batch_size,
        evaluation_seconds * evaluated_count / timed_count,
        sum(tensor.nbytes for tensor in network.state_dict().values()),
    )


@torch.no_grad()
def measure_frozen_cost(training: TrainingConfig, device: torch.device) -> tuple[float, int]:
    """Return the frozen backbone's seconds per image, without decoding, and its feature width."""
    assert training.image_size is not None
    input_shape = (3, training.image_size, training.image_size)
    backbone = create_backbone(training.backbone, input_shape, pretrained=False)
    feature_width = get_feature_width(backbone, input_shape)
    backbone.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    count = _MAX_EXAMPLES_LARGE_BACKBONE * (_GPU_EXAMPLE_FACTOR if device.type == "cuda" else 1)
    inputs = torch.rand(count, *input_shape, device=device).contiguous(memory_format=torch.channels_last)
    with exact_float32():
        return _measure_seconds(lambda: backbone(inputs), device) / count, feature_width


def _get_max_examples(training: TrainingConfig, device: torch.device) -> int:
    if training.freeze or training.backbone == "mlp":
        return _MAX_EXAMPLES_MLP
    max_examples = _MAX_EXAMPLES_LARGE_BACKBONE if training.fine_tunes else _MAX_EXAMPLES_CNN
    return max_examples * (_GPU_EXAMPLE_FACTOR if device.type == "cuda" else 1)


def _create_random_data(shape: DataShape, fraction: float, augment: bool, device: torch.device) -> PreparedData:
    """Create splits with `fraction` of the evaluated rows. They index one small array of random examples."""
    generator = np.random.default_rng(0)
    values: np.ndarray
    if len(shape.input_shape) == 1:
        values = generator.standard_normal((_RANDOM_ROW_COUNT, *shape.input_shape), np.float32)
    else:
        channel_count, *size = shape.input_shape
        values = generator.integers(256, size=(_RANDOM_ROW_COUNT, *size, channel_count), dtype=np.uint8)

    def sample_indices(count: float) -> np.ndarray:
        return generator.integers(_RANDOM_ROW_COUNT, size=math.ceil(count * fraction))

    validation_count = shape.seen_row_count * HOLDOUT_FRACTION / shape.seen_domain_count
    seen = {
        str(index): Split(np.arange(_RANDOM_ROW_COUNT), sample_indices(validation_count))
        for index in range(shape.seen_domain_count)
    }
    test = {"test": Split(sample_indices(shape.test_row_count), sample_indices(0))} if shape.test_row_count else {}
    classes = tuple(map(str, range(shape.class_count)))
    labels = generator.integers(shape.class_count, size=_RANDOM_ROW_COUNT)
    aspect_ratios = np.ones(_RANDOM_ROW_COUNT, np.float32) if augment else None
    split = LabeledSplit(classes, labels, seen, test, dict.fromkeys(seen, 1.0))
    return PreparedData(split, BatchLoader(values, Normalization(), device, aspect_ratios))


def _measure_seconds(action: Callable[[], object], device: torch.device) -> float:
    """Return the mean time of a call, after one warm-up call."""

    def run_action() -> float:
        action()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start_time, call_count = run_action(), 1
    while (elapsed_seconds := run_action() - start_time) < _MIN_TIMED_SECONDS:
        call_count += 1
    return elapsed_seconds / call_count
