"""The one settings model behind the command, the sweep file and the Python API."""

import os
import re
import reprlib
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from dgtune.data.columns import ColumnSelection
from dgtune.utils.constants import DEFAULT_ALPHA, DEFAULT_BETA, DEFAULT_OBJECTIVE, DEFAULT_WINDOW
from dgtune.utils.errors import InputError
from dgtune.utils.names import resolve_name

MAX_TRIALS_PER_CELL = 10_000
_SECONDS_PER_UNIT = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86_400}


def _convert_to_list(value: Any) -> Any:
    return [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]


def _convert_path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _create_name_resolver(kind: str, *names: str) -> BeforeValidator:
    return BeforeValidator(lambda value: resolve_name(kind, value, names) if isinstance(value, str) else value)


def _parse_duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if not (parts := re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([smhd]?)\s*", value.lower())):
        raise ValueError("Write a number and a unit, such as 90s, 45m, 12h or 2d")
    return float(parts[1]) * _SECONDS_PER_UNIT[parts[2]]


Text = Annotated[str, BeforeValidator(_convert_path), Field(min_length=1)]
Names = Annotated[list[Text], BeforeValidator(_convert_to_list)]
Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Seeds = Annotated[list[Annotated[int, Field(ge=0, lt=2**32)]], BeforeValidator(_convert_to_list)]
PrecisionName = Annotated[
    Literal["auto", "bfloat16", "float32"], _create_name_resolver("precision", "auto", "bfloat16", "float32")
]
SearchName = Annotated[Literal["tpe", "random"], _create_name_resolver("search", "tpe", "random")]
SpaceName = Annotated[Literal["default", "two-phase"], _create_name_resolver("search space", "default", "two-phase")]
ProtocolName = Annotated[Literal["paper"], _create_name_resolver("protocol", "paper")]


class Settings(BaseModel):
    """The settings of a sweep, as listed in docs/sweeps.md. One left at None gets a default that suits the dataset.

    Args:
        **values: The settings. `dataset` takes names, paths, a DataFrame, a `Dataset` or a map-style torch dataset.

    Raises:
        InputError: A name is unknown, or a value is invalid.

    Example:
        >>> dgtune.Settings(dataset="PACS", freeze=True, seed=[0, 1, 2]).seed
        [0, 1, 2]
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True, defer_build=True
    )

    dataset: Annotated[list[Any], BeforeValidator(_convert_to_list)] = Field(
        default=[], description="A name, a domain/class/image directory, a table, a manifest or an .npz. Repeats."
    )
    data_dir: Text | None = Field(default=None, description="The directory of named datasets, as in DomainBed.")
    algorithm: Names = Field(default=[], description="A name, 'paper' or 'all'. Repeats. Default: ERM.")
    test_domain: Names = Field(default=[], description="A name, an index, 'all' for each in turn, or 'none'. Repeats.")
    folds: int | None = Field(default=None, ge=2, description="Hold the domains out in this many folds.")
    seed: Seeds = Field(default=[0], min_length=1, description="Seeds the splits and the search. Repeats.")
    trials: Count | None = Field(default=None, le=MAX_TRIALS_PER_CELL, description="Trials in each cell. Default: 20.")
    steps: Count | None = Field(
        default=None, le=10**9, description="Updates in a trial. Default: 5000, or fewer for a small table or head."
    )
    eval_every: Count | None = Field(default=None, description="Steps between checkpoints. Default: 6% of the steps.")
    out: Text | None = Field(default=None, description="The sweep's directory or URI. Default: runs/DATASET.")

    label_column: Text | None = Field(default=None, description="The column of class labels. Default: label.")
    domain_column: Text | None = Field(default=None, description="The column of domains. Default: domain.")
    group_column: Text | None = Field(
        default=None, description="The column of groups, such as patients. Default: group."
    )
    path_column: Text | None = Field(default=None, description="A manifest's column of image paths. Default: path.")
    ignore_column: Names = Field(default=[], description="A column that is not a feature. Repeats.")

    backbone: Names = Field(default=[], description="mlp, cnn, a timm model or a plug-in's backbone. Repeats.")
    weights: Text | None = Field(default=None, description="A local file or directory of the backbone's weights.")
    freeze: bool = Field(default=False, description="Train a small head on the backbone's cached features.")
    image_size: int | None = Field(default=None, ge=8, le=2048, description="Default: set by the backbone.")
    augment: bool | None = Field(default=None, description="Augment training images. Default: yes, unless frozen.")
    class_balanced: bool = Field(default=False, description="Sample each class equally often in training.")
    average: bool | None = Field(default=None, description="Also evaluate averaged weights and soups. Default: yes.")
    precision: PrecisionName = Field(
        default="auto", description="Of the backbone in training. 'auto' is bfloat16 where the hardware has it."
    )

    objective: Text = Field(default=DEFAULT_OBJECTIVE, description="The rule that steers the search and the pruning.")
    alpha: float = Field(default=DEFAULT_ALPHA, ge=0, le=1, description="α in L = β(1 − α)·CE + α·MMD.")
    beta: Positive = Field(default=DEFAULT_BETA, description="β in L.")
    window: tuple[float, float] = Field(
        default=DEFAULT_WINDOW, description="The percentiles of CE between which ce-mmd selects."
    )
    discrepancy: Text | None = Field(
        default=None, description="mmd, scaled-mmd or coral. Default: scaled-mmd for tables and frozen heads, else mmd."
    )
    search: SearchName | None = Field(default=None, description="Default: tpe.")
    search_space: SpaceName | None = Field(
        default=None, description="two-phase trains without the penalty first, then applies a large one."
    )
    prune: bool | None = Field(default=None, description="Stop unpromising trials and backbones early. Default: yes.")
    protocol: ProtocolName | None = Field(
        default=None, description="The published protocol: random search, no pruning, no weight averaging."
    )
    leave_one_out: bool = Field(default=False, description="Run the extra trials that the leave-one-out rule needs.")
    hyperparameters: dict[str, Any] = Field(
        default={}, description="Values to fix, lists to choose from, or {low, high}."
    )
    plugin: Names = Field(
        default=[], description="A Python file that registers algorithms, backbones, datasets or rules. Repeats."
    )

    threads: Count | None = Field(
        default=None, le=256, description="PyTorch threads in a trial. Default: 1 for an MLP, else 2."
    )
    cpus_per_trial: Positive | None = Field(default=None, description="CPUs reserved for a trial. Default: threads.")
    gpus_per_trial: float | None = Field(
        default=None, ge=0, le=1, description="A fraction of one GPU. Default: by model size."
    )
    concurrency: Count | None = Field(
        default=None, description="The maximum number of running trials. Default: the cluster's capacity."
    )
    time_budget: Annotated[Positive, BeforeValidator(_parse_duration)] | None = Field(
        default=None, description="Stop, resumably, after this long: 90s, 45m, 12h or 2d."
    )
    verbose: bool = Field(default=False, description="Print the log, and the trials' output, on standard error.")

    def __init__(self, /, **values: Any) -> None:
        try:
            super().__init__(**_resolve_setting_names(values))
        except ValidationError as error:
            raise InputError(_format_validation_error(error)) from None

    @field_validator("dataset")
    @classmethod
    def _check_datasets(cls, datasets: list[Any]) -> list[Any]:
        datasets = [str(value) if isinstance(value, os.PathLike | int) else value for value in datasets]
        if any(
            value is None or isinstance(value, list | dict) or (isinstance(value, str) and not value)
            for value in datasets
        ):
            raise ValueError("Each dataset must be a name, a path or an in-memory dataset")
        return datasets

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Create settings from keys in any letter case, written with -, _ or spaces."""
        return cls(**_resolve_setting_names(values))

    def get_explicit_values(self) -> dict[str, Any]:
        """The settings that were set, so that one source of settings can override another."""
        return {name: value for name, value in self if name in self.model_fields_set}

    def get_columns(self) -> ColumnSelection:
        columns = self.label_column, self.domain_column, self.group_column, self.path_column
        return ColumnSelection(*columns, tuple(self.ignore_column))


def _resolve_setting_names(values: Mapping[str, Any]) -> dict[str, Any]:
    resolved: dict[str, Any] = {}
    for key, value in values.items():
        name = resolve_name("setting", re.sub(r"[- ]", "_", str(key).strip()), Settings.model_fields)
        if name in resolved:
            raise InputError(f"The setting {name} is given twice.")
        resolved[name] = value
    return resolved


def _format_validation_error(error: ValidationError) -> str:
    lines = []
    for details in error.errors():
        message = details["msg"].removeprefix("Value error, ").rstrip(".")
        if isinstance(details.get("ctx", {}).get("error"), InputError):
            lines.append(f"{message}.")
        else:
            lines.append(f"{details['loc'][0]} cannot be {reprlib.repr(details['input'])}. {message}.")
    return "\n".join(lines)
