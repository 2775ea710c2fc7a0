"""Opens a labeled dataset for evaluation. Unlike training data, it needs no domains."""

from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from dgtune.data.catalog import DATASETS, locate_dataset, open_dataset
from dgtune.data.categories import get_name_key
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import DEFAULT_DOMAIN, Dataset
from dgtune.data.listing import list_images
from dgtune.data.readers.table import read_table_file
from dgtune.data.table import Table, get_column_key
from dgtune.data.table_file import TABLE_SUFFIXES, find_ambiguous_number
from dgtune.deployment.columns import resolve_columns
from dgtune.deployment.model_directory import ExportedModel
from dgtune.utils.errors import InputError, format_bullet_list


def open_labeled_data(
    source: Any, model: ExportedModel, columns: ColumnSelection, data_dir: str | Path | None
) -> Dataset:
    """`source` is a name, a path, a DataFrame or a `Dataset`. `columns` defaults to the model's training columns."""
    dataset = source if isinstance(source, Dataset) else _read_dataset(source, model, columns, data_dir)
    errors = list(dataset.errors)
    if isinstance(dataset.inputs, Table):
        errors += filter(None, [find_ambiguous_number(dataset.inputs)])
    if errors:
        raise InputError(f"The dataset has {len(errors):,} problem(s):{format_bullet_list(errors)}")
    # A training column that the file lacks is optional, but an explicit one is not.
    if columns.domain and dataset.domains == (DEFAULT_DOMAIN,) and not _has_domain_column(dataset, columns.domain):
        raise InputError(f"The dataset has no column named {columns.domain!r} (--domain-column).")
    return dataset


def _read_dataset(source: Any, model: ExportedModel, columns: ColumnSelection, data_dir: str | Path | None) -> Dataset:
    if hasattr(source, "columns"):
        return read_table_file(source, resolve_columns(source, columns, model.columns), require_domain=False)
    if not isinstance(source, str | PathLike):
        raise InputError(f"dataset has type {type(source).__name__}. Pass a name, a path, a DataFrame or a Dataset.")
    location = locate_dataset(str(source))
    path = Path(location)
    if location in DATASETS:
        return open_dataset(location, data_dir, columns)
    if path.is_dir():
        dataset = _read_class_directories(path, model.config.classes) if columns == ColumnSelection() else None
        return dataset or open_dataset(path, columns=columns, require_domain=False)
    if path.suffix.lower() in TABLE_SUFFIXES:
        columns = resolve_columns(path, columns, model.columns)
    else:
        columns = replace(
            columns, label=columns.label or model.columns.label, domain=columns.domain or model.columns.domain
        )
    return open_dataset(path, columns=columns, require_domain=False)


def _read_class_directories(root: Path, classes: tuple[str, ...]) -> Dataset | None:
    """Read the layout class/image as one domain. Returns None for a tree whose first level is not classes."""
    paths, skipped = list_images(root)
    parts_by_path = {path: Path(path).relative_to(root).parts for path in paths}
    labels = {path: parts[0] for path, parts in parts_by_path.items() if len(parts) > 1}
    class_keys = set(map(get_name_key, classes))
    # Numbered sites can have the names of numbered classes, so classes at the second level take precedence.
    if all(
        len(parts) > 2 and get_name_key(parts[1]) in class_keys for parts in parts_by_path.values() if len(parts) > 1
    ):
        return None
    has_class_names = set(map(get_name_key, labels.values())) <= class_keys
    if not (has_class_names or max(map(len, parts_by_path.values())) == 2):
        return None
    dataset = Dataset.from_files(list(labels), list(labels.values()), [DEFAULT_DOMAIN] * len(labels))
    return replace(dataset, skipped=[*skipped, *(path for path in paths if path not in labels)])


def _has_domain_column(dataset: Dataset, name: str) -> bool:
    return dataset.columns is not None and get_column_key(dataset.columns.domain or "") == get_column_key(name)
