"""Converts examples to tensors, for random training batches and for sequential passes."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from dgtune.data.augment import augment_images
from dgtune.utils.seeding import derive_seed

_STEPS_PER_CHUNK = 64
# A dataset up to this size is copied to the GPU once. A larger one is copied batch by batch.
_MAX_RESIDENT_BYTES = 512 * 2**20


@dataclass(frozen=True)
class Normalization:
    """A network's input is (value - mean) / std, by channel or feature, after pixels are mapped to [0, 1]."""

    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)


class BatchLoader:
    """Loads normalized batches from uint8 (count, height, width, channels) or float32 (count, width) `values`.

    Training batches are augmented if `aspect_ratios` is set.
    """

    def __init__(
        self,
        values: np.ndarray,
        normalization: Normalization,
        device: torch.device,
        aspect_ratios: np.ndarray | None = None,
    ) -> None:
        self.device = device
        self._values = torch.from_numpy(values).to(device if values.nbytes <= _MAX_RESIDENT_BYTES else "cpu")
        self._aspect_ratios = None if aspect_ratios is None else torch.from_numpy(aspect_ratios)
        self._is_normalized = normalization != Normalization()
        shape = (-1, 1, 1) if values.ndim == 4 else (-1,)
        self._mean = torch.tensor(normalization.mean, device=device).view(shape)
        self._std = torch.tensor(normalization.std, device=device).view(shape)
        self.shape = tuple(self.load_batch(torch.zeros(1, dtype=torch.int64)).shape[1:])

    def load_batch(self, indices: Tensor, training: bool = False) -> Tensor:
        """Return float32 inputs, images as channels-last (count, channels, height, width). `indices` is on the CPU."""
        inputs = self._values.index_select(0, indices.to(self._values.device, non_blocking=True))
        if inputs.device.type != self.device.type:
            inputs = inputs.pin_memory().to(self.device, non_blocking=True)
        if inputs.ndim == 4:
            inputs = inputs.permute(0, 3, 1, 2)
            if training and self._aspect_ratios is not None:
                inputs = augment_images(inputs, self._aspect_ratios[indices])
                inputs = inputs.contiguous(memory_format=torch.channels_last)
            else:
                inputs = inputs.float().div_(255)
        return inputs.sub_(self._mean).div_(self._std) if self._is_normalized else inputs

    def iterate_batches(self, indices: np.ndarray, batch_size: int | None = None) -> Iterator[Tensor]:
        """Yield the rows at `indices` in order. The default `batch_size` fits a CPU's cache or saturates a GPU."""
        if batch_size is None:
            pixel_count = 2**16 if self.device.type == "cpu" else 2**22
            batch_size = max(8, pixel_count // math.prod(self.shape[1:]))
        return map(self.load_batch, torch.from_numpy(indices).split(batch_size))


class BatchSampler:
    """Samples one batch per domain and step, with replacement. The indices depend only on `seed` and the step."""

    def __init__(
        self, domain_indices: Sequence[np.ndarray], labels: np.ndarray, batch_size: int, seed: int, balanced: bool
    ) -> None:
        self._domain_indices, self._batch_size, self._seed = domain_indices, batch_size, seed
        self._cumulative_weights = [
            _compute_balancing_weights(labels[indices]).cumsum() if balanced else None for indices in domain_indices
        ]
        self._chunk_index = -1
        self._chunk = torch.empty(0)

    def sample_indices(self, step: int) -> Tensor:
        """Return row indices of shape (domain_count, batch_size)."""
        chunk_index, offset = divmod(step, _STEPS_PER_CHUNK)
        if chunk_index != self._chunk_index:
            generator = np.random.RandomState(derive_seed("batches", self._seed, chunk_index))
            samples = []
            for indices, cumulative_weights in zip(self._domain_indices, self._cumulative_weights, strict=True):
                uniform = generator.random_sample((_STEPS_PER_CHUNK, self._batch_size))
                if cumulative_weights is None:
                    samples.append(indices[(uniform * len(indices)).astype(np.int64)])
                else:
                    samples.append(indices[cumulative_weights.searchsorted(uniform * cumulative_weights[-1])])
            self._chunk_index, self._chunk = chunk_index, torch.from_numpy(np.stack(samples, axis=1))
        return self._chunk[offset]


def _compute_balancing_weights(labels: np.ndarray) -> np.ndarray:
    return 1 / np.bincount(labels)[labels]
