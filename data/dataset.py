"""A dataset: examples, each with a class, a domain and optionally a group."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dgtune.data.categories import encode_categories, format_row_numbers
from dgtune.data.columns import ColumnSelection
from dgtune.data.duplicates import compute_duplicate_codes
from dgtune.data.images import ImageFiles
from dgtune.data.table import Table
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.names import resolve_name

Kind = Literal["images", "pixels", "features", "table"]

MAX_DOMAINS = 256
MAX_CLASSES = 20_000
# The domain of a dataset that is opened for evaluation and has no domain column.
DEFAULT_DOMAIN = "all"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Labeled examples from several domains. Create one with `from_files` or `from_arrays`.

    Example:
        >>> Dataset.from_arrays([[0.1], [0.9]], y=["benign", "malignant"], domain=["north", "south"]).domains
        ('north', 'south')
    """

    inputs: ImageFiles | Table | np.ndarray
    classes: tuple[str, ...]
    labels: np.ndarray
    domains: tuple[str, ...]
    domain_codes: np.ndarray
    groups: np.ndarray | None = None
    # Paths in an image directory that are not examples.
    skipped: Sequence[str] = ()
    # The names in the file's header, for a table or manifest.
    columns: ColumnSelection | None = None
    # The reader's findings, which `check_dataset` reports. Errors block a new sweep, but a stored sweep can resume.
    errors: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for count, limit, noun in (
            (len(self.domains), MAX_DOMAINS, "domains"),
            (len(self.classes), MAX_CLASSES, "classes"),
        ):
            if count > limit:
                raise InputError(f"{count:,} {noun} are more than the limit of {limit:,}.")

    @classmethod
    def from_files(
        cls,
        paths: Sequence[str | Path],
        labels: ArrayLike,
        domains: ArrayLike,
        groups: ArrayLike | None = None,
    ) -> "Dataset":
        """Create a dataset of image files.

        Args:
            paths: The image files.
            labels: One class name or whole number per file.
            domains: One domain name or whole number per file.
            groups: One identifier per file, such as a patient. A group is never on both sides of a split.

        Returns:
            The dataset. The files are not read until it is used.

        Example:
            >>> Dataset.from_files(["1.png", "2.png"], ["cat", "dog"], ["north", "south"]).classes
            ('cat', 'dog')
        """
        files = ImageFiles([str(Path(path).absolute()) for path in paths])
        return require_valid(*encode_dataset(files, labels, domains, groups))

    @classmethod
    def from_arrays(cls, x: ArrayLike, y: ArrayLike, domain: ArrayLike, group: ArrayLike | None = None) -> "Dataset":
        """Create a dataset of feature vectors or small images.

        Args:
            x: Finite numbers of shape (count, width), or uint8 images of shape (count, height, width, channels).
            y: One class name or whole number per example.
            domain: One domain name or whole number per example.
            group: One identifier per example, such as a patient. A group is never on both sides of a split.

        Returns:
            The dataset.

        Example:
            >>> Dataset.from_arrays([[0.1], [0.9]], y=[0, 1], domain=["north", "south"]).kind
            'features'
        """
        return require_valid(*encode_dataset(convert_inputs(x), y, domain, group))

    @property
    def kind(self) -> Kind:
        if isinstance(self.inputs, ImageFiles):
            return "images"
        if isinstance(self.inputs, Table):
            return "table"
        return "features" if self.inputs.ndim == 2 else "pixels"

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the examples, labels, domains and groups. It does not depend on the files' location."""
        digest = hashlib.sha256(repr((self.classes, self.domains)).encode())
        if isinstance(self.inputs, Table):
            for buffer in self.inputs.iterate_buffers():
                digest.update(buffer)
        else:
            digest.update(self.inputs.digest.encode() if isinstance(self.inputs, ImageFiles) else self.inputs.data)
        for codes in (self.labels, self.domain_codes, self.groups):
            digest.update(b"" if codes is None else codes.astype("<i8").tobytes())
        return digest.hexdigest()[:32]

    @cached_property
    def duplicate_codes(self) -> np.ndarray | None:
        """One code per example, equal for examples that are copies. None if there are no copies."""
        return compute_duplicate_codes(self.inputs, self._domain_indices)

    @cached_property
    def domain_positions(self) -> dict[str, int]:
        return {domain: index for index, domain in enumerate(self.domains)}

    def get_domain_indices(self, domain: str) -> np.ndarray:
        return self._domain_indices[self.domain_positions[domain]].copy()

    def count_examples(self) -> np.ndarray:
        """Return the number of examples by domain (rows) and class (columns)."""
        return self._example_counts.copy()

    @cached_property
    def _domain_indices(self) -> list[np.ndarray]:
        boundaries = np.bincount(self.domain_codes, minlength=len(self.domains)).cumsum()[:-1]
        return np.split(np.argsort(self.domain_codes, kind="stable"), boundaries)

    @cached_property
    def _example_counts(self) -> np.ndarray:
        shape = len(self.domains), len(self.classes)
        return np.bincount(self.domain_codes * shape[1] + self.labels, minlength=shape[0] * shape[1]).reshape(shape)


