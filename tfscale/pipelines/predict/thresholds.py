"""Selects the score at which a TF's sites are called, from its networks' validation curves."""

from statistics import fmean

from tfscale.errors import InputError
from tfscale.metrics.site_curve import select_operating_point
from tfscale.progress import Progress
from tfscale.scoring.diagnostics import get_member_failure_reason
from tfscale.scoring.model_binding import ModelBinding
from tfscale.store.result_schemas import PeakThreshold

UNCALIBRATED_THRESHOLD = 0.5


def select_peak_threshold(
    binding: ModelBinding, tf: str, precision: float | None, progress: Progress
) -> PeakThreshold:
    """Return the threshold of `tf`. An ensemble's is the mean of its members' thresholds.

    Args:
        binding: The model that predicts `tf`.
        tf: The TF whose sites are to be called.
        precision: The minimum validation precision, or None to maximize F1.
        progress: Receives a warning if no site can be called, or their precision is unknown.

    Raises:
        InputError: `precision` is given, and the model has no genome-wide validation curve.
    """
    members = binding.get_tf_members(tf)
    is_imported = not all(tf in member.site_curves for member in members)
    has_validation_records = all(tf in member.validation for member in members)
    # In a card of format version 1, a signal model's curve is from windows, half of them at peaks.
    has_window_curve = not (binding.task.outputs_are_probabilities or has_validation_records)
    if precision and (is_imported or has_window_curve):
        reason = (
            f"the model has no precision for any threshold of {tf}, because its sites were not "
            "validated over a genome"
        )
        raise InputError(binding.model.path, reason, "Omit --precision, or train a model.")
    if is_imported:
        progress.log_diagnostic(
            f"{tf} was never calibrated, so its sites are called at {UNCALIBRATED_THRESHOLD}"
        )
        return PeakThreshold(threshold=UNCALIBRATED_THRESHOLD, chosen_for="never calibrated")

    curves = [
        member.site_curves[tf] for member in members if not get_member_failure_reason(member, tf)
    ]
    if not curves:
        return PeakThreshold(threshold=None, chosen_for="no better than chance")

    criterion = f"a precision of {precision:g}" if precision else "the best F1"
    operating_points = []
    max_precisions = []
    for curve in curves:
        max_precisions.append(max((point.precision for point in curve), default=0))
        operating_point = select_operating_point(curve, precision)
        if operating_point:
            operating_points.append(operating_point)
    if len(operating_points) < len(curves):
        progress.log_warning(
            f"no {tf} site is called, because its precision in validation was at most "
            f"{min(max_precisions):.2f}"
        )
        return PeakThreshold(threshold=None, chosen_for=criterion)

    threshold = fmean(point.threshold for point in operating_points)
    failed_count = len(members) - len(curves)
    if failed_count:
        progress.log_warning(
            f"{failed_count} of {len(members)} networks of {tf} are no better than chance and "
            "lower the ensemble's scores, so fewer sites are called, at an unknown precision"
        )
        return PeakThreshold(
            threshold=threshold, chosen_for=f"{criterion} of the networks that learned it"
        )
    if has_window_curve:
        progress.log_warning(
            f"the threshold of {tf} was selected on windows, half of them at peaks, so over a "
            "genome most called sites are false positives; train the model again"
        )
        return PeakThreshold(threshold=threshold, chosen_for="the best F1 among validation windows")
    return PeakThreshold(
        threshold=threshold,
        chosen_for=criterion,
        validation_precision=fmean(point.precision for point in operating_points),
        validation_recall=fmean(point.recall for point in operating_points),
    )
