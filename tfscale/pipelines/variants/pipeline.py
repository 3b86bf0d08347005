"""`submit variants`: each allele's change to the binding of each TF in each cell.

`orientation` compares the variants with the genome, `alleles` stores them in batches, `worker`
scores one batch into a shard, and `table` joins the shards with their alleles.
"""

from dataclasses import dataclass
from functools import partial

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.formats.variant_lists import open_variant_list
from tfscale.genome.intervals import IntervalSet
from tfscale.pipelines.arguments import VariantArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext, Workload
from tfscale.pipelines.variants.alleles import (
    ALLELE_BATCH_SIZE,
    AlleleCounts,
    AlleleStore,
    build_nothing_scored_error,
)
from tfscale.pipelines.variants.orientation import (
    AMBIGUOUS_SUFFIX,
    PALINDROMIC_SUFFIX,
    STATUS_REF_MISMATCH,
    STATUS_SCORED,
    SWAPPED,
)
from tfscale.pipelines.variants.table import STATUS_NO_ACCESSIBILITY, VariantTable
from tfscale.pipelines.variants.worker import VariantWorker
from tfscale.progress import Progress
from tfscale.scoring.inference_spec import InferenceSpec
from tfscale.scoring.model_binding import ModelBinding, prepare_inference_specs
from tfscale.scoring.model_selection import bind_models, estimate_inference_seconds
from tfscale.scoring.sharded_map import ShardedMap, list_record_pairs, partition_intervals
from tfscale.store.analysis_schemas import VariantSummary
from tfscale.store.records import ShardSet
from tfscale.store.workdir import guard_cache

# An allele's cost in predicted bases: two windows, in float32 at half the default speed.
BASES_PER_ALLELE = 6000


@dataclass(frozen=True, kw_only=True)
class VariantPlan:
    """A validated variant scoring job.

    Attributes:
        dataset: The job's inputs.
        bindings: The models, each with the TF and cell pairs that it scores.
        variant_file: The user's variants.
        allele_store: The workdir's cache of the validated alleles, which may not exist yet.
        table_name: The result's TSV or Parquet file.
        result_spec: The result's files and cache inputs.
    """

    dataset: Dataset
    bindings: list[ModelBinding]
    variant_file: filesystem.InputFile
    allele_store: AlleleStore
    table_name: str
    result_spec: ResultSpec


