"""Limits on the size of inputs, set far above real use. docs/inputs.md lists them."""

from tfscale.errors import InputError

MAX_CONTIGS = 1_000_000
MAX_SAMPLE_SHEET_ROWS = 100_000
MAX_JOB_FILE_LENGTH = 1_000_000
MAX_MOTIF_FILE_LENGTH = 50_000_000

# A VCF with half a million samples has lines of several million characters.
MAX_LINE_LENGTH = 20_000_000


def build_line_length_error(source: str) -> InputError:
    """Build the error for a line of the file `source` that exceeds MAX_LINE_LENGTH."""
    reason = f"a line is longer than the limit of {MAX_LINE_LENGTH:,} characters"
    return InputError(source, reason, "Check that this is the intended file and has line endings.")
