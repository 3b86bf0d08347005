"""Plot performance curves and the tracks of a locus as PNG files, with matplotlib."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from math import ceil
from typing import Any, BinaryIO

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from tfscale.genome.assembly import Interval
from tfscale.metrics.binding import TOP_SCORE_FRACTION, BindingMetricsResult

MATPLOTLIB_STYLE: Any = {
    # A dollar sign in a TF or cell name is literal text.
    "text.parse_math": False,
    "text.usetex": False,
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
}
UNIT_AXIS_LIMITS = (-0.01, 1.01)
LEGEND_WIDTH_INCHES = 2.8
MAX_LOCUS_BINS = 2000


@contextmanager
def open_png_figure(
    output_stream: BinaryIO, width_inches: float, height_inches: float
) -> Iterator[Figure]:
    """Yield a figure in tfscale's style, and write it to `output_stream` as a PNG on exit."""
    with rc_context(MATPLOTLIB_STYLE):
        figure = Figure((width_inches, height_inches), dpi=120)
        yield figure
        figure.savefig(output_stream, format="png")


def plot_performance_curves(
    output_stream: BinaryIO,
    title: str,
    results_by_method: Mapping[str, BindingMetricsResult],
    baseline_names: Collection[str],
) -> None:
    """Plot the ROC, precision-recall and spatial resolution curves of one TF and cell.

    Args:
        output_stream: The destination of the PNG.
        title: The figure's title. If AUROC is undefined, the reason is appended.
        results_by_method: The metrics and curves of each method. The resolution panel is omitted
            if no method has a resolution.
        baseline_names: The methods that are drawn with dashed lines.
    """
    has_resolution = any(result.metrics.resolution for result in results_by_method.values())
    panel_count = 3 if has_resolution else 2
    width = 4 * panel_count + LEGEND_WIDTH_INCHES
    with open_png_figure(output_stream, width_inches=width, height_inches=4) as figure:
        legend_left = 1 - LEGEND_WIDTH_INCHES / figure.get_figwidth()
        margins = {"left": 0.06, "right": legend_left, "bottom": 0.13, "wspace": 0.22}
        panels = figure.subplots(1, panel_count, gridspec_kw=margins)
        _label_performance_panels(*panels)
        roc_axes, precision_axes = panels[:2]

        legend_lines = []
        legend_labels = []
        for index, (method_name, result) in enumerate(results_by_method.items()):
            curve = result.curve
            if not curve:
                continue
            metrics = result.metrics
            line_style = "--" if method_name in baseline_names else "-"
            line_format = f"C{index % 10}{line_style}"
            (line,) = roc_axes.plot(curve["false_positive_rate"], curve["recall"], line_format)
            precision_axes.plot(
                curve["recall"], curve["precision"], line_format, drawstyle="steps-pre"
            )
            if metrics.resolution:
                panels[2].plot(metrics.resolution.within, line_format)
            legend_lines.append(line)
            legend_labels.append(
                f"{method_name}\nAUROC {metrics.auroc:.3f}, AP {metrics.average_precision:.3g}"
            )

        first_result = next(iter(results_by_method.values()))
        undefined_reason = first_result.metrics.undefined.get("auroc")
        figure.suptitle(f"{title}: {undefined_reason}" if undefined_reason else title)
        figure.legend(
            legend_lines, legend_labels, loc="center left", bbox_to_anchor=(legend_left, 0.5)
        )


def _label_performance_panels(
    roc_axes: Axes, precision_axes: Axes, resolution_axes: Axes | None = None
) -> None:
    unit_limits = {"xlim": UNIT_AXIS_LIMITS, "ylim": UNIT_AXIS_LIMITS}
    roc_axes.set(xlabel="false positive rate", ylabel="recall", **unit_limits)
    precision_axes.set(xlabel="recall", ylabel="precision", **unit_limits)
    if resolution_axes is not None:
        resolution_axes.set(
            xlabel=f"bases from a peak's summit to the top {TOP_SCORE_FRACTION:.0%}",
            ylabel="share of peaks",
            xlim=(0, 100),
            ylim=UNIT_AXIS_LIMITS,
        )


def plot_locus(
    output_stream: BinaryIO,
    title: str,
    region: Interval,
    tracks_by_cell: Mapping[str, Mapping[str, np.ndarray | None]],
) -> None:
    """Plot the tracks of one region, with a row for each track name and a column for each cell.

    Args:
        output_stream: The destination of the PNG.
        title: The figure's title.
        region: The 0-based, half-open interval. The x-axis shows 1-based positions.
        tracks_by_cell: For each cell, one value per base of `region`, by track name. Every cell has
            the same track names, and a missing track is None.
    """
    track_names = list(next(iter(tracks_by_cell.values())))
    row_names = [name for name in track_names if _collect_tracks(tracks_by_cell, name)]
    width = 1.9 + 4.5 * len(tracks_by_cell)
    height = 1.3 + 0.8 * len(row_names)
    bin_size = ceil(len(region) / MAX_LOCUS_BINS)
    bin_starts = np.arange(0, len(region), bin_size)
    # Adding 0.5 centers each base on its 1-based position.
    bin_edges = region.start + 0.5 + np.r_[bin_starts, len(region)]
    margins = {
        "left": 1.7 / width,
        "right": 1 - 0.4 / width,
        "top": 1 - 0.7 / height,
        "bottom": 0.6 / height,
        "wspace": 0.06,
        "hspace": 0.25,
    }
    with open_png_figure(output_stream, width, height) as figure:
        axes_grid = figure.subplots(
            nrows=len(row_names),
            ncols=len(tracks_by_cell),
            sharex=True,
            sharey="row",
            squeeze=False,
            gridspec_kw=margins,
        )
        for column, (cell, tracks) in zip(axes_grid.T, tracks_by_cell.items(), strict=True):
            column[0].set_title(cell)
            column[-1].set(xlabel=region.chrom, xlim=bin_edges[[0, -1]])
            for axes, name in zip(column, row_names, strict=True):
                color = f"C{track_names.index(name)}"
                _plot_track(axes, tracks[name], bin_starts, bin_edges, color)
        for axes, name in zip(axes_grid[:, 0], row_names, strict=True):
            axes.set_ylabel(name.replace("_", "\n"), rotation=0, ha="right", va="center")
            if not any(values.any() for values in _collect_tracks(tracks_by_cell, name)):
                axes.set_ylim(0, 1)
        axes_grid[0, 0].xaxis.set_major_locator(MaxNLocator(3, integer=True))
        axes_grid[0, 0].xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        figure.suptitle(title, y=1 - 0.1 / height)


def _collect_tracks(
    tracks_by_cell: Mapping[str, Mapping[str, np.ndarray | None]], track_name: str
) -> list[np.ndarray]:
    """Return the track named `track_name` of each cell that has it."""
    cell_tracks = [tracks[track_name] for tracks in tracks_by_cell.values()]
    return [values for values in cell_tracks if values is not None]


def _plot_track(
    axes: Axes, values: np.ndarray | None, bin_starts: np.ndarray, bin_edges: np.ndarray, color: str
) -> None:
    """Fill each bin from its minimum to its maximum, extended to include 0."""
    if values is None:
        axes.text(0.5, 0.5, "no data", ha="center", transform=axes.transAxes)
        return
    bin_minima = np.minimum.reduceat(values, bin_starts).clip(max=0)
    bin_maxima = np.maximum.reduceat(values, bin_starts).clip(min=0)
    axes.fill_between(
        bin_edges, np.r_[bin_minima, 0], np.r_[bin_maxima, 0], step="post", color=color, lw=0
    )
