"""Reading the output of DomainBed, or of the paper's fork, as a sweep."""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import count, takewhile
from typing import Any

from dgtune.data.catalog import DATASETS
from dgtune.models.config import TrainingConfig
from dgtune.models.results import DomainMetrics, Evaluation, TestMetrics, ValidationMetrics
from dgtune.store.keys import Cell, TrialKey
from dgtune.store.manifest import BackboneEntry, Budget, DatasetEntry, Manifest, SearchConfig
from dgtune.store.records import EvaluationEvent, TrialEndEvent, TrialRecord, TrialStartEvent, TrialState
from dgtune.store.storage import Storage
from dgtune.store.sweep import Sweep
from dgtune.utils.errors import InputError, format_bullet_list
from dgtune.utils.grouping import group_by
from dgtune.utils.text import format_count

Row = dict[str, Any]
BACKBONE = "domainbed"
_RESULTS_FILE = "results.jsonl"
_IDENTITY_ARGUMENTS = ("dataset", "algorithm", "test_envs", "trial_seed", "hparams_seed")


class DomainBedSweep(Sweep):
    def __init__(self, storage: Storage, manifest: Manifest, trials: list[_Trial], notes: list[str]) -> None:
        super().__init__(storage, manifest, (trial.record for trial in trials), is_external=True)
        self.directories = {trial.record.key: trial.directory for trial in trials}
        # On relaunched and unusable runs.
        self.notes = notes


@dataclass(frozen=True)
class _Trial:
    directory: str
    domains: tuple[str, ...]
    record: TrialRecord


@dataclass
class _ResultsFile:
    trials: list[_Trial] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


class _UnusableRunError(Exception):
    pass


def read_domainbed(storage: Storage) -> DomainBedSweep | None:
    """Read every results.jsonl under `storage`, at any depth. None if there is no such file."""
    if storage.local_directory is not None and not storage.local_directory.is_dir():
        return None
    file_names = set(storage.list_files())
    names = sorted(name for name in file_names if name.rpartition("/")[2] == _RESULTS_FILE)
    if not names:
        return None
    files = storage.map_files(
        lambda name: _read_results_file(storage, name, f"{name.removesuffix(_RESULTS_FILE)}done" in file_names), names
    )
    notes = [note for file in files for note in file.notes]
    trials = _remove_unusable_trials([trial for file in files for trial in file.trials], notes)
    if not trials:
        raise InputError(f"No DomainBed run under {storage} can be compared:{format_bullet_list(notes)}")
    backbones = {BACKBONE: BackboneEntry(TrainingConfig())}
    datasets = {trial.record.key.cell.dataset: DatasetEntry("", None, trial.domains, "", backbones) for trial in trials}

    def get_sort_key(cell: Cell) -> tuple[str, str, int, int]:
        return cell.dataset, cell.algorithm, datasets[cell.dataset].domains.index(str(cell.test_domain)), cell.seed

    records = group_by((trial.record for trial in trials), lambda record: record.key.cell)
    budgets = [Budget(cell, _renumber_duplicates(records[cell])) for cell in sorted(records, key=get_sort_key)]
    name = str(storage).rstrip("/").rpartition("/")[2]
    return DomainBedSweep(storage, Manifest("", name, 0.0, SearchConfig(), datasets, budgets), trials, notes)


def _remove_unusable_trials(trials: list[_Trial], notes: list[str]) -> list[_Trial]:
    """Append a note for each run that is removed."""
    domains: dict[str, tuple[str, ...]] = {}
    consistent = []
    for trial in trials:
        expected = domains.setdefault(trial.record.key.cell.dataset, trial.domains)
        if trial.domains == expected:
            consistent.append(trial)
        else:
            notes.append(
                f"{trial.directory} is not used: it has {len(trial.domains)} domains, but other runs on its dataset "
                f"have {len(expected)}."
            )
    search_keys = {trial.record.key for trial in consistent if trial.record.key.left_out is None}
    usable = [trial for trial in consistent if replace(trial.record.key, left_out=None) in search_keys]
    for directory in sorted({trial.directory for trial in consistent} - {trial.directory for trial in usable}):
        notes.append(
            f"{directory} is not used: it has 2 test domains. Such a run serves only leave-one-out, which needs a run "
            "with the same seeds and one of those test domains."
        )
    return usable


def _renumber_duplicates(records: list[TrialRecord]) -> int:
    """Give runs that share an hparams_seed distinct numbers, and return the cell's trial count."""
    unused_numbers, keys = count(max(record.key.number for record in records) + 1), set()
    for record in records:
        if record.key in keys:
            record.start.key = replace(record.key, number=next(unused_numbers))
        keys.add(record.key)
    return next(unused_numbers)


