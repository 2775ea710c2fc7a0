"""The tables that compare selection rules."""

from collections.abc import Iterable
from dataclasses import replace

from dgtune.comparison.compare import Comparison
from dgtune.comparison.metrics import METRIC_LABELS, compute_defined_mean, get_direction, get_metric
from dgtune.comparison.selections import Selection
from dgtune.comparison.summaries import Difference, Summary
from dgtune.comparison.tables import (
    ABSENT,
    NEAR_CONSTANT_CAPTION,
    ORACLE_CAPTION,
    UNDEFINED,
    Table,
    format_hyperparameters,
    format_metric,
    format_percent,
    format_points,
    format_rule,
    join_sentences,
    mark_near_constant,
)
from dgtune.rules import ORACLE, TRADITIONAL
from dgtune.store.keys import Cell
from dgtune.utils.grouping import deduplicate, group_by

# An algorithm and a backbone.
Model = tuple[str, str]
_NO_WIN_CAPTION = f"{NEAR_CONSTANT_CAPTION} It is not counted as a win."


def build_rule_tables(comparison: Comparison) -> list[Table]:
    if not comparison.selections:
        return []
    tables = []
    for dataset, cells in group_by(comparison.cells, lambda cell: cell.dataset).items():
        test_domains = _get_test_domains(cells)
        has_several_models = len(_get_models(cells)) > 1
        tables.append(build_overview_table(comparison, dataset))
        if test_domains and any(cell.test_domain is None for cell in cells):
            tables.append(replace(_build_test_domain_table(comparison, cells, None), is_detail=True))
        if len(test_domains) > 1 and has_several_models:
            tables.append(_build_model_by_domain_table(comparison, cells))
            tables += [
                replace(_build_test_domain_table(comparison, cells, name), is_detail=True) for name in test_domains
            ]
        elif len(test_domains) > 1:
            tables.append(_build_domain_by_rule_table(comparison, cells))
        differences = [item for item in comparison.differences if item.dataset == dataset]
        if overall := [item for item in differences if item.algorithm is None]:
            tables.append(_build_difference_table(comparison, overall))
        by_model = [item for item in differences if item.algorithm is not None and item.rule != TRADITIONAL]
        if has_several_models and any(item.interval for item in by_model):
            tables.append(_build_model_difference_table(comparison, by_model))
    return tables


def build_overview_table(comparison: Comparison, dataset: str) -> Table:
    """Traditional against new selection in one table: models by rules, averaged over test domains."""
    cells = [cell for cell in comparison.cells if cell.dataset == dataset]
    test_domains = _get_test_domains(cells)
    if len(test_domains) < 2:
        return _build_test_domain_table(comparison, cells, test_domains[0] if test_domains else None)
    title = f"{dataset}, mean of {len(test_domains)} test domains: {_describe_values(comparison)}"
    averages = [summary for summary in comparison.averages if summary.dataset == dataset]
    return _build_model_by_rule_table(comparison, title, cells, comparison.rules, averages)


def build_selection_tables(comparison: Comparison) -> list[Table]:
    tables = []
    for cell, group in group_by(comparison.selections, lambda selection: selection.cell).items():
        has_oracle = group[-1].rule == ORACLE
        last_column = "directory" if group[0].directory else "hyperparameters"
        tables.append(
            Table(
                f"Selections in {comparison.describe_cell(cell)}",
                ["rule", "trial", "step", "seen", "unseen", last_column],
                [_format_selection_row(selection, group, comparison.metric) for selection in group],
                caption=NEAR_CONSTANT_CAPTION if any(selection.is_near_constant for selection in group) else "",
                text_columns=(0, 5),
                oracle_row=len(group) - 1 if has_oracle else None,
            )
        )
    return tables


def _get_test_domains(cells: list[Cell]) -> list[str]:
    return deduplicate(cell.test_domain for cell in cells if cell.test_domain is not None)


def _get_models(cells: Iterable[Cell]) -> list[Model]:
    return deduplicate((cell.algorithm, cell.backbone) for cell in cells)


def _format_model(comparison: Comparison, dataset: str, algorithm: str | None, backbone: str | None) -> str:
    return f"{algorithm} on {backbone}" if comparison.has_several_backbones(dataset) else str(algorithm)


def _describe_values(comparison: Comparison) -> str:
    return f"unseen (seen) {METRIC_LABELS[comparison.metric]}, %"


def _get_oracle_column(rules: list[str]) -> int | None:
    return rules.index(ORACLE) + 1 if ORACLE in rules else None


def _build_test_domain_table(comparison: Comparison, cells: list[Cell], test_domain: str | None) -> Table:
    dataset = cells[0].dataset
    if test_domain is None:
        title = f"{dataset}, no test domain: seen {METRIC_LABELS[comparison.metric]}, %"
    else:
        title = f"{dataset}, test domain {test_domain}: {_describe_values(comparison)}"
    summaries = [item for item in comparison.summary if (item.dataset, item.test_domain) == (dataset, test_domain)]
    rules = [rule for rule in comparison.rules if test_domain is not None or rule != ORACLE]
    domain_cells = [cell for cell in cells if cell.test_domain == test_domain]
    return _build_model_by_rule_table(comparison, title, domain_cells, rules, summaries)


