"""A trial's labels and row indices. Loading them computes no features."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np

from dgtune.data.catalog import reopen_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import Dataset
from dgtune.data.leakage import LeakageIndex
from dgtune.data.splits import Split, split_dataset
from dgtune.models.config import DataConfig
from dgtune.utils.errors import InputError


@dataclass(frozen=True, eq=False)
class LabeledSplit:
    # Only the classes of the seen domains, so that a test domain cannot change the model's shape.
    classes: tuple[str, ...]
    # An index into `classes` per row. A class that only test domains have is negative, so no prediction equals it.
    labels: np.ndarray
    seen: dict[str, Split]
    test: dict[str, Split]
    # The seen domains that have validation rows, with their weights in validation means.
    validation_weights: dict[str, float]
    # The number of test rows that are in no split because of leakage.
    excluded_count: int = 0
    # By domain: the design effect of a seen domain's validation rows, or of a test domain's scored rows.
    design_effects: dict[str, float] = field(default_factory=dict)

    def get_train_indices(self) -> np.ndarray:
        return np.concatenate([split.train_indices for split in self.seen.values()])

    @cached_property
    def prior_logits(self) -> np.ndarray:
        """The logarithms of the training rows' class frequencies, with add-one smoothing."""
        counts = np.bincount(self.labels[self.get_train_indices()], minlength=len(self.classes)) + 1
        return np.log(counts / counts.sum())


def load_dataset(data: DataConfig) -> Dataset:
    return _load_dataset(data.dataset, data.data_dir, data.columns, data.fingerprint)


@lru_cache(maxsize=2)
def _load_dataset(location: str, data_dir: str | None, columns: ColumnSelection, fingerprint: str | None) -> Dataset:
    dataset = reopen_dataset(location, data_dir, columns, fingerprint)
    if fingerprint is not None and dataset.fingerprint != fingerprint:
        raise InputError(
            f"The data of {location} differs from what the sweep began with. Restore it, or use another --out."
        )
    return dataset


def get_seen_indices(dataset: Dataset, data: DataConfig) -> np.ndarray:
    return np.concatenate([dataset.get_domain_indices(domain) for domain in data.seen_domains])


def load_labeled_split(data: DataConfig) -> LabeledSplit:
    dataset = load_dataset(data)
    split = split_dataset(
        dataset, data.seen_domains, data.test_domains, data.seed, data.split_method, data.exclude_leakage
    )
    seen_labels = np.unique(dataset.labels[get_seen_indices(dataset, data)])
    label_map = -1 - np.arange(len(dataset.classes))
    label_map[seen_labels] = np.arange(len(seen_labels))
    leakage = LeakageIndex(dataset, link_duplicates=data.exclude_leakage)
    scored_indices = {domain: rows.validation_indices for domain, rows in split.seen.items()}
    scored_indices |= {domain: rows.train_indices for domain, rows in split.test.items()}
    return LabeledSplit(
        tuple(dataset.classes[label] for label in seen_labels),
        label_map[dataset.labels],
        split.seen,
        split.test,
        {domain: weight for domain, weight in split.validation_weights.items() if weight > 0},
        sum(split.excluded_counts.values()),
        {domain: leakage.compute_design_effect(indices) for domain, indices in scored_indices.items()},
    )
