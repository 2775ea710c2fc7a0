"""Records in memory. They are the sweep's single source of truth."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal

from dgtune.models.hyperparameters import Value
from dgtune.models.results import Evaluation
from dgtune.rules import ScoredCheckpoint, TrialCurve
from dgtune.store.keys import TrialKey


class TrialState(StrEnum):
    COMPLETED = "completed"
    PRUNED = "pruned"
    DIVERGED = "diverged"
    # Never started, because its backbone was eliminated.
    SKIPPED = "skipped"
    FAILED = "failed"
    # Running or interrupted.
    UNFINISHED = "unfinished"
    WAITING = "waiting"

    @property
    def is_terminal(self) -> bool:
        """Whether no later run works on the trial. A failed trial is retried by the next run."""
        return self not in (TrialState.FAILED, TrialState.UNFINISHED, TrialState.WAITING)


@dataclass(slots=True)
class TrialStartEvent:
    key: TrialKey
    hyperparameters: dict[str, Value]
    penalty_start: int = 0
    time: float = 0.0
    # Integer hyperparameters as the sampler drew them, before rounding. A rebuilt study needs these.
    unrounded_values: dict[str, float] = field(default_factory=dict)
    # For a soup: the (trial number, step) of each candidate ingredient, best first.
    ingredients: tuple[tuple[int, int], ...] = ()


@dataclass(slots=True)
class EvaluationEvent:
    step: int
    # One for each variant, the plain weights first.
    evaluations: list[Evaluation]
    time: float = 0.0
    seconds: float = 0.0
    worker: str = ""


@dataclass(slots=True)
class TrialEndEvent:
    state: TrialState
    time: float = 0.0
    error: str | None = None
    traceback: str | None = None


@dataclass
class TrialRecord:
    start: TrialStartEvent
    events: list[EvaluationEvent] = field(default_factory=list)
    end: TrialEndEvent | None = None

    @property
    def key(self) -> TrialKey:
        return self.start.key

    @property
    def hyperparameters(self) -> dict[str, Value]:
        return self.start.hyperparameters

    @property
    def step(self) -> int:
        return self.events[-1].step if self.events else 0

    @property
    def state(self) -> TrialState:
        return TrialState.UNFINISHED if self.end is None else self.end.state

    @property
    def has_result(self) -> bool:
        """Whether the trial has an evaluation or a terminal state, which makes its settings binding."""
        return bool(self.events) or self.is_terminal

    @property
    def is_terminal(self) -> bool:
        return self.state.is_terminal

    @property
    def error(self) -> str | None:
        return None if self.end is None else self.end.error

    def iterate_evaluations(self) -> Iterator[Evaluation]:
        return (evaluation for event in self.events for evaluation in event.evaluations)

    def get_evaluation(self, checkpoint: ScoredCheckpoint) -> Evaluation:
        evaluations = next(event.evaluations for event in self.events if event.step == checkpoint.step)
        return next(evaluation for evaluation in evaluations if evaluation.validation.variant == checkpoint.variant)

    def get_curve(self) -> TrialCurve:
        """The trial's validation metrics, without its test metrics."""
        return TrialCurve(self.key.number, [evaluation.validation for evaluation in self.iterate_evaluations()])


@dataclass(frozen=True)
class BaselineRecord:
    dataset: str
    # The source of a linear baseline's features. None for the majority class.
    backbone: str | None
    test_domain: str | None
    seed: int
    name: Literal["majority", "linear"]
    evaluation: Evaluation
