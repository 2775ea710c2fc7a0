"""The registry of named datasets, and opening a dataset by name or path."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from dgtune.data import digits, sources
from dgtune.data.cache import get_cache_directory
from dgtune.data.columns import ColumnSelection
from dgtune.data.dataset import Dataset
from dgtune.data.readers.arrays import read_npz
from dgtune.data.readers.image_directory import read_format_1_directory, read_image_directory
from dgtune.data.readers.table import read_table_file
from dgtune.data.table_file import TABLE_SUFFIXES
from dgtune.utils.errors import InputError
from dgtune.utils.names import casefold_name
from dgtune.utils.registry import Registry

DEMO = "ColoredDigits"

Reader = Callable[[Path], Dataset]


@dataclass(frozen=True)
class NamedDataset:
    read: Reader
    source: sources.Source | None = None
    # In DomainBed's order, because its records identify a domain by index.
    domains: tuple[str, ...] = ()
    default_test_domain: str = "all"
    max_batch_size: int | None = None
    # Limits the warm-up of two-phase training, on data that a network memorizes in few steps.
    max_warmup_steps: int | None = None


DATASETS: Registry[NamedDataset] = Registry("dataset")
_FILE_SUFFIXES = (*TABLE_SUFFIXES, ".npz")
_DEFAULT_COLUMNS = ColumnSelection()


def register_dataset(name: str) -> Callable[[Reader], Reader]:
    """Register a dataset, so that `--dataset` accepts its name.

    Args:
        name: The dataset's name, matched ignoring case.

    Returns:
        A decorator for a function that takes the `--data-dir` path and returns a `Dataset`.

    Example:
        >>> @dgtune.register_dataset("Readings")
        ... def read_readings(data_dir):
        ...     arrays = np.load(data_dir / "readings.npz")
        ...     return dgtune.Dataset.from_arrays(arrays["values"], arrays["fault"], arrays["factory"])
    """
    return lambda read: DATASETS.add(name, NamedDataset(read)).read


def get_default_data_dir() -> Path:
    return get_cache_directory() / "datasets"


def locate_dataset(name_or_path: str) -> str:
    """Return a dataset's registered name, or else its absolute path. `./PACS` is a path, and `PACS` is a name."""
    if name_or_path in DATASETS:
        return DATASETS.resolve_name(name_or_path)
    path = Path(name_or_path).expanduser()
    if name_or_path and path.exists():
        return str(path.absolute())
    if "/" in name_or_path or path.suffix:
        raise InputError(f"There is no file or directory {path.absolute()}.")
    return DATASETS.resolve_name(name_or_path)


def get_dataset_name(location: str) -> str:
    path = Path(location)
    return path.stem if casefold_name(path.suffix) in _FILE_SUFFIXES else path.name


def open_dataset(
    name_or_path: str | Path,
    data_dir: str | Path | None = None,
    columns: ColumnSelection = _DEFAULT_COLUMNS,
    require_domain: bool = True,
) -> Dataset:
    """Open a registered dataset, an image directory, a manifest, a table or an `.npz` file.

    `require_domain=False` is for evaluation: a file without the domain column has the single domain `all`.
    """
    location = locate_dataset(str(name_or_path))
    path = Path(location)
    if location in DATASETS or path.is_dir():
        if columns != _DEFAULT_COLUMNS:
            raise InputError(
                f"{location} has no columns. Options such as --group-column apply to a table, a manifest or an .npz."
            )
        if location in DATASETS:
            return DATASETS[location].read(Path(data_dir or get_default_data_dir()).expanduser().absolute())
        return read_image_directory(path, require_domain)
    if (suffix := casefold_name(path.suffix)) not in _FILE_SUFFIXES:
        raise InputError(f"{path} is not a dataset. Pass a directory, or a file ending in {', '.join(_FILE_SUFFIXES)}.")
    return (read_npz if suffix == ".npz" else read_table_file)(path, columns, require_domain)


def reopen_dataset(location: str, data_dir: str | None, columns: ColumnSelection, fingerprint: str | None) -> Dataset:
    """Open a sweep's dataset. An image directory is read as in format 1 if only that gives `fingerprint`."""

    def read_format_1() -> Dataset | None:
        is_candidate = fingerprint is not None and location not in DATASETS and Path(location).is_dir()
        dataset = read_format_1_directory(Path(location)) if is_candidate else None
        return dataset if dataset is not None and dataset.fingerprint == fingerprint else None

    try:
        dataset = open_dataset(location, data_dir, columns)
    except InputError:
        if (stored_dataset := read_format_1()) is None:
            raise
        return stored_dataset
    return dataset if fingerprint is None or dataset.fingerprint == fingerprint else read_format_1() or dataset


def _read_mnist(data_dir: Path) -> digits.Digits:
    directory = data_dir / sources.MNIST.directory
    if not all(digits.find_mnist_file(directory, name) for name in digits.MNIST_FILES):
        from dgtune.data.download import download_dataset

        download_dataset(sources.MNIST, data_dir)
    return digits.read_mnist(directory)


def _read_colored_digits(data_dir: Path) -> Dataset:
    return digits.create_colored_dataset(digits.read_bundled_digits())


def _read_colored_mnist(data_dir: Path) -> Dataset:
    return digits.create_colored_dataset(_read_mnist(data_dir))


def _read_rotated_mnist(data_dir: Path) -> Dataset:
    return digits.create_rotated_dataset(_read_mnist(data_dir))


def _add_image_dataset(name: str, source: sources.Source, domains: str, max_batch_size: int | None = None) -> None:
    def read_dataset(data_dir: Path) -> Dataset:
        if not (data_dir / source.directory).is_dir():
            raise InputError(
                f"{name} is not at {data_dir / source.directory}. Set --data-dir to the directory that contains "
                f"{source.directory}/, or download it with: dgtune data download {name}"
            )
        return read_image_directory(data_dir / source.directory)

    DATASETS.add(name, NamedDataset(read_dataset, source, tuple(domains.split(",")), max_batch_size=max_batch_size))


_COLOR_DOMAINS, _ANGLE_DOMAINS = tuple(digits.COLOR_FLIP_PROBABILITIES), tuple(map(str, digits.ANGLES))
DATASETS.add(DEMO, NamedDataset(_read_colored_digits, None, _COLOR_DOMAINS, "-90%", max_warmup_steps=60))
DATASETS.add("ColoredMNIST", NamedDataset(_read_colored_mnist, sources.MNIST, _COLOR_DOMAINS, "-90%"))
DATASETS.add("RotatedMNIST", NamedDataset(_read_rotated_mnist, sources.MNIST, _ANGLE_DOMAINS))
_add_image_dataset("PACS", sources.PACS, "art_painting,cartoon,photo,sketch")
_add_image_dataset("VLCS", sources.VLCS, "Caltech101,LabelMe,SUN09,VOC2007")
_add_image_dataset("OfficeHome", sources.OFFICE_HOME, "Art,Clipart,Product,Real World")
_add_image_dataset("TerraIncognita", sources.TERRA_INCOGNITA, "location_100,location_38,location_43,location_46")
_add_image_dataset(
    "DomainNet", sources.DOMAIN_NET, "clipart,infograph,painting,quickdraw,real,sketch", max_batch_size=32
)
DATASETS.seal_built_ins()
