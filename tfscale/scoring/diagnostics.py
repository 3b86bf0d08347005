"""Determines whether each TF of a model was learned, and the likely reason if it was not."""

from collections.abc import Iterator, Sequence

from tfscale.metrics.site_curve import select_operating_point
from tfscale.store.analysis_schemas import (
    ACCESSIBILITY_BASELINE,
    CHANCE_BASELINE,
    REGRESSION_BASELINE,
)
from tfscale.store.model_card import ModelMember, TfValidation
from tfscale.training.state import TfTrainingResult

# A card of format version 1 records no baseline, so only a negligible precision shows a failure.
MIN_UNVERIFIED_PRECISION = 0.01
ASSEMBLY_HINT = "the peaks may be for another assembly or cell type"


def build_validation_record(result: TfTrainingResult) -> TfValidation:
    """Convert one TF's final validation to the record that the model card stores."""
    baselines = {CHANCE_BASELINE: result.metrics.prevalence}
    for name, metrics in (
        (ACCESSIBILITY_BASELINE, result.accessibility),
        (REGRESSION_BASELINE, result.regression),
    ):
        if metrics:
            baselines[name] = metrics.average_precision
    return TfValidation(
        peak_count=result.peak_count,
        average_precision=result.metrics.average_precision,
        auroc=result.metrics.auroc,
        baselines=baselines,
        is_regression=result.is_regression,
        failure=_explain_failure(result),
    )


def _explain_failure(result: TfTrainingResult) -> str | None:
    metrics = result.metrics
    if metrics.is_better_than_chance(result.peak_count):
        return None
    summary = (
        f"the validation average precision is {metrics.average_precision:.2g}, and chance is "
        f"{metrics.prevalence:.2g}"
    )
    baselines = [baseline for baseline in (result.accessibility, result.regression) if baseline]
    if any(baseline.is_better_than_chance(result.peak_count) for baseline in baselines):
        explanation = "a baseline does better, so raise training.max_steps or --max-minutes"
    elif metrics.is_enriched:
        explanation = (
            f"that is not significant with {result.peak_count:,} peaks, so enlarge split.validation"
        )
    elif baselines:
        explanation = f"neither accessibility nor a motif predicts the peaks, so {ASSEMBLY_HINT}"
    else:
        explanation = f"training may have been too short, or {ASSEMBLY_HINT}"
    return f"{summary}; {explanation}"


def get_member_failure_reason(member: ModelMember, tf: str) -> str | None:
    """Return why `member` failed to learn `tf`, or None if it beats chance or was imported."""
    if tf in member.validation:
        return member.validation[tf].failure
    point = select_operating_point(member.site_curves.get(tf, []), None)
    if point and point.precision < MIN_UNVERIFIED_PRECISION:
        return f"the sites have a validation precision of {point.precision:.2g}; {ASSEMBLY_HINT}"
    return None


def get_failure_reason(members: Sequence[ModelMember], tf: str) -> str | None:
    """Return why `tf` was not learned, if none of its networks among `members` learned it."""
    failures = [get_member_failure_reason(member, tf) for member in members if tf in member.tfs]
    return failures[0] if all(failures) else None


def iter_failure_warnings(members: Sequence[ModelMember], tfs: Sequence[str]) -> Iterator[str]:
    """Yield a warning for each of `tfs` that was not learned."""
    for tf in tfs:
        failure = get_failure_reason(members, tf)
        if failure:
            yield f"{tf} is no better than chance, and gets no sites: {failure}"
