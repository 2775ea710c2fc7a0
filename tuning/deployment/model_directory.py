"""Writes and reads a model directory: metadata, weights, the feature summary, and a program for plain PyTorch."""

import json
from dataclasses import asdict, dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor, nn

from dgtune.data.columns import ColumnSelection
from dgtune.deployment.shift import FeatureSummary
from dgtune.deployment.standalone import METADATA_FILE, PROGRAM_FILE, compute_file_checksum, verify_checksum
from dgtune.models.backbones import get_registered_function
from dgtune.models.factory import DeployableModel
from dgtune.models.model_config import ModelConfig
from dgtune.models.serialization import get_contiguous_state
from dgtune.utils.errors import DgtuneError, InputError

FORMAT = 2
WEIGHTS_FILE, SUMMARY_FILE = "model.safetensors", "feature_summary.safetensors"
RUNNER_MODULE = "run_model"

_DECODER_MODULE, _TABLE_PACKAGE = "read_images", "read_tables"
_TABLE_MODULES = ("data.table", "data.table_file", "data.table_encoder", "utils.errors", "utils.names")
_MAX_CAUSE_LENGTH = 300


@dataclass(frozen=True)
class ExportedModel:
    module: DeployableModel
    # The column options of the training data.
    columns: ColumnSelection = field(default_factory=ColumnSelection)
    feature_summary: FeatureSummary | None = None

    @property
    def config(self) -> ModelConfig:
        return self.module.config

    def create_metadata(self) -> dict[str, Any]:
        return self.config.to_json() | {
            "reads_image_files": self.config.image_preprocessing is not None,
            "columns": asdict(self.columns),
            "has_registered_backbone": get_registered_function(self.config.backbone) is not None,
        }


class CalibratedModel(nn.Module):
    """Multiplies a model's logits by its inverse temperature, so that their softmax is the predicted probability."""

    def __init__(self, model: DeployableModel) -> None:
        super().__init__()
        self.model = model
        self.eval()

    def classify_features(self, features: Tensor) -> Tensor:
        return self.model.network.classifier(features) * self.model.config.inverse_temperature

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classify_features(self.model.extract_features(inputs))


def write_weights(model: ExportedModel, directory: Path, selection: dict[str, Any]) -> None:
    """Write the files that `read_model` reads. `model.json` has the checksum of every file written before it."""
    (directory / WEIGHTS_FILE).write_bytes(safetensors.torch.save(get_contiguous_state(model.module)))
    if model.feature_summary is not None:
        (directory / SUMMARY_FILE).write_bytes(model.feature_summary.serialize())
    paths = (directory / name for name in (WEIGHTS_FILE, SUMMARY_FILE, PROGRAM_FILE))
    checksums = {path.name: compute_file_checksum(path) for path in paths if path.exists()}
    metadata = {"format": FORMAT, **model.create_metadata(), "checksums": checksums, "selection": selection}
    (directory / METADATA_FILE).write_text(json.dumps(metadata, indent=2) + "\n", "utf-8")


def write_model(model: ExportedModel, directory: Path, selection: dict[str, Any]) -> None:
    """Write the weights, and the files that run them without dgtune."""
    model.module.to("cpu", memory_format=torch.contiguous_format)  # type: ignore[call-overload]
    _write_program(model, directory / PROGRAM_FILE)
    write_weights(model, directory, selection)
    _copy_module("deployment.standalone", directory / f"{RUNNER_MODULE}.py")
    _copy_module("data.decode", directory / f"{_DECODER_MODULE}.py")
    for module in _TABLE_MODULES if model.config.table_encoder else ():
        _copy_module(module, directory / _TABLE_PACKAGE / f"{module.rpartition('.')[2]}.py")
        (directory / _TABLE_PACKAGE / "__init__.py").touch()


def read_model(directory: Path) -> ExportedModel:
    """Read format 1 or 2. Only JSON and safetensors are read, so no code from `directory` runs."""
    if not (directory / METADATA_FILE).is_file():
        raise InputError(
            f"{directory} is not an exported model: it has no {METADATA_FILE}. Create one with `dgtune export`."
        )
    try:
        return _read_model(directory, json.loads((directory / METADATA_FILE).read_bytes()))
    except (OSError, ValueError, KeyError, TypeError, RuntimeError, safetensors.SafetensorError) as error:
        cause = f"{METADATA_FILE} has no key {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(f"The model in {directory} cannot be read: {cause[:_MAX_CAUSE_LENGTH]}") from error


def _read_model(directory: Path, metadata: dict[str, Any]) -> ExportedModel:
    if metadata["format"] > FORMAT:
        raise InputError(f"it has format {metadata['format']}, and this dgtune reads up to {FORMAT}. Upgrade dgtune.")
    config = ModelConfig.from_json(metadata)
    if metadata.get("has_registered_backbone") and get_registered_function(config.backbone) is None:
        raise InputError(f"its backbone {config.backbone!r} is from a plug-in. Pass that file with --plugin.")
    verify_checksum(metadata, directory / WEIGHTS_FILE)
    module = DeployableModel(config)
    module.load_state_dict(safetensors.torch.load_file(directory / WEIGHTS_FILE))
    if metadata["format"] == 1:
        return ExportedModel(module)
    summary = None
    if SUMMARY_FILE in metadata["checksums"]:
        verify_checksum(metadata, directory / SUMMARY_FILE)
        summary = FeatureSummary.deserialize((directory / SUMMARY_FILE).read_bytes())
    columns = ColumnSelection(**metadata["columns"] | {"ignored": tuple(metadata["columns"]["ignored"])})
    return ExportedModel(module, columns, summary)


def _write_program(model: ExportedModel, path: Path) -> None:
    example = torch.zeros(2, *model.config.input_shape)
    try:
        program = torch.export.export(
            CalibratedModel(model.module), (example,), dynamic_shapes=({0: torch.export.Dim.DYNAMIC},)
        )
    except Exception as error:
        # A registered backbone is user code, and tracing it can raise any exception.
        cause = str(error).strip().partition("\n")[0]
        raise DgtuneError(f"torch.export cannot trace the backbone {model.config.backbone!r}: {cause}") from error
    for node in program.graph.nodes:
        # A stack trace contains source paths of the exporting machine.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, path)


def _copy_module(module: str, path: Path) -> None:
    """Copy the source of `dgtune.{module}`, with its dgtune imports redirected to the other copies."""
    package, _, name = module.rpartition(".")
    source = (resources.files(f"dgtune.{package}") / f"{name}.py").read_text("utf-8")
    source = source.replace("from dgtune.data.decode ", f"from {_DECODER_MODULE} ")
    for source_package in "data", "utils":
        source = source.replace(f"from dgtune.{source_package}.", f"from {_TABLE_PACKAGE}.")
    path.parent.mkdir(exist_ok=True)
    path.write_text(source, "utf-8")
