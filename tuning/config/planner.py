"""From settings to cells. Every input that can be refused without Ray is refused here."""

import time
import uuid
from dataclasses import dataclass, replace
from pathlib import Path

from dgtune.config.dataset_planner import plan_dataset
from dgtune.config.defaults import complete_settings, get_default_out, get_stored_settings
from dgtune.config.settings import Settings
from dgtune.data.catalog import get_dataset_name, locate_dataset, reopen_dataset
from dgtune.data.readers.memory import save_in_memory_dataset
from dgtune.models.algorithms import ALGORITHMS, PAPER_ALGORITHMS
from dgtune.models.backbones import BACKBONES
from dgtune.models.discrepancies import DISCREPANCIES
from dgtune.rules import RULES, ObjectiveConfig, create_objective_rule
from dgtune.search.executor import ResourceOptions
from dgtune.search.preparation import get_unfinished_cells
from dgtune.store.keys import Cell
from dgtune.store.manifest import Budget, DatasetEntry, Manifest, SearchConfig
from dgtune.store.resume import get_binding_manifest
from dgtune.store.storage import Storage
from dgtune.store.sweep import Sweep, read_sweep
from dgtune.utils.errors import InputError
from dgtune.utils.grouping import deduplicate
from dgtune.utils.names import casefold_name, resolve_name
from dgtune.utils.plugins import Plugin, load_plugins
from dgtune.utils.registry import Registry

MAX_TRIAL_COUNT = 200_000
# Without any of these, `run --out DIR` applies `trials` to every stored cell.
_CELL_SETTINGS = {"algorithm", "backbone", "test_domain", "folds", "seed"}
_REGISTRIES: dict[str, Registry] = {
    "algorithm": ALGORITHMS,
    "backbone": BACKBONES,
    "discrepancy": DISCREPANCIES,
    "objective": RULES,
}


@dataclass(frozen=True)
class Plan:
    settings: Settings
    storage: Storage
    # The manifest of a new sweep with this run's cells. `merge_plan` combines it with the stored one.
    manifest: Manifest
    plugins: tuple[Plugin, ...]

    @property
    def cells(self) -> list[Cell]:
        return list(self.manifest.budgets_by_cell)

    @property
    def resource_options(self) -> ResourceOptions:
        return ResourceOptions(self.settings.cpus_per_trial, self.settings.gpus_per_trial, self.settings.concurrency)

    @property
    def warnings(self) -> list[str]:
        return deduplicate(warning for entry in self.manifest.datasets.values() for warning in entry.warnings)


def create_plan(requested: Settings) -> Plan:
    plugins = load_plugins(requested.plugin)
    requested = _save_in_memory_datasets(requested)
    storage = Storage(requested.out or get_default_out(requested))
    stored_sweep = read_sweep(storage)
    stored = get_binding_manifest(stored_sweep)
    settings = _resolve_paths(complete_settings(requested, stored_sweep.manifest if stored_sweep else None))
    search = _create_search_config(settings)
    all_algorithms = stored.all_algorithms if stored else ()
    if "all" in map(casefold_name, settings.algorithm):
        plugin_algorithms = [name for name in ALGORITHMS if name not in ALGORITHMS.built_in]
        all_algorithms = tuple(deduplicate([*(all_algorithms or ALGORITHMS), *plugin_algorithms]))
    algorithms = _resolve_algorithms(settings.algorithm or ["ERM"], all_algorithms)
    _check_two_phase(requested, algorithms)
    datasets: dict[str, DatasetEntry] = {}
    budgets: list[Budget] = []
    for location in settings.dataset:
        name = get_dataset_name(location)
        stored_entry = _get_stored_entry(stored_sweep, stored, name)
        fingerprint = stored_entry.fingerprint if stored_entry else None
        dataset = reopen_dataset(location, settings.data_dir, settings.get_columns(), fingerprint)
        datasets[name], dataset_budgets = plan_dataset(settings, location, dataset, algorithms, stored_entry)
        budgets += dataset_budgets
    sweep_name = str(storage).partition("?")[0].rstrip("/").rpartition("/")[2]
    manifest = Manifest(
        uuid.uuid4().hex,
        sweep_name,
        time.time(),
        search,
        datasets,
        budgets,
        {},
        all_algorithms,
        get_stored_settings(settings),
    )
    if stored is not None and stored_sweep is not None and not requested.dataset:
        manifest = _add_stored_cells(manifest, stored_sweep, requested)
    if (trial_count := sum(budget.trial_count for budget in manifest.budgets)) > MAX_TRIAL_COUNT:
        raise InputError(f"{trial_count:,} trials are more than the limit of {MAX_TRIAL_COUNT:,} for a sweep.")
    return Plan(settings, storage, replace(manifest, plugin_modules=_get_plugin_modules(manifest)), plugins)


