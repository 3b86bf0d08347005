"""Predicts many short intervals in one forward pass, by concatenating their windows."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfscale.genome.assembly import Interval
from tfscale.genome.intervals import IntervalSet
from tfscale.scoring.inference_spec import InputWindow, TfCellPair

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

# About the context that the built-in convolutional networks read around an interval, in total.
INTERVAL_OVERHEAD_BASES = 1280


class _WindowPlan(NamedTuple):
    """Neighboring intervals of one contig, whose context overlaps.

    Attributes:
        span: From the start of the first interval to the end of the last.
        context_range: The range of the contig to read if the window can be concatenated, or None.
    """

    span: Interval
    context_range: tuple[int, int] | None


def predict_regions(
    runner: ModelRunner, regions: IntervalSet
) -> Iterator[tuple[TfCellPair, list[np.ndarray]]]:
    """Yield each pair with its scores on each interval of `regions`, as `runner` does.

    Args:
        runner: The model.
        regions: In global coordinates. Each interval is within one contig.
    """
    if len(regions) < 2:
        yield from runner(runner.spec.assembly.to_intervals(regions))
        return
    plans, window_indices = _plan_windows(runner, regions)
    joined_indices = [index for index, plan in enumerate(plans) if plan.context_range]
    separate_indices = [index for index, plan in enumerate(plans) if not plan.context_range]
    joined_slices: list[slice] = []

    def read_windows(cells: list[str]) -> list[InputWindow]:
        windows = [runner.read_window(cells, plans[index].span) for index in separate_indices]
        if joined_indices:
            joined_window, joined_slices[:] = InputWindow.concatenate_windows(
                [_read_joinable_window(runner, cells, plans[index]) for index in joined_indices]
            )
            windows.append(joined_window)
        return windows

    to_global = runner.spec.assembly.to_global_coordinates
    span_starts = [to_global(plan.span)[0] for plan in plans]
    interval_slices = [
        (index, slice(start - span_starts[index], end - span_starts[index]))
        for index, (start, end) in zip(window_indices, regions, strict=True)
    ]
    for pair, predictions in runner.predict_tracks(read_windows):
        span_scores = dict(zip(separate_indices, predictions, strict=False))
        for index, joined_slice in zip(joined_indices, joined_slices, strict=True):
            span_scores[index] = predictions[-1][joined_slice]
        yield pair, [span_scores[index][scored] for index, scored in interval_slices]


def _plan_windows(runner: ModelRunner, regions: IntervalSet) -> tuple[list[_WindowPlan], list[int]]:
    """Return the windows that cover `regions`, and the index of each interval's window."""
    assembly = runner.spec.assembly
    network_class = runner.max_flank_network_class
    contig_indices, contig_offsets = assembly.locate_contigs(regions.starts)
    is_first = np.ones(len(regions), bool)
    is_first[1:] = regions.starts[1:] - regions.ends[:-1] > 2 * network_class.get_flank_size()
    is_first[1:] |= np.diff(contig_indices) != 0
    starts = (regions.starts - contig_offsets)[is_first].tolist()
    ends = (regions.ends - contig_offsets)[np.roll(is_first, -1)].tolist()

    plans = []
    for contig_index, start, end in zip(contig_indices[is_first], starts, ends, strict=True):
        span = Interval(assembly.names[contig_index], start, end)
        plans.append(_WindowPlan(span, _find_joinable_range(runner, span)))
    return plans, (is_first.cumsum() - 1).tolist()


def _find_joinable_range(runner: ModelRunner, span: Interval) -> tuple[int, int] | None:
    """Return an aligned range whose context makes the scores of `span` independent of the rest."""
    network_class = runner.max_flank_network_class
    contig_length = runner.spec.assembly.sizes[span.chrom]
    if network_class.can_concatenate_windows:
        return network_class.get_context_range(span.start, span.end, contig_length)
    # A network without a margin slides a fixed window, and would also predict all the context.
    if not network_class.margin:
        return None
    start = span.start // network_class.alignment * network_class.alignment - network_class.margin
    end = network_class.round_up_to_alignment(span.end) + network_class.margin
    # Near the end of a contig, the scores depend on the network's own padding.
    return (start, end) if start >= 0 and end <= contig_length else None


def _read_joinable_window(runner: ModelRunner, cells: list[str], plan: _WindowPlan) -> InputWindow:
    assert plan.context_range
    start, end = plan.context_range
    arrays = runner.read_inputs(cells, plan.span.chrom, start, end)
    return InputWindow(arrays, plan.span.start - start, plan.span.end - start)
