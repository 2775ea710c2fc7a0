"""Rendering tables and comparisons in the terminal."""

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column
from rich.table import Table as RichTable
from rich.text import Text

from dgtune.comparison.compare import Comparison
from dgtune.comparison.markup import replace_control_characters
from dgtune.comparison.model_tables import build_recommendation_tables, describe_recommendation
from dgtune.comparison.recommendation import Recommendation
from dgtune.comparison.remarks import get_remarks
from dgtune.comparison.rule_tables import build_rule_tables, build_selection_tables
from dgtune.comparison.tables import Table, format_hyperparameters

_ORACLE_STYLE = "dim italic"
# The padding and the divider between two columns.
_COLUMN_GAP = 2


def print_text(console: Console, text: str, style: str | None = None) -> None:
    console.print(_create_text(text), style=style)


def print_table(console: Console, table: Table) -> None:
    """Print `table`, split between columns if it is wider than the console."""
    print_text(console, table.title, "bold")
    for part_index, indices in enumerate(_partition_columns(table, console.width)):
        columns = [
            Column(
                _create_text(table.columns[index]),
                justify="left" if index in table.text_columns else "right",
                overflow="fold",
                style=_ORACLE_STYLE if index == table.oracle_column else "",
                header_style=_ORACLE_STYLE if index == table.oracle_column else "",
            )
            for index in indices
        ]
        rendered = RichTable(*columns, box=box.HORIZONTALS, show_edge=False, pad_edge=False, collapse_padding=True)
        for row_index, row in enumerate([*table.rows, *table.footer]):
            rendered.add_row(
                *(_create_text(row[index]) for index in indices),
                style=_ORACLE_STYLE if row_index == table.oracle_row else None,
                end_section=row_index == len(table.rows) - 1,
            )
        console.print(*([""] if part_index else []), rendered)
    if table.caption:
        print_text(console, table.caption, "dim")
    console.print()


def print_best_model(console: Console, recommendation: Recommendation) -> None:
    print_text(console, describe_recommendation(recommendation), "bold")
    if recommendation.selection.variant != "soup":
        print_text(console, format_hyperparameters(recommendation.selection.hyperparameters), "dim")
    console.print()


def print_comparison(
    console: Console, comparison: Comparison, with_selections: bool, with_details: bool = True
) -> None:
    for recommendation in comparison.recommendations:
        print_best_model(console, recommendation)
        for table in build_recommendation_tables(comparison, recommendation):
            print_table(console, table)
    for table in [*build_rule_tables(comparison), *(build_selection_tables(comparison) if with_selections else ())]:
        if with_details or not table.is_detail:
            print_table(console, table)
    for remark in get_remarks(comparison):
        print_text(console, remark)


def _partition_columns(table: Table, width: int) -> list[list[int]]:
    """Groups of column indices that fit in `width`, each starting with 0. Text columns can wrap; numbers cannot."""
    texts_by_column = zip(table.columns, *table.rows, *table.footer, strict=True)
    widths = [max(map(cell_len, texts)) + _COLUMN_GAP for texts in texts_by_column]
    parts = [[0]]
    for index in range(1, len(widths)):
        fits = sum(widths[member] for member in [*parts[-1], index]) - _COLUMN_GAP <= width
        if not (fits or len(parts[-1]) == 1 or index in table.text_columns):
            parts.append([0])
        parts[-1].append(index)
    return parts


def _create_text(text: str) -> Text:
    return Text(replace_control_characters(text))
