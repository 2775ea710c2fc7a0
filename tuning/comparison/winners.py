"""Ranking algorithms and backbones on one split by their validation scores."""

from collections.abc import Iterable

from dgtune.comparison.selections import Selection
from dgtune.comparison.selectors import Selector
from dgtune.store.manifest import Manifest
from dgtune.utils.grouping import group_by


def rank_selections(manifest: Manifest, selections: Iterable[Selection], selector: Selector) -> list[Selection]:
    """Sort one rule's selections on one split, best first.

    Eliminated backbones come last. Ties go to the lower validation cross-entropy, then to the earlier cell.
    """
    ranked = sorted(selections, key=lambda selection: (selection.score, selection.cross_entropy or 0.0))
    if selector.depends_on_feature_scale:
        # The score orders the algorithms of a backbone, and the CE of its best selection orders the backbones.
        by_backbone = group_by(ranked, lambda selection: selection.backbone).values()
        groups = sorted(by_backbone, key=lambda group: group[0].cross_entropy or 0.0)
        ranked = [selection for group in groups for selection in group]
    return sorted(ranked, key=lambda selection: bool(manifest.budgets_by_cell[selection.cell].elimination_reason))


def find_winners(manifest: Manifest, selections: Iterable[Selection], selector: Selector) -> list[Selection]:
    """The best of one rule's selections on each split."""
    by_split = group_by(selections, lambda selection: selection.split_key)
    return [rank_selections(manifest, group, selector)[0] for group in by_split.values()]