def _build_model_by_rule_table(
    comparison: Comparison, title: str, cells: list[Cell], rules: list[str], summaries: list[Summary]
) -> Table:
    dataset, models = cells[0].dataset, _get_models(cells)
    by_key = {(summary.algorithm, summary.backbone, summary.rule): summary for summary in summaries}
    rows = [
        [_format_model(comparison, dataset, *model), *(_format_summary(by_key.get((*model, rule))) for rule in rules)]
        for model in models
    ]
    footer = []
    # A model without any summary, such as an eliminated one, is not part of the means.
    evaluated_models = [model for model in models if any((*model, rule) in by_key for rule in rules)]
    if len(evaluated_models) > 1 and any(summary.mean is not None for summary in summaries):
        columns = {rule: [by_key.get((*model, rule)) for model in evaluated_models] for rule in rules}
        footer.append(["mean", *(_format_column_mean(columns[rule]) for rule in rules)])
        if TRADITIONAL in rules:
            wins = (
                "" if rule in (TRADITIONAL, ORACLE) else _format_wins(columns[rule], columns[TRADITIONAL])
                for rule in rules
            )
            footer.append(["wins", *wins])
    caption = join_sentences(_describe_baselines(comparison, cells), _get_caption(summaries, rules))
    header = ["algorithm", *map(format_rule, rules)]
    return Table(title, header, rows, footer, caption, oracle_column=_get_oracle_column(rules))


def _describe_baselines(comparison: Comparison, cells: list[Cell]) -> str | None:
    """The mean of each baseline that exists on all of the table's splits."""
    held_out = {cell.split_key for cell in cells if cell.test_domain is not None}
    split_keys = held_out or {cell.split_key for cell in cells}
    baselines = (baseline for baseline in comparison.baselines if baseline.split_key in split_keys)
    parts = []
    for (name, backbone), group in group_by(baselines, lambda item: (item.baseline, item.backbone)).items():
        samples = (item.test_metrics if held_out else item.validation_metrics for item in group)
        mean = compute_defined_mean(get_metric(sample, comparison.metric) for sample in samples)
        if len(group) == len(split_keys) and mean is not None:
            suffix = f" on {backbone}" if backbone and comparison.has_several_backbones(cells[0].dataset) else ""
            parts.append(f"{name}{suffix} {format_percent(mean)}")
    return f"Baselines: {', '.join(parts)}." if parts else None


def _get_caption(summaries: list[Summary], rules: list[str]) -> str:
    counts = sorted({summary.n for summary in summaries}) or [1]
    seed_range = " to ".join(map(str, deduplicate([counts[0], counts[-1]])))
    return join_sentences(
        f"Mean ± standard error over {seed_range} seeds." if counts[-1] > 1 else None,
        _NO_WIN_CAPTION if any(summary.near_constant_count for summary in summaries) else None,
        ORACLE_CAPTION if ORACLE in rules else None,
    )


def _format_summary(summary: Summary | None, with_validation: bool = True) -> str:
    if summary is None:
        return ABSENT
    value = summary.validation_mean if summary.test_domain is None else summary.mean
    if value is None:
        return UNDEFINED
    text = format_percent(value) + ("" if summary.stderr is None else f"±{format_percent(summary.stderr)}")
    if with_validation and summary.test_domain is not None:
        text += f" ({format_percent(summary.validation_mean, 0)})"
    return mark_near_constant(text, summary.near_constant_count)


def _format_column_mean(summaries: list[Summary | None]) -> str:
    means = [None if summary is None else summary.mean for summary in summaries]
    # A mean over fewer models would not be comparable with those of the other columns.
    if None in means:
        return ABSENT
    near_constant_count = sum(summary.near_constant_count for summary in summaries if summary)
    return mark_near_constant(format_percent(compute_defined_mean(means)), near_constant_count)


def _format_wins(summaries: list[Summary | None], references: list[Summary | None]) -> str:
    outcomes = [
        get_direction(summary.metric) * (summary.mean - reference.mean) > 0 and not summary.near_constant_count
        for summary, reference in zip(summaries, references, strict=True)
        if summary and reference and summary.mean is not None and reference.mean is not None
    ]
    return f"{sum(outcomes)}/{len(outcomes)}"


def _build_domain_by_rule_table(comparison: Comparison, cells: list[Cell]) -> Table:
    """For a dataset with one model."""
    dataset, rules = cells[0].dataset, comparison.rules
    summaries = [item for item in comparison.summary if item.dataset == dataset and item.test_domain is not None]
    by_key = {(summary.test_domain, summary.rule): summary for summary in summaries}
    return Table(
        f"{dataset} {cells[0].algorithm}, by test domain: {_describe_values(comparison)}",
        ["test domain", *map(format_rule, rules)],
        [[name, *(_format_summary(by_key.get((name, rule))) for rule in rules)] for name in _get_test_domains(cells)],
        caption=_get_caption(summaries, rules),
        is_detail=True,
        oracle_column=_get_oracle_column(rules),
    )


