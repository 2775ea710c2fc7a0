"""The interface of a selection rule: a pure function of validation metrics."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from dgtune.models.results import VARIANTS, ValidationMetrics, Variant


@dataclass(frozen=True)
class TrialCurve:
    """The part of a trial's record that rules receive."""

    number: int
    checkpoints: Sequence[ValidationMetrics]
    # By seen domain and step: the accuracy on that domain of the same configuration, trained without it.
    left_out: Mapping[str, Mapping[int, float]] = field(default_factory=dict)


class ScoredCheckpoint(NamedTuple):
    """Sorts from best to worst. Ties go to the earlier trial, then the earlier step, then the plain weights."""

    score: float
    trial: int
    step: int
    variant_index: int = 0

    @property
    def variant(self) -> Variant:
        return VARIANTS[self.variant_index]


class Rule:
    """Selects the checkpoint with the lowest `score` among each trial's candidates."""

    # Whether averaged weights and soups compete with plain checkpoints.
    sees_averages = False
    # Reported when a cell has checkpoints but the rule selects none.
    no_selection_reason = "no checkpoint has finite values"

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        """The name of a metric that the rule requires and `checkpoint` lacks."""
        return None

    def score(self, checkpoint: ValidationMetrics) -> float:
        raise NotImplementedError

    def filter_candidates(self, checkpoints: list[ValidationMetrics]) -> list[ValidationMetrics]:
        return checkpoints

    def score_candidates(
        self, curve: TrialCurve, checkpoints: list[ValidationMetrics]
    ) -> Iterable[tuple[float, ValidationMetrics]]:
        return ((self.score(checkpoint), checkpoint) for checkpoint in self.filter_candidates(checkpoints))

    def find_best(self, curve: TrialCurve, variant: Variant | None = None) -> ScoredCheckpoint | None:
        """The trial's best checkpoint: of `variant` if that is given, else of the variants that the rule sees."""
        variants = (variant,) if variant else VARIANTS if self.sees_averages else ("plain",)
        checkpoints = [metrics for metrics in curve.checkpoints if metrics.variant in variants and metrics.is_finite]
        if not checkpoints or self.get_missing_metric(checkpoints[0]):
            return None
        candidates = [
            (score, curve.number, metrics.step, VARIANTS.index(metrics.variant))
            for score, metrics in self.score_candidates(curve, checkpoints)
            if math.isfinite(score)
        ]
        return ScoredCheckpoint(*min(candidates)) if candidates else None

    def remove_window(self) -> Rule:
        """Return a rule with the same score and every checkpoint as a candidate. This rule is unchanged."""
        return self

    def select(self, curves: Iterable[TrialCurve]) -> ScoredCheckpoint | None:
        return min(filter(None, map(self.find_best, curves)), default=None)
