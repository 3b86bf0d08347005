"""Assembles a model's directory and card from the final checkpoints of its runs."""

from itertools import groupby

from tfscale.config.sample_sheet import ACCESSIBILITY
from tfscale.errors import format_list
from tfscale.pipelines.train.base_model import merge_base_split
from tfscale.pipelines.train.plan import TrainingPlan
from tfscale.pipelines.train.run_specs import TrainingRunSpec
from tfscale.pipelines.train.runs import PreparedInputs, PreparedRun
from tfscale.progress import Progress
from tfscale.scoring.diagnostics import build_validation_record, iter_failure_warnings
from tfscale.store.checkpoints import read_checkpoint
from tfscale.store.model import ModelWriter
from tfscale.store.model_card import ModelCard, ModelMember, NormalizationMetadata, TrainingSummary
from tfscale.store.records import CorruptFileError
from tfscale.store.track_summaries import read_track_profile
from tfscale.training.state import TrainingState


def export_model(
    plan: TrainingPlan,
    inputs: PreparedInputs,
    runs: list[PreparedRun],
    directory: str,
    progress: Progress,
) -> ModelCard:
    """Write the weights, reference, average and card of the finished `runs` to `directory`.

    A warning goes to `progress` for each network that timed out and each TF that was not learned.
    """
    writer = ModelWriter(directory)
    normalization = _write_normalization(plan, inputs, writer)
    members = []
    for _, trials in groupby(runs, lambda trial: (trial.spec.tfs, trial.spec.member_index)):
        members.append(_write_best_trial(plan, list(trials), writer))
    _warn_of_timeouts(members, progress)
    for warning in iter_failure_warnings(members, plan.tfs):
        progress.log_warning(warning)

    read_filters = plan.dataset.read_filters
    base_model = plan.base_model
    if base_model:
        base_members = []
        for member in base_model.card.members:
            digest = writer.add_weights(base_model.load_weights(member))
            base_members.append(member.model_copy(update={"weights": digest}))
        members = base_members + members
        normalization = base_model.card.normalisation
        read_filters = base_model.card.reads or read_filters
    card = ModelCard(
        members=members,
        normalisation=normalization,
        split=merge_base_split(base_model, plan.split),
        labels=plan.dataset.config.labels,
        reads=read_filters,
        genome=plan.dataset.assembly.sizes,
    )
    writer.write_card(card)
    return card


def _write_normalization(
    plan: TrainingPlan, inputs: PreparedInputs, writer: ModelWriter
) -> NormalizationMetadata:
    profiles = [
        read_track_profile(coverages[ACCESSIBILITY].track)
        for coverages in plan.coverages_by_cell.values()
        if ACCESSIBILITY in coverages
    ]
    return NormalizationMetadata(
        method=plan.dataset.config.accessibility.normalise,
        reference=writer.add_reference(inputs.reference_path) if inputs.reference_path else None,
        average=writer.add_average(inputs.average_track) if inputs.average_track else None,
        average_cells=list(plan.coverages_to_average),
        profiles=profiles,
    )


def _write_best_trial(
    plan: TrainingPlan, trials: list[PreparedRun], writer: ModelWriter
) -> ModelMember:
    """Store the weights of the trial with the lowest validation loss, and describe that member."""
    states = []
    trial_records = []
    for spec, run in trials:
        state = read_checkpoint(run.checkpoint_directory)
        if not state.stopped_by:
            raise CorruptFileError.from_path(run.checkpoint_directory)
        search_space = spec.settings.resolved_recipe.search_space
        record = {name: getattr(spec.settings, name) for name in search_space}
        record["validation_loss"] = state.best_validation.validation_loss
        states.append(state)
        trial_records.append(record)
    losses = [record["validation_loss"] for record in trial_records]
    best_index = losses.index(min(losses))
    spec = trials[best_index].spec
    state = states[best_index]

    results = dict(zip(spec.tfs, state.results, strict=True))
    calibrations = {tf: result.calibration for tf, result in results.items() if result.calibration}
    initial_motifs = {}
    if plan.network_spec.architecture_info.uses_initial_motifs:
        initial_motifs = {tf: motif.name for tf, motif in plan.motifs.items() if motif}
    return ModelMember(
        tfs=list(spec.tfs),
        network=plan.network_spec,
        weights=writer.add_weights(state.arrays["best"]),
        calibrations=calibrations,
        site_curves={tf: result.site_curve for tf, result in results.items()},
        validation={tf: build_validation_record(result) for tf, result in results.items()},
        initial_motifs=initial_motifs,
        training=_summarize_training(plan, spec, state, trial_records),
    )


def _summarize_training(
    plan: TrainingPlan,
    spec: TrainingRunSpec,
    state: TrainingState,
    trial_records: list[dict[str, float]],
) -> TrainingSummary:
    assert state.stopped_by
    cells_by_tf = {
        tf: sorted({*spec.list_tf_cells(tf, "train"), *spec.list_tf_cells(tf, "validation")})
        for tf in spec.tfs
    }
    return TrainingSummary(
        cells=list(spec.training_labels),
        validation_cells=list(spec.validation_labels),
        cells_of=cells_by_tf,
        split=None if spec.split == plan.split else spec.split,
        settings=spec.settings,
        workers=state.workers,
        device=state.device,
        steps=state.step,
        planned_steps=state.planned_steps,
        seconds=state.seconds,
        seconds_waiting_for_data=state.seconds_waiting_for_data,
        stopped_by=state.stopped_by,
        best_step=state.best_validation.step,
        history=state.history,
        trials=trial_records if len(trial_records) > 1 else [],
    )


def _warn_of_timeouts(members: list[ModelMember], progress: Progress) -> None:
    for member in members:
        training = member.training
        if training and training.is_timed_out:
            progress.log_warning(
                f"the time limit cut the training of {format_list(member.tfs, 3)} short, at "
                f"step {training.steps:,} of {training.planned_steps:,}"
            )
