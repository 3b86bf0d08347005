"""The schemas of the documents of `evaluate`, `stability`, `motifs`, `variants` and `differential`.

Field names are stored keys.
"""

from typing import ClassVar

from pydantic import Field

from tfscale.config.job_config import LabelConfig, StrictModel
from tfscale.store.embedded_schemas import (
    StoredBindingMetrics,
    StoredBinGrid,
    StoredPairedTestResult,
    StoredSignalMetrics,
    StoredSubsetCorrelations,
    StoredWindowCounts,
)
from tfscale.store.result_schemas import METRICS_FILE_NAME, ResultDocument

STABILITY_FILE_NAME = "stability.json"

CHANCE_BASELINE = "chance"
ACCESSIBILITY_BASELINE = "accessibility"
REGRESSION_BASELINE = "logistic regression"
MEAN_BINDING_BASELINE = "mean binding"
BASELINE_NAMES = (
    CHANCE_BASELINE,
    ACCESSIBILITY_BASELINE,
    REGRESSION_BASELINE,
    MEAN_BINDING_BASELINE,
)


class BindingMethodScore(StrictModel):
    """One method's binding metrics for one TF and cell.

    Attributes:
        method: The name of the method or baseline.
        source: The path of the method's model or predictions, or None for a baseline.
        cell_held_out: Whether the cell was excluded from training and validation, if known.
        region_held_out: The same for the region.
        figures: The metrics.
        against: The paired test against each other method, by name.
    """

    method: str
    source: str | None
    cell_held_out: bool | None
    region_held_out: bool | None
    figures: StoredBindingMetrics
    against: dict[str, StoredPairedTestResult]


class BindingPairScores(StrictModel):
    """The binding metrics of all methods for one TF and cell.

    Attributes:
        tf: The evaluated TF.
        cell: The evaluated cell.
        image: The file name of the plot of the curves.
        scored: The number of scored bases or bins.
        bound: The number of those that are bound.
        methods: One entry for each method and baseline.
    """

    tf: str
    cell: str
    image: str
    scored: int
    bound: int
    methods: list[BindingMethodScore]


class BindingEvaluation(ResultDocument):
    """The metrics.json of an evaluation of binding.

    Attributes:
        region: The name of the evaluated split or region.
        bins: The size and step of the scored bins.
        pool: How per-base scores were pooled into bins: "max" or "mean".
        labels: The label settings.
        pairs: One entry for each TF and cell.
    """

    file_name = METRICS_FILE_NAME

    region: str
    bins: StoredBinGrid
    pool: str
    labels: LabelConfig
    pairs: list[BindingPairScores]


class SignalMethodScore(StrictModel):
    """One method's signal metrics for one TF and cell.

    Attributes:
        method: The name of the method.
        source: The path of the method's model or predictions.
        cell_held_out: Whether the cell was excluded from training and validation, if known.
        region_held_out: The same for the region.
        figures: The metrics.
    """

    method: str
    source: str
    cell_held_out: bool | None
    region_held_out: bool | None
    figures: StoredSignalMetrics


class SignalPairScores(StrictModel):
    """The signal metrics of all methods for one TF and cell.

    Attributes:
        tf: The evaluated TF.
        cell: The evaluated cell.
        windows: The numbers of scored and dropped windows.
        methods: One entry for each method.
    """

    tf: str
    cell: str
    windows: StoredWindowCounts
    methods: list[SignalMethodScore]


class SignalEvaluation(ResultDocument):
    """The metrics.json of an evaluation of signal.

    Attributes:
        genome: The file name of the genome.
        region: The name of the evaluated split or region.
        random_split: The seed of the GNet paper's random split, if the scored windows are the
            20% that it reserves for testing.
        signal_pairs: One entry for each TF and cell.
    """

    file_name = METRICS_FILE_NAME

    genome: str
    region: str
    random_split: int | None
    signal_pairs: list[SignalPairScores]


class StabilitySummary(ResultDocument):
    """The contents of stability.json.

    Attributes:
        bases: The number of bases over which correlations were computed.
        without_each: For each cell, the Pearson correlation between the average accessibility of
            all cells and that of the other cells.
        subsets: One entry for each number of excluded cells.
    """

    file_name = STABILITY_FILE_NAME

    bases: int
    without_each: dict[str, float]
    subsets: list[StoredSubsetCorrelations]


class TfMotifSummary(StrictModel):
    """The motifs that were discovered for one TF.

    Attributes:
        tf: The TF.
        method: The discovery method.
        windows: The number of candidate windows.
        windows_used: The number of windows that were selected for discovery.
        motifs: The number of discovered motifs.
        best_match: The name of the best matching known motif, if there is one.
        best_q_value: The q-value of that match.
        given_motif: The known motif that the atlas was initialized from (since version 2).
        given_motif_correlation: The correlation between that motif and its trained filter (since
            version 2).
    """

    tf: str
    method: str
    windows: int
    windows_used: int
    motifs: int
    best_match: str | None
    best_q_value: float | None
    given_motif: str | None = None
    given_motif_correlation: float | None = None


class MotifSummary(ResultDocument):
    """The contents of motifs.json.

    Attributes:
        region: The name of the split or region that was searched.
        tfs: One entry for each TF.
    """

    file_name = "motifs.json"
    format_version: int = Field(default=2, le=2)

    region: str
    tfs: list[TfMotifSummary]


class TableSummary(ResultDocument):
    """The summary of a result table that is too long to show in a report.

    Attributes:
        count_label: The unit of `counts`, for display. It is not stored.
        table: The file name of the table.
        counts: The number of rows in each category.
        largest: The rows with the largest absolute differences, in descending order.
    """

    count_label: ClassVar[str] = "sites"

    table: str
    counts: dict[str, int]
    largest: list[dict[str, str | int | float | None]]


class VariantSummary(TableSummary):
    """The contents of variants.json.

    Attributes:
        vcf: The path of the scored list of variants.
        reach: The number of bases that were scored on each side of a variant.
        orientations: The number of alleles with each orientation.
    """

    file_name = "variants.json"
    count_label = "rows (allele, TF, cell)"

    vcf: str
    reach: int
    orientations: dict[str, int] = {}


class DifferentialSummary(TableSummary):
    """The contents of differential.json.

    Attributes:
        predictions: The directory of the compared predictions.
        cells: The two compared cells.
        fold: The minimum fold change of a differential site.
    """

    file_name = "differential.json"

    predictions: str
    cells: tuple[str, str]
    fold: float
