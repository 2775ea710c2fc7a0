"""Saves an in-memory dataset to the cache, so that trials and later commands can open it by path."""

import hashlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from dgtune.data.cache import get_cache_directory
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import Dataset
from dgtune.data.images import ImageFiles
from dgtune.data.readers.manifest import resolve_image_path
from dgtune.data.readers.roles import resolve_roles
from dgtune.data.table_file import convert_series
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.files import compute_checksum, write_atomically

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

_ITEM_FORMAT = "(x, label, domain) or (x, label, domain, group)"


def save_in_memory_dataset(value: object, columns: ColumnSelection) -> Path:
    """Write a DataFrame, a `Dataset` or a map-style PyTorch dataset to a file named by its content.

    `open_dataset(path, columns=columns)` reads the returned path.
    """
    import pandas as pd

    if isinstance(value, pd.DataFrame):
        return _save_dataframe(value, columns)
    if isinstance(value, Dataset):
        return _save_dataset(value, columns)
    if hasattr(value, "__getitem__") and hasattr(value, "__len__") and not isinstance(value, Mapping | np.ndarray):
        return _save_dataset(_convert_items(value), columns)
    raise InputError(
        f"dataset has type {type(value).__name__}. It must be a name, a path, a DataFrame, a dgtune.Dataset, or a "
        f"map-style dataset whose items are {_ITEM_FORMAT}."
    )


def _save_dataframe(frame: "pd.DataFrame", columns: ColumnSelection) -> Path:
    import pyarrow as pa

    header = [str(name).strip() for name in frame.columns]
    roles = resolve_roles("The DataFrame", header, columns, require_domain=True)
    if duplicate_names := sorted({name for name in header if header.count(name) > 1}):
        raise InputError(f"The DataFrame has several columns named {duplicate_names[0]!r}. Rename or drop one.")
    arrays = [convert_series(frame.iloc[:, index]) for index in range(len(header))]
    if (index := roles.indices.get("path")) is not None:
        cells = arrays[index].cast(pa.string()).to_pylist()
        arrays[index] = pa.array([cell and str(resolve_image_path(Path.cwd(), cell)) for cell in cells], pa.string())
    return _save_arrow_table(pa.table(arrays, header))


def _save_dataset(dataset: Dataset, columns: ColumnSelection) -> Path:
    import pyarrow as pa

    if dataset.errors:
        raise InputError(f"The dataset has {len(dataset.errors)} problem(s):{format_bullet_list(list(dataset.errors))}")
    if columns.group is not None and dataset.groups is None:
        raise InputError(f"group_column is {columns.group!r}, but the dataset has no groups.")
    labels = np.array(dataset.classes)[dataset.labels]
    arrays = {columns.domain or "domain": np.array(dataset.domains)[dataset.domain_codes]}
    if dataset.groups is not None:
        arrays[columns.group or "group"] = dataset.groups
    if isinstance(dataset.inputs, ImageFiles):
        paths = {columns.path or "path": list(dataset.inputs.paths)}
        return _save_arrow_table(pa.table(paths | {columns.label or "label": labels} | arrays))
    if not isinstance(dataset.inputs, np.ndarray):
        raise InputError("dataset is a Dataset that was read from a table. Pass the table's path or a DataFrame.")
    arrays |= {"x": dataset.inputs, columns.label or "y": labels}

    def write_arrays(path: Path) -> None:
        with path.open("wb") as file:
            np.savez(file, allow_pickle=False, **arrays)

    key = compute_checksum(repr((dataset.fingerprint, dataset.inputs.shape, list(arrays))).encode())
    return _save_file(f"{key}/dataset.npz", write_arrays)


def _save_arrow_table(table: "pa.Table") -> Path:
    import pyarrow as pa
    import pyarrow.parquet

    stream = pa.BufferOutputStream()
    pyarrow.parquet.write_table(table, stream)
    content = memoryview(stream.getvalue())
    return _save_file(f"{compute_checksum(content)}/dataset.parquet", lambda path: path.write_bytes(content))


def _save_file(relative_path: str, write: Callable[[Path], object], durable: bool = True) -> Path:
    path = get_cache_directory().absolute() / "datasets" / relative_path
    if not path.is_file():
        with write_atomically(path, durable) as temporary_path:
            write(temporary_path)
    return path


def _convert_items(items: Any) -> Dataset:
    inputs: list[Any] = []
    annotations: list[list[object]] = []
    for index in range(len(items)):
        item = items[index]
        valid_lengths = (len(annotations[0]) + 1,) if annotations else (3, 4)
        if not isinstance(item, Sequence) or isinstance(item, str) or len(item) not in valid_lengths:
            raise InputError(f"Item {index} of dataset is invalid. All items must be {_ITEM_FORMAT}.")
        inputs.append(_convert_input(item[0], index))
        annotations.append([_convert_annotation(value, index) for value in item[1:]])
        if np.shape(inputs[-1]) != np.shape(inputs[0]):
            raise InputError(
                f"x of item {index} has shape {np.shape(inputs[-1])}, but item 0 has {np.shape(inputs[0])}."
            )
    if not inputs:
        raise InputError("dataset has no examples.")
    values = [list(column) for column in zip(*annotations, strict=True)]
    create_dataset: Callable[..., Dataset] = Dataset.from_files if isinstance(inputs[0], Path) else Dataset.from_arrays
    return create_dataset(inputs, *values)


def _convert_input(x: Any, index: int) -> Path | np.ndarray:
    """Return an image file's path, a feature vector, or a uint8 image of shape (height, width, channels)."""
    if isinstance(x, str | os.PathLike):
        return Path(x)
    if isinstance(x, Image.Image):
        return _save_image(x, index)
    is_tensor = hasattr(x, "detach")
    if is_tensor:
        x = (x.double() if x.is_floating_point() else x).detach().cpu()
    array = np.asarray(x.numpy() if is_tensor else x)
    if array.ndim == 1:
        return array
    if array.ndim == 2:
        array = array[..., None]
    elif array.ndim == 3 and array.shape[0] <= 4 and (is_tensor or array.shape[2] > 4):
        array = array.transpose(1, 2, 0)
    if array.ndim == 3 and array.dtype == np.uint8:
        return array
    if array.ndim == 3 and array.dtype.kind == "f" and array.min() >= 0 and array.max() <= 1:
        return np.rint(array * 255).astype(np.uint8)
    raise InputError(
        f"x of item {index} is {array.dtype} of shape {np.shape(x)}. It must be a vector, a path, a PIL image, or an "
        "image array that is uint8 or in [0, 1]. Remove normalization from the dataset's transform."
    )


def _save_image(image: Image.Image, index: int) -> Path:
    buffer = io.BytesIO()
    suffix = "tiff" if image.mode in ("I", "F") else "png"
    (image.convert("RGB") if image.mode in ("CMYK", "YCbCr") else image).save(buffer, suffix, compress_level=1)
    # The index keeps the item order, and gives identical images distinct paths.
    name = f"{index:08}-{hashlib.sha256(buffer.getbuffer()).hexdigest()[:32]}.{suffix}"
    return _save_file(f"images/{name}", lambda path: path.write_bytes(buffer.getvalue()), durable=False)


def _convert_annotation(value: Any, index: int) -> object:
    if hasattr(value, "shape"):
        if np.prod(tuple(value.shape)) != 1:
            raise InputError(f"Item {index} has a label, domain or group of shape {tuple(value.shape)}, not one value.")
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value
