"""Adds the files that make a model directory an MLflow pyfunc model."""

from importlib.metadata import version
from pathlib import Path
from platform import python_version

import numpy as np
from ruamel.yaml import YAML

from dgtune.deployment.model_directory import RUNNER_MODULE, ExportedModel
from dgtune.deployment.standalone import Preprocessor
from dgtune.tracking.address import apply_mlflow_switches

apply_mlflow_switches()

from mlflow import pyfunc  # noqa: E402
from mlflow.models import Model, ModelSignature  # noqa: E402
from mlflow.types import ColSpec, Schema, TensorSpec  # noqa: E402
from mlflow.types.schema import AnyType  # noqa: E402

_REQUIREMENTS = ("mlflow", "numpy", "pandas", "pillow", "torch")
_IMAGE_REQUIREMENTS = ("pillow-heif",)
_TABLE_REQUIREMENTS = ("pyarrow", "python-calamine")


def write_mlflow_model(model: ExportedModel, directory: Path) -> None:
    """Describe the existing files. MLflow's `save_model` would store another copy of the weights."""
    preprocessor = Preprocessor(model.create_metadata())
    requirements: tuple[str, ...] = _REQUIREMENTS
    if preprocessor.image_preprocessing:
        inputs = Schema([ColSpec("binary", "image")])
        requirements += _IMAGE_REQUIREMENTS
    elif preprocessor.table_encoder:
        # The table reader parses the cells, so that one column can mix integers, floats, text and null.
        inputs = Schema([ColSpec(AnyType(), name) for name in preprocessor.table_encoder.column_names])
        requirements += _TABLE_REQUIREMENTS
    else:
        dtype = np.dtype(np.uint8 if len(preprocessor.example_shape) == 3 else np.float32)
        inputs = Schema([TensorSpec(dtype, (-1, *preprocessor.example_shape))])
    outputs = Schema([ColSpec("string", "label"), ColSpec("double", "confidence")])
    description = Model(signature=ModelSignature(inputs, outputs))
    pyfunc.add_to_model(description, RUNNER_MODULE, code=".", conda_env="conda.yaml", python_env="python_env.yaml")
    description.save(str(directory / "MLmodel"))
    _write_environments(requirements, directory)


def _write_environments(requirements: tuple[str, ...], directory: Path) -> None:
    # A local version label such as +cpu is not on the package index.
    pins = [f"{name}=={version(name).partition('+')[0]}" for name in requirements]
    (directory / "requirements.txt").write_text("\n".join(pins) + "\n")
    python = python_version()
    YAML().dump({"python": python, "build_dependencies": ["pip"], "dependencies": pins}, directory / "python_env.yaml")
    conda = {"name": "model", "channels": ["conda-forge"], "dependencies": [f"python={python}", "pip", {"pip": pins}]}
    YAML().dump(conda, directory / "conda.yaml")
