"""The sweep's state machine: which trial runs next, and what each result leads to."""

import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from dgtune.models.factory import create_hyperparameters
from dgtune.rules import ScoredCheckpoint, create_objective_rule
from dgtune.search import elimination
from dgtune.search.jobs import Ingredient, Job
from dgtune.search.pruner import AshaPruner, PruningContext, get_pruning_start, get_rung_steps
from dgtune.search.retention import FindPreferred, RetentionPolicy
from dgtune.search.retry import Failure, RetryPolicy
from dgtune.search.soups import get_pending_ingredients
from dgtune.search.study import STARTUP_TRIAL_COUNT, Study, Suggestion
from dgtune.search.trial_queue import TrialQueue
from dgtune.store.keys import SOUP_NUMBER, Cell, TrialKey
from dgtune.store.record_writer import RecordWriter
from dgtune.store.records import EvaluationEvent, TrialEndEvent, TrialRecord, TrialStartEvent, TrialState
from dgtune.store.serialization import serialize_record, write_manifest
from dgtune.store.storage import StorageError
from dgtune.store.sweep import Sweep
from dgtune.utils.files import PARTIAL_SUFFIX
from dgtune.utils.seeding import derive_seed

Listener = Callable[[TrialRecord], object]


class SweepController:
    """Runs `cells` of `sweep` to their budgets. All its state is rebuilt from the records, so a run can stop anywhere.

    An executor calls `suggest_trial` when it has capacity, and then `report_result` or `report_failure` for that job
    until one of them says that the job has stopped. Calls must come from one thread.
    """

    def __init__(self, sweep: Sweep, cells: Iterable[Cell], find_preferred: FindPreferred) -> None:
        self.sweep, search = sweep, sweep.manifest.search
        self.rule = create_objective_rule(search.objective, search.objective_config)
        # Called when a record changes, and possibly on another thread when that change is stored.
        self.change_listeners: list[Listener] = []
        self.write_listeners: list[Listener] = []
        self._queue = TrialQueue()
        self._studies: dict[Cell, Study] = {}
        self._rung_steps: dict[Cell, list[int]] = {}
        self._pruner = AshaPruner(self.rule)
        self._retry_policy = RetryPolicy(sweep.get_all_records())
        self._retention = RetentionPolicy(sweep.manifest, self.rule, find_preferred)
        self._writer = RecordWriter(sweep.storage)
        self._deleter = ThreadPoolExecutor(1)
        self._jobs: dict[TrialKey, Job] = {}
        self._retrying: set[TrialKey] = set()
        self._abort_reason: str | None = None
        self._competitors = {cell: group for group in elimination.get_competing_cells(sweep.manifest) for cell in group}
        self._stale_files: set[str] = set()
        for cell in cells:
            self._restore_cell(cell)

    @property
    def is_finished(self) -> bool:
        return self._queue.is_empty

    @property
    def running_count(self) -> int:
        return self._queue.running_count

    @property
    def active_cells(self) -> list[Cell]:
        """The cells that have waiting or running trials."""
        return self._queue.cells

    @property
    def abort_reason(self) -> str | None:
        return self._abort_reason or self._writer.error

    def suggest_trial(self) -> Job | None:
        """Start the next trial. None means that none can start now; `is_finished` says whether any will."""
        if (key := self._queue.acquire_trial()) is None:
            return None
        record = self.sweep.get_record(key)
        if key.is_soup or record is None or not (record.events or key in self._retrying):
            record = TrialRecord(self._create_start_event(key))
        elif key.is_search_trial:
            self._studies[key.cell].add_trial(key.number, _get_suggestion(record))
        record.end = None
        self._save(record)
        job = self._jobs[key] = self._create_job(record)
        return job

    def report_result(self, key: TrialKey, event: EvaluationEvent) -> bool:
        """Record the job's evaluation at `event.step`. Returns whether the job should train on."""
        record = self._get_record(key)
        if not all(evaluation.validation.is_finite for evaluation in event.evaluations):
            self._end_trial(record, TrialEndEvent(TrialState.DIVERGED, time.time()))
            return False
        if event.evaluations:
            record.events.append(event)
        if event.step >= self._jobs[key].last_step:
            self._end_trial(record, TrialEndEvent(TrialState.COMPLETED, time.time()))
        elif self._should_prune(record, record.events):
            self._end_trial(record, TrialEndEvent(TrialState.PRUNED, time.time()))
        else:
            self._save(record)
        return record.end is None

    def report_failure(self, key: TrialKey, failure: Failure, gpu_share: float = 0.0) -> None:
        """The job stopped with `failure` while it had `gpu_share` of a GPU. It is queued again or marked as failed."""
        if key not in self._jobs:
            return
        record = self._get_record(key)
        if self._retry_policy.should_retry(record, failure, gpu_share):
            del self._jobs[key]
            self._retrying.add(key)
            self._queue.release_trial(key, retry=True)
        else:
            self._end_trial(record, TrialEndEvent(TrialState.FAILED, time.time(), failure.message, failure.traceback))

    def delete_stale_files(self) -> None:
        """Delete the weights that an interrupted run left behind. Call it before the first trial starts."""
        storage = self.sweep.storage
        names = storage.list_files("weights")
        storage.map_files(storage.delete, [n for n in names if n.endswith(PARTIAL_SUFFIX) or n in self._stale_files])

    def close(self) -> None:
        """Wait for pending writes and deletions."""
        self._writer.close()
        self._deleter.shutdown()

    def _restore_cell(self, cell: Cell) -> None:
        sweep, manifest = self.sweep, self.sweep.manifest
        budget = manifest.budgets_by_cell[cell]
        for record in sweep.get_all_records(cell):
            self._stale_files |= self._retention.release_files(record)
        states = {key: sweep.get_trial_state(key) for key in manifest.get_trial_keys(budget)}
        # A leave-one-out trial waits for its search trial, whose hyperparameters and last step it takes.
        keys = [
            key
            for key, state in states.items()
            if not state.is_terminal and (key.is_search_trial or states[TrialKey(cell, key.number)].is_terminal)
        ]
        # Failed trials run last, so that a reproducible error cannot block new trials.
        keys.sort(key=lambda key: (states[key] is TrialState.FAILED, not key.is_search_trial))
        if not keys:
            self._queue_soup(cell)
            return
        # TPE learns only from ended trials, so a cell must not run most of its budget at once.
        is_tpe = manifest.search.method == "tpe"
        max_running_count = max(STARTUP_TRIAL_COUNT, budget.trial_count // 4) if is_tpe else len(states)
        priority_count = elimination.MIN_TRIAL_COUNT if cell in self._competitors else 0
        self._queue.add_cell(cell, keys, max_running_count, priority_count)
        self._restore_search(cell)

    def _restore_search(self, cell: Cell) -> None:
        manifest = self.sweep.manifest
        space = manifest.get_search_space(cell)
        seed = derive_seed("search", cell.algorithm, cell.test_domain, cell.seed)
        study = self._studies[cell] = Study(space, manifest.search.method, seed)
        steps = manifest.get_training_config(cell).get_evaluation_steps()
        self._rung_steps[cell] = get_rung_steps(steps) if manifest.search.prune else []
        for number, record in self.sweep.get_records(cell).items():
            # A trial that failed before its first evaluation is sampled again, possibly from a corrected space.
            if record.key.is_soup or not record.has_result:
                continue
            study.add_trial(number, _get_suggestion(record))
            if record.end is not None:
                self._report_to_study(record)
            for count, event in enumerate(record.events, start=1):
                if event.step < steps[-1]:
                    self._should_prune(record, record.events[:count])

    def _create_start_event(self, key: TrialKey) -> TrialStartEvent:
        cell = key.cell
        ingredients = get_pending_ingredients(self.sweep, cell, self.rule) if key.is_soup else ()
        if key.is_search_trial:
            suggestion = self._studies[cell].suggest_values(key.number)
        elif key.is_soup:
            suggestion = _get_suggestion(self._get_record(TrialKey(cell, ingredients[0][0])))
        else:
            suggestion = _get_suggestion(self._get_record(TrialKey(cell, key.number)))
        penalty_start = create_hyperparameters(cell.algorithm, suggestion.values).penalty_start
        return TrialStartEvent(
            key, suggestion.values, penalty_start, time.time(), suggestion.unrounded_values, ingredients
        )

    def _create_job(self, record: TrialRecord) -> Job:
        key, spec = record.key, self.sweep.get_trial_spec(record)
        last_step = (
            spec.training.steps if key.left_out is None else self._get_record(TrialKey(key.cell, key.number)).step
        )
        ingredients = tuple(
            self._create_ingredient(TrialKey(key.cell, n), step) for n, step in record.start.ingredients
        )
        files, gpu_share = self.sweep.manifest.get_trial_files(key), self._retry_policy.get_min_gpu_share(key)
        return Job(key, spec, files, record.step, last_step, gpu_share, ingredients)

    def _create_ingredient(self, key: TrialKey, step: int) -> Ingredient:
        record = self._get_record(key)
        checksum = record.get_evaluation(ScoredCheckpoint(0.0, key.number, step)).weights_checksum
        weights_file = self.sweep.manifest.get_trial_files(key).get_weights_file(step, "plain")
        return Ingredient(self.sweep.get_trial_spec(record), step, weights_file, checksum)

    def _should_prune(self, record: TrialRecord, events: list[EvaluationEvent]) -> bool:
        key = record.key
        if not (events and key.is_search_trial and self._rung_steps[key.cell]):
            return False
        manifest = self.sweep.manifest
        step_count, entry = manifest.get_training_config(key.cell).steps, manifest.get_backbone_entry(key.cell)
        pruning_start = get_pruning_start(record.start.penalty_start, step_count, entry.two_phase)
        context = PruningContext(key.cell, key, self._rung_steps[key.cell], pruning_start)
        return self._pruner.should_prune(context, [e.validation for event in events for e in event.evaluations])

    def _end_trial(self, record: TrialRecord, end: TrialEndEvent) -> None:
        key, cell, manifest = record.key, record.key.cell, self.sweep.manifest
        record.end = end
        del self._jobs[key]
        successors = []
        if key.is_search_trial:
            self._report_to_study(record)
            if manifest.budgets_by_cell[cell].leave_one_out and record.is_terminal:
                successors = [TrialKey(cell, key.number, domain) for domain in manifest.get_seen_domains(cell)]
        pending = [successor for successor in successors if not self.sweep.get_trial_state(successor).is_terminal]
        self._queue.release_trial(key, successors=pending)
        self._eliminate_backbones(cell)
        self._save(record, self._retention.release_files(record))
        if cell not in self._queue and not key.is_soup:
            self._queue_soup(cell)
        if self._retry_policy.should_abort_sweep(record):
            self._abort_reason = f"Consecutive {cell.algorithm} trials failed with the same error: {end.error}"

    def _report_to_study(self, record: TrialRecord) -> None:
        best = self.rule.find_best(record.get_curve())
        score = None if best is None else best.score
        self._studies[record.key.cell].report_trial(record.key.number, record.state, score, record.step)

    def _queue_soup(self, cell: Cell) -> None:
        if get_pending_ingredients(self.sweep, cell, self.rule):
            self._queue.add_cell(cell, [TrialKey(cell, SOUP_NUMBER)], max_running_count=1)

    def _eliminate_backbones(self, cell: Cell) -> None:
        budgets = self.sweep.manifest.budgets_by_cell
        cells = [other for other in self._competitors.get(cell, ()) if not budgets[other].elimination_reason]
        estimates = elimination.estimate_from_trials(self.sweep, cells)
        reasons = elimination.find_dominated_backbones(estimates, "in validation after the first trials")
        if eliminated := [other for other in cells if other.backbone in reasons and other in self._queue]:
            self.sweep.manifest = elimination.eliminate_backbones(self.sweep.manifest, eliminated, reasons)
            for other in eliminated:
                self._queue.cancel_waiting_trials(other)
            try:
                write_manifest(self.sweep.storage, self.sweep.manifest)
            except StorageError as error:
                self._abort_reason = str(error)

    def _save(self, record: TrialRecord, obsolete_files: Iterable[str] = ()) -> None:
        def on_written() -> None:
            # Weights are deleted only after the record that supersedes them is durable.
            if obsolete_files:
                self._deleter.submit(self._delete_files, obsolete_files)
            for listener in self.write_listeners:
                listener(record)

        self.sweep.put_record(record)
        self._writer.write(self.sweep.manifest.get_trial_files(record.key).record, serialize_record(record), on_written)
        for listener in self.change_listeners:
            listener(record)

    def _delete_files(self, names: Iterable[str]) -> None:
        # The next run's delete_stale_files removes what cannot be deleted now.
        with suppress(StorageError):
            self.sweep.storage.map_files(self.sweep.storage.delete, names)

    def _get_record(self, key: TrialKey) -> TrialRecord:
        record = self.sweep.get_record(key)
        assert record is not None
        return record


def _get_suggestion(record: TrialRecord) -> Suggestion:
    return Suggestion(record.hyperparameters, record.start.unrounded_values)
