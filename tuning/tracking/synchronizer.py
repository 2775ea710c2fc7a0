"""Synchronization of a sweep's records to MLflow. It is idempotent, so a failed attempt can be repeated."""

import tempfile
from pathlib import Path

from dgtune.comparison.compare import Comparison, compare_sweep
from dgtune.comparison.selections import Selection, select_in_cell
from dgtune.comparison.selectors import create_selectors, get_default_rule
from dgtune.report import REPORT_FILE
from dgtune.store.keys import Cell
from dgtune.store.records import TrialRecord
from dgtune.store.sweep import Sweep
from dgtune.tracking.address import TrackingAddress
from dgtune.tracking.client import create_client
from dgtune.tracking.description import build_description
from dgtune.tracking.experiment import open_experiment, update_experiment_tags
from dgtune.tracking.run_writer import RunWriter
from dgtune.tracking.runs import (
    SWEEP_KEY,
    RunSpec,
    build_baseline_run,
    build_cell_run,
    build_selection_run,
    build_sweep_run,
    build_trial_run,
)
from dgtune.utils import progress
from dgtune.utils.files import compute_checksum

_REPORT_CHECKSUM_TAG = "dgtune.report"


class MlflowSynchronizer:
    """Synchronizes records to MLflow. Recreate it after an exception, because cached run IDs may be stale."""

    def __init__(self, sweep: Sweep, address: TrackingAddress) -> None:
        self.sweep, self._address, self._client = sweep, address, create_client(address)
        self._experiment_id = open_experiment(self._client, address, sweep.manifest)
        self._writer = RunWriter(self._client, self._experiment_id, sweep.manifest)

    @property
    def changed_run_count(self) -> int:
        return len(self._writer.changed_keys)

    def update_trials(self, records: list[TrialRecord]) -> None:
        """Log `records` of a running sweep, their cells, and the selections of the cells that have finished."""
        selectors, default_rule = create_selectors(self.sweep.manifest), get_default_rule(self.sweep.manifest)
        for cell, cell_run in self._write_trials(records, is_live=True).items():
            for result in select_in_cell(self.sweep, cell, selectors) if cell_run.state != "running" else ():
                if isinstance(result, Selection):
                    self._writer.write_run(build_selection_run(self.sweep, result, default_rule, is_winner=False))

    def update_all(self, is_live: bool) -> None:
        """Log every run, the saved views and the descriptions, and delete the runs that have no record."""
        sweep, writer = self.sweep, self._writer
        if SWEEP_KEY not in writer.runs:
            writer.write_run(build_sweep_run(sweep, is_live, None))
        records = sweep.get_all_records()
        cell_runs = self._write_trials(records, is_live)
        comparison = compare_sweep(sweep)
        description = build_description(sweep, comparison, self._experiment_id, writer.runs[SWEEP_KEY].id)
        result_runs = [*self._build_result_runs(comparison, cell_runs), build_sweep_run(sweep, is_live, description)]
        for run in result_runs:
            writer.write_run(run)
        update_experiment_tags(self._client, self._experiment_id, sweep.manifest, description)
        expected_keys = {run.key for run in [*cell_runs.values(), *result_runs]}
        expected_keys |= {sweep.manifest.get_trial_files(record.key).path for record in records}
        for key in writer.runs.keys() - expected_keys:
            # A selection may be that of a plug-in's rule that is not loaded.
            if writer.runs[key].tags.get("kind") != "pick":
                writer.remove_run(key)

    def attach_report(self) -> None:
        run, content = self._writer.runs[SWEEP_KEY], self.sweep.storage.read(REPORT_FILE)
        if content is None or not self._address.accepts_artifacts(run.artifact_uri):
            return
        checksum = compute_checksum(content)
        is_current = run.tags.get(_REPORT_CHECKSUM_TAG) == checksum
        if is_current and any(artifact.path == REPORT_FILE for artifact in self._client.list_artifacts(run.id)):
            return
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory) / REPORT_FILE
            path.write_bytes(content)
            self._client.log_artifact(run.id, str(path))
        self._writer.set_tag(SWEEP_KEY, _REPORT_CHECKSUM_TAG, checksum)

    def _write_trials(self, records: list[TrialRecord], is_live: bool) -> dict[Cell, RunSpec]:
        """Write the runs of `records` and of their cells, and return those of the cells."""
        cells = {record.key.cell for record in records}
        cell_runs = {cell: build_cell_run(self.sweep, cell, is_live) for cell in self.sweep.cells if cell in cells}
        for run in cell_runs.values():
            self._writer.write_run(run)
        for record in progress.track(records, "Updating MLflow", len(records)):
            self._writer.write_run(build_trial_run(self.sweep, record, is_live))
        return cell_runs

    def _build_result_runs(self, comparison: Comparison, cell_runs: dict[Cell, RunSpec]) -> list[RunSpec]:
        winners = {(selection.cell, selection.rule) for selection in comparison.best}
        runs = [build_baseline_run(self.sweep, baseline) for baseline in self.sweep.baselines]
        for selection in comparison.selections:
            if cell_runs[selection.cell].state != "running":
                is_winner = (selection.cell, selection.rule) in winners
                runs.append(build_selection_run(self.sweep, selection, comparison.default_rule, is_winner))
        return runs
