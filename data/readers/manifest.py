"""Reads a manifest: a table file with the columns path, label, domain and optionally group."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from dgtune.data.dataset import DEFAULT_DOMAIN, Dataset, encode_dataset, require_valid
from dgtune.data.images import ImageFiles
from dgtune.data.readers.roles import ColumnRoles
from dgtune.data.table import find_columns
from dgtune.data.table_file import TableSource, open_table_source
from dgtune.utils.errors import InputError, format_bullet_list


def read_manifest(source: TableSource, roles: ColumnRoles, directory: Path) -> Dataset:
    """Read the examples that `source` lists. Relative paths start at `directory`."""
    candidate_indices = roles.find_group_candidates()
    table, text_columns = source.read_columns([], [*roles.indices.values(), *candidate_indices])
    problems = source.list_malformed_rows()
    # By absolute path: the row number, and the value of each role.
    entries: dict[str, tuple[int, dict[str, str]]] = {}
    for number, cells in zip(table.row_numbers.tolist(), zip(*text_columns, strict=True), strict=True):
        entry = dict(zip(roles.indices, cells, strict=False))
        if not any(entry.values()) and source.name.lower().endswith(".parquet"):
            continue
        if empty_roles := [role for role, value in entry.items() if not value]:
            problems.append(f"row {number}: no {' or '.join(empty_roles)}")
        elif not (path := resolve_image_path(directory, entry["path"])).is_file():
            problems.append(f"row {number}: there is no file {path}")
        elif (first_number := entries.setdefault(str(path), (number, entry))[0]) != number:
            problems.append(f"row {number}: {entry['path']} is already listed in row {first_number}")
    if not entries:
        return require_valid(None, problems or ["It lists no images."], source.name)
    # Sorted, so that reordering the rows changes no split.
    paths = sorted(entries)
    values = {role: [entries[path][1][role] for path in paths] for role in roles.indices}
    dataset, name_problems = encode_dataset(
        ImageFiles(paths),
        values["label"],
        values.get("domain", [DEFAULT_DOMAIN] * len(paths)),
        values.get("group"),
        np.array([entries[path][0] for path in paths]),
    )
    warnings = [
        warning
        for index, cells in zip(candidate_indices, text_columns[len(roles.indices) :], strict=True)
        for warning in roles.describe_repeated_identifier(index, *_count_distinct_cells(cells))
    ]
    errors = (*dataset.errors, *roles.find_misspelled_group())
    dataset = replace(dataset, columns=roles.to_selection(), errors=errors, warnings=tuple(warnings))
    return require_valid(dataset, problems + name_problems, source.name)


def read_manifest_paths(path: str | Path, path_column: str | None = None) -> list[str]:
    """Return the absolute image paths of a manifest in row order. It needs no other column."""
    names = [path_column or "path"]
    source = open_table_source(path, names)
    table, (cells,) = source.read_columns([], find_columns(names, source.header, source.name))
    problems = source.list_malformed_rows()
    problems += [f"row {number}: no path" for number, cell in zip(table.row_numbers, cells, strict=True) if not cell]
    if problems:
        raise InputError(f"{source.name} has {len(problems):,} unusable row(s):{format_bullet_list(problems)}")
    return [str(resolve_image_path(Path(path).absolute().parent, cell)) for cell in cells]


def resolve_image_path(directory: Path, cell: str) -> Path:
    return directory / cell.replace("\\", "/")


def _count_distinct_cells(cells: Sequence[str]) -> tuple[int, int]:
    values = list(filter(None, cells))
    return len(set(values)), len(values)
