"""Selections averaged over seeds and test domains, and each rule's paired difference from `accuracy`."""

from collections.abc import Iterable
from dataclasses import dataclass

from dgtune.comparison.intervals import Interval
from dgtune.comparison.metrics import compute_defined_mean, get_direction, get_metric
from dgtune.comparison.selections import Selection
from dgtune.rules import TRADITIONAL
from dgtune.store.keys import Cell
from dgtune.utils.grouping import group_by
from dgtune.utils.statistics import compute_confidence_interval, compute_mean, compute_standard_error

# The `test_domain` of a summary over all test domains.
AVERAGE = "average"


@dataclass(frozen=True)
class Summary:
    """The test value of `metric` over `n` seeds. The field names are JSON keys and CSV columns."""

    dataset: str
    algorithm: str
    test_domain: str | None
    rule: str
    mean: float | None
    stderr: float | None
    n: int
    validation_accuracy: float | None
    balanced_accuracy: float | None
    backbone: str
    metric: str
    validation_mean: float | None
    near_constant_count: int


@dataclass(frozen=True)
class Difference:
    """A rule's test metric minus that of the rule `baseline`, paired over cells. The field names are JSON keys."""

    dataset: str
    # None, like `backbone`, for all of the dataset's cells.
    algorithm: str | None
    backbone: str | None
    rule: str
    baseline: str
    cells: int
    mean: float | None
    interval: Interval | None
    # A near-constant selection is never a win.
    wins: int
    losses: int
    near_constant_count: int
    regret: float | None
    rank_correlation: float | None


def group_complete_seeds(selections: Iterable[Selection], test_domain_count: int) -> list[list[Selection]]:
    """Group `selections` by seed, and keep the seeds that have `test_domain_count` of them."""
    by_seed = group_by(selections, lambda selection: selection.seed)
    return [group for group in by_seed.values() if len(group) == test_domain_count]


def summarize_by_test_domain(selections: list[Selection], metric: str) -> list[Summary]:
    groups = group_by(
        selections, lambda item: (item.dataset, item.algorithm, item.backbone, item.test_domain, item.rule)
    )
    return [_summarize([[item] for item in group], group[0].test_domain, metric) for group in groups.values()]


def summarize_over_test_domains(selections: list[Selection], cells: list[Cell], metric: str) -> list[Summary]:
    """Only the seeds that have every test domain of the dataset count."""
    cells_by_dataset = group_by((cell for cell in cells if cell.test_domain is not None), lambda cell: cell.dataset)
    domain_counts = {name: len({cell.test_domain for cell in group}) for name, group in cells_by_dataset.items()}
    held_out = (selection for selection in selections if selection.test_domain is not None)
    groups = group_by(held_out, lambda item: (item.dataset, item.algorithm, item.backbone, item.rule))
    return [
        _summarize(seeds, AVERAGE, metric)
        for group in groups.values()
        if (seeds := group_complete_seeds(group, domain_counts[group[0].dataset]))
    ]


def compute_differences(selections: list[Selection], traditional: list[Selection], metric: str) -> list[Difference]:
    """Pair `selections` with the `traditional` selections of the same cells."""
    references = {selection.cell: get_metric(selection.test_metrics, metric) for selection in traditional}
    pairs = [
        (selection, value - reference)
        for selection in selections
        if (value := get_metric(selection.test_metrics, metric)) is not None
        and (reference := references.get(selection.cell)) is not None
    ]
    groups: dict[tuple[str, str | None, str | None, str], list[tuple[Selection, float]]] = {}
    groups |= group_by(pairs, lambda pair: (pair[0].dataset, None, None, pair[0].rule))
    groups |= group_by(pairs, lambda pair: (pair[0].dataset, pair[0].algorithm, pair[0].backbone, pair[0].rule))
    direction, results = get_direction(metric), []
    for key, group in groups.items():
        members, deltas = zip(*group, strict=True)
        # Cells of one seed share their splits, so their variance does not estimate that between seeds.
        has_several_seeds = len({selection.seed for selection in members}) > 1
        results.append(
            Difference(
                *key,
                baseline=TRADITIONAL,
                cells=len(deltas),
                mean=compute_mean(deltas),
                interval=compute_confidence_interval(deltas) if has_several_seeds else None,
                wins=sum(direction * delta > 0 and not selection.is_near_constant for selection, delta in group),
                losses=sum(direction * delta < 0 for delta in deltas),
                near_constant_count=sum(selection.is_near_constant for selection in members),
                regret=compute_defined_mean(selection.regret for selection in members),
                rank_correlation=compute_defined_mean(selection.rank_correlation for selection in members),
            )
        )
    return results


def _summarize(seeds: list[list[Selection]], test_domain: str | None, metric: str) -> Summary:
    seed_means = (compute_defined_mean(get_metric(item.test_metrics, metric) for item in seed) for seed in seeds)
    values = [mean for mean in seed_means if mean is not None]
    selections = [selection for seed in seeds for selection in seed]
    return Summary(
        selections[0].dataset,
        selections[0].algorithm,
        test_domain,
        selections[0].rule,
        mean=compute_mean(values),
        stderr=compute_standard_error(values),
        n=len(values) or len(seeds),
        validation_accuracy=compute_defined_mean(item.validation_accuracy for item in selections),
        balanced_accuracy=compute_defined_mean(item.test_balanced_accuracy for item in selections),
        backbone=selections[0].backbone,
        metric=metric,
        validation_mean=compute_defined_mean(get_metric(item.validation_metrics, metric) for item in selections),
        near_constant_count=sum(item.is_near_constant for item in selections),
    )
