"""The held-out estimate of the whole procedure: search, then selection of one winner on each split."""

from collections.abc import Iterable
from dataclasses import dataclass

from dgtune.comparison.baselines import Baseline, match_baselines
from dgtune.comparison.intervals import Interval, compute_accuracy_interval
from dgtune.comparison.metrics import METRIC_LABELS, average_metrics, get_metric
from dgtune.comparison.selections import Selection
from dgtune.comparison.summaries import group_complete_seeds
from dgtune.models.results import ClassificationMetrics
from dgtune.utils.grouping import deduplicate, group_by
from dgtune.utils.statistics import compute_standard_error


@dataclass(frozen=True)
class SiteResult:
    """One held-out domain's test metrics, averaged over seeds."""

    domain: str
    metrics: ClassificationMetrics
    accuracy_interval: Interval | None
    baselines: dict[str, ClassificationMetrics]


@dataclass(frozen=True)
class Estimate:
    """The winners' metrics, averaged over test domains and seeds. Baselines cover the same splits."""

    dataset: str
    rule: str
    test_domains: list[str]
    seed_count: int
    validation_metrics: ClassificationMetrics
    test_metrics: ClassificationMetrics
    # The standard error of test accuracy over seeds.
    stderr: float | None
    # By metric, for a single site and seed.
    intervals: dict[str, Interval]
    # The metrics whose mean omits a split on which they are undefined.
    partial_metrics: list[str]
    excluded_count: int
    near_constant_count: int
    baselines: dict[str, ClassificationMetrics]
    # Lowest accuracy first.
    sites: list[SiteResult]


def compute_estimate(winners: Iterable[Selection], baselines: list[Baseline]) -> Estimate | None:
    """Average the winners of one dataset and rule. None if no winner has a test domain."""
    held_out = [winner for winner in winners if winner.test_metrics is not None]
    if not held_out:
        return None
    test_domains = deduplicate(str(winner.test_domain) for winner in held_out)
    # If no seed has every test domain, all splits form one sample.
    seeds = group_complete_seeds(held_out, len(test_domains)) or [held_out]
    selections = [selection for seed in seeds for selection in seed]
    tests = _get_test_metrics(selections)
    matches = (item for selection in selections for item in match_baselines(selection, baselines).values())
    matches_by_name = {
        name: group
        for name, group in group_by(matches, lambda item: item.baseline).items()
        if len(_get_test_metrics(group)) == len(selections)
    }
    return Estimate(
        dataset=selections[0].dataset,
        rule=selections[0].rule,
        test_domains=test_domains,
        seed_count=len({selection.seed for selection in selections}),
        validation_metrics=average_metrics([selection.validation_metrics for selection in selections]),
        test_metrics=average_metrics(tests, len(seeds)),
        stderr=compute_standard_error([average_metrics(_get_test_metrics(seed)).accuracy for seed in seeds]),
        intervals=selections[0].test_intervals if len(selections) == 1 else {},
        partial_metrics=[name for name in METRIC_LABELS if len({get_metric(test, name) is None for test in tests}) > 1],
        excluded_count=round(sum(selection.excluded_count for selection in selections) / len(seeds)),
        near_constant_count=sum(selection.is_near_constant for selection in selections),
        baselines={
            name: average_metrics(_get_test_metrics(group), len(seeds)) for name, group in matches_by_name.items()
        },
        sites=_compute_site_results(selections, matches_by_name),
    )


def _get_test_metrics(results: Iterable[Selection | Baseline]) -> list[ClassificationMetrics]:
    return [result.test_metrics for result in results if result.test_metrics is not None]


def _average_by_site(results: Iterable[Selection | Baseline]) -> dict[str, ClassificationMetrics]:
    by_site = group_by((item for result in results for item in result.site_metrics.items()), lambda item: item[0])
    return {site: average_metrics([metrics for _, metrics in items]) for site, items in by_site.items()}


def _compute_site_results(selections: list[Selection], baselines: dict[str, list[Baseline]]) -> list[SiteResult]:
    baselines_by_site = {name: _average_by_site(group) for name, group in baselines.items()}
    results = [
        SiteResult(
            site,
            metrics,
            # Seeds test on mostly the same examples, so the interval uses one seed's count.
            compute_accuracy_interval(metrics),
            {name: by_site[site] for name, by_site in baselines_by_site.items() if site in by_site},
        )
        for site, metrics in _average_by_site(selections).items()
    ]
    return sorted(results, key=lambda result: result.metrics.accuracy)
