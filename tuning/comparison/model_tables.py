"""The tables on the recommended model: its estimate, its results by site, and the leaderboard."""

from collections.abc import Iterable

from dgtune.comparison.compare import Comparison
from dgtune.comparison.estimates import Estimate
from dgtune.comparison.metrics import DEFAULT_METRIC, METRIC_LABELS, get_metric
from dgtune.comparison.recommendation import Recommendation
from dgtune.comparison.selections import Selection
from dgtune.comparison.tables import (
    ABSENT,
    NEAR_CONSTANT_CAPTION,
    Table,
    format_checkpoint,
    format_interval,
    format_metric,
    format_percent,
    join_sentences,
    mark_near_constant,
)
from dgtune.models.results import ClassificationMetrics
from dgtune.utils.text import format_count

_COLUMN_LABELS = METRIC_LABELS | {"balanced_accuracy": "balanced", "brier": "Brier"}


def describe_model(selection: Selection) -> str:
    # DomainBed's records do not name a backbone.
    model = selection.algorithm + ("" if selection.directory else f" on {selection.backbone}")
    location = f", in {selection.directory}" if selection.directory else ""
    return f"{model}, selected by {selection.rule} ({format_checkpoint(selection)}{location})"


def describe_recommendation(recommendation: Recommendation) -> str:
    return f"Best model for {recommendation.selection.dataset}: {describe_model(recommendation.selection)}."


def describe_worst_site(estimate: Estimate) -> str | None:
    if len(estimate.sites) < 2:
        return None
    site = estimate.sites[0]
    details = [f"{name} {format_percent(metrics.accuracy)}%" for name, metrics in site.baselines.items()]
    if site.accuracy_interval is not None:
        details.insert(0, f"95% interval {format_interval(site.accuracy_interval)}, n = {site.metrics.count:,}")
    suffix = f" ({'; '.join(details)})" if details else ""
    return f"Worst site: {site.domain}, {format_percent(site.metrics.accuracy)}% accuracy{suffix}."


def build_model_tables(comparison: Comparison) -> list[Table]:
    return [
        table
        for recommendation in comparison.recommendations
        for table in build_recommendation_tables(comparison, recommendation)
    ]


def build_recommendation_tables(comparison: Comparison, recommendation: Recommendation) -> list[Table]:
    """The result table, then the site table and the leaderboard if they have several rows."""
    estimate = recommendation.estimate
    optional_tables = [
        *([] if estimate is None else [build_site_table(estimate, comparison.metric)]),
        build_leaderboard_table(comparison, recommendation.selection.dataset),
    ]
    return [build_result_table(recommendation), *(table for table in optional_tables if len(table.rows) > 1)]


def build_result_table(recommendation: Recommendation) -> Table:
    """The held-out estimate, or the validation metrics if there is none."""
    if recommendation.estimate is not None:
        return build_estimate_table(recommendation.estimate)
    selection = recommendation.selection
    label = mark_near_constant("selected model", selection.is_near_constant)
    columns, rows = _tabulate_metrics(label, selection.validation_metrics, recommendation.validation_baselines)
    caption = join_sentences(
        "Validation overstates a new site. For an estimate of one, run the sweep with --test-domain all.",
        NEAR_CONSTANT_CAPTION if selection.is_near_constant else None,
    )
    return Table(f"{selection.dataset}: validation on the seen domains, %", columns, rows, caption=caption)


def build_estimate_table(estimate: Estimate) -> Table:
    label = mark_near_constant("selected model", estimate.near_constant_count)
    columns, rows = _tabulate_metrics(label, estimate.test_metrics, estimate.baselines)
    if estimate.stderr is not None:
        rows[0][1] += f"±{format_percent(estimate.stderr)}"
    if len(estimate.test_domains) == 1:
        scope = f"test domain {estimate.test_domains[0]}"
    elif len(estimate.sites) > len(estimate.test_domains):
        scope = f"mean of {len(estimate.test_domains)} folds of {len(estimate.sites)} sites"
    else:
        scope = f"mean of {len(estimate.test_domains)} test domains"
    intervals = [f"{METRIC_LABELS[name]} {format_interval(pair)}" for name, pair in estimate.intervals.items()]
    partial_labels = [METRIC_LABELS[name] for name in estimate.partial_metrics]
    count, excluded_count = estimate.test_metrics.count, estimate.excluded_count
    caption = join_sentences(
        f"Seen accuracy: {format_percent(estimate.validation_metrics.accuracy)}%.",
        f"{format_count(count, 'test example')}." if count else None,
        f"{excluded_count:,} more excluded: their group is also in a seen domain." if excluded_count else None,
        f"95% interval: {', '.join(intervals)}." if intervals else None,
        None if estimate.stderr is None else f"± is the standard error over {estimate.seed_count} seeds.",
        f"The means of {', '.join(partial_labels)} omit test domains on which they are undefined."
        if partial_labels
        else None,
        NEAR_CONSTANT_CAPTION if estimate.near_constant_count else None,
    )
    return Table(f"{estimate.dataset}: held-out estimate, {scope}, %", columns, rows, caption=caption)


