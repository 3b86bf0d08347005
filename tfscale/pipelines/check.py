"""`tfscale check`: reads every input of a job, collects every error, and describes the training."""

from collections.abc import Sequence

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.config.sample_sheet import ACCESSIBILITY, PEAK_SAMPLE_TYPES, PEAKS, Sample, SampleSheet
from tfscale.dataset import genome
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.dataset.labels import LabelStore
from tfscale.dataset.read_preparation import log_streamed_inputs, store_streamed_inputs
from tfscale.distributed.executor import Executor
from tfscale.errors import ErrorCollector, format_list
from tfscale.pipelines.base import RunContext
from tfscale.pipelines.train.plan import build_network_spec, build_training_plan
from tfscale.pipelines.train.read_filters import select_training_read_filters
from tfscale.progress import Progress


def check_job(
    inputs: JobInputs, context: RunContext, tfs: Sequence[str], errors: ErrorCollector
) -> list[str]:
    """Validate every input, and return the lines that describe the dataset and its training plan.

    Args:
        inputs: The job file and the sample sheet.
        context: Its workdir caches the parsed peaks and the counted reads for later jobs, and its
            progress receives warnings and a summary of each input.
        tfs: The TFs to plan; if empty, all that can be trained.
        errors: Receives each error after which the check can continue.

    Raises:
        InputError: An error, such as an invalid genome, prevents the remaining checks.
    """
    workdir = context.workdir
    progress = context.progress
    # Missing files are reported first, because this needs no valid genome.
    for path in inputs.data_paths:
        with errors.collect():
            filesystem.get_fingerprint(path)

    def check_dataset() -> list[str]:
        dataset = load_dataset(inputs, workdir, errors)
        if _can_train(dataset):
            # The reads are then counted as training will count them, and only once.
            dataset = dataset.with_read_filters(select_training_read_filters(dataset))
        _check_files(dataset, context.executor, errors)
        return [
            *_describe_dataset(dataset),
            *_describe_motifs(dataset, errors),
            *_describe_training(dataset, tfs, progress, errors),
        ]

    return workdir.retry_on_corruption(check_dataset, progress.log_info)


def _can_train(dataset: Dataset) -> bool:
    return any(dataset.get_training_cells(tf) for tf in dataset.sample_sheet.tfs)


def _check_files(dataset: Dataset, executor: Executor, errors: ErrorCollector) -> None:
    progress = executor.progress
    dataset.log_tables(progress)
    genome.log_genome(dataset.genome_file, dataset.sequence_track, progress)
    with errors.collect():
        genome.validate_genome_bases(dataset.genome_file, dataset.assembly, dataset.sequence_track)
    with errors.collect():
        dataset.log_motif_database(progress)
    _check_tracks(dataset, executor, errors)
    _check_peaks(dataset, progress, errors)


def _check_tracks(dataset: Dataset, executor: Executor, errors: ErrorCollector) -> None:
    """Validate the header of each bigWig, and count each file of reads."""
    settings = dataset.config.accessibility
    samples = [
        Sample("", ACCESSIBILITY, "", path)
        for path in (settings.reference, settings.average)
        if path
    ]
    samples += [
        sample for sample in dataset.sample_sheet.samples if sample.kind not in PEAK_SAMPLE_TYPES
    ]
    # The files that share a barcode table are checked together, as each may have only some of its
    # barcodes and clusters.
    groups: dict[str, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.barcodes or sample.path, []).append(sample)
    for group in groups.values():
        with errors.collect():
            replicate_sets = SampleSheet(dataset.sample_sheet.path, group).list_replicate_sets()
            coverages = [dataset.get_coverage(*replicates) for replicates in replicate_sets]
            store_streamed_inputs(executor, coverages)
            for coverage in coverages:
                coverage.log_bigwigs(executor.progress)
                log_streamed_inputs(coverage, executor.progress)


def _check_peaks(dataset: Dataset, progress: Progress, errors: ErrorCollector) -> None:
    sample_sheet = dataset.sample_sheet
    label_store = LabelStore(dataset, progress)
    with errors.collect():
        label_store.prepare_blacklist()
    for sample in sample_sheet.samples:
        if sample.kind in PEAK_SAMPLE_TYPES:
            with errors.collect():
                label_store.prepare_peaks(sample.path, dataset.config.labels.width, sample.cell)
    for tf in sample_sheet.tfs:
        for cell in sample_sheet.get_cells_with_samples(PEAKS, tf):
            with errors.collect():
                label_store.prepare_labels(tf, cell)


def _describe_dataset(dataset: Dataset) -> list[str]:
    split = dataset.config.split
    cells = dataset.sample_sheet.get_cells_with_samples(ACCESSIBILITY)
    contig_count = len(dataset.assembly.names)
    contig_text = "1 contig" if contig_count == 1 else f"{contig_count:,} contigs"
    lines = [
        f"Genome: {dataset.assembly.base_count / 1e6:,.1f} Mb in {contig_text}",
        f"Cells with accessibility: {format_list(cells)}",
        f"Test cells: {format_list(split.test_cells)}",
    ]
    for tf, test_cells in split.test_cells_by_tf.items():
        lines.append(f"Test cells of {tf}: {format_list(test_cells)}")
    return lines


def _describe_motifs(dataset: Dataset, errors: ErrorCollector) -> list[str]:
    if not dataset.config.motifs.database:
        return []
    lines = []
    for tf in dataset.sample_sheet.tfs:
        with errors.collect():
            lines.append(f"Motif of {tf}: {dataset.describe_motif(tf)}")
    return lines


def _describe_training(
    dataset: Dataset, tfs: Sequence[str], progress: Progress, errors: ErrorCollector
) -> list[str]:
    sample_sheet = dataset.sample_sheet
    needs_accessibility = build_network_spec(dataset).accessibility
    if needs_accessibility and not sample_sheet.get_cells_with_samples(ACCESSIBILITY):
        return ["Binding needs accessibility; --arch gnet learns signal from sequence alone."]
    if not tfs and not _can_train(dataset):
        return ["No training cell has peaks, so this job can only predict."]
    plan = build_training_plan(dataset, progress, tfs, errors=errors)
    return plan.format_summary_lines()
