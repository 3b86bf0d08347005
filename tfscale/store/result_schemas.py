"""The base class of result documents, and the schemas of run.json and a prediction's metrics.json.

Field names are stored keys. docs/outputs.md describes the formats.
"""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pydantic
from pydantic import Field

from tfscale import __version__, filesystem
from tfscale.config.job_config import LabelConfig, SplitConfig, StrictModel
from tfscale.errors import InputError
from tfscale.store.embedded_schemas import StoredSample
from tfscale.store.model_card import ModelMember
from tfscale.store.transaction import recover_directory

DOCUMENT_FORMAT_VERSION = 1
METRICS_FILE_NAME = "metrics.json"
CURVES_FILE_NAME = "curves.json"
REGIONS_FILE_NAME = "predicted_regions.bed"
RUN_FILE_NAME = "run.json"
REPORT_FILE_NAME = "report.html"
REPORT_FILE_NAMES = (RUN_FILE_NAME, REPORT_FILE_NAME)


class ResultDocument(StrictModel):
    """A versioned JSON file in a result directory.

    Attributes:
        file_name: The name of the file, which each subclass sets.
        format_version: The version of the schema. A file with a higher version is rejected.
        tfscale_version: The version of tfscale that wrote the file.
    """

    file_name: ClassVar[str]
    format_version: int = Field(default=DOCUMENT_FORMAT_VERSION, le=DOCUMENT_FORMAT_VERSION)
    tfscale_version: str = __version__

    def write(self, directory: str) -> None:
        """Write the document to `file_name` in `directory`."""
        filesystem.write_json(filesystem.join_path(directory, self.file_name), self.model_dump())

    @classmethod
    def read(cls, directory: str) -> Self:
        """Read the document from `directory`, after recovering any interrupted commit."""
        recover_directory(directory)
        return read_validated_json(filesystem.join_path(directory, cls.file_name), cls)


def read_validated_json[Document](path: str, schema: type[Document]) -> Document:
    """Parse the JSON file at `path` as the type `schema`.

    Raises:
        InputError: The file does not match `schema`, or has a newer format version.
    """
    try:
        return pydantic.TypeAdapter(schema).validate_json(filesystem.read_bytes(path))
    except pydantic.ValidationError as error:
        all_details = error.errors()
    for details in all_details:
        if details["loc"] == ("format_version",):
            reason = f"format_version is {details['input']!r}, which this tfscale cannot read"
            raise InputError(path, reason, "Upgrade tfscale.")
    description = all_details[0]["msg"]
    if all_details[0]["loc"]:
        key = ".".join(map(str, all_details[0]["loc"]))
        description = f"{key}: {description}"
    reason = f"the file is corrupt, or was written by another command ({description})"
    raise InputError(path, reason, "Recreate the result with --overwrite.")


class PeakThreshold(StrictModel):
    """The threshold at which a track's sites were called.

    Attributes:
        threshold: The minimum score of a site, or None if no threshold met the criterion.
        chosen_for: A description of the selection criterion.
        validation_precision: The precision of sites on the validation data, if it is known.
        validation_recall: The recall of sites on the validation data, if it is known.
    """

    threshold: float | None
    chosen_for: str
    validation_precision: float | None = None
    validation_recall: float | None = None


class TrackEntry(StrictModel):
    """The files and provenance of one predicted track.

    Attributes:
        tf: The predicted TF.
        cell: The predicted cell.
        file: The name of the bigWig file, or None if none was requested.
        sites_file: The name of the narrowPeak file.
        sites: The number of called sites.
        calling: The threshold at which the sites were called.
        model: The model's path, which is a key of `PredictionMetrics.models`.
        calibrated: Whether the scores are calibrated probabilities.
        cell_held_out: Whether the TF's peaks in this cell were excluded from training and
            validation, or None if that is unknown.
    """

    tf: str
    cell: str
    file: str | None
    sites_file: str
    sites: int
    calling: PeakThreshold
    model: str
    calibrated: bool
    cell_held_out: bool | None = None


class ModelEntry(StrictModel):
    """The properties that all tracks of one model share.

    Attributes:
        absent: For each cell, the contigs that have no prediction.
        bin_size: The value at a base applies to the bin of this size that is centered on it.
        split: The model's split, if the model was trained on this genome.
        labels: The label settings that the model was trained with.
        of_signal: Whether the values are log10(1 + signal) instead of probabilities.
    """

    absent: dict[str, list[str]]
    bin_size: int
    split: SplitConfig | None
    labels: LabelConfig | None
    of_signal: bool


