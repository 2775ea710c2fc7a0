"""Comparing selection rules, algorithms and backbones on one sweep."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from dgtune.comparison.baselines import Baseline, collect_baselines
from dgtune.comparison.domainbed import read_domainbed
from dgtune.comparison.estimates import Estimate, compute_estimate
from dgtune.comparison.leaderboard import LeaderboardEntry, build_leaderboard
from dgtune.comparison.metrics import DEFAULT_METRIC, METRIC_LABELS, get_metric, resolve_metric
from dgtune.comparison.notes import describe_sampling, get_data_warnings, get_notes
from dgtune.comparison.recommendation import Recommendation, build_recommendation, override_objective_config
from dgtune.comparison.selections import MissingSelection, Selection, select_in_cell
from dgtune.comparison.selectors import SOUP, create_selectors, get_default_rule
from dgtune.comparison.summaries import (
    Difference,
    Summary,
    compute_differences,
    summarize_by_test_domain,
    summarize_over_test_domains,
)
from dgtune.comparison.winners import find_winners
from dgtune.rules import ORACLE, RULES, TRADITIONAL, ObjectiveConfig
from dgtune.store.keys import Cell
from dgtune.store.storage import Storage
from dgtune.store.sweep import Sweep, pause_garbage_collection, read_sweep
from dgtune.utils.errors import InputError
from dgtune.utils.grouping import group_by
from dgtune.utils.plugins import load_plugins

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Comparison:
    """The result of `dgtune.compare`. Metrics are fractions, and the attribute names are the JSON keys.

    Attributes:
        drawn: A sentence on how the trials were sampled.
        neutral: Whether the trials were sampled at random and not pruned, so that no rule is favoured.
        objective: The rule that the search optimized.
        weights: The α, β and window of `ce-mmd`.
        metric: The test metric of `summary`, `averages` and `differences`.
        default_rule: The rule of `recommendations` and `leaderboard`, and of `export` without a rule.
        rules: The requested rules that have a selection.
        unsupported: The reason for each requested rule that has none.
        notes: Statements on unfinished, failed and unusable trials.
        warnings: The warnings of the data checks.
        cells: The sweep's cells.
        selections: One checkpoint for each cell and rule.
        missing: The reason for each cell and rule without a selection.
        best: For each dataset, test domain, seed and rule but `oracle`, the winner over algorithms and backbones.
        baselines: The majority and linear baselines of each split.
        estimates: For each dataset and rule, the mean held-out metrics of `best`.
        recommendations: For each dataset, the model that `export` writes, and its estimate.
        leaderboard: Algorithms and backbones, ordered by validation rank within each dataset.
        summary: Means over seeds.
        averages: Means over test domains and seeds.
        differences: Each rule's paired difference from `accuracy`.
    """

    drawn: str
    neutral: bool
    objective: str
    weights: ObjectiveConfig
    metric: str
    default_rule: str
    rules: list[str]
    unsupported: dict[str, str]
    notes: list[str]
    warnings: list[str]
    cells: list[Cell]
    selections: list[Selection]
    missing: list[MissingSelection]
    best: list[Selection]
    baselines: list[Baseline]
    estimates: list[Estimate]
    recommendations: list[Recommendation]
    leaderboard: list[LeaderboardEntry]
    summary: list[Summary]
    averages: list[Summary]
    differences: list[Difference]

    def has_several_backbones(self, dataset: str) -> bool:
        return len({entry.backbone for entry in self.leaderboard if entry.dataset == dataset}) > 1

    def describe_cell(self, cell: Cell) -> str:
        """The cell's name, with its backbone if the dataset has several."""
        return cell.describe(with_backbone=self.has_several_backbones(cell.dataset))

    def to_dataframe(self) -> pd.DataFrame:
        """Convert the selections to a DataFrame.

        Returns:
            One row for each cell and rule, with the columns `validation_METRIC`, `test_METRIC` and `hp_NAME`.
            `is_best` marks the winner over algorithms and backbones.

        Example:
            >>> dgtune.compare("runs/demo").to_dataframe().groupby("rule")["test_accuracy"].mean()
        """
        from dgtune.comparison.dataframes import convert_selections

        return convert_selections(self)

    def _repr_html_(self) -> str:
        from dgtune.comparison.formats import format_html

        return format_html(self)


def compare(
    out: str | Path,
    rules: Iterable[str] = (),
    *,
    alpha: float | None = None,
    beta: float | None = None,
    metric: str = DEFAULT_METRIC,
    plugins: Iterable[str | Path] = (),
) -> Comparison:
    """Compare selection rules, algorithms and backbones on recorded results, without training.

    Args:
        out: A sweep's directory or URI, or DomainBed's output directory.
        rules: The rules to show. By default, all that the records support.
        alpha: Overrides the sweep's α for `ce-mmd`.
        beta: Overrides the sweep's β for `ce-mmd`.
        metric: The test metric of the summaries and differences. It does not affect any selection.
        plugins: Plug-in files that register rules.

    Returns:
        The comparison. A notebook displays it as tables.

    Example:
        >>> (recommendation,) = dgtune.compare("runs/demo").recommendations
        >>> print(recommendation.selection.algorithm, recommendation.estimate.test_metrics.accuracy)
    """
    load_plugins(plugins)
    # The records are freed inside the block, so the collector never scans them.
    with pause_garbage_collection():
        return compare_sweep(open_results(out), [rules] if isinstance(rules, str) else rules, alpha, beta, metric)


