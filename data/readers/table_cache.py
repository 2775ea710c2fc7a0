"""Caches the parsed columns of a large table file, so that trials memory-map them and do not parse the file again."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from dgtune.data.cache import get_cached_file
from dgtune.data.table import Column, Table, create_constant_array
from dgtune.data.table_file import TableSource
from dgtune.utils.files import compute_checksum
from dgtune.utils.progress import start_task

MIN_CACHED_FILE_BYTES = 10 * 10**6
# Increment this when the parsing of cells or rows changes.
_PARSER_VERSION = 1


def read_columns_with_cache(
    path: Path, source: TableSource, feature_indices: Sequence[int], text_indices: Sequence[int]
) -> tuple[Table, list[list[str]]]:
    """Return the result of `source.read_columns`, where `source` reads the file `path`."""
    import pyarrow as pa

    if path.stat().st_size < MIN_CACHED_FILE_BYTES:
        return source.read_columns(feature_indices, text_indices)

    def write_columns(target: Path) -> None:
        with start_task(f"Reading {path.name}", 0):
            table, text_columns = source.read_columns(feature_indices, text_indices)
        arrays = {"row_numbers": table.row_numbers}
        for index, column in enumerate(table.columns):
            arrays |= {f"numbers_{index}": column.numbers, f"notations_{index}": column.notations}
            if column.texts:
                arrays[f"text_codes_{index}"] = column.text_codes
        for index, cells in enumerate(text_columns):
            arrays[f"cells_{index}"] = pa.array(cells, pa.large_string())
        details = [[column.texts for column in table.columns], source.long_row_numbers, source.short_row_numbers]
        batch = pa.record_batch(arrays, metadata={"details": json.dumps(details)})
        with pa.ipc.new_file(str(target), batch.schema) as writer:
            writer.write_batch(batch)

    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    key = compute_checksum(repr((_PARSER_VERSION, digest, source.header, feature_indices, text_indices)).encode())
    batch = pa.ipc.open_file(pa.memory_map(str(get_cached_file(f"{key}-table", write_columns)))).get_batch(0)
    texts_by_column, source.long_row_numbers, source.short_row_numbers = json.loads(batch.schema.metadata[b"details"])
    columns = tuple(
        Column(
            batch[f"numbers_{index}"].to_numpy(),
            batch[f"notations_{index}"].to_numpy(),
            batch[f"text_codes_{index}"].to_numpy() if texts else create_constant_array(-1, np.int32, len(batch)),
            tuple(texts),
        )
        for index, texts in enumerate(texts_by_column)
    )
    table = Table(tuple(source.header[index] for index in feature_indices), columns, batch["row_numbers"].to_numpy())
    return table, [batch[f"cells_{index}"].to_pylist() for index in range(len(text_indices))]
