"""Algorithms and backbones ordered by their validation rank. Test metrics are shown but do not affect the order."""

import math
from collections import defaultdict
from dataclasses import dataclass

from dgtune.comparison.metrics import average_metrics, compute_defined_mean
from dgtune.comparison.selections import Selection
from dgtune.comparison.selectors import Selector
from dgtune.comparison.summaries import group_complete_seeds
from dgtune.comparison.winners import rank_selections
from dgtune.models.results import ClassificationMetrics
from dgtune.store.keys import Cell
from dgtune.store.manifest import Manifest
from dgtune.utils.grouping import group_by


@dataclass(frozen=True)
class LeaderboardEntry:
    dataset: str
    algorithm: str
    backbone: str
    split_count: int
    win_count: int
    # From 1. On a split without a selection the rank is the number of competitors. None if no split has one.
    mean_rank: float | None
    validation_metrics: ClassificationMetrics | None
    # Over the seeds that have every test domain. None if there is no such seed.
    test_metrics: ClassificationMetrics | None
    near_constant_count: int
    # The number of splits on which the backbone was eliminated, and the reason on the first.
    eliminated_count: int
    elimination_reason: str | None


def build_leaderboard(
    manifest: Manifest, cells: list[Cell], selections: list[Selection], selector: Selector
) -> list[LeaderboardEntry]:
    """Rank the `cells` of one dataset by one rule's `selections`."""
    ranks = {
        selection.cell: rank
        for group in group_by(selections, lambda selection: selection.split_key).values()
        for rank, selection in enumerate(rank_selections(manifest, group, selector), start=1)
    }
    cells_by_model = group_by(cells, lambda cell: (cell.algorithm, cell.backbone))
    selections_by_model = defaultdict(list, group_by(selections, lambda item: (item.algorithm, item.backbone)))
    test_domain_count = len({cell.test_domain for cell in cells} - {None})
    entries = []
    for model, model_cells in cells_by_model.items():
        members = selections_by_model[model]
        seeds = group_complete_seeds((item for item in members if item.test_metrics), test_domain_count)
        tests = [item.test_metrics for seed in seeds for item in seed if item.test_metrics]
        reasons = list(filter(None, (manifest.budgets_by_cell[cell].elimination_reason for cell in model_cells)))
        mean_rank = compute_defined_mean(ranks.get(cell, len(cells_by_model)) for cell in model_cells)
        entries.append(
            LeaderboardEntry(
                model_cells[0].dataset,
                *model,
                split_count=len(model_cells),
                win_count=sum(ranks.get(cell) == 1 for cell in model_cells),
                mean_rank=mean_rank if members else None,
                validation_metrics=average_metrics([item.validation_metrics for item in members]) if members else None,
                test_metrics=average_metrics(tests, len(seeds)) if tests else None,
                near_constant_count=sum(item.is_near_constant for item in members),
                eliminated_count=len(reasons),
                elimination_reason=reasons[0] if reasons else None,
            )
        )
    return sorted(entries, key=lambda entry: (entry.mean_rank or math.inf, -entry.win_count))
