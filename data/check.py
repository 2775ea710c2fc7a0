"""Finds the problems of a dataset in one pass."""

from dataclasses import dataclass, field

import numpy as np

from dgtune.data.dataset import Dataset
from dgtune.data.decode import compute_white_level
from dgtune.data.images import ImageFiles
from dgtune.data.listing import format_skipped_files
from dgtune.data.splits import split_dataset
from dgtune.data.table import Table, format_names
from dgtune.data.table_check import find_table_errors, find_table_warnings
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.names import casefold_name

# With fewer examples of a class, a fifth of them is less than one example.
_MIN_CLASS_SIZE = 5
_MAX_LISTED_ITEMS = 5


@dataclass
class Findings:
    # Each blocks a new sweep.
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For `data check`. A sweep reports the warnings of its own splits instead.
    split_warnings: list[str] = field(default_factory=list)


def check_dataset(dataset: Dataset, for_training: bool = True, max_listed_items: int = _MAX_LISTED_ITEMS) -> Findings:
    """Return all findings. `for_training=False` omits those that do not affect evaluating a trained model."""
    findings = Findings(list(dataset.errors), list(dataset.warnings) if for_training else [])
    if dataset.skipped:
        findings.warnings.append(format_skipped_files(list(dataset.skipped)))
    if isinstance(dataset.inputs, ImageFiles):
        findings.errors += map(str, dataset.inputs.inspect().unreadable)
        findings.warnings += _find_mixed_bit_depths(dataset, dataset.inputs)
    if isinstance(dataset.inputs, Table):
        findings.errors += find_table_errors(dataset, dataset.inputs, for_training)
    listings = _list_duplicates(dataset)
    if for_training:
        _check_splits(dataset, findings)
        findings.warnings += _find_ambiguous_names(dataset)
        if isinstance(dataset.inputs, Table):
            findings.warnings += find_table_warnings(dataset, dataset.inputs, max_listed_items)
        listings |= _list_rare_classes(dataset)
    findings.warnings += [
        f"{title} ({len(items):,}):{format_bullet_list(items, max_listed_items)}"
        for title, items in listings.items()
        if items
    ]
    return findings


def _check_splits(dataset: Dataset, findings: Findings) -> None:
    findings.errors += [
        f"There is one {noun}, {names[0]!r}. A sweep needs at least two."
        for noun, names in (("domain", dataset.domains), ("class", dataset.classes))
        if len(names) < 2
    ]
    try:
        split = split_dataset(dataset, dataset.domains, (), seed=0, method="stratified", exclude_leakage=True)
        findings.split_warnings += split.warnings
    except InputError as error:
        findings.errors.append(str(error))
    if dataset.groups is not None:
        findings.split_warnings += _describe_shared_groups(dataset, dataset.groups)


def _describe_shared_groups(dataset: Dataset, groups: np.ndarray) -> list[str]:
    group_domain_pairs = np.unique(groups * len(dataset.domains) + dataset.domain_codes)
    is_shared = np.bincount(group_domain_pairs // len(dataset.domains)) > 1
    if not is_shared.any():
        return []
    message = (
        f"{is_shared.sum():,} of {len(is_shared):,} groups are in several domains. Their examples are excluded from a "
        "test domain's score."
    )
    if names := [domain for domain in dataset.domains if is_shared[groups[dataset.get_domain_indices(domain)]].all()]:
        message += f" No example would remain with the test domain {format_names(names, _MAX_LISTED_ITEMS)}."
    return [message]


def _find_ambiguous_names(dataset: Dataset) -> list[str]:
    return [
        f"{name!r} is read as the name of a {noun}. If it marks a missing value, remove those examples."
        for noun, names in (("class", dataset.classes), ("domain", dataset.domains))
        for name in names
        if casefold_name(name) in ("na", "n/a")
    ]


def _find_mixed_bit_depths(dataset: Dataset, files: ImageFiles) -> list[str]:
    domain_maxima = np.zeros(len(dataset.domains), np.int64)
    np.maximum.at(domain_maxima, dataset.domain_codes, files.inspect().max_values)
    # One example domain per bit depth.
    domains_by_depth = {
        compute_white_level(maximum).bit_length(): domain
        for domain, maximum in zip(dataset.domains, domain_maxima.tolist(), strict=True)
        if maximum
    }
    if len(domains_by_depth) < 2:
        return []
    depths = ", ".join(f"{depth} bits in {domain!r}" for depth, domain in sorted(domains_by_depth.items()))
    return [
        f"The 16-bit images use different ranges by domain ({depths}). One scale applies to all domains, so some are "
        "dark or clipped. Convert them to a common range."
    ]


def _list_rare_classes(dataset: Dataset) -> dict[str, list[str]]:
    counts, absent_classes, rare_classes = dataset.count_examples(), [], []
    for domain, label in np.argwhere(counts < _MIN_CLASS_SIZE).tolist():
        description = f"{dataset.domains[domain]}: {dataset.classes[label]}"
        if counts[domain, label]:
            rare_classes.append(f"{description} ({counts[domain, label]})")
        else:
            absent_classes.append(description)
    return {
        "Classes that are absent from a domain": absent_classes,
        f"Classes with fewer than {_MIN_CLASS_SIZE} examples in a domain": rare_classes,
    }


def _list_duplicates(dataset: Dataset) -> dict[str, list[str]]:
    if (codes := dataset.duplicate_codes) is None:
        return {}
    indices = np.flatnonzero(np.bincount(codes)[codes] > 1)
    indices = indices[np.argsort(codes[indices], kind="stable")]
    across_labels, across_domains, within_domains = list[str](), list[str](), list[str]()
    for copies in sorted(np.split(indices, np.flatnonzero(np.diff(codes[indices])) + 1), key=lambda copies: copies[0]):
        description = " = ".join(_describe_example(dataset, index) for index in copies[:4].tolist())
        description += f" and {len(copies) - 4:,} more" if len(copies) > 4 else ""
        if len(labels := np.unique(dataset.labels[copies])) > 1:
            across_labels.append(f"{description} (labels {', '.join(dataset.classes[label] for label in labels[:4])})")
        (across_domains if len(np.unique(dataset.domain_codes[copies])) > 1 else within_domains).append(description)
    noun = "images" if dataset.kind in ("images", "pixels") else "rows"
    return {
        f"Identical {noun} under different labels": across_labels,
        f"Identical {noun} in several domains": across_domains,
        f"Identical {noun} within a domain": within_domains,
    }


def _describe_example(dataset: Dataset, index: int) -> str:
    if isinstance(dataset.inputs, Table):
        return f"row {dataset.inputs.row_numbers[index]}"
    return dataset.inputs.paths[index] if isinstance(dataset.inputs, ImageFiles) else f"index {index}"
