"""A table of feature columns, and the parser of its cells. Exported table models contain a copy of this module.

Each cell is parsed independently of all other cells, so that one domain's values cannot change how another's are read.
"""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Literal

import numpy as np

from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name

if TYPE_CHECKING:
    import pyarrow as pa

DecimalMark = Literal["point", "comma", "mixed"]

_SPREADSHEET_ERRORS = ("#n/a", "#div/0!", "#value!", "#ref!", "#num!", "#name?", "#null!")
MISSING_MARKERS = frozenset(("", "?", "-", ".", "na", "n/a", "<na>", "nan", "nat", "null", *_SPREADSHEET_ERRORS))

_PLAIN_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?", re.ASCII)
_GROUPED_NUMBER = re.compile(
    r"(?P<whole>[+-]?[1-9]\d{0,2}(?P<separator>[.,'’ ])(\d{2,3}(?P=separator))*\d{3})"  # noqa: RUF001
    r"((?!(?P=separator))(?P<mark>[.,])(?P<fraction>\d+))?",
    re.ASCII,
)
_ACCOUNTING_NEGATIVE = re.compile(r"\((\d[\d., ]*)\)|(\d[\d., ]*)-")


class Notation(IntEnum):
    """What a cell's text shows about the decimal mark. `1.234` and `1,234` are ambiguous: 1.234 or 1234."""

    NEUTRAL = 0
    DECIMAL_POINT = 1
    DECIMAL_COMMA = 2
    AMBIGUOUS_POINT = 3
    AMBIGUOUS_COMMA = 4


@dataclass(frozen=True, eq=False)
class Column:
    """One column's cells. Each is a number, a text or missing."""

    # Float64. NaN for a text or missing cell. An ambiguous cell has its decimal reading.
    numbers: np.ndarray
    # One uint8 `Notation` per cell.
    notations: np.ndarray
    # Int32 indices into `texts`. -1 for a number or missing cell.
    text_codes: np.ndarray
    texts: tuple[str, ...] = ()

    def select_rows(self, indices: np.ndarray | slice) -> "Column":
        numbers = self.numbers[indices]
        text_codes = self.text_codes[indices] if self.texts else create_constant_array(-1, np.int32, len(numbers))
        return Column(numbers, self.notations[indices], text_codes, self.texts)

    def get_numbers(self, decimal_mark: DecimalMark) -> np.ndarray:
        """Return the numbers, with the separator of an ambiguous cell read according to `decimal_mark`."""
        if decimal_mark == "mixed":
            return self.numbers
        is_grouped = self.notations == (
            Notation.AMBIGUOUS_COMMA if decimal_mark == "point" else Notation.AMBIGUOUS_POINT
        )
        return np.where(is_grouped, np.rint(self.numbers * 1000), self.numbers) if is_grouped.any() else self.numbers

    def encode_categories(self, decimal_mark: DecimalMark) -> tuple[list[str], np.ndarray]:
        """Return category names, and each cell's index among them (-1 if missing). `1` and `1.0` are one category."""
        numbers, codes = self.get_numbers(decimal_mark), self.text_codes.astype(np.int64)
        is_number = ~np.isnan(numbers)
        distinct_numbers, number_codes = np.unique(numbers[is_number], return_inverse=True)
        codes[is_number] = number_codes + len(self.texts)
        return [*self.texts, *map(format_number, distinct_numbers.tolist())], codes


