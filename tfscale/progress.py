"""How a job reports messages and progress: to a `Progress`, and to the `tfscale` logger."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Takes the completed fraction of the work, from 0 to 1, and a short status text.
type ProgressCallback = Callable[[float, str], None]

# Begins a diagnostic that indicates that a result may be unreliable.
WARNING_PREFIX = "Warning: "

logger = logging.getLogger("tfscale")
# Without a handler, logging would write warnings to stderr, where the CLI already prints them.
logger.addHandler(logging.NullHandler())


class Progress:
    """Receives the messages and progress of a job. This base class displays nothing.

    Jobs call the `log_*` methods. Subclasses override `note`, `finding`, `planned` and `bar`.

    Attributes:
        findings: The distinct diagnostics so far, in order, as the keys of a dict.
        input_summaries: The distinct pairs of an input's path and how it was read, likewise.
    """

    def __init__(self) -> None:
        self.findings: dict[str, None] = {}
        self.input_summaries: dict[tuple[str, str], None] = {}

    def clear_diagnostics(self) -> None:
        """Forget the diagnostics and input summaries, before another job."""
        self.findings.clear()
        self.input_summaries.clear()

    def log_input(self, path: str, summary: str) -> None:
        """Report once how the input at `path` was read, and record that for the report.

        `summary` names the format, and counts the records that were used and that each filter
        removed, such as "narrowPeak; 18 peaks, with summits; 2 on unknown chromosomes".
        """
        if (path, summary) not in self.input_summaries:
            self.input_summaries[path, summary] = None
            self.log_info(f"{path}: {summary}")

    def log_info(self, message: str) -> None:
        """Write `message` to the `tfscale` logger, and pass it to `note`.

        The level is INFO, unless `message` begins with WARNING_PREFIX: then it is logged at
        level WARNING, without the prefix.
        """
        if message.startswith(WARNING_PREFIX):
            logger.warning(message.removeprefix(WARNING_PREFIX))
        else:
            logger.info(message)
        self.note(message)

    def log_diagnostic(self, message: str) -> None:
        """Report an observation about the inputs once, and record it for the report."""
        self.finding(message)

    def log_warning(self, message: str) -> None:
        """Report a diagnostic that makes a result unreliable, with WARNING_PREFIX prepended."""
        self.log_diagnostic(WARNING_PREFIX + message)

    def finding(self, text: str) -> None:
        """Add the diagnostic `text` to `findings`, and log and display it unless it is a repeat."""
        if text not in self.findings:
            self.findings[text] = None
            self.log_info(text)

    def note(self, text: str) -> None:
        """Display `text` as a permanent line."""

    def planned(self) -> None:
        """Handle the end of planning: the job has passed its checks, and its work begins."""

    @contextmanager
    def bar(self, title: str) -> Iterator[ProgressCallback]:
        """Display a progress bar named `title`, and yield the callback that updates it."""
        yield lambda fraction, status: None
