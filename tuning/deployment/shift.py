"""The shift check: a summary of the seen domains' features, and the distance of new inputs from it.

Two statistics are compared with their largest values for a seen domain that is left out of the fit:
the median squared distance of an example from the mean, and the squared distance between the means.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import safetensors.numpy

# A statistic above this multiple of its reference value is a distribution shift.
SHIFT_FACTOR = 2.0
MIN_EXAMPLE_COUNT = 20

_MIN_DOMAIN_SIZE = 10
_MAX_FOLD_COUNT = 5
_MAX_COMPONENT_COUNT = 32
# Bounds the number of components, so that they cannot span the examples.
_EXAMPLES_PER_COMPONENT = 10
# A lower bound on the reference distance between means, as a fraction of that of an example.
_MIN_MEAN_DISTANCE_FRACTION = 0.1
_MIN_VARIANCE_FRACTION = 0.01
_EPSILON = 1e-12


@dataclass(frozen=True, eq=False)
class Whitening:
    """Centers features, and shrinks their principal components to the variance of the remaining directions."""

    # Embeddings are scaled to unit length first, because a foreign image often has a short feature vector.
    is_embedding: bool
    mean: np.ndarray
    components: np.ndarray
    component_scales: np.ndarray
    std: float

    def transform(self, features: np.ndarray) -> np.ndarray:
        centered = _normalize_features(features, self.is_embedding) - self.mean
        return (centered + (centered @ self.components.T * (self.component_scales - 1)) @ self.components) / self.std


class Distances(NamedTuple):
    """Squared distances of whitened features from the origin."""

    median: float
    percentile_99: float
    # Of the features' mean, without the bias from sampling noise.
    of_mean: float


class DistanceAccumulator:
    """Computes `Distances` over batches of features, and keeps one number per example."""

    def __init__(self, whitening: Whitening) -> None:
        self._whitening, self._sum = whitening, np.zeros(len(whitening.mean))
        self._squared_norms: list[np.ndarray] = []
        self.count = 0

    def add_batch(self, features: np.ndarray) -> None:
        whitened = self._whitening.transform(features)
        self._sum += whitened.sum(axis=0)
        self._squared_norms.append(np.square(whitened).sum(axis=1))
        self.count += len(features)

    def compute_distances(self) -> Distances:
        squared_norms, pair_count = np.concatenate(self._squared_norms), self.count * (self.count - 1)
        of_mean = (self._sum @ self._sum - squared_norms.sum()) / pair_count if pair_count else 0.0
        median, percentile_99 = np.percentile(squared_norms, [50, 99]).tolist()
        return Distances(median, percentile_99, float(of_mean))


@dataclass(frozen=True, eq=False)
class FeatureSummary:
    whitening: Whitening
    reference: Distances

    def compute_shift_score(self, accumulator: DistanceAccumulator) -> float:
        """Return the larger statistic as a multiple of its threshold. The thresholds are higher for few examples."""
        distances, reference, count = accumulator.compute_distances(), self.reference, accumulator.count
        median_threshold = SHIFT_FACTOR * (reference.median + (reference.percentile_99 - reference.median) / count)
        mean_reference = max(reference.of_mean, _MIN_MEAN_DISTANCE_FRACTION * reference.median)
        mean_threshold = SHIFT_FACTOR * mean_reference + reference.percentile_99 / count
        return max(distances.median / (median_threshold + _EPSILON), distances.of_mean / (mean_threshold + _EPSILON))

    def serialize(self) -> bytes:
        arrays = vars(self.whitening) | {"reference": self.reference}
        return safetensors.numpy.save({name: np.array(value, np.float32) for name, value in arrays.items()})

    @classmethod
    def deserialize(cls, content: bytes) -> FeatureSummary:
        arrays = safetensors.numpy.load(content)
        mean, components, scales = arrays["mean"], arrays["components"], arrays["component_scales"]
        whitening = Whitening(bool(arrays["is_embedding"]), mean, components, scales, float(arrays["std"]))
        return cls(whitening, Distances(*arrays["reference"].tolist()))


def fit_feature_summary(domain_features: Sequence[np.ndarray], is_embedding: bool) -> FeatureSummary | None:
    """Summarize one (count, width) array per seen domain. Returns None for under `MIN_EXAMPLE_COUNT` examples."""
    features = np.concatenate(domain_features)
    if len(features) < MIN_EXAMPLE_COUNT:
        return None
    domains = [part for part in domain_features if len(part) >= _MIN_DOMAIN_SIZE]
    if len(domains) < 2:
        domains = [features[::2], features[1::2]]
    fold_count, held_out_distances = min(len(domains), _MAX_FOLD_COUNT), []
    for fold in range(fold_count):
        other_domains = [part for index, part in enumerate(domains) if index % fold_count != fold]
        whitening = _fit_whitening(np.concatenate(other_domains), is_embedding)
        for part in domains[fold::fold_count]:
            accumulator = DistanceAccumulator(whitening)
            accumulator.add_batch(part)
            held_out_distances.append(accumulator.compute_distances())
    reference = Distances(*np.max(held_out_distances, axis=0).tolist())
    return FeatureSummary(_fit_whitening(features, is_embedding), reference)


def _fit_whitening(features: np.ndarray, is_embedding: bool) -> Whitening:
    features = _normalize_features(features, is_embedding)
    (count, width), mean = features.shape, features.mean(axis=0)
    centered = features - mean
    total_variance = float(np.square(centered).sum()) / count
    # A table's columns are standardized already, and whitening would magnify its rare categories.
    components, variances = np.empty((0, width)), np.empty(0)
    if is_embedding:
        component_count = min(_MAX_COMPONENT_COUNT, count // _EXAMPLES_PER_COMPONENT, width - 1)
        _, singular_values, vectors = np.linalg.svd(centered, full_matrices=False)
        components, variances = vectors[:component_count], singular_values[:component_count] ** 2 / count
    residual_variance = max(total_variance - variances.sum(), _MIN_VARIANCE_FRACTION * total_variance, _EPSILON)
    variance = residual_variance / (width - len(components))
    return Whitening(is_embedding, mean, components, np.sqrt(variance / np.maximum(variances, variance)), variance**0.5)


def _normalize_features(features: np.ndarray, is_embedding: bool) -> np.ndarray:
    features = features.astype(np.float64)
    return features / (np.linalg.norm(features, axis=1, keepdims=True) + _EPSILON) if is_embedding else features
