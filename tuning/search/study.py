"""One cell's Optuna study."""

import math
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

from dgtune.models.hyperparameters import Choice, Dimension, Range, Space, Value
from dgtune.store.records import TrialState
from dgtune.utils.seeding import derive_seed

# Optuna's default n_startup_trials=10 would sample half of a 20-trial study at random.
STARTUP_TRIAL_COUNT = 5


@dataclass(frozen=True)
class Suggestion:
    values: dict[str, Value]
    # The samples behind the integer values. TPE fits its densities to these.
    unrounded_values: dict[str, float] = field(default_factory=dict)


class Study:
    """A suggestion depends only on the seed, the trial number and the results reported so far."""

    def __init__(self, space: Space, method: Literal["tpe", "random"], seed: int) -> None:
        self._space, self._method, self._seed = space, method, seed
        self._distributions = {name: _create_distribution(dimension) for name, dimension in space.items()}
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._study = optuna.create_study(direction="minimize", sampler=optuna.samplers.RandomSampler())
        self._open_trials: dict[int, optuna.Trial] = {}

    def suggest_values(self, number: int) -> Suggestion:
        """Open trial `number` and sample its hyperparameters. Trial 0 has the defaults."""
        if number == 0:
            defaults = Suggestion({name: dimension.default for name, dimension in self._space.items()})
            self.add_trial(number, defaults)
            return defaults
        self._study.sampler = self._create_sampler(derive_seed(self._seed, number))
        trial = self._open_trials[number] = self._study.ask(self._distributions)
        samples = {name: trial.params[name] for name in self._space}
        unrounded = {name: samples[name] for name, d in self._space.items() if isinstance(d, Range) and d.integer}
        return Suggestion(samples | {name: math.floor(value) for name, value in unrounded.items()}, unrounded)

    def add_trial(self, number: int, suggestion: Suggestion) -> None:
        """Open a trial whose hyperparameters are already known, unless it is open."""
        if self._method == "tpe" and number not in self._open_trials:
            values: Mapping[str, Value] = suggestion.values | suggestion.unrounded_values
            self._study.enqueue_trial({name: _clip(dimension, values[name]) for name, dimension in self._space.items()})
            self._open_trials[number] = self._study.ask(self._distributions)

    def report_trial(self, number: int, state: TrialState, best_score: float | None, last_step: int) -> None:
        """Close trial `number`.

        TPE ignores failed trials, and ranks pruned ones by step before score. A trial that diverged or failed is
        therefore reported as pruned with no step, which ranks it last.
        """
        if (trial := self._open_trials.pop(number, None)) is None:
            return
        if best_score is not None and state is TrialState.COMPLETED:
            self._study.tell(trial, best_score)
            return
        if best_score is not None and state is TrialState.PRUNED:
            trial.report(best_score, last_step)
        self._study.tell(trial, state=optuna.trial.TrialState.PRUNED)

    def _create_sampler(self, seed: int) -> optuna.samplers.BaseSampler:
        if self._method == "random":
            return optuna.samplers.RandomSampler(seed)
        with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
            return optuna.samplers.TPESampler(seed=seed, n_startup_trials=STARTUP_TRIAL_COUNT, constant_liar=True)


def _create_distribution(dimension: Dimension) -> BaseDistribution:
    if isinstance(dimension, Choice):
        return CategoricalDistribution(dimension.options)
    return FloatDistribution(dimension.low, dimension.high, log=dimension.log)


def _clip(dimension: Dimension, value: Value) -> Value:
    """A default may lie outside its range, as a weight decay of 0 does."""
    if isinstance(dimension, Choice):
        return value if value in dimension.options else dimension.options[0]
    return min(max(float(value), dimension.low), dimension.high)
