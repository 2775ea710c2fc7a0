"""A trial's data, split and preprocessed for a network. The trials of a cell share it."""

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np
import torch

from dgtune.data.batches import BatchLoader, Normalization
from dgtune.data.dataset import Dataset
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.images import ImageFiles
from dgtune.data.table import Table
from dgtune.data.table_encoder import TableEncoder
from dgtune.data.table_fitting import fit_table_encoder
from dgtune.models.backbones import create_backbone, get_normalization, is_timm_backbone
from dgtune.models.config import DataConfig, TrainingConfig
from dgtune.models.frozen import compute_frozen_features
from dgtune.models.labeled_split import LabeledSplit, get_seen_indices, load_dataset, load_labeled_split

# A frozen backbone's feature is divided by at least this fraction of the root mean square of all features' standard
# deviations. A ReLU unit that is almost always 0 in the seen domains is otherwise magnified in a test domain.
_MIN_FROZEN_STD_FRACTION = 0.5


@dataclass(frozen=True, eq=False)
class PreparedData:
    """`loader` gives the trained network's inputs. The fields after it are the preprocessing that an export repeats."""

    split: LabeledSplit
    loader: BatchLoader
    normalization: Normalization = field(default_factory=Normalization)
    feature_normalization: Normalization | None = None
    image_preprocessing: ImagePreprocessing | None = None
    table_encoder: TableEncoder | None = None


def get_image_preprocessing(dataset: Dataset, data: DataConfig, training: TrainingConfig) -> ImagePreprocessing:
    assert isinstance(dataset.inputs, ImageFiles) and training.image_size is not None
    if not training.fit_white_level:
        return ImagePreprocessing(training.image_size, training.interpolation)
    white_level = dataset.inputs.get_white_level(get_seen_indices(dataset, data))
    return ImagePreprocessing(training.image_size, training.interpolation, white_level)


def fill_caches(data: DataConfig, training: TrainingConfig, device: torch.device) -> None:
    """Download weights, decode images and compute frozen features, so that this runs or fails once for all trials."""
    dataset = load_dataset(data)
    if isinstance(dataset.inputs, ImageFiles):
        preprocessing = get_image_preprocessing(dataset, data, training)
        if training.fine_tunes and is_timm_backbone(training.backbone):
            create_backbone(training.backbone, (3, preprocessing.size, preprocessing.size), training.weights)
        _load_image_arrays(dataset.inputs, preprocessing, training, device)
        if training.linear_probe:
            _load_image_arrays(dataset.inputs, preprocessing, training.get_frozen_config(), device)


@lru_cache(maxsize=2)
def load_prepared_data(data: DataConfig, training: TrainingConfig, device: torch.device) -> PreparedData:
    """Every statistic of the preprocessing comes from the seen domains."""
    dataset, split = load_dataset(data), load_labeled_split(data)
    inputs = dataset.inputs
    if isinstance(inputs, Table):
        encoder = fit_table_encoder(inputs, split.get_train_indices())
        loader = BatchLoader(encoder.transform(inputs), Normalization(), device)
        return PreparedData(split, loader, table_encoder=encoder)
    if isinstance(inputs, np.ndarray):
        normalization = (
            _fit_standardization(inputs[split.get_train_indices()], training.min_relative_std)
            if dataset.kind == "features"
            else get_normalization(training.backbone)
        )
        return PreparedData(split, BatchLoader(inputs, normalization, device), normalization)
    preprocessing = get_image_preprocessing(dataset, data, training)
    values, aspect_ratios = _load_image_arrays(inputs, preprocessing, training, device)
    normalization, feature_normalization = get_normalization(training.backbone), None
    if training.freeze and training.min_relative_std > 0:
        feature_normalization = _fit_frozen_standardization(values[split.get_train_indices()])
    loader_normalization = (feature_normalization or Normalization()) if training.freeze else normalization
    loader = BatchLoader(values, loader_normalization, device, aspect_ratios)
    return PreparedData(split, loader, normalization, feature_normalization, preprocessing)


def _load_image_arrays(
    files: ImageFiles, preprocessing: ImagePreprocessing, training: TrainingConfig, device: torch.device
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the pixels or frozen features of `files`, and the aspect ratios if augmentation needs them."""
    if not training.require_complete_images:
        files = ImageFiles(files.paths, allow_incomplete=True)
    if training.freeze:
        return compute_frozen_features(files, training.backbone, training.weights, preprocessing, device), None
    return files.get_pixels(preprocessing), files.get_aspect_ratios() if training.augment else None


def _fit_standardization(features: np.ndarray, min_relative_std: float) -> Normalization:
    mean, std = features.mean(axis=0, dtype=np.float64), features.std(axis=0, dtype=np.float64)
    # The offset covers a column that is 0 up to float64 rounding.
    is_constant = std <= min_relative_std * (np.abs(mean) + 1e-9)
    constant_scale = np.maximum(1.0, np.abs(mean)) if min_relative_std else 1.0
    return Normalization(tuple(mean.tolist()), tuple(np.where(is_constant, constant_scale, std).tolist()))


def _fit_frozen_standardization(features: np.ndarray) -> Normalization:
    mean, variance = features.mean(axis=0, dtype=np.float64), features.var(axis=0, dtype=np.float64)
    min_std = _MIN_FROZEN_STD_FRACTION * np.sqrt(variance.mean()) or 1.0
    return Normalization(tuple(mean.tolist()), tuple(np.maximum(np.sqrt(variance), min_std).tolist()))
