"""Finds examples that are copies of each other: identical images, or identical rows of continuous measurements."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from dgtune.data.identifiers import is_identifier_name
from dgtune.data.images import ImageFiles
from dgtune.data.table import Table

# Rows of discrete features are often equal by chance. They are copies only in a domain with this many distinct rows,
# and this many columns in which most of those rows differ.
_MIN_DISTINCT_ROWS = 20
_MIN_CONTINUOUS_COLUMNS = 4
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def compute_duplicate_codes(
    inputs: ImageFiles | Table | np.ndarray, domain_indices: Sequence[np.ndarray]
) -> np.ndarray | None:
    """Return one code per example, equal for copies, or None if there are no copies.

    Whether two examples are copies depends only on their own domains.
    """
    if isinstance(inputs, ImageFiles):
        codes = _encode_digests(inputs.inspect().pixel_digests)
    elif isinstance(inputs, np.ndarray) and inputs.ndim == 4:
        codes = _encode_digests(np.array([hashlib.sha256(image.tobytes()).digest() for image in inputs], "S32"))
    else:
        codes = _encode_digests(_hash_rows(inputs))
        if codes.max() + 1 < len(codes):
            for indices in domain_indices:
                if not _has_continuous_columns(inputs, indices[np.unique(codes[indices], return_index=True)[1]]):
                    codes[indices] = len(codes) + indices
            codes = _encode_digests(codes)
    return codes if codes.max() + 1 < len(codes) else None


def _encode_digests(digests: np.ndarray) -> np.ndarray:
    return np.unique(digests, return_inverse=True)[1]


def _iterate_columns(inputs: Table | np.ndarray) -> Iterator[np.ndarray]:
    if isinstance(inputs, np.ndarray):
        yield from inputs.T
        return
    for name, column in zip(inputs.names, inputs.columns, strict=True):
        if is_identifier_name(name):
            continue
        yield column.numbers
        if column.texts:
            yield column.text_codes


def _hash_rows(inputs: Table | np.ndarray) -> np.ndarray:
    hashes = np.zeros(len(inputs), np.uint64)
    for values in _iterate_columns(inputs):
        hashes ^= values.astype(np.float64).view(np.uint64)
        hashes ^= hashes >> np.uint64(32)
        hashes *= _HASH_MULTIPLIER
    return hashes


def _has_continuous_columns(inputs: Table | np.ndarray, distinct_indices: np.ndarray) -> bool:
    if len(distinct_indices) < _MIN_DISTINCT_ROWS:
        return False
    continuous_count = 0
    for values in _iterate_columns(inputs):
        continuous_count += len(np.unique(values[distinct_indices])) > len(distinct_indices) / 2
        if continuous_count == _MIN_CONTINUOUS_COLUMNS:
            return True
    return False
