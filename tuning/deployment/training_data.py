"""The parts of an export that read the sweep's dataset, if it is still available."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from dgtune.data.catalog import DATASETS, get_default_data_dir
from dgtune.data.dataset import Dataset
from dgtune.data.images import ImageFiles
from dgtune.data.splits import split_dataset
from dgtune.deployment.inference import InferenceEngine, select_rows
from dgtune.deployment.model_directory import ExportedModel
from dgtune.deployment.shift import FeatureSummary, fit_feature_summary
from dgtune.models.config import DataConfig, TrialSpec
from dgtune.models.frozen import compute_frozen_features
from dgtune.models.labeled_split import load_dataset
from dgtune.models.results import ValidationMetrics
from dgtune.models.trainer import get_default_device
from dgtune.utils.errors import InputError

# Sample sizes for the feature summary, summed over the seen domains.
_IMAGE_SAMPLE_SIZE, _VECTOR_SAMPLE_SIZE = 600, 4096
_MIN_SAMPLE_SIZE_PER_DOMAIN = 10
_MIN_VERIFIED_EXAMPLE_COUNT = 100
# Covers the rounding differences between devices.
_CROSS_ENTROPY_TOLERANCE = 2e-3


def open_training_data(data: DataConfig) -> Dataset:
    """Open the sweep's dataset and verify its fingerprint. A missing named dataset is not downloaded."""
    named_dataset = DATASETS.get(data.dataset)
    if named_dataset is None and not Path(data.dataset).is_absolute():
        raise InputError(f"The dataset {data.dataset} is from a plug-in. Pass that file with --plugin.")
    if named_dataset is not None and named_dataset.source is not None:
        directory = Path(data.data_dir or get_default_data_dir()) / named_dataset.source.directory
        if not directory.is_dir():
            raise InputError(f"{data.dataset} is not at {directory}. Pass --data-dir.")
    return load_dataset(data)


def sample_domains(dataset: Dataset, domains: Sequence[str]) -> list[np.ndarray]:
    """Return a fixed sample of row indices for each of `domains`."""
    total_size = _IMAGE_SAMPLE_SIZE if dataset.kind in ("images", "pixels") else _VECTOR_SAMPLE_SIZE
    size = max(total_size // len(domains), _MIN_SAMPLE_SIZE_PER_DOMAIN)
    generator = np.random.default_rng(0)
    return [generator.permutation(dataset.get_domain_indices(domain))[:size] for domain in domains]


def summarize_features(model: ExportedModel, spec: TrialSpec, dataset: Dataset) -> FeatureSummary | None:
    """Fit the shift check on a sample of each seen domain."""
    config, samples = model.config, sample_domains(dataset, spec.data.seen_domains)
    indices = np.concatenate(samples)
    preprocessing = config.image_preprocessing
    if config.frozen and isinstance(dataset.inputs, ImageFiles) and preprocessing:
        # The sweep has usually cached these.
        features = compute_frozen_features(
            dataset.inputs, config.backbone, spec.training.weights, preprocessing, get_default_device(), indices
        )
    else:
        features = InferenceEngine(model).compute_shift_features(select_rows(dataset.inputs, indices))
    domain_features = np.split(features, np.cumsum(list(map(len, samples)))[:-1])
    return fit_feature_summary(domain_features, is_embedding=len(config.input_shape) == 3)


def matches_recorded_loss(
    model: ExportedModel, data: DataConfig, dataset: Dataset, recorded: ValidationMetrics
) -> bool:
    """Whether `model`, which has no temperature, has the recorded cross-entropy on the first validation domains."""
    splits = split_dataset(dataset, data.seen_domains, (), data.seed, data.split_method, data.exclude_leakage).seen
    engine, verified_count = InferenceEngine(model), 0
    class_indices = {name: index for index, name in enumerate(model.config.classes)}
    for domain, metrics in recorded.domains.items():
        indices = splits[domain].validation_indices
        labels = [class_indices.get(dataset.classes[label]) for label in dataset.labels[indices]]
        result = engine.classify_domain(domain, select_rows(dataset.inputs, indices))
        if result.unreadable:
            raise InputError(f"A validation image cannot be read: {result.unreadable[0]}")
        if None in labels or metrics.cross_entropy is None:
            return False
        actual = float(cross_entropy(result.logits, torch.tensor(labels)))
        if not math.isclose(actual, metrics.cross_entropy, rel_tol=_CROSS_ENTROPY_TOLERANCE, abs_tol=1e-4):
            return False
        if (verified_count := verified_count + len(indices)) >= _MIN_VERIFIED_EXAMPLE_COUNT:
            break
    return True
