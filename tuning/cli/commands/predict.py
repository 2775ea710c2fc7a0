import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from dgtune.cli.options import Plugins
from dgtune.cli.terminal import show_progress
from dgtune.utils.errors import DgtuneError, InputError
from dgtune.utils.spreadsheet import format_csv

ModelDirectory = Annotated[Path, Parameter(help="A directory from `dgtune export`.")]


def predict(
    model_dir: ModelDirectory,
    /,
    *inputs: Annotated[Path, Parameter(help="Image files, directories or manifests; tables; or .npy and .npz files.")],
    probabilities: Annotated[bool, Parameter(help="Add a column probability_CLASS per class.", negative=())] = False,
    path_column: Annotated[
        str | None, Parameter(help="A manifest's column of image paths. Default: as in training, or path.")
    ] = None,
    plugin: Plugins = (),
) -> None:
    """Classify inputs with an exported model. Writes CSV with the columns path, label and confidence."""
    if not inputs:
        raise InputError("No input is given. Usage: dgtune predict MODEL_DIR INPUT...")
    from dgtune.deployment.prediction import load

    with show_progress() as console:
        result = load(model_dir, plugins=plugin).classify_inputs(inputs, path_column)
    columns = result.probabilities if probabilities else result.probabilities[:, :0]
    header = ["path", "label", "confidence", *(f"probability_{name}" for name in result.classes if probabilities)]
    rows = (
        (path, label, round(confidence, 4), *values.tolist())
        for (path, label, confidence), values in zip(result.rows, columns.round(6), strict=True)
    )
    # File names need not be valid UTF-8.
    sys.stdout.buffer.write(format_csv([header, *rows]).encode(errors="surrogateescape"))
    sys.stdout.flush()
    for warning in result.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    if result.unreadable:
        raise DgtuneError(result.format_unreadable(limit=len(result.unreadable)))