class TrackScore(StrictModel):
    """The per-base metrics of one track in one split.

    Attributes:
        tf: The predicted TF.
        cell: The predicted cell.
        region: "train", "validation", "test" or "all".
        cell_held_out: Whether the cell was excluded from training and validation, or None if the
            model does not record its training data.
        region_held_out: The same for the region.
        bases: The number of scored bases.
        bound_bases: The number of scored bases that are bound.
        summed_probability: The sum of the predictions over the scored bases.
        auroc: The area under the ROC curve.
        average_precision: The average precision.
        paper_auroc: The area under the ROC curve at the Leopard paper's 1,001 cutoffs.
        paper_auprc: The area under the precision-recall curve at those cutoffs.
        undefined_because: The reason that the four areas are None, if they are.
    """

    tf: str
    cell: str
    region: str
    cell_held_out: bool | None
    region_held_out: bool | None
    bases: int
    bound_bases: int
    summed_probability: float
    auroc: float | None
    average_precision: float | None
    paper_auroc: float | None
    paper_auprc: float | None
    undefined_because: str | None


class PredictionMetrics(ResultDocument):
    """The metrics.json of a prediction.

    Attributes:
        exact: Whether the networks ran in float32 and the values were left unrounded.
        devices: A description of each device that was used.
        regions: The predicted regions, or None for the whole genome. With `regions_file`, these
            are the contigs that have a predicted region.
        regions_file: The name of the BED file of the predicted regions, after `--regions`.
        models: The models, by path.
        tracks: One entry for each TF and cell.
        scores: One entry for each binding track that has peaks, in each predicted split.
    """

    file_name = METRICS_FILE_NAME

    exact: bool
    devices: list[str]
    regions: list[str] | None = None
    regions_file: str | None = None
    models: dict[str, ModelEntry]
    tracks: list[TrackEntry]
    scores: list[TrackScore]


@dataclass(frozen=True)
class PredictionResults:
    """A finished prediction.

    Attributes:
        folder: The result directory.
        metrics: The contents of its metrics.json.
    """

    folder: str
    metrics: PredictionMetrics

    @classmethod
    def load(cls, directory: str) -> PredictionResults:
        """Read the prediction in `directory`."""
        return cls(directory, PredictionMetrics.read(directory))


class ReliabilityCurve(StrictModel):
    """The reliability diagram of one track.

    Attributes:
        tf: The predicted TF.
        cell: The predicted cell.
        points: For each score bin, the mean probability and the fraction of bases that are bound.
    """

    tf: str
    cell: str
    points: list[tuple[float, float]]


class ExampleLocus(StrictModel):
    """A locus that the report plots.

    Attributes:
        tf: The predicted TF.
        region: The locus, in 1-based inclusive coordinates.
        cells: For each cell and track name, evenly spaced values across the region.
    """

    tf: str
    region: str
    cells: dict[str, dict[str, list[float]]]


class ReportExamples(StrictModel):
    """The data of the plots that a report cannot recompute from the other result files.

    Attributes:
        calibration: The reliability diagrams.
        loci: The example loci.
    """

    calibration: list[ReliabilityCurve] = []
    loci: list[ExampleLocus] = []


class RunMetadata(ResultDocument):
    """The contents of run.json: a result's provenance, and the other data that its report needs.

    Attributes:
        kind: The result type, such as "predictions" or "model".
        finished: The completion time, in UTC.
        command: The command line, or None for a call of the Python API.
        job: The job file keys that differ from their defaults.
        samples: The rows of the sample sheet.
        findings: The diagnostic messages from checking the inputs.
        inputs: Pairs of an input's path, and a summary of how it was read.
        models: The members of each model, by path.
        examples: The data of the report's example plots.
        files: The names of the result's files, except for run.json and the report.
    """

    file_name = RUN_FILE_NAME
    # `models` contains members of version 2 model cards.
    format_version: int = Field(default=2, le=2)

    kind: str
    finished: str
    command: str | None
    job: dict[str, Any] = {}
    samples: list[StoredSample] = []
    findings: list[str] = []
    inputs: list[tuple[str, str]] = []
    models: dict[str, list[ModelMember]] = {}
    examples: ReportExamples = ReportExamples()
    files: list[str] = []
