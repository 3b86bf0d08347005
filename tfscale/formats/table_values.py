"""Parses the column names and values of tables, as R, pandas and spreadsheets write them."""

import re

# Compared in lower case.
MISSING_VALUES = frozenset(
    {"", "na", "n/a", "nan", "none", "null", "#n/a", "<na>", "#na", "#value!", "#ref!"}
)
# Digits in groups of three, with one kind of separator. A period could be a decimal point.
GROUPED_INTEGER_PATTERN = r"[1-9]\d{0,2}([,' \xa0\u202f])\d{3}(\1\d{3})*"


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, with only letters and digits: `#Peak_ID` becomes `peakid`."""
    return re.sub(r"[\W_]", "", name.casefold())


def is_missing_value(text: str) -> bool:
    """Return whether `text` is empty, or is how R, pandas or a spreadsheet writes no value."""
    return text.casefold() in MISSING_VALUES


def parse_integer(text: str, field_name: str) -> int:
    """Parse `text` as an integer, or raise a ValueError that names `field_name`."""
    try:
        return int(text)
    except ValueError:
        # R writes 1e+05 and pandas 17.0, both exactly. A spreadsheet's 1.7E+07 is rounded.
        if re.fullmatch(r"-?\d{1,12}\.00?|\d(\.\d+)?e\+0\d", text) and float(text).is_integer():
            return int(float(text))
        if re.fullmatch(GROUPED_INTEGER_PATTERN, text):
            return int(re.sub(r"\D", "", text))
        raise ValueError(f"the {field_name} is {text[:30]!r}, not an integer") from None
