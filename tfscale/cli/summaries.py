"""Prints the summary of each type of result on stdout."""

from collections import defaultdict
from collections.abc import Sequence

from rich.filesize import decimal

from tfscale.cli.terminal import MAX_PRINTED_ROWS, print_table
from tfscale.encode.selection import SelectedFile
from tfscale.errors import format_count, format_list
from tfscale.genome.motif_names import match_motif_name
from tfscale.interpret.motifs import MIN_MOTIF_SITES
from tfscale.pipelines.jobs import JobResult
from tfscale.scoring.method_set import DEFAULT_METHOD_NAME
from tfscale.store.analysis_schemas import (
    ACCESSIBILITY_BASELINE,
    CHANCE_BASELINE,
    REGRESSION_BASELINE,
    STABILITY_FILE_NAME,
    BindingEvaluation,
    BindingMethodScore,
    MotifSummary,
    SignalEvaluation,
    StabilitySummary,
    TableSummary,
    TfMotifSummary,
    VariantSummary,
)
from tfscale.store.model import StoredModel
from tfscale.store.model_card import ModelMember
from tfscale.store.result_schemas import METRICS_FILE_NAME, REPORT_FILE_NAME, PredictionResults
from tfscale.training.tasks import get_task

MAX_PRINTED_TABLES = 12
STOP_REASON_LABELS = {"max_steps": "steps", "max_minutes": "time", "patience": "no gain"}
BOOLEAN_LABELS = {True: "yes", False: "no", None: "?"}


def print_job_result(result: JobResult) -> None:
    """Print the summary of any result of `run_job`."""
    match result:
        case StoredModel():
            print_model_summary(result)
        case PredictionResults():
            print_prediction_summary(result)
        case list():
            print(*result, sep="\n")
        case (directory, BindingEvaluation() as evaluation):
            _print_binding_evaluation(directory, evaluation)
        case (directory, SignalEvaluation() as evaluation):
            _print_signal_evaluation(directory, evaluation)
        case (directory, VariantSummary() as summary):
            print_outcome_counts(directory, summary)
        case (directory, MotifSummary() as summary):
            _print_motif_summary(directory, summary)
        case (directory, StabilitySummary() as summary):
            _print_stability_summary(directory, summary)
        case _:
            raise TypeError(f"no summary is defined for the result {result!r}")


def print_model_summary(model: StoredModel) -> None:
    """Print a row for each trained network, then a row for each TF with its baselines."""
    members = model.card.members
    suffixes = _build_ensemble_suffixes(members)
    _print_network_table(members, suffixes)
    _print_validation_table(members, suffixes)
    print(f"Model: {model.path}")


def _build_ensemble_suffixes(members: Sequence[ModelMember]) -> list[str]:
    """Return " 1", " 2" and so on for the members of an ensemble, and "" for a single network."""
    tf_lists = [member.tfs for member in members]
    suffixes = []
    for index, tfs in enumerate(tf_lists):
        ordinal = tf_lists[: index + 1].count(tfs)
        suffixes.append(f" {ordinal}" if tf_lists.count(tfs) > 1 else "")
    return suffixes


def _print_network_table(members: Sequence[ModelMember], suffixes: Sequence[str]) -> None:
    summary_metrics = get_task(members[0].network).summary_metrics
    header = ["TF", "steps", "seconds", "stopped by", "best step", *summary_metrics]
    rows = []
    for member, suffix in zip(members, suffixes, strict=True):
        training = member.training
        if not training:
            continue
        steps = f"{training.steps:,}"
        if training.planned_steps:
            steps += f" of {training.planned_steps:,}"
        row = [
            format_list(member.tfs, 4) + suffix,
            steps,
            f"{training.seconds:.0f}",
            STOP_REASON_LABELS[training.stopped_by],
            f"{training.best_step:,}",
        ]
        if summary_metrics:
            best_record = next(
                record for record in training.history if record.step == training.best_step
            )
            row += [_format_metric(getattr(best_record, name)) for name in summary_metrics.values()]
        rows.append(row)
    print_table(header, rows)


def _print_validation_table(members: Sequence[ModelMember], suffixes: Sequence[str]) -> None:
    baseline_names = [CHANCE_BASELINE]
    if members[0].network.accessibility:
        baseline_names = [REGRESSION_BASELINE, ACCESSIBILITY_BASELINE, CHANCE_BASELINE]
    rows = []
    for member, suffix in zip(members, suffixes, strict=True):
        if not member.training:
            continue
        for tf, record in member.validation.items():
            baseline_scores = [record.baselines.get(name) for name in baseline_names]
            scores = _format_metrics(record.average_precision, *baseline_scores)
            outcome = member.describe_outcome(tf)
            rows.append([tf + suffix, f"{record.peak_count:,}", *scores, outcome])
    if rows:
        print("Average precision for each base of the validation regions:")
        print_table(["TF", "peaks", "model", *baseline_names, "outcome"], rows, max_rows=len(rows))


