"""Reads an `.npz` file with the arrays x, y, domain and optionally group."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import DEFAULT_DOMAIN, Dataset, convert_inputs, encode_dataset, require_valid
from dgtune.data.identifiers import is_subject_name
from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name
from dgtune.utils.text import format_size

MAX_UNPACKED_BYTES = 16 * 10**9
# A compressed file that unpacks to more than `_MAX_SMALL_BYTES` is also limited to this multiple of its size.
MAX_COMPRESSION_RATIO = 100
_MAX_SMALL_BYTES = 500 * 10**6


@contextmanager
def _open_npz(path: Path) -> Iterator[np.lib.npyio.NpzFile]:
    """Open an `.npz` file after checking its unpacked size. An error in reading an array becomes an InputError."""
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path} is not an .npz file. Write it with numpy.savez.")
    try:
        _check_unpacked_size(path)
        with np.load(path, allow_pickle=False) as archive:
            yield archive
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"{path}: {error}. Save names as text, with .astype(str).") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} is damaged: {error}. Write it again with numpy.savez.") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory: {error}.") from error


def read_npz(path: Path, columns: ColumnSelection, require_domain: bool = True) -> Dataset:
    """`columns` can name other arrays than y, domain and group."""
    names = {
        "x": "x",
        "y": columns.label or "y",
        "domain": columns.domain or "domain",
        "group": columns.group or "group",
    }
    required_roles = ["x", "y", *["domain"] * require_domain, *["group"] * (columns.group is not None)]
    with _open_npz(path) as archive:
        keys = {casefold_name(key): key for key in archive.files}
        role_keys = {role: keys[casefold_name(name)] for role, name in names.items() if casefold_name(name) in keys}
        if missing_names := [names[role] for role in required_roles if role not in role_keys]:
            raise InputError(
                f"{path} has no array named {' or '.join(missing_names)}. It has: {', '.join(archive.files)}."
            )
        unused_keys = [key for key in archive.files if key not in role_keys.values() and key not in columns.ignored]
        if "group" not in role_keys and keys.get("groups") in unused_keys:
            raise InputError(f"{path} has an array 'groups'. Pass --group-column groups to split by it.")
        arrays = {role: np.asarray(archive[key]) for role, key in role_keys.items()}
    try:
        inputs = convert_inputs(arrays["x"])
        domains = arrays.get("domain", [DEFAULT_DOMAIN] * len(inputs))
        dataset, problems = encode_dataset(inputs, arrays["y"], domains, arrays.get("group"))
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    except MemoryError as error:
        raise InputError(f"{path} does not fit in memory as float32: {error}.") from error
    warnings = tuple(
        f"Array {key!r} looks like a patient or subject identifier, but is not used for grouping. "
        f"Pass --group-column {key!r}."
        for key in unused_keys
        if "group" not in role_keys and is_subject_name(key.removesuffix("s"))
    )
    return require_valid(replace(dataset, warnings=warnings), problems, str(path))


def read_inputs(path: Path) -> np.ndarray:
    """Return the array of an `.npy` file, or the array `x` of an `.npz` file, without conversion."""
    if casefold_name(path.suffix) == ".npy":
        try:
            # Memory-mapped, so that a header with a false shape allocates nothing.
            return np.lib.format.open_memmap(path, mode="c")
        except (OSError, ValueError) as error:
            raise InputError(f"{path} is not a readable .npy file: {error}.") from error
    with _open_npz(path) as archive:
        if not (keys := [key for key in archive.files if casefold_name(key) == "x"]):
            raise InputError(f"{path} has no array named x. It has: {', '.join(archive.files)}.")
        return np.asarray(archive[keys[-1]])


def _check_unpacked_size(path: Path) -> None:
    """Check the sizes in the array headers, which determine NumPy's allocations. Nothing else is decompressed."""
    byte_count = 0
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            byte_count += max(member.file_size, _read_array_size(archive, member))
    if byte_count > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to {format_size(byte_count)}, and the limit is {format_size(MAX_UNPACKED_BYTES)}. "
            "Use fewer examples or features."
        )
    if byte_count > max(_MAX_SMALL_BYTES, MAX_COMPRESSION_RATIO * path.stat().st_size):
        raise InputError(
            f"{path} unpacks to {format_size(byte_count)}, which exceeds the limit of {MAX_COMPRESSION_RATIO} times "
            "the file's size. If that size is intended, write the file uncompressed with numpy.savez."
        )


def _read_array_size(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> int:
    if not member.filename.endswith(".npy"):
        return 0
    with archive.open(member) as file:
        is_version_1 = np.lib.format.read_magic(file) == (1, 0)
        read_header = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
        shape, _, dtype = read_header(file)
    return math.prod(shape) * dtype.itemsize
