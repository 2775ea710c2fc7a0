"""Reads CSV, TSV, Parquet, `.xlsx` and DataFrames in batches. Exported table models contain a copy of this module."""

import csv
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dgtune.data.table import ColumnBuilder, Notation, Table, find_columns, format_names, format_number, get_column_key
from dgtune.utils.errors import InputError, format_bullet_list

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet", ".xlsx")
MAX_COLUMNS = 25_000
MAX_CELLS = 500_000_000
MAX_WORKBOOK_BYTES = 10**9

_DELIMITERS = ",;\t|"
_MAX_HEADER_LINE = 50
_BATCH_CELLS = 500_000
_MIN_BATCH_ROWS = 500

# Row numbers, and one array per requested column.
Batch = tuple[np.ndarray, list["pa.Array"]]


class TableSource:
    """A header, and rows that can be iterated once."""

    def __init__(self, name: str, header: Sequence[str]) -> None:
        if len(header) > MAX_COLUMNS:
            raise InputError(f"{name} has {len(header):,} columns. The limit is {MAX_COLUMNS:,}.")
        self.name = name
        self.header = [column_name.strip() for column_name in header]
        # Filled during iteration. A long row has more values than the header and is skipped. A short row is padded.
        self.long_row_numbers: list[int] = []
        self.short_row_numbers: list[int] = []

    def read_columns(
        self, feature_indices: Sequence[int], text_indices: Sequence[int] = ()
    ) -> tuple[Table, list[list[str]]]:
        """Return the parsed columns at `feature_indices`, and the stripped text of those at `text_indices`."""
        import pyarrow as pa

        builders = [ColumnBuilder() for _ in feature_indices]
        text_columns: list[list[str]] = [[] for _ in text_indices]
        indices, row_numbers, row_count = [*feature_indices, *text_indices], [], 0
        for batch_row_numbers, arrays in self._iterate_batches(indices):
            row_numbers.append(batch_row_numbers)
            row_count += len(batch_row_numbers)
            self._check_size(row_count, len(indices))
            for position, (index, values) in enumerate(zip(indices, arrays, strict=True)):
                try:
                    if position < len(builders):
                        builders[position].append(values)
                    else:
                        cells = values.cast(pa.string()).fill_null("").to_pylist()
                        text_columns[position - len(builders)].extend(map(str.strip, cells))
                except pa.ArrowException as error:
                    raise InputError(
                        f"{self.name}: column {self.header[index]!r} has type {values.type}, which is neither "
                        "numbers nor text. Convert it, or exclude it with --ignore-column."
                    ) from error
        if not row_count:
            raise InputError(f"{self.name} has no usable rows.{format_bullet_list(self.list_malformed_rows())}")
        names = tuple(self.header[index] for index in feature_indices)
        return Table(names, tuple(builder.build() for builder in builders), np.concatenate(row_numbers)), text_columns

    def list_malformed_rows(self) -> list[str]:
        return [f"row {number}: more values than the header has columns" for number in self.long_row_numbers]

    def _check_size(self, row_count: int, column_count: int) -> None:
        if row_count * column_count > MAX_CELLS:
            raise InputError(f"{self.name} has more than the limit of {MAX_CELLS:,} cells. Use fewer rows or columns.")

    def _get_batch_size(self) -> int:
        return max(_MIN_BATCH_ROWS, _BATCH_CELLS // max(1, len(self.header)))

    def _iterate_batches(self, indices: Sequence[int]) -> Iterator[Batch]:
        raise NotImplementedError


class _TextSource(TableSource):
    """Rows of strings with their line numbers. Blank rows and repeated headers are skipped."""

    def __init__(self, name: str, header: list[str], rows: Iterable[tuple[int, list[str]]]) -> None:
        super().__init__(name, header)
        self._raw_header, self._rows = header, rows

    def _iterate_batches(self, indices: Sequence[int]) -> Iterator[Batch]:
        import pyarrow as pa

        width, rows = len(self.header), self._iterate_rows()
        while batch := list(islice(rows, self._get_batch_size())):
            cells = pa.array(list(chain.from_iterable(row for _, row in batch)), pa.large_string())
            arrays = [cells.take(np.arange(index, len(cells), width)) for index in indices]
            yield np.array([number for number, _ in batch]), arrays

    def _iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        width = len(self.header)
        for number, row in self._rows:
            if not any(map(str.strip, row)) or row == self._raw_header:
                continue
            if len(row) == width:
                yield number, row
            elif any(map(str.strip, row[width:])):
                self.long_row_numbers.append(number)
            else:
                if any(self.header[len(row) :]):
                    self.short_row_numbers.append(number)
                yield number, (row + [""] * width)[:width]


class _ParquetSource(TableSource):
    def __init__(self, path: Path) -> None:
        import pyarrow.parquet

        with _convert_parquet_errors(path):
            self._file = pyarrow.parquet.ParquetFile(path)
        # pandas stores an unnamed index as a column.
        self._names = [name for name in self._file.schema_arrow.names if not name.startswith("__index_level_")]
        super().__init__(str(path), self._names)

    def _iterate_batches(self, indices: Sequence[int]) -> Iterator[Batch]:
        self._check_size(self._file.metadata.num_rows, len(indices))
        names, start = [self._names[index] for index in indices], 1
        with _convert_parquet_errors(self.name):
            for batch in self._file.iter_batches(self._get_batch_size(), columns=list(dict.fromkeys(names))):
                yield np.arange(start, start + len(batch)), [batch[name] for name in names]
                start += len(batch)


class _DataFrameSource(TableSource):
    def __init__(self, frame: "pd.DataFrame") -> None:
        super().__init__("The DataFrame", [str(name) for name in frame.columns])
        self._frame = frame

    def _iterate_batches(self, indices: Sequence[int]) -> Iterator[Batch]:
        if len(self._frame):
            yield np.arange(1, len(self._frame) + 1), [convert_series(self._frame.iloc[:, index]) for index in indices]


def convert_series(series: "pd.Series[Any]") -> "pa.Array":
    """Convert a pandas column to Arrow. A column of Python objects, which can have mixed types, becomes text."""
    import pandas as pd
    import pyarrow as pa

    if isinstance(series.dtype, pd.SparseDtype):
        series = pd.Series(series.to_numpy())
    if series.dtype in ("object", "category"):
        series = series.astype(object).map(_format_cell, na_action="ignore").astype("str")
    values = pa.array(series, from_pandas=True)
    return values.combine_chunks() if isinstance(values, pa.ChunkedArray) else values


def open_table_source(source: "str | Path | pd.DataFrame", expected_names: Sequence[str]) -> TableSource:
    """Open a table. Its header is the row that contains the most of `expected_names`, so titles can precede it."""
    if not isinstance(source, str | Path):
        return _DataFrameSource(source)
    path, expected_keys = Path(source), set(map(get_column_key, expected_names))
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if path.suffix.lower() == ".parquet":
        return _ParquetSource(path)
    if path.suffix.lower() == ".xlsx":
        return _open_workbook(path, expected_keys)
    return _open_delimited_text(path, expected_keys)


def read_table(source: "str | Path | pd.DataFrame", column_names: Sequence[str]) -> Table:
    """Read the named columns of a file or DataFrame for inference, in its row order."""
    table_source = open_table_source(source, column_names)
    table, _ = table_source.read_columns(find_columns(column_names, table_source.header, table_source.name))
    problems = table_source.list_malformed_rows()
    problems += [f"row {number}: fewer values than the header has columns" for number in table_source.short_row_numbers]
    if problems:
        raise InputError(f"{table_source.name} has {len(problems):,} unusable row(s):{format_bullet_list(problems)}")
    return replace(table, names=tuple(column_names), decimal_mark=table.detect_decimal_mark())


def find_ambiguous_number(table: Table) -> str | None:
    """Return an error message if a cell such as `1,234` is in a table that has no consistent decimal mark."""
    for name, column in zip(table.names, table.columns, strict=True):
        if len(indices := np.flatnonzero(column.notations == Notation.AMBIGUOUS_COMMA)):
            if table.detect_decimal_mark() in ("point", "comma"):
                return None
            number = column.numbers[indices[0]]
            return (
                f"Row {table.row_numbers[indices[0]]}, column {name!r}: '{f'{number:.3f}'.replace('.', ',')}' can be "
                f"{number:.3f} or {number * 1000:.0f}. Save the table with decimal points and no thousands separators."
            )
    return None


def _score_header(row: Sequence[str], expected_keys: set[str]) -> tuple[int, int]:
    """Return the number of expected names in `row` and, to break ties, the number of cells that contain a letter."""
    keys = list(map(get_column_key, row))
    return len(expected_keys.intersection(keys)), sum(any(map(str.isalpha, key)) for key in keys)


def _open_delimited_text(path: Path, expected_keys: set[str]) -> TableSource:
    best_score, header_index, delimiter = (0, 0), 0, ","
    with _convert_text_errors(path), path.open(encoding="utf-8-sig") as file:
        for index, line in enumerate(islice(file, _MAX_HEADER_LINE)):
            for candidate in _DELIMITERS:
                # A wide line without this delimiter would exceed the csv module's field size limit.
                if candidate in line or len(line) < csv.field_size_limit():
                    row = next(csv.reader([line], delimiter=candidate, skipinitialspace=True), [])
                    if (score := _score_header(row, expected_keys)) > best_score:
                        best_score, header_index, delimiter = score, index, candidate
            if best_score[0] == len(expected_keys):
                break
    rows = _iterate_delimited_rows(path, header_index, delimiter)
    return _TextSource(str(path), next(rows, (0, []))[1], rows)


def _iterate_delimited_rows(path: Path, skipped_line_count: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    with _convert_text_errors(path), path.open(encoding="utf-8-sig") as file:
        lines = islice(file, skipped_line_count, None)
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
        number = skipped_line_count
        try:
            for row in reader:
                yield number + 1, row
                number = skipped_line_count + reader.line_num
        except csv.Error as error:
            raise InputError(f"{path} has a stray or unclosed quote in row {number + 1}: {error}.") from error


def _open_workbook(path: Path, expected_keys: set[str]) -> TableSource:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_WORKBOOK_BYTES:
                raise InputError(f"{path} unpacks to more than {MAX_WORKBOOK_BYTES:,} bytes. Save it as CSV.")
        with CalamineWorkbook.from_path(path) as workbook:
            sheets = {
                name: workbook.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in workbook.sheet_names
            }
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable .xlsx workbook: {error}.") from error
    candidates = [
        (_score_header(_format_cells(row), expected_keys), name, index)
        for name, rows in sheets.items()
        for index, row in enumerate(rows[:_MAX_HEADER_LINE])
    ]
    if not candidates:
        raise InputError(f"{path} has no cells.")
    best_score, sheet_name, header_index = max(candidates, key=lambda candidate: candidate[0])
    matching_sheets = list(dict.fromkeys(name for score, name, _ in candidates if score[0] == best_score[0] > 0))
    if len(matching_sheets) > 1:
        raise InputError(
            f"{path} has the required columns in the sheets {format_names(matching_sheets)}. "
            "Put all rows in one sheet and delete the others."
        )
    header, *rows = sheets[sheet_name][header_index:]
    # A cell far below the table adds up to a million blank rows.
    numbered_rows = (
        (number, _format_cells(row)) for number, row in enumerate(rows, header_index + 2) if row.count("") < len(row)
    )
    return _TextSource(str(path), _format_cells(header), numbered_rows)


def _format_cells(row: Sequence[object]) -> list[str]:
    return list(map(_format_cell, row))


def _format_cell(cell: object) -> str:
    if not isinstance(cell, float):
        return str(cell)
    # A fourth decimal keeps a native 1.025 from being read as 1025.
    text = format_number(float(cell))
    return f"{text}0" if text[-4:-3] == "." and "e" not in text else text


@contextmanager
def _convert_text_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except csv.Error as error:
        raise InputError(f"{path} is not a delimited text file: {error}.") from error


@contextmanager
def _convert_parquet_errors(path: str | Path) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, KeyError) as error:
        raise InputError(f"{path} is not a readable Parquet file: {error}") from error
