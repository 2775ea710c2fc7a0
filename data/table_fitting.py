"""Fits a table's preprocessing. Every decision and statistic uses the training rows only."""

from typing import Literal

import numpy as np

from dgtune.data.identifiers import is_identifier
from dgtune.data.table import Column, DecimalMark, Table
from dgtune.data.table_encoder import CategoricalEncoding, NumericEncoding, TableEncoder
from dgtune.utils.errors import InputError

MAX_CATEGORIES = 32
MAX_FEATURE_VALUES = 2_000_000_000

ExclusionReason = Literal["identifier", "constant", "empty"]
FittedColumn = NumericEncoding | CategoricalEncoding | ExclusionReason

_CLIP_STANDARD_DEVIATIONS = 5.0
_MIN_MISSING_FRACTION_FOR_INDICATOR = 0.05
_MAX_TEXT_FRACTION_IN_NUMERIC_COLUMN = 0.05
# About eight float32 rounding errors.
_RELATIVE_TOLERANCE = 1e-6
# The float64 rounding error of a difference between numbers near 1.
_ABSOLUTE_TOLERANCE = 1e-15


def fit_table_encoder(table: Table, train_indices: np.ndarray) -> TableEncoder:
    """Fit imputation, standardization and one-hot encoding on the rows at `train_indices`."""
    decimal_mark, results = fit_columns(table, train_indices)
    encoder = TableEncoder(tuple(result for result in results if not isinstance(result, str)), decimal_mark)
    if not encoder.encodings:
        raise InputError("The table has no feature: every column is empty, constant or an identifier in training rows.")
    if len(table) * encoder.feature_count > MAX_FEATURE_VALUES:
        raise InputError(
            f"{len(table):,} rows of {encoder.feature_count:,} encoded features exceed the limit of "
            f"{MAX_FEATURE_VALUES:,} values. Exclude categorical columns with --ignore-column."
        )
    return encoder


def fit_columns(table: Table, train_indices: np.ndarray) -> tuple[DecimalMark, list[FittedColumn]]:
    """Return the decimal mark and, for each column, its encoding or the reason that it is not a feature."""
    indices = np.sort(train_indices)
    decimal_mark = table.detect_decimal_mark(indices) or "point"
    return decimal_mark, [
        _fit_column(name, column.select_rows(indices), decimal_mark)
        for name, column in zip(table.names, table.columns, strict=True)
    ]


def _fit_column(name: str, column: Column, decimal_mark: DecimalMark) -> FittedColumn:
    all_numbers = column.get_numbers(decimal_mark)
    numbers, text_count = all_numbers[~np.isnan(all_numbers)], int((column.text_codes >= 0).sum())
    if not len(numbers) + text_count:
        return "empty"
    if is_identifier(name, column):
        return "identifier"
    text_fraction = text_count / (len(numbers) + text_count)
    if text_fraction <= _MAX_TEXT_FRACTION_IN_NUMERIC_COLUMN or (
        text_fraction < 0.5 and len(np.unique(numbers)) > MAX_CATEGORIES
    ):
        return _fit_numeric(name, numbers, len(all_numbers))
    return _fit_categorical(name, *column.encode_categories(decimal_mark))


def _needs_missing_indicator(present_count: int, row_count: int) -> bool:
    return row_count - present_count >= _MIN_MISSING_FRACTION_FOR_INDICATOR * row_count


def _fit_numeric(name: str, numbers: np.ndarray, row_count: int) -> NumericEncoding | ExclusionReason:
    # Bounded so that the variance cannot overflow.
    numbers = numbers.clip(-1e150, 1e150)
    mean, std = float(numbers.mean()), float(numbers.std())
    has_missing_indicator = _needs_missing_indicator(len(numbers), row_count)
    if std <= _RELATIVE_TOLERANCE * abs(mean) + _ABSOLUTE_TOLERANCE:
        # A column of ones and blanks is informative through its missing indicator.
        return NumericEncoding(name, True, mean, 1.0, clip=0.0) if has_missing_indicator else "constant"
    return NumericEncoding(name, has_missing_indicator, mean, std, _CLIP_STANDARD_DEVIATIONS)


def _fit_categorical(name: str, names: list[str], codes: np.ndarray) -> CategoricalEncoding | ExclusionReason:
    counts = np.bincount(codes[codes >= 0], minlength=len(names)).tolist()
    # Ties are broken by name, because the order of `names` depends on rows that are not training rows.
    ranked = sorted((-count, category) for category, count in zip(names, counts, strict=True) if count)
    if len(ranked) == 1 and sum(counts) == len(codes):
        return "constant"
    categories = tuple(sorted(category for _, category in ranked[:MAX_CATEGORIES]))
    has_missing_indicator = _needs_missing_indicator(sum(counts), len(codes))
    return CategoricalEncoding(name, has_missing_indicator, categories, len(ranked) > MAX_CATEGORIES)