def build_site_table(estimate: Estimate, metric: str = DEFAULT_METRIC) -> Table:
    """The baseline columns show accuracy. `metric` is added to the model's columns."""
    names = _filter_recorded(dict.fromkeys(["balanced_accuracy", "auroc", metric]), estimate.test_metrics)
    names = [name for name in names if name != "accuracy"]
    has_counts = estimate.test_metrics.count is not None
    rows = [
        [
            site.domain,
            *([f"{site.metrics.count or 0:,}"] if has_counts else []),
            format_percent(site.metrics.accuracy),
            *([format_interval(site.accuracy_interval)] if has_counts else []),
            *(format_metric(site.metrics, name) for name in names),
            *(format_metric(site.baselines.get(name), "accuracy") for name in estimate.baselines),
        ]
        for site in estimate.sites
    ]
    accuracy_columns = ["n", "accuracy", "95% interval"] if has_counts else ["accuracy"]
    columns = ["site", *accuracy_columns, *(_COLUMN_LABELS[name] for name in names), *estimate.baselines]
    caption = f"The baselines ({', '.join(estimate.baselines)}) show accuracy." if estimate.baselines else ""
    return Table(f"{estimate.dataset}: each site when held out, worst first, %", columns, rows, caption=caption)


def build_leaderboard_table(comparison: Comparison, dataset: str, max_row_count: int | None = None) -> Table:
    entries = [entry for entry in comparison.leaderboard if entry.dataset == dataset]
    with_backbone = comparison.has_several_backbones(dataset)
    with_test = any(entry.test_metrics for entry in entries)
    rows = [
        [
            entry.algorithm,
            *([entry.backbone] if with_backbone else []),
            ABSENT if entry.mean_rank is None else f"{entry.mean_rank:.1f}",
            "eliminated" if entry.eliminated_count == entry.split_count else f"{entry.win_count}/{entry.split_count}",
            mark_near_constant(format_metric(entry.validation_metrics, comparison.metric), entry.near_constant_count),
            *([format_metric(entry.test_metrics, comparison.metric)] if with_test else []),
        ]
        for entry in entries[:max_row_count]
    ]
    eliminations = {
        entry.backbone: f"{entry.backbone} was eliminated on {entry.eliminated_count} of "
        f"{format_count(entry.split_count, 'split')}: {entry.elimination_reason}."
        for entry in entries
        if entry.eliminated_count
    }
    caption = join_sentences(
        "Mean rank and splits won are from validation alone.",
        _describe_deciding_split(comparison, dataset) if any(entry.split_count > 1 for entry in entries) else None,
        f"`dgtune compare` lists {len(entries) - len(rows)} more." if len(rows) < len(entries) else None,
        *eliminations.values(),
        NEAR_CONSTANT_CAPTION if any(entry.near_constant_count for entry in entries[:max_row_count]) else None,
    )
    return Table(
        f"{dataset}: leaderboard by {comparison.default_rule}, {METRIC_LABELS[comparison.metric]} in %",
        [
            "algorithm",
            *(["backbone"] if with_backbone else []),
            "rank",
            "won",
            "seen",
            *(["unseen"] if with_test else []),
        ],
        rows,
        caption=caption,
        text_columns=(0, 1) if with_backbone else (0,),
    )


def _describe_deciding_split(comparison: Comparison, dataset: str) -> str | None:
    winner = next((item.selection for item in comparison.recommendations if item.selection.dataset == dataset), None)
    if winner is None:
        return None
    test_domain = "no test domain" if winner.test_domain is None else f"test domain {winner.test_domain}"
    return f"The best model is the winner with {test_domain} and seed {winner.seed}."


def _filter_recorded(names: Iterable[str], metrics: ClassificationMetrics) -> list[str]:
    """Records with counts have every metric, though some may be undefined."""
    return [name for name in names if metrics.count is not None or get_metric(metrics, name) is not None]


def _tabulate_metrics(
    label: str, metrics: ClassificationMetrics, baselines: dict[str, ClassificationMetrics]
) -> tuple[list[str], list[list[str]]]:
    names = _filter_recorded(METRIC_LABELS, metrics)
    samples = {label: metrics} | {f"{name} baseline": baseline for name, baseline in baselines.items()}
    rows = [[row_label, *(format_metric(sample, name) for name in names)] for row_label, sample in samples.items()]
    return ["model", *(_COLUMN_LABELS[name] for name in names)], rows
