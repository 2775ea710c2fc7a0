"""The description of a model that is stored with its weights."""

from dataclasses import asdict, dataclass
from typing import Any

from dgtune.data.batches import Normalization
from dgtune.data.decode import ImagePreprocessing
from dgtune.data.table_encoder import TableEncoder
from dgtune.models.network import Head


@dataclass(frozen=True)
class ModelConfig:
    """Sufficient to rebuild a model without its dataset or algorithm. The defaults are those of format 1."""

    backbone: str
    # If true, `backbone` is not trained, and the featurizer is a small network on its output.
    frozen: bool
    # The classifier's type.
    head: Head
    # One example, after image decoding or table encoding.
    input_shape: tuple[int, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    classes: tuple[str, ...]
    # If true, the featurizer is one linear layer in place of the MLP.
    linear_featurizer: bool = False
    # Applied to the output of a frozen backbone.
    feature_normalization: Normalization | None = None
    # Set if the inputs are image files.
    image_preprocessing: ImagePreprocessing | None = None
    # Set if the inputs are a table.
    table_encoder: TableEncoder | None = None
    # Probabilities are softmax(inverse_temperature * logits). It is set on export.
    inverse_temperature: float = 1.0

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "feature_normalization": self.feature_normalization and vars(self.feature_normalization),
            "image_preprocessing": self.image_preprocessing and asdict(self.image_preprocessing),
            "table_encoder": self.table_encoder and self.table_encoder.to_json(),
        }

    @classmethod
    def from_json(cls, values: dict[str, Any]) -> "ModelConfig":
        """Read the output of `to_json`, or a format-1 description. Other keys are ignored."""
        input_shape, mean, std, classes = (tuple(values[key]) for key in ("input_shape", "mean", "std", "classes"))
        normalization, table_encoder = values.get("feature_normalization"), values.get("table_encoder")
        format_1_preprocessing = {"size": input_shape[-1]} if values.get("reads_image_files") else None
        preprocessing = values.get("image_preprocessing", format_1_preprocessing)
        return cls(
            values["backbone"],
            values["frozen"],
            values["head"],
            input_shape,
            mean,
            std,
            classes,
            values.get("linear_featurizer", False),
            normalization and Normalization(tuple(normalization["mean"]), tuple(normalization["std"])),
            preprocessing and ImagePreprocessing(**preprocessing),
            table_encoder and TableEncoder.from_json(table_encoder),
            values.get("inverse_temperature", 1.0),
        )