def _get_stored_entry(sweep: Sweep | None, binding: Manifest | None, name: str) -> DatasetEntry | None:
    """The entry whose defaults a dataset keeps: one that has trials, or any format-1 entry of a sweep with trials."""
    if sweep is None or binding is None or (entry := sweep.manifest.datasets.get(name)) is None:
        return None
    is_format_1 = not any(backbone.directory for backbone in entry.backbones.values())
    return binding.datasets.get(name, entry if is_format_1 else None)


def _save_in_memory_datasets(settings: Settings) -> Settings:
    """Workers and later commands open a dataset by its path."""
    columns = settings.get_columns()
    paths = [value if isinstance(value, str) else save_in_memory_dataset(value, columns) for value in settings.dataset]
    return Settings.parse(settings.get_explicit_values() | {"dataset": paths})


def _resolve_paths(settings: Settings) -> Settings:
    locations = deduplicate(map(locate_dataset, settings.dataset))
    if len({casefold_name(get_dataset_name(location)) for location in locations}) < len(locations):
        raise InputError(f"Two of the datasets have the same name: {', '.join(locations)}. Rename one.")
    values = settings.get_explicit_values()
    values["dataset"] = locations
    values |= {
        name: str(Path(values[name]).expanduser().absolute()) for name in ("data_dir", "weights") if values.get(name)
    }
    return Settings.parse(values)


def _create_search_config(settings: Settings) -> SearchConfig:
    config = ObjectiveConfig(settings.alpha, settings.beta, settings.window)
    create_objective_rule(settings.objective, config)
    return SearchConfig(
        RULES.resolve_name(settings.objective), config, settings.search or "tpe", settings.prune is not False
    )


def _resolve_algorithms(requested: list[str], all_algorithms: tuple[str, ...]) -> list[str]:
    groups = {"all": all_algorithms, "paper": PAPER_ALGORITHMS}
    names = [resolve_name("algorithm", name, [*ALGORITHMS, *groups]) for name in requested]
    return deduplicate(ALGORITHMS.resolve_name(member) for name in names for member in groups.get(name, (name,)))


def _check_two_phase(settings: Settings, algorithms: list[str]) -> None:
    if settings.search_space != "two-phase":
        return
    supported = [name for name in ALGORITHMS if ALGORITHMS[name].Hyperparameters.get_two_phase_space(1000, False)]
    if not set(supported) & set(algorithms):
        raise InputError(f"--search-space two-phase needs an algorithm with a penalty warm-up: {', '.join(supported)}.")


def _add_stored_cells(planned: Manifest, stored: Sweep, requested: Settings) -> Manifest:
    """Add the cells of earlier commands that are unfinished, or that `requested.trials` extends."""
    extends_all = requested.trials is not None and not requested.model_fields_set & _CELL_SETTINGS
    budgets, datasets = dict(planned.budgets_by_cell), dict(planned.datasets)
    unfinished_cells = set(get_unfinished_cells(stored, stored.cells))
    for cell, budget in stored.manifest.budgets_by_cell.items():
        trial_count = max(budget.trial_count, requested.trials or 0) if extends_all else budget.trial_count
        is_finished = trial_count == budget.trial_count and cell not in unfinished_cells
        if cell in budgets:
            budgets[cell] = replace(budgets[cell], trial_count=max(budgets[cell].trial_count, budget.trial_count))
        elif not is_finished:
            budgets[cell] = replace(budget, trial_count=trial_count)
            entry = datasets.get(cell.dataset, stored.manifest.datasets[cell.dataset])
            backbones = {cell.backbone: stored.manifest.get_backbone_entry(cell)} | entry.backbones
            datasets[cell.dataset] = replace(entry, backbones=backbones)
    return replace(planned, budgets=list(budgets.values()), datasets=datasets)


def _get_plugin_modules(manifest: Manifest) -> dict[str, str | None]:
    components = {("objective", manifest.search.objective)}
    for cell in manifest.budgets_by_cell:
        discrepancy = manifest.get_backbone_entry(cell).training.discrepancy
        components |= {("algorithm", cell.algorithm), ("backbone", cell.backbone), ("discrepancy", discrepancy)}
    return {f"{kind} {name}": _REGISTRIES[kind].get_plugin_module(name) for kind, name in sorted(components)}