@dataclass(frozen=True, eq=False)
class Table:
    """Named columns of equal length."""

    names: tuple[str, ...]
    columns: tuple[Column, ...]
    # Each row's line number in a text file or spreadsheet. For Parquet and DataFrames, its position from 1.
    row_numbers: np.ndarray
    # Set for inference, where a file's own notation overrides that of the training rows.
    decimal_mark: DecimalMark | None = None

    def __len__(self) -> int:
        return len(self.row_numbers)

    def get_columns(self, names: Sequence[str]) -> list[Column]:
        return [self.columns[index] for index in find_columns(names, self.names, "The table")]

    def select_rows(self, indices: np.ndarray | slice) -> "Table":
        columns = tuple(column.select_rows(indices) for column in self.columns)
        return replace(self, columns=columns, row_numbers=self.row_numbers[indices])

    def detect_decimal_mark(self, indices: np.ndarray | slice = slice(None)) -> DecimalMark | None:
        """Return the mark of the unambiguous cells in the rows at `indices`, or None if there is no such cell.

        Only columns that contain mostly numbers count, because `1,2` in a column of texts can be a list.
        """
        has_point = has_comma = False
        for column in self.columns:
            if column.texts and (column.text_codes[indices] >= 0).sum() > np.isfinite(column.numbers[indices]).sum():
                continue
            notations = column.notations[indices]
            has_point = has_point or bool((notations == Notation.DECIMAL_POINT).any())
            has_comma = has_comma or bool((notations == Notation.DECIMAL_COMMA).any())
        if has_comma:
            return "mixed" if has_point else "comma"
        return "point" if has_point else None

    def iterate_buffers(self) -> Iterator[bytes | memoryview]:
        """Yield the table's content for hashing."""
        for name, column in zip(self.names, self.columns, strict=True):
            yield ascii((name, column.texts)).encode()
            yield np.ascontiguousarray(column.numbers).data
            yield np.ascontiguousarray(column.notations).data
            if column.texts:
                yield np.ascontiguousarray(column.text_codes).data


def get_column_key(name: str) -> str:
    """Return the form in which column names are compared: `Blood Pressure` equals `blood_pressure`."""
    return re.sub(r"[\s_]+", " ", casefold_name(name))


def find_columns(names: Sequence[str], header: Sequence[str], source_name: str) -> list[int]:
    """Return the index in `header` of each of `names`. An exact match takes precedence over a match of keys."""
    exact_matches: dict[str, list[int]] = {}
    key_matches: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        exact_matches.setdefault(name, []).append(index)
        key_matches.setdefault(get_column_key(name), []).append(index)
    matches = [exact_matches.get(name) or key_matches.get(get_column_key(name), []) for name in names]
    if missing_names := [name for name, indices in zip(names, matches, strict=True) if not indices]:
        raise InputError(
            f"{source_name} has no column named {format_names(missing_names)}. It has: {format_names(header)}."
        )
    for name, indices in zip(names, matches, strict=True):
        if len(indices) > 1:
            raise InputError(f"{source_name} has {len(indices)} columns named {name!r}. Rename or delete one.")
    return [indices[0] for indices in matches]


def format_names(names: Sequence[str], limit: int = 20) -> str:
    listed = ", ".join(repr(name[:60]) for name in names[:limit]) or "none"
    return listed if len(names) <= limit else f"{listed} and {len(names) - limit:,} more"


def format_number(number: float) -> str:
    return str(int(number)) if number.is_integer() and abs(number) < 1e16 else repr(number)


def parse_cell(cell: str) -> tuple[float, Notation, str | None]:
    """Return a cell's number (else NaN), its notation, and its case-folded text (None for a number or missing)."""
    text = " ".join(casefold_name(cell).split())
    if text in MISSING_MARKERS:
        return math.nan, Notation.NEUTRAL, None
    digits = text.replace("−", "-")
    if match := _ACCOUNTING_NEGATIVE.fullmatch(digits):
        digits = f"-{match[1] or match[2]}"
    number, notation = math.nan, Notation.NEUTRAL
    if _PLAIN_NUMBER.fullmatch(digits):
        number = float(digits.replace(",", "."))
        is_ambiguous = digits[-4:-3] in (".", ",") and 1 <= abs(number) < 1000
        if "," in digits:
            notation = Notation.AMBIGUOUS_COMMA if is_ambiguous else Notation.DECIMAL_COMMA
        elif "." in digits:
            notation = Notation.AMBIGUOUS_POINT if is_ambiguous else Notation.DECIMAL_POINT
    elif match := _GROUPED_NUMBER.fullmatch(digits):
        number = float(f"{match['whole'].replace(match['separator'], '')}.{match['fraction'] or 0}")
        if match["mark"] == "," or match["separator"] == ".":
            notation = Notation.DECIMAL_COMMA
        elif match["mark"] == "." or match["separator"] == ",":
            notation = Notation.DECIMAL_POINT
    return (number, notation, None) if math.isfinite(number) else (math.nan, Notation.NEUTRAL, text)


