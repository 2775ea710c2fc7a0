"""Labels and probabilities for files, directories and in-memory data."""

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dgtune.data.images import ImageFiles, Unreadable
from dgtune.data.listing import format_skipped_files, list_images
from dgtune.data.readers.arrays import read_inputs
from dgtune.data.readers.manifest import read_manifest_paths
from dgtune.data.table_file import TABLE_SUFFIXES
from dgtune.deployment.columns import resolve_path_column
from dgtune.deployment.inference import InferenceEngine, Inputs
from dgtune.deployment.model_directory import read_model
from dgtune.deployment.standalone import compute_probabilities, select_labels
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.plugins import load_plugins
from dgtune.utils.text import format_count

_ARRAY_SUFFIXES = (".npy", ".npz")


class Prediction(NamedTuple):
    # An image's path, or FILE[INDEX] for a row of a table or array, from index 0.
    path: str
    label: str
    confidence: float


@dataclass
class Predictions:
    """The result of `predict`.

    Attributes:
        classes: The class names, in the order of the columns of `probabilities`.
        probabilities: An array of shape (len(rows), len(classes)).
        rows: (path, label, confidence) for each readable example, in input order.
        unreadable: The files that have no row, each with `path` and `cause`.
        warnings: Distribution shift, unsupported files and unknown table values.
    """

    classes: tuple[str, ...]
    probabilities: np.ndarray
    rows: list[Prediction] = field(default_factory=list)
    unreadable: list[Unreadable] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    def format_unreadable(self, limit: int) -> str:
        files = format_bullet_list(list(map(str, self.unreadable)), limit)
        return f"{format_count(len(self.unreadable), 'file')} could not be read and got no label:{files}"


class LoadedModel:
    """An exported model in memory. Create one with `dgtune.load`.

    Its methods take a path or a list of paths, as `dgtune predict` does. A table model also takes a DataFrame, and
    an array model an array.

    Attributes:
        classes: The class names, in the order of the columns of `predict_proba`.
    """

    def __init__(self, engine: InferenceEngine) -> None:
        self._engine = engine
        self.classes: tuple[str, ...] = engine.model.config.classes

    def predict(self, inputs: Any) -> np.ndarray:
        """Predict labels.

        Args:
            inputs: Paths, a DataFrame or an array.

        Returns:
            An array of class names, one per example.

        Raises:
            InputError: An input is unreadable, or is not of the kind that the model takes.

        Example:
            >>> labels = dgtune.load("model").predict("new-site")
        """
        return np.array(self.classes)[self._compute_all_probabilities(inputs).argmax(axis=1)]

    def predict_proba(self, inputs: Any) -> np.ndarray:
        """Predict class probabilities.

        Args:
            inputs: Paths, a DataFrame or an array.

        Returns:
            An array of shape (count, len(classes)) whose rows sum to 1.

        Raises:
            InputError: An input is unreadable, or is not of the kind that the model takes.

        Example:
            >>> probabilities = dgtune.load("model").predict_proba(pandas.read_csv("patients.csv"))
        """
        return self._compute_all_probabilities(inputs)

    def classify_inputs(self, inputs: Any, path_column: str | None = None) -> Predictions:
        """Like `dgtune.predict`, but the warnings are only returned."""
        result = Predictions(self.classes, np.empty((0, len(self.classes))))
        probabilities = [result.probabilities]
        for name, domain_inputs in self._read_domains(inputs, path_column, result):
            domain = self._engine.classify_domain(name, domain_inputs)
            if isinstance(domain_inputs, ImageFiles):
                unreadable_paths = {file.path for file in domain.unreadable}
                row_names = [path for path in domain_inputs.paths if path not in unreadable_paths]
            else:
                row_names = [f"{name}[{index}]" for index in range(len(domain_inputs))]
            probabilities.append(compute_probabilities(domain.logits))
            labels = select_labels(self.classes, probabilities[-1])
            result.rows += [Prediction(path, *label) for path, label in zip(row_names, labels, strict=True)]
            result.unreadable += domain.unreadable
            result.warnings += domain.warnings
        result.probabilities, result.warnings = np.concatenate(probabilities), list(dict.fromkeys(result.warnings))
        return result

    def _compute_all_probabilities(self, inputs: Any) -> np.ndarray:
        result = self.classify_inputs(inputs)
        if result.unreadable:
            raise InputError(result.format_unreadable(limit=20))
        emit_warnings(result.warnings)
        return result.probabilities

    def _read_domains(self, inputs: Any, path_column: str | None, result: Predictions) -> Iterator[tuple[str, Inputs]]:
        """Yield the name and examples of each domain."""
        preprocessor = self._engine.preprocessor
        if hasattr(inputs, "columns") and preprocessor.table_encoder:
            yield "DataFrame", self._read_table(inputs)
        elif hasattr(inputs, "columns") and preprocessor.image_preprocessing:
            raise InputError("This model takes image files, not a DataFrame. Pass the DataFrame's column of paths.")
        elif (paths := _convert_to_paths(inputs)) is None:
            if preprocessor.image_preprocessing:
                raise InputError("This model takes image files. Pass their paths, or a directory.")
            yield "array", np.asarray(inputs)
        elif preprocessor.image_preprocessing:
            yield from self._list_image_domains(paths, path_column, result)
        else:
            suffixes = TABLE_SUFFIXES if preprocessor.table_encoder else _ARRAY_SUFFIXES
            if invalid_paths := [path for path in paths if path.is_dir() or path.suffix.lower() not in suffixes]:
                raise InputError(
                    f"This model takes {preprocessor.describe_inputs()}, in a file ending in {', '.join(suffixes)}. "
                    f"{invalid_paths[0]} is not such a file."
                )
            for path in paths:
                yield str(path), self._read_table(path) if preprocessor.table_encoder else read_inputs(path)

    def _read_table(self, source: Any) -> Inputs:
        try:
            return self._engine.preprocessor.read_table(source)
        except ValueError as error:
            raise InputError(str(error)) from error

    def _list_image_domains(
        self, paths: list[Path], path_column: str | None, result: Predictions
    ) -> list[tuple[str, Inputs]]:
        def is_single_image(path: Path) -> bool:
            return not path.is_dir() and path.suffix.lower() not in TABLE_SUFFIXES

        domains, skipped_paths = list[tuple[str, list[str]]](), list[str]()
        # Consecutive image files are one domain for the shift check, unless that would change their labels.
        for is_merged, group in groupby(paths, lambda path: is_single_image(path) and not self._engine.is_marginal):
            if is_merged:
                files = list(map(str, group))
                domains.append((files[0] + (f" and {len(files) - 1:,} more" if files[1:] else ""), files))
                continue
            for path in group:
                files = [str(path)]
                if path.is_dir():
                    files, skipped = list_images(path)
                    skipped_paths += skipped
                elif not is_single_image(path):
                    try:
                        default_column = self._engine.model.columns.path
                        files = read_manifest_paths(path, path_column or resolve_path_column(path, default_column))
                    except InputError as error:
                        # A shell pattern such as site/* can match a text file beside the images.
                        if not any(map(is_single_image, paths)):
                            raise
                        files = []
                        result.unreadable.append(Unreadable(str(path), f"not an image or a manifest ({error})"))
                domains.append((str(path), files))
        result.warnings += [format_skipped_files(skipped_paths)] if skipped_paths else []
        if not any(files for _, files in domains):
            raise InputError("\n".join([f"There are no images in {', '.join(map(str, paths))}.", *result.warnings]))
        return [(name, ImageFiles(files)) for name, files in domains if files]