def open_results(location: str | Path) -> Sweep:
    """Open a sweep, or DomainBed's output directory."""
    storage = Storage(location)
    if (sweep := read_sweep(storage) or read_domainbed(storage)) is None:
        raise InputError(f"There is no sweep at {storage}: it has no sweep.json, and no results.jsonl of DomainBed.")
    return sweep


@pause_garbage_collection()
def compare_sweep(
    sweep: Sweep,
    rules: Iterable[str] = (),
    alpha: float | None = None,
    beta: float | None = None,
    metric: str = DEFAULT_METRIC,
) -> Comparison:
    manifest, metric = sweep.manifest, resolve_metric(metric)
    search, config, default_rule = (
        manifest.search,
        override_objective_config(manifest, alpha, beta),
        get_default_rule(manifest),
    )
    requested = create_selectors(manifest, rules, config)
    # Differences, regret and the recommendation need these selectors even if they are not shown.
    required = [TRADITIONAL, ORACLE, *([default_rule] if search.objective in RULES else [])]
    selectors = requested | create_selectors(manifest, required, config)
    results = [result for cell in sweep.cells for result in select_in_cell(sweep, cell, selectors, metric)]
    all_selections = [result for result in results if isinstance(result, Selection)]
    _check_metric_is_recorded(metric, all_selections)
    by_rule = group_by(all_selections, lambda selection: selection.rule)
    if sweep.is_external and default_rule not in by_rule:
        default_rule = TRADITIONAL
    shown_rules = [name for name in requested if name in by_rule]
    selections = [selection for selection in all_selections if selection.rule in requested]
    missing = [result for result in results if isinstance(result, MissingSelection) and result.rule in requested]
    # A cell with checkpoints gives the more specific reason, so its entry overwrites the others.
    started_cells = {selection.cell for selection in all_selections}
    reasons = {item.rule: item.reason for item in sorted(missing, key=lambda item: item.cell in started_cells)}
    baselines = collect_baselines(sweep)
    best = [
        winner
        for name in shown_rules
        if name != ORACLE
        for winner in find_winners(manifest, by_rule[name], selectors[name])
    ]
    best_groups = group_by(best, lambda winner: (winner.dataset, winner.rule)).values()
    recommendations, leaderboard = [], []
    for dataset, cells in group_by(sweep.cells, lambda cell: cell.dataset).items():
        # Without its plug-in the objective has no selector and no selections.
        selector = selectors.get(default_rule, selectors[TRADITIONAL])
        candidates = [selection for selection in by_rule.get(default_rule, ()) if selection.dataset == dataset]
        leaderboard += build_leaderboard(manifest, cells, candidates, selector)
        if recommendation := build_recommendation(manifest, cells, candidates, selector, baselines, config):
            recommendations.append(recommendation)
    return Comparison(
        drawn=describe_sampling(sweep),
        neutral=search.method == "random" and not search.prune,
        objective=search.objective,
        weights=config,
        metric=metric,
        default_rule=default_rule,
        rules=shown_rules,
        unsupported={name: reason for name, reason in reasons.items() if name not in by_rule},
        notes=get_notes(sweep),
        warnings=get_data_warnings(sweep, all_selections),
        cells=sweep.cells,
        selections=selections,
        missing=[item for item in missing if item.rule in by_rule and _is_selection_expected(sweep, item)],
        best=best,
        baselines=baselines,
        estimates=[estimate for group in best_groups if (estimate := compute_estimate(group, baselines))],
        recommendations=recommendations,
        leaderboard=leaderboard,
        summary=summarize_by_test_domain(selections, metric),
        averages=summarize_over_test_domains(selections, sweep.cells, metric),
        differences=compute_differences(selections, by_rule.get(TRADITIONAL, []), metric),
    )


def _check_metric_is_recorded(metric: str, selections: list[Selection]) -> None:
    samples = [metrics for item in selections for metrics in (item.validation_metrics, item.test_metrics)]
    recorded = [name for name in METRIC_LABELS if any(get_metric(sample, name) is not None for sample in samples)]
    if selections and metric not in recorded:
        raise InputError(f"The records have no value of the metric {metric}. Choose from: {', '.join(recorded)}.")


def _is_selection_expected(sweep: Sweep, missing: MissingSelection) -> bool:
    if sweep.manifest.budgets_by_cell[missing.cell].elimination_reason:
        return False
    if missing.rule == SOUP:
        return sweep.manifest.get_backbone_entry(missing.cell).training.soup
    return missing.rule != ORACLE or missing.test_domain is not None
