"""Choosing the checkpoints that a cell's soup averages."""

from collections.abc import Iterable

from dgtune.rules import Rule, ScoredCheckpoint
from dgtune.store.keys import SOUP_NUMBER, Cell, TrialKey
from dgtune.store.records import TrialRecord, TrialState
from dgtune.store.sweep import Sweep

MAX_INGREDIENTS = 4


def rank_ingredients(records: Iterable[TrialRecord], rule: Rule) -> list[ScoredCheckpoint]:
    """The best plain checkpoint of each of the best `MAX_INGREDIENTS` trials, best first."""
    eligible = (record for record in records if record.state in (TrialState.COMPLETED, TrialState.PRUNED))
    rule = rule.remove_window()
    return sorted(filter(None, (rule.find_best(record.get_curve(), "plain") for record in eligible)))[:MAX_INGREDIENTS]


def get_pending_ingredients(sweep: Sweep, cell: Cell, rule: Rule) -> tuple[tuple[int, int], ...]:
    """The (trial number, step) of each ingredient, or nothing if the cell has no soup or its soup is up to date."""
    if not sweep.manifest.get_training_config(cell).soup or sweep.manifest.budgets_by_cell[cell].elimination_reason:
        return ()
    ingredients = tuple((best.trial, best.step) for best in rank_ingredients(sweep.get_records(cell).values(), rule))
    soup = sweep.get_record(TrialKey(cell, SOUP_NUMBER))
    is_current = soup is not None and soup.is_terminal and soup.start.ingredients == ingredients
    return () if is_current or len(ingredients) < 2 else ingredients
