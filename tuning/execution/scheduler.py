"""The public Tune scheduler, for a user's own training loop."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler

from dgtune.execution.tune_results import parse_result
from dgtune.models.config import get_evaluation_steps
from dgtune.models.results import ValidationMetrics
from dgtune.rules import ObjectiveConfig, create_objective_rule
from dgtune.search.pruner import AshaPruner, PruningContext, get_rung_steps
from dgtune.utils.constants import DEFAULT_ALPHA, DEFAULT_BETA, DEFAULT_OBJECTIVE


class Scheduler(FIFOScheduler):
    """Successive halving on a dgtune rule, for a `tune.Tuner` with a training loop of your own.

    Trials report `step`, `cross_entropy` and `mmd`. A trial with a non-finite metric is stopped.

    Args:
        steps: The last step of a trial that is not pruned.
        eval_every: The number of steps between a trial's reports.
        rule: The name of the rule that scores a checkpoint.
        alpha: α in L = β(1 − α)·CE + α·MMD.
        beta: β in L.
        penalty_start: Maps a trial's config to the step up to which it is not pruned.

    Example:
        >>> config = tune.TuneConfig(scheduler=dgtune.Scheduler(steps=320, eval_every=20), num_samples=8)
    """

    def __init__(
        self,
        steps: int,
        eval_every: int = 1,
        *,
        rule: str = DEFAULT_OBJECTIVE,
        alpha: float = DEFAULT_ALPHA,
        beta: float = DEFAULT_BETA,
        penalty_start: Callable[[Mapping[str, Any]], int] = lambda config: 0,
    ) -> None:
        super().__init__()
        self._rule, self._get_penalty_start = create_objective_rule(rule, ObjectiveConfig(alpha, beta)), penalty_start
        self._rung_steps = get_rung_steps(get_evaluation_steps(steps, eval_every))
        self._pruner = AshaPruner(self._rule)
        self._curves: dict[str, list[ValidationMetrics]] = defaultdict(list)

    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        checkpoint, curve = parse_result(result, self._rule), self._curves[trial.trial_id]
        if not checkpoint.is_finite:
            return self.STOP
        # A retried trial reports its steps again.
        if curve and checkpoint.step <= curve[-1].step:
            return self.CONTINUE
        curve.append(checkpoint)
        context = PruningContext(None, trial.trial_id, self._rung_steps, self._get_penalty_start(trial.config))
        return self.STOP if self._pruner.should_prune(context, curve) else self.CONTINUE

    def debug_string(self) -> str:
        return "dgtune successive halving"
