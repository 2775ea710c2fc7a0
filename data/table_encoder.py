"""Fitted preprocessing that maps a table to model inputs. Exported table models contain a copy of this module."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from dgtune.data.table import Column, DecimalMark, Table, format_names

_BLOCK_ROWS = 16_384
# For warnings. A column without a missing indicator was missing in under 5% of the training rows.
_MAX_MISSING_FRACTION = 0.2
_MIN_EMPTY_COLUMN_LENGTH = 20


@dataclass(frozen=True)
class NumericEncoding:
    """One standardized feature. A missing or text cell is imputed with `mean`, which is 0 after standardization.

    Any other value would shift all predictions in a domain that does not record the column.
    """

    name: str
    has_missing_indicator: bool
    mean: float
    std: float
    # Standardized values are clipped to [-clip, clip].
    clip: float

    @property
    def feature_count(self) -> int:
        return 1 + self.has_missing_indicator

    def write_features(self, column: Column, decimal_mark: DecimalMark, output: np.ndarray) -> None:
        numbers = column.get_numbers(decimal_mark)
        is_missing = np.isnan(numbers)
        with np.errstate(over="ignore"):
            standardized = (np.where(is_missing, self.mean, numbers) - self.mean) / self.std
        output[0] = standardized.clip(-self.clip, self.clip)
        if self.has_missing_indicator:
            output[1] = is_missing

    def find_unknown_cells(self, column: Column, decimal_mark: DecimalMark) -> tuple[np.ndarray, list[str]]:
        indices = np.flatnonzero(column.text_codes >= 0)
        return indices, [column.texts[code] for code in np.unique(column.text_codes[indices])]


@dataclass(frozen=True)
class CategoricalEncoding:
    """One feature per element of `categories`. All are 0 for any other value."""

    name: str
    has_missing_indicator: bool
    categories: tuple[str, ...]
    # True if the training rows contain further categories, which are too rare for a feature.
    has_rare_categories: bool

    @property
    def feature_count(self) -> int:
        return len(self.categories) + self.has_missing_indicator

    def write_features(self, column: Column, decimal_mark: DecimalMark, output: np.ndarray) -> None:
        names, codes = column.encode_categories(decimal_mark)
        codes_by_name = dict(zip(names, range(len(names)), strict=True))
        for index, category in enumerate(self.categories):
            output[index] = codes == codes_by_name.get(category, len(names))
        if self.has_missing_indicator:
            output[-1] = codes < 0

    def find_unknown_cells(self, column: Column, decimal_mark: DecimalMark) -> tuple[np.ndarray, list[str]]:
        names, codes = column.encode_categories(decimal_mark)
        is_unknown = np.array(
            [not self.has_rare_categories and name not in self.categories for name in names] + [False]
        )
        indices = np.flatnonzero(is_unknown[codes])
        return indices, [names[code] for code in np.unique(codes[indices])]


@dataclass(frozen=True)
class TableEncoder:
    """Create one with `fit_table_encoder` or `from_json`."""

    encodings: tuple[NumericEncoding | CategoricalEncoding, ...]
    decimal_mark: DecimalMark

    @property
    def column_names(self) -> tuple[str, ...]:
        """The columns that `transform` requires."""
        return tuple(encoding.name for encoding in self.encodings)

    @property
    def feature_count(self) -> int:
        return sum(encoding.feature_count for encoding in self.encodings)

    def transform(self, table: Table) -> np.ndarray:
        """Return float32 features of shape (len(table), feature_count). Columns are matched by name."""
        columns, decimal_mark = table.get_columns(self.column_names), table.decimal_mark or self.decimal_mark
        features = np.empty((len(table), self.feature_count), np.float32)
        for start in range(0, len(table), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            # Features are written to contiguous rows of a transposed block, which is faster than strided writes.
            block, offset = np.empty(features[rows].shape[::-1], np.float32), 0
            for encoding, column in zip(self.encodings, columns, strict=True):
                output = block[offset : offset + encoding.feature_count]
                encoding.write_features(column.select_rows(rows), decimal_mark, output)
                offset += encoding.feature_count
            features[rows] = block.T
        return features

    def find_unknown_values(self, table: Table) -> list[str]:
        """Return warnings for text among numbers, new categories, unusually many missing cells, and guessed marks."""
        warnings = []
        for encoding, column in zip(self.encodings, table.get_columns(self.column_names), strict=True):
            indices, values = encoding.find_unknown_cells(column, table.decimal_mark or self.decimal_mark)
            if len(indices):
                problem = (
                    "are not numbers and are treated as missing"
                    if isinstance(encoding, NumericEncoding)
                    else "are categories that the training rows do not contain"
                )
                warnings.append(
                    f"Column {encoding.name!r}: {len(indices):,} value(s) {problem}, first in row "
                    f"{table.row_numbers[indices[0]]}: {format_names(values, 5)}."
                )
            warnings += _describe_missing_cells(encoding, column)
            if table.decimal_mark is None:
                warnings += _describe_guessed_separator(encoding.name, column, table.row_numbers, self.decimal_mark)
        return warnings

    def to_json(self) -> dict[str, Any]:
        columns = [
            {"type": "numeric", **asdict(encoding)}
            if isinstance(encoding, NumericEncoding)
            else {"type": "categorical", **asdict(encoding), "categories": list(encoding.categories)}
            for encoding in self.encodings
        ]
        return {"decimal_mark": self.decimal_mark, "columns": columns}

    @classmethod
    def from_json(cls, content: dict[str, Any]) -> "TableEncoder":
        encodings: list[NumericEncoding | CategoricalEncoding] = []
        for column in content["columns"]:
            fields = {key: value for key, value in column.items() if key != "type"}
            if column["type"] == "numeric":
                encodings.append(NumericEncoding(**fields))
            else:
                fields["categories"] = tuple(fields["categories"])
                encodings.append(CategoricalEncoding(**fields))
        return cls(tuple(encodings), content["decimal_mark"])


def _describe_missing_cells(encoding: NumericEncoding | CategoricalEncoding, column: Column) -> list[str]:
    row_count, missing_count = len(column.numbers), int((np.isnan(column.numbers) & (column.text_codes < 0)).sum())
    is_empty = missing_count == row_count >= _MIN_EMPTY_COLUMN_LENGTH
    is_unusual = missing_count > _MAX_MISSING_FRACTION * row_count and not encoding.has_missing_indicator
    if not (is_empty or is_unusual):
        return []
    return [
        f"Column {encoding.name!r}: {missing_count:,} of {row_count:,} value(s) are missing, far more than in the "
        "training rows."
    ]


def _describe_guessed_separator(name: str, column: Column, row_numbers: np.ndarray, mark: DecimalMark) -> list[str]:
    is_scaled = (column.get_numbers(mark) != column.numbers) & ~np.isnan(column.numbers)
    if not is_scaled.any():
        return []
    return [
        f"Column {name!r}: the separator in row {row_numbers[is_scaled.argmax()]} is read as a thousands separator, "
        f"because the training rows have a decimal {mark}."
    ]
