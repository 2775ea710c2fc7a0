"""Lists the image files under a directory, and the files of unsupported types."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from dgtune.utils.errors import InputError, format_bullet_list

IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp", ".avif"),
    *(".heic", ".heif", ".hif", ".jp2", ".j2k", ".j2c", ".jpx", ".jpf"),
)
MAX_DIRECTORY_DEPTH = 32
_DICOM_SUFFIXES = {".dcm", ".dicom", ".ima"}
_SYSTEM_FILE_NAMES = {"__macosx", "@eadir", "thumbs.db", "desktop.ini", "$recycle.bin"}


class ImageListing(NamedTuple):
    paths: list[str]
    # Files whose suffix is not in IMAGE_SUFFIXES. Hidden and system files are in neither list.
    skipped: list[str]


def list_images(directory: str | Path) -> ImageListing:
    """List the files under `directory` recursively, sorted by name at each level."""
    listing = ImageListing([], [])
    for path in iterate_files(directory):
        (listing.paths if is_image(path) else listing.skipped).append(path)
    return listing


def format_skipped_files(paths: Sequence[str], limit: int = 5) -> str:
    """Format a message that counts `paths` by suffix and names up to `limit` of them."""
    counts = Counter(PurePath(path).suffix.lower() or "without a suffix" for path in paths)
    summary = ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common(10))
    remedy = " Convert DICOM files to 16-bit PNG." if _DICOM_SUFFIXES & counts.keys() else ""
    noun = "file" if len(paths) == 1 else "files"
    return f"Skipped {len(paths):,} unsupported {noun} ({summary}).{remedy}{format_bullet_list(list(paths), limit)}"


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def iterate_files(directory: str | Path, depth: int = 0) -> Iterator[str]:
    if depth > MAX_DIRECTORY_DEPTH:
        raise InputError(
            f"{directory} is nested more than {MAX_DIRECTORY_DEPTH} directories deep. Check for a symbolic link cycle."
        )
    try:
        with os.scandir(directory) as entries:
            visible_entries = [entry for entry in entries if not _is_hidden(entry.name)]
    except OSError as error:
        raise InputError(f"Cannot list the directory {directory}: {error.strerror}.") from error
    for entry in sorted(visible_entries, key=lambda entry: entry.name):
        if entry.is_dir():
            yield from iterate_files(entry.path, depth + 1)
        else:
            yield entry.path


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in _SYSTEM_FILE_NAMES