def load(model_dir: str | Path, *, plugins: Iterable[str | Path] = ()) -> LoadedModel:
    """Load an exported model. Only JSON and safetensors files are read, so no code in the directory runs.

    Args:
        model_dir: A directory that `export` wrote.
        plugins: Plug-in files. Only a model with a registered backbone needs one.

    Returns:
        A model with `predict`, `predict_proba` and `classes`.

    Raises:
        InputError: The directory is not a model, or is damaged.

    Example:
        >>> model = dgtune.load("model")
        >>> model.predict(pandas.read_csv("patients.csv"))
    """
    load_plugins(plugins)
    return LoadedModel(InferenceEngine(read_model(Path(model_dir).expanduser())))


def predict(
    model_dir: str | Path, inputs: Any, *, path_column: str | None = None, plugins: Iterable[str | Path] = ()
) -> Predictions:
    """Classify inputs with an exported model.

    Args:
        model_dir: A directory that `export` wrote.
        inputs: A path or a list of paths: image files, directories and manifests for an image model, table files for
            a table model, and .npy or .npz files for an array model. A DataFrame or an array is accepted too.
        path_column: A manifest's column of image paths. The default is the one used in training, or `path`.
        plugins: Plug-in files. Only a model with a registered backbone needs one.

    Returns:
        The predictions, and the files that could not be read. Each warning is also issued as a `UserWarning`.

    Raises:
        InputError: An input does not exist, or is not of the kind that the model takes.

    Example:
        >>> for path, label, confidence in dgtune.predict("model", "new-site").rows:
        ...     print(path, label)
    """
    result = load(model_dir, plugins=plugins).classify_inputs(inputs, path_column)
    emit_warnings(result.warnings)
    return result


def emit_warnings(messages: Iterable[str]) -> None:
    for message in messages:
        warnings.warn(message, skip_file_prefixes=(str(Path(__file__).parent),), stacklevel=2)


def _convert_to_paths(inputs: Any) -> list[Path] | None:
    """Return the existing paths in `inputs`, or None if it is array data."""
    if isinstance(inputs, str | PathLike):
        inputs = [inputs]
    elif getattr(inputs, "ndim", 1) != 1 or not isinstance(inputs, Iterable):
        return None
    items = list(inputs)
    if not all(isinstance(item, str | PathLike) for item in items):
        return None
    if not items:
        raise InputError("inputs is empty.")
    paths = list(map(Path, items))
    if missing_paths := [path for path in paths if not path.exists()]:
        raise InputError(f"There is no file or directory {missing_paths[0]}.")
    return paths
