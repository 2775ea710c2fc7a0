"""Trains one trial from checkpoint to checkpoint. It needs only the PyTorch stack."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from dgtune.data.batches import BatchSampler
from dgtune.models.algorithms import ALGORITHMS
from dgtune.models.averaging import WeightAverage, recompute_batch_norm_statistics
from dgtune.models.config import TrialSpec
from dgtune.models.evaluation import evaluate_network
from dgtune.models.factory import create_algorithm, get_searched_head
from dgtune.models.linear_probe import load_linear_probe
from dgtune.models.model_config import ModelConfig
from dgtune.models.network import Network
from dgtune.models.prepared_data import PreparedData, load_prepared_data
from dgtune.models.results import Evaluation, Variant
from dgtune.models.serialization import save_weights


def get_default_device(allow_gpu: bool = True) -> torch.device:
    return torch.device("cuda" if allow_gpu and torch.cuda.is_available() else "cpu")


class Trainer:
    """Sets PyTorch's global random state and thread count, so a process can run only one at a time.

    The cost estimate passes synthetic `data` and `load_pretrained=False`.
    """

    def __init__(
        self, spec: TrialSpec, device: torch.device, data: PreparedData | None = None, load_pretrained: bool = True
    ) -> None:
        self.spec, self.device, self.step = spec, device, 0
        training = spec.training
        self.data = data = data or load_prepared_data(spec.data, training, device)
        # The thread count changes rounding, so it comes from the configuration and not from the machine.
        torch.set_num_threads(training.threads)
        torch.backends.cudnn.deterministic = True
        self.model_config = _create_model_config(spec, data)
        self.algorithm, network = create_algorithm(spec, self.model_config, data.loader.shape, device, load_pretrained)
        if training.linear_probe and load_pretrained:
            assert isinstance(network.classifier, nn.Linear)
            with torch.random.fork_rng(devices=[]):
                load_linear_probe(network.classifier, spec.data, training)
        self.networks: dict[Variant, Network] = {"plain": network}
        hyperparameters = self.algorithm.hp
        self._average = None
        if training.average:
            self._average = WeightAverage(
                network, training.steps, hyperparameters.penalty_start, training.average_exponent
            )
            self.networks["averaged"] = self._average.network
        domain_indices = [split.train_indices for split in data.split.seen.values()]
        if training.pool_domains and self.algorithm.supports_domain_pooling:
            domain_indices = [data.split.get_train_indices()]
        self._sampler = BatchSampler(
            domain_indices, data.split.labels, hyperparameters.batch_size, spec.seed, training.class_balanced
        )
        self._domain_sizes = np.array([len(indices) for indices in domain_indices])
        self._max_domain_count = training.max_domains_per_step if self.algorithm.supports_domain_sampling else None
        self._labels = torch.from_numpy(data.split.labels)

    def train_until(self, step: int) -> None:
        while self.step < step:
            indices = self._sample_indices()
            inputs = self.data.loader.load_batch(indices.flatten(), training=True).unflatten(0, indices.shape)
            self.algorithm.update(inputs, self._labels.take(indices).to(self.device, non_blocking=True), self.step)
            self.step += 1
            if self._average is not None:
                self._average.update(self.step)
        if self._average is not None:
            recompute_batch_norm_statistics(self._average.network, self.data)

    def _sample_indices(self) -> Tensor:
        """Return the step's rows with shape (domains, batch). They depend only on the seed and the step."""
        indices = self._sampler.sample_indices(self.step)
        if self._max_domain_count is None or len(indices) <= self._max_domain_count:
            return indices
        # Sampling domains in proportion to their size keeps a site with a few rows from being memorized.
        keys = np.random.default_rng((self.spec.seed, self.step)).exponential(size=len(indices)) / self._domain_sizes
        order = keys.argsort()
        return indices.index_select(0, torch.from_numpy(order[: self._max_domain_count]))

    def evaluate(self) -> list[Evaluation]:
        """Evaluate the plain weights and then, if `TrainingConfig.average` is set, their running average."""
        return [
            evaluate_network(network, self.data, self.spec.training, self.step, variant)
            for variant, network in self.networks.items()
        ]

    def iterate_checkpoints(self) -> Iterator[list[Evaluation]]:
        """Train to each remaining evaluation step, and yield its evaluations."""
        for step in self.spec.training.get_evaluation_steps():
            if step > self.step:
                self.train_until(step)
                yield self.evaluate()

    def serialize_weights(self, variant: Variant) -> bytes:
        return save_weights(self.networks[variant], self.model_config)

    def state_dict(self) -> dict[str, Any]:
        """Return the state from which a trial resumes exactly. Its tensors share memory with the trainer."""
        return {
            "step": self.step,
            "algorithm": self.algorithm.state_dict(),
            "optimizers": [optimizer.state_dict() for optimizer in self.algorithm.optimizers],
            "average": None if self._average is None else self._average.network.state_dict(),
            "cpu_random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state(self.device) if self.device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.step = state["step"]
        self.algorithm.load_state_dict(state["algorithm"])
        for optimizer, optimizer_state in zip(self.algorithm.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(optimizer_state)
            _match_parameter_strides(optimizer)
        if self._average is not None:
            self._average.network.load_state_dict(state["average"])
        torch.set_rng_state(state["cpu_random"])
        if self.device.type == "cuda" and state["cuda_random"] is not None:
            torch.cuda.set_rng_state(state["cuda_random"], self.device)


def _create_model_config(spec: TrialSpec, data: PreparedData) -> ModelConfig:
    training, preprocessing = spec.training, data.image_preprocessing
    return ModelConfig(
        training.backbone,
        training.freeze,
        ALGORITHMS[spec.algorithm].head,
        (3, preprocessing.size, preprocessing.size) if preprocessing else data.loader.shape,
        data.normalization.mean,
        data.normalization.std,
        data.split.classes,
        get_searched_head(spec) == "linear",
        data.feature_normalization,
        preprocessing,
        data.table_encoder,
    )


def _match_parameter_strides(optimizer: torch.optim.Optimizer) -> None:
    """Fused Adam pairs elements by memory offset, and a state from another device may have another memory format."""
    for parameter, state in optimizer.state.items():
        for key, value in state.items():
            if isinstance(value, Tensor) and value.shape == parameter.shape and value.stride() != parameter.stride():
                state[key] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)
