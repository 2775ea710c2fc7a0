"""`dgtune.run`: planning and running a sweep, with progress on standard error."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

from dgtune.cli.terminal import show_progress
from dgtune.config.settings import Settings
from dgtune.config.sweep_file import resolve_settings
from dgtune.execution.local_node import prestart_local_node

if TYPE_CHECKING:
    from dgtune.runner import Outcome


def run(settings: Settings | str | Path | None = None, /, *, quiet: bool = False, **overrides: Any) -> Outcome:
    """Run, resume or extend a sweep.

    Args:
        settings: A `Settings`, or the path of a YAML sweep file. With neither it nor `overrides`, the demo runs.
        quiet: Print no progress and no warnings.
        **overrides: Settings that replace those in `settings`.

    Returns:
        The outcome. Failed or interrupted trials make `is_complete` false, and raise nothing.

    Raises:
        InputError: A setting or an input file is invalid, or conflicts with the sweep in `out`.

    Example:
        >>> outcome = dgtune.run(algorithm="VREx", trials=2, steps=100, out="runs/small")
    """
    start_time = time.monotonic()
    settings = resolve_settings(settings, overrides)
    with prestart_local_node(), show_progress(quiet) as console:
        # Imported while Ray starts in other processes.
        from dgtune.cli.sweep_display import SweepDisplay
        from dgtune.config.planner import create_plan
        from dgtune.runner import run_sweep

        plan, display = create_plan(settings), SweepDisplay(console)
        for warning in plan.warnings:
            display.show_message(warning)
        return run_sweep(plan, display, start_time)
