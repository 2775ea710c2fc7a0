"""Downloads, verifies and extracts a public dataset. Its directory is created atomically."""

import hashlib
import stat
import tarfile
import tempfile
import zipfile
import zlib
from contextlib import ExitStack
from pathlib import Path

from filelock import FileLock

from dgtune.data.readers.image_directory import read_image_directory
from dgtune.data.sources import Archive, Source
from dgtune.utils import progress
from dgtune.utils.errors import DgtuneError, InputError

_TIMEOUT_SECONDS = 30
# Images are already compressed, so a higher compression ratio indicates a decompression bomb.
_MAX_COMPRESSION_RATIO = 50


def download_dataset(source: Source, data_dir: Path) -> Path:
    """Download `source` to `data_dir`, reusing existing archives, and return the dataset's directory."""
    target = data_dir / source.directory
    if source.build_tree is not None and _has_content(target):
        return target
    archive_directory = data_dir if source.build_tree is not None else target
    try:
        archive_directory.mkdir(parents=True, exist_ok=True)
        with FileLock(archive_directory / f".{target.name}.lock"):
            if source.build_tree is None:
                for archive in source.archives:
                    _get_verified_archive(archive, archive_directory, source)
            elif not _has_content(target):
                files = [_get_verified_archive(archive, archive_directory, source) for archive in source.archives]
                with tempfile.TemporaryDirectory(prefix=".extracting-", dir=data_dir) as temporary_directory:
                    for file in files:
                        _extract_archive(file, Path(temporary_directory) / "files")
                    tree_root = source.build_tree(Path(temporary_directory) / "files")
                    _verify_contents(tree_root, source, files)
                    tree_root.replace(target)
    except OSError as error:
        raise DgtuneError(f"Cannot write the dataset under {data_dir}: {error}") from error
    return target


def _has_content(directory: Path) -> bool:
    return directory.is_dir() and any(directory.iterdir())


def _get_verified_archive(archive: Archive, archive_directory: Path, source: Source) -> Path:
    file = archive_directory / archive.filename
    if file.exists():
        if error_message := _get_verification_error(file, archive):
            raise InputError(f"{file} {error_message}. Delete it to download it again.")
        return file
    import gdown

    unverified_path = archive_directory / f".{archive.filename}.unverified"
    try:
        _download_archive(archive, unverified_path)
        error_message = _get_verification_error(unverified_path, archive)
    except (OSError, gdown.DownloadError, gdown.FileURLRetrievalError) as error:
        error_message = f"could not be downloaded ({' '.join(str(error).split())[:200]})"
    if error_message:
        unverified_path.unlink(missing_ok=True)
        raise DgtuneError(
            f"{archive.url} {error_message}.\nDownload {archive.filename} manually, from that URL or through "
            f"{source.homepage}, save it as {file} and run this command again."
        )
    return unverified_path.replace(file)


def _download_archive(archive: Archive, file: Path) -> None:
    import gdown

    with ExitStack() as stack:
        advance, reported_bytes = None, 0

        def report_progress(received_bytes: int, total: int | None) -> None:
            nonlocal advance, reported_bytes
            advance = advance or stack.enter_context(progress.start_task(f"Downloading {archive.filename}", total or 0))
            advance(received_bytes - reported_bytes)
            reported_bytes = received_bytes

        gdown.download(
            archive.url,
            str(file),
            quiet=True,
            use_cookies=False,
            resume=True,
            progress=report_progress,
            timeout=_TIMEOUT_SECONDS,
        )


def _get_verification_error(file: Path, archive: Archive) -> str | None:
    if archive.md5 is None:
        return None if zipfile.is_zipfile(file) or tarfile.is_tarfile(file) else "is not an archive"
    with file.open("rb") as content:
        actual = hashlib.file_digest(content, "md5").hexdigest()
    return None if actual == archive.md5 else f"has checksum {actual}, not {archive.md5}"


def _extract_archive(file: Path, directory: Path) -> None:
    remaining_bytes = max(file.stat().st_size * _MAX_COMPRESSION_RATIO, 2**24)

    def validate_member(name: str, size: int, is_regular: bool) -> None:
        nonlocal remaining_bytes
        remaining_bytes -= size
        if not is_regular or Path(name).is_absolute() or ".." in Path(name).parts:
            raise DgtuneError(
                f"{file} is unsafe to extract: {name!r} is a link, a device or a path outside the archive."
            )
        if remaining_bytes < 0:
            raise DgtuneError(
                f"{file} is unsafe to extract: its uncompressed size exceeds {_MAX_COMPRESSION_RATIO} times "
                f"the archive size ({file.stat().st_size:,} bytes)."
            )

    title = f"Extracting {file.name}"
    try:
        if file.suffix == ".zip":
            with zipfile.ZipFile(file) as zip_file:
                for entry in progress.track(zip_file.infolist(), title, len(zip_file.infolist())):
                    validate_member(entry.filename, entry.file_size, not stat.S_ISLNK(entry.external_attr >> 16))
                    zip_file.extract(entry, directory)
        else:
            with tarfile.open(file) as tar_file:
                for member in progress.track(tar_file, title, 0):
                    validate_member(member.name, member.size, member.isfile() or member.isdir())
                    tar_file.extract(member, directory, set_attrs=False)
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error) as error:
        raise DgtuneError(f"{file} is corrupt ({error}). Delete it to download it again.") from error


def _verify_contents(directory: Path, source: Source, files: list[Path]) -> None:
    names = ", ".join(map(str, files))
    if not directory.is_dir():
        raise DgtuneError(f"{names} does not contain the dataset: there is no {directory.name}/ in it.")
    dataset = read_image_directory(directory)
    for quantity, actual, expected in (
        ("domains", len(dataset.domains), source.domain_count),
        ("classes", len(dataset.classes), source.class_count),
        ("images", len(dataset.labels), source.image_count),
    ):
        if expected is not None and actual != expected:
            raise DgtuneError(f"{names} is incomplete: it has {actual:,} {quantity}, not {expected:,}.")
