"""The checkpoint that each selector selects in one cell."""

from dataclasses import dataclass

from dgtune.comparison.constant_models import get_majority_accuracy, is_near_constant
from dgtune.comparison.domainbed import DomainBedSweep
from dgtune.comparison.intervals import Interval, compute_accuracy_interval, compute_auroc_interval
from dgtune.comparison.metrics import DEFAULT_METRIC, copy_metrics, get_direction, get_metric
from dgtune.comparison.selectors import Selector
from dgtune.models.hyperparameters import Value
from dgtune.models.results import VARIANTS, ClassificationMetrics, Evaluation, TestMetrics, Variant
from dgtune.rules import ORACLE, ScoredCheckpoint
from dgtune.store.keys import SOUP_NUMBER, Cell
from dgtune.store.records import TrialRecord, TrialState
from dgtune.store.sweep import Sweep
from dgtune.utils.statistics import compute_rank_correlation


@dataclass(frozen=True)
class SelectionKey:
    dataset: str
    algorithm: str
    test_domain: str | None
    seed: int
    backbone: str
    rule: str

    @property
    def cell(self) -> Cell:
        return Cell(self.dataset, self.algorithm, self.test_domain, self.seed, self.backbone)

    @property
    def split_key(self) -> tuple[str, str | None, int]:
        return self.dataset, self.test_domain, self.seed


@dataclass(frozen=True)
class Selection(SelectionKey):
    """One rule's checkpoint in one cell. The field names are keys of `compare --format json`."""

    trial: int
    step: int
    averaged: bool
    variant: Variant
    score: float
    validation_accuracy: float
    worst_validation_accuracy: float
    cross_entropy: float | None
    mmd: float | None
    test_accuracy: float | None
    test_balanced_accuracy: float | None
    # The oracle's advantage in the comparison's test metric.
    regret: float | None
    # Spearman's coefficient over the cell's search trials, between the rule's preference and the test metric.
    rank_correlation: float | None
    hyperparameters: dict[str, Value]
    validation_metrics: ClassificationMetrics
    test_metrics: ClassificationMetrics | None
    # By held-out domain. A fold has several.
    site_metrics: dict[str, ClassificationMetrics]
    # By metric. Empty for a fold, or if the records have no counts.
    test_intervals: dict[str, Interval]
    # Test examples left out of the metrics because their group also occurs in a seen domain.
    excluded_count: int
    # The validation accuracy of always predicting the majority class.
    majority_accuracy: float | None
    is_near_constant: bool
    # The run's directory, for DomainBed's output.
    directory: str | None

    @property
    def checkpoint(self) -> ScoredCheckpoint:
        return ScoredCheckpoint(self.score, self.trial, self.step, VARIANTS.index(self.variant))


@dataclass(frozen=True)
class MissingSelection(SelectionKey):
    reason: str


