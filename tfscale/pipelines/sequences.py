"""`submit predict --sequences`: scores each sequence of a FASTA file with sequence-only models.

The file is opened as a genome whose contigs are its sequences.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from tfscale import filesystem
from tfscale.config.inputs import JobInputs
from tfscale.dataset.dataset import Dataset, load_dataset
from tfscale.dataset.genome import open_genome, write_sequence_shards
from tfscale.errors import InputError
from tfscale.formats.tsv import FieldValue, encode_table
from tfscale.genome.assembly import Assembly, Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.genome.sequence import N_CODE
from tfscale.pipelines.arguments import SequenceArguments
from tfscale.pipelines.base import ResultSpec, ResultWriter, RunContext, Workload
from tfscale.progress import Progress
from tfscale.scoring.model_binding import ModelBinding
from tfscale.scoring.model_selection import (
    ModelSelection,
    estimate_inference_seconds,
    select_models,
)
from tfscale.scoring.sharded_map import ShardedMap, list_record_pairs
from tfscale.store.records import KeyedRecord
from tfscale.store.tracks import StoredTrack

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

SCORES_FILE_NAME = "sequences.tsv"
SCORE_COLUMNS = ("sequence", "tf", "length", "maximum", "position_of_maximum", "mean")
MAX_SEQUENCE_LENGTH = 1_000_000
NO_CELL = ""
# A short sequence takes one window, where a track takes many overlapping windows at each base.
COST_RELATIVE_TO_TRACK = 0.1


@dataclass(frozen=True, kw_only=True)
class SequencePlan:
    """A validated job that scores sequences.

    Attributes:
        dataset: The job's inputs. Its genome's bases are not used.
        bindings: The models, whose pairs have the cell NO_CELL.
        fasta_file: The user's sequences.
        assembly: The sequences' names and lengths.
        sequence_track: Where their bases are stored once they are prepared.
        result_spec: The result's files and cache inputs.
    """

    dataset: Dataset
    bindings: list[ModelBinding]
    fasta_file: filesystem.InputFile
    assembly: Assembly
    sequence_track: StoredTrack
    result_spec: ResultSpec

    @property
    def estimated_seconds(self) -> float:
        """The time that one core would take to score every sequence."""
        track_seconds = estimate_inference_seconds(self.bindings, self.assembly.length)
        return track_seconds * COST_RELATIVE_TO_TRACK


@dataclass(frozen=True)
class SequencePipeline:
    """Writes a table with a row for each selected TF and each sequence."""

    inputs: JobInputs
    arguments: SequenceArguments

    def build_plan(self, context: RunContext) -> SequencePlan:
        """Bind the models, and validate the lengths of the sequences."""
        selection = self.arguments.selection
        dataset = load_dataset(self.inputs, context.workdir)
        bindings = _bind_sequence_models(dataset, selection, context.progress)
        fasta_file = filesystem.InputFile.from_path(self.arguments.sequences_path)
        assembly, sequence_track = open_genome(fasta_file, context.workdir)
        for name, length in assembly.sizes.items():
            if length > MAX_SEQUENCE_LENGTH:
                reason = f"the sequence {name} is longer than {MAX_SEQUENCE_LENGTH:,} bases"
                hint = "Use this file as a job's genome, and predict tracks."
                raise InputError(fasta_file.path, reason, hint)

        result_spec = ResultSpec(
            result_type="sequences",
            cache_inputs={
                "sequences": sequence_track.directory,
                "exact": selection.exact,
                "models": [binding.fingerprint for binding in bindings],
            },
            file_names=[SCORES_FILE_NAME],
            marker_name=SCORES_FILE_NAME,
            dataset=dataset,
            models=[binding.model for binding in bindings],
            input_files=[fasta_file],
            workload=Workload.INFERENCE,
        )
        return SequencePlan(
            dataset=dataset,
            bindings=bindings,
            fasta_file=fasta_file,
            assembly=assembly,
            sequence_track=sequence_track,
            result_spec=result_spec,
        )

    def write_result(self, plan: SequencePlan, context: RunContext, writer: ResultWriter) -> None:
        """Prepare the sequences, score them in shards, and concatenate each TF's rows."""
        if any(plan.sequence_track.find_missing_files()):
            write_sequence_shards(plan.fasta_file, plan.assembly, plan.sequence_track)
        inference_specs = []
        for binding in plan.bindings:
            spec = binding.build_inference_spec(context.executor, self.arguments.selection.exact)
            spec = replace(spec, assembly=plan.assembly, sequence_track=plan.sequence_track)
            inference_specs.append(spec)
        pairs = list_record_pairs(inference_specs)
        sharded_map = ShardedMap(
            title="Scoring",
            inference_specs=inference_specs,
            worker_factory=_SequenceWorker,
            record_keys=pairs,
            track_count=len(pairs),
        )
        # A partition holds whole sequences.
        sequences = plan.assembly.get_genome_intervals()
        shard_bases = plan.dataset.config.compute.shard_bases
        partitions = sequences.split_by_group(sequences.starts // shard_bases)
        shards = writer.map_shards(sharded_map, partitions, plan.estimated_seconds).shards

        with filesystem.open_atomic(writer.get_staging_path(SCORES_FILE_NAME)) as stream:
            stream.write(encode_table([SCORE_COLUMNS]))
            for pair in pairs:
                stream.writelines(record["rows"].data for record in shards.read_records(pair))

    def load_result(self, plan: SequencePlan, context: RunContext, directory: str) -> list[str]:
        """Return a list that holds the table's path."""
        return [filesystem.join_path(directory, SCORES_FILE_NAME)]


def _bind_sequence_models(
    dataset: Dataset, selection: ModelSelection, progress: Progress
) -> list[ModelBinding]:
    bindings = []
    for model, tfs in select_models(dataset, selection.models, selection.tfs, progress):
        if any(member.network.accessibility for member in model.card.members):
            reason = "the model reads accessibility, which the sequences of a FASTA do not have"
            raise InputError(model.path, reason, "Select a sequence-only model, such as GNet.")
        pairs = [(tf, NO_CELL) for tf in tfs]
        bindings.append(ModelBinding(dataset, model, pairs, progress))
    return bindings


@dataclass(frozen=True)
class _SequenceWorker:
    """Computes a partition's records, whose `rows` are lines of the table."""

    model_runners: list[ModelRunner]

    def __call__(self, partition: IntervalSet) -> Iterator[KeyedRecord]:
        sequences = self.model_runners[0].spec.assembly.to_intervals(partition)
        for runner in self.model_runners:
            for tf, scores_by_sequence in _predict_sequences(runner, sequences):
                rows = encode_table(
                    _build_row(sequence, tf, scores_by_sequence[sequence]) for sequence in sequences
                )
                yield (tf, NO_CELL), {"rows": np.frombuffer(rows, np.uint8)}


def _predict_sequences(
    runner: ModelRunner, sequences: list[Interval]
) -> Iterator[tuple[str, dict[Interval, np.ndarray]]]:
    """Yield each TF with its scores [base] on each of `sequences`.

    A network with a fixed window takes a sequence that fits as the center of a single window.
    Other sequences are predicted as tracks are.
    """
    architecture = runner.spec.ensembles[0][0].network.architecture_info
    window_length = architecture.fixed_window_length or 0
    short_sequences = [sequence for sequence in sequences if len(sequence) <= window_length]
    long_sequences = [sequence for sequence in sequences if len(sequence) > window_length]
    paddings = [(window_length - len(sequence)) // 2 for sequence in short_sequences]
    windows = None
    if short_sequences:
        windows = _read_padded_windows(runner, short_sequences, paddings, window_length)

    for (tf, _), long_scores in runner(long_sequences):
        scores_by_sequence = dict(zip(long_sequences, long_scores, strict=True))
        if windows is not None:
            window_scores = runner.predict_windows(tf, windows).clip(min=0)
            window_scores[windows == N_CODE] = 0
            for sequence, padding, scores in zip(
                short_sequences, paddings, window_scores, strict=True
            ):
                scores_by_sequence[sequence] = scores[padding : padding + len(sequence)]
        yield tf, scores_by_sequence


def _read_padded_windows(
    runner: ModelRunner, sequences: list[Interval], paddings: list[int], window_length: int
) -> np.ndarray:
    """Return base codes [sequence, window_length], with each sequence after its `paddings` bases.

    The padding is N, which fills the gaps between contigs in global coordinates.
    """
    contig_offsets = runner.spec.assembly.offsets
    window_starts = np.array([contig_offsets[sequence.chrom] for sequence in sequences]) - paddings
    read_start = int(window_starts[0])
    read_end = int(window_starts[-1]) + window_length
    codes = runner.spec.sequence_track.create_reader().read(read_start, read_end)
    return codes[(window_starts - read_start)[:, None] + np.arange(window_length)]


def _build_row(sequence: Interval, tf: str, scores: np.ndarray) -> tuple[FieldValue, ...]:
    """Return the values of SCORE_COLUMNS. The position is 1-based."""
    max_index = int(scores.argmax())
    max_score = float(scores[max_index])
    return sequence.chrom, tf, len(sequence), max_score, max_index + 1, float(scores.mean())
