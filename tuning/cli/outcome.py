"""Printing the result of `dgtune run`."""

import shlex

from rich.console import Console

from dgtune.cli.tables import print_best_model, print_table, print_text
from dgtune.cli.terminal import create_error_console, create_output_console
from dgtune.comparison.compare import Comparison
from dgtune.comparison.model_tables import build_leaderboard_table, build_result_table, describe_worst_site
from dgtune.comparison.recommendation import Recommendation, format_export_command
from dgtune.comparison.remarks import describe_paper_rules, get_remarks
from dgtune.comparison.rule_tables import build_overview_table
from dgtune.data.catalog import DATASETS
from dgtune.runner import Outcome
from dgtune.utils.grouping import deduplicate
from dgtune.utils.text import format_count

_MAX_LEADERBOARD_ROW_COUNT = 8
_MAX_ERROR_COUNT = 5


def print_outcome(outcome: Outcome) -> None:
    output_console, error_console, comparison = create_output_console(), create_error_console(), outcome.comparison
    error_console.print()
    for recommendation in comparison.recommendations:
        _print_recommendation(output_console, comparison, recommendation)
    _print_rule_overviews(output_console, comparison)
    if comparison.selections and not comparison.recommendations:
        for remark in get_remarks(comparison):
            print_text(error_console, remark)
    for recommendation in comparison.recommendations:
        for warning in recommendation.warnings:
            print_text(error_console, warning, "yellow")
    for error, count in outcome.errors.most_common(_MAX_ERROR_COUNT):
        error_console.print(f"{format_count(count, 'trial')} failed: {error}", style="red")
    _print_next_commands(error_console, outcome)


def _print_recommendation(console: Console, comparison: Comparison, recommendation: Recommendation) -> None:
    print_best_model(console, recommendation)
    print_table(console, build_result_table(recommendation))
    if recommendation.estimate and (worst_site := describe_worst_site(recommendation.estimate)):
        print_text(console, worst_site)
        console.print()
    leaderboard = build_leaderboard_table(comparison, recommendation.selection.dataset, _MAX_LEADERBOARD_ROW_COUNT)
    if len(leaderboard.rows) > 1:
        print_table(console, leaderboard)


def _print_rule_overviews(console: Console, comparison: Comparison) -> None:
    """Print traditional against new selection for a research sweep: a built-in benchmark, or a neutral pool."""
    held_out = (selection for selection in comparison.selections if selection.test_domain is not None)
    datasets = deduplicate(selection.dataset for selection in held_out)
    research_datasets = [dataset for dataset in datasets if comparison.neutral or dataset in DATASETS.built_in]
    for dataset in research_datasets:
        print_table(console, build_overview_table(comparison, dataset))
    if research_datasets:
        print_text(console, f"{describe_paper_rules(comparison)} {comparison.drawn}")
        console.print()


def _print_next_commands(console: Console, outcome: Outcome) -> None:
    out = shlex.quote(outcome.out)
    if not outcome.is_complete:
        reason = outcome.stopped_because or "Not every trial finished"
        console.print(f"{reason}. Run the same command to resume.", style="bold")
        console.print(f"  dgtune status {out}{' --tracebacks' if outcome.errors else ''}")
    elif outcome.comparison.selections:
        for note in outcome.comparison.notes:
            print_text(console, note, "yellow")
        console.print(f"The report is {outcome.report}. Next:", style="bold")
        exports = [format_export_command(outcome.out, item) for item in outcome.comparison.recommendations]
        for command in *exports, f"dgtune compare {out}", f"dgtune ui {out}":
            console.print(f"  {command}")
