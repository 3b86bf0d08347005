"""Reads a list of variants in any of the layouts of `variant_layouts`, which it detects."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import PurePosixPath
from statistics import mode

from tfscale.errors import InputError, build_suggestion_hint, format_list
from tfscale.formats.table_values import is_missing_value, normalize_column_name
from tfscale.formats.tables import Table, TableRow, open_table
from tfscale.formats.variant_layouts import (
    ID_LAYOUTS,
    ID_NAMES,
    POSITIONAL_LAYOUTS,
    VARIANT_FORMAT_NAMES,
    ListedVariant,
    VariantLayout,
    iter_header_layouts,
)
from tfscale.formats.vcf import (
    VCF_HINT,
    VcfContigHeader,
    build_truncated_record_error,
    is_vcf,
    open_vcf,
)
from tfscale.genome.assembly import Assembly

LAYOUT_HINT = (
    "Give a VCF (`bcftools view` converts a BCF), a table with the columns CHROM, POS, REF and "
    "ALT, or IDs such as chr1_100_A_G. Both alleles are required, and rsIDs are not looked up."
)
MAX_ID_COLUMN_COUNT = 100
# An rsID, or the start of an ID with a position.
_ID_LIKE_PATTERN = re.compile(r"rs\d+$|[^\s:]{1,100}[:_-]\d+(?:[:_-]?[A-Za-z]|$)")
_QUALITY_PATTERN = re.compile(r"[\d.,eE+-]*|NA")


@contextmanager
def open_variant_list(
    path: str, assembly: Assembly, format_name: str = ""
) -> Iterator[VariantList]:
    """Open a VCF or a table of variants, and detect its layout.

    Args:
        path: The file, which may be compressed or a spreadsheet.
        assembly: The genome, with which a VCF's header is compared.
        format_name: One of VARIANT_FORMAT_NAMES, or "" to consider every layout.

    Raises:
        InputError: No layout fits the file or several do, or a row is malformed.
    """
    if format_name and format_name not in VARIANT_FORMAT_NAMES:
        hint = build_suggestion_hint(format_name, VARIANT_FORMAT_NAMES)
        raise InputError("--variant-format", f"no layout is named {format_name!r}", hint)
    if is_vcf(path):
        with open_vcf(path) as table:
            yield VariantList(table, assembly, format_name)
    else:
        with open_table(path, "a list of variants", VCF_HINT) as table:
            yield VariantList(table, assembly, format_name)


class VariantList:
    """An open list of variants. Iteration yields each alternative allele once, in file order.

    Attributes:
        layout: How the rows are read.
        skipped_row_count: The number of titles, and of comments among the variants, so far.
    """

    def __init__(self, table: Table, assembly: Assembly, format_name: str) -> None:
        self._table = table
        self._assembly = assembly
        self._format_name = format_name
        self._preview_rows = [row for row in table.preview_rows if not _is_comment(row)]
        if not self._preview_rows:
            raise InputError(table.path, "the file has no variant records", VCF_HINT)
        self._header: TableRow | None = None
        self._column_count = 0
        self.layout = self._detect_named_layout() or self._detect_positional_layout()
        self.skipped_row_count = 0

    def __iter__(self) -> Iterator[ListedVariant]:
        contig_header = VcfContigHeader(self._assembly, self._table.path)
        header_values = self._header.values if self._header else None
        header_line_number = self._header.line_number if self._header else 0
        previous_row = None
        for row in self._table.rows:
            # Concatenated files repeat their header.
            if row.values == header_values:
                continue
            if _is_comment(row):
                contig_header.add_comment(row)
                if previous_row:
                    self.skipped_row_count += 1
                continue
            if row.line_number < header_line_number and not self.layout.fits_row(row.values):
                self.skipped_row_count += 1
                continue

            if previous_row and not row.has_newline:
                self._require_complete_row(row, previous_row)
            previous_row = row
            variant = self._parse_row(row)
            contig_header.require_compatible_contig(variant.chrom, row)
            if "," in variant.alt:
                yield from (variant._replace(alt=alt.strip()) for alt in variant.alt.split(","))
            else:
                yield variant
        if not previous_row:
            raise InputError(self._table.path, "the file has no variant records", VCF_HINT)

    def _require_complete_row(self, row: TableRow, previous_row: TableRow) -> None:
        if any(previous_row.values[len(row.values) :]):
            raise build_truncated_record_error(self._table.format_location(row))

    def _parse_row(self, row: TableRow) -> ListedVariant:
        try:
            # An unquoted ALT such as G,T would lose its second allele.
            if self._table.delimiter == "," and any(row.values[self._column_count :]):
                raise ValueError(f"the row has over {self._column_count} comma-separated values")
            return self.layout.parse_row(row.values)
        except ValueError as error:
            hint = f"Correct or remove the row. The file is read as {self.layout.description}."
            raise InputError(self._table.format_location(row), str(error), hint) from None

    def _detect_named_layout(self) -> VariantLayout | None:
        """Return the layout that a header row declares, if the table has such a row."""
        for row in self._table.preview_rows:
            layouts = list(iter_header_layouts(row.values))
            if layouts:
                self._header = row
                break
        else:
            return None
        self._column_count = len(row.values)
        layouts = self._filter_by_format(layouts)
        fitting_layouts = self._filter_by_fit(layouts)
        # R omits the name of the row names' column, and a detached "#" adds a name.
        offset = len(self._preview_rows[-1].values) - len(row.values)
        if not fitting_layouts and (offset == 1 or row.values[0] == "#"):
            offset = 1 if offset == 1 else -1
            self._column_count += max(offset, 0)
            fitting_layouts = self._filter_by_fit(
                [layout.shift_columns(offset) for layout in layouts]
            )
        if fitting_layouts:
            return self._select_layout(fitting_layouts)
        # Reading the rows gives a more specific error than detection would.
        return next((layout for layout in layouts if not layout.id_pattern), None)

    def _detect_positional_layout(self) -> VariantLayout:
        """Return the layout that fits the values of a table whose column names declare none."""
        layouts = self._filter_by_fit(self._filter_by_format(POSITIONAL_LAYOUTS))
        layouts = layouts or self._find_id_layouts()
        if not layouts:
            row = self._preview_rows[0]
            excerpt = format_list((repr(value[:30]) for value in row.values), 8)
            layout_name = f"the layout {self._format_name}" if self._format_name else "any layout"
            reason = f"the rows do not fit {layout_name} of variants (the first has {excerpt})"
            raise InputError(self._table.format_location(row), reason, LAYOUT_HINT)
        layout = self._select_layout(layouts)

        title_rows = list(takewhile(partial(self._is_title, layout), self._preview_rows))
        if title_rows and not self._header:
            self._header = title_rows[-1]
            if not (self._format_name or layout.id_pattern):
                self._reject_unknown_header(title_rows[-1], layout)
        self._column_count = mode(len(row.values) for row in self._preview_rows[len(title_rows) :])
        return layout

    def _find_id_layouts(self) -> list[VariantLayout]:
        """Return the layouts that fit a column of IDs, in a column that is named so if any is."""
        column_count = min(len(self._preview_rows[-1].values), MAX_ID_COLUMN_COUNT)
        layouts = []
        for layout in self._filter_by_format(ID_LAYOUTS):
            for index in range(column_count):
                description = f"{layout.description}, in column {index + 1}"
                layouts.append(replace(layout.shift_columns(index), description=description))
        layouts = self._filter_by_fit(layouts)
        first_values = self._preview_rows[0].values
        named_layouts = [
            layout
            for layout in layouts
            if normalize_column_name(layout.get_fields(first_values).get("id", "")) in ID_NAMES
        ]
        return named_layouts or layouts

    def _is_title(self, layout: VariantLayout, row: TableRow) -> bool:
        """Return whether `row` is no variant, not even a malformed one."""
        fields = layout.get_fields(row.values)
        if layout.fits_row(row.values):
            return False
        if layout.id_pattern:
            return not _ID_LIKE_PATTERN.match(fields.get("id", ""))
        if self._assembly.resolve_contig_name(fields.get("chrom", "")):
            return False
        return not ("alt" in fields and fields["pos"].isdecimal())

    def _reject_unknown_header(self, row: TableRow, layout: VariantLayout) -> None:
        """Raise InputError if the title `row` names every column, because names take precedence."""
        fields = layout.get_fields(row.values)
        has_all_names = all(fields.get(role) for role in ("chrom", "pos", "ref", "alt"))
        if has_all_names and len(row.values) == len(self._preview_rows[-1].values):
            names = format_list((repr(value[:30]) for value in row.values), 8)
            reason = f"the column names ({names}) do not identify a position and two alleles"
            hint = (
                "Name the columns CHROM, POS, REF and ALT, or give --variant-format "
                f"{layout.name} to read the rows as {layout.description}."
            )
            raise InputError(self._table.format_location(row), reason, hint)

    def _filter_by_format(self, layouts: Sequence[VariantLayout]) -> list[VariantLayout]:
        return [layout for layout in layouts if self._format_name in ("", layout.name)]

    def _filter_by_fit(self, layouts: Sequence[VariantLayout]) -> list[VariantLayout]:
        """Return the layouts that fit more than half as many preview rows as the best one does."""
        fit_counts = [
            sum(layout.fits_row(row.values) for row in self._preview_rows) for layout in layouts
        ]
        return [
            layout
            for layout, fit_count in zip(layouts, fit_counts, strict=True)
            if 2 * fit_count > max(fit_counts)
        ]

    def _select_layout(self, layouts: list[VariantLayout]) -> VariantLayout:
        """Return the only one of the fitting `layouts` that the remaining evidence allows."""
        predicates = (
            self._has_known_contig,
            self._has_valid_width,
            self._has_valid_quality,
            self._has_file_suffix,
            self._has_typical_ids,
        )
        for predicate in predicates:
            if len(layouts) > 1:
                layouts = list(filter(predicate, layouts)) or layouts
        if len(layouts) == 1:
            return layouts[0]
        descriptions = " and as ".join(layout.description for layout in layouts)
        options = [f"--variant-format {layout.name}" for layout in layouts]
        hint = f"Give {' or '.join(options)}."
        if len(set(options)) < len(options):
            hint = "Add a header that names the intended columns, such as CHROM, POS, REF and ALT."
        raise InputError(self._table.path, f"the rows can be read as {descriptions}", hint)

    def _list_preview_values(self, layout: VariantLayout, role: str) -> list[str]:
        rows = [row.values for row in self._preview_rows if layout.fits_row(row.values)]
        return [layout.get_fields(values).get(role, "") for values in rows]

    def _has_known_contig(self, layout: VariantLayout) -> bool:
        names = self._list_preview_values(layout, "chrom")
        return any(map(self._assembly.resolve_contig_name, names))

    def _has_valid_width(self, layout: VariantLayout) -> bool:
        further_values = self._preview_rows[-1].values[len(layout.columns) :]
        return not (layout.has_fixed_width and any(further_values))

    def _has_valid_quality(self, layout: VariantLayout) -> bool:
        return all(map(_QUALITY_PATTERN.fullmatch, self._list_preview_values(layout, "quality")))

    def _has_typical_ids(self, layout: VariantLayout) -> bool:
        """Return False if `layout` would take a VCF's CHROM or POS for the variant's ID."""
        if layout.columns.get("id") not in (0, 1):
            return True
        ids = self._list_preview_values(layout, "id")
        return not all(text.isdecimal() or self._assembly.resolve_contig_name(text) for text in ids)

    def _has_file_suffix(self, layout: VariantLayout) -> bool:
        suffixes = PurePosixPath(self._table.path.lower()).suffixes
        return any(suffix in layout.suffixes for suffix in suffixes[-2:])


def _is_comment(row: TableRow) -> bool:
    # GWAS-SSF's missing value is #NA.
    return row.is_comment and not is_missing_value(row.values[0])
