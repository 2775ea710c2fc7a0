"""`dgtune run`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from dgtune.cli.flags import SettingFlags, get_explicit_flags

if TYPE_CHECKING:
    from dgtune.config.settings import Settings


def run(
    sweep_file: Annotated[Path | None, Parameter(help="Settings in YAML. Flags override them.")] = None,
    /,
    *,
    flags: Annotated[SettingFlags | None, Parameter(name="*")] = None,  # type: ignore[valid-type]
    dry_run: Annotated[bool, Parameter(negative=(), help="Show cells, trials, time and disk; train nothing.")] = False,
) -> int:
    """Run, resume or extend a sweep. With no arguments, the offline demo."""
    from dgtune.config.sweep_file import resolve_settings

    settings = resolve_settings(sweep_file, get_explicit_flags(flags))
    if dry_run:
        _print_plan(settings)
        return 0
    from dgtune.cli import api

    outcome = api.run(settings)
    from dgtune.cli.outcome import print_outcome

    print_outcome(outcome)
    return 0 if outcome.is_complete else 1


def _print_plan(settings: Settings) -> None:
    from dgtune.cli.tables import print_table
    from dgtune.cli.terminal import create_output_console, show_progress
    from dgtune.comparison.tables import Table
    from dgtune.config.estimate import estimate_cost
    from dgtune.config.planner import create_plan
    from dgtune.store.resume import merge_plan
    from dgtune.store.sweep import count_remaining_trials, read_sweep
    from dgtune.utils.grouping import deduplicate, group_by
    from dgtune.utils.text import format_count, format_duration, format_size

    with show_progress() as error_console:
        plan = create_plan(settings)
    for warning in plan.warnings:
        error_console.print(warning, style="yellow")
    sweep, console, rows = (
        merge_plan(plan.storage, read_sweep(plan.storage), plan.manifest),
        create_output_console(),
        [],
    )
    for (dataset, test_domain, backbone), cells in group_by(
        plan.cells, lambda c: (c.dataset, c.test_domain, c.backbone)
    ).items():
        counts, training = sweep.count_trials_by_state(cells), sweep.manifest.get_training_config(cells[0])
        numbers = training.steps, len(cells), counts.total(), count_remaining_trials(counts)
        model = backbone + (", frozen" if training.freeze else "")
        rows.append([dataset, test_domain or "none", model, *(f"{number:,}" for number in numbers)])
    columns = ["dataset", "test domain", "backbone", "steps", "cells", "trials", "to run"]
    print_table(console, Table(f"Plan for {plan.storage}", columns, rows, text_columns=(0, 1, 2)))
    console.print(f"Algorithms: {', '.join(deduplicate(cell.algorithm for cell in plan.cells))}")
    console.print(f"Seeds: {', '.join(deduplicate(str(cell.seed) for cell in plan.cells))}")
    remaining_count = count_remaining_trials(sweep.count_trials_by_state(plan.cells))
    console.print(f"{format_count(len(plan.cells), 'cell')}, {format_count(remaining_count, 'trial')} to run")
    cost = estimate_cost(sweep, plan.cells, plan.resource_options)
    console.print(f"Estimated time: {format_duration(cost.seconds)} on this machine ({cost.hardware})")
    console.print(
        f"Estimated disk: {format_size(cost.sweep_bytes)} for the sweep, {format_size(cost.cache_bytes)} of cache"
    )
