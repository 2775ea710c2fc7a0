"""`dgtune compare`."""

import sys
from typing import Annotated

from cyclopts import Parameter

from dgtune.cli.options import Alpha, Beta, Plugins, SweepDirectory
from dgtune.utils.names import resolve_name

_FORMATS = ("table", "json", "csv", "markdown", "latex")
# The terminal shows these tables by default up to this size.
_MAX_CELL_COUNT_WITH_SELECTIONS = 12
_MAX_TEST_DOMAIN_COUNT_WITH_DETAILS = 6


def compare(
    directory: SweepDirectory,
    /,
    *,
    rule: Annotated[
        tuple[str, ...], Parameter(help="Repeats. Default: all that the records support.", show_default=False)
    ] = (),
    metric: Annotated[str, Parameter(help="accuracy, balanced-accuracy, auroc, macro-f1, brier, ece")] = "accuracy",
    alpha: Alpha = None,
    beta: Beta = None,
    format: Annotated[str, Parameter(help=", ".join(_FORMATS))] = "table",
    selections: Annotated[
        bool | None,
        Parameter(alias="--picks", help="List each cell's selections. Default: in the terminal, up to 12 cells."),
    ] = None,
    details: Annotated[
        bool | None, Parameter(help="Show the rules on each test domain in the terminal. Default: up to 6 domains.")
    ] = None,
    plugin: Plugins = (),
) -> int:
    """Show the best model and compare the selection rules, on a sweep or on DomainBed's output."""
    from dgtune.cli.tables import print_comparison, print_text
    from dgtune.cli.terminal import create_error_console, create_output_console
    from dgtune.comparison import formats
    from dgtune.comparison.compare import compare as compare_results

    format = resolve_name("format", format, _FORMATS)
    comparison = compare_results(directory, rule, alpha=alpha, beta=beta, metric=metric, plugins=plugin)
    warnings = [warning for recommendation in comparison.recommendations for warning in recommendation.warnings]
    match format:
        case "table":
            if selections is None:
                selections = len(comparison.cells) <= _MAX_CELL_COUNT_WITH_SELECTIONS
            if details is None:
                test_domains = {cell.test_domain for cell in comparison.cells} - {None}
                details = len(test_domains) <= _MAX_TEST_DOMAIN_COUNT_WITH_DETAILS
            print_comparison(create_output_console(), comparison, selections, details)
            for warning in warnings:
                print_text(create_error_console(), warning, "yellow")
        case "json":
            sys.stdout.write(formats.format_json(comparison))
        case "csv":
            sys.stdout.write(formats.format_summary_csv(comparison))
            # The other formats contain these lines.
            for warning in *comparison.notes, *comparison.warnings:
                print_text(create_error_console(), warning, "yellow")
        case "markdown":
            sys.stdout.write(formats.format_markdown(comparison, bool(selections)))
        case "latex":
            sys.stdout.write(formats.format_latex(comparison, bool(selections)))
    return 0 if comparison.selections else 1
