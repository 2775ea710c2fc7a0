"""Labels, directions and means of classification metrics."""

from collections.abc import Iterable, Sequence
from dataclasses import fields

from dgtune.models.results import ClassificationMetrics
from dgtune.utils.names import resolve_name
from dgtune.utils.statistics import compute_mean

DEFAULT_METRIC = "accuracy"
METRIC_LABELS = {
    "accuracy": "accuracy",
    "balanced_accuracy": "balanced accuracy",
    "auroc": "AUROC",
    "macro_f1": "macro F1",
    "brier": "Brier score",
    "ece": "ECE",
}
_MINIMIZED_METRICS = ("brier", "ece")
_FIELD_NAMES = [field.name for field in fields(ClassificationMetrics)]


def resolve_metric(name: str) -> str:
    """The key of the metric `name`, which may have hyphens in place of underscores."""
    return resolve_name("metric", name.replace("-", "_"), METRIC_LABELS)


def get_direction(metric: str) -> int:
    """1 if higher values of `metric` are better, else -1."""
    return -1 if metric in _MINIMIZED_METRICS else 1


def get_metric(metrics: ClassificationMetrics | None, name: str) -> float | None:
    return None if metrics is None else getattr(metrics, name)


def copy_metrics(metrics: ClassificationMetrics) -> ClassificationMetrics:
    """A copy without the fields of subclasses."""
    return ClassificationMetrics(*(getattr(metrics, name) for name in _FIELD_NAMES))


def compute_defined_mean(values: Iterable[float | None]) -> float | None:
    """The mean of the values that are not None, or None if there are none."""
    return compute_mean([value for value in values if value is not None])


def average_metrics(samples: Sequence[ClassificationMetrics], seed_count: int | None = None) -> ClassificationMetrics:
    """Average each metric where it is defined. `count` is per seed; by default each sample is one seed."""
    result = ClassificationMetrics(0.0)
    for name in ("cross_entropy", "design_effect", *METRIC_LABELS):
        setattr(result, name, compute_defined_mean(getattr(sample, name) for sample in samples))
    result.count = round(sum(sample.count or 0 for sample in samples) / (seed_count or len(samples))) or None
    return result
