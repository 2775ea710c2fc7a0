"""Consoles and progress bars. Results go to standard output, everything else to standard error."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

from dgtune.utils.progress import Advance, Display, use_display

_PIPED_WIDTH = 200
_PIPED_INTERVAL_SECONDS = 5.0


def create_output_console() -> Console:
    return Console(markup=False, highlight=False, emoji=False, width=None if sys.stdout.isatty() else _PIPED_WIDTH)


def create_error_console(quiet: bool = False) -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True, quiet=quiet)


@contextmanager
def show_progress(quiet: bool = False) -> Iterator[Console]:
    console = create_error_console(quiet)
    with use_display(_create_display(console)):
        yield console


def _create_display(console: Console) -> Display:
    """A transient bar, or a periodic line if the console is not a terminal. A total of 0 means unknown."""

    @contextmanager
    def show_bar(title: str, total: int) -> Iterator[Advance]:
        from rich.progress import (
            BarColumn,
            Progress,
            SpinnerColumn,
            TaskProgressColumn,
            TextColumn,
            TimeRemainingColumn,
        )

        columns = [BarColumn(), TaskProgressColumn(), TimeRemainingColumn()] if total else []
        label = TextColumn("{task.description}", markup=False)
        with Progress(SpinnerColumn(), label, *columns, console=console, transient=True) as progress:
            task = progress.add_task(title, total=total or None)
            yield lambda amount: progress.advance(task, amount)

    @contextmanager
    def show_lines(title: str, total: int) -> Iterator[Advance]:
        completed_count, last_print_time = 0, time.monotonic()

        def advance(amount: int) -> None:
            nonlocal completed_count, last_print_time
            completed_count += amount
            if time.monotonic() - last_print_time >= _PIPED_INTERVAL_SECONDS:
                last_print_time = time.monotonic()
                console.print(f"{title}: {completed_count:,}" + (f" of {total:,}" if total else ""))

        yield advance

    return show_bar if console.is_terminal else show_lines
