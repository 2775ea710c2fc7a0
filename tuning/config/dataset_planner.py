"""Planning one dataset: its checks, test domains, splits and cells."""

import math
from collections.abc import Iterable
from dataclasses import replace
from itertools import product

import numpy as np

from dgtune.config.backbone_planner import DEFAULT_STEP_COUNT, check_schedule, get_schedule, plan_backbones
from dgtune.config.defaults import DEFAULT_TRIAL_COUNT
from dgtune.config.settings import Settings
from dgtune.data.catalog import DATASETS, get_dataset_name
from dgtune.data.check import check_dataset
from dgtune.data.dataset import Dataset, find_domain
from dgtune.data.splits import assign_folds, split_dataset
from dgtune.search.spaces import get_narrowed_dimensions
from dgtune.store.keys import Cell
from dgtune.store.manifest import Budget, DatasetEntry
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.grouping import deduplicate
from dgtune.utils.names import casefold_name

# A head's default length: one step per this many examples in the seen domains, rounded up to a multiple of 100.
_EXAMPLES_PER_STEP = 8
_MIN_STEP_COUNT = 300
# On a small validation set, an earlier checkpoint that has barely trained can have the best loss by chance.
_MIN_EVAL_EVERY = 75
_MAX_SPLIT_WARNING_COUNT = 8


def plan_dataset(
    settings: Settings, location: str, dataset: Dataset, algorithms: list[str], stored: DatasetEntry | None
) -> tuple[DatasetEntry, list[Budget]]:
    """`stored` is the sweep's entry for this dataset, if that has trials."""
    name, is_benchmark = get_dataset_name(location), location in DATASETS.built_in
    backbones = plan_backbones(settings, name, dataset, algorithms, stored)
    folds = _create_folds(settings.folds, name, dataset)
    test_domains = _resolve_test_domains(settings, location, dataset, list(folds))
    warnings = _check_data(location, dataset, stored)
    entry = DatasetEntry(
        location,
        settings.data_dir,
        dataset.domains,
        dataset.fingerprint,
        backbones,
        settings.get_columns(),
        split_method="random" if is_benchmark or settings.protocol == "paper" else "stratified",
        exclude_leakage=not is_benchmark,
        folds=folds,
        has_feature_vectors=dataset.kind in ("features", "table"),
    )
    if stored is not None:
        entry = replace(entry, split_method=stored.split_method, exclude_leakage=stored.exclude_leakage)
    seeds, counts = deduplicate(settings.seed), dataset.count_examples()
    schedules, split_warnings = {}, []
    for test_domain in test_domains:
        seen_counts = counts[~np.isin(dataset.domains, entry.get_test_domains(test_domain))]
        _check_seen_domains(name, test_domain, seen_counts, len(dataset.domains))
        schedules[test_domain] = _scale_schedule(int(seen_counts.sum()), settings.eval_every)
    for backbone_entry, schedule in product(backbones.values(), schedules.values()):
        training = backbone_entry.training
        check_schedule(*schedule if backbone_entry.scale_steps else (training.steps, training.eval_every))
    for seed, test_domain in product(seeds, test_domains):
        data = entry.get_data_config(test_domain, seed)
        split = split_dataset(
            dataset, data.seen_domains, data.test_domains, seed, data.split_method, data.exclude_leakage
        )
        split_warnings += split.warnings
    should_narrow = settings.prune is not False
    budgets = [
        Budget(
            Cell(name, algorithm, test_domain, seed, backbone),
            settings.trials or DEFAULT_TRIAL_COUNT,
            settings.leave_one_out,
            schedules[test_domain] if backbones[backbone].scale_steps else None,
            narrowed_space=get_narrowed_dimensions(backbones[backbone].search_spaces[algorithm])
            if should_narrow
            else {},
        )
        for seed, test_domain, backbone, algorithm in product(seeds, test_domains, backbones, algorithms)
    ]
    return replace(entry, warnings=(*warnings, *_limit_warnings(deduplicate(split_warnings)))), budgets


def _check_data(location: str, dataset: Dataset, stored: DatasetEntry | None) -> list[str]:
    """Raise on blocking problems and return the warnings. Data that already has trials is never refused."""
    if stored is not None and stored.fingerprint != dataset.fingerprint:
        raise InputError(
            f"The sweep cannot resume: the data of {get_dataset_name(location)} has changed since it began, or the "
            "choice of its columns has. Restore them, or use another --out."
        )
    findings = check_dataset(dataset)
    if findings.errors and stored is None:
        raise InputError(f"{get_dataset_name(location)} cannot be used as it is:{format_bullet_list(findings.errors)}")
    return findings.errors[:_MAX_SPLIT_WARNING_COUNT] + findings.warnings


def _create_folds(fold_count: int | None, name: str, dataset: Dataset) -> dict[str, tuple[str, ...]]:
    if fold_count is None:
        return {}
    if fold_count > len(dataset.domains):
        raise InputError(f"folds is {fold_count}, but {name} has only {len(dataset.domains)} domains.")
    return {
        f"fold {index} of {fold_count}": fold for index, fold in enumerate(assign_folds(dataset, fold_count), start=1)
    }


def _resolve_test_domains(settings: Settings, location: str, dataset: Dataset, folds: list[str]) -> list[str | None]:
    known = DATASETS.get(location)
    requested = settings.test_domain or [known.default_test_domain if known and not folds else "all"]
    if folds and "all" not in map(casefold_name, requested):
        raise InputError("--folds divides the domains of --test-domain all. Add that flag, or remove --folds.")
    keywords: dict[str, Iterable[str | None]] = {"all": folds or dataset.domains, "none": [None]}
    test_domains: list[str | None] = []
    for value in requested:
        key = casefold_name(value)
        if key in keywords and key in map(casefold_name, dataset.domains):
            name = get_dataset_name(location)
            raise InputError(
                f"{name} has a domain named {value!r}, which is also a keyword. Rename it, or use indices."
            )
        test_domains += keywords.get(key) or [find_domain(value, dataset.domains)]
    return deduplicate(test_domains)


def _check_seen_domains(name: str, test_domain: str | None, seen_counts: np.ndarray, domain_count: int) -> None:
    """`seen_counts` has the number of examples by seen domain and class."""
    subject = name if test_domain is None else f"{name} without {test_domain!r}"
    if len(seen_counts) < 2:
        advice = " Use --test-domain none to train on both." if domain_count == 2 else ""
        raise InputError(f"{subject} has fewer than two seen domains, and MMD compares at least two.{advice}")
    if np.count_nonzero(seen_counts.sum(axis=0)) < 2:
        raise InputError(f"The seen domains of {subject} have a single class, so there is nothing to learn.")


def _scale_schedule(seen_example_count: int, eval_every: int | None) -> tuple[int, int]:
    step_count = 100 * math.ceil(seen_example_count / _EXAMPLES_PER_STEP / 100)
    step_count = min(max(step_count, _MIN_STEP_COUNT), DEFAULT_STEP_COUNT)
    return get_schedule(step_count, eval_every or max(_MIN_EVAL_EVERY, get_schedule(step_count, None)[1]))


def _limit_warnings(warnings: list[str]) -> list[str]:
    if (omitted_count := len(warnings) - _MAX_SPLIT_WARNING_COUNT) <= 0:
        return warnings
    return [*warnings[:_MAX_SPLIT_WARNING_COUNT], f"Other test domains and seeds have {omitted_count:,} such warnings."]