def _read_results_file(storage: Storage, name: str, is_done: bool) -> _ResultsFile:
    prefix = name.removesuffix(_RESULTS_FILE).rstrip("/")
    directory = storage.describe(prefix) if prefix else str(storage)
    result, rows, invalid_lines = _ResultsFile(), [], []
    for number, line in enumerate((storage.read(name) or b"").splitlines(), start=1):
        try:
            rows += [json.loads(line)] if line.strip() else []
        except ValueError, RecursionError:
            invalid_lines.append(number)
    if invalid_lines:
        result.notes.append(
            f"{directory}: skipped {format_count(len(invalid_lines), 'line')} of invalid JSON in {_RESULTS_FILE}, "
            f"first line {invalid_lines[0]}."
        )
    try:
        if not rows:
            raise _UnusableRunError(f"its {_RESULTS_FILE} has no checkpoint")
        # Runs with different arguments can share an output directory.
        for run_rows in group_by(rows, _get_run_identity).values():
            launches = _split_launches(run_rows)
            longest = max(reversed(launches), key=lambda launch: (launch[-1]["step"], len(launch)))
            result.trials += _convert_run(directory, longest, is_done)
            if len(launches) > 1:
                result.notes.append(
                    f"{directory} was relaunched: of its {len(launches)} launches, number "
                    f"{launches.index(longest) + 1} is used, which reached step {longest[-1]['step']}."
                )
    except _UnusableRunError as error:
        return _ResultsFile([], [*result.notes, f"{directory} is not used: {error}."])
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        reason = f"its {_RESULTS_FILE} is not in DomainBed's format ({type(error).__name__}: {error})"
        return _ResultsFile([], [*result.notes, f"{directory} is not used: {reason}."])
    return result


def _get_run_identity(row: Row) -> str:
    return repr(([row["args"][name] for name in _IDENTITY_ARGUMENTS], row["hparams"]))


def _split_launches(rows: Iterable[Row]) -> list[list[Row]]:
    """A relaunch appends to the file, so each row continues the latest launch that has not reached its step."""
    launches: list[list[Row]] = []
    for row in rows:
        launch = next((launch for launch in reversed(launches) if launch[-1]["step"] < row["step"]), None)
        if launch is None:
            launches.append([row])
        else:
            launch.append(row)
    return launches


def _convert_run(directory: str, rows: list[Row], is_done: bool) -> list[_Trial]:
    arguments = rows[0]["args"]
    dataset, test_indices = str(arguments["dataset"]), arguments["test_envs"]
    indices = list(takewhile(lambda index: f"env{index}_out_acc" in rows[0], count()))
    known_domains = DATASETS[dataset].domains if dataset in DATASETS else ()
    domains = known_domains if len(known_domains) == len(indices) else tuple(f"env{index}" for index in indices)
    seen_indices = {domains[index]: index for index in indices if index not in test_indices}
    if len(test_indices) not in (1, 2):
        raise _UnusableRunError(f"it has {len(test_indices)} test domains, and only runs with 1 or 2 are read")
    if not seen_indices:
        raise _UnusableRunError("it has no accuracy on a seen domain")
    hyperparameters = {key: value for key, value in rows[0]["hparams"].items() if isinstance(value, int | float | str)}
    # A run with two test domains is a leave-one-out trial of each, evaluated on the other.
    roles = [(test_indices[0], None)] if len(test_indices) == 1 else [test_indices, test_indices[::-1]]
    trials = []
    for test_index, left_out in roles:
        cell = Cell(dataset, str(arguments["algorithm"]), domains[test_index], int(arguments["trial_seed"]), BACKBONE)
        key = TrialKey(cell, int(arguments["hparams_seed"]), None if left_out is None else domains[left_out])
        events = [_convert_row(row, seen_indices, test_index if left_out is None else left_out) for row in rows]
        end = TrialEndEvent(TrialState.COMPLETED) if is_done else None
        trials.append(_Trial(directory, domains, TrialRecord(TrialStartEvent(key, hyperparameters), events, end)))
    return trials


def _convert_row(row: Row, seen_indices: dict[str, int], test_index: int) -> EvaluationEvent:
    def get_optional(key: str) -> float | None:
        return None if row.get(key) is None else float(row[key])

    domains = {
        name: DomainMetrics(float(row[f"env{index}_out_acc"]), get_optional(f"env{index}_out_loss"))
        for name, index in seen_indices.items()
    }
    test = TestMetrics(float(row[f"env{test_index}_in_acc"]), oracle_accuracy=float(row[f"env{test_index}_out_acc"]))
    step = int(row["step"])
    return EvaluationEvent(
        step, [Evaluation(ValidationMetrics.from_domains(step, domains, get_optional("val_mmd_loss")), test)]
    )
