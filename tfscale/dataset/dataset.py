"""A job's inputs, resolved and validated: its configuration, sample sheet, genome and tracks."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.config.job_config import JobConfig, ReadFilterConfig
from tfscale.config.sample_sheet import ACCESSIBILITY, PEAKS, SIGNAL, TAGS, Sample, SampleSheet
from tfscale.config.split import validate_split
from tfscale.dataset.coverage import Coverage, Replicate
from tfscale.dataset.genome import open_genome
from tfscale.errors import FAIL_FAST, ErrorCollector, InputError, build_suggestion_hint
from tfscale.formats.contig_aliases import read_contig_aliases
from tfscale.formats.motifs import MotifDatabase, read_motif_database
from tfscale.genome.assembly import Assembly
from tfscale.genome.motif import Motif
from tfscale.genome.motif_names import describe_matches, find_motif, find_motifs_by_name
from tfscale.models.registry import NetworkSpec
from tfscale.progress import Progress
from tfscale.store.tracks import StoredTrack
from tfscale.store.transaction import recover_directory
from tfscale.store.workdir import Workdir


@dataclass(frozen=True, eq=False)
class Dataset:
    """A job's inputs. Its methods validate the files that they return, and write nothing.

    `preprocess.prepare_inputs` writes the tracks, and `labels.LabelStore` writes the labels.

    Attributes:
        config_path: The job file, or the option that stands for it in error messages.
        config: The job file's contents.
        sample_sheet: The cells, with their accessibility, peaks and signal.
        sample_sheet_summary: Which rows and columns of the sample sheet were used.
        input_paths: Every file that the job file and the sample sheet name, and those two files.
        genome_file: The FASTA file.
        assembly: The genome's contigs, which define global coordinates.
        sequence_track: Where the genome's bases are stored once they are prepared.
        workdir: Determines the paths of prepared tracks.
        read_filters: How alignments are counted.
    """

    config_path: str
    config: JobConfig
    sample_sheet: SampleSheet
    sample_sheet_summary: str
    input_paths: tuple[str, ...]
    genome_file: filesystem.InputFile
    assembly: Assembly
    sequence_track: StoredTrack
    workdir: Workdir
    read_filters: ReadFilterConfig
    _coverage_cache: dict[tuple[tuple[Sample, ...], ReadFilterConfig], Coverage] = field(
        default_factory=dict, repr=False
    )

    def with_read_filters(self, read_filters: ReadFilterConfig) -> Dataset:
        """Return this dataset with its alignments counted by other filters, such as a model's."""
        return replace(self, read_filters=read_filters)

    def log_tables(self, progress: Progress) -> None:
        """Report how the sample sheet and the table of chromosome aliases were read."""
        if self.config.samples:
            progress.log_input(self.config.samples, self.sample_sheet_summary)
        if self.config.chromosomes.aliases:
            groups = self.assembly.alias_groups
            matched_count = sum(bool(self.assembly.resolve_contig_name(row[0])) for row in groups)
            summary = (
                f"chromosome aliases; {matched_count:,} of {len(groups):,} rows name a contig of "
                "the genome"
            )
            progress.log_input(self.config.chromosomes.aliases, summary)

    def get_coverage(self, *samples: Sample) -> Coverage:
        """Return the summed coverage of `samples`, which are replicates."""
        cache_key = (samples, self.read_filters)
        if cache_key not in self._coverage_cache:
            replicates = [
                Replicate.from_sample(sample, self.read_filters, self.assembly, self.workdir)
                for sample in samples
            ]
            coverage = Coverage.from_replicates(replicates, self.assembly, self.workdir)
            self._coverage_cache[cache_key] = coverage
        return self._coverage_cache[cache_key]

    def get_coverage_from_path(self, path: str) -> Coverage:
        """Return the coverage of a track that the job file names, and not the sample sheet."""
        return self.get_coverage(Sample("", ACCESSIBILITY, "", path))

    def get_accessibility(self, cell: str) -> Coverage:
        """Return the accessibility of `cell`, or raise InputError if it has none."""
        return self.get_coverage(*self.sample_sheet.require_replicates(ACCESSIBILITY, cell))

    def get_input_coverages(self, cell: str, *networks: NetworkSpec) -> dict[str, Coverage]:
        """Return the tracks of `cell` that any of `networks` reads, by the name of the input."""
        coverages = {}
        if any(network.accessibility for network in networks):
            coverages[ACCESSIBILITY] = self.get_accessibility(cell)
        if any(network.tag_counts for network in networks):
            coverages[TAGS] = self.get_coverage(*self.sample_sheet.require_replicates(TAGS, cell))
        return coverages

    def get_chip_coverage(self, tf: str, cell: str) -> Coverage:
        """Return the ChIP signal of `tf` in `cell`, or raise InputError if it has none."""
        samples = self.sample_sheet.get_replicates(SIGNAL, cell, tf)
        if not samples:
            reason = f"{tf} in {cell} has peaks but no signal track"
            hint = f"Add a row of kind signal with the tf {tf}, or choose other TFs with --tf."
            raise InputError(self.sample_sheet.path, reason, hint)
        return self.get_coverage(*samples)

    def get_training_cells(self, tf: str) -> list[str]:
        """Return the cells that have peaks of `tf` and are not held out."""
        cells = self.sample_sheet.get_cells_with_samples(PEAKS, tf)
        return [cell for cell in cells if not self.config.split.is_cell_held_out(tf, cell)]

    def get_reference_coverages(self, excluded_cells: Collection[str] = ()) -> list[Coverage]:
        """Return the tracks whose mean distribution a new model normalizes accessibility to.

        They are `accessibility.reference`, or else the training cells without `excluded_cells`,
        or else all cells. The list is empty if accessibility is not normalized.
        """
        settings = self.config.accessibility
        if settings.reference:
            return [self.get_coverage_from_path(settings.reference)]
        if settings.normalise != "quantile":
            return []
        training_cells: set[str] = set()
        for tf in self.sample_sheet.tfs:
            training_cells.update(self.get_training_cells(tf))
        training_cells.difference_update(excluded_cells)
        all_cells = self.sample_sheet.get_cells_with_samples(ACCESSIBILITY)
        reference_cells = [cell for cell in all_cells if cell in training_cells] or all_cells
        return [self.get_accessibility(cell) for cell in reference_cells]

    @cached_property
    def _parsed_motif_database(self) -> MotifDatabase | None:
        path = self.config.motifs.database
        return read_motif_database(path) if path else None

    @property
    def motif_database(self) -> list[Motif]:
        """The motifs in `motifs.database`; empty if the job names no database."""
        return self._parsed_motif_database.motifs if self._parsed_motif_database else []

    def log_motif_database(self, progress: Progress) -> None:
        """Read `motifs.database`, if the job names one, and report how it was read."""
        path = self.config.motifs.database
        if path and self._parsed_motif_database:
            progress.log_input(path, self._parsed_motif_database.summary)

    def get_motif(self, tf: str) -> Motif | None:
        """Return the known motif of `tf`, or None if the database has none.

        Raises:
            InputError: `motifs.names` gives `tf` a motif that the database lacks.
        """
        configured_name = self.config.motifs.names.get(tf)
        motif = find_motif(self.motif_database, configured_name or tf, self.config_path)
        if configured_name and self.motif_database and not motif:
            reason = (
                f"motifs.names gives {tf} the motif {configured_name!r}, which the database lacks"
            )
            motif_names = [known_motif.name for known_motif in self.motif_database]
            hint = build_suggestion_hint(configured_name, motif_names)
            raise InputError(self.config_path, reason, hint)
        return motif

    def describe_motif(self, tf: str) -> str:
        """Name the known motif of `tf` and any others that match it, for `tfscale check`."""
        if self.get_motif(tf):
            name = self.config.motifs.names.get(tf) or tf
            return describe_matches(find_motifs_by_name(self.motif_database, name))
        if len(self.motif_database) == 1:
            only_name = self.motif_database[0].name
            return f"none found; motifs.names can select the database's only motif, {only_name!r}"
        return "none found"

    def get_missing_motif_reason(self, tf: str) -> str:
        """Explain why `get_motif` returns None for `tf`."""
        if self.config.motifs.database:
            return f"the motif database has none named {tf} (see motifs.names)"
        return "no motif database was given (see --motifs, or motifs.database)"


