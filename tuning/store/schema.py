"""The stored types of format 2. Their field names are the keys in the files, so a change here changes the format.

A new optional field keeps the version, if its default is the earlier behaviour. Any other change needs a new version
and a step in `migrations.py`.
"""

from typing import Any, Literal

from msgspec import Struct

FORMAT_VERSION = 2

Value = bool | int | float | str


class Cell(Struct):
    dataset: str
    backbone: str
    algorithm: str
    test_domain: str | None
    seed: int


# sweep.json


class Search(Struct):
    objective: str
    alpha: float
    beta: float
    window: tuple[float, float]
    method: Literal["tpe", "random"]
    prune: bool


class Training(Struct):
    backbone: str
    weights: str | None
    freeze: bool
    steps: int
    eval_every: int
    eval_first_step: bool
    image_size: int | None
    augment: bool
    class_balanced: bool
    average: bool
    discrepancy: str
    # "auto" until the first trial starts, and in a migrated sweep until it is resumed.
    precision: Literal["auto", "bfloat16", "float32"]
    threads: int
    interpolation: str = "bilinear"
    fit_white_level: bool = False
    require_complete_images: bool = False
    min_relative_std: float = 0.0
    soup: bool = False
    max_domains_per_step: int | None = None
    pool_domains: bool = False
    max_discrepancy_examples: int | None = None
    average_exponent: int = 0
    linear_probe: bool = False


class Range(Struct, tag="range"):
    default: int | float
    low: int | float
    high: int | float
    log: bool
    integer: bool


class Choice(Struct, tag="choice"):
    default: Value
    options: tuple[Value, ...]


class Backbone(Struct):
    training: Training
    weights_digest: str
    directory: str
    # By algorithm and hyperparameter.
    search_spaces: dict[str, dict[str, Range | Choice]]
    space_profile: Literal["domainbed", "small-data", "transformer"] = "domainbed"
    two_phase: bool = False
    scale_steps: bool = False


class Columns(Struct, frozen=True):
    label: str | None = None
    domain: str | None = None
    group: str | None = None
    path: str | None = None
    ignored: tuple[str, ...] = ()


class Dataset(Struct):
    location: str
    data_dir: str | None
    domains: tuple[str, ...]
    fingerprint: str
    backbones: dict[str, Backbone]
    columns: Columns = Columns()
    split_method: Literal["random", "stratified"] = "random"
    exclude_leakage: bool = False
    folds: dict[str, tuple[str, ...]] = {}
    warnings: tuple[str, ...] = ()
    has_feature_vectors: bool = False


class Budget(Struct, omit_defaults=True):
    cell: Cell
    trials: int
    leave_one_out: bool = False
    # (steps, eval_every), if they follow the size of the cell's seen domains.
    schedule: tuple[int, int] | None = None
    elimination_reason: str | None = None
    # Dimensions in place of those in the backbone's search space.
    narrowed_space: dict[str, Range | Choice] = {}


class Manifest(Struct):
    format: int
    id: str
    name: str
    created: float
    search: Search
    datasets: dict[str, Dataset]
    budgets: list[Budget]
    plugin_modules: dict[str, str | None]
    all_algorithms: tuple[str, ...]
    settings: dict[str, Any]


# trials/**/*.jsonl: one start event, then evaluation events, then at most one end event.


class Metrics(Struct, omit_defaults=True, gc=False):
    accuracy: float
    cross_entropy: float | None = None
    balanced_accuracy: float | None = None
    auroc: float | None = None
    macro_f1: float | None = None
    brier: float | None = None
    ece: float | None = None
    count: int | None = None
    design_effect: float = 1.0


class DomainMetrics(Metrics):
    calibrated_cross_entropy: float | None = None
    overconfidence: float | None = None
    overconfidence_variance: float | None = None
    weight: float = 1.0
    statistics: dict[str, float] = {}


class ValidationMetrics(Metrics, kw_only=True):
    step: int
    mmd: float | None
    domains: dict[str, DomainMetrics]
    variant: Literal["plain", "averaged", "soup"]
    inverse_temperature: float | None = None
    majority_accuracy: float | None = None
    prior_cross_entropy: float | None = None


class TestMetrics(Metrics, kw_only=True):
    oracle_accuracy: float
    excluded_count: int = 0
    domains: dict[str, Metrics] = {}


class Diagnostics(Struct, gc=False):
    split: Literal["validation", "test"]
    classes: list[str]
    confusion: list[list[int]]
    roc: list[tuple[float, float]]
    reliability: list[tuple[float, float, int]]


class Evaluation(Struct, omit_defaults=True, gc=False):
    seen: ValidationMetrics
    unseen: TestMetrics | None
    diagnostics: Diagnostics | None = None
    weights_checksum: str | None = None


class TrialKey(Struct):
    cell: Cell
    number: int
    left_out: str | None


class StartEvent(Struct, tag="started", tag_field="event", omit_defaults=True):
    format: int
    key: TrialKey
    hyperparameters: dict[str, Value]
    penalty_start: int
    time: float
    unrounded_values: dict[str, float] = {}
    # The (trial number, step) of each candidate for a soup.
    ingredients: tuple[tuple[int, int], ...] = ()


class EvaluationEvent(Struct, tag="measured", tag_field="event", gc=False):
    step: int
    evaluations: list[Evaluation]
    time: float
    seconds: float
    worker: str


class EndEvent(Struct, tag="ended", tag_field="event"):
    state: Literal["completed", "pruned", "diverged", "failed"]
    time: float
    error: str | None
    traceback: str | None


Event = StartEvent | EvaluationEvent | EndEvent


# baselines/**/*.json


class Baseline(Struct):
    format: int
    dataset: str
    backbone: str | None
    test_domain: str | None
    seed: int
    name: Literal["majority", "linear"]
    evaluation: Evaluation
