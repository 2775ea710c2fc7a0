"""The 80/20 split of every domain, and folds of domains."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal

import numpy as np

from dgtune.data.dataset import Dataset
from dgtune.data.holdout import HOLDOUT_FRACTION, select_random_holdout, select_stratified_holdout
from dgtune.data.leakage import LeakageIndex
from dgtune.data.table import format_names
from dgtune.utils.errors import InputError
from dgtune.utils.seeding import derive_seed
from dgtune.utils.text import format_count

__all__ = ["HOLDOUT_FRACTION", "DatasetSplit", "Split", "SplitMethod", "assign_folds", "split_dataset"]

SplitMethod = Literal["random", "stratified"]

# A domain with fewer examples has no validation rows, unless all seen domains are small.
MIN_EXAMPLES_FOR_VALIDATION = 10
# A domain with fewer validation rows has a proportionally lower weight in validation means.
FULL_WEIGHT_VALIDATION_COUNT = 20

_MAX_LISTED_NAMES = 8


@dataclass(frozen=True)
class Split:
    """Row indices of one domain, each part in random order. Calls share the arrays, so do not modify them."""

    train_indices: np.ndarray
    validation_indices: np.ndarray


@dataclass(frozen=True)
class DatasetSplit:
    seen: dict[str, Split]
    # A test domain is scored on `train_indices`. Only the oracle rule reads its `validation_indices`.
    test: dict[str, Split]
    # By test domain: the rows that are in neither part because their group or a copy is in a seen domain.
    excluded_counts: dict[str, int]
    # By seen domain: 1.0 normally, less for a small domain, and 0.0 without validation rows.
    validation_weights: dict[str, float]
    warnings: list[str]


def split_dataset(
    dataset: Dataset,
    seen_domains: Sequence[str],
    test_domains: Sequence[str],
    seed: int,
    method: SplitMethod,
    exclude_leakage: bool,
) -> DatasetSplit:
    """Split each domain. A group is on one side in all seen domains, whose splits depend on no test domain.

    With `exclude_leakage`, duplicates are one group, and a test row whose group is in a seen domain is excluded.
    """
    splitter = _get_splitter(dataset, seed, method, exclude_leakage)
    seen = splitter.split_seen_domains(seen_domains)
    test, excluded_counts = {}, {}
    for domain in test_domains:
        test[domain], excluded_counts[domain] = splitter.split_test_domain(domain, seen_domains)
    weights = dict.fromkeys(seen, 1.0) if method == "random" else _compute_validation_weights(seen)
    warnings = _describe_small_domains(weights) + _check_class_coverage(dataset, seen, method)
    warnings += [
        f"Test domain {domain!r}: {count:,} of {len(dataset.get_domain_indices(domain)):,} examples are excluded from "
        "its score, because their group or an identical example is in a seen domain."
        for domain, count in excluded_counts.items()
        if count
    ]
    return DatasetSplit(seen, test, excluded_counts, weights, warnings)


def assign_folds(dataset: Dataset, fold_count: int) -> list[tuple[str, ...]]:
    """Partition the domains round-robin, in the order of their names. No row affects the result."""
    if not 2 <= fold_count <= len(dataset.domains):
        raise InputError(f"--folds is {fold_count}, but must be from 2 to the {len(dataset.domains)} domains.")
    return [dataset.domains[index::fold_count] for index in range(fold_count)]


class _Splitter:
    """Caches what the splits for different test domains have in common."""

    def __init__(self, dataset: Dataset, seed: int, method: SplitMethod, exclude_leakage: bool) -> None:
        self._dataset, self._seed, self._method, self._exclude_leakage = dataset, seed, method, exclude_leakage
        self._leakage = LeakageIndex(dataset, link_duplicates=exclude_leakage)
        self._shuffled_indices = {
            domain: np.random.RandomState(derive_seed("split", seed, domain)).permutation(
                dataset.get_domain_indices(domain)
            )
            for domain in dataset.domains
        }
        self._independent_splits: dict[tuple[str, int], Split] = {}

    def split_seen_domains(self, domains: Sequence[str]) -> dict[str, Split]:
        indices = {domain: self._shuffled_indices[domain] for domain in domains}
        if self._method == "random":
            return self._split_randomly(indices)
        has_large_domain = max(map(len, indices.values())) >= 2 * MIN_EXAMPLES_FOR_VALIDATION
        min_count = MIN_EXAMPLES_FOR_VALIDATION if has_large_domain else 2
        linked_domains = self._leakage.find_linked_domains(domains, domains)
        splits = self._split_stratified({domain: indices[domain] for domain in linked_domains}, min_count)
        for domain in indices.keys() - splits.keys():
            if (domain, min_count) not in self._independent_splits:
                split = self._split_stratified({domain: indices[domain]}, min_count)[domain]
                self._independent_splits[domain, min_count] = split
            splits[domain] = self._independent_splits[domain, min_count]
        if not any(len(split.validation_indices) for split in splits.values()):
            raise InputError(
                f"None of the seen domains {format_names(domains, _MAX_LISTED_NAMES)} has enough examples or groups "
                "to give one to training and one to validation."
            )
        return {domain: splits[domain] for domain in domains}

    def split_test_domain(self, domain: str, seen_domains: Sequence[str]) -> tuple[Split, int]:
        indices = all_indices = self._shuffled_indices[domain]
        if self._exclude_leakage:
            indices = indices[~self._leakage.find_leaked_rows(domain, indices, seen_domains)]
            if not len(indices):
                raise InputError(
                    f"Every group of test domain {domain!r} is also in a seen domain, or has an identical example in "
                    "one, so no example is left to score. If each domain numbers its own groups, prefix them with "
                    "the domain's name. Otherwise choose another --test-domain."
                )
        if self._method == "random":
            splits = self._split_randomly({domain: indices})
        else:
            splits = self._split_stratified({domain: indices}, MIN_EXAMPLES_FOR_VALIDATION)
        return splits[domain], len(all_indices) - len(indices)

    def _split_randomly(self, indices: dict[str, np.ndarray]) -> dict[str, Split]:
        if not indices:
            return {}
        groups = self._leakage.get_groups(np.concatenate(list(indices.values())))
        is_held_out = select_random_holdout([len(part) for part in indices.values()], groups, self._seed)
        splits = _create_splits(indices, is_held_out)
        if names := [
            name for name, split in splits.items() if not (len(split.train_indices) and len(split.validation_indices))
        ]:
            raise InputError(
                f"Domain {format_names(names, _MAX_LISTED_NAMES)} has too few "
                f"{'examples' if groups is None else 'groups'} to give one to training and one to validation."
            )
        return splits

    def _split_stratified(self, indices: dict[str, np.ndarray], min_count: int) -> dict[str, Split]:
        if not indices:
            return {}
        rows, sizes = np.concatenate(list(indices.values())), [len(part) for part in indices.values()]
        is_held_out = select_stratified_holdout(
            sizes, self._dataset.labels[rows], self._leakage.get_groups(rows), min_count
        )
        return _create_splits(indices, is_held_out)


_get_splitter = lru_cache(maxsize=4)(_Splitter)


def _create_splits(indices: dict[str, np.ndarray], is_held_out: np.ndarray) -> dict[str, Split]:
    splits, start = {}, 0
    for domain, rows in indices.items():
        mask = is_held_out[start : start + len(rows)]
        splits[domain] = Split(rows[~mask], rows[mask])
        start += len(rows)
    return splits


def _compute_validation_weights(seen: dict[str, Split]) -> dict[str, float]:
    counts = {domain: len(split.validation_indices) for domain, split in seen.items()}
    full_count = min(FULL_WEIGHT_VALIDATION_COUNT, max(counts.values(), default=0))
    return {domain: min(1.0, count / full_count) for domain, count in counts.items()}


def _describe_small_domains(weights: dict[str, float]) -> list[str]:
    warnings = []
    if names := [domain for domain, weight in weights.items() if weight == 0]:
        warnings.append(
            f"{format_count(len(names), 'seen domain')} with too few examples or groups for validation, used for "
            f"training only: {format_names(names, _MAX_LISTED_NAMES)}."
        )
    if names := [domain for domain, weight in weights.items() if 0 < weight < 0.5]:
        warnings.append(
            f"{format_count(len(names), 'seen domain')} with few validation examples, given less than half weight in "
            f"validation metrics: {format_names(names, _MAX_LISTED_NAMES)}."
        )
    return warnings


def _check_class_coverage(dataset: Dataset, seen: dict[str, Split], method: SplitMethod) -> list[str]:
    """Return warnings that name the classes absent from either side, or raise if training has only one class."""
    if not seen:
        return []
    counts = dataset.count_examples()[[dataset.domain_positions[domain] for domain in seen]]
    parts = [split.validation_indices for split in seen.values()]
    cells = np.repeat(np.arange(len(seen)), list(map(len, parts))) * counts.shape[1]
    cells += dataset.labels[np.concatenate(parts)]
    validation_counts = np.bincount(cells, minlength=counts.size).reshape(counts.shape)
    warnings, domains = [], list(seen)
    uncovered = np.argwhere((counts > 0) & (validation_counts == 0) & validation_counts.any(axis=1, keepdims=True))
    if len(uncovered):
        pairs = [f"{dataset.classes[label]!r} in {domains[index]!r}" for index, label in uncovered[:_MAX_LISTED_NAMES]]
        remainder = f" and {len(uncovered) - len(pairs):,} more" if len(uncovered) > len(pairs) else ""
        warnings.append(f"Validation has no example of class {', '.join(pairs)}{remainder}.")
    is_trained = (counts - validation_counts).any(axis=0)
    if names := [dataset.classes[label] for label in np.flatnonzero(counts.any(axis=0) & ~is_trained)]:
        message = f"Training has no example of class {format_names(names, _MAX_LISTED_NAMES)}."
        if method == "stratified" and is_trained.sum() < 2:
            raise InputError(f"{message} A class needs two groups in a seen domain: one to train and one to validate.")
        warnings.append(message)
    return warnings
