"""The metrics of a checkpoint. Validation and test metrics are separate types, so rules cannot read test results."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

# The trained weights, their running average, or the average of several trials' weights.
Variant = Literal["plain", "averaged", "soup"]
VARIANTS: tuple[Variant, ...] = ("plain", "averaged", "soup")
METRIC_NAMES = ("accuracy", "balanced_accuracy", "auroc", "macro_f1", "brier", "ece")


@dataclass(slots=True)
class ClassificationMetrics:
    """Metrics on `count` examples. A value is None if it is undefined or was not recorded."""

    accuracy: float
    cross_entropy: float | None = None
    balanced_accuracy: float | None = None
    auroc: float | None = None
    macro_f1: float | None = None
    brier: float | None = None
    ece: float | None = None
    count: int | None = None
    # Above 1 if examples share a group. Intervals take `count` / `design_effect` as the sample size.
    design_effect: float = 1.0


@dataclass(slots=True)
class DomainMetrics(ClassificationMetrics):
    """One seen domain's validation metrics."""

    # These three use one temperature, fitted on all seen domains.
    calibrated_cross_entropy: float | None = None
    overconfidence: float | None = None
    overconfidence_variance: float | None = None
    # The domain's weight in means over domains. It is below 1 for a small validation set.
    weight: float = 1.0
    # Further named values for selection rules.
    statistics: dict[str, float] = field(default_factory=dict)


@dataclass(slots=True)
class ValidationMetrics(ClassificationMetrics):
    """A model after `step` updates, evaluated on the seen domains. Each metric is a weighted mean over `domains`."""

    step: int = 0
    mmd: float | None = None
    domains: dict[str, DomainMetrics] = field(default_factory=dict)
    variant: Variant = "plain"
    inverse_temperature: float | None = None
    # The scores of constant models: the training set's majority class, and its class frequencies.
    majority_accuracy: float | None = None
    prior_cross_entropy: float | None = None

    @classmethod
    def from_domains(
        cls, step: int, domains: dict[str, DomainMetrics], mmd: float | None, variant: Variant = "plain"
    ) -> "ValidationMetrics":
        """Average each metric over the domains in which it is defined."""

        def average(name: str) -> float | None:
            return compute_weighted_mean((getattr(domain, name), domain.weight) for domain in domains.values())

        accuracy = average("accuracy")
        assert accuracy is not None
        means: dict[str, Any] = {name: average(name) for name in ("cross_entropy", *METRIC_NAMES[1:])}
        count = sum(domain.count or 0 for domain in domains.values()) or None
        return cls(accuracy, **means, count=count, step=step, mmd=mmd, domains=domains, variant=variant)

    @property
    def averaged(self) -> bool:
        """Whether the weights are an average, over steps or over trials."""
        return self.variant != "plain"

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.accuracy + (self.cross_entropy or 0.0) + (self.mmd or 0.0))


@dataclass(slots=True)
class TestMetrics(ClassificationMetrics):
    """Metrics on 80% of the test domains' examples. `oracle_accuracy` is on the other 20%."""

    __test__ = False  # pytest would collect a class with this name.

    oracle_accuracy: float = 0.0
    # Examples left out of the metrics because their group also occurs in a seen domain.
    excluded_count: int = 0
    # Set when a fold holds out several domains.
    domains: dict[str, ClassificationMetrics] = field(default_factory=dict)


@dataclass(slots=True)
class Diagnostics:
    """The data of the report's plots for one checkpoint and split, bounded in size."""

    split: Literal["validation", "test"]
    # Row i of `confusion` counts the predictions for examples of `classes[i]`.
    classes: list[str]
    confusion: list[list[int]]
    # (false positive rate, true positive rate), macro-averaged over more than two classes. Empty if undefined.
    roc: list[tuple[float, float]]
    # (mean confidence, accuracy, example count) for each non-empty confidence bin.
    reliability: list[tuple[float, float, int]]


@dataclass(slots=True)
class Evaluation:
    validation: ValidationMetrics
    test: TestMetrics | None = None
    # Of the test split if there is one. An ended trial keeps them only for the checkpoints that a rule prefers.
    diagnostics: Diagnostics | None = None
    weights_checksum: str | None = None


def compute_weighted_mean(values_and_weights: Iterable[tuple[float | None, float]]) -> float | None:
    """The weighted mean of the values that are not None, or None if there are none."""
    pairs = [(value, weight) for value, weight in values_and_weights if value is not None]
    if not pairs:
        return None
    return sum(value * weight for value, weight in pairs) / sum(weight for _, weight in pairs)
