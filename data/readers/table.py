"""Reads a CSV, TSV, Parquet or `.xlsx` file as a dataset: a manifest if it has a path column, otherwise a table."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dgtune.data.categories import MISSING_NAMES, find_missing_names, format_row_numbers, strip_zero_fraction
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import DEFAULT_DOMAIN, Dataset, encode_dataset, require_valid
from dgtune.data.identifiers import count_distinct_values
from dgtune.data.readers.manifest import read_manifest
from dgtune.data.readers.roles import ColumnRoles, list_expected_names, resolve_roles
from dgtune.data.readers.table_cache import read_columns_with_cache
from dgtune.data.table import MISSING_MARKERS, Table, find_columns
from dgtune.data.table_file import TableSource, open_table_source
from dgtune.utils.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

_ColumnReader = Callable[[Sequence[int], Sequence[int]], tuple[Table, list[list[str]]]]

# A column named `group` with fewer values is more likely a treatment arm.
_MIN_GROUP_COUNT = 5
# `-` is a valid label beside `+`, and `NA` is a valid domain.
_MISSING_NAMES = {"label": MISSING_MARKERS - {"-"}, "domain": MISSING_NAMES, "group": MISSING_MARKERS}


def read_table_file(path: "Path | pd.DataFrame", columns: ColumnSelection, require_domain: bool = True) -> Dataset:
    source = open_table_source(path, list_expected_names(columns))
    roles = resolve_roles(source.name, source.header, columns, require_domain)
    if "path" in roles.indices:
        return read_manifest(source, roles, path.parent if isinstance(path, Path) else Path.cwd())
    read_columns = partial(read_columns_with_cache, path, source) if isinstance(path, Path) else source.read_columns
    dataset = _read_table(source, read_columns, roles, for_inference=not require_domain)
    if (
        require_domain
        and columns.group is None
        and dataset.groups is not None
        and len(np.unique(dataset.groups)) < _MIN_GROUP_COUNT
    ):
        name = source.header[roles.indices["group"]]
        error = (
            f"Column {name!r} has fewer than {_MIN_GROUP_COUNT} values, so it is unlikely to identify patients. "
            f"Rename it to make it a feature, or pass --ignore-column {name!r}. "
            f"To split by it, pass --group-column {name!r}."
        )
        return replace(dataset, errors=(*dataset.errors, error))
    return dataset


def _read_table(source: TableSource, read_columns: _ColumnReader, roles: ColumnRoles, for_inference: bool) -> Dataset:
    feature_indices = [index for index in roles.get_unassigned_indices() if source.header[index]]
    if not feature_indices:
        raise InputError(f"{source.name} has no feature column. If it lists image files, pass --path-column.")
    feature_names = [source.header[index] for index in feature_indices]
    find_columns(feature_names, feature_names, source.name)  # Rejects duplicate names.
    other_indices = [index for index in roles.get_unassigned_indices() if not source.header[index]]
    candidate_indices = roles.find_group_candidates()
    other_indices += [index for index in roles.ignored_indices if index in candidate_indices]
    parsed_indices = feature_indices + other_indices
    parsed, text_columns = read_columns(parsed_indices, list(roles.indices.values()))
    table = Table(tuple(feature_names), parsed.columns[: len(feature_indices)], parsed.row_numbers)
    if for_inference:
        table = replace(table, decimal_mark=table.detect_decimal_mark())

    problems, is_usable, values = source.list_malformed_rows(), np.ones(len(table), bool), {}
    for (role, index), cells in zip(roles.indices.items(), text_columns, strict=True):
        if (is_missing := find_missing_names(cells, _MISSING_NAMES[role])).any():
            problems.append(
                f"The {role} (column {source.header[index]!r}) is missing in row "
                f"{format_row_numbers(table.row_numbers[is_missing])}. Supply it, or delete those rows."
            )
            is_usable &= ~is_missing
        names = {cell: strip_zero_fraction(cell) for cell in set(cells)}
        values[role] = np.array([names[cell] for cell in cells], object)
    if not is_usable.any():
        return require_valid(None, problems, source.name)
    if not is_usable.all():
        table = table.select_rows(np.flatnonzero(is_usable))
        values = {role: names[is_usable] for role, names in values.items()}
    domains = values.get("domain", [DEFAULT_DOMAIN] * len(table))
    dataset, name_problems = encode_dataset(table, values["label"], domains, values.get("group"), table.row_numbers)

    warnings = []
    for index, column in zip(parsed_indices, parsed.columns, strict=True):
        if index in candidate_indices:
            warnings += roles.describe_repeated_identifier(index, *count_distinct_values(column))
        elif not source.header[index] and count_distinct_values(column)[1]:
            warnings.append(f"Column {index + 1} has no name, so it is not a feature.")
    if source.short_row_numbers:
        warnings.append(
            f"Row {format_row_numbers(source.short_row_numbers)} has fewer values than the header has columns. "
            "The absent values are treated as missing."
        )
    warnings += roles.find_misspelled_group()
    dataset = replace(dataset, columns=roles.to_selection(), warnings=tuple(warnings))
    return require_valid(dataset, problems + name_problems, source.name)
