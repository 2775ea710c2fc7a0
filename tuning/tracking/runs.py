"""The MLflow runs that correspond to a sweep's records: the sweep, its cells, trials, selections and baselines."""

from collections import Counter
from collections.abc import Callable
from dataclasses import asdict, dataclass, field

from dgtune.comparison.selections import Selection
from dgtune.rules import RULES
from dgtune.store.keys import Cell
from dgtune.store.manifest import get_split_path
from dgtune.store.records import BaselineRecord, TrialRecord, TrialState
from dgtune.store.sweep import Sweep
from dgtune.tracking.metrics import MetricPoint, get_curve_points, get_selected_values
from dgtune.utils.names import slugify

SWEEP_KEY = "sweep"
DESCRIPTION_TAG = "mlflow.note.content"
_STATUS_BY_STATE = {
    "completed": "FINISHED",
    "running": "RUNNING",
    "pruned": "KILLED",
    "skipped": "KILLED",
    "interrupted": "KILLED",
    "diverged": "FAILED",
    "failed": "FAILED",
}


@dataclass(frozen=True, kw_only=True)
class RunSpec:
    """The expected content of one run. Times are in seconds since the epoch."""

    key: str
    parent_key: str | None
    name: str
    kind: str
    state: str
    start_time: float
    end_time: float
    params: dict[str, object] = field(default_factory=dict)
    tags: dict[str, str] = field(default_factory=dict)
    selected_values: dict[str, float] = field(default_factory=dict)
    last_step: int = 0
    # Returns the curves' points after a step.
    get_curve_points: Callable[[int], list[MetricPoint]] = lambda after_step: []

    @property
    def status(self) -> str:
        return _STATUS_BY_STATE[self.state]


def build_sweep_run(sweep: Sweep, is_live: bool, description: str | None) -> RunSpec:
    manifest, search, counts = sweep.manifest, sweep.manifest.search, sweep.count_trials_by_state()
    # These are tags because parameters are immutable, and a sweep can be extended.
    tags = {
        "objective": search.objective,
        "search": search.method,
        "prune": str(search.prune),
        "alpha": str(search.objective_config.alpha),
        "beta": str(search.objective_config.beta),
        "trials": str(counts.total()),
    }
    return RunSpec(
        key=SWEEP_KEY,
        parent_key=None,
        name=manifest.name,
        kind="sweep",
        state=_get_aggregate_state(counts, is_live),
        start_time=manifest.created,
        end_time=max(map(_get_last_event_time, sweep.get_all_records()), default=manifest.created),
        tags=tags if description is None else tags | {DESCRIPTION_TAG: description},
    )


def build_cell_run(sweep: Sweep, cell: Cell, is_live: bool) -> RunSpec:
    records, elimination_reason = sweep.get_all_records(cell), sweep.manifest.budgets_by_cell[cell].elimination_reason
    return RunSpec(
        key=sweep.manifest.get_cell_path(cell),
        parent_key=SWEEP_KEY,
        name=sweep.manifest.describe_cell(cell),
        kind="cell",
        state=_get_aggregate_state(sweep.count_trials_by_state([cell]), is_live),
        start_time=min(record.start.time for record in records),
        end_time=max(map(_get_last_event_time, records)),
        params=_get_cell_params(cell),
        tags={"eliminated": elimination_reason} if elimination_reason else {},
    )


def build_trial_run(sweep: Sweep, record: TrialRecord, is_live: bool) -> RunSpec:
    key, manifest, config = record.key, sweep.manifest, sweep.manifest.search.objective_config
    selected_values = {}
    if record.end is not None and manifest.search.objective in RULES:
        rule = RULES[manifest.search.objective](config)
        if checkpoint := rule.find_best(record.get_curve(), "soup" if key.is_soup else None):
            selected_values = get_selected_values(record.get_evaluation(checkpoint), config, by_site=False)
    return RunSpec(
        key=manifest.get_trial_files(key).path,
        parent_key=manifest.get_cell_path(key.cell),
        name=f"{key}: {manifest.describe_cell(key.cell)}",
        kind="trial",
        state=_get_unfinished_state(is_live) if record.end is None else str(record.state),
        start_time=record.start.time,
        end_time=_get_last_event_time(record),
        params=_get_trial_params(sweep, record),
        tags={"error": record.error or ""} if record.state == TrialState.FAILED else {},
        selected_values=selected_values,
        last_step=record.step,
        get_curve_points=lambda after_step: get_curve_points(record, config, after_step),
    )


