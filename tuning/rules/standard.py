"""Rules that optimize one validation metric."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from dgtune.models.results import ValidationMetrics
from dgtune.rules.base import Rule, TrialCurve


class Accuracy(Rule):
    def score(self, checkpoint: ValidationMetrics) -> float:
        return -checkpoint.accuracy


@dataclass(frozen=True)
class MetricRule(Rule):
    """Optimizes the optional metric `attribute`, which messages call `label`."""

    attribute: str
    label: str
    maximize: bool

    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        return f"validation {self.label}" if getattr(checkpoint, self.attribute) is None else None

    def score(self, checkpoint: ValidationMetrics) -> float:
        value = getattr(checkpoint, self.attribute)
        return math.nan if value is None else -value if self.maximize else value


class WorstDomain(Rule):
    def get_missing_metric(self, checkpoint: ValidationMetrics) -> str | None:
        return None if checkpoint.domains else "accuracy by domain"

    def score(self, checkpoint: ValidationMetrics) -> float:
        # A domain with a few validation examples would be the minimum by chance, so it is shrunk toward the mean.
        mean = checkpoint.accuracy
        return -min([d.weight * d.accuracy + (1 - d.weight) * mean for d in checkpoint.domains.values()])


class LeaveOneOut(Rule):
    no_selection_reason = "it needs trials with a second domain held out (--leave-one-out)"

    def score_candidates(
        self, curve: TrialCurve, checkpoints: list[ValidationMetrics]
    ) -> Iterable[tuple[float, ValidationMetrics]]:
        for checkpoint in checkpoints if curve.left_out else ():
            accuracies = [curve.left_out.get(name, {}).get(checkpoint.step, math.nan) for name in checkpoint.domains]
            yield -sum(accuracies) / len(accuracies), checkpoint
