"""Retrying trials that raised an exception or whose process died, and aborting a sweep that cannot succeed."""

import re
import traceback
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from dgtune.store.keys import Cell, TrialKey
from dgtune.store.records import TrialRecord, TrialState
from dgtune.store.storage import StorageError
from dgtune.utils.redaction import redact

# Attempts with no new checkpoint in between. A trial that keeps making progress is retried indefinitely.
MAX_TRANSIENT_ATTEMPTS = 3
# Consecutive equal errors of one algorithm that abort the sweep: before its first success, and after it.
MAX_ERRORS_WITHOUT_SUCCESS = 3
MAX_ERRORS_AFTER_SUCCESS = 20

_Candidate = tuple[str, str, str]


@dataclass(frozen=True)
class Failure:
    message: str
    traceback: str
    # The process, its node or the storage failed, so the trial itself may be sound.
    is_transient: bool

    @property
    def is_out_of_gpu_memory(self) -> bool:
        return "out of memory" in self.message.lower() and "cuda" in self.message.lower()

    @classmethod
    def from_exception(cls, error: Exception) -> Failure:
        first_line = redact(str(error).strip().partition("\n")[0])[:500]
        details = redact("".join(traceback.format_exception(error)))
        return cls(f"{type(error).__name__}: {first_line}", details, is_transient=isinstance(error, StorageError))

    @classmethod
    def from_process_death(cls, error_report: str) -> Failure:
        cause = "ran out of memory" if re.search("OutOfMemoryError|low on memory", error_report) else "died"
        return cls(f"The trial's process {cause}", redact(error_report), is_transient=True)


class RetryPolicy:
    """`stored_records` are the records of earlier runs."""

    def __init__(self, stored_records: Iterable[TrialRecord]) -> None:
        self._attempt_counts: Counter[tuple[TrialKey, int]] = Counter()
        self._gpu_shares: dict[TrialKey, float] = {}
        self._error_counts: dict[_Candidate, Counter[str]] = defaultdict(Counter)
        self._successful: set[_Candidate] = set()
        self._failed_earlier: set[TrialKey] = set()
        for record in stored_records:
            if record.is_terminal:
                self._successful.add(_get_candidate(record.key.cell))
            elif record.state is TrialState.FAILED:
                self._failed_earlier.add(record.key)

    def get_min_gpu_share(self, key: TrialKey) -> float:
        """The fraction of a GPU that the trial needs after running out of memory, or 0."""
        return self._gpu_shares.get(key, 0.0)

    def should_retry(self, record: TrialRecord, failure: Failure, gpu_share: float) -> bool:
        """Register a failed attempt that had `gpu_share` of a GPU."""
        if failure.is_out_of_gpu_memory:
            self._gpu_shares[record.key] = min(1.0, 2 * gpu_share)
            return 0 < gpu_share < 1
        self._attempt_counts[record.key, record.step] += 1
        return failure.is_transient and self._attempt_counts[record.key, record.step] < MAX_TRANSIENT_ATTEMPTS

    def should_abort_sweep(self, record: TrialRecord) -> bool:
        """Register an ended trial. Errors are counted per dataset, backbone and algorithm, ignoring numbers in them."""
        candidate = _get_candidate(record.key.cell)
        if record.error is None:
            self._successful.add(candidate)
            self._error_counts.pop(candidate, None)
            return False
        has_succeeded = candidate in self._successful
        if has_succeeded and record.key in self._failed_earlier:
            return False
        pattern = re.sub(r"\d+(\.\d+)?", "N", record.error)
        self._error_counts[candidate][pattern] += 1
        limit = MAX_ERRORS_AFTER_SUCCESS if has_succeeded else MAX_ERRORS_WITHOUT_SUCCESS
        return self._error_counts[candidate][pattern] >= limit


def _get_candidate(cell: Cell) -> _Candidate:
    return cell.dataset, cell.backbone, cell.algorithm
