"""Asynchronous successive halving (ASHA)."""

import bisect
import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from dgtune.models.results import ValidationMetrics
from dgtune.rules import Rule, TrialCurve

REDUCTION_FACTOR = 4
RUNG_FRACTIONS = (1 / 16, 1 / 4)
# A two-phase trial needs this fraction of its steps after the penalty starts before its score reflects the penalty.
_TWO_PHASE_GRACE_FRACTION = 0.15


@dataclass(frozen=True)
class PruningContext:
    """Cell, trial key, rung steps and `penalty_start`. A trial competes only with the trials of its cell."""

    cell: Hashable
    trial: Hashable
    rung_steps: Sequence[int]
    penalty_start: int = 0


def get_rung_steps(evaluation_steps: Sequence[int]) -> list[int]:
    """The evaluation steps nearest to each of `RUNG_FRACTIONS` of the last step."""
    last_step = evaluation_steps[-1]
    candidates = [step for step in evaluation_steps if step > 1] or [last_step]
    nearest = {min(candidates, key=lambda step: abs(step - last_step * fraction)) for fraction in RUNG_FRACTIONS}
    return sorted(nearest - {last_step})


def get_pruning_start(penalty_start: int, step_count: int, is_two_phase: bool) -> int:
    """The step up to which a trial is not pruned."""
    return penalty_start + (round(_TWO_PHASE_GRACE_FRACTION * step_count) if penalty_start and is_two_phase else 0)


class AshaPruner:
    """Keeps a trial at a rung if its best score so far is in the best quarter of its cell's scores at that rung."""

    def __init__(self, rule: Rule) -> None:
        self._rule = rule
        self._scores: dict[tuple[Hashable, int], list[float]] = defaultdict(list)
        self._passed_rung_counts: dict[tuple[Hashable, Hashable], int] = {}

    def should_prune(self, context: PruningContext, checkpoints: Sequence[ValidationMetrics]) -> bool:
        """Call at each evaluation with all the trial's checkpoints so far. A repeated call scores no rung twice.

        A rung at or before `penalty_start` is deferred to the first evaluation after it.
        """
        step, key = checkpoints[-1].step, (context.cell, context.trial)
        rung_count = bisect.bisect_right(context.rung_steps, step)
        if step <= context.penalty_start or rung_count <= self._passed_rung_counts.get(key, 0):
            return False
        if (best := self._rule.find_best(TrialCurve(0, checkpoints))) is None:
            return False
        self._passed_rung_counts[key] = rung_count
        scores = self._scores[context.cell, context.rung_steps[rung_count - 1]]
        bisect.insort(scores, best.score)
        return bisect.bisect_left(scores, best.score) >= math.ceil(len(scores) / REDUCTION_FACTOR)