class ColumnBuilder:
    """Builds a `Column` from batches of Arrow values."""

    def __init__(self) -> None:
        self._batches: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []
        self._text_codes: dict[str, int] = {}

    def append(self, values: "pa.Array") -> None:
        import pyarrow as pa

        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
            numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            if not np.isinf(numbers).any():
                notations = create_constant_array(Notation.NEUTRAL, np.uint8, len(values))
                self._batches.append((numbers, notations, create_constant_array(-1, np.int32, len(values))))
                return
        cells = values.cast(pa.string())
        # A failed cast to numbers is slow, so it is not attempted after a batch that was mostly text.
        is_text = bool(self._batches) and (self._batches[-1][2] >= 0).mean() > 0.5
        self._batches.append((None if is_text else _parse_plain_numbers(cells)) or self._parse_distinct_cells(cells))

    def build(self) -> Column:
        """Return the column and release the batches."""
        numbers, notations, text_codes = zip(*self._batches, strict=True)
        self._batches = []
        row_count = sum(map(len, numbers))
        all_codes = np.concatenate(text_codes) if self._text_codes else create_constant_array(-1, np.int32, row_count)
        return Column(np.concatenate(numbers), np.concatenate(notations), all_codes, tuple(self._text_codes))

    def _parse_distinct_cells(self, cells: "pa.Array") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        encoded = cells.fill_null("").dictionary_encode()
        numbers, notations, texts = zip(*map(parse_cell, encoded.dictionary.to_pylist()), strict=True)
        codes = [-1 if text is None else self._text_codes.setdefault(text, len(self._text_codes)) for text in texts]
        indices = encoded.indices.to_numpy()
        return np.array(numbers)[indices], np.array(notations, np.uint8)[indices], np.array(codes, np.int32)[indices]


def _parse_plain_numbers(cells: "pa.Array") -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    """A vectorized `parse_cell`. Returns None unless each cell is an ungrouped number or a common missing marker."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = cells.fill_null("")
    comma_positions = pc.find_substring(cells, ",").to_numpy()
    has_comma = comma_positions >= 0
    if has_comma.any():
        cells = pc.replace_substring(cells, ",", ".")
    is_missing = pc.is_in(cells, pa.array(["", "?", "NA", "N/A"]))
    try:
        values = pc.if_else(is_missing, None, cells) if is_missing.true_count else cells
        numbers = values.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None
    if np.isfinite(numbers).sum() + is_missing.true_count != len(cells):
        return None
    mark_positions = pc.find_substring(cells, ".").to_numpy()
    magnitudes = np.abs(numbers)
    is_ambiguous = (pc.binary_length(cells).to_numpy() - mark_positions == 4) & (magnitudes >= 1) & (magnitudes < 1000)
    notations = np.where(mark_positions >= 0, Notation.DECIMAL_POINT + has_comma + 2 * is_ambiguous, Notation.NEUTRAL)
    return numbers, notations.astype(np.uint8), create_constant_array(-1, np.int32, len(cells))


def create_constant_array(value: int, dtype: type[np.generic], length: int) -> np.ndarray:
    """Return a constant read-only array that occupies the memory of one element."""
    return np.broadcast_to(np.array(value, dtype), length)
