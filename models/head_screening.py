"""Tests on the seen domains whether a strongly regularized MLP is a suitable head."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from dgtune.models.calibration import fit_inverse_temperature
from dgtune.models.config import HEAD_HYPERPARAMETER, DataConfig, TrainingConfig, TrialSpec
from dgtune.models.hyperparameters import Value
from dgtune.models.prepared_data import PreparedData, load_prepared_data
from dgtune.models.scoring import compute_example_weights, get_validation_indices
from dgtune.models.trainer import Trainer

_DEFAULT_VALUES: dict[str, Value] = {
    HEAD_HYPERPARAMETER: "mlp",
    "batch_size": 128,
    "lr": 1e-3,
    "resnet_dropout": 0.5,
    "weight_decay": 0.01,
}
_ALTERNATIVES: tuple[dict[str, Value], ...] = (
    {"resnet_dropout": 0.0, "weight_decay": 1e-4},
    {"resnet_dropout": 0.0, HEAD_HYPERPARAMETER: "linear"},
)
_MAX_STEPS = 600
_CHECKPOINT_COUNT = 4
_BATCH_SIZE = 8192
# The one-sided 95% quantile of the normal distribution.
_MIN_STANDARD_ERRORS = 1.645


def has_better_head(data: DataConfig, training: TrainingConfig, device: torch.device) -> bool:
    """Whether a weakly regularized MLP or a linear head has significantly lower validation loss than the default."""
    prepared_data = load_prepared_data(data, training, device)
    split = prepared_data.split
    weights, counts = compute_example_weights(split), list(map(len, get_validation_indices(split)))
    weights /= weights.sum()
    design_effects = np.repeat([split.design_effects.get(domain, 1.0) for domain in split.validation_weights], counts)
    training = replace(training, steps=min(training.steps, _MAX_STEPS), average=False)

    def fit_head(overrides: dict[str, Value]) -> np.ndarray:
        return _fit_head(TrialSpec(data, training, "ERM", _DEFAULT_VALUES | overrides), prepared_data, weights)

    def is_significant(differences: np.ndarray) -> bool:
        mean = weights @ differences
        return bool(mean > _MIN_STANDARD_ERRORS * np.sqrt((design_effects * weights**2) @ (differences - mean) ** 2))

    thread_count = torch.get_num_threads()
    # This runs in the caller's process, whose random state and thread count a `Trainer` would change.
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        try:
            default_losses = fit_head({})
            return any(is_significant(default_losses - fit_head(overrides)) for overrides in _ALTERNATIVES)
        finally:
            torch.set_num_threads(thread_count)


def _fit_head(spec: TrialSpec, data: PreparedData, weights: np.ndarray) -> np.ndarray:
    """Return each validation example's calibrated loss, at the checkpoint with the lowest weighted mean."""
    trainer, checkpoint_losses = Trainer(spec, data.loader.device, data), []
    for index in range(1, _CHECKPOINT_COUNT + 1):
        trainer.train_until(spec.training.steps * index // _CHECKPOINT_COUNT)
        checkpoint_losses.append(_compute_calibrated_losses(trainer.networks["plain"], data).numpy())
    return min(checkpoint_losses, key=lambda losses: weights @ losses)


@torch.no_grad()
def _compute_calibrated_losses(network: torch.nn.Module, data: PreparedData) -> Tensor:
    domain_indices = get_validation_indices(data.split)
    network.eval()
    logits = [
        torch.cat([*map(network, data.loader.iterate_batches(rows, _BATCH_SIZE))]).cpu() for rows in domain_indices
    ]
    network.train()
    labels = [torch.from_numpy(data.split.labels[rows]) for rows in domain_indices]
    scale = fit_inverse_temperature(logits, labels)
    return cross_entropy(scale * torch.cat(logits), torch.cat(labels), reduction="none")
