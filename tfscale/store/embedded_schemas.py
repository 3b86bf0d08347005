"""The stored form of each internal class that a JSON document embeds.

A schema's field names are stored keys, so they never change. Its defaults are the values that
files without those keys load with, so they do not follow the defaults of the internal class. The
internal class documents what each field means.
"""

from dataclasses import dataclass, field
from typing import Annotated

from tfscale.config.sample_sheet import Sample
from tfscale.genome.bins import BinGrid
from tfscale.genome.normalization import TrackProfile
from tfscale.genome.signal_windows import WindowCounts
from tfscale.metrics.binding import BindingMetrics, SummitResolution
from tfscale.metrics.curves import ConfusionCounts, PartialArea
from tfscale.metrics.histogram import RankingMetrics
from tfscale.metrics.signal import SignalMetrics
from tfscale.metrics.site_curve import SiteCurvePoint
from tfscale.metrics.stability import SubsetCorrelations
from tfscale.metrics.uncertainty import PairedTestResult
from tfscale.models.calibration import Calibration
from tfscale.models.registry import AttentionType, FeatureSet, NetworkSpec
from tfscale.store.stored_as import StoredAs
from tfscale.training.settings import TrainingSettings
from tfscale.training.state import TfTrainingResult, ValidationRecord


@dataclass
class SampleSchema:
    """A row of the sample sheet, in run.json."""

    cell: str
    kind: str
    tf: str
    path: str
    assay: str = ""
    fragment_length: int | None = None
    barcodes: str = ""
    cluster: str = ""
    format: str = ""
    barcode_sample: str = ""


StoredSample = Annotated[Sample, StoredAs(SampleSchema)]


@dataclass
class NetworkSchema:
    """A network's architecture and options, in a model card."""

    architecture: str = "leopard"
    log_accessibility: bool = True
    difference_channel: bool = True
    accessibility: bool = True
    tag_counts: bool = False
    attention: AttentionType = "none"
    gates: bool = False
    features: FeatureSet = "one_hot"
    outputs: int = 1
    centred_features: bool = False
    both_strands: bool = False


StoredNetworkSpec = Annotated[NetworkSpec, StoredAs(NetworkSchema)]


@dataclass
class TrainingSettingsSchema:
    """The settings that a network was trained with, in a model card."""

    recipe: str = "default"
    window: int = 1024
    shift: int | None = None
    batch_size: int = 32
    learning_rate: float = 3e-3
    weight_decay: float = 0.5
    beta1: float = 0.9
    beta2: float = 0.999
    peak_share: float = 0.15
    open_share: float = 0.45
    depth_jitter: float = 0.25
    accessibility_noise: float = 0.3
    swapped_share: float = 0.25
    windows_per_site: int = 2
    max_steps: int | None = None
    max_minutes: float | None = None
    validations: int = 20
    patience: int = 8
    checkpoint_minutes: float = 5.0
    seed: int = 0
    members: int = 1
    trials: int = 1
    crisscross: bool = False


StoredTrainingSettings = Annotated[TrainingSettings, StoredAs(TrainingSettingsSchema)]


@dataclass
class ValidationRecordSchema:
    """One validation of a training run, in a model card or a checkpoint."""

    step: int
    seconds: float
    training_loss: float
    validation_loss: float
    average_precision: float
    pcc: float | None = None


StoredValidationRecord = Annotated[ValidationRecord, StoredAs(ValidationRecordSchema)]


@dataclass
class CalibrationSchema:
    """A TF's Platt scaling, in a model card or a checkpoint."""

    slope: float = 1.0
    intercept: float = 0.0


StoredCalibration = Annotated[Calibration, StoredAs(CalibrationSchema)]


@dataclass
class SiteCurvePointSchema:
    """The precision and recall of sites at one threshold, in a model card or a checkpoint."""

    threshold: float
    precision: float
    recall: float


StoredSiteCurvePoint = Annotated[SiteCurvePoint, StoredAs(SiteCurvePointSchema)]


@dataclass
class TrackProfileSchema:
    """The summary statistics of a training track, in a model card."""

    covered: float
    mean: float


