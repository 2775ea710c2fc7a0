"""A sweep's manifest in memory: its cells, and the configuration that their trials share."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from dgtune.data.columns import ColumnSelection
from dgtune.models.config import DataConfig, TrainingConfig, TrialSpec
from dgtune.models.hyperparameters import Space, Value
from dgtune.rules import ObjectiveConfig
from dgtune.store.keys import Cell, TrialFiles, TrialKey
from dgtune.utils.constants import DEFAULT_OBJECTIVE
from dgtune.utils.names import slugify
from dgtune.utils.seeding import derive_seed

SpaceProfile = Literal["domainbed", "small-data", "transformer"]


@dataclass(frozen=True)
class SearchConfig:
    """How trials are sampled and pruned."""

    objective: str = DEFAULT_OBJECTIVE
    objective_config: ObjectiveConfig = field(default_factory=ObjectiveConfig)
    method: Literal["tpe", "random"] = "random"
    prune: bool = False


@dataclass(frozen=True)
class BackboneEntry:
    training: TrainingConfig
    weights_digest: str = "published"
    # The path component between dataset and algorithm. It is empty for the backbone of a format-1 sweep.
    directory: str = ""
    # By algorithm.
    search_spaces: dict[str, Space] = field(default_factory=dict)
    space_profile: SpaceProfile = "domainbed"
    two_phase: bool = False
    # Whether each cell's `Budget.schedule` follows the size of its seen domains.
    scale_steps: bool = False


@dataclass(frozen=True)
class DatasetEntry:
    location: str
    data_dir: str | None
    domains: tuple[str, ...]
    fingerprint: str
    backbones: dict[str, BackboneEntry]
    columns: ColumnSelection = field(default_factory=ColumnSelection)
    split_method: Literal["random", "stratified"] = "random"
    exclude_leakage: bool = False
    # The domains of each fold. A fold's name is the `test_domain` of its cells.
    folds: dict[str, tuple[str, ...]] = field(default_factory=dict)
    # From the data check and the splits.
    warnings: tuple[str, ...] = ()
    # A table or an array of features, as opposed to images.
    has_feature_vectors: bool = False

    def get_test_domains(self, test_domain: str | None) -> tuple[str, ...]:
        return () if test_domain is None else self.folds.get(test_domain, (test_domain,))

    def get_data_config(self, test_domain: str | None, seed: int) -> DataConfig:
        test_domains = self.get_test_domains(test_domain)
        return DataConfig(
            self.location,
            tuple(domain for domain in self.domains if domain not in test_domains),
            test_domains,
            seed,
            self.data_dir,
            self.fingerprint,
            self.columns,
            self.split_method,
            self.exclude_leakage,
        )


@dataclass(frozen=True)
class Budget:
    cell: Cell
    trial_count: int
    leave_one_out: bool = False
    # (steps, eval_every) in place of those in the backbone's training configuration.
    schedule: tuple[int, int] | None = None
    # Set once the cell's backbone has lost to another one. Its remaining trials are skipped.
    elimination_reason: str | None = None
    # Dimensions in place of those in the backbone's search space.
    narrowed_space: Space = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    id: str
    name: str
    created: float
    search: SearchConfig
    datasets: dict[str, DatasetEntry]
    budgets: list[Budget]
    # By component, such as "algorithm ERM": the plug-in's module name, which has a hash of its source, or None.
    plugin_modules: dict[str, str | None] = field(default_factory=dict)
    # What `--algorithm all` meant when this sweep first used it.
    all_algorithms: tuple[str, ...] = ()
    # The last command's settings, which `run --out DIR` starts from.
    settings: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def budgets_by_cell(self) -> dict[Cell, Budget]:
        return {budget.cell: budget for budget in self.budgets}

    def describe_cell(self, cell: Cell) -> str:
        """The cell's name, with its backbone if the dataset has several."""
        return cell.describe(with_backbone=len(self.datasets[cell.dataset].backbones) > 1)

    def get_backbone_entry(self, cell: Cell) -> BackboneEntry:
        return self.datasets[cell.dataset].backbones[cell.backbone]

    def get_training_config(self, cell: Cell) -> TrainingConfig:
        training, schedule = self.get_backbone_entry(cell).training, self.budgets_by_cell[cell].schedule
        return training if schedule is None else replace(training, steps=schedule[0], eval_every=schedule[1])

    def get_search_space(self, cell: Cell) -> Space:
        space = self.get_backbone_entry(cell).search_spaces[cell.algorithm]
        return {**space, **self.budgets_by_cell[cell].narrowed_space}

    def get_data_config(self, cell: Cell) -> DataConfig:
        return self.datasets[cell.dataset].get_data_config(cell.test_domain, cell.seed)

    def get_seen_domains(self, cell: Cell) -> tuple[str, ...]:
        return self.get_data_config(cell).seen_domains

    def get_trial_keys(self, budget: Budget) -> list[TrialKey]:
        """The keys of the budget's search trials and leave-one-out trials."""
        left_out = [None, *(self.get_seen_domains(budget.cell) if budget.leave_one_out else ())]
        return [TrialKey(budget.cell, number, domain) for number in range(budget.trial_count) for domain in left_out]

    def get_trial_spec(self, key: TrialKey, hyperparameters: dict[str, Value]) -> TrialSpec:
        cell = key.cell
        data, training = self.get_data_config(cell), self.get_training_config(cell)
        if key.left_out is not None:
            seen_domains = tuple(domain for domain in data.seen_domains if domain != key.left_out)
            data = replace(data, seen_domains=seen_domains, test_domains=(key.left_out,))
            training = replace(training, average=False)
        # The seeds omit the dataset's name, so that a renamed directory gives the same trials.
        seed = derive_seed("trial", cell.algorithm, cell.test_domain, cell.seed, key.number, key.left_out)
        head_seed = derive_seed("head", cell.test_domain, cell.seed) if training.soup else None
        return TrialSpec(data, training, cell.algorithm, hyperparameters, seed, head_seed)

    def get_cell_path(self, cell: Cell) -> str:
        parts = slugify(cell.dataset), self.get_backbone_entry(cell).directory, slugify(cell.algorithm)
        return "/".join([*filter(None, parts), get_split_path(cell.test_domain, cell.seed)])

    def get_trial_files(self, key: TrialKey) -> TrialFiles:
        suffix = "" if key.left_out is None else f"-without-{slugify(key.left_out)}"
        return TrialFiles(f"{self.get_cell_path(key.cell)}/{'soup' if key.is_soup else key.number}{suffix}")


def get_split_path(test_domain: str | None, seed: int) -> str:
    return f"{'no-test-domain' if test_domain is None else slugify(test_domain)}/seed{seed}"
