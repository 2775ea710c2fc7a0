"""A running sweep's progress: a live view on a terminal, or plain lines otherwise."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from dgtune.config.planner import Plan
from dgtune.rules import ScoredCheckpoint
from dgtune.search.controller import Listener, SweepController
from dgtune.store.keys import Cell, TrialKey
from dgtune.store.records import TrialRecord, TrialState
from dgtune.utils.text import format_count, format_duration

_MAX_ROW_COUNT = 10
# Without a terminal, a running trial is printed at this interval.
_PRINT_INTERVAL_SECONDS = 30.0
# The prior for the mean length of a trial under pruning, as a fraction of its steps, and its weight in trials.
_PRUNED_LENGTH_PRIOR, _PRIOR_WEIGHT = 0.4, 3


class SweepDisplay:
    def __init__(self, console: Console) -> None:
        self._console = console

    def show_message(self, message: str) -> None:
        self._console.print(message, style="yellow")

    @contextmanager
    def show_trials(self, plan: Plan, controller: SweepController, resources: str) -> Iterator[Listener]:
        console, search = self._console, controller.sweep.manifest.search
        view = _TrialsView(controller, plan.cells, console)
        method = f"{'TPE' if search.method == 'tpe' else 'random'} search{' with pruning' if search.prune else ''}"
        earlier = f", {view.ended_counts.total():,} done before" if view.ended_counts.total() else ""
        console.print(
            f"{plan.storage}: {format_count(view.trial_count, 'trial')} in {format_count(len(plan.cells), 'cell')}"
            f"{earlier}; {method} on {search.objective}; {resources} a trial",
            style="bold",
        )
        live = Live(console=console, get_renderable=view.render, transient=True, refresh_per_second=2)
        try:
            with live if console.is_terminal else nullcontext():
                yield view.update
        finally:
            console.print(f"{view.format_counts()} in {format_duration(time.monotonic() - view.start_time)}")


class _TrialsView:
    def __init__(self, controller: SweepController, cells: list[Cell], console: Console) -> None:
        self._sweep, self._rule, self._cells, self._console = controller.sweep, controller.rule, cells, console
        self._manifest = self._sweep.manifest
        counts = self._sweep.count_trials_by_state(cells)
        self.trial_count = counts.total()
        self.ended_counts = Counter({state: count for state, count in counts.items() if state.is_terminal})
        self._running: dict[TrialKey, TrialRecord] = {}
        self._best = {cell: self._rule.select(self._sweep.get_curves(cell)) for cell in cells}
        # Lengths are fractions of a trial's steps: the total trained in this run, and each ended trial's length.
        self._trained_length = 0.0
        self._ended_lengths: list[float] = []
        self.start_time = self._last_print_time = time.monotonic()

    def update(self, record: TrialRecord) -> None:
        key = record.key
        if key in self._running and record.events and not key.is_soup:
            previous_step = record.events[-2].step if len(record.events) > 1 else 0
            self._trained_length += (record.step - previous_step) / self._get_step_count(key)
        self._running[key] = record
        if record.end is not None:
            del self._running[key]
            self._count_ended_trial(record)
        is_due = record.end is not None or time.monotonic() - self._last_print_time >= _PRINT_INTERVAL_SECONDS
        if record.state is TrialState.FAILED or (is_due and not self._console.is_terminal):
            self._last_print_time = time.monotonic()
            self._console.print(self._format_line(record))

    def format_counts(self) -> str:
        counts = self.ended_counts
        states = ", ".join(f"{counts[state]:,} {state}" for state in TrialState if counts[state])
        return f"{counts.total():,}/{self.trial_count:,} trials" + (f" ({states})" if states else "")

    def render(self) -> RenderableType:
        header = Table.grid(padding=(0, 2))
        bar = ProgressBar(self.trial_count, self.ended_counts.total(), width=24)
        header.add_row(bar, self.format_counts(), self._format_time_left())
        rows = Table("running", "", "step", "score", "cell's best", box=None, header_style="dim", pad_edge=False)
        running = list(self._running.items())
        for key, record in running[:_MAX_ROW_COUNT]:
            scores = _format_score(self._find_best(record)), _format_score(self._best[key.cell])
            step = f"{record.step}/{self._get_step_count(key)}"
            rows.add_row(self._manifest.describe_cell(key.cell), str(key), step, *scores)
        if len(running) > _MAX_ROW_COUNT:
            rows.add_row(f"and {len(running) - _MAX_ROW_COUNT} more")
        return Group(header, rows)

    def _count_ended_trial(self, record: TrialRecord) -> None:
        key = record.key
        if not key.is_soup:
            self.ended_counts[record.state] += 1
            self._ended_lengths.append(record.step / self._get_step_count(key))
        if key.is_search_trial:
            self._best[key.cell] = min(filter(None, (self._best[key.cell], self._find_best(record))), default=None)
        if self._sweep.manifest is not self._manifest:
            self._show_eliminations()
        elif self._manifest.budgets_by_cell[key.cell].elimination_reason and not key.is_soup:
            # It was running when its backbone was eliminated, and so was counted as skipped.
            self.ended_counts[TrialState.SKIPPED] -= 1

    def _show_eliminations(self) -> None:
        previous, self._manifest = self._manifest, self._sweep.manifest
        self.ended_counts[TrialState.SKIPPED] = self._sweep.count_trials_by_state(self._cells)[TrialState.SKIPPED]
        for cell, budget in self._manifest.budgets_by_cell.items():
            if budget.elimination_reason != previous.budgets_by_cell[cell].elimination_reason:
                self._console.print(f"Skipping the rest of {cell.describe(True)}: {budget.elimination_reason}.")

    def _get_step_count(self, key: TrialKey) -> int:
        return self._manifest.get_training_config(key.cell).steps

    def _find_best(self, record: TrialRecord) -> ScoredCheckpoint | None:
        return self._rule.find_best(record.get_curve(), "soup" if record.key.is_soup else None)

    def _format_line(self, record: TrialRecord) -> str:
        state = "running" if record.end is None else record.state
        result = f": {record.error}" if record.error else f", score {_format_score(self._find_best(record))}"
        prefix = f"[{self.ended_counts.total()}/{self.trial_count}, {self._format_time_left()}]"
        cell = self._manifest.describe_cell(record.key.cell)
        return f"{prefix} {cell}, {record.key}: {state} at step {record.step}{result}"

    def _format_time_left(self) -> str:
        if not self._trained_length:
            return "starting"
        prior = _PRUNED_LENGTH_PRIOR if self._manifest.search.prune else 1.0
        mean_length = (sum(self._ended_lengths) + _PRIOR_WEIGHT * prior) / (len(self._ended_lengths) + _PRIOR_WEIGHT)
        running = [record.step / self._get_step_count(key) for key, record in list(self._running.items())]
        remaining = mean_length * max(0, self.trial_count - self.ended_counts.total() - len(running))
        remaining += sum((mean_length if length < mean_length else 1.0) - length for length in running)
        return f"{format_duration(remaining * (time.monotonic() - self.start_time) / self._trained_length)} left"


def _format_score(checkpoint: ScoredCheckpoint | None) -> str:
    return "-" if checkpoint is None else f"{checkpoint.score:.4f}"
