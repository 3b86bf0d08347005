"""Terminal output: messages and progress bars on stderr, and tables on stdout."""

import os
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from functools import cache
from typing import IO

import rich.progress
from rich import box
from rich.console import Console
from rich.table import Table

from tfscale.progress import Progress, ProgressCallback

PROGRESS_LOG_INTERVAL_SECONDS = 15
# In a pipe or a log file, this width keeps each row of a table on one line.
NON_TERMINAL_CONSOLE_WIDTH = 10_000
MAX_PRINTED_ROWS = 60


class TerminalProgress(Progress):
    """Prints a job's messages and progress bars on stderr.

    Attributes:
        planning_complete_message: Printed once, when the job has passed its checks.
    """

    def __init__(self) -> None:
        super().__init__()
        # A duplicate of the descriptor stays on the terminal while stderr goes to Ray's log.
        stream = open(os.dup(2), "w", encoding=sys.stderr.encoding, errors="replace")  # noqa: SIM115
        self.console = create_plain_console(stream)
        self.planning_complete_message = ""
        self.progress_bars = rich.progress.Progress(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TaskProgressColumn(),
            rich.progress.TimeRemainingColumn(elapsed_when_finished=True),
            rich.progress.TextColumn("{task.fields[status]}", markup=False),
            console=self.console,
            refresh_per_second=2,
            redirect_stdout=False,
            redirect_stderr=False,
            transient=True,
        )

    def note(self, text: str) -> None:
        """Print `text` above any progress bars."""
        self.console.print(text, soft_wrap=True)

    def planned(self) -> None:
        """Print `planning_complete_message`, if it is set, and clear it."""
        if self.planning_complete_message:
            self.note(self.planning_complete_message)
        self.planning_complete_message = ""

    @contextmanager
    def bar(self, title: str) -> Iterator[ProgressCallback]:
        """Display a live bar on a terminal, or else print a line at regular intervals."""
        task_id = self.progress_bars.add_task(title, total=1, status="")
        start_time = time.monotonic()
        last_log_time = start_time
        last_status = ""
        # The rate is measured from the first update, which excludes start-up and resumed work.
        first_update_time: float | None = None
        first_fraction = 0.0

        def update_bar(fraction: float, status: str) -> None:
            nonlocal last_log_time, last_status, first_update_time, first_fraction
            self.progress_bars.update(task_id, completed=fraction, status=status)
            now = time.monotonic()
            last_status = status
            if first_update_time is None:
                first_update_time = now
                first_fraction = fraction
            if self.console.is_terminal or now - last_log_time <= PROGRESS_LOG_INTERVAL_SECONDS:
                return
            last_log_time = now
            if fraction > first_fraction:
                seconds_per_fraction = (now - first_update_time) / (fraction - first_fraction)
                remaining_time = format_duration((1 - fraction) * seconds_per_fraction)
                self.note(f"{title}: {fraction:.0%}, {status}, {remaining_time} left")

        if self.console.is_terminal:
            self.progress_bars.start()
        try:
            yield update_bar
        finally:
            self.progress_bars.remove_task(task_id)
            if self.console.is_terminal and not self.progress_bars.tasks:
                self.progress_bars.stop()
        elapsed_time = format_duration(time.monotonic() - start_time)
        self.note(f"{title}: done in {elapsed_time} ({last_status})")


@cache
def get_terminal_progress() -> TerminalProgress:
    """Return the process's one TerminalProgress."""
    return TerminalProgress()


def create_plain_console(file: IO[str] | None = None) -> Console:
    """Return a console on `file`, or stdout, that never interprets text as markup or emoji."""
    console = Console(file=file, markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = NON_TERMINAL_CONSOLE_WIDTH
    return console


def print_table(
    header: Sequence[str],
    rows: Sequence[Sequence[str]],
    no_wrap_column_count: int = 1,
    max_rows: int = MAX_PRINTED_ROWS,
) -> None:
    """Print a table on stdout, unless it has no rows.

    Args:
        header: The column titles.
        rows: The text of the cells.
        no_wrap_column_count: This many leading columns are never wrapped, so they can be copied.
        max_rows: Any further rows are only counted.
    """
    table = Table(*header, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for column in table.columns:
        column.overflow = "fold"
    for column in table.columns[:no_wrap_column_count]:
        column.no_wrap = True
    for row in rows[:max_rows]:
        table.add_row(*row)
    if rows:
        create_plain_console().print(table)
    if len(rows) > max_rows:
        print(f"{len(rows) - max_rows:,} more rows are not shown.")


def format_duration(seconds: float) -> str:
    """Format `seconds` as H:MM:SS."""
    return str(timedelta(seconds=round(seconds)))
