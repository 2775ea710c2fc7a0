"""A comparison as JSON, CSV, Markdown, LaTeX or HTML."""

import html
from collections import Counter
from dataclasses import asdict

import msgspec

from dgtune.comparison.compare import Comparison
from dgtune.comparison.markup import (
    escape_latex,
    escape_markdown,
    format_html_table,
    format_latex_table,
    format_markdown_table,
)
from dgtune.comparison.model_tables import build_model_tables, describe_recommendation
from dgtune.comparison.remarks import get_remarks
from dgtune.comparison.rule_tables import build_rule_tables, build_selection_tables
from dgtune.comparison.tables import Table
from dgtune.utils.spreadsheet import format_csv

# New columns go last, so that the positions of the existing ones do not change.
_CSV_COLUMNS = (
    *("dataset", "algorithm", "test_domain", "rule", "mean", "stderr", "n", "validation_accuracy", "balanced_accuracy"),
    *("neutral_pool", "backbone", "metric", "validation_mean", "near_constant_count"),
)


def format_json(comparison: Comparison) -> str:
    return msgspec.json.format(msgspec.json.encode(comparison)).decode() + "\n"


def format_summary_csv(comparison: Comparison) -> str:
    """The summary rows, then the averages of the datasets that have several test domains."""
    test_domains = {(cell.dataset, cell.test_domain) for cell in comparison.cells if cell.test_domain is not None}
    counts = Counter(dataset for dataset, _ in test_domains)
    summaries = [*comparison.summary, *(average for average in comparison.averages if counts[average.dataset] > 1)]
    rows = (asdict(summary) | {"neutral_pool": comparison.neutral} for summary in summaries)
    return format_csv([_CSV_COLUMNS, *([row[name] for name in _CSV_COLUMNS] for row in rows)])


def format_markdown(comparison: Comparison, with_selections: bool = False) -> str:
    blocks = list(map(escape_markdown, _get_headlines(comparison)))
    for table in _build_tables(comparison, with_selections):
        blocks += [f"### {escape_markdown(table.title)}", format_markdown_table(table), escape_markdown(table.caption)]
    return "\n\n".join(filter(None, [*blocks, *map(escape_markdown, get_remarks(comparison))])) + "\n"


def format_latex(comparison: Comparison, with_selections: bool = False) -> str:
    blocks = [
        r"% Needs \usepackage{booktabs,adjustbox}.",
        *map(escape_latex, _get_headlines(comparison)),
        *map(format_latex_table, _build_tables(comparison, with_selections)),
        *map(escape_latex, get_remarks(comparison)),
    ]
    return "\n\n".join(blocks) + "\n"


def format_html(comparison: Comparison) -> str:
    """A fragment for notebooks, without the detail tables."""
    blocks = [
        *(f"<p><b>{html.escape(line)}</b></p>" for line in _get_headlines(comparison)),
        *(format_html_table(table) for table in _build_tables(comparison, False) if not table.is_detail),
        *(f"<p>{html.escape(line)}</p>" for line in get_remarks(comparison)),
    ]
    return "\n".join(blocks)


def _get_headlines(comparison: Comparison) -> list[str]:
    return [line for item in comparison.recommendations for line in (describe_recommendation(item), *item.warnings)]


def _build_tables(comparison: Comparison, with_selections: bool) -> list[Table]:
    selection_tables = build_selection_tables(comparison) if with_selections else []
    return [*build_model_tables(comparison), *build_rule_tables(comparison), *selection_tables]