def load_dataset(
    inputs: JobInputs, workdir: Workdir, errors: ErrorCollector = FAIL_FAST
) -> Dataset:
    """Open the genome of `inputs` and validate the split against it.

    Args:
        inputs: The job file and the sample sheet.
        workdir: Caches the genome's contig sizes, which are all that this function writes.
        errors: Receives errors in the split.
    """
    # An input may be another job's result, whose interrupted commit must be completed first.
    for directory in dict.fromkeys(map(filesystem.get_parent_directory, inputs.data_paths)):
        if not filesystem.is_remote(directory):
            recover_directory(directory)

    config = inputs.config
    genome_file = filesystem.InputFile.from_path(config.genome)
    assembly, sequence_track = open_genome(genome_file, workdir)
    aliases_path = config.chromosomes.aliases
    assembly = Assembly(
        assembly.sizes,
        alias_groups=read_contig_aliases(aliases_path) if aliases_path else (),
        skips_unknown_contigs=config.chromosomes.skip_unknown,
    )
    validate_split(config.split, assembly, inputs.sample_sheet, inputs.source, errors)
    input_paths = [inputs.source, *inputs.data_paths]
    if config.samples:
        input_paths.append(config.samples)
    return Dataset(
        config_path=inputs.source,
        config=config,
        sample_sheet=inputs.sample_sheet,
        sample_sheet_summary=inputs.sample_sheet_summary,
        input_paths=tuple(input_paths),
        genome_file=genome_file,
        assembly=assembly,
        sequence_track=sequence_track,
        workdir=workdir,
        read_filters=config.reads,
    )
