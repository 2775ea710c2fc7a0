"""Applies the column roles of the training data to a new table or manifest, which may lack some of those columns."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from dgtune.data.columns import ColumnSelection
from dgtune.data.readers.roles import list_expected_names
from dgtune.data.table import get_column_key
from dgtune.data.table_file import open_table_source

if TYPE_CHECKING:
    import pandas as pd


def resolve_columns(
    source: Path | pd.DataFrame, options: ColumnSelection, training_columns: ColumnSelection
) -> ColumnSelection:
    """Complete `options` with the training columns that `source` has. The training label is required by default."""
    expected = replace(training_columns, **{role: name for role, name in vars(options).items() if name})
    header_keys = set(map(get_column_key, open_table_source(source, list_expected_names(expected)).header))

    def keep_if_present(name: str | None) -> str | None:
        return name if name is not None and get_column_key(name) in header_keys else None

    default_label = None if "label" in header_keys else training_columns.label
    return ColumnSelection(
        options.label or keep_if_present(training_columns.label) or default_label,
        options.domain or keep_if_present(training_columns.domain),
        options.group or keep_if_present(training_columns.group),
        options.path or keep_if_present(training_columns.path),
        options.ignored or tuple(filter(keep_if_present, training_columns.ignored)),
    )


def resolve_path_column(manifest: Path, training_column: str | None) -> str | None:
    return training_column and resolve_columns(manifest, ColumnSelection(), ColumnSelection(path=training_column)).path
