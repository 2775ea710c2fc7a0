"""Runs an exported model without dgtune. Each model directory contains a copy of this module, as `run_model.py`.

Usage: python run_model.py INPUT...

`dgtune predict` and `dgtune evaluate` use the same `Preprocessor` and `compute_logits`.
"""

import hashlib
import io
import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgtune.data.decode import ImagePreprocessing, ImageSource, load_pixels

METADATA_FILE, PROGRAM_FILE = "model.json", "model.pt2"

_VALUES_PER_BATCH = 2**19
_MIN_BATCH_SIZE, _MAX_BATCH_SIZE = 8, 4096


class Preprocessor:
    """Converts image files, tables and arrays to batches, as `model.json` specifies."""

    def __init__(self, metadata: dict[str, Any]) -> None:
        channels, *image_shape = metadata["input_shape"]
        # Of one example in an array: (height, width, channels) or (width,).
        self.example_shape = (*image_shape, channels)
        self.batch_size = min(max(_VALUES_PER_BATCH // math.prod(self.example_shape), _MIN_BATCH_SIZE), _MAX_BATCH_SIZE)
        self.image_preprocessing: ImagePreprocessing | None = None
        self.table_encoder: Any = None
        if metadata["reads_image_files"]:
            # Format 1 stores only the size.
            settings = metadata.get("image_preprocessing", {"size": image_shape[0]})
            self.image_preprocessing = ImagePreprocessing(**settings)
        if metadata.get("table_encoder"):
            from dgtune.data.table_encoder import TableEncoder

            self.table_encoder = TableEncoder.from_json(metadata["table_encoder"])

    def describe_inputs(self) -> str:
        if self.image_preprocessing:
            return "image files"
        return "a table" if self.table_encoder else self._describe_array()

    def load_image(self, source: ImageSource) -> np.ndarray:
        if self.image_preprocessing is None:
            raise ValueError(f"This model takes {self.describe_inputs()}, not image files.")
        return load_pixels(source, self.image_preprocessing)

    def read_table(self, source: Any) -> Any:
        """Read the model's columns from a path or a DataFrame, by name."""
        if self.table_encoder is None:
            raise ValueError(f"This model takes {self.describe_inputs()}, not a table.")
        from dgtune.data.table_file import find_ambiguous_number, read_table

        table = read_table(source, self.table_encoder.column_names)
        if message := find_ambiguous_number(table):
            raise ValueError(message)
        return table

    def batch_images(self, images: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        return map(np.stack, batched(images, self.batch_size))  # noqa: B911

    def batch_table(self, table: Any) -> Iterator[np.ndarray]:
        return self.batch_array(self.table_encoder.transform(table))

    def batch_array(self, values: np.ndarray) -> Iterator[np.ndarray]:
        """Validate `values` now, and return an iterator over its batches."""
        is_image = len(self.example_shape) == 3
        has_valid_type = values.dtype == np.uint8 if is_image else values.dtype.kind in "biuf"
        if values.shape[1:] != self.example_shape or not has_valid_type:
            raise ValueError(
                f"The array is {values.dtype} of shape {values.shape}, but this model takes {self._describe_array()}."
            )
        if not is_image:
            with np.errstate(over="ignore"):
                values = np.asarray(values, np.float32)
            if len(indices := np.flatnonzero(~np.isfinite(values).all(axis=1))):
                raise ValueError(
                    f"The array has NaN or infinite values in {len(indices):,} row(s), first at index {indices[0]}."
                )
        return (values[start : start + self.batch_size] for start in range(0, len(values), self.batch_size))

    def _describe_array(self) -> str:
        element_type = "uint8 images" if len(self.example_shape) == 3 else "finite numbers"
        return f"an array of {element_type} of shape (count, {', '.join(map(str, self.example_shape))})"


def convert_to_tensor(batch: np.ndarray) -> Tensor:
    """Convert uint8 (count, height, width, channels) images, or features, to the network's float32 input."""
    tensor = torch.from_numpy(batch.copy())
    return tensor.permute(0, 3, 1, 2).float().div_(255) if tensor.ndim == 4 else tensor.float()


@torch.no_grad()
def compute_logits(
    metadata: dict[str, Any],
    batches: Iterable[np.ndarray],
    extract_features: Callable[[Tensor], Tensor],
    classify_features: Callable[[Tensor], Tensor],
) -> Tensor:
    """Return the calibrated (count, class_count) logits of `batches`, which together are one domain."""
    features: Iterable[Tensor] = (extract_features(convert_to_tensor(batch)) for batch in batches)
    # A marginal head (MTL) embeds the domain as the mean of all features that it receives.
    if metadata["head"] == "marginal" and (features := list(features)):
        features = [torch.cat(features)]
    logits = [classify_features(part).cpu() for part in features]
    return torch.cat(logits) if logits else torch.empty(0, len(metadata["classes"]))


def compute_probabilities(logits: Tensor) -> np.ndarray:
    return logits.double().softmax(dim=1).numpy()


def select_labels(classes: Sequence[str], probabilities: np.ndarray) -> list[tuple[str, float]]:
    """Return each row's most probable class and its probability."""
    labels = (classes[index] for index in probabilities.argmax(axis=1).tolist())
    return list(zip(labels, probabilities.max(axis=1).tolist(), strict=True))


def compute_file_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def verify_checksum(metadata: dict[str, Any], path: Path) -> None:
    """Raise ValueError if the file differs from the exported one. Format 1 has no checksums."""
    if "checksums" in metadata and compute_file_checksum(path) != metadata["checksums"][path.name]:
        raise ValueError(f"{path.name} is damaged: its checksum differs from that in {METADATA_FILE}. Export it again.")


class Model:
    """The model in `directory`. The examples of one call are one domain, which matters only to an MTL model."""

    def __init__(self, directory: str | Path = Path(__file__).parent) -> None:
        self.info = json.loads((Path(directory) / METADATA_FILE).read_text("utf-8"))
        verify_checksum(self.info, Path(directory) / PROGRAM_FILE)
        self.classes: list[str] = self.info["classes"]
        self.preprocessor = Preprocessor(self.info)
        self.network = torch.export.load(Path(directory) / PROGRAM_FILE).module()

    def classify_images(self, images: Iterable[ImageSource]) -> list[tuple[str, float]]:
        """Return (label, confidence) for each path or binary file."""
        return self._classify_batches(self.preprocessor.batch_images(map(self.preprocessor.load_image, images)))

    def classify_table(self, source: Any) -> list[tuple[str, float]]:
        """Return (label, confidence) for each row of a DataFrame, or of a CSV, TSV, Parquet or .xlsx file."""
        return self._classify_batches(self.preprocessor.batch_table(self.preprocessor.read_table(source)))

    def classify_array(self, values: np.ndarray) -> list[tuple[str, float]]:
        """Return (label, confidence) for each row of features or each uint8 image."""
        return self._classify_batches(self.preprocessor.batch_array(np.asarray(values)))

    def predict(self, model_input: Any, params: Any = None) -> Any:
        """MLflow's entry point. Returns a DataFrame with the columns label and confidence."""
        import pandas as pd

        if self.preprocessor.image_preprocessing:
            rows = self.classify_images(map(io.BytesIO, model_input["image"]))
        elif self.preprocessor.table_encoder:
            rows = self.classify_table(pd.DataFrame(model_input))
        else:
            rows = self.classify_array(model_input)
        return pd.DataFrame(rows, columns=["label", "confidence"])

    def _classify_batches(self, batches: Iterable[np.ndarray]) -> list[tuple[str, float]]:
        # The program contains both the featurizer and the classifier.
        logits = compute_logits(self.info, batches, torch.nn.Identity(), self.network)
        return select_labels(self.classes, compute_probabilities(logits))


def _load_pyfunc(path: str) -> Model:
    return Model(path)


def _print_predictions(paths: Sequence[str]) -> None:
    model = Model()
    if model.preprocessor.image_preprocessing:
        rows = list(zip(paths, model.classify_images(paths), strict=True))
    else:
        rows = []
        for path in paths:
            is_table = model.preprocessor.table_encoder is not None
            predictions = model.classify_table(path) if is_table else model.classify_array(_load_array(path))
            rows += [(f"{path}[{index}]", prediction) for index, prediction in enumerate(predictions)]
    for name, (label, confidence) in rows:
        print(f"{name}\t{label}\t{confidence:.4f}")


def _load_array(path: str) -> np.ndarray:
    content = np.load(path, allow_pickle=False)
    return content if isinstance(content, np.ndarray) else content["X" if "X" in content else "x"]


if __name__ == "__main__":
    try:
        _print_predictions(sys.argv[1:])
    except (OSError, ValueError, KeyError) as error:
        sys.exit(f"Error: {error}")
