"""Reading validation metrics from the results that Tune passes to a searcher or a scheduler."""

from collections.abc import Mapping
from typing import Any

from dgtune.models.results import ValidationMetrics
from dgtune.rules import Accuracy, Rule
from dgtune.utils.errors import InputError


def parse_result(result: Mapping[str, Any], rule: Rule) -> ValidationMetrics:
    """A result holds `cross_entropy`, `mmd`, `accuracy` and `step` as numbers."""
    cross_entropy, mmd = (None if result.get(key) is None else float(result[key]) for key in ("cross_entropy", "mmd"))
    step = int(result.get("step", result["training_iteration"]))
    checkpoint = ValidationMetrics(float(result.get("accuracy", 0.0)), cross_entropy, step=step, mmd=mmd)
    is_accuracy_missing = isinstance(rule, Accuracy) and "accuracy" not in result
    if missing_metric := "accuracy" if is_accuracy_missing else rule.get_missing_metric(checkpoint):
        raise InputError(f"The objective needs {missing_metric}. Report step, cross_entropy, mmd and accuracy to Tune.")
    return checkpoint