class InvalidDatasetError(InputError):
    """Problems that prevent opening a dataset. `dataset` has the usable rows, so that they can be checked too."""

    problems: Sequence[str] = ()
    dataset: Dataset | None = None

    def __reduce__(self) -> tuple[type[InputError], tuple[object, ...]]:
        return InputError, self.args


def require_valid(dataset: Dataset | None, problems: Sequence[str], source_name: str = "The dataset") -> Dataset:
    if dataset is not None and not problems:
        return dataset
    error = InvalidDatasetError(f"{source_name} has {len(problems):,} problem(s):{format_bullet_list(list(problems))}")
    error.problems, error.dataset = problems, dataset
    raise error


def convert_inputs(x: ArrayLike) -> np.ndarray:
    """Return `x` as contiguous float32 features or uint8 images."""
    inputs = np.asarray(x)
    if inputs.ndim == 2 and inputs.dtype.kind in "biuf" and inputs.shape[1]:
        with np.errstate(over="ignore"):
            return np.ascontiguousarray(inputs, dtype=np.float32)
    if inputs.ndim == 4 and inputs.dtype == np.uint8 and inputs.shape[3] <= 4:
        return np.ascontiguousarray(inputs)
    raise InputError(
        f"x is {inputs.dtype} of shape {inputs.shape}. It must be numbers of shape (count, width), "
        "or uint8 images of shape (count, height, width, channels)."
    )


def encode_dataset(
    inputs: ImageFiles | Table | np.ndarray,
    labels: ArrayLike,
    domains: ArrayLike,
    groups: ArrayLike | None,
    row_numbers: np.ndarray | None = None,
) -> tuple[Dataset, list[str]]:
    """Return a dataset, and the problems for `require_valid`. Messages cite `row_numbers`, or else indices."""
    if not len(inputs):
        raise InputError("The dataset has no examples.")
    domain = encode_categories("domain", domains, len(inputs))
    label = encode_categories("label", labels, len(inputs))
    group = None if groups is None else encode_categories("group", groups, len(inputs))
    problems = [*domain.find_similar_names(), *label.find_similar_names(), *label.find_case_conflicts(domain)]
    is_features = isinstance(inputs, np.ndarray) and inputs.ndim == 2
    if is_features and len(indices := np.flatnonzero(~np.isfinite(np.asarray(inputs)).all(axis=1))):
        problems.append(
            f"x has NaN or infinite values at index {format_row_numbers(indices)}. "
            "Impute them, or save the data as a table, which can have missing values."
        )
    errors = []
    for categories, values in ((label, labels), (domain, domains), (group, groups)):
        if categories is None:
            continue
        errors += categories.find_equal_numbers()
        if len(indices := np.flatnonzero(categories.is_missing)):
            location = (
                f"at index {format_row_numbers(indices)}"
                if row_numbers is None
                else f"in row {format_row_numbers(np.sort(row_numbers[indices]))}"
            )
            # A float NaN has no name, so the dataset cannot be opened at all.
            is_float = not isinstance(values, list) and np.asarray(values).dtype.kind == "f"
            (problems if is_float else errors).append(
                f"The {categories.role} is missing (empty or nan) {location}. Supply it, or remove those examples."
            )
    group_codes = None if group is None else group.codes
    dataset = Dataset(inputs, label.names, label.codes, domain.names, domain.codes, group_codes, errors=tuple(errors))
    return dataset, problems


def find_domain(name: str, domains: Sequence[str]) -> str:
    """Return the domain with this name or, if there is none, with this index from 0."""
    if name.isdecimal() and name not in domains:
        if int(name) >= len(domains):
            raise InputError(f"There is no domain {name}. From index 0, the domains are: {', '.join(domains)}.")
        return domains[int(name)]
    return resolve_name("domain", name, domains)
