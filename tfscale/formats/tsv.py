"""Delimited tables that are safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Sequence

FORMULA_PREFIXES = ("=", "+", "-", "@")
type FieldValue = str | float | None


def encode_table(rows: Iterable[Sequence[FieldValue]], delimiter: str = "\t") -> bytes:
    """Encode `rows` as UTF-8, with six significant digits for floats.

    A string that a spreadsheet would evaluate as a formula is prefixed with an apostrophe.
    """
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter=delimiter, lineterminator="\n")
    writer.writerows(map(_format_field, row) for row in rows)
    return buffer.getvalue().encode()


def _format_field(value: FieldValue) -> FieldValue:
    if isinstance(value, str) and value.startswith(FORMULA_PREFIXES):
        return f"'{value}"
    if isinstance(value, float):
        return f"{value:.6g}"
    return value
