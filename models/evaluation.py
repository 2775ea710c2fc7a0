"""Evaluates a network with one forward pass over the validation and test rows, and none over the training rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from dgtune.models.config import TrainingConfig
from dgtune.models.discrepancies import DISCREPANCIES, compute_pooled_mmd, compute_scaled_mmd, mmd, normalize_scale
from dgtune.models.network import Network, exact_float32
from dgtune.models.prepared_data import PreparedData
from dgtune.models.results import Evaluation, Variant
from dgtune.models.scoring import get_validation_indices, score_model

MAX_DISCREPANCY_EXAMPLES_PER_DOMAIN = 400
# `TrainingConfig.max_discrepancy_examples` does not reduce a domain's sample below this size.
_MIN_DISCREPANCY_EXAMPLES_PER_DOMAIN = 8
_MLP_BATCH_SIZE = 512


@torch.no_grad()
def evaluate_network(
    network: Network, data: PreparedData, training: TrainingConfig, step: int, variant: Variant = "plain"
) -> Evaluation:
    """Evaluate `network`, and leave it in training mode."""
    batch_size = _MLP_BATCH_SIZE if training.backbone == "mlp" or training.freeze else None

    def extract_features(module: nn.Module, indices: np.ndarray) -> Tensor:
        return torch.cat([module(batch) for batch in data.loader.iterate_batches(indices, batch_size)])

    def classify_domain(features: Tensor) -> Tensor:
        # One call per domain, because MTL computes its domain embedding from the batch.
        return network.classifier(features).cpu()

    network.eval()
    # Selection uses these values, so they bypass the featurizer's autocast and hold for the exported model too.
    with exact_float32():
        backbone = network.featurizer.backbone
        features = [extract_features(backbone, indices) for indices in get_validation_indices(data.split)]
    evaluation = score_model(
        data.split,
        list(map(classify_domain, features)),
        lambda indices: classify_domain(extract_features(network.featurizer, indices)),
        features,
    )
    network.train()
    evaluation.validation.step, evaluation.validation.variant = step, variant
    if len(data.split.seen) > 1:
        weights = list(data.split.validation_weights.values())
        evaluation.validation.mmd = compute_validation_discrepancy(features, weights, training)
    return evaluation


def compute_validation_discrepancy(
    features: Sequence[Tensor], weights: Sequence[float], training: TrainingConfig
) -> float:
    """Compute the discrepancy on a sample of each domain's validation features. It is 0 without a pair of domains."""
    # A small domain needs two rows for an estimate of its within-domain kernel mean.
    domains = [(part, weight) for part, weight in zip(features, weights, strict=True) if weight == 1 or len(part) > 1]
    if len(domains) < 2:
        return 0.0
    sample_size, total_limit = MAX_DISCREPANCY_EXAMPLES_PER_DOMAIN, training.max_discrepancy_examples
    if total_limit is not None:
        sample_size = min(sample_size, max(_MIN_DISCREPANCY_EXAMPLES_PER_DOMAIN, total_limit // len(domains)))
    full_size_domains = [part for part, weight in domains if weight == 1]
    function = DISCREPANCIES[training.discrepancy]
    if function not in (mmd, compute_scaled_mmd) or (total_limit is None and len(full_size_domains) == len(domains)):
        # A registered function takes no weights, so small domains are left out if two others remain.
        parts = full_size_domains if len(full_size_domains) > 1 else [part for part, _ in domains]
        # Splits are in random order, so a prefix is a random sample that every trial of a cell shares.
        return float(function([part[:sample_size].double() for part in parts]))
    # The kernel's diagonal inflates the estimate of a small domain, so that domain takes the largest one's count.
    max_count = max(len(part) for part, _ in domains)
    reference_counts = [
        min(len(part) if weight == 1 else max_count, MAX_DISCREPANCY_EXAMPLES_PER_DOMAIN) for part, weight in domains
    ]
    samples = [part[:sample_size].double() for part, _ in domains]
    if function is compute_scaled_mmd:
        samples = normalize_scale(samples)
    return float(compute_pooled_mmd(samples, [weight for _, weight in domains], reference_counts))
