"""Runs a model's safetensors weights on the examples of one domain, with the shift check."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from dgtune.data.images import ImageFiles, Unreadable
from dgtune.data.table import Table
from dgtune.deployment.model_directory import CalibratedModel, ExportedModel
from dgtune.deployment.shift import DistanceAccumulator
from dgtune.deployment.standalone import Preprocessor, compute_logits
from dgtune.models.network import exact_float32
from dgtune.models.trainer import get_default_device
from dgtune.utils.errors import InputError
from dgtune.utils.text import format_count

type Inputs = ImageFiles | Table | np.ndarray

_GPU_BATCH_FACTOR = 16
# With fewer examples, the domain embedding of an MTL model is mostly noise.
_MIN_MARGINAL_DOMAIN_SIZE = 10


@dataclass
class DomainResult:
    # One row per readable example.
    logits: Tensor
    unreadable: list[Unreadable]
    warnings: list[str] = field(default_factory=list)


class InferenceEngine:
    def __init__(self, model: ExportedModel) -> None:
        self.model, self._device = model, get_default_device()
        self._metadata = model.create_metadata()
        self._network = CalibratedModel(model.module)
        self._network.to(self._device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.preprocessor = Preprocessor(self._metadata)
        if self._device.type == "cuda":
            self.preprocessor.batch_size *= _GPU_BATCH_FACTOR

    @property
    def is_marginal(self) -> bool:
        """Whether a prediction depends on the other examples of its domain."""
        return self.model.config.head == "marginal"

    def classify_domain(self, name: str, inputs: Inputs) -> DomainResult:
        """Classify `inputs` as one domain. Warnings and errors cite `name`."""
        summary = self.model.feature_summary
        accumulator = summary and DistanceAccumulator(summary.whitening)
        result = self._run_model(name, inputs, accumulator.add_batch if accumulator else lambda features: None)
        if isinstance(inputs, Table):
            result.warnings += [
                f"{name}: {text}" for text in self.preprocessor.table_encoder.find_unknown_values(inputs)
            ]
        if summary and accumulator and accumulator.count and (score := summary.compute_shift_score(accumulator)) > 1:
            result.warnings.append(
                f"{name}: distribution shift. The inputs ({format_count(accumulator.count, 'example')}) are much "
                f"farther from the training domains than those are from each other ({score:.1f} times the warning "
                "threshold), so labels and confidences are unreliable. Check that this is the right model and input."
            )
        if self.is_marginal and 0 < len(result.logits) < _MIN_MARGINAL_DOMAIN_SIZE:
            result.warnings.append(
                f"An input has fewer than {_MIN_MARGINAL_DOMAIN_SIZE} examples. This MTL model treats each input as a "
                "separate domain, and estimates it from those examples. Pass each site as one directory or file."
            )
        return result

    def compute_shift_features(self, inputs: Inputs) -> np.ndarray:
        """Return the (count, width) features on which the shift check is defined."""
        batches: list[np.ndarray] = []
        self._run_model("The dataset", inputs, batches.append)
        return np.concatenate(batches)

    def _run_model(self, name: str, inputs: Inputs, observe: Callable[[np.ndarray], None]) -> DomainResult:
        module, unreadable = self.model.module, list[Unreadable]()
        has_normalization = module.config.feature_normalization is not None
        backbone, normalize = module.frozen.children() if has_normalization else (module.frozen, torch.nn.Identity())

        def extract_features(batch: Tensor) -> Tensor:
            untrained_features = backbone(module.scale(batch.to(self._device)))
            features = module.network.featurizer(normalize(untrained_features))
            # Trained layers discard what does not predict the class, so their input is used if it is a vector.
            observe((untrained_features if untrained_features.ndim == 2 else features).cpu().numpy())
            return features

        batches = self._create_batches(name, inputs, unreadable)
        with exact_float32():
            logits = compute_logits(self._metadata, batches, extract_features, self._network.classify_features)
        return DomainResult(logits, unreadable)

    def _create_batches(self, name: str, inputs: Inputs, unreadable: list[Unreadable]) -> Iterator[np.ndarray]:
        preprocessor = self.preprocessor
        expected_type = (
            ImageFiles if preprocessor.image_preprocessing else Table if preprocessor.table_encoder else np.ndarray
        )
        if not isinstance(inputs, expected_type):
            kind = (
                "image files"
                if isinstance(inputs, ImageFiles)
                else "a table"
                if isinstance(inputs, Table)
                else "an array"
            )
            raise InputError(f"{name}: this model takes {preprocessor.describe_inputs()}, not {kind}.")
        if isinstance(inputs, ImageFiles):
            return preprocessor.batch_images(self._load_images(inputs, unreadable))
        try:
            return preprocessor.batch_table(inputs) if isinstance(inputs, Table) else preprocessor.batch_array(inputs)
        except ValueError as error:
            raise InputError(f"{name}: {error}") from error

    def _load_images(self, files: ImageFiles, unreadable: list[Unreadable]) -> Iterator[np.ndarray]:
        for result in files.map_files(self.preprocessor.load_image, "Running the model"):
            if isinstance(result, Unreadable):
                unreadable.append(result)
            else:
                yield result


def select_rows(inputs: Inputs, indices: np.ndarray) -> Inputs:
    return inputs[indices] if isinstance(inputs, np.ndarray) else inputs.select_rows(indices)
