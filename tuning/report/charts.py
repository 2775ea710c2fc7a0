"""The data of one cell's trade-off, α and training-curve charts."""

from typing import Any

import numpy as np

from dgtune.models.results import Evaluation, Variant
from dgtune.report.frontier import compute_convex_hull, compute_pareto_front
from dgtune.rules import CeMmd, ObjectiveConfig, objective
from dgtune.store.records import TrialRecord
from dgtune.utils.grouping import group_by

ALPHAS = [index / 50 for index in range(51)]
_DECIMAL_PLACES = 5


def build_chart_data(records: list[TrialRecord], config: ObjectiveConfig) -> dict[str, Any]:
    """A series is the finite checkpoints of one trial and variant."""
    series, plain_trials, non_finite_count = [], [], 0
    for record in records:
        all_evaluations = list(record.iterate_evaluations())
        finite_evaluations = [evaluation for evaluation in all_evaluations if evaluation.validation.is_finite]
        non_finite_count += len(all_evaluations) - len(finite_evaluations)
        for variant, evaluations in group_by(finite_evaluations, lambda item: item.validation.variant).items():
            series.append(_build_series(record, variant, evaluations))
            if variant == "plain":
                plain_trials.append(evaluations)
    points = [
        (evaluation.validation.cross_entropy, evaluation.validation.mmd)
        for evaluations in plain_trials
        for evaluation in evaluations
        if evaluation.validation.cross_entropy is not None and evaluation.validation.mmd is not None
    ]
    front = compute_pareto_front(points)
    return {
        "series": series,
        "nonFiniteCount": non_finite_count,
        "front": front,
        "hull": compute_convex_hull(front),
        "alphas": _select_for_each_alpha(plain_trials, config) if points else None,
    }


def _build_series(record: TrialRecord, variant: Variant, evaluations: list[Evaluation]) -> dict[str, Any]:
    rows = [
        (item.validation.cross_entropy, item.validation.mmd, item.validation.accuracy, item.test and item.test.accuracy)
        for item in evaluations
    ]
    # None becomes NaN here, and null in JSON.
    columns = np.array(rows, dtype=float).round(_DECIMAL_PLACES).T.tolist()
    return {
        "trial": record.key.number,
        "variant": variant,
        "state": record.state,
        "step": [evaluation.validation.step for evaluation in evaluations],
        **dict(zip(("crossEntropy", "mmd", "validationAccuracy", "testAccuracy"), columns, strict=True)),
    }


def _select_for_each_alpha(trials: list[list[Evaluation]], config: ObjectiveConfig) -> dict[str, Any]:
    """Apply ce-mmd at each of `ALPHAS`. Its window does not depend on α, so the candidates are computed once."""
    rule, candidates = CeMmd(config), []
    for evaluations in trials:
        if not rule.get_missing_metric(evaluations[0].validation):
            steps = {metrics.step for metrics in rule.filter_candidates([item.validation for item in evaluations])}
            candidates += [evaluation for evaluation in evaluations if evaluation.validation.step in steps]
    losses: Any = np.array([(item.validation.cross_entropy, item.validation.mmd) for item in candidates]).T
    selected = [candidates[np.argmin(objective(losses[0], losses[1], alpha, config.beta))] for alpha in ALPHAS]
    return {
        "alpha": ALPHAS,
        "validationAccuracy": [evaluation.validation.accuracy for evaluation in selected],
        "testAccuracy": [evaluation.test and evaluation.test.accuracy for evaluation in selected],
    }