def _build_model_by_domain_table(comparison: Comparison, cells: list[Cell]) -> Table:
    """One rule's results. The longer of the two dimensions is vertical."""
    dataset, test_domains = cells[0].dataset, _get_test_domains(cells)
    rule = next(
        name for name in (comparison.default_rule, comparison.objective, *comparison.rules) if name in comparison.rules
    )
    summaries = [item for item in comparison.summary if (item.dataset, item.rule) == (dataset, rule)]
    by_key = {(item.algorithm, item.backbone, item.test_domain): item for item in summaries}
    averages = {
        (item.algorithm, item.backbone): item
        for item in comparison.averages
        if (item.dataset, item.rule) == (dataset, rule)
    }
    header, footer = ["algorithm", *test_domains, "mean"], []
    rows = [
        [
            _format_model(comparison, dataset, *model),
            *(_format_summary(by_key.get((*model, name)), with_validation=False) for name in test_domains),
            _format_summary(averages.get(model), with_validation=False),
        ]
        for model in _get_models(cells)
    ]
    if len(test_domains) > max(len(rows), 6):
        header, *rows, means = map(list, zip(["test domain", *header[1:]], *rows, strict=True))
        footer = [means]
    title = f"{dataset}, by test domain, selected by {format_rule(rule)}: unseen {METRIC_LABELS[comparison.metric]}, %"
    return Table(title, header, rows, footer, _get_caption(summaries, [rule]))


def _format_difference_interval(difference: Difference) -> str:
    return ABSENT if difference.interval is None else f"[{', '.join(map(format_points, difference.interval))}]"


def _build_difference_table(comparison: Comparison, differences: list[Difference]) -> Table:
    rows: list[list[str]] = []
    footer: list[list[str]] = []
    for item in sorted(differences, key=lambda item: comparison.rules.index(item.rule)):
        paired = [
            mark_near_constant(format_points(item.mean), item.near_constant_count),
            _format_difference_interval(item),
            f"{item.wins}–{item.losses} of {item.cells}",
        ]
        correlation = ABSENT if item.rank_correlation is None else f"{item.rank_correlation:+.2f}"
        row = [format_rule(item.rule), *([""] * 3 if item.rule == item.baseline else paired)]
        (footer if item.rule == ORACLE else rows).append([*row, format_percent(item.regret), correlation])
    label = METRIC_LABELS[comparison.metric]
    caption = join_sentences(
        f"Regret is the oracle's advantage. Rank corr. is with unseen {label}, over a cell's trials.",
        None if any(item.interval for item in differences) else "Intervals need a second seed.",
        _NO_WIN_CAPTION if any(item.near_constant_count for item in differences) else None,
        ORACLE_CAPTION if footer else None,
    )
    return Table(
        f"{differences[0].dataset}: each rule against {TRADITIONAL}, paired over cells",
        ["rule", "points", "95% interval", "won–lost", "regret", "rank corr."],
        rows,
        footer,
        caption,
        oracle_row=len(rows) if footer else None,
    )


def _build_model_difference_table(comparison: Comparison, differences: list[Difference]) -> Table:
    dataset, rules = differences[0].dataset, [rule for rule in comparison.rules if rule != TRADITIONAL]
    rows = []
    for model, group in group_by(differences, lambda item: (item.algorithm, item.backbone)).items():
        texts = {
            item.rule: mark_near_constant(format_points(item.mean), item.near_constant_count)
            + (f" {_format_difference_interval(item)}" if item.interval else "")
            for item in group
        }
        rows.append([_format_model(comparison, dataset, *model), *(texts.get(rule, ABSENT) for rule in rules)])
    return Table(
        f"{dataset}: points against {TRADITIONAL} [95% interval]",
        ["algorithm", *map(format_rule, rules)],
        rows,
        caption=NEAR_CONSTANT_CAPTION if any(item.near_constant_count for item in differences) else "",
        is_detail=True,
        oracle_column=_get_oracle_column(rules),
    )


def _format_selection_row(selection: Selection, cell_selections: list[Selection], metric: str) -> list[str]:
    first = next(other for other in cell_selections if other.trial == selection.trial)
    # A zero disables its feature, as in weight_decay=0, so it is omitted.
    nonzero = {name: value for name, value in selection.hyperparameters.items() if value}
    is_soup = selection.variant == "soup"
    details = selection.directory or ("" if is_soup else format_hyperparameters(nonzero))
    return [
        format_rule(selection.rule),
        "soup" if is_soup else str(selection.trial),
        ABSENT if is_soup else f"{selection.step}{' averaged' if selection.averaged else ''}",
        mark_near_constant(format_metric(selection.validation_metrics, metric), selection.is_near_constant),
        format_metric(selection.test_metrics, metric),
        details if first is selection or is_soup else f"as for {first.rule}",
    ]
