"""An estimate of a plan's time and disk, from timing its algorithms on random inputs on this machine."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch

from dgtune.data.dataset import Dataset
from dgtune.data.table import Table
from dgtune.models.config import TrainingConfig
from dgtune.models.factory import create_hyperparameters
from dgtune.models.hyperparameters import Choice, Dimension, Value
from dgtune.models.labeled_split import load_dataset
from dgtune.models.timing import DataShape, measure_frozen_cost, measure_trial_cost
from dgtune.models.trainer import get_default_device
from dgtune.rules import RULES
from dgtune.search.executor import ResourceOptions
from dgtune.search.pruner import REDUCTION_FACTOR, get_pruning_start, get_rung_steps
from dgtune.store.keys import Cell
from dgtune.store.sweep import Sweep, count_remaining_trials
from dgtune.utils.grouping import group_by
from dgtune.utils.hardware import get_cpu_count
from dgtune.utils.text import format_count

# Approximate costs that do not depend on the model: a run's start and end, and Tune's and MLflow's work for each
# trial and checkpoint.
_RUN_SECONDS = 15.0
_TRIAL_SECONDS = 0.15
_CHECKPOINT_SECONDS = 0.02
# Records and MLflow, for each evaluation.
_EVALUATION_BYTES = 8_000


@dataclass
class CostEstimate:
    hardware: str
    seconds: float = 0.0
    sweep_bytes: float = 0.0
    cache_bytes: float = 0.0


def estimate_cost(sweep: Sweep, cells: Sequence[Cell], options: ResourceOptions) -> CostEstimate:
    """Estimate the remaining trials of `cells`, assuming an empty cache and that no backbone is eliminated."""
    device, cpu_count = get_default_device(options.gpus_per_trial != 0), get_cpu_count()
    gpu_count = torch.cuda.device_count() if device.type == "cuda" else 0
    cost = CostEstimate(
        f"{gpu_count} {torch.cuda.get_device_name()}" if gpu_count else format_count(cpu_count, "CPU core")
    )
    unfinished = [cell for cell in cells if count_remaining_trials(sweep.count_trials_by_state([cell]))]
    cost.seconds = _RUN_SECONDS if unfinished else 0.0
    for group in group_by(unfinished, lambda cell: (cell.dataset, cell.backbone)).values():
        training = sweep.manifest.get_training_config(group[0])
        dataset = load_dataset(sweep.manifest.get_data_config(group[0]))
        torch.set_num_threads(training.threads)
        slot_count = gpu_count or max(1, cpu_count // training.threads)
        input_shape = _get_input_shape(dataset, training)
        if training.freeze:
            seconds_per_image, feature_width = measure_frozen_cost(training, device)
            cost.seconds += len(dataset.labels) * seconds_per_image / slot_count
            input_shape = (feature_width,)
        if dataset.kind == "images":
            cost.cache_bytes += len(dataset.labels) * math.prod(input_shape) * (4 if training.freeze else 1)
        concurrency = min(slot_count, options.concurrency or slot_count)
        for algorithm_cells in group_by(group, lambda cell: cell.algorithm).values():
            _add_trial_costs(cost, sweep, algorithm_cells, dataset, input_shape, device, concurrency)
    return cost


def _add_trial_costs(
    cost: CostEstimate,
    sweep: Sweep,
    cells: list[Cell],
    dataset: Dataset,
    input_shape: tuple[int, ...],
    device: torch.device,
    concurrency: int,
) -> None:
    """Add the cost of `cells`, which share a dataset, backbone and algorithm. The last of them is timed."""
    manifest, timed_cell = sweep.manifest, cells[-1]
    is_seen = np.isin(dataset.domains, manifest.get_seen_domains(timed_cell))
    row_counts = dataset.count_examples().sum(axis=1)
    shape = DataShape(
        input_shape,
        len(dataset.classes),
        int(is_seen.sum()),
        int(row_counts[is_seen].sum()),
        int(row_counts[~is_seen].sum()),
    )
    entry = manifest.get_backbone_entry(timed_cell)
    values = {
        name: _get_typical_value(dimension) for name, dimension in entry.search_spaces[timed_cell.algorithm].items()
    }
    penalty_start = create_hyperparameters(timed_cell.algorithm, values).penalty_start
    trial = measure_trial_cost(manifest.get_training_config(timed_cell), timed_cell.algorithm, values, shape, device)
    for cell in cells:
        training = manifest.get_training_config(cell)
        steps, variant_count = training.get_evaluation_steps(), 2 if training.average else 1
        trial_count = count_remaining_trials(sweep.count_trials_by_state([cell]))
        budget = manifest.budgets_by_cell[cell].trial_count
        pruning_start = get_pruning_start(penalty_start, training.steps, entry.two_phase)
        length = trial_count * (
            estimate_pruned_fraction(steps, budget, pruning_start) if manifest.search.prune else 1.0
        )
        checkpoint_seconds = variant_count * trial.evaluation_seconds + _CHECKPOINT_SECONDS
        trial_seconds = training.steps * trial.step_seconds + len(steps) * checkpoint_seconds
        cost.seconds += (length * trial_seconds + trial_count * _TRIAL_SECONDS) / concurrency
        cost.sweep_bytes += trial.weight_bytes * len(RULES) + length * len(steps) * variant_count * _EVALUATION_BYTES
    # A running trial keeps every checkpoint, and a state with the weights, their average and two Adam moments.
    cost.sweep_bytes += concurrency * trial.weight_bytes * (len(steps) * variant_count + 4)


def estimate_pruned_fraction(evaluation_steps: list[int], trial_count: int, pruning_start: int) -> float:
    """The expected fraction of the steps that ASHA runs, if the n-th trial's rank at a rung is uniform."""
    survivor_count, previous_step, total_steps = float(trial_count), 0, 0.0
    first_step = next((step for step in evaluation_steps if step > pruning_start), evaluation_steps[-1])
    for step in sorted({max(rung, first_step) for rung in [*get_rung_steps(evaluation_steps), evaluation_steps[-1]]}):
        total_steps += survivor_count * (step - previous_step)
        arrivals = range(1, round(survivor_count) + 1)
        survivor_count, previous_step = sum(math.ceil(n / REDUCTION_FACTOR) / n for n in arrivals), step
    return total_steps / (trial_count * evaluation_steps[-1])


def _get_input_shape(dataset: Dataset, training: TrainingConfig) -> tuple[int, ...]:
    if isinstance(dataset.inputs, np.ndarray):
        return dataset.inputs.shape[-1], *dataset.inputs.shape[1:-1]
    if isinstance(dataset.inputs, Table):
        return (len(dataset.inputs.names),)
    assert training.image_size is not None
    return 3, training.image_size, training.image_size


def _get_typical_value(dimension: Dimension) -> Value:
    """The mean of an integer dimension, since those set batch sizes and widths. Otherwise the default."""
    if isinstance(dimension, Choice):
        is_integer = all(type(option) is int for option in dimension.options)
        return round(fmean(map(int, dimension.options))) if is_integer else dimension.default
    if not dimension.integer:
        return dimension.default
    if dimension.log:
        return math.floor(np.geomspace(dimension.low, dimension.high, 100).mean())
    return math.floor((dimension.low + dimension.high) / 2)
