"""The running average of a trial's weights (Arpit et al., 2022), and batch norm statistics for averaged weights."""

import copy
import math

import torch

from dgtune.data.batches import BatchSampler
from dgtune.models.network import Network, find_batch_norms
from dgtune.models.prepared_data import PreparedData

# The average omits this fraction of the steps, 100 of 5,000, in which the weights are far from convergence.
_WARM_UP_FRACTION = 0.02
_BATCH_NORM_BATCH_SIZE = 64
_BATCH_NORM_BATCH_COUNT = 8


class WeightAverage:
    """Averages the parameters of `source` into `network`. Buffers keep their initial values.

    The weight of step t grows like t ** `exponent` (Shamir and Zhang, 2013), so 0 gives the uniform mean.
    """

    def __init__(self, source: Network, steps: int, penalty_start: int, exponent: int = 0) -> None:
        # The copy never trains, so it does not need the source's CUDA graphs.
        memo = {id(source.featurizer.cuda_graph_runner): None}
        self.network = copy.deepcopy(source, memo).requires_grad_(False)
        self._averages, self._sources = tuple(self.network.parameters()), tuple(source.parameters())
        self._warm_up_steps = int(steps * _WARM_UP_FRACTION)
        self._penalty_start, self._exponent = penalty_start, exponent

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Add the source's weights after `step` updates."""
        # Weights from before the penalty starts minimize another loss, so the average restarts after it.
        start = self._warm_up_steps + (self._penalty_start if step > self._penalty_start else 0)
        torch._foreach_lerp_(
            self._averages, self._sources, (1 + self._exponent) / (max(1, step - start) + self._exponent)
        )


@torch.no_grad()
def recompute_batch_norm_statistics(network: Network, data: PreparedData) -> None:
    """Estimate the running statistics from fixed training batches, unless batch norm is frozen.

    The statistics of averaged weights are not the average of their statistics (Izmailov et al., 2018).
    """
    layers = [] if network.featurizer.freeze_batch_norm else find_batch_norms(network)
    if not layers:
        return
    domain_indices = [split.train_indices for split in data.split.seen.values()]
    batch_size = math.ceil(_BATCH_NORM_BATCH_SIZE / len(domain_indices))
    sampler = BatchSampler(domain_indices, data.split.labels, batch_size, seed=0, balanced=False)
    momentums = [layer.momentum for layer in layers]
    network.eval()
    for layer in layers:
        layer.train().reset_running_stats()
        # None selects the cumulative mean.
        layer.momentum = None
    for index in range(_BATCH_NORM_BATCH_COUNT):
        network.featurizer.backbone(data.loader.load_batch(sampler.sample_indices(index).flatten()))
    for layer, momentum in zip(layers, momentums, strict=True):
        layer.momentum = momentum
    network.train()
