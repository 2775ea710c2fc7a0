"""Selections and trials as pandas DataFrames."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from dgtune.comparison.compare import Comparison, open_results
from dgtune.comparison.domainbed import DomainBedSweep
from dgtune.comparison.metrics import METRIC_LABELS, get_metric
from dgtune.models.hyperparameters import Value
from dgtune.models.results import ClassificationMetrics

if TYPE_CHECKING:
    import pandas as pd

_METRIC_NAMES = (*METRIC_LABELS, "cross_entropy", "count")
_METRIC_COLUMNS = [f"{split}_{name}" for split in ("validation", "test") for name in _METRIC_NAMES]
_CELL_COLUMNS = ["dataset", "algorithm", "test_domain", "seed", "backbone"]
_SELECTION_COLUMNS = [
    *_CELL_COLUMNS,
    *("rule", "trial", "step", "variant", "score", "mmd", "regret", "rank_correlation"),
    *("excluded_count", "is_near_constant", "directory"),
]
_CHECKPOINT_COLUMNS = [*_CELL_COLUMNS, "trial", "state", "step", "variant", "mmd"]


def load_trials(out: str | Path) -> pd.DataFrame:
    """Load the metrics of every recorded checkpoint.

    Args:
        out: A sweep's directory or URI, or DomainBed's output directory.

    Returns:
        One row for each trial, step and variant (plain, averaged or soup), with the cell, `trial`, `state`, `mmd` and
        the columns `validation_METRIC`, `test_METRIC` and `hp_NAME`. A soup's `trial` is -1. A trial with no
        checkpoint has one row without metrics. The auxiliary trials of `leave-one-out` are omitted.

    Example:
        >>> trials = dgtune.load_trials("runs/demo")
        >>> trials.groupby(["algorithm", "trial"])["validation_accuracy"].max()
    """
    sweep, rows = open_results(out), []
    for cell in sweep.cells:
        for number, record in sweep.get_records(cell).items():
            trial = asdict(cell) | {"trial": number, "state": str(record.state)}
            trial |= _flatten_hyperparameters(record.hyperparameters)
            if isinstance(sweep, DomainBedSweep):
                trial["directory"] = sweep.directories[record.key]
            rows += [
                trial
                | {"step": item.validation.step, "variant": item.validation.variant, "mmd": item.validation.mmd}
                | _flatten_metrics(item.validation, item.test)
                for item in record.iterate_evaluations()
            ] or [trial]
    return _create_dataframe(rows, _CHECKPOINT_COLUMNS)


def convert_selections(comparison: Comparison) -> pd.DataFrame:
    winners = {(winner.cell, winner.rule) for winner in comparison.best}
    rows = [
        {name: getattr(selection, name) for name in _SELECTION_COLUMNS}
        | {"is_best": (selection.cell, selection.rule) in winners}
        | _flatten_metrics(selection.validation_metrics, selection.test_metrics)
        | _flatten_hyperparameters(selection.hyperparameters)
        for selection in comparison.selections
    ]
    return _create_dataframe(rows, [*_SELECTION_COLUMNS, "is_best"])


def _flatten_metrics(validation: ClassificationMetrics, test: ClassificationMetrics | None) -> dict[str, object]:
    values = (get_metric(metrics, name) for metrics in (validation, test) for name in _METRIC_NAMES)
    return dict(zip(_METRIC_COLUMNS, values, strict=True))


def _flatten_hyperparameters(hyperparameters: Mapping[str, Value]) -> dict[str, object]:
    return {f"hp_{name}": value for name, value in hyperparameters.items()}


def _create_dataframe(rows: list[dict[str, object]], leading_columns: list[str]) -> pd.DataFrame:
    import pandas as pd

    frame = pd.DataFrame(rows)
    frame = frame.reindex(columns=list(dict.fromkeys([*leading_columns, *_METRIC_COLUMNS, *frame.columns])))
    # A column in which every value is None would have the dtype object.
    return frame.astype(dict.fromkeys(["mmd", *_METRIC_COLUMNS], float))
