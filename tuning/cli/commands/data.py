"""`dgtune data check` and `dgtune data download`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import App, Parameter

from dgtune.cli.options import ColumnOptions, DataDir, Plugins
from dgtune.cli.terminal import create_output_console, show_progress
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.text import format_count

if TYPE_CHECKING:
    from rich.console import Console

    from dgtune.data.dataset import Dataset

data = App(name="data", help="Check or download a dataset.")

_MAX_LISTED_ITEMS = 100
_MAX_DOMAIN_COLUMNS = 6


@data.command(name="check")
def check_data(
    dataset: Annotated[str, Parameter(help="A name, an image directory, a manifest, a table or an .npz.")],
    /,
    *,
    columns: ColumnOptions | None = None,
    data_dir: DataDir = None,
    plugin: Plugins = (),
) -> int:
    """Count examples by domain and class, show how each column is read, and list every problem."""
    from dgtune.data.catalog import open_dataset
    from dgtune.data.check import Findings, check_dataset
    from dgtune.data.dataset import InvalidDatasetError
    from dgtune.utils.plugins import load_plugins

    load_plugins(plugin)
    console, errors = create_output_console(), list[str]()
    opened_dataset: Dataset | None
    with show_progress():
        try:
            opened_dataset = open_dataset(dataset, data_dir, (columns or ColumnOptions()).to_selection())
        except InvalidDatasetError as error:
            opened_dataset, errors = error.dataset, list(error.problems)
        findings = (
            Findings() if opened_dataset is None else check_dataset(opened_dataset, max_listed_items=_MAX_LISTED_ITEMS)
        )
    if opened_dataset is not None:
        _print_columns(console, opened_dataset)
        _print_counts(console, opened_dataset)
    for warning in findings.warnings + findings.split_warnings:
        console.print(warning, style="yellow", soft_wrap=True)
    if errors := errors + findings.errors:
        message = f"To fix or remove before a sweep ({len(errors):,}):{format_bullet_list(errors, len(errors))}"
        console.print(message, style="red", soft_wrap=True)
        return 2
    console.print("Ready for a sweep.")
    return 0


@data.command(name="download")
def download_data(
    name: Annotated[str, Parameter(help="A public dataset, such as PACS.")], /, *, data_dir: DataDir = None
) -> None:
    """Download, verify and unpack a public dataset, and print its directory."""
    from dgtune.data.catalog import DATASETS, get_default_data_dir
    from dgtune.data.download import download_dataset

    if (source := DATASETS[name].source) is None:
        raise InputError(f"{DATASETS.resolve_name(name)} comes with dgtune, so there is nothing to download.")
    with show_progress():
        print(download_dataset(source, Path(data_dir or get_default_data_dir()).expanduser()))


def _print_columns(console: Console, dataset: Dataset) -> None:
    from dgtune.cli.tables import print_table
    from dgtune.comparison.tables import Table
    from dgtune.data import table
    from dgtune.data.table_check import describe_columns

    if not isinstance(dataset.inputs, table.Table) or dataset.columns is None:
        return
    roles = [(getattr(dataset.columns, role), role) for role in ("label", "domain", "group")]
    roles += [(name, "ignored") for name in dataset.columns.ignored]
    rows = [[name, role, "", ""] for name, role in roles if name is not None]
    rows += [
        [column.name, column.interpretation, f"{column.missing_count:,}", column.values]
        for column in describe_columns(dataset.inputs)
    ]
    print_table(console, Table("Columns", ["column", "read as", "missing", "values"], rows))


def _print_counts(console: Console, dataset: Dataset) -> None:
    from dgtune.cli.tables import print_table
    from dgtune.comparison.tables import Table

    column_names, row_names, row_title, counts = dataset.domains, dataset.classes, "class", dataset.count_examples().T
    if len(column_names) > max(len(row_names), _MAX_DOMAIN_COLUMNS):
        column_names, row_names, row_title, counts = row_names, column_names, "domain", counts.T
    *rows, totals = (
        [name, *(f"{count:,}" for count in [*row, row.sum()])]
        for name, row in zip([*row_names, "all"], [*counts, counts.sum(axis=0)], strict=True)
    )
    groups = "" if dataset.groups is None else f", in {format_count(dataset.groups.max() + 1, 'group')}"
    title = f"Examples by domain and class{groups}"
    print_table(console, Table(title, [row_title, *column_names, "all"], rows, [totals]))
