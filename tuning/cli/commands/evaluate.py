import json
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter

from dgtune.cli.commands.predict import ModelDirectory
from dgtune.cli.options import ColumnOptions, DataDir, Plugins
from dgtune.cli.tables import print_table
from dgtune.cli.terminal import create_output_console, show_progress
from dgtune.comparison.metrics import METRIC_LABELS
from dgtune.comparison.tables import Table, format_interval, format_metric, format_percent
from dgtune.models.results import METRIC_NAMES

if TYPE_CHECKING:
    from dgtune.deployment.evaluation import EvaluationMetrics, EvaluationResult

_DEFAULT_COLUMNS = ColumnOptions()


def evaluate(
    model_dir: ModelDirectory,
    dataset: Annotated[str, Parameter(help="Labeled data: a directory, manifest, table, .npz file or dataset name.")],
    /,
    *,
    format: Annotated[Literal["table", "json"], Parameter(help="The output format.")] = "table",
    positive_class: Annotated[
        str | None,
        Parameter(help="The class whose recall is the sensitivity. Default: the second.", allow_leading_hyphen=True),
    ] = None,
    columns: ColumnOptions = _DEFAULT_COLUMNS,
    data_dir: DataDir = None,
    plugin: Plugins = (),
) -> None:
    """Score an exported model on labeled data, overall and by domain. Column options default to those of training."""
    from dgtune.deployment.evaluation import evaluate_directory

    with show_progress() as error_console:
        result = evaluate_directory(model_dir, dataset, columns.to_selection(), positive_class, data_dir, plugin)
    if format == "json":
        print(json.dumps(result.to_json(), indent=2))
    else:
        console = create_output_console()
        for table in _build_tables(result):
            print_table(console, table)
    for warning in result.warnings:
        error_console.print(f"Warning: {warning}", style="yellow")


def _build_tables(result: EvaluationResult) -> list[Table]:
    domains = list(result.domains.items()) if len(result.domains) > 1 else []

    def build_table(
        title: str, columns: list[str], format_row: Callable[[EvaluationMetrics], list[str]], caption: str
    ) -> Table:
        rows = [[name, *format_row(metrics)] for name, metrics in [*domains, ("overall", result.overall)]]
        return Table(title, ["domain", *columns], rows[:-1], rows[-1:], caption)

    def format_with_interval(metrics: EvaluationMetrics, name: str) -> str:
        interval = metrics.intervals.get(name)
        return format_metric(metrics, name) + (f" {format_interval(interval)}" if interval else "")

    other_names = [name for name in METRIC_NAMES if name != "accuracy"]
    tables = [
        build_table(
            "Metrics, %",
            ["examples", "accuracy", "majority class", *(METRIC_LABELS[name] for name in other_names)],
            lambda metrics: [
                f"{metrics.count:,}",
                format_with_interval(metrics, "accuracy"),
                format_percent(metrics.majority_accuracy),
                *(format_metric(metrics, name) for name in other_names),
            ],
            "Brackets: 95% interval. Majority class: the accuracy of always predicting the row's most frequent class.",
        )
    ]
    if result.positive_class is not None:
        tables.append(
            build_table(
                f"Detection of class {result.positive_class!r}, %",
                ["sensitivity", "specificity", "AUROC"],
                lambda metrics: [
                    format_with_interval(metrics, name) for name in ("sensitivity", "specificity", "auroc")
                ],
                "Sensitivity and specificity are at a probability threshold of 0.5.",
            )
        )
    return tables
