"""Accessibility files that are given as arguments, instead of in a sample sheet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tfscale.config.sample_sheet import ACCESSIBILITY, Sample, parse_samples
from tfscale.errors import InputError, build_suggestion_hint

ACCESSIBILITY_OPTION = "--accessibility"


@dataclass(frozen=True)
class AccessibilityArguments:
    """The files of `--accessibility`, and the options that say how to read them.

    Attributes:
        cell_paths: Pairs of a cell name and a file path.
        barcodes_path: The barcode table of all the files.
        file_options: The arguments of each per-file option, by its column in a sample sheet. An
            argument is a pair of a cell name or a path, and a value. Values with an empty name
            apply to the other files: a single value to all of them, or one to each in order.
    """

    cell_paths: Sequence[tuple[str, str]]
    barcodes_path: str = ""
    file_options: Mapping[str, Sequence[tuple[str, str]]] = field(default_factory=dict)

    def require_files_for_options(self) -> None:
        """Raise InputError if an option is given, but no file."""
        columns = [column for column, arguments in self.file_options.items() if arguments]
        if self.barcodes_path:
            columns.append("barcodes")
        if columns and not self.cell_paths:
            option = _format_option(columns[0])
            reason = f"{option} applies to the files of this option, but none was given"
            hint = f"For files in a sample sheet, use the {columns[0]} column."
            raise InputError(ACCESSIBILITY_OPTION, reason, hint)

    def to_samples(self) -> list[Sample]:
        """Convert the arguments to samples, resolving paths against the working directory."""
        values_by_column = {column: self._assign_values(column) for column in self.file_options}
        rows = []
        for index, (cell, path) in enumerate(self.cell_paths):
            row = {
                "cell": cell.strip(),
                "kind": ACCESSIBILITY,
                "path": path,
                "barcodes": self.barcodes_path,
            }
            row |= {column: values[index] for column, values in values_by_column.items()}
            rows.append((f"{cell}={path}", row))
        return parse_samples(rows, ACCESSIBILITY_OPTION, ".")

    def _assign_values(self, column: str) -> list[str]:
        """Return each file's value of one option. A path takes precedence over a cell name."""
        option = _format_option(column)
        valid_names = [name.strip() for pair in self.cell_paths for name in pair if name.strip()]
        value_by_name: dict[str, str] = {}
        unnamed_values = []
        for name, value in self.file_options[column]:
            if not name:
                unnamed_values.append(value)
            elif name not in valid_names:
                reason = f"{ACCESSIBILITY_OPTION} has no cell or file named {name!r}"
                raise InputError(option, reason, build_suggestion_hint(name, valid_names))
            elif value_by_name.setdefault(name, value) != value:
                reason = f"{name} has both {value_by_name[name]!r} and {value!r}"
                raise InputError(
                    option, reason, f"To distinguish files, write {option} FILE=VALUE."
                )

        file_count = len(self.cell_paths)
        if len(unnamed_values) <= 1:
            unnamed_values = (unnamed_values or [""]) * file_count
        if len(unnamed_values) != file_count:
            reason = f"{len(unnamed_values)} values were given for {file_count} files"
            hint = f"Give one value for all files or one for each, or write {option} NAME=VALUE."
            raise InputError(option, reason, hint)
        return [
            value_by_name.get(path, value_by_name.get(cell.strip(), default))
            for (cell, path), default in zip(self.cell_paths, unnamed_values, strict=True)
        ]


def _format_option(column: str) -> str:
    # `--format` is the output format of `submit variants`.
    return "--input-format" if column == "format" else "--" + column.replace("_", "-")
