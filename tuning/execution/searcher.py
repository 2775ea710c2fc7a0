"""The public Tune searcher, for a user's own training loop."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ray import cloudpickle, tune

from dgtune.execution.tune_results import parse_result
from dgtune.models.hyperparameters import Space
from dgtune.models.results import ValidationMetrics
from dgtune.rules import ObjectiveConfig, TrialCurve, create_objective_rule
from dgtune.search.study import Study
from dgtune.store.records import TrialState
from dgtune.utils.constants import DEFAULT_ALPHA, DEFAULT_BETA, DEFAULT_OBJECTIVE
from dgtune.utils.errors import InputError


@dataclass
class _Curve:
    number: int
    checkpoints: list[ValidationMetrics] = field(default_factory=list)


class Searcher(tune.search.Searcher):
    """Suggests hyperparameters to a `tune.Tuner`, and learns from each trial's best score under a dgtune rule.

    Trials report `step`, `cross_entropy` and `mmd`. The first trial has the defaults. The Tuner's `param_space` may
    hold constants; a distribution or grid in it raises `InputError`, unless `space` has the same name.

    Args:
        space: The dimensions by name, from `dgtune.models.hyperparameters`.
        steps: The last step of a complete trial. A trial that ends earlier counts as pruned.
        rule: The name of the rule that scores a checkpoint.
        alpha: α in L = β(1 − α)·CE + α·MMD.
        beta: β in L.
        method: "tpe" or "random".
        seed: Seeds the suggestions.

    Example:
        >>> searcher = dgtune.Searcher({"lr": log_uniform(1e-5, 1e-1, default=1e-2)}, steps=320)
        >>> tune.Tuner(train, tune_config=tune.TuneConfig(search_alg=searcher, num_samples=8)).fit()
        >>> trial_id, step = searcher.best()
    """

    def __init__(
        self,
        space: Space,
        steps: int,
        *,
        rule: str = DEFAULT_OBJECTIVE,
        alpha: float = DEFAULT_ALPHA,
        beta: float = DEFAULT_BETA,
        method: Literal["tpe", "random"] = "tpe",
        seed: int = 0,
    ) -> None:
        super().__init__()
        self._rule, self._steps = create_objective_rule(rule, ObjectiveConfig(alpha, beta)), steps
        self._study, self._sampled_names = Study(space, method, seed), set(space)
        self._curves: dict[str, _Curve] = {}

    def set_search_properties(self, metric: str | None, mode: str | None, config: dict[str, Any], **spec: Any) -> bool:
        unsampled = {name: value for name, value in (config or {}).items() if name not in self._sampled_names}
        if paths := [path for name, value in unsampled.items() for path in _find_distributions(value, str(name))]:
            raise InputError(
                f"dgtune.Searcher does not sample the param_space entries {', '.join(paths)}. "
                "Move them to its `space` argument, or replace them with constants."
            )
        return True

    def suggest(self, trial_id: str) -> dict[str, Any]:
        curve = self._curves[trial_id] = _Curve(len(self._curves))
        return self._study.suggest_values(curve.number).values

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        checkpoints, checkpoint = self._get_curve(trial_id).checkpoints, parse_result(result, self._rule)
        # Tune repeats a trial's last result when it ends, and a retried trial repeats its steps.
        if not checkpoints or checkpoint.step > checkpoints[-1].step:
            checkpoints.append(checkpoint)

    def on_trial_complete(self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False) -> None:
        if result and "training_iteration" in result:
            self.on_trial_result(trial_id, result)
        curve = self._get_curve(trial_id)
        best = self._rule.find_best(TrialCurve(curve.number, curve.checkpoints))
        step = curve.checkpoints[-1].step if curve.checkpoints else 0
        state = TrialState.COMPLETED if step >= self._steps else TrialState.PRUNED
        if error or not all(checkpoint.is_finite for checkpoint in curve.checkpoints):
            state = TrialState.FAILED
        self._study.report_trial(curve.number, state, None if best is None else best.score, step)

    def best(self) -> tuple[str, int] | None:
        """Select a checkpoint with the rule.

        Returns:
            The Tune trial ID and the step, or None if no trial has reported finite metrics.
        """
        selected = self._rule.select(TrialCurve(curve.number, curve.checkpoints) for curve in self._curves.values())
        return None if selected is None else (list(self._curves)[selected.trial], selected.step)

    def get_state(self) -> dict[str, Any]:
        return dict(self.__dict__)

    def set_state(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def save(self, checkpoint_path: str) -> None:
        """Pickle the state to `checkpoint_path`. Tune calls this with each snapshot of the experiment."""
        Path(checkpoint_path).write_bytes(cloudpickle.dumps(self.get_state()))

    def restore(self, checkpoint_path: str) -> None:
        """Load the state that `save` wrote. Like Tune's own snapshots, the file must come from a trusted source."""
        self.set_state(cloudpickle.loads(Path(checkpoint_path).read_bytes()))

    def _get_curve(self, trial_id: str) -> _Curve:
        # Tune's snapshot is not atomic, so a restored experiment may have a trial that the saved searcher lacks.
        return self._curves.setdefault(trial_id, _Curve(len(self._curves)))


def _find_distributions(value: Any, path: str) -> Iterator[str]:
    """The paths of the distributions and grids nested in `value`."""
    if isinstance(value, tune.search.sample.Domain) or (isinstance(value, dict) and "grid_search" in value):
        yield path
    elif isinstance(value, dict | list | tuple):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _find_distributions(child, f"{path}/{key}")
