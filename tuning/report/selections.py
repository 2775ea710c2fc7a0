"""The data of one cell's selections: their table rows, their metrics and their diagnostic plots."""

from typing import Any

from dgtune.comparison.metrics import METRIC_LABELS
from dgtune.comparison.selections import Selection
from dgtune.comparison.tables import ABSENT, format_checkpoint, format_hyperparameters, format_metric, format_percent
from dgtune.models.results import METRIC_NAMES, ClassificationMetrics
from dgtune.store.records import TrialRecord

SELECTION_COLUMNS = ["rule", "checkpoint", "validation accuracy, %", "test accuracy, %", "CE", "MMD", "hyperparameters"]
METRIC_COLUMNS = ["split", "examples", *(METRIC_LABELS[name] for name in METRIC_NAMES)]


def build_selection_data(selections: list[Selection], records: dict[int, TrialRecord]) -> dict[str, Any]:
    """Rules that select the same checkpoint share an entry of `models`."""
    model_indices: dict[tuple[int, int, str], int] = {}
    models: list[dict[str, Any]] = []
    entries = []
    for selection in selections:
        checkpoint_key = selection.trial, selection.step, selection.variant
        if checkpoint_key not in model_indices:
            model_indices[checkpoint_key] = len(models)
            models.append(_build_model(selection, records[selection.trial]))
        entries.append({"rule": selection.rule, "modelIndex": model_indices[checkpoint_key]})
    return {"selections": entries, "models": models}


def _build_model(selection: Selection, record: TrialRecord) -> dict[str, Any]:
    splits = [("validation", selection.validation_metrics)]
    if selection.test_metrics is not None:
        splits.append(("test", selection.test_metrics))
    if len(selection.site_metrics) > 1:
        splits += [(f"test: {site}", metrics) for site, metrics in selection.site_metrics.items()]
    return {
        "trial": selection.trial,
        "variant": selection.variant,
        "step": selection.step,
        "crossEntropy": selection.cross_entropy,
        "mmd": selection.mmd,
        "validationAccuracy": selection.validation_accuracy,
        "testAccuracy": selection.test_accuracy,
        # The values of `SELECTION_COLUMNS` after the rule.
        "row": [
            format_checkpoint(selection),
            format_percent(selection.validation_accuracy),
            format_percent(selection.test_accuracy),
            *(ABSENT if value is None else f"{value:.4f}" for value in (selection.cross_entropy, selection.mmd)),
            format_hyperparameters(selection.hyperparameters) or ABSENT,
        ],
        "metricRows": [_format_metric_row(split, metrics) for split, metrics in splits],
        "diagnostics": record.get_evaluation(selection.checkpoint).diagnostics,
    }


def _format_metric_row(split: str, metrics: ClassificationMetrics) -> list[str]:
    count = ABSENT if metrics.count is None else f"{metrics.count:,}"
    return [split, count, *(format_metric(metrics, name) for name in METRIC_NAMES)]
