"""A list of image files, with parallel decoding and cached results."""

import hashlib
import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import batched, islice
from pathlib import Path

import numpy as np

from dgtune.data.cache import get_cached_array, get_cached_file
from dgtune.data.decode import (
    DECODE_ERRORS,
    ImagePreprocessing,
    compute_white_level,
    decode_image,
    load_pixels,
    read_aspect_ratio,
)
from dgtune.utils import progress
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.hardware import get_cpu_count

MAX_IMAGES = 5_000_000
_BLOCK_SIZE = 64
_FILES_PER_TASK = 16
_MAX_THREADS = 16
_SUMMARY_DTYPE = np.dtype([("pixel_digest", "S16"), ("max_value", "<u2"), ("is_readable", "?")])


@dataclass(frozen=True)
class Unreadable:
    path: str
    cause: str

    def __str__(self) -> str:
        return f"{self.path}: {self.cause}"


@dataclass(frozen=True, eq=False)
class ImageInspection:
    # One 16-byte digest per file, equal for files with equal pixels. An unreadable file has a unique digest.
    pixel_digests: np.ndarray
    unreadable: list[Unreadable]
    # Each file's `DecodedImage.get_max_value`, which is 0 unless it has 16-bit samples.
    max_values: np.ndarray


class ImageFiles:
    def __init__(self, paths: Sequence[str], allow_incomplete: bool = False) -> None:
        if len(paths) > MAX_IMAGES:
            raise InputError(f"{len(paths):,} images exceed the limit of {MAX_IMAGES:,}.")
        self.paths, self.allow_incomplete = paths, allow_incomplete

    def __len__(self) -> int:
        return len(self.paths)

    def select_rows(self, indices: np.ndarray) -> "ImageFiles":
        return ImageFiles([self.paths[index] for index in indices], self.allow_incomplete)

    def map_files[T](self, read_file: Callable[[str], T], title: str) -> Iterator[T | Unreadable]:
        """Yield `read_file(path)` or an `Unreadable` for each path, in order.

        A thread pool reads a bounded number of files ahead, so decoding overlaps with the consumer's work.
        """

        def read_files(paths: Sequence[str]) -> list[T | Unreadable]:
            return [_try_read(read_file, path) for path in paths]

        thread_count = min(get_cpu_count(), _MAX_THREADS)
        executor = ThreadPoolExecutor(thread_count)
        futures = (executor.submit(read_files, paths) for paths in batched(self.paths, _FILES_PER_TASK))
        try:
            pending = deque(islice(futures, 2 * thread_count + _BLOCK_SIZE // _FILES_PER_TASK))
            with progress.start_task(title, len(self)) as advance:
                while pending:
                    results = pending.popleft().result()
                    pending.extend(islice(futures, 1))
                    yield from results
                    advance(len(results))
        finally:
            executor.shutdown(cancel_futures=True)

    def read_all[T](self, read_file: Callable[[str], T], title: str) -> Iterator[T]:
        """Like `map_files`, but raises one `InputError` that lists every unreadable file."""
        failures: list[str] = []
        for result in self.map_files(read_file, title):
            if isinstance(result, Unreadable):
                failures.append(str(result))
            elif not failures:
                yield result
        if failures:
            raise InputError(
                f"{len(failures):,} of the image files cannot be read. Replace or remove them:"
                f"{format_bullet_list(failures)}"
            )

    @cached_property
    def digest(self) -> str:
        """A hash of the files' contents. The files are read again only if a path, size or timestamp has changed."""

        def write_digest(path: Path) -> None:
            digest = hashlib.sha256()
            for file_digest in self.read_all(_compute_file_digest, "Fingerprinting images"):
                digest.update(file_digest)
            path.write_text(digest.hexdigest()[:32])

        return get_cached_file(f"{self._metadata_digest}-digest", write_digest).read_text()

    def inspect(self) -> ImageInspection:
        """Find duplicates, unreadable files and the range of 16-bit values, in one cached decoding pass."""
        return self._inspection

    def get_white_level(self, indices: np.ndarray) -> int:
        """Return the `ImagePreprocessing.white_level` of the 16-bit images at `indices`, or 0 if there are none."""
        max_value = int(self.inspect().max_values[indices].max(initial=0))
        return compute_white_level(max_value) if max_value else 0

    def get_cache_key(self, preprocessing: ImagePreprocessing) -> str:
        return f"{self.digest}-{preprocessing.size}px-{preprocessing.interpolation}-{preprocessing.white_level}"

    def iterate_pixel_blocks(self, preprocessing: ImagePreprocessing, title: str) -> Iterator[np.ndarray]:
        """Decode the files into consecutive uint8 blocks of shape (count, size, size, 3), bypassing the cache."""
        load = partial(load_pixels, preprocessing=preprocessing, allow_incomplete=self.allow_incomplete)
        images = self.read_all(load, title)
        return map(np.stack, batched(images, _BLOCK_SIZE))

    def get_pixels(self, preprocessing: ImagePreprocessing) -> np.ndarray:
        """Return every image as uint8 (count, size, size, 3), memory-mapped from the cache."""
        generate_blocks = partial(self.iterate_pixel_blocks, preprocessing, "Decoding images")
        return get_cached_array(f"{self.get_cache_key(preprocessing)}-pixels", len(self), generate_blocks)

    def get_aspect_ratios(self) -> np.ndarray:
        """Return width / height before resizing, so that random crops have DomainBed's aspect ratios."""
        return get_cached_array(
            f"{self.digest}-aspect-ratios",
            len(self),
            lambda: [np.fromiter(self.read_all(read_aspect_ratio, "Reading image sizes"), np.float32)],
        )

    @cached_property
    def _metadata_digest(self) -> str:
        digest = hashlib.sha256()
        for path in self.paths:
            digest.update(os.fsencode(f"{path}\0"))
            # The pass that reads the file reports the error.
            with suppress(OSError):
                status = Path(path).stat()
                digest.update(f"{status.st_size}\0{status.st_mtime_ns}\0{status.st_ctime_ns}\0".encode())
        return digest.hexdigest()[:32]

    @cached_property
    def _inspection(self) -> ImageInspection:
        def generate_blocks() -> Iterator[np.ndarray]:
            rows = (
                (hashlib.sha256(os.fsencode(result.path)).digest()[:16], 0, False)
                if isinstance(result, Unreadable)
                else result
                for result in self.map_files(_summarize_image, "Checking images")
            )
            yield np.fromiter(rows, _SUMMARY_DTYPE)

        summaries = get_cached_array(f"{self._metadata_digest}-inspection", len(self), generate_blocks)
        # Failures are retried, because the cause may be transient: an I/O error, or a missing pillow-heif.
        unreadable = []
        for index in np.flatnonzero(~summaries["is_readable"]).tolist():
            result = _try_read(_summarize_image, self.paths[index])
            if isinstance(result, Unreadable):
                unreadable.append(result)
            else:
                summaries[index] = result
        return ImageInspection(np.array(summaries["pixel_digest"]), unreadable, np.array(summaries["max_value"]))


def _try_read[T](read_file: Callable[[str], T], path: str) -> T | Unreadable:
    try:
        return read_file(path)
    except DECODE_ERRORS as error:
        return Unreadable(path, getattr(error, "strerror", None) or " ".join(str(error).split()))


def _compute_file_digest(path: str) -> bytes:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _summarize_image(path: str) -> tuple[bytes, int, bool]:
    # The digest covers pixels and not file bytes, because a copy may have another format or other metadata.
    decoded = decode_image(path)
    digest = hashlib.sha256(repr(decoded.image.size).encode())
    digest.update(decoded.convert_to_rgb().tobytes())
    if decoded.samples is not None:
        digest.update(decoded.samples.tobytes())
    return digest.digest()[:16], decoded.get_max_value(), True
