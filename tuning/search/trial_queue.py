"""The order in which waiting trials run."""

from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass

from dgtune.store.keys import Cell, TrialKey


@dataclass
class _CellQueue:
    waiting: deque[TrialKey]
    max_running_count: int
    # Trials numbered below this run ahead of other cells' later trials.
    priority_count: int
    running_count: int = 0


class TrialQueue:
    def __init__(self) -> None:
        self._cells: dict[Cell, _CellQueue] = {}
        self.running_count = 0

    @property
    def is_empty(self) -> bool:
        """Whether no trial is waiting or running."""
        return not self._cells

    @property
    def cells(self) -> list[Cell]:
        return list(self._cells)

    def add_cell(self, cell: Cell, keys: Iterable[TrialKey], max_running_count: int, priority_count: int = 0) -> None:
        if waiting := deque(keys):
            self._cells[cell] = _CellQueue(waiting, max_running_count, priority_count)

    def acquire_trial(self) -> TrialKey | None:
        """The next trial of the cell with the fewest running trials. Ties go to priority trials, then cell order."""
        ready = (
            queue for queue in self._cells.values() if queue.waiting and queue.running_count < queue.max_running_count
        )
        queue = min(ready, key=lambda q: (q.running_count, q.waiting[0].number >= q.priority_count), default=None)
        if queue is None:
            return None
        queue.running_count += 1
        self.running_count += 1
        return queue.waiting.popleft()

    def release_trial(self, key: TrialKey, retry: bool = False, successors: Iterable[TrialKey] = ()) -> None:
        """Mark an acquired trial as stopped. With `retry` it runs next in its cell; `successors` run last."""
        queue = self._cells[key.cell]
        queue.running_count -= 1
        self.running_count -= 1
        if retry:
            queue.waiting.appendleft(key)
        queue.waiting.extend(successors)
        if not queue.running_count and not queue.waiting:
            del self._cells[key.cell]

    def cancel_waiting_trials(self, cell: Cell) -> None:
        if (queue := self._cells.get(cell)) is not None:
            queue.waiting.clear()
            if not queue.running_count:
                del self._cells[cell]

    def __contains__(self, cell: Cell) -> bool:
        return cell in self._cells
