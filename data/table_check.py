"""Describes how a table's columns are read, and finds their problems.

All rows are used here. The results are only displayed: a sweep fits its own encoder on training rows.
"""

import re
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dgtune.data.dataset import Dataset
from dgtune.data.table import Column, DecimalMark, Table, format_names, parse_cell
from dgtune.data.table_encoder import CategoricalEncoding, NumericEncoding, TableEncoder
from dgtune.data.table_file import find_ambiguous_number
from dgtune.data.table_fitting import MAX_CATEGORIES, FittedColumn, fit_columns

_MIN_REGRESSION_VALUES = 20
_NUMBER_WITH_UNIT = re.compile(r"[<>~$€£¥]?\s?[+-]?\d.*")
_EXCLUSION_DESCRIPTIONS = {"identifier": "look like identifiers", "constant": "are constant", "empty": "are empty"}


class ColumnDescription(NamedTuple):
    name: str
    interpretation: str
    missing_count: int
    values: str


def describe_columns(table: Table) -> list[ColumnDescription]:
    decimal_mark, results = _fit_all_rows(table)
    descriptions = []
    for name, column, result in zip(table.names, table.columns, results, strict=True):
        is_missing = np.isnan(column.numbers) & (column.text_codes < 0)
        if isinstance(result, NumericEncoding):
            numbers = column.get_numbers(decimal_mark)
            values = f"{np.nanmin(numbers):.6g} to {np.nanmax(numbers):.6g}, mean {result.mean:.6g}"
            descriptions.append(ColumnDescription(name, "numeric", int(np.isnan(numbers).sum()), values))
        elif isinstance(result, CategoricalEncoding):
            values = format_names(result.categories, 5)
            descriptions.append(ColumnDescription(name, "categorical", int(is_missing.sum()), values))
        else:
            descriptions.append(ColumnDescription(name, f"not used: {result}", int(is_missing.sum()), ""))
    return descriptions


def find_table_errors(dataset: Dataset, table: Table, for_training: bool) -> list[str]:
    errors = [message] if (message := find_ambiguous_number(table)) else []
    if not for_training:
        return errors
    if all(isinstance(result, str) for result in _fit_all_rows(table)[1]):
        errors.append(
            "The table has no feature: every column is empty, constant or an identifier. "
            "If it lists image files, pass --path-column."
        )
    numbers = np.array([parse_cell(name)[0] for name in dataset.classes])
    if len(numbers) > _MIN_REGRESSION_VALUES and np.isfinite(numbers).all() and (numbers % 1).any():
        errors.append(
            f"The labels are {len(numbers):,} distinct numbers with fractions. dgtune trains classifiers, so convert "
            "them to classes or pass another --label-column."
        )
    return errors


def find_table_warnings(dataset: Dataset, table: Table, max_listed_items: int) -> list[str]:
    decimal_mark, results = _fit_all_rows(table)
    warnings = []
    for reason, description in _EXCLUSION_DESCRIPTIONS.items():
        if names := [name for name, result in zip(table.names, results, strict=True) if result == reason]:
            warnings.append(f"Columns that {description} are not features: {format_names(names, max_listed_items)}.")
    numeric_encodings = tuple(result for result in results if isinstance(result, NumericEncoding))
    column_warnings = TableEncoder(numeric_encodings, decimal_mark).find_unknown_values(table)
    for column, result in zip(table.columns, results, strict=True):
        if isinstance(result, CategoricalEncoding):
            column_warnings += _describe_categorical_column(result)
        if not isinstance(result, str) and _is_copy_of_label(column, dataset):
            column_warnings.append(
                f"Column {result.name!r} has one value per class, so it reveals the label. "
                f"If it is unavailable at prediction time, pass --ignore-column {result.name!r}."
            )
    warnings += column_warnings[:max_listed_items]
    if len(column_warnings) > max_listed_items:
        warnings.append(f"{len(column_warnings) - max_listed_items:,} more warnings about columns are not shown.")
    return warnings


@lru_cache(maxsize=1)
def _fit_all_rows(table: Table) -> tuple[DecimalMark, list[FittedColumn]]:
    return fit_columns(table, np.arange(len(table)))


def _describe_categorical_column(encoding: CategoricalEncoding) -> list[str]:
    if len(encoding.categories) > 10 and all(map(_NUMBER_WITH_UNIT.fullmatch, encoding.categories)):
        return [
            f"Column {encoding.name!r} is read as categories, such as {format_names(encoding.categories[:2])}. "
            "If these are measurements or dates, convert them to plain numbers."
        ]
    if encoding.has_rare_categories:
        return [f"Column {encoding.name!r} has many categories. Only the {MAX_CATEGORIES} most frequent are features."]
    return []


def _is_copy_of_label(column: Column, dataset: Dataset) -> bool:
    class_count = len(dataset.classes)
    if not 1 < class_count <= len(dataset.labels) / 10 or len(np.unique(column.numbers[:1000])) > class_count + 1:
        return False
    codes = column.encode_categories("mixed")[1]
    return len(np.unique(codes)) == len(np.unique(codes * class_count + dataset.labels)) == class_count
