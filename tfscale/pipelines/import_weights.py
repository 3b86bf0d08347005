"""`tfscale import`: converts the weights that a paper's authors published to a model."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tfscale import filesystem
from tfscale.dataset import preprocess
from tfscale.dataset.coverage import Coverage, Replicate
from tfscale.dataset.normalization import prepare_reference_distribution
from tfscale.distributed.executor import Executor
from tfscale.errors import InputError
from tfscale.formats import bigwig_reader, weight_files
from tfscale.genome.assembly import Assembly
from tfscale.models.registry import NetworkSpec
from tfscale.pipelines.base import MODEL_RESULT_TYPE, ResultSpec, ResultWriter, RunContext
from tfscale.store.model import CARD_FILE_NAME, ModelWriter, StoredModel
from tfscale.store.model_card import ModelCard, ModelMember, NormalizationMetadata
from tfscale.store.track_summaries import read_track_profile
from tfscale.store.workdir import Workdir

# A network's spec, and its weights by their stored names.
type ImportedNetwork = tuple[NetworkSpec, dict[str, np.ndarray]]

# The name of each layer in the authors' checkpoints, and its stored name in tfscale's GNet.
GNET_LAYER_NAME_MAP = {
    "conv1": "first",
    "conv2": "second",
    "conv3": "third",
    "gru1": "onward",
    "gru2": "backward",
    "atten2.mv": "attention.values",
    "blend1.0": "head.norm",
    "blend1.2": "head.conv",
    "blend2.0": "blends.2.norm",
    "blend2.2": "blends.2.conv",
    "blend3.0": "blends.1.norm",
    "blend3.2": "blends.1.conv",
    "blend4.0": "blends.0.norm",
    "blend4.2": "blends.0.conv",
}
GNET_UNUSED_PARAMETERS = ("atten2.gamma", "atten2.mk.weight")


@dataclass(frozen=True, kw_only=True)
class ImportPlan:
    """The networks by the path of each weight file, and the tracks that they were trained with."""

    networks: dict[str, ImportedNetwork]
    average: Coverage | None
    reference: Coverage | None
    result_spec: ResultSpec


@dataclass(frozen=True, kw_only=True)
class ImportPipeline:
    """Writes a model of one TF from published weights. The model has no report.

    Attributes:
        read_network: Parses one weight file, as `read_leopard_weights` does.
        weight_paths: Several files make an ensemble.
        tf: The TF that the weights predict.
        average_path: A bigWig of the average accessibility that the weights were trained with.
        reference_path: A bigWig whose distribution accessibility is quantile-normalized to.
    """

    read_network: Callable[[str], ImportedNetwork]
    weight_paths: Sequence[str]
    tf: str
    average_path: str | None = None
    reference_path: str | None = None

    def build_plan(self, context: RunContext) -> ImportPlan:
        """Read the weights, and validate the tracks."""
        if not self.tf.strip():
            raise InputError("--tf", "the name is empty", "Name the TF that the weights predict.")
        paths = dict.fromkeys(filesystem.to_absolute_path(path) for path in self.weight_paths)
        input_files = [filesystem.InputFile.from_path(path) for path in paths]
        networks = {path: self.read_network(path) for path in paths}
        for input_file in input_files:
            input_file.require_unchanged()
        fingerprints = [input_file.fingerprint for input_file in input_files]

        average = _open_coverage(self.average_path, context.workdir)
        reference = _open_coverage(self.reference_path, context.workdir)
        track_directories = []
        for coverage in (average, reference):
            track_directories.append(coverage.track.directory if coverage else None)
            if coverage:
                input_files += [replicate.input_file for replicate in coverage.replicates]
        result_spec = ResultSpec(
            result_type=MODEL_RESULT_TYPE,
            cache_inputs=(self.tf, fingerprints, track_directories),
            file_names=[CARD_FILE_NAME],
            marker_name=CARD_FILE_NAME,
            input_files=input_files,
            writes_report=False,
            cached_message="These weights were already imported; --overwrite imports them again.",
        )
        return ImportPlan(
            networks=networks, average=average, reference=reference, result_spec=result_spec
        )

    def write_result(self, plan: ImportPlan, context: RunContext, writer: ResultWriter) -> None:
        """Write the weights, the tracks and the model's card."""
        coverages = [coverage for coverage in (plan.average, plan.reference) if coverage]
        preprocess.prepare_inputs(context.executor, coverages)
        model_writer = ModelWriter(writer.staging_directory)
        normalization = _write_normalization(plan, context.executor, model_writer)
        members = []
        for path, (network_spec, weights) in plan.networks.items():
            member = ModelMember(
                tfs=[self.tf.strip()],
                network=network_spec,
                weights=model_writer.add_weights(weights),
                imported_from=os.path.basename(path),
            )
            members.append(member)
        contig_sizes = plan.average.assembly.sizes if plan.average else None
        card = ModelCard(members=members, normalisation=normalization, genome=contig_sizes)
        model_writer.write_card(card)

    def load_result(self, plan: ImportPlan, context: RunContext, directory: str) -> StoredModel:
        """Return the model in `directory`."""
        return StoredModel.load(directory)