def print_prediction_summary(results: PredictionResults, held_out_only: bool = False) -> None:
    """Print the scores on held-out regions, or all scores if no region is held out.

    Args:
        results: A result of `submit predict`.
        held_out_only: Whether to omit the cells that are not held out.
    """
    metrics = results.metrics
    scores = [score for score in metrics.scores if score.region_held_out] or metrics.scores
    if held_out_only:
        scores = [score for score in scores if score.cell_held_out]
    rows = []
    for score in scores:
        held_out = f"{BOOLEAN_LABELS[score.cell_held_out]}, {BOOLEAN_LABELS[score.region_held_out]}"
        ranking_metrics = _format_metrics(score.auroc, score.average_precision)
        prevalence = f"{score.bound_bases / max(score.bases, 1):.4f}"
        rows.append([score.tf, score.cell, score.region, held_out, *ranking_metrics, prevalence])
    header = ["TF", "cell", "region", "held out\n(cell, region)", "AUROC", "AP", "chance AP"]
    print_table(header, rows)

    tracks = metrics.tracks
    if not all(track.calibrated or metrics.models[track.model].of_signal for track in tracks):
        print(
            "An imported model is not calibrated: its scores rank bases but are not probabilities."
        )
    contents = format_count(sum(track.sites for track in tracks), "site")
    if tracks[0].file:
        contents = f"{format_count(len(tracks), 'bigWig')}, {contents}"
    print(f"{contents}, {METRICS_FILE_NAME} and {REPORT_FILE_NAME}: {results.folder}")


def print_outcome_counts(directory: str, summary: TableSummary) -> None:
    """Print how many variants or sites had each outcome, and where their table is."""
    rows = [[outcome, f"{count:,}"] for outcome, count in summary.counts.items()]
    print_table(["outcome", summary.count_label], rows)
    print(f"{summary.table} and {REPORT_FILE_NAME}: {directory}")


def print_selected_files(selected_files: Sequence[SelectedFile]) -> None:
    """Print a line for each ENCODE file that `fetch` selected, and their total size."""
    total_size = 0
    for cell, sample_type, tf, file in selected_files:
        contents = f"{tf} {sample_type}".strip()
        replicates = ", ".join(sorted(file.replicates)) or "not stated"
        print(
            f"{contents} in {cell}: {file.filename} of {file.experiment_accession} "
            f"({file.output_type}; {file.assembly}; replicates {replicates}; "
            f"{decimal(file.size_bytes)})"
        )
        total_size += file.size_bytes
    print(f"{format_count(len(selected_files), 'file')}, {decimal(total_size)}")


def _print_binding_evaluation(directory: str, evaluation: BindingEvaluation) -> None:
    unit = "bases" if evaluation.bins.size == 1 else f"bins of {evaluation.bins.size:,} bases"
    header = ["method", "AUROC", "AP", "95% interval", "recall at\n50% FDR", "p against\nfirst"]
    for pair in evaluation.pairs[:MAX_PRINTED_TABLES]:
        title = f"{pair.tf} in {pair.cell}, {evaluation.region}"
        print(f"{title}: {pair.bound:,} of {pair.scored:,} {unit} are bound")
        print_table(header, [_format_method_row(score, pair.methods[0]) for score in pair.methods])
        _print_method_caveats(pair.methods)
    omitted_count = len(evaluation.pairs) - MAX_PRINTED_TABLES
    if omitted_count > 0:
        print(f"{omitted_count:,} more pairs of TF and cell are not shown.")
    print(f"{METRICS_FILE_NAME}, curves and images: {directory}")


def _format_method_row(score: BindingMethodScore, first_score: BindingMethodScore) -> list[str]:
    """Format one method's metrics, with its paired test against the method of `first_score`."""
    metrics = score.figures
    interval = metrics.intervals["average_precision"] if metrics.intervals else None
    recall = metrics.recall_at_fdr["50%"] if metrics.recall_at_fdr else None
    paired_test = first_score.against.get(score.method)
    return [
        score.method,
        _format_metric(metrics.auroc),
        _format_metric(metrics.average_precision),
        " to ".join(_format_metrics(*interval)) if interval else "-",
        _format_metric(recall),
        _format_significance(paired_test.p_value if paired_test else None),
    ]