StoredTrackProfile = Annotated[TrackProfile, StoredAs(TrackProfileSchema)]


@dataclass
class RankingMetricsSchema:
    """The validation metrics of one output or baseline, in a checkpoint."""

    average_precision: float
    auroc: float
    prevalence: float


StoredRankingMetrics = Annotated[RankingMetrics, StoredAs(RankingMetricsSchema)]


@dataclass
class TfTrainingResultSchema:
    """One TF's result from a finished training run, in a checkpoint."""

    metrics: StoredRankingMetrics
    peak_count: int
    calibration: StoredCalibration | None
    site_curve: list[StoredSiteCurvePoint]
    accessibility: StoredRankingMetrics | None = None
    regression: StoredRankingMetrics | None = None
    is_regression: bool = False


StoredTfTrainingResult = Annotated[TfTrainingResult, StoredAs(TfTrainingResultSchema)]


@dataclass
class BinGridSchema:
    """The bins that were scored, in an evaluation of binding."""

    size: int = 1
    step: int = 1


StoredBinGrid = Annotated[BinGrid, StoredAs(BinGridSchema)]


@dataclass
class ConfusionCountsSchema:
    """The calls at one cutoff, in an evaluation of binding."""

    cutoff: float | None
    true_positives: int
    false_positives: int
    false_negatives: int
    precision: float | None
    recall: float
    false_positive_rate: float


StoredConfusionCounts = Annotated[ConfusionCounts, StoredAs(ConfusionCountsSchema)]


@dataclass
class PartialAreaSchema:
    """The area under the start of a PR or ROC curve, in an evaluation of binding."""

    up_to: float
    area: float
    calls: StoredConfusionCounts


StoredPartialArea = Annotated[PartialArea, StoredAs(PartialAreaSchema)]


@dataclass
class SummitResolutionSchema:
    """The distances from summits to the top scores, in an evaluation of binding."""

    peaks: int
    share_called: float
    within: list[float]


StoredSummitResolution = Annotated[SummitResolution, StoredAs(SummitResolutionSchema)]


@dataclass
class BindingMetricsSchema:
    """One method's metrics, in an evaluation of binding."""

    auroc: float | None = None
    average_precision: float | None = None
    intervals: dict[str, tuple[float, float]] | None = None
    paper_auroc: float | None = None
    paper_auprc: float | None = None
    dream_auprc: float | None = None
    recall_at_fdr: dict[str, float] | None = None
    partial_pr: list[StoredPartialArea] | None = None
    partial_roc: list[StoredPartialArea] | None = None
    resolution: StoredSummitResolution | None = None
    undefined: dict[str, str] = field(default_factory=dict)


StoredBindingMetrics = Annotated[BindingMetrics, StoredAs(BindingMetricsSchema)]


@dataclass
class PairedTestSchema:
    """A comparison of two methods, in an evaluation of binding."""

    segments: int
    wins: int
    losses: int
    median_difference: float | None
    p_value: float | None
    undefined_because: str | None


StoredPairedTestResult = Annotated[PairedTestResult, StoredAs(PairedTestSchema)]


@dataclass
class SignalMetricsSchema:
    """One method's metrics, in an evaluation of signal."""

    mse: float | None = None
    pcc: float | None = None
    auc: float | None = None
    auprc: float | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    flat_windows: int = 0
    undefined: dict[str, str] = field(default_factory=dict)


StoredSignalMetrics = Annotated[SignalMetrics, StoredAs(SignalMetricsSchema)]


@dataclass
class WindowCountsSchema:
    """The numbers of scored and dropped windows, in an evaluation of signal."""

    positives: int
    negatives: int
    dropped: dict[str, int]


StoredWindowCounts = Annotated[WindowCounts, StoredAs(WindowCountsSchema)]


@dataclass
class SubsetCorrelationsSchema:
    """The correlations for one number of excluded cells, in stability.json."""

    left_out: int
    subsets: int
    lowest: float
    median: float
    highest: float
    lowest_without: list[str]
    lowest_between_subsets: float


StoredSubsetCorrelations = Annotated[SubsetCorrelations, StoredAs(SubsetCorrelationsSchema)]
