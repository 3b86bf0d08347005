"""The layouts of peak tables: each tool's columns, coordinate convention and summit rule.

This module only declares them. `peak_detection.py` matches them against a table. Header patterns
apply to names after `normalize_column_name`.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfscale.formats.table_values import is_missing_value, parse_integer

# Converts a row's summit to a 0-based position on the contig, or to None if the row has none. The
# arguments are the row's values, the summit column's index, the peak's 0-based start, and the
# coordinate that the table gives to a contig's first base.
type SummitRule = Callable[[Sequence[str], int, int, int], int | None]

# chr1:101-200, chr1-101-200 or chr1_101_200, with an optional strand.
REGION_PATTERN = r"(\S+)[:_-](0|[1-9][\d,]*)[-_]([1-9][\d,]*)(?::[-+*.])?"
# A region with thousands separators, such as chr1:1,001-1,400.
BROWSER_REGION_PATTERN = r"[^,]+:[\d,]+-\d{1,3}(,\d{3})+"
# An event of GEM, such as 1:2345.
POINT_PATTERN = r"(\S+?):(\d{1,12})(?::[-+*])?"

ANY = r"(?s).*"
INTEGER = r"\d+"
# Includes decimal commas and missing values.
NUMBER = r"(?i)[-+\d.,e]*|[-+]?inf|nan?|#?n/a|none|null"
STRAND = r"[-+.*]"
# A contig that follows an identifier, where it must be distinguished from a coordinate.
CONTIG = r"0?[1-9]\d?[A-Za-z]?|[A-Za-z].*"

CONTIG_COLUMN_NAME = r"(peak)?(chr|chrom|chromosome)(name)?|seq(names?|id)|contig|space"
START_COLUMN_NAME = r"(chr|chrom|peak|region)?(start|begin)(pos|position|bp)?"
END_COLUMN_NAME = r"(chr|chrom|peak|region)?(end|stop)(pos|position|bp)?"
WIDTH_COLUMN_NAME = r"(peak|region)?(width|length|len|size)(bp)?"
# Three leading names, joined with spaces, that may have any prefix, as in TOBIAS's `TFBS_start`.
LEADING_COORDINATE_NAMES = r"\w*(chr|chrom|chromosome) \w*start \w*(end|stop)"
# The names that narrowPeak's tenth column may have. R's `V10` and `X10` only give its position.
TENTH_SUMMIT_NAME = r"|[a-z]*(9|10)|blockcount|\w*(summit|offset|cent(er|re)|point|apex|pos)\w*"
# The names of a tenth column that is not a summit.
TENTH_MEASURE_NAME = r"\w*(count|reads|tags|num|overlap|width|length|size|score|rank|dist|id)\w*"


def parse_region_string(text: str) -> tuple[str, int, int]:
    """Return the contig, start and end of a region string, without converting the coordinates."""
    match = re.fullmatch(REGION_PATTERN, text)
    if not match:
        raise ValueError(f"{text[:60]!r} is not a region, such as chr1:101-200")
    return match[1], parse_integer(match[2], "start"), parse_integer(match[3], "end")


def _parse_optional_summit(text: str) -> int | None:
    """Parse a summit column, in which a negative or missing value means that there is none."""
    try:
        value = parse_integer(text, "summit")
    except ValueError:
        if is_missing_value(text) or text == ".":
            return None
        raise
    return value if value >= 0 else None


def parse_summit_offset(values: Sequence[str], index: int, start: int, _: int) -> int | None:
    """The SummitRule of an offset that is 0 at the peak's first base."""
    offset = _parse_optional_summit(values[index])
    return None if offset is None else start + offset


def parse_summit_ordinal(values: Sequence[str], index: int, start: int, _: int) -> int | None:
    """The SummitRule of an offset that is 1 at the peak's first base."""
    ordinal = _parse_optional_summit(values[index])
    return None if ordinal is None else start + ordinal - 1


def parse_summit_position(values: Sequence[str], index: int, _: int, origin: int) -> int | None:
    """The SummitRule of a position on the contig, in the table's convention."""
    position = _parse_optional_summit(values[index])
    return None if position is None else position - origin


def parse_summit_region(values: Sequence[str], index: int, _: int, origin: int) -> int:
    """The SummitRule of a region of maximum signal, whose midpoint is the summit."""
    _contig, start, end = parse_region_string(values[index])
    return (start - origin + end) // 2


def parse_thick_base(values: Sequence[str], index: int, _: int, origin: int) -> int | None:
    """The SummitRule of a thickStart and a thickEnd that enclose a single base."""
    position = parse_integer(values[index], "thickStart") - origin
    return position if parse_integer(values[index + 1], "thickEnd") == position + 1 else None


class SummitColumn(NamedTuple):
    """A pattern for the name of a summit column, and the rule that converts its values."""

    name_pattern: str
    rule: SummitRule


@dataclass(frozen=True)
class PeakLayout:
    """How one tool, or several that agree, write peaks.

    Attributes:
        title: The name in messages.
        format_names: The values of the sample sheet's `format` that select the layout.
        origin: The coordinate of a contig's first base. The end is the peak's last base in 1-based
            coordinates, which is the same number as the exclusive end in 0-based coordinates.
        columns: The name and the value pattern of each leading column of a table with no header.
        header_pattern: Identifies the tool in a header, whose names are joined with spaces.
        summit: The column of the summits, if the tool reports them.
        has_fixed_origin: False if the tool copies its input's coordinates, in either convention.
    """

    title: str
    format_names: tuple[str, ...]
    origin: int
    columns: tuple[tuple[str, str], ...] = ()
    header_pattern: str | None = None
    summit: SummitColumn | None = None
    has_fixed_origin: bool = True


