"""The configuration of one trial.

A field's default is its value in format-1 sweeps. The planner sets the defaults of new sweeps.
"""

from dataclasses import dataclass, field, replace
from typing import Literal

from dgtune.data.columns import ColumnSelection
from dgtune.models.hyperparameters import Value

Precision = Literal["auto", "bfloat16", "float32"]

BUILT_IN_BACKBONES = ("mlp", "cnn")
# A hyperparameter of the model, not of the algorithm: "mlp" or "linear", for tables, features and frozen backbones.
HEAD_HYPERPARAMETER = "head"


def get_evaluation_steps(step_count: int, eval_every: int, eval_first_step: bool = False) -> list[int]:
    """The evaluation schedule: every multiple of `eval_every`, the last step, and optionally step 1."""
    return sorted({*([1] if eval_first_step else []), *range(eval_every, step_count, eval_every), step_count})


@dataclass(frozen=True)
class TrainingConfig:
    """How a cell's trials are trained and evaluated. Trials are comparable only under equal configurations."""

    backbone: str = "mlp"
    weights: str | None = None
    freeze: bool = False
    steps: int = 5000
    eval_every: int = 300
    eval_first_step: bool = False
    image_size: int | None = None
    augment: bool = False
    class_balanced: bool = False
    average: bool = False
    discrepancy: str = "mmd"
    precision: Precision = "auto"
    threads: int = 1
    # The name of a Pillow resampling filter.
    interpolation: str = "bilinear"
    # Scale 16-bit images by the bit depth that the seen domains use, not by 65,535.
    fit_white_level: bool = False
    # Whether a truncated file other than a JPEG, or a TIFF stack, is an error.
    require_complete_images: bool = False
    # A feature whose standard deviation is below this fraction of its magnitude counts as constant.
    # A positive value also enables the standardization of a frozen backbone's features.
    min_relative_std: float = 0.0
    # The cell's trials share their initial head, and its best trials are averaged.
    soup: bool = False
    # With more seen domains than this, each step trains on a random subset of them.
    max_domains_per_step: int | None = None
    # An algorithm that ignores domains takes one batch of all training rows, and not one batch per domain.
    pool_domains: bool = False
    # A cap on the validation examples in the discrepancy, summed over domains.
    max_discrepancy_examples: int | None = None
    # In the running average, the weight of step t grows like t ** average_exponent.
    average_exponent: int = 0
    # Fine-tuning starts with a logistic regression on the pretrained features as its classifier.
    linear_probe: bool = False

    @property
    def fine_tunes(self) -> bool:
        return self.backbone not in BUILT_IN_BACKBONES and not self.freeze

    def get_frozen_config(self) -> "TrainingConfig":
        return replace(self, freeze=True, augment=False, linear_probe=False)

    def get_evaluation_steps(self) -> list[int]:
        return get_evaluation_steps(self.steps, self.eval_every, self.eval_first_step)


@dataclass(frozen=True)
class DataConfig:
    """A trial's data: the dataset, its seen domains and its test domains (none, one, or a fold)."""

    dataset: str
    seen_domains: tuple[str, ...]
    test_domains: tuple[str, ...] = ()
    seed: int = 0
    data_dir: str | None = None
    # If set, a dataset with another fingerprint is refused.
    fingerprint: str | None = None
    columns: ColumnSelection = field(default_factory=ColumnSelection)
    split_method: Literal["random", "stratified"] = "random"
    # Treat identical images as one group, and leave groups of the seen domains out of the test metrics.
    exclude_leakage: bool = False


@dataclass(frozen=True)
class TrialSpec:
    data: DataConfig
    training: TrainingConfig
    algorithm: str
    hyperparameters: dict[str, Value] = field(default_factory=dict)
    seed: int = 0
    # If set, seeds the initial classifier in place of `seed`, so that trials can be averaged into a soup.
    head_seed: int | None = None
