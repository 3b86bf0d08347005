"""The schema of the job file. Field names are its keys, which docs/job-file.md describes."""

import re
from typing import Annotated, Any, Literal

import pydantic
from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeInt, PositiveInt

from tfscale import filesystem
from tfscale.models.registry import AttentionType, FeatureSet
from tfscale.training.settings import TrainingSettings, apply_recipe_defaults

JOB_FORMAT_VERSION = 1
# The keys whose values are paths.
PATH_KEYS = (
    "genome",
    "samples",
    "blacklist",
    "chromosomes.aliases",
    "accessibility.reference",
    "accessibility.average",
    "motifs.database",
)


def _resolve_path(path: str, info: pydantic.ValidationInfo) -> str:
    """Make `path` absolute. The validation context is the directory of the job file."""
    return filesystem.to_absolute_path(path, info.context or ".")


def _wrap_single_name(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


ResolvedPath = Annotated[str, Field(min_length=1), AfterValidator(_resolve_path)]
NameList = Annotated[list[str], BeforeValidator(_wrap_single_name)]


class StrictModel(pydantic.BaseModel):
    """An immutable pydantic model that rejects unknown keys and non-finite numbers."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class AccessibilityConfig(StrictModel):
    """The `accessibility` section.

    Attributes:
        normalise: The normalization method.
        reference: A bigWig whose distribution every track is mapped to. The default is the mean
            distribution of the training cells.
        average: A bigWig of the average accessibility. The default is the mean of all cells.
    """

    normalise: Literal["quantile", "none"] = "quantile"
    reference: ResolvedPath | None = None
    average: ResolvedPath | None = None

    @pydantic.model_validator(mode="after")
    def _reject_unused_reference(self) -> AccessibilityConfig:
        if self.reference and self.normalise == "none":
            raise ValueError("reference cannot be combined with `normalise: none`")
        return self


class SplitConfig(StrictModel):
    """The `split` section. Regions are contig names, or 1-based inclusive ranges.

    Attributes:
        train: The regions for training.
        validation: The regions for early stopping, checkpoint selection and calibration.
        test: The regions that are only scored.
        validation_cells: The cells that are used for validation and never for training.
        test_cells: The cells whose peaks are only scored.
        test_cells_by_tf: Additional test cells of individual TFs.
        random: The seed of the GNet paper's random split of windows, instead of regions.
    """

    train: NameList = []
    validation: NameList = []
    test: NameList = []
    validation_cells: NameList = []
    test_cells: NameList = []
    test_cells_by_tf: dict[str, NameList] = {}
    random: NonNegativeInt | None = None

    @pydantic.model_validator(mode="after")
    def _reject_regions_in_random_split(self) -> SplitConfig:
        if self.random is not None and self.regions_by_split:
            raise ValueError(f"random is {self.random}, and a random split has no use for regions")
        return self

    def get_random_split(self, split_name: str) -> tuple[str, int] | None:
        """Return `split_name` and the seed, or None if the split is by regions."""
        if self.random is None:
            return None
        return split_name, self.random

    def get_test_cells(self, tf: str) -> list[str]:
        """Return the test cells of all TFs, followed by those of only `tf`."""
        return [*self.test_cells, *self.test_cells_by_tf.get(tf, ())]

    def is_cell_held_out(self, tf: str, cell: str) -> bool:
        """Return whether `cell` is a validation cell, or a test cell of `tf`."""
        return cell in self.validation_cells or cell in self.get_test_cells(tf)

    @property
    def regions_by_split(self) -> dict[str, list[str]]:
        """The nonempty region lists, by split name."""
        all_regions = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: regions for name, regions in all_regions.items() if regions}


class LabelConfig(StrictModel):
    """The `labels` section. By default, every base of a peak is bound.

    Attributes:
        width: The number of bases around each summit that are bound.
        motif_p_value: If set, only the bases that a motif match with at most this p-value covers
            are bound.
    """

    width: Annotated[int, Field(gt=0, le=1_000_000)] | None = None
    motif_p_value: Annotated[float, Field(gt=0, lt=1)] | None = None


class ReadFilterConfig(StrictModel):
    """The `reads` section, which applies to alignments, and to text files of reads or fragments.

    Attributes:
        min_mapq: The minimum mapping quality of a counted alignment.
        longest_fragment: The maximum length in bases of a counted read pair or fragment.
        keep_duplicates: Whether aligned pairs with the same ends all count, unless they are marked.
        count: Whether accessibility counts each base of a read or fragment, or its cut sites.
    """

    min_mapq: Annotated[int, Field(ge=0, le=255)] = 30
    longest_fragment: PositiveInt = 2000
    keep_duplicates: bool = False
    count: Literal["fragments", "cut_sites"] = "fragments"


class ChromosomeConfig(StrictModel):
    """The `chromosomes` section, which matches the files' chromosome names with the genome's.

    Attributes:
        aliases: A table with the names of one chromosome in each row, such as UCSC's chromAlias.
        skip_unknown: Whether a file may have most of its records on chromosomes that the genome
            lacks.
    """

    aliases: ResolvedPath | None = None
    skip_unknown: bool = False


class PeakCallingConfig(StrictModel):
    """The `calls` section.

    Attributes:
        precision: The minimum validation precision of called sites. By default, the threshold
            maximizes F1 instead.
    """

    precision: Annotated[float, Field(gt=0, le=1)] | None = None


class MotifConfig(StrictModel):
    """The `motifs` section.

    Attributes:
        database: A file of known motifs.
        names: For each TF whose motif has another name, the motif's name or identifier.
    """

    database: ResolvedPath | None = None
    names: dict[str, str] = {}


class NetworkOptions(StrictModel):
    """The `network` section. An option that is None takes the architecture's default.

    Attributes:
        architecture: The name of a built-in or registered architecture. It is looked up only
            when a network is built.
        accessibility: Whether the network reads accessibility, or only sequence.
        difference_channel: Whether it reads the difference from the average accessibility.
        tag_counts: Whether it reads the counts of 5' read ends.
        attention: GNet's attention layer.
        gates: Whether GNet has gates.
        features: GNet's encoding of the sequence.
    """

    architecture: str = "atlas"
    accessibility: bool | None = None
    difference_channel: bool | None = None
    tag_counts: bool | None = None
    attention: AttentionType | None = None
    gates: bool | None = None
    features: FeatureSet | None = None


class ComputeConfig(StrictModel):
    """The `compute` section.

    Attributes:
        device: The device type. "auto" selects GPUs if there are any.
        workers: The number of prediction actors, or of training workers for each network. The
            default is as many as fit.
        shard_bases: The number of bases in one resumable prediction task.
        tile_bases: The number of bases in one forward pass. The default depends on the device.
    """

    device: Literal["auto", "cpu", "gpu"] = "auto"
    workers: PositiveInt | None = None
    shard_bases: Annotated[int, Field(ge=1024, le=1 << 23)] = 1 << 21
    tile_bases: Annotated[int, Field(ge=32, le=1 << 23)] | None = None


def _validate_endpoint(url: str) -> str:
    # The URL is sent to every worker, so it must not contain credentials.
    if not re.fullmatch(r"https?://[^@\s]+", url):
        raise ValueError("invalid URL; write it as https://HOST, with no user name or password")
    return url


class BucketConfig(StrictModel):
    """The settings of one S3 bucket in the `buckets` section.

    Attributes:
        endpoint: The URL of an S3-compatible server.
        profile: The name of the AWS credentials profile.
        anonymous: Whether requests are sent without credentials.
    """

    endpoint: Annotated[str, AfterValidator(_validate_endpoint)] | None = None
    profile: str | None = None
    anonymous: bool = False


def _fill_training_defaults(values: Any, info: pydantic.ValidationInfo) -> Any:
    """Complete the `training` section with the defaults of the architecture's recipe."""
    if not isinstance(values, dict):
        return values
    # `network` is absent from the validated data if that section is invalid.
    network = info.data.get("network", NetworkOptions())
    return apply_recipe_defaults(values, network.architecture)


class JobConfig(StrictModel):
    """A validated job file, in which every path is absolute.

    Attributes:
        version: The version of the job file format.
        genome: The FASTA or 2bit file.
        samples: The sample sheet.
        blacklist: A BED file of the bases to exclude from the loss and the metrics.
        chromosomes: How chromosome names are matched.
        accessibility: How accessibility is normalized.
        reads: Which aligned reads are counted.
        split: The regions and cells for training, validation and testing.
        labels: Which bases of a peak are bound.
        calls: How the threshold of called sites is selected.
        motifs: The known motifs.
        network: The architecture and its options.
        training: The training settings. Their defaults depend on `network`, which must therefore
            be declared first.
        compute: The devices and the sizes of tasks.
        buckets: The settings of each S3 bucket, by name.
    """

    version: Annotated[int, Field(ge=1, le=JOB_FORMAT_VERSION)] = JOB_FORMAT_VERSION
    genome: ResolvedPath
    samples: ResolvedPath | None = None
    blacklist: ResolvedPath | None = None
    chromosomes: ChromosomeConfig = ChromosomeConfig()
    accessibility: AccessibilityConfig = AccessibilityConfig()
    reads: ReadFilterConfig = ReadFilterConfig()
    split: SplitConfig = SplitConfig()
    labels: LabelConfig = LabelConfig()
    calls: PeakCallingConfig = PeakCallingConfig()
    motifs: MotifConfig = MotifConfig()
    network: NetworkOptions = NetworkOptions()
    training: Annotated[TrainingSettings, BeforeValidator(_fill_training_defaults)] = Field(
        default_factory=dict, validate_default=True
    )
    compute: ComputeConfig = ComputeConfig()
    buckets: dict[str, BucketConfig] = {}
