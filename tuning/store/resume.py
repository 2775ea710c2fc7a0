"""Merging a run's plan into the stored sweep, and refusing changes that would mix incomparable trials."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from dgtune.store.manifest import BackboneEntry, DatasetEntry, Manifest, SearchConfig
from dgtune.store.storage import Storage
from dgtune.store.sweep import Sweep
from dgtune.utils.errors import InputError, format_bullet_list


def get_binding_manifest(sweep: Sweep | None) -> Manifest | None:
    """The part of the stored manifest that a new run must agree with: the datasets and backbones that have results.

    The other entries, such as those of a command that had a mistake, are replaced by a plan that names them.
    """
    if sweep is None:
        return None
    cells = sweep.get_started_cells()
    if not cells:
        return None
    started = {(cell.dataset, cell.backbone, cell.algorithm) for cell in cells}
    datasets = {}
    for name, dataset in sweep.manifest.datasets.items():
        backbones = {}
        for backbone, entry in dataset.backbones.items():
            if spaces := {key: space for key, space in entry.search_spaces.items() if (name, backbone, key) in started}:
                backbones[backbone] = replace(entry, search_spaces=spaces)
        if backbones:
            datasets[name] = replace(dataset, backbones=backbones)
    unstarted = {f"algorithm {cell.algorithm}" for cell in sweep.cells} - {f"algorithm {key[2]}" for key in started}
    plugin_modules = {key: module for key, module in sweep.manifest.plugin_modules.items() if key not in unstarted}
    return replace(sweep.manifest, datasets=datasets, plugin_modules=plugin_modules)


def merge_plan(storage: Storage, stored: Sweep | None, planned: Manifest) -> Sweep:
    """The stored sweep with the planned cells added. Nothing is written."""
    if stored is None:
        if any(map(storage.list_files, ("trials", "weights", "baselines"))) or storage.read("report.html") is not None:
            raise InputError(
                f"{storage} is not a sweep, but has files that a sweep would overwrite. Use another --out."
            )
        return Sweep(storage, planned)
    manifest = replace(planned, id=stored.manifest.id, name=stored.manifest.name, created=stored.manifest.created)
    if (binding := get_binding_manifest(stored)) is None:
        return Sweep(storage, manifest)
    if conflicts := list(dict.fromkeys(_find_conflicts(binding, planned))):
        raise InputError(
            f"{storage} has trials that these settings would not match:{format_bullet_list(conflicts)}\n"
            "Use the earlier settings, or another --out."
        )
    budgets, started_cells = dict(stored.manifest.budgets_by_cell), stored.get_started_cells()
    for budget in planned.budgets:
        cell = budget.cell
        if (previous := budgets.get(cell)) is not None:
            trial_count = max(budget.trial_count, previous.trial_count)
            leave_one_out = budget.leave_one_out or previous.leave_one_out
            has_results = cell.dataset in binding.datasets and cell.backbone in binding.datasets[cell.dataset].backbones
            budget = replace(
                previous if has_results else budget,
                trial_count=trial_count,
                leave_one_out=leave_one_out,
                narrowed_space=(previous if cell in started_cells else budget).narrowed_space,
            )
        budgets[cell] = budget
    datasets = dict(stored.manifest.datasets)
    for name, entry in planned.datasets.items():
        datasets[name] = _merge_dataset(datasets[name], entry) if name in datasets else entry
    manifest = replace(
        manifest,
        datasets=datasets,
        budgets=list(budgets.values()),
        plugin_modules=stored.manifest.plugin_modules | planned.plugin_modules,
    )
    baselines = [baseline for baseline in stored.baselines if baseline.dataset in binding.datasets]
    return Sweep(storage, manifest, stored.get_all_records(), baselines)


def _merge_dataset(stored: DatasetEntry, planned: DatasetEntry) -> DatasetEntry:
    backbones = dict(stored.backbones)
    for name, entry in planned.backbones.items():
        previous = backbones.get(name, entry)
        spaces = previous.search_spaces | entry.search_spaces
        backbones[name] = replace(entry, directory=previous.directory, search_spaces=spaces)
    warnings = tuple(dict.fromkeys(stored.warnings + planned.warnings))
    return replace(planned, backbones=backbones, folds=stored.folds | planned.folds, warnings=warnings)


def _find_conflicts(stored: Manifest, planned: Manifest) -> Iterator[str]:
    yield from _describe_changes(_get_search_settings(stored.search), _get_search_settings(planned.search))
    for component, module in planned.plugin_modules.items():
        if stored.plugin_modules.get(component, module) != module:
            yield f"the plug-in's code for the {component} has changed, or its --plugin file is not given"
    for name in planned.datasets.keys() & stored.datasets.keys():
        before, after = stored.datasets[name], planned.datasets[name]
        if before.folds and after.folds and before.folds != after.folds:
            yield f"folds was {len(before.folds)}, and is now {len(after.folds)}"
        cells = (budget.cell for manifest in (stored, planned) for budget in manifest.budgets)
        test_domains = {cell.test_domain for cell in cells if cell.dataset == name} - {None}
        if (folds := before.folds.keys() | after.folds.keys()) & test_domains and test_domains - folds:
            yield "folds and single test domains cannot be mixed, because the estimate would count examples twice"
        for backbone, entry in after.backbones.items():
            if backbone in before.backbones:
                yield from _find_backbone_conflicts(before.backbones[backbone], entry)


def _find_backbone_conflicts(stored: BackboneEntry, planned: BackboneEntry) -> Iterator[str]:
    # A changed training setting can change every range, which would bury the cause in the message.
    if changes := list(_describe_changes(_get_training_settings(stored), _get_training_settings(planned))):
        yield from changes
        return
    for algorithm, space in planned.search_spaces.items():
        for change in _describe_changes(stored.search_spaces.get(algorithm, space), space):
            yield f"for {algorithm}, {change}"


def _get_search_settings(search: SearchConfig) -> dict[str, Any]:
    return {"objective": search.objective, "search": search.method, "prune": search.prune} | asdict(
        search.objective_config
    )


def _get_training_settings(entry: BackboneEntry) -> dict[str, Any]:
    # Weights are identified by their content, so the file may move.
    settings = asdict(entry.training) | {"weights": entry.weights_digest}
    settings["protocol paper"] = settings.pop("eval_first_step")
    settings["search_space"] = "two-phase" if entry.two_phase else "default"
    if entry.scale_steps:
        settings["steps"] = "set by the size of the data"
    return settings


def _describe_changes(before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            yield f"{name} was {before.get(name)}, and is now {after.get(name)}"
