"""Running, resuming or extending a planned sweep."""

import time
from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from typing import Protocol

from dgtune.comparison.compare import Comparison, compare_sweep
from dgtune.comparison.selectors import find_preferred_checkpoints, get_variant_rules
from dgtune.config.planner import Plan
from dgtune.report import REPORT_FILE
from dgtune.report.page import render_report
from dgtune.rules import LEAVE_ONE_OUT, TRADITIONAL
from dgtune.search.controller import Listener, SweepController
from dgtune.search.executor import Executor
from dgtune.search.preparation import prepare_sweep
from dgtune.search.stopping import StopController
from dgtune.store.lease import Lease
from dgtune.store.records import TrialState
from dgtune.store.resume import merge_plan
from dgtune.store.storage import StorageError
from dgtune.store.sweep import Sweep, count_remaining_trials, read_sweep
from dgtune.tracking.launch import Tracker
from dgtune.utils.logs import capture_logs


@dataclass(frozen=True)
class Outcome:
    """The result of `dgtune.run`.

    Attributes:
        out: The sweep's directory or URI.
        report: The path or URI of the HTML report.
        trials: This run's planned trials by state: completed, pruned, diverged, skipped, failed, unfinished, waiting.
        errors: The number of failed trials for each error message.
        stopped_because: Why the run stopped early, or None.
        comparison: The selections of `accuracy`, `ce-mmd`, `invariance` and the objective.
    """

    out: str
    report: str
    trials: Counter[TrialState]
    errors: Counter[str]
    stopped_because: str | None
    comparison: Comparison

    @property
    def is_complete(self) -> bool:
        return not (count_remaining_trials(self.trials) or self.errors or self.stopped_because)


class Display(Protocol):
    def show_message(self, message: str) -> None: ...

    def show_trials(self, plan: Plan, controller: SweepController, resources: str) -> AbstractContextManager[Listener]:
        """Show progress for the duration of the block. It yields the function that receives changed records."""


def _create_executor(plan: Plan, stop: StopController, notify: Callable[[str], object]) -> Executor:
    from dgtune.execution.executor import RayExecutor

    return RayExecutor(plan.storage, plan.plugins, plan.resource_options, stop, notify)


def run_sweep(
    plan: Plan,
    display: Display,
    start_time: float | None = None,
) -> Outcome:
    """Run the plan's cells. The time budget counts from the monotonic `start_time`."""
    # MLflow's worker outlives the executor, so that it also receives the report.
    with Lease(plan.storage, "driver") as lease, ExitStack() as tracking:
        stop = StopController(lease, plan.settings.time_budget, start_time or time.monotonic())
        sweep = merge_plan(plan.storage, read_sweep(plan.storage), plan.manifest)
        notify = tracking.enter_context(capture_logs(plan.storage, display.show_message, plan.settings.verbose))
        with closing(_create_executor(plan, stop, notify)) as executor:
            prepare_sweep(sweep, plan.cells, executor, notify)
            tracker = tracking.enter_context(Tracker(sweep, plan.plugins, notify))
            with closing(SweepController(sweep, plan.cells, find_preferred_checkpoints)) as controller:
                controller.delete_stale_files()
                controller.write_listeners.append(tracker.on_change)
                if not controller.is_finished:
                    with display.show_trials(plan, controller, executor.describe_resources()) as listener:
                        controller.change_listeners.append(listener)
                        executor.run_trials(controller)
        if controller.abort_reason is not None:
            # After a write error, the records in memory are ahead of the stored ones.
            sweep = read_sweep(plan.storage) or sweep
        _write_report(sweep, notify)
    counts = sweep.count_trials_by_state(plan.cells)
    has_work = count_remaining_trials(counts) or not controller.is_finished
    errors = Counter(record.error for cell in plan.cells for record in sweep.get_all_records(cell) if record.error)
    rules = [TRADITIONAL, "ce-mmd", "invariance", sweep.manifest.search.objective, *get_variant_rules(sweep.manifest)]
    return Outcome(
        out=str(plan.storage),
        report=plan.storage.describe(REPORT_FILE),
        trials=counts,
        errors=errors,
        stopped_because=(controller.abort_reason or stop.reason) if has_work else None,
        comparison=compare_sweep(sweep, [*rules, *[LEAVE_ONE_OUT] * plan.settings.leave_one_out]),
    )


def _write_report(sweep: Sweep, notify: Callable[[str], object]) -> None:
    comparison = compare_sweep(sweep)
    try:
        if comparison.selections:
            sweep.storage.write(REPORT_FILE, render_report(sweep, comparison).encode(), durable=False)
    except StorageError as error:
        notify(f"The report was not written. {error}")