def read_leopard_weights(path: str) -> ImportedNetwork:
    """Read a Keras weight file of Leopard, or raise InputError if it holds another network."""
    arrays = weight_files.read_keras_arrays(path)
    # Four bases and accessibility; a sixth channel is the difference from the average.
    has_five_channels = bool(arrays) and arrays[0].shape[1:2] == (5,)
    spec = NetworkSpec("leopard", log_accessibility=False, difference_channel=not has_five_channels)
    weights = spec.build_network().export_weights()
    # Keras lists the arrays in the same order as PyTorch, without the scalar batch counters.
    names = [name for name, array in weights.items() if array.ndim]
    if [array.shape for array in arrays] != [weights[name].shape for name in names]:
        reason = "the file's layers are not those of Leopard's network"
        raise InputError(path, reason, weight_files.KERAS_WEIGHTS_HINT)
    return spec, weights | dict(zip(names, arrays, strict=True))


def read_gnet_weights(path: str) -> ImportedNetwork:
    """Read a PyTorch checkpoint of GNet, or raise InputError if it holds another network."""
    spec = NetworkSpec.from_architecture("gnet")
    weights = {}
    for source_name, array in weight_files.read_pytorch_arrays(path).items():
        source_name = source_name.removeprefix("module.")
        if source_name in GNET_UNUSED_PARAMETERS:
            continue
        layer_name, _, parameter_name = source_name.rpartition(".")
        name = f"{GNET_LAYER_NAME_MAP.get(layer_name)}.{parameter_name}"
        # tfscale runs 1D convolutions as 2D convolutions of height 1.
        weights[name] = array[:, :, None] if array.ndim == 3 else array
    initial_weights = spec.build_network().export_weights()
    expected_shapes = {name: array.shape for name, array in initial_weights.items()}
    if {name: array.shape for name, array in weights.items()} != expected_shapes:
        reason = "the file's layers are not those of GNet"
        raise InputError(path, reason, weight_files.PYTORCH_CHECKPOINT_HINT)
    return spec, weights


def _open_coverage(bigwig_path: str | None, workdir: Workdir) -> Coverage | None:
    """Return the coverage of a bigWig on its own contigs, or None if there is no path."""
    if not bigwig_path:
        return None
    path = filesystem.to_absolute_path(bigwig_path)
    replicate = Replicate(filesystem.InputFile.from_path(path))
    assembly = Assembly(bigwig_reader.read_bigwig_contig_sizes(path))
    return Coverage.from_replicates([replicate], assembly, workdir)


def _write_normalization(
    plan: ImportPlan, executor: Executor, model_writer: ModelWriter
) -> NormalizationMetadata:
    """Add the reference distribution and the average track to the model, where there are any."""
    method: Literal["quantile", "none"] | None = None
    reference_digest = None
    profiles = []
    network_spec, _ = next(iter(plan.networks.values()))
    if plan.reference:
        method = "quantile"
        distribution_path = prepare_reference_distribution(executor, [plan.reference])
        reference_digest = model_writer.add_reference(distribution_path)
        profiles.append(read_track_profile(plan.reference.track))
    elif not network_spec.accessibility:
        method = "none"
    average_digest = model_writer.add_average(plan.average.track) if plan.average else None
    return NormalizationMetadata(
        method=method, reference=reference_digest, average=average_digest, profiles=profiles
    )