def build_selection_run(sweep: Sweep, selection: Selection, default_rule: str, is_winner: bool) -> RunSpec:
    manifest, cell = sweep.manifest, selection.cell
    record = sweep.get_records(cell)[selection.trial]
    evaluation, time = record.get_evaluation(selection.checkpoint), _get_last_event_time(record)
    params = {name: getattr(selection, name) for name in ("rule", "step", "averaged", "variant")}
    return RunSpec(
        key=get_selection_key(sweep, cell, selection.rule),
        parent_key=manifest.get_cell_path(cell),
        name=f"{selection.rule}: {manifest.describe_cell(cell)}",
        kind="pick",
        state="completed",
        start_time=time,
        end_time=time,
        params=_get_trial_params(sweep, record) | params,
        tags={
            "cell": manifest.describe_cell(cell),
            "split": _describe_split(*cell.split_key),
            "winner": str(is_winner).lower(),
            "leaderboard": str(selection.rule == default_rule).lower(),
        },
        selected_values=get_selected_values(evaluation, manifest.search.objective_config, by_site=True),
    )


def build_baseline_run(sweep: Sweep, baseline: BaselineRecord) -> RunSpec:
    dataset, test_domain, seed, backbone = baseline.dataset, baseline.test_domain, baseline.seed, baseline.backbone
    split = _describe_split(dataset, test_domain, seed)
    key_parts = slugify(dataset), get_split_path(test_domain, seed), baseline.name, backbone and slugify(backbone)
    values = get_selected_values(baseline.evaluation, sweep.manifest.search.objective_config, by_site=True)
    return RunSpec(
        key="/".join(["(baseline)", *filter(None, key_parts)]),
        parent_key=SWEEP_KEY,
        name=f"{baseline.name} baseline{f' on {backbone}' if backbone else ''}: {split}",
        kind="baseline",
        state="completed",
        start_time=sweep.manifest.created,
        end_time=sweep.manifest.created,
        params=_get_cell_params(Cell(dataset, f"{baseline.name} baseline", test_domain, seed, backbone or "none")),
        tags={"split": split, "leaderboard": "true"},
        selected_values={key: value for key, value in values.items() if key != "selected_step"},
    )


def get_selection_key(sweep: Sweep, cell: Cell, rule: str) -> str:
    return f"{sweep.manifest.get_cell_path(cell)}/pick/{rule}"


def _describe_split(dataset: str, test_domain: str | None, seed: int) -> str:
    return f"{dataset}, {'no test domain' if test_domain is None else f'test {test_domain}'}, seed {seed}"


def _get_unfinished_state(is_live: bool) -> str:
    return "running" if is_live else "interrupted"


def _get_aggregate_state(counts: Counter[TrialState], is_live: bool) -> str:
    if counts[TrialState.UNFINISHED] or counts[TrialState.WAITING]:
        return _get_unfinished_state(is_live)
    return "failed" if counts[TrialState.FAILED] else "completed"


def _get_last_event_time(record: TrialRecord) -> float:
    return (record.end or (record.events[-1] if record.events else record.start)).time


def _get_cell_params(cell: Cell) -> dict[str, object]:
    return asdict(cell) | {"test_domain": cell.test_domain or "none"}


def _get_trial_params(sweep: Sweep, record: TrialRecord) -> dict[str, object]:
    """The cell's parameters are repeated on each run, because MLflow's filters do not match a parent's parameters."""
    key = record.key
    params = {**record.hyperparameters, **_get_cell_params(key.cell)}
    params |= {"trial": "soup" if key.is_soup else key.number}
    params |= {"steps": sweep.manifest.get_training_config(key.cell).steps}
    if key.left_out is not None:
        params["left_out"] = key.left_out
    if key.is_soup:
        params["ingredients"] = ", ".join(f"trial {trial} step {step}" for trial, step in record.start.ingredients)
    return params
