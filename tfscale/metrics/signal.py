"""The GNet paper's metrics of predicted signal, from three statistics for each window."""

from dataclasses import dataclass, field

import numpy as np

from tfscale.metrics.histogram import ScoreHistogram
from tfscale.metrics.uncertainty import BOOTSTRAP_RESAMPLE_COUNT, compute_percentile_interval


@dataclass(frozen=True)
class SignalMetrics:
    """The stored metrics of one signal track.

    Attributes:
        mse: The mean squared error, averaged over positive windows.
        pcc: The Pearson correlation, averaged over positive windows.
        auc: The AUROC of all windows, ranked by their maximum prediction.
        auprc: The average precision of the same ranking.
        intervals: The bootstrap confidence interval of each defined metric.
        flat_windows: The number of positive windows that have a constant signal, and so no PCC.
        undefined: The reason for each metric that is None.
    """

    mse: float | None = None
    pcc: float | None = None
    auc: float | None = None
    auprc: float | None = None
    intervals: dict[str, tuple[float, float]] = field(default_factory=dict)
    flat_windows: int = 0
    undefined: dict[str, str] = field(default_factory=dict)


def compute_window_scores(predicted: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Reduce two arrays of shape [window, position] to [window, (max prediction, MSE, PCC)].

    The PCC is NaN if `observed` is constant in the window, and otherwise 0 if `predicted` is.
    """
    centered_predicted = predicted - predicted.mean(axis=1, dtype=np.float64, keepdims=True)
    centered_observed = observed - observed.mean(axis=1, dtype=np.float64, keepdims=True)
    norm_products = np.sqrt(
        np.square(centered_predicted).sum(axis=1) * np.square(centered_observed).sum(axis=1)
    )
    dot_products = (centered_predicted * centered_observed).sum(axis=1)
    pcc = dot_products / np.where(norm_products > 0, norm_products, 1)
    pcc[np.ptp(observed, axis=1) == 0] = np.nan
    mse = np.square(predicted - observed).mean(axis=1)
    return np.column_stack([predicted.max(axis=1), mse, pcc])


def compute_signal_metrics(
    window_scores: np.ndarray,
    is_positive: np.ndarray,
    resample_count: int = BOOTSTRAP_RESAMPLE_COUNT,
) -> SignalMetrics:
    """Compute the metrics of one track, with confidence intervals from resampling its windows.

    Args:
        window_scores: [window, 3], from `compute_window_scores`.
        is_positive: [window], whether the window is at a peak.
        resample_count: The number of bootstrap resamples. With 0, there are no intervals.
    """
    if not is_positive.any():
        names = ("mse", "pcc", "auc", "auprc")
        return SignalMetrics(undefined=dict.fromkeys(names, "no window at a peak was kept"))

    windows = _ScoredWindows(window_scores, is_positive)
    metrics = windows.compute_weighted_metrics(np.ones(len(window_scores)))
    reasons = {
        "pcc": "the signal is constant in every window at a peak",
        "auc": "no negative window was kept",
        "auprc": "no negative window was kept",
    }
    resampled_values = windows.resample_metrics(resample_count)
    return SignalMetrics(
        mse=metrics.get("mse"),
        pcc=metrics.get("pcc"),
        auc=metrics.get("auc"),
        auprc=metrics.get("auprc"),
        intervals={
            name: compute_percentile_interval(resampled_values[name])
            for name in metrics
            if name in resampled_values
        },
        flat_windows=int((is_positive & ~windows.has_pcc).sum()),
        undefined={name: reason for name, reason in reasons.items() if name not in metrics},
    )


class _ScoredWindows:
    """The windows of one track, ranked once so that each resample only reweights them."""

    def __init__(self, window_scores: np.ndarray, is_positive: np.ndarray) -> None:
        max_predictions, self.mse, self.pcc = window_scores.T
        self.is_positive = is_positive
        self.has_pcc = is_positive & ~np.isnan(self.pcc)
        self.bin_scores, bin_indices = np.unique(max_predictions, return_inverse=True)
        self.flat_indices = np.where(is_positive, len(self.bin_scores) + bin_indices, bin_indices)

    def compute_weighted_metrics(self, weights: np.ndarray) -> dict[str, float]:
        """Return those metrics that are defined under `weights` [window]."""
        metrics = {}
        for name, values, mask in (
            ("mse", self.mse, self.is_positive),
            ("pcc", self.pcc, self.has_pcc),
        ):
            if weights[mask].any():
                metrics[name] = float(np.average(values[mask], weights=weights[mask]))

        counts = np.bincount(self.flat_indices, weights, minlength=2 * len(self.bin_scores))
        histogram = ScoreHistogram(counts.reshape(2, -1), self.bin_scores)
        if histogram.get_undefined_reason() is None:
            ranking_metrics = histogram.compute_metrics()
            metrics["auc"] = ranking_metrics.auroc
            metrics["auprc"] = ranking_metrics.average_precision
        return metrics

    def resample_metrics(self, resample_count: int) -> dict[str, list[float]]:
        """Return each metric's values in the bootstrap resamples in which it is defined."""
        window_count = len(self.is_positive)
        rng = np.random.default_rng(0)
        values_by_name: dict[str, list[float]] = {}
        for _ in range(resample_count):
            draw = rng.integers(window_count, size=window_count)
            weights = np.bincount(draw, minlength=window_count)
            for name, value in self.compute_weighted_metrics(weights).items():
                values_by_name.setdefault(name, []).append(value)
        return values_by_name
