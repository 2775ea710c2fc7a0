"""Hyperparameter importances and the data of the parallel-coordinates plot. Both use validation scores only."""

import warnings
from bisect import bisect_left
from dataclasses import dataclass
from typing import Any

from dgtune.models.hyperparameters import Choice, Range, Space, Value
from dgtune.rules import Rule
from dgtune.store.records import TrialRecord, TrialState
from dgtune.utils.grouping import deduplicate

MIN_IMPORTANCE_TRIALS = 5
# PED-ANOVA compares this fraction of best trials with all trials. Optuna's 0.1 is 2 trials of a default cell.
_TARGET_QUANTILE = 0.25
# Without a search space, as in DomainBed's output, values that span this ratio are taken to be log-uniform.
_LOG_SCALE_RATIO = 30
# Without a search space, numbers that take at most this many distinct values are taken to be categorical.
_MAX_CHOICE_COUNT = 4


@dataclass(frozen=True)
class RankedTrial:
    number: int
    hyperparameters: dict[str, Value]
    # From 1 for the cell's best trial. Tied trials have equal ranks.
    rank: int
    # The rank as a quantile of the cell, which is comparable between cells.
    quantile: float


@dataclass(frozen=True)
class Axis:
    name: str
    # None for a numeric hyperparameter.
    categories: list[str] | None
    minimum: float = 0.0
    maximum: float = 0.0
    log: bool = False


def rank_trials(records: list[TrialRecord], rule: Rule) -> list[RankedTrial]:
    """Rank a cell's search trials by their best score. A trial that diverged before any checkpoint ranks last."""
    scored_records = []
    for record in records:
        checkpoint = rule.find_best(record.get_curve())
        if record.key.is_search_trial and (checkpoint or record.state == TrialState.DIVERGED):
            scored_records.append((checkpoint.score if checkpoint else float("inf"), record))
    scores = sorted(score for score, _ in scored_records)
    ranks = [bisect_left(scores, score) + 1 for score, _ in scored_records]
    return [
        RankedTrial(record.key.number, record.hyperparameters, rank, (rank - 0.5) / len(scores))
        for rank, (_, record) in zip(ranks, scored_records, strict=True)
    ]


def find_axes(trials: list[RankedTrial], space: Space) -> list[Axis]:
    """Describe each hyperparameter that all `trials` have and that takes more than one value."""
    axes = []
    for name in trials[0].hyperparameters if trials else ():
        values: list[Any] = [trial.hyperparameters.get(name) for trial in trials]
        labels, dimension = deduplicate(map(str, values)), space.get(name)
        if None in values or len(labels) == 1:
            continue
        if any(isinstance(value, bool) or not isinstance(value, int | float) for value in values):
            axes.append(Axis(name, sorted(labels)))
        elif isinstance(dimension, Choice) or (dimension is None and len(labels) <= _MAX_CHOICE_COUNT < len(values)):
            # As a continuous distribution, a few repeated values would dominate the importances.
            axes.append(Axis(name, sorted(labels, key=float)))
        elif (minimum := min(values)) < (maximum := max(values)):
            is_log = dimension.log if isinstance(dimension, Range) else maximum > _LOG_SCALE_RATIO * minimum
            axes.append(Axis(name, None, minimum, maximum, is_log and minimum > 0))
    return axes


def compute_importances(trials: list[RankedTrial], axes: list[Axis]) -> dict[str, float]:
    """Compute Optuna's PED-ANOVA importances, which sum to 1. The result is empty if `trials` cannot support any."""
    if len(trials) < MIN_IMPORTANCE_TRIALS or not axes or all(trial.rank == 1 for trial in trials):
        return {}
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution

    distributions: dict[str, BaseDistribution] = {
        axis.name: FloatDistribution(axis.minimum, axis.maximum, log=axis.log)
        if axis.categories is None
        else CategoricalDistribution(axis.categories)
        for axis in axes
    }
    verbosity = optuna.logging.get_verbosity()
    # Optuna logs each new study on standard error.
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler())
    optuna.logging.set_verbosity(verbosity)
    for trial in trials:
        values = dict(zip(distributions, get_axis_values(trial, axes), strict=True))
        study.add_trial(optuna.trial.create_trial(params=values, distributions=distributions, value=trial.quantile))
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=_TARGET_QUANTILE)
        return optuna.importance.get_param_importances(study, evaluator=evaluator)


def get_axis_values(trial: RankedTrial, axes: list[Axis]) -> list[Value]:
    values = trial.hyperparameters
    return [values[axis.name] if axis.categories is None else str(values[axis.name]) for axis in axes]