_BED3 = (("chrom", ANY), ("start", ANY), ("end", ANY))
_BED6 = (*_BED3, ("name", ANY), ("score", ANY), ("strand", r"\D*|-?[01]"))
_BED9 = (*_BED6, ("thickstart", INTEGER), ("thickend", INTEGER), ("itemrgb", r"[\d,.]*"))
_BROADPEAK = (*_BED6, ("signalvalue", NUMBER), ("pvalue", NUMBER), ("qvalue", NUMBER))
_SAF = (("id", ANY), ("chrom", CONTIG), ("start", ANY), ("end", ANY), ("strand", STRAND))

BED = PeakLayout("BED", ("bed",), origin=0, columns=_BED3)
NARROWPEAK = PeakLayout(
    title="narrowPeak",
    format_names=("narrowpeak", "idr", "genrich"),
    origin=0,
    columns=(*_BROADPEAK, ("peak", NUMBER)),
    summit=SummitColumn("peak", parse_summit_offset),
)
# These two layouts have the whole location in one column.
GEM = PeakLayout("GEM events", ("gem",), origin=0)
# Genome browsers and ArchR write 1-based strings; bedtools, TOBIAS and Cell Ranger 0-based ones.
REGION_STRINGS = PeakLayout("region strings", (), origin=1, has_fixed_origin=False)

# The first layout that matches a table applies, so each precedes those that it refines.
PEAK_LAYOUTS = (
    PeakLayout(
        title="MACS 1.4 table",
        format_names=("macs14",),
        origin=1,
        columns=(*_BED3, ("length", INTEGER), ("summit", INTEGER), ("tags", INTEGER)),
        header_pattern=r"\blength summit tags\b",
        summit=SummitColumn("summit", parse_summit_ordinal),
    ),
    PeakLayout(
        title="MACS table",
        format_names=("macs", "macs2", "macs3"),
        origin=1,
        columns=(*_BED3, ("length", INTEGER), ("abssummit", INTEGER)),
        header_pattern=r"\babssummit\b|\blength pileup\b",
        summit=SummitColumn("abssummit", parse_summit_position),
    ),
    PeakLayout(
        title="GRanges table",
        format_names=("granges", "archr", "chipseeker", "one_based"),
        origin=1,
        columns=(*_BED3, ("width", INTEGER)),
        header_pattern=r"\bseqnames\b",
    ),
    PeakLayout(
        title="DiffBind report",
        format_names=(),
        origin=1,
        header_pattern=r"\bend conc\b",
        has_fixed_origin=False,
    ),
    PeakLayout(
        title="SAF",
        format_names=("saf",),
        origin=1,
        columns=_SAF,
        header_pattern=r"\bgeneid chr start end strand\b",
    ),
    PeakLayout(
        title="HOMER table",
        format_names=("homer",),
        origin=1,
        columns=_SAF,
        header_pattern=r"(peakid|cmd)\w* chr start end strand\b|peakidcmd",
    ),
    PeakLayout(
        title="GFF",
        format_names=("gff", "gff3", "gtf"),
        origin=1,
        columns=(
            ("chrom", ANY),
            ("source", ANY),
            ("type", r"(?s)\D.*"),
            ("start", ANY),
            ("end", ANY),
            ("score", NUMBER),
            ("strand", r"[-+.?*]"),
        ),
        header_pattern=r"\bsource (type|feature) start end\b",
    ),
    PeakLayout(
        title="SEACR",
        format_names=("seacr",),
        origin=0,
        columns=(*_BED3, ("total", NUMBER), ("maximum", NUMBER), ("maxregion", REGION_PATTERN)),
        summit=SummitColumn("maxregion", parse_summit_region),
    ),
    PeakLayout(
        title="ReMap BED",
        format_names=("remap",),
        origin=0,
        columns=_BED9,
        summit=SummitColumn("thickstart", parse_thick_base),
    ),
    PeakLayout(
        title="gappedPeak or BED12",
        format_names=("gappedpeak",),
        origin=0,
        columns=(*_BED9, ("count", INTEGER), ("sizes", r"[\d,]+"), ("starts", r"0(,\d*)*")),
    ),
    NARROWPEAK,
    PeakLayout("BED9", (), origin=0, columns=(*_BED9[:-1], ("itemrgb", r"\d+,\d+,\d+"))),
    PeakLayout("broadPeak", ("broadpeak",), origin=0, columns=_BROADPEAK),
    BED,
    GEM,
    REGION_STRINGS,
)

# The summit columns that any header may have. The first whose values are in the peaks applies.
NAMED_SUMMIT_COLUMNS = (
    SummitColumn(r"(abs|absolute|peak)?summits?(pos|position)?", parse_summit_position),
    SummitColumn(r"(rel|relative|peak)?summits?(pos|position|offset)?", parse_summit_offset),
    # ChIPseeker names the tenth column of a narrowPeak file V10.
    SummitColumn(r"peak(offset|point)?|pointsource|offset|v10", parse_summit_offset),
    SummitColumn(r"max(signal)?region", parse_summit_region),
    SummitColumn(r"thickstart", parse_thick_base),
)
