"""The JSON document from which the page's script draws each cell."""

from typing import Any

from dgtune.comparison.compare import Comparison
from dgtune.comparison.definitions import get_rule_definition
from dgtune.report.charts import build_chart_data
from dgtune.report.hyperparameters import (
    MIN_IMPORTANCE_TRIALS,
    compute_importances,
    find_axes,
    get_axis_values,
    rank_trials,
)
from dgtune.report.selections import METRIC_COLUMNS, SELECTION_COLUMNS, build_selection_data
from dgtune.rules import ORACLE, RULES, TRADITIONAL
from dgtune.store.sweep import Sweep
from dgtune.utils.grouping import group_by


def build_page_data(sweep: Sweep, comparison: Comparison) -> dict[str, Any]:
    manifest, config = sweep.manifest, comparison.weights
    ranking_rule = comparison.objective if comparison.objective in comparison.rules else TRADITIONAL
    selections_by_cell = group_by(comparison.selections, lambda selection: selection.cell)
    rule, cells = RULES[ranking_rule](config), {}
    searches: list[dict[str, Any]] = []
    # A cell has too few trials for importances, so the cells that share a search space are pooled.
    for group in group_by(selections_by_cell, lambda cell: (cell.dataset, cell.algorithm, cell.backbone)).values():
        trials_by_cell = {cell: rank_trials(list(sweep.get_records(cell).values()), rule) for cell in group}
        pooled_trials = [trial for trials in trials_by_cell.values() for trial in trials]
        axes = find_axes(pooled_trials, manifest.get_backbone_entry(group[0]).search_spaces.get(group[0].algorithm, {}))
        for cell, trials in trials_by_cell.items():
            records = sweep.get_records(cell)
            cells[cell] = {
                "name": comparison.describe_cell(cell),
                "searchIndex": len(searches),
                "rankedTrials": [
                    {"trial": trial.number, "rank": trial.rank, "values": get_axis_values(trial, axes)}
                    for trial in trials
                ],
                **build_chart_data(list(records.values()), config),
                **build_selection_data(selections_by_cell[cell], records),
            }
        importances = list(compute_importances(pooled_trials, axes).items())
        searches.append(
            {"axes": axes, "importances": importances, "trialCount": len(pooled_trials), "cellCount": len(group)}
        )
    recommended = [recommendation.selection for recommendation in comparison.recommendations]
    default_selection = (recommended or comparison.selections)[0]
    return {
        "cells": [cells[cell] for cell in selections_by_cell],
        "searches": searches,
        "defaultCell": comparison.describe_cell(default_selection.cell),
        "defaultRule": default_selection.rule,
        "rankingRule": ranking_rule,
        "oracleRule": ORACLE,
        "ruleDefinitions": [(name, get_rule_definition(name, config)) for name in comparison.rules],
        "alpha": config.alpha,
        "minImportanceTrials": MIN_IMPORTANCE_TRIALS,
        "selectionColumns": SELECTION_COLUMNS,
        "metricColumns": METRIC_COLUMNS,
    }
