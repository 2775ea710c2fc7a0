"""Eliminating a backbone that is clearly worse than another on the same seen domains."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import chain

from dgtune.store.keys import Cell
from dgtune.store.manifest import Manifest
from dgtune.store.records import TrialState
from dgtune.store.sweep import Sweep
from dgtune.utils.grouping import group_by

# A backbone is compared with the others once this many trials of each of its algorithms on a split have ended.
MIN_TRIAL_COUNT = 3
# It is eliminated if its accuracy trails the best by more than both of these margins.
MIN_STANDARD_ERRORS = 2.5
MIN_ACCURACY_GAP = 0.02


@dataclass(frozen=True)
class AccuracyEstimate:
    accuracy: float
    example_count: int

    @property
    def variance(self) -> float:
        # Agresti and Coull's adjustment keeps the variance positive at an accuracy of 1.
        count = self.example_count + 4
        adjusted = (self.accuracy * self.example_count + 2) / count
        return adjusted * (1 - adjusted) / count


def find_dominated_backbones(estimates: Mapping[str, AccuracyEstimate], evidence: str) -> dict[str, str]:
    """Map each clearly worse backbone to the reason. `evidence` says what the accuracies were measured on."""
    if not estimates:
        return {}
    best_name, best = max(estimates.items(), key=lambda item: item[1].accuracy)
    return {
        name: f"{estimate.accuracy:.1%} accuracy against {best.accuracy:.1%} for {best_name}, {evidence}"
        for name, estimate in estimates.items()
        if best.accuracy - estimate.accuracy
        > max(MIN_ACCURACY_GAP, MIN_STANDARD_ERRORS * math.sqrt(best.variance + estimate.variance))
    }


def estimate_from_trials(sweep: Sweep, cells: Iterable[Cell]) -> dict[str, AccuracyEstimate]:
    """The best validation accuracy of each backbone with a completed trial and `MIN_TRIAL_COUNT` ended in each cell."""
    estimates = {}
    for backbone, backbone_cells in group_by(cells, lambda cell: cell.backbone).items():
        ended_by_cell = [
            [record for record in sweep.get_all_records(cell) if record.is_terminal and record.key.is_search_trial]
            for cell in backbone_cells
        ]
        group = list(chain.from_iterable(ended_by_cell))
        if min(map(len, ended_by_cell)) >= MIN_TRIAL_COUNT and any(
            record.state is TrialState.COMPLETED for record in group
        ):
            checkpoints = (evaluation.validation for record in group for evaluation in record.iterate_evaluations())
            best = max(checkpoints, key=lambda checkpoint: checkpoint.accuracy)
            if best.count is not None:
                estimates[backbone] = AccuracyEstimate(best.accuracy, best.count)
    return estimates


def get_competing_cells(manifest: Manifest) -> list[list[Cell]]:
    """The cells of each split on which several backbones remain. Empty if pruning is off."""
    remaining = (budget.cell for budget in manifest.budgets if manifest.search.prune and not budget.elimination_reason)
    groups = group_by(remaining, lambda cell: cell.split_key).values()
    return [cells for cells in groups if len({cell.backbone for cell in cells}) > 1]


def eliminate_backbones(manifest: Manifest, cells: Collection[Cell], reasons: Mapping[str, str]) -> Manifest:
    """Mark those of `cells` whose backbone is a key of `reasons`."""
    budgets = [
        replace(budget, elimination_reason=reasons[budget.cell.backbone])
        if budget.cell.backbone in reasons and budget.cell in cells
        else budget
        for budget in manifest.budgets
    ]
    return replace(manifest, budgets=budgets)
