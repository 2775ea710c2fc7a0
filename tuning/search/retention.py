"""Bounding disk use. A cell keeps its running trials' files, each rule's best weights and its soup's ingredients."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping

from dgtune.models.results import Variant
from dgtune.rules import Rule, ScoredCheckpoint
from dgtune.search.soups import MAX_INGREDIENTS, rank_ingredients
from dgtune.store.keys import Cell, TrialKey
from dgtune.store.manifest import Manifest
from dgtune.store.records import TrialRecord

# From a record to its best checkpoint under each rule. The comparison provides it, since `oracle` reads test metrics.
FindPreferred = Callable[[Manifest, TrialRecord], Mapping[str, ScoredCheckpoint]]


class RetentionPolicy:
    def __init__(self, manifest: Manifest, rule: Rule, find_preferred: FindPreferred) -> None:
        self._manifest, self._rule, self._find_preferred = manifest, rule, find_preferred
        self._winners: dict[Cell, dict[str, ScoredCheckpoint]] = defaultdict(dict)
        self._ingredients: dict[Cell, list[ScoredCheckpoint]] = defaultdict(list)

    def release_files(self, record: TrialRecord) -> set[str]:
        """Register an ended trial, and return the files that are no longer needed. Some of them may not exist.

        The record keeps diagnostics only for the checkpoints that a rule prefers.
        """
        key, cell = record.key, record.key.cell
        if record.end is None or key.is_soup:
            return set()
        files, training = self._manifest.get_trial_files(key), self._manifest.get_training_config(cell)
        preferred = {} if key.left_out is not None else self._find_preferred(self._manifest, record)
        _drop_diagnostics(record, keep=preferred.values())
        if key.left_out is not None:
            return {files.state}
        # A trial that failed or diverged may have written weights one evaluation beyond its record.
        steps = training.get_evaluation_steps()[: len(record.events) + 1]
        variants: tuple[Variant, ...] = ("plain", "averaged") if training.average else ("plain",)
        candidates = {files.get_weights_file(step, variant) for step in steps for variant in variants}
        candidates |= {files.state, *self._get_retained_files(cell)}
        if record.is_terminal:
            winners = self._winners[cell]
            winners |= {name: min(best, winners.get(name, best)) for name, best in preferred.items()}
            if training.soup:
                ranked = sorted(self._ingredients[cell] + rank_ingredients([record], self._rule))
                self._ingredients[cell] = ranked[:MAX_INGREDIENTS]
        return candidates - self._get_retained_files(cell)

    def _get_retained_files(self, cell: Cell) -> set[str]:
        return {
            self._manifest.get_trial_files(TrialKey(cell, best.trial)).get_weights_file(best.step, best.variant)
            for best in (*self._winners[cell].values(), *self._ingredients[cell])
        }


def _drop_diagnostics(record: TrialRecord, keep: Iterable[ScoredCheckpoint]) -> None:
    kept = {(checkpoint.step, checkpoint.variant) for checkpoint in keep}
    for evaluation in record.iterate_evaluations():
        if (evaluation.validation.step, evaluation.validation.variant) not in kept:
            evaluation.diagnostics = None