def _print_method_caveats(scores: Sequence[BindingMethodScore]) -> None:
    methods_by_caveat = defaultdict(list)
    for score in scores:
        undefined_reason = score.figures.undefined.get("auroc")
        if undefined_reason:
            methods_by_caveat[f"undefined: {undefined_reason}"].append(score.method)
        # None means that it is unknown what the method was trained on.
        if score.cell_held_out is False:
            methods_by_caveat["the cell was not held out"].append(score.method)
        if score.region_held_out is False:
            methods_by_caveat["the region was not held out"].append(score.method)
    for caveat, methods in methods_by_caveat.items():
        print(f"{', '.join(methods)}: {caveat}")


def _print_signal_evaluation(directory: str, evaluation: SignalEvaluation) -> None:
    for pair in evaluation.signal_pairs[:MAX_PRINTED_ROWS]:
        print(f"{pair.tf} in {pair.cell}, {evaluation.region}: {pair.windows}")
    print_signal_table([evaluation])
    print(f"{METRICS_FILE_NAME}: {directory}")


def print_signal_table(evaluations: Sequence[SignalEvaluation]) -> None:
    """Print a row for each model on each test set, sorted by model."""
    rows = []
    for evaluation in evaluations:
        for pair in evaluation.signal_pairs:
            test_set = f"{evaluation.genome}: {pair.tf} in {pair.cell}"
            if evaluation.random_split is not None:
                test_set += ", a random fifth of the paper's windows"
            for score in pair.methods:
                model_name = score.source if score.method == DEFAULT_METHOD_NAME else score.method
                metrics = score.figures
                values = _format_metrics(metrics.mse, metrics.pcc, metrics.auc, metrics.auprc)
                rows.append([model_name, test_set, BOOLEAN_LABELS[score.region_held_out], *values])
    rows.sort(key=lambda row: row[0])
    header = ["model", "tested on", "region\nheld out", "MSE", "PCC", "AUC", "AUPRC"]
    print_table(header, rows, no_wrap_column_count=0, max_rows=len(rows))


def _print_stability_summary(directory: str, summary: StabilitySummary) -> None:
    cell_count = len(summary.without_each)
    print(f"Pearson correlation with the average of all {cell_count} cells:")
    rows = [
        [
            str(cell_count - correlations.left_out),
            f"{correlations.subsets:,}",
            _format_metric(correlations.median),
            _format_metric(correlations.lowest),
            ", ".join(correlations.lowest_without),
        ]
        for correlations in summary.subsets
    ]
    print_table(["cells included", "subsets", "median", "lowest", "lowest without"], rows)
    print(f"{STABILITY_FILE_NAME}: {directory}")


def _print_motif_summary(directory: str, summary: MotifSummary) -> None:
    rows = [
        [
            record.tf,
            f"{record.windows_used:,} of {record.windows:,}",
            record.method,
            str(record.motifs),
            _format_best_match(record),
            _format_significance(record.best_q_value),
        ]
        for record in summary.tfs
    ]
    print_table(["TF", "peaks used", "from", "motifs learned", "best match", "q"], rows)
    for record in summary.tfs:
        if not record.motifs:
            print(f"No motif was found for {record.tf}: {_explain_missing_motifs(record)}")
        if record.given_motif:
            print(
                f"{record.tf} was given {record.given_motif}, which is not among those learned. "
                f"Its trained filter has a correlation of {record.given_motif_correlation:.2f} "
                "with that motif."
            )
    print(f"Motifs and logos: {directory}")


def _format_best_match(record: TfMotifSummary) -> str:
    """Name the best Tomtom match, and mark it if it is a known motif of the record's TF."""
    if not record.best_match:
        return "-"
    has_matching_name = match_motif_name(record.best_match, record.tf) is not None
    if has_matching_name or record.best_match == record.given_motif:
        return f"{record.best_match} (own)"
    return record.best_match


def _explain_missing_motifs(record: TfMotifSummary) -> str:
    if not record.windows_used:
        return (
            f"the model's output exceeds the selection threshold at none of its {record.windows:,} "
            "peaks. Train the model for longer, or select other peaks with --cell or --region."
        )
    reason = (
        f"a motif needs {MIN_MOTIF_SITES} sites, and no candidate has that many in the "
        f"{format_count(record.windows_used, 'peak')} used."
    )
    if record.windows_used < MIN_MOTIF_SITES:
        return f"{reason} Select more peaks with --cell or --region."
    return f"{reason} Train the model for longer, or select more peaks with --cell or --region."


def _format_metric(value: float | None) -> str:
    if value is None:
        return "-"
    if 0 < value < 0.001:
        return f"{value:.1g}"
    return f"{value:.3f}"


def _format_metrics(*values: float | None) -> list[str]:
    return [_format_metric(value) for value in values]


def _format_significance(value: float | None) -> str:
    """Format a p-value or a q-value."""
    return "-" if value is None else f"{value:.1g}"
