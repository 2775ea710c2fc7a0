"""The sentences that follow a comparison's tables."""

from dgtune.comparison.compare import Comparison
from dgtune.comparison.metrics import METRIC_LABELS, get_direction
from dgtune.utils.grouping import group_by

_MAX_MISSING_CELL_COUNT = 8
_MAX_NOTE_COUNT = 20


def get_remarks(comparison: Comparison) -> list[str]:
    remarks = [comparison.drawn, *_truncate(comparison.notes, _MAX_NOTE_COUNT, "notes")]
    remarks += _truncate(comparison.warnings, _MAX_NOTE_COUNT, "warnings")
    if "ce-mmd" in comparison.rules:
        remarks.insert(0, describe_paper_rules(comparison))
    if get_direction(comparison.metric) < 0:
        remarks.append(f"A lower {METRIC_LABELS[comparison.metric]} is better. Values are multiplied by 100.")
    for reason, rules in group_by(comparison.unsupported, comparison.unsupported.__getitem__).items():
        remarks.append(f"Not shown: {', '.join(rules)}, because {reason}.")
    selected_cells, explanations = {selection.cell for selection in comparison.selections}, []
    for (cell, reason), group in group_by(comparison.missing, lambda item: (item.cell, item.reason)).items():
        names = ", ".join(item.rule for item in group) if cell in selected_cells else "any rule"
        explanations.append(f"No selection by {names} in {comparison.describe_cell(cell)}: {reason}.")
    return remarks + _truncate(explanations, _MAX_MISSING_CELL_COUNT, "cells without a selection")


def describe_paper_rules(comparison: Comparison) -> str:
    config = comparison.weights
    return f"Traditional selection is accuracy; the new is ce-mmd (α = {config.alpha:g}, β = {config.beta:g})."


def _truncate(lines: list[str], max_count: int, plural_noun: str) -> list[str]:
    if len(lines) <= max_count:
        return lines
    return [*lines[:max_count], f"`dgtune compare --format json` lists all {len(lines):,} {plural_noun}."]
