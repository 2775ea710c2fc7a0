"""The work before a sweep's first trial: precision, input caches, screening of backbones and heads, and baselines."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import torch

from dgtune.models.baselines import evaluate_baseline
from dgtune.models.config import DataConfig, Precision, TrainingConfig
from dgtune.models.head_screening import has_better_head
from dgtune.models.results import Evaluation
from dgtune.models.screening import estimate_probe_accuracy
from dgtune.rules import create_objective_rule
from dgtune.search import elimination
from dgtune.search.executor import Executor, TrialInputs
from dgtune.search.soups import get_pending_ingredients
from dgtune.store.keys import Cell
from dgtune.store.manifest import BackboneEntry, Manifest
from dgtune.store.records import BaselineRecord
from dgtune.store.serialization import write_baseline, write_manifest
from dgtune.store.sweep import Sweep, count_remaining_trials
from dgtune.utils import progress
from dgtune.utils.grouping import deduplicate

Notify = Callable[[str], object]
_BaselineName = Literal["majority", "linear"]
# Dataset, backbone, test domain, seed and name.
_BaselineKey = tuple[str, str | None, str | None, int, _BaselineName]


class _SplitResult(NamedTuple):
    has_better_head: bool
    linear: Evaluation | None


def get_unfinished_cells(sweep: Sweep, cells: Sequence[Cell]) -> list[Cell]:
    search = sweep.manifest.search
    rule = create_objective_rule(search.objective, search.objective_config)
    return [
        cell
        for cell in cells
        if count_remaining_trials(sweep.count_trials_by_state([cell])) or get_pending_ingredients(sweep, cell, rule)
    ]


def prepare_sweep(sweep: Sweep, cells: Sequence[Cell], executor: Executor, notify: Notify) -> None:
    """Complete and store `sweep.manifest` and the baselines. `executor` starts only if any of `cells` is unfinished."""
    unfinished = get_unfinished_cells(sweep, cells)
    baselines = _prepare_cells(sweep, unfinished, executor, notify) if unfinished else []
    write_manifest(sweep.storage, sweep.manifest)
    for baseline in baselines:
        sweep.baselines.append(baseline)
        write_baseline(sweep.storage, baseline)


def _prepare_cells(sweep: Sweep, cells: Sequence[Cell], executor: Executor, notify: Notify) -> list[BaselineRecord]:
    executor.start(deduplicate(map(sweep.manifest.get_training_config, cells)))
    if any(sweep.manifest.get_training_config(cell).precision == "auto" for cell in cells):
        sweep.manifest = resolve_precision(sweep.manifest, "bfloat16" if executor.supports_bfloat16() else "float32")
    _screen_frozen_backbones(sweep, set(cells), executor, notify)
    cells = get_unfinished_cells(sweep, cells)
    executor.prepare(deduplicate(_get_inputs(sweep.manifest, cell) for cell in cells))
    majority_baselines = _evaluate_majority_baselines(sweep, cells, executor)
    return majority_baselines + _screen_heads_and_fit_baselines(sweep, cells, executor)


def resolve_precision(manifest: Manifest, precision: Precision) -> Manifest:
    """Replace "auto" by `precision`, so that later runs and other nodes train each cell in the same precision."""

    def resolve(entry: BackboneEntry) -> BackboneEntry:
        is_resolved = entry.training.precision != "auto"
        return entry if is_resolved else replace(entry, training=replace(entry.training, precision=precision))

    datasets = {
        name: replace(dataset, backbones={backbone: resolve(entry) for backbone, entry in dataset.backbones.items()})
        for name, dataset in manifest.datasets.items()
    }
    return replace(manifest, datasets=datasets)


def _screen_frozen_backbones(sweep: Sweep, unfinished: set[Cell], executor: Executor, notify: Notify) -> None:
    """On each split, eliminate the frozen backbones that have no trial yet and that a sample shows to be worse."""
    for competitors in elimination.get_competing_cells(sweep.manifest):
        frozen = {cell.backbone: cell for cell in competitors if sweep.manifest.get_training_config(cell).freeze}
        started = {cell.backbone for cell in competitors if sweep.get_all_records(cell)}
        candidates = [cell for cell in competitors if cell in unfinished and cell.backbone in frozen.keys() - started]
        if len(frozen) < 2 or not candidates:
            continue
        functions = [partial(estimate_probe_accuracy, *_get_inputs(sweep.manifest, cell)) for cell in frozen.values()]
        results = zip(frozen, executor.call(partial(_call_all, functions, "Screening backbones")), strict=True)
        estimates = {backbone: elimination.AccuracyEstimate(*result) for backbone, result in results if result}
        reasons = elimination.find_dominated_backbones(estimates, "from a linear probe on a sample of training images")
        sweep.manifest = elimination.eliminate_backbones(sweep.manifest, candidates, reasons)
        test_domain, seed = competitors[0].test_domain or "none", competitors[0].seed
        for backbone in deduplicate(cell.backbone for cell in candidates if cell.backbone in reasons):
            notify(f"Skipping {backbone} for test domain {test_domain}, seed {seed}: {reasons[backbone]}.")


def _screen_heads_and_fit_baselines(sweep: Sweep, cells: Sequence[Cell], executor: Executor) -> list[BaselineRecord]:
    """Clear the `narrowed_space` of each unstarted cell with a better head, and return the missing baselines."""
    manifest, started_cells = sweep.manifest, sweep.get_started_cells()
    screened_inputs = {
        cell: _get_inputs(manifest, cell)
        for cell in cells
        if cell not in started_cells and manifest.budgets_by_cell[cell].narrowed_space
    }
    linear_inputs = _find_missing_baselines(sweep, cells, "linear")
    screened, fitted = set(screened_inputs.values()), set(linear_inputs.values())
    # One call for both, so that each split's data is prepared once.
    functions = {
        inputs: partial(_evaluate_split, *inputs, inputs in screened, inputs in fitted)
        for inputs in [*screened_inputs.values(), *linear_inputs.values()]
    }
    results = dict(
        zip(functions, executor.call_concurrently(list(functions.values()), "Fitting baselines"), strict=True)
    )
    widened_cells = {cell for cell, inputs in screened_inputs.items() if results[inputs].has_better_head}
    budgets = [
        replace(budget, narrowed_space={}) if budget.cell in widened_cells else budget for budget in manifest.budgets
    ]
    sweep.manifest = replace(manifest, budgets=budgets)
    return [BaselineRecord(*key, linear) for key, inputs in linear_inputs.items() if (linear := results[inputs].linear)]


def _evaluate_split(
    data: DataConfig, training: TrainingConfig, should_screen: bool, should_fit: bool, device: torch.device
) -> _SplitResult:
    return _SplitResult(
        should_screen and has_better_head(data, training, device),
        evaluate_baseline("linear", data, training, device) if should_fit else None,
    )


def _evaluate_majority_baselines(sweep: Sweep, cells: Sequence[Cell], executor: Executor) -> list[BaselineRecord]:
    missing = _find_missing_baselines(sweep, cells, "majority")
    functions = [partial(evaluate_baseline, "majority", *inputs) for inputs in missing.values()]
    evaluations = executor.call(partial(_call_all, functions, "Scoring the majority class")) if functions else []
    return [BaselineRecord(*key, evaluation) for key, evaluation in zip(missing, evaluations, strict=True)]


def _find_missing_baselines(
    sweep: Sweep, cells: Sequence[Cell], name: _BaselineName
) -> dict[_BaselineKey, TrialInputs]:
    manifest, missing = sweep.manifest, dict[_BaselineKey, TrialInputs]()
    for cell in cells:
        is_frozen = manifest.get_backbone_entry(cell).training.freeze
        if name == "majority" or is_frozen or manifest.datasets[cell.dataset].has_feature_vectors:
            backbone = cell.backbone if name == "linear" else None
            missing[cell.dataset, backbone, cell.test_domain, cell.seed, name] = _get_inputs(manifest, cell)
    for stored in sweep.baselines:
        missing.pop((stored.dataset, stored.backbone, stored.test_domain, stored.seed, stored.name), None)
    return missing


def _get_inputs(manifest: Manifest, cell: Cell) -> TrialInputs:
    return manifest.get_data_config(cell), manifest.get_training_config(cell)


def _call_all[T](functions: Sequence[Callable[[torch.device], T]], title: str, device: torch.device) -> list[T]:
    return [function(device) for function in progress.track(functions, title, len(functions))]
