"""Averages the weights of trials that share their initialization (Ramé et al., 2022)."""

import math
from collections.abc import Iterable
from dataclasses import replace

import torch
from torch import Tensor

from dgtune.models.averaging import recompute_batch_norm_statistics
from dgtune.models.config import TrialSpec
from dgtune.models.evaluation import evaluate_network
from dgtune.models.network import Network
from dgtune.models.results import Evaluation
from dgtune.models.serialization import load_weights
from dgtune.models.trainer import Trainer


def evaluate_soup(spec: TrialSpec, ingredients: Iterable[bytes], device: torch.device) -> tuple[Evaluation, bytes]:
    """Return the evaluation and serialized weights of the best uniform soup, by validation cross-entropy.

    `ingredients` are at least two serialized networks, best first. The candidates average the first 2, 3, ... of them.
    They are read one at a time into a running mean, so memory does not grow with their number.
    """
    trainer = Trainer(replace(spec, training=replace(spec.training, average=False)), device, load_pretrained=False)
    network, best, min_loss = trainer.networks["plain"], None, math.inf
    for count, content in enumerate(ingredients, start=1):
        _add_ingredient(network, load_weights(content)[0], count)
        if count == 1:
            continue
        recompute_batch_norm_statistics(network, trainer.data)
        evaluation = evaluate_network(network, trainer.data, spec.training, spec.training.steps, "soup")
        loss = evaluation.validation.cross_entropy if evaluation.validation.is_finite else None
        if best is None or (loss is not None and loss < min_loss):
            best, min_loss = (evaluation, trainer.serialize_weights("plain")), math.inf if loss is None else loss
    if best is None:
        raise ValueError("A soup needs at least 2 ingredients.")
    return best


@torch.no_grad()
def _add_ingredient(network: Network, state: dict[str, Tensor], count: int) -> None:
    """Make `network` the mean of `count` ingredients. Integer buffers keep the first ingredient's values."""
    if count == 1:
        network.load_state_dict(state)
        return
    # Unlike `state_dict`, these list a tied weight only once.
    for name, tensor in (*network.named_parameters(), *network.named_buffers()):
        if name in state and tensor.is_floating_point():
            tensor.lerp_(state[name].to(tensor.device), 1 / count)