def select_in_cell(
    sweep: Sweep, cell: Cell, selectors: dict[str, Selector], metric: str = DEFAULT_METRIC
) -> list[Selection | MissingSelection]:
    """Apply each selector to `cell`. `metric` is the test metric for regret and rank correlation."""
    records, curves, direction = sweep.get_records(cell), sweep.get_curves(cell), get_direction(metric)
    candidates_by_rule = {
        name: [best for curve in curves if (best := selector.find_best(curve, records[curve.number]))]
        for name, selector in selectors.items()
    }
    best_accuracy = max([0.0, *(metrics.accuracy for curve in curves for metrics in curve.checkpoints)])

    def get_test_value(checkpoint: ScoredCheckpoint) -> float | None:
        """The checkpoint's test metric, negated if lower is better."""
        value = get_metric(records[checkpoint.trial].get_evaluation(checkpoint).test, metric)
        return None if value is None else direction * value

    oracle_value = get_test_value(min(candidates_by_rule[ORACLE])) if candidates_by_rule.get(ORACLE) else None
    results: list[Selection | MissingSelection] = []
    for name, candidates in candidates_by_rule.items():
        key = cell.dataset, cell.algorithm, cell.test_domain, cell.seed, cell.backbone, name
        if not candidates:
            results.append(MissingSelection(*key, _explain_missing_selection(sweep, cell, selectors[name])))
            continue
        checkpoint = min(candidates)
        record, test_value = records[checkpoint.trial], get_test_value(checkpoint)
        evaluation = record.get_evaluation(checkpoint)
        validation, test = evaluation.validation, evaluation.test
        majority_accuracy = get_majority_accuracy(cell.dataset, validation)
        pairs = [
            (-candidate.score, value)
            for candidate in candidates
            if candidate.trial != SOUP_NUMBER and (value := get_test_value(candidate)) is not None
        ]
        results.append(
            Selection(
                *key,
                trial=checkpoint.trial,
                step=checkpoint.step,
                averaged=validation.averaged,
                variant=checkpoint.variant,
                score=checkpoint.score,
                validation_accuracy=validation.accuracy,
                worst_validation_accuracy=min(domain.accuracy for domain in validation.domains.values()),
                cross_entropy=validation.cross_entropy,
                mmd=validation.mmd,
                test_accuracy=get_metric(test, "accuracy"),
                test_balanced_accuracy=get_metric(test, "balanced_accuracy"),
                regret=None if test_value is None or oracle_value is None else oracle_value - test_value,
                rank_correlation=compute_rank_correlation(*zip(*pairs, strict=True)) if pairs else None,
                hyperparameters=record.hyperparameters,
                validation_metrics=copy_metrics(validation),
                test_metrics=None if test is None else copy_metrics(test),
                site_metrics=get_site_metrics(sweep, cell.dataset, cell.test_domain, test),
                test_intervals=_compute_test_intervals(evaluation, record),
                excluded_count=0 if test is None else test.excluded_count,
                majority_accuracy=majority_accuracy,
                is_near_constant=is_near_constant(validation, majority_accuracy, best_accuracy),
                directory=sweep.directories[record.key] if isinstance(sweep, DomainBedSweep) else None,
            )
        )
    return results


def get_site_metrics(
    sweep: Sweep, dataset: str, test_domain: str | None, test: TestMetrics | None
) -> dict[str, ClassificationMetrics]:
    if test is None or test_domain is None:
        return {}
    sites = sweep.manifest.datasets[dataset].get_test_domains(test_domain)
    return test.domains or {sites[0] if len(sites) == 1 else test_domain: copy_metrics(test)}


def _compute_test_intervals(evaluation: Evaluation, record: TrialRecord) -> dict[str, Interval]:
    test = evaluation.test
    if test is None or len(test.domains) > 1:
        return {}
    intervals = {"accuracy": compute_accuracy_interval(test)}
    # The class counts are the confusion matrix's row sums, which are equal for all of a trial's checkpoints.
    diagnostics = next(filter(None, (other.diagnostics for other in record.iterate_evaluations())), None)
    if diagnostics is not None and diagnostics.split == "test" and len(diagnostics.confusion) == 2:
        negative_count, positive_count = (sum(row) / test.design_effect for row in diagnostics.confusion)
        intervals["auroc"] = compute_auroc_interval(test.auroc, positive_count, negative_count)
    return {name: interval for name, interval in intervals.items() if interval is not None}


def _explain_missing_selection(sweep: Sweep, cell: Cell, selector: Selector) -> str:
    records = sweep.get_records(cell).values()
    example = next((evaluation.validation for record in records for evaluation in record.iterate_evaluations()), None)
    if example is not None:
        missing_metric = selector.get_missing_metric(example)
        return f"the records have no {missing_metric}" if missing_metric else selector.no_selection_reason
    if reason := sweep.manifest.budgets_by_cell[cell].elimination_reason:
        return f"its backbone was eliminated ({reason})"
    if errors := [record.error for record in records if record.error]:
        return f"its trials failed ({errors[0]})"
    if records and all(record.state is TrialState.DIVERGED for record in records):
        return "every trial diverged"
    return "no trial has reached a checkpoint"
