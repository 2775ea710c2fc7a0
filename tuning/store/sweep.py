"""A sweep in memory: its manifest, records and baselines."""

import gc
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from dgtune.models.config import TrialSpec
from dgtune.rules import TrialCurve
from dgtune.store.keys import Cell, TrialKey
from dgtune.store.manifest import Manifest
from dgtune.store.records import BaselineRecord, TrialRecord, TrialState
from dgtune.store.serialization import MANIFEST_FILE, read_baselines, read_manifest, read_records
from dgtune.store.storage import Storage
from dgtune.utils.errors import InputError


class Sweep:
    def __init__(
        self,
        storage: Storage,
        manifest: Manifest,
        records: Iterable[TrialRecord] = (),
        baselines: Iterable[BaselineRecord] = (),
        is_external: bool = False,
    ) -> None:
        self.storage, self.manifest, self.baselines = storage, manifest, list(baselines)
        # Read from another tool's output, which is never written to.
        self.is_external = is_external
        self._records: dict[Cell, dict[tuple[int, str | None], TrialRecord]] = defaultdict(dict)
        for record in records:
            self.put_record(record)

    @property
    def cells(self) -> list[Cell]:
        return list(self.manifest.budgets_by_cell)

    def put_record(self, record: TrialRecord) -> None:
        self._records[record.key.cell][record.key.number, record.key.left_out] = record

    def get_record(self, key: TrialKey) -> TrialRecord | None:
        return self._records[key.cell].get((key.number, key.left_out))

    def get_started_cells(self) -> set[Cell]:
        """The cells that have a result, and whose settings are therefore binding."""
        return {record.key.cell for record in self.get_all_records() if record.has_result}

    def get_all_records(self, cell: Cell | None = None) -> list[TrialRecord]:
        """The records of `cell`, or of all cells, including leave-one-out trials."""
        cells = list(self._records) if cell is None else [cell]
        return [record for key in cells for record in self._records[key].values()]

    def get_records(self, cell: Cell) -> dict[int, TrialRecord]:
        """The cell's search trials and its soup, sorted by number."""
        records = {number: record for (number, left_out), record in self._records[cell].items() if left_out is None}
        return dict(sorted(records.items()))

    def get_curves(self, cell: Cell) -> list[TrialCurve]:
        """The input of the rules for `cell`."""
        left_out: dict[int, dict[str, dict[int, float]]] = defaultdict(dict)
        for (number, domain), record in self._records[cell].items():
            if domain is not None:
                plain = (event.evaluations[0] for event in record.events)
                left_out[number][domain] = {
                    evaluation.validation.step: evaluation.test.accuracy
                    for evaluation in plain
                    if evaluation.test and evaluation.validation.is_finite
                }
        records = self.get_records(cell)
        return [replace(record.get_curve(), left_out=left_out[number]) for number, record in records.items()]

    def get_trial_spec(self, record: TrialRecord) -> TrialSpec:
        return self.manifest.get_trial_spec(record.key, record.hyperparameters)

    def get_trial_state(self, key: TrialKey) -> TrialState:
        record = self.get_record(key)
        if self.manifest.budgets_by_cell[key.cell].elimination_reason and not (record and record.is_terminal):
            return TrialState.SKIPPED
        return TrialState.WAITING if record is None else record.state

    def count_trials_by_state(self, cells: Iterable[Cell] | None = None) -> Counter[TrialState]:
        """Count the planned trials of `cells`, or of all cells. Soups are not counted."""
        budgets = self.manifest.budgets if cells is None else [self.manifest.budgets_by_cell[cell] for cell in cells]
        return Counter(self.get_trial_state(key) for budget in budgets for key in self.manifest.get_trial_keys(budget))


def count_remaining_trials(counts: Counter[TrialState]) -> int:
    return sum(count for state, count in counts.items() if not state.is_terminal)


def read_sweep(storage: Storage) -> Sweep | None:
    """None if `storage` has no manifest."""
    if (manifest := read_manifest(storage)) is None:
        return None
    with pause_garbage_collection():
        return Sweep(storage, manifest, read_records(storage, manifest), read_baselines(storage))


def open_sweep(location: str | Path) -> Sweep:
    storage = Storage(location)
    if (sweep := read_sweep(storage)) is None:
        raise InputError(f"There is no sweep at {storage}: it has no {MANIFEST_FILE}.")
    return sweep


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Records have no reference cycles, and scanning them for cycles takes longer than decoding them."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
