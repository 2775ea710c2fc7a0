"""`dgtune status`."""

import time
from typing import Annotated

from cyclopts import Parameter

from dgtune.cli.options import SweepDirectory
from dgtune.utils.grouping import deduplicate, group_by
from dgtune.utils.text import format_count, format_duration


def status(
    directory: SweepDirectory,
    /,
    *,
    tracebacks: Annotated[bool, Parameter(negative=(), help="Show a traceback for each distinct error.")] = False,
) -> None:
    """Show a sweep's progress and failures, from any machine that can read it."""
    from dgtune.cli.tables import print_table
    from dgtune.cli.terminal import create_output_console
    from dgtune.comparison.tables import Table
    from dgtune.rules import RULES
    from dgtune.search.soups import get_pending_ingredients
    from dgtune.store.lease import get_lease_owner
    from dgtune.store.records import TrialState
    from dgtune.store.sweep import count_remaining_trials, open_sweep

    sweep, console = open_sweep(directory), create_output_console()
    manifest, totals = sweep.manifest, sweep.count_trials_by_state()
    states = [state for state in TrialState if totals[state]]
    counts_by_cell = {cell: sweep.count_trials_by_state([cell]) for cell in sweep.cells}
    rows = [
        [manifest.describe_cell(c), *(str(counts[state]) for state in states)] for c, counts in counts_by_cell.items()
    ]
    footer = [["all", *(f"{totals[state]:,}" for state in states)]]
    print_table(console, Table(f"Trials of {sweep.storage}", ["cell", *states], rows, footer))
    eliminated = (budget for budget in manifest.budgets if budget.elimination_reason)
    for line in deduplicate(f"Skipped {budget.cell.backbone}: {budget.elimination_reason}." for budget in eliminated):
        console.print(line)

    records = sweep.get_all_records()
    for error, group in group_by((record for record in records if record.error), lambda record: record.error).items():
        key, end = group[0].key, group[0].end
        example = f"{key} of {manifest.describe_cell(key.cell)}"
        console.print(f"{format_count(len(group), 'trial')} failed, such as {example}: {error}", style="red")
        if tracebacks and end is not None:
            console.print(end.traceback, soft_wrap=True)
    remaining_count = count_remaining_trials(totals)
    if not remaining_count and (create_rule := RULES.get(manifest.search.objective)):
        rule = create_rule(manifest.search.objective_config)
        remaining_count = sum(bool(get_pending_ingredients(sweep, cell, rule)) for cell in sweep.cells)
    remaining = format_count(remaining_count, "trial")
    if (driver := get_lease_owner(sweep.storage, "driver")) is not None:
        console.print(f"Running as {driver}, with {remaining} left.")
    else:
        console.print(f"Stopped with {remaining} left. Run it again to resume." if remaining_count else "Complete.")
    if times := [record.events[-1].time for record in records if record.events]:
        console.print(f"The last checkpoint was {format_duration(max(0, time.time() - max(times)))} ago.")
