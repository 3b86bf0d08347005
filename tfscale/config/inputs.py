"""A job's configuration and samples, from a job file or from command-line arguments."""

from collections.abc import Sequence
from functools import cached_property

from tfscale import filesystem
from tfscale.config.accessibility_arguments import ACCESSIBILITY_OPTION, AccessibilityArguments
from tfscale.config.job_config import JobConfig, SplitConfig, StrictModel
from tfscale.config.job_file import JOB_FILE_HINT, build_job_config, read_job_config
from tfscale.config.sample_sheet import (
    Sample,
    SampleSheet,
    read_sample_sheet,
)
from tfscale.errors import FAIL_FAST, ErrorCollector, InputError

DEFAULT_JOB_FILE = "tfscale.yaml"
# The source that error messages name when there is no job file.
SET_OPTION = "--set"


class JobInputs(StrictModel):
    """A job's configuration and samples. All paths are absolute, so any node can use them.

    Attributes:
        source: The path of the job file, or "--set" if there is none.
        config: The job file's settings, with overrides applied.
        samples: The rows of the sample sheet, or of `--accessibility`.
        sample_sheet_summary: Which rows and columns of the sample sheet were used, if there is one.
    """

    source: str
    config: JobConfig
    samples: list[Sample]
    sample_sheet_summary: str = ""

    @classmethod
    def from_job_file(
        cls, path: str | None, overrides: Sequence[str] = (), errors: ErrorCollector = FAIL_FAST
    ) -> JobInputs:
        """Read the job file at `path` (by default tfscale.yaml) and its sample sheet."""
        return cls.from_arguments(
            job_file=path,
            genome=None,
            overrides=overrides,
            accessibility=AccessibilityArguments(()),
            errors=errors,
        )

    @classmethod
    def from_arguments(
        cls,
        job_file: str | None,
        genome: str | None,
        overrides: Sequence[str],
        accessibility: AccessibilityArguments,
        errors: ErrorCollector = FAIL_FAST,
    ) -> JobInputs:
        """Build the inputs from a job file or from a genome, and configure their S3 buckets.

        Args:
            job_file: The job file's path. The default is tfscale.yaml, unless `genome` is given.
            genome: The path of a FASTA file, to run without a job file.
            overrides: Settings in the form `key=value`.
            accessibility: Any files that it lists replace the sample sheet.
            errors: Receives the errors after which validation can continue.
        """
        if job_file and genome:
            reason = f"a job file names its own genome, but the genome {genome} was also given"
            raise InputError(job_file, reason, "Give one or the other.")
        accessibility.require_files_for_options()

        if genome:
            source = SET_OPTION
            settings = {"genome": filesystem.to_absolute_path(genome)}
            config = build_job_config(settings, overrides, source)
        else:
            source = filesystem.to_absolute_path(job_file or DEFAULT_JOB_FILE)
            config = read_job_config(source, overrides, errors)
        _configure_buckets(config)

        summary = ""
        if genome or accessibility.cell_paths:
            # Only the split's regions apply: its cells and TFs refer to the unused sample sheet.
            split = SplitConfig.model_validate(config.split.regions_by_split)
            config = config.model_copy(update={"samples": None, "split": split})
            samples = accessibility.to_samples()
        elif config.samples:
            samples, summary = read_sample_sheet(config.samples, errors)
        else:
            raise InputError(source, "samples is missing", JOB_FILE_HINT)
        return cls(source=source, config=config, samples=samples, sample_sheet_summary=summary)

    def configure_buckets(self) -> None:
        """Apply the job's `buckets` settings to this process."""
        _configure_buckets(self.config)

    @cached_property
    def sample_sheet(self) -> SampleSheet:
        """The samples, indexed by sample type, cell and TF."""
        return SampleSheet(self.config.samples or ACCESSIBILITY_OPTION, self.samples)

    @property
    def data_paths(self) -> list[str]:
        """The distinct paths of all data files in the configuration and the samples."""
        return self._list_paths(self.samples)

    @property
    def track_paths(self) -> list[str]:
        """`data_paths` without the TFs' peaks and signals, which do not affect a prediction."""
        return self._list_paths([sample for sample in self.samples if not sample.tf])

    def _list_paths(self, samples: Sequence[Sample]) -> list[str]:
        paths = [
            self.config.genome,
            self.config.blacklist,
            self.config.chromosomes.aliases,
            self.config.accessibility.reference,
            self.config.accessibility.average,
            self.config.motifs.database,
        ]
        for sample in samples:
            paths += [sample.path, sample.barcodes]
        return list(dict.fromkeys(path for path in paths if path))


def _configure_buckets(config: JobConfig) -> None:
    settings_by_bucket = {name: bucket.model_dump() for name, bucket in config.buckets.items()}
    filesystem.configure_buckets(settings_by_bucket)
