"""Render report.html, a self-contained page that has no scripts and no external links."""

import base64
import posixpath
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jinja2
import pydantic
import yaml

from tfscale import filesystem
from tfscale.errors import InputError
from tfscale.progress import WARNING_PREFIX
from tfscale.store.analysis_schemas import (
    BASELINE_NAMES,
    BindingEvaluation,
    DifferentialSummary,
    MotifSummary,
    SignalEvaluation,
    StabilitySummary,
    VariantSummary,
)
from tfscale.store.result_schemas import (
    CURVES_FILE_NAME,
    RUN_FILE_NAME,
    PredictionMetrics,
    ResultDocument,
    RunMetadata,
    read_validated_json,
)
from tfscale.store.transaction import recover_directory

DOCUMENT_CLASS_BY_RESULT_TYPE: dict[str, type[ResultDocument]] = {
    "predictions": PredictionMetrics,
    "evaluation": BindingEvaluation,
    "motifs": MotifSummary,
    "stability": StabilitySummary,
    "variants": VariantSummary,
    "differential": DifferentialSummary,
}
MAX_EMBEDDED_IMAGES = 40

# Values by (TF, cell).
type HeatMap = dict[tuple[str, str], float | None]


class ReportCurve(pydantic.BaseModel):
    """The precision-recall and ROC curves of one method, for one TF and cell."""

    tf: str
    cell: str
    method: str
    region: str | None = None
    recall: list[float]
    precision: list[float]
    false_positive_rate: list[float]


@dataclass(frozen=True)
class ReportData:
    """The contents of one output directory, which the templates read on demand."""

    directory: str

    @cached_property
    def run_metadata(self) -> RunMetadata:
        """The contents of run.json."""
        recover_directory(self.directory)
        if not filesystem.path_exists(filesystem.join_path(self.directory, RUN_FILE_NAME)):
            hint = "Pass the --out directory of a `tfscale submit` command."
            raise InputError(self.directory, f"the directory has no {RUN_FILE_NAME}", hint)
        return RunMetadata.read(self.directory)

    @cached_property
    def result(self) -> ResultDocument | None:
        """The result document, or None if this type of result has no section in the report."""
        document_class = DOCUMENT_CLASS_BY_RESULT_TYPE.get(self.run_metadata.kind)
        if document_class is None:
            return None
        # Binding and signal evaluations have the same result type, but only the former has curves.
        if document_class is BindingEvaluation and CURVES_FILE_NAME not in self.run_metadata.files:
            return SignalEvaluation.read(self.directory)
        return document_class.read(self.directory)

    @cached_property
    def curves_by_pair(self) -> dict[tuple[str, str], list[ReportCurve]]:
        """The curves of every method, by (TF, cell)."""
        if CURVES_FILE_NAME not in self.run_metadata.files:
            return {}
        curves_path = filesystem.join_path(self.directory, CURVES_FILE_NAME)
        curves_by_pair: dict[tuple[str, str], list[ReportCurve]] = {}
        for curve in read_validated_json(curves_path, list[ReportCurve]):
            curves_by_pair.setdefault((curve.tf, curve.cell), []).append(curve)
        return curves_by_pair

    @cached_property
    def baseline_names(self) -> set[str]:
        """The names of the baselines. In an evaluation, these are the methods with no source."""
        if not isinstance(self.result, BindingEvaluation):
            return set(BASELINE_NAMES)
        names: set[str] = set()
        for pair in self.result.pairs:
            names.update(entry.method for entry in pair.methods if entry.source is None)
        return names

    @property
    def base64_images(self) -> dict[str, str]:
        """The Base64-encoded logo and locus images, by file name."""
        # The PNG files of a result with curves are those curves, which the page draws as SVG.
        if self.curves_by_pair:
            return {}
        file_names = [name for name in self.run_metadata.files if name.endswith(".png")]
        images = {}
        for file_name in file_names[:MAX_EMBEDDED_IMAGES]:
            path = filesystem.join_path(self.directory, posixpath.basename(file_name))
            images[file_name] = base64.b64encode(filesystem.read_bytes(path)).decode()
        return images

    @cached_property
    def heat_maps(self) -> dict[str, HeatMap]:
        """The heat maps of TFs by cells, by title."""
        if isinstance(self.result, PredictionMetrics):
            return _build_prediction_heat_maps(self.result)
        if isinstance(self.result, BindingEvaluation):
            return _build_evaluation_heat_maps(self.result)
        return {}


def render_html_report(directories: Sequence[str]) -> bytes:
    """Render a UTF-8 page that has one article for each of the output `directories`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        extensions=["jinja2.ext.do"],
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(zip=zip, WARNING_PREFIX=WARNING_PREFIX)
    environment.filters.update(
        divide_by_max=_divide_by_max, format_value=_format_value, format_yaml=_format_yaml
    )
    reports = [ReportData(directory) for directory in directories]
    page = environment.get_template("page.html").render(reports=reports)
    return page.encode(errors="backslashreplace")


def _build_prediction_heat_maps(metrics: PredictionMetrics) -> dict[str, HeatMap]:
    site_counts: HeatMap = {(track.tf, track.cell): track.sites for track in metrics.tracks}
    heat_maps = {"Sites called": site_counts}
    for score in metrics.scores:
        heat_map = heat_maps.setdefault(f"Average precision: {score.region}", {})
        heat_map[score.tf, score.cell] = score.average_precision
    return heat_maps


def _build_evaluation_heat_maps(evaluation: BindingEvaluation) -> dict[str, HeatMap]:
    heat_maps: dict[str, HeatMap] = {}
    for pair in evaluation.pairs:
        for entry in pair.methods:
            heat_map = heat_maps.setdefault(f"Average precision: {entry.method}", {})
            heat_map[pair.tf, pair.cell] = entry.figures.average_precision
    return heat_maps


def _divide_by_max(values: Sequence[float]) -> list[float]:
    divisor = max(values, default=0) or 1
    return [value / divisor for value in values]


def _format_value(value: Any) -> Any:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}"
    if isinstance(value, float):
        return f"{value:.3g}"
    return value


def _format_yaml(value: Any) -> str:
    return yaml.safe_dump(value, allow_unicode=True, sort_keys=False)
