"""`tfscale demo`: simulates a small dataset, trains a model on it, and predicts it."""

from collections.abc import Mapping

import numpy as np

from tfscale import filesystem
from tfscale.config.inputs import DEFAULT_JOB_FILE, JobInputs
from tfscale.distributed.executor import ExecutionMode
from tfscale.errors import InputError
from tfscale.formats.bigwig_writer import TrackSegment, encode_bigwig_fragment, write_bigwig
from tfscale.genome.sequence import decode_sequence
from tfscale.genome.simulation import SIMULATED_MOTIFS, SimulatedContig, simulate_contig
from tfscale.pipelines.arguments import PredictArguments, TrainArguments
from tfscale.pipelines.job_spec import JobSpec
from tfscale.pipelines.jobs import open_job_context, run_job
from tfscale.progress import Progress
from tfscale.scoring.model_selection import ModelSelection
from tfscale.store.output import OutputDirectory
from tfscale.store.result_schemas import PredictionResults

DEMO_CONTIG_SIZES = {"chrA": 3_000_000, "chrB": 400_000, "chrC": 600_000}
DEMO_CELL_DEPTHS = {"alpha": 1.0, "beta": 2.0, "gamma": 0.7}
DATASET_DIRECTORY_NAME = "study"
FASTA_LINE_WIDTH = 80
DEMO_JOB_YAML = """\
# A simulated study: nothing here is real data.
genome: genome.fa
samples: samples.csv
labels:
  width: 40
split:
  train: [chrA]
  validation: [chrB]
  test: [chrC]
  test_cells: [gamma]
training:
  window: 512
  max_steps: 400
  max_minutes: 1
  validations: 4
"""


def run_demo(
    output_directory: str, execution_mode: ExecutionMode, progress: Progress
) -> PredictionResults:
    """Write the dataset, the workdir, the model and the predictions under `output_directory`."""
    directory = filesystem.to_absolute_path(output_directory)
    job_path = _prepare_demo_dataset(directory)
    megabase_count = sum(DEMO_CONTIG_SIZES.values()) / 1e6
    progress.log_info(
        f"Simulated dataset (not real data): {megabase_count:.0f} Mb, "
        f"{len(DEMO_CELL_DEPTHS)} cell types, planted motifs for {' and '.join(SIMULATED_MOTIFS)}. "
        "Cell gamma and chrC are held out."
    )
    inputs = JobInputs.from_job_file(job_path)
    workdir = filesystem.join_path(directory, "work")
    training_spec = JobSpec(
        arguments=TrainArguments(),
        inputs=inputs,
        workdir=workdir,
        output_directory=filesystem.join_path(directory, "model"),
    )
    # The jobs share a context, so that Ray starts only once.
    with open_job_context(training_spec, progress, execution_mode) as context:
        model = run_job(training_spec, context)
        prediction_spec = JobSpec(
            arguments=PredictArguments(selection=ModelSelection(models=(model.path,))),
            inputs=inputs,
            workdir=workdir,
            output_directory=filesystem.join_path(directory, "predictions"),
        )
        return run_job(prediction_spec, context)


def write_demo_dataset(
    output_directory: str, contig_sizes: Mapping[str, int] = DEMO_CONTIG_SIZES, seed: int = 0
) -> None:
    """Simulate a genome, three cells and two TFs, and write them with a job file and a sheet."""
    rng = np.random.default_rng(seed)
    contigs = {
        name: simulate_contig(size, DEMO_CELL_DEPTHS, rng) for name, size in contig_sizes.items()
    }

    def get_path(file_name: str) -> str:
        return filesystem.join_path(output_directory, file_name)

    _write_genome(get_path("genome.fa"), contigs)
    sheet_lines = ["cell,kind,tf,path\n"]
    for cell in DEMO_CELL_DEPTHS:
        _write_accessibility(get_path(f"{cell}.bw"), contigs, cell)
        sheet_lines.append(f"{cell},accessibility,,{cell}.bw\n")
        for tf in SIMULATED_MOTIFS:
            _write_summits(get_path(f"{tf}.{cell}.bed"), contigs, tf, cell)
            sheet_lines.append(f"{cell},peaks,{tf},{tf}.{cell}.bed\n")
    filesystem.write_bytes(get_path("samples.csv"), "".join(sheet_lines).encode())
    filesystem.write_bytes(get_path(DEFAULT_JOB_FILE), DEMO_JOB_YAML.encode())


def _prepare_demo_dataset(demo_directory: str) -> str:
    """Write the dataset unless an earlier demo has, and return the path of its job file."""
    output = OutputDirectory(
        filesystem.join_path(demo_directory, DATASET_DIRECTORY_NAME),
        filesystem.compute_cache_key(DEMO_JOB_YAML, DEMO_CONTIG_SIZES, DEMO_CELL_DEPTHS),
    )
    job_path = filesystem.join_path(output.path, DEFAULT_JOB_FILE)
    if output.is_cached():
        return job_path
    other_names = filesystem.list_directory(demo_directory) - {DATASET_DIRECTORY_NAME}
    if other_names or filesystem.path_exists(job_path):
        reason = "the directory holds other files"
        raise InputError(demo_directory, reason, "Name a new directory with --out.")
    with output.stage_result(marker_name=DEFAULT_JOB_FILE) as staging_directory:
        write_demo_dataset(staging_directory)
    return job_path


def _write_genome(path: str, contigs: Mapping[str, SimulatedContig]) -> None:
    with filesystem.open_atomic(path) as stream:
        for name, contig in contigs.items():
            bases = decode_sequence(contig.sequence)
            stream.write(f">{name} simulated\n".encode())
            stream.writelines(
                bases[offset : offset + FASTA_LINE_WIDTH] + b"\n"
                for offset in range(0, len(bases), FASTA_LINE_WIDTH)
            )


def _write_accessibility(path: str, contigs: Mapping[str, SimulatedContig], cell: str) -> None:
    contig_sizes = {name: len(contig.sequence) for name, contig in contigs.items()}
    segments = (
        TrackSegment(contig_id, 0, contig.coverage[cell])
        for contig_id, contig in enumerate(contigs.values())
    )
    with filesystem.open_atomic(path) as stream:
        write_bigwig(stream, contig_sizes, [encode_bigwig_fragment(segments)])


def _write_summits(path: str, contigs: Mapping[str, SimulatedContig], tf: str, cell: str) -> None:
    lines = []
    for name, contig in contigs.items():
        for summit in contig.summits[tf, cell]:
            lines.append(f"{name}\t{summit}\t{summit + 1}\n")
    filesystem.write_bytes(path, "".join(lines).encode())