@dataclass(frozen=True)
class VariantPipeline:
    """Scores each allele of a list of variants for the selected TFs and cells."""

    inputs: JobInputs
    arguments: VariantArguments

    def build_plan(self, context: RunContext) -> VariantPlan:
        """Bind the models, and validate the list's layout, header and first record."""
        dataset = load_dataset(self.inputs, context.workdir)
        bindings = bind_models(dataset, self.arguments.selection, context.progress)
        variant_file = filesystem.InputFile.from_path(self.arguments.vcf_path)
        format_name = self.arguments.variant_format
        with open_variant_list(variant_file.path, dataset.assembly, format_name) as variant_list:
            next(iter(variant_list))

        allele_directory = context.workdir.get_prepared_path(
            "alleles",
            variant_file.fingerprint,
            variant_list.layout.description,
            dataset.assembly.input_cache_key,
            dataset.sequence_track.directory,
        )
        table_name = "variants.parquet" if self.arguments.as_parquet else "variants.tsv"
        result_spec = ResultSpec(
            result_type="variants",
            cache_inputs={
                "alleles": allele_directory,
                "radius": self.arguments.radius,
                "models": [binding.fingerprint for binding in bindings],
                "table_name": table_name,
            },
            file_names=[table_name, VariantSummary.file_name],
            marker_name=VariantSummary.file_name,
            dataset=dataset,
            models=[binding.model for binding in bindings],
            input_files=[variant_file],
            workload=Workload.INFERENCE,
        )
        return VariantPlan(
            dataset=dataset,
            bindings=bindings,
            variant_file=variant_file,
            allele_store=AlleleStore(allele_directory),
            table_name=table_name,
            result_spec=result_spec,
        )

    def write_result(self, plan: VariantPlan, context: RunContext, writer: ResultWriter) -> None:
        """Prepare the inputs, score the alleles, and write the table and its summary."""
        inference_specs = prepare_inference_specs(
            plan.dataset, context.executor, plan.bindings, exact=True
        )
        allele_counts = self._prepare_alleles(plan)
        _log_allele_counts(plan.variant_file.path, allele_counts, context.progress)
        shards = self._score_alleles(plan, inference_specs, allele_counts.allele_count, writer)

        table = VariantTable(plan.allele_store, shards)
        with filesystem.open_atomic(writer.get_staging_path(plan.table_name)) as stream:
            table.write(stream, self.arguments.as_parquet)
        row_counts = table.count_rows_by_status()
        if not row_counts[STATUS_SCORED]:
            raise build_nothing_scored_error(plan.variant_file.path, row_counts)
        for cell, row_count in table.unscored_counts_by_cell.items():
            context.progress.log_warning(
                f"{row_count:,} rows of {cell} are not scored: {STATUS_NO_ACCESSIBILITY}"
            )
        summary = VariantSummary(
            table=plan.table_name,
            counts=row_counts,
            orientations=allele_counts.by_orientation,
            largest=table.get_report_rows(),
            vcf=plan.variant_file.path,
            reach=self.arguments.radius,
        )
        summary.write(writer.staging_directory)

    def load_result(
        self, plan: VariantPlan, context: RunContext, directory: str
    ) -> tuple[str, VariantSummary]:
        """Return `directory` and the summary that it holds."""
        return directory, VariantSummary.read(directory)

    def _prepare_alleles(self, plan: VariantPlan) -> AlleleCounts:
        """Store the list's alleles unless they are cached, and return their counts."""
        store = plan.allele_store
        if not store.exists():
            with guard_cache({store.directory: [plan.variant_file]}):
                store.write(
                    path=plan.variant_file.path,
                    format_name=self.arguments.variant_format,
                    assembly=plan.dataset.assembly,
                    sequence_track=plan.dataset.sequence_track,
                )
        return store.read_counts()

    def _score_alleles(
        self,
        plan: VariantPlan,
        inference_specs: list[InferenceSpec],
        allele_count: int,
        writer: ResultWriter,
    ) -> ShardSet:
        """Write one shard for each batch of `plan.allele_store`."""
        pairs = list_record_pairs(inference_specs)
        sharded_map = ShardedMap(
            title="Scoring",
            inference_specs=inference_specs,
            worker_factory=partial(VariantWorker, plan.allele_store, self.arguments.radius),
            record_keys=pairs,
            track_count=len(pairs),
            unit_name="alleles",
        )
        allele_indices = IntervalSet.from_ranges((0, allele_count))
        partitions = partition_intervals(allele_indices, ALLELE_BATCH_SIZE)
        base_count = allele_count * BASES_PER_ALLELE
        estimated_seconds = estimate_inference_seconds(plan.bindings, base_count)
        return writer.map_shards(sharded_map, partitions, estimated_seconds).shards


def _log_allele_counts(path: str, counts: AlleleCounts, progress: Progress) -> None:
    """Report how the list was read, and warn of unscored alleles and uncertain signs."""
    progress.log_input(path, counts.format_summary())
    total_count = counts.allele_count
    for status, count in counts.by_status.items():
        if status != STATUS_SCORED:
            progress.log_warning(f"{count:,} of {total_count:,} alleles are not scored: {status}")

    def count_orientations(text: str) -> int:
        return sum(count for name, count in counts.by_orientation.items() if text in name)

    swapped_count = count_orientations(SWAPPED)
    if swapped_count:
        progress.log_diagnostic(
            f"{swapped_count:,} of {total_count:,} alleles are swapped to make `ref` the genome's "
            "allele, so their `difference` has the opposite sign to the file's order of alleles"
        )
    palindromic_count = count_orientations(PALINDROMIC_SUFFIX)
    if palindromic_count and STATUS_REF_MISMATCH in counts.by_status:
        progress.log_warning(
            f"{palindromic_count:,} palindromic variants are read on the forward strand, but the "
            "variants that match with neither allele suggest that the file mixes strands"
        )
    ambiguous_count = count_orientations(AMBIGUOUS_SUFFIX)
    if ambiguous_count:
        progress.log_warning(
            f"{ambiguous_count:,} indels match the genome with both alleles, and are oriented by "
            "the file's order of alleles; see the `orientation` column"
        )
