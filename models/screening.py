"""Estimating a frozen backbone's accuracy from a sample of training images, before computing all their features."""

import math
import warnings

import numpy as np
import torch

from dgtune.data.images import ImageFiles
from dgtune.data.splits import split_dataset
from dgtune.models.config import DataConfig, TrainingConfig
from dgtune.models.frozen import compute_frozen_features
from dgtune.models.labeled_split import load_dataset
from dgtune.models.prepared_data import get_image_preprocessing

_MIN_SAMPLE_SIZE = 240
_MAX_SAMPLE_SIZE = 2000
_EXAMPLES_PER_CLASS = 20
_FOLD_COUNT = 5


def estimate_probe_accuracy(
    data: DataConfig, training: TrainingConfig, device: torch.device
) -> tuple[float, int] | None:
    """The cross-validated accuracy of a logistic regression on a sample of training rows, and the sample's size.

    It reads neither validation nor test rows. None means that the sample is too small to cross-validate.
    """
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GroupKFold, cross_val_predict
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    dataset = load_dataset(data)
    assert isinstance(dataset.inputs, ImageFiles)
    splits = split_dataset(dataset, data.seen_domains, (), data.seed, data.split_method, data.exclude_leakage).seen
    class_count = len(np.unique(np.concatenate([dataset.labels[split.train_indices] for split in splits.values()])))
    sample_size = min(max(_MIN_SAMPLE_SIZE, _EXAMPLES_PER_CLASS * class_count), _MAX_SAMPLE_SIZE)
    # Splits are in random order, so each prefix is a random sample.
    indices = np.concatenate([split.train_indices[: math.ceil(sample_size / len(splits))] for split in splits.values()])
    labels = dataset.labels[indices]
    # Groups are renumbered by first occurrence, since their codes also depend on the test domains.
    _, first_rows, inverse = np.unique(indices if dataset.groups is None else dataset.groups[indices], True, True)
    if len(first_rows) < _FOLD_COUNT:
        return None
    folds = list(GroupKFold(_FOLD_COUNT).split(indices, groups=first_rows[inverse]))
    if any(len(np.unique(labels[train_rows])) < 2 for train_rows, _ in folds):
        return None
    preprocessing = get_image_preprocessing(dataset, data, training)
    features = compute_frozen_features(
        dataset.inputs, training.backbone, training.weights, preprocessing, device, indices
    )
    # The penalty grows with the width, so that it constrains every backbone equally.
    probe = make_pipeline(StandardScaler(), LogisticRegression(alpha=features.shape[1] / 10))
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        predictions = cross_val_predict(probe, features, labels, cv=folds)
    return float(np.mean(predictions == labels)), len(labels)
