"""Scores a batch of variants by predicting short windows around each, with REF and with ALT.

An allele's score is the maximum prediction within `radius` bases of the variant.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.sequence import NormalizedVariant
from tfscale.pipelines.variants.alleles import ALLELE_BATCH_SIZE, AlleleStore
from tfscale.scoring.inference_spec import InputWindow, TfCellPair
from tfscale.store.records import KeyedRecord

if TYPE_CHECKING:
    from tfscale.scoring.model_runner import ModelRunner

# An indel shifts the following bases along the network's pooling grid, which alone changes the
# score more than most variants do. So both alleles are averaged over this many offsets on the grid.
INDEL_SHIFT_COUNT = 32
BASES_PER_BATCH = 1 << 20


class VariantWindowLayout(NamedTuple):
    """The windows of one variant: one for each allele and shift. Positions are on its contig.

    Attributes:
        row_index: The variant's index in its batch of alleles.
        chrom: The contig.
        variant: The change that ALT makes.
        start: The start of the unshifted window.
        end: The end of the inputs that are read, exclusive.
        window_length: None near a contig's end, where each window needs its own forward pass.
        shifts: The distances by which windows start before `start`, ascending.
        scored_range: The start and end of the bases whose maximum is the score of REF.
    """

    row_index: int
    chrom: str
    variant: NormalizedVariant
    start: int
    end: int
    window_length: int | None
    shifts: list[int]
    scored_range: tuple[int, int]

    def iter_windows(self, runner: ModelRunner, cells: list[str]) -> Iterator[InputWindow]:
        """Read the inputs of `cells`, and yield the windows of REF and then those of ALT."""
        max_shift = self.shifts[-1]
        read_start = self.start - max_shift
        ref_arrays = runner.read_inputs(cells, self.chrom, read_start, self.end)
        alt_arrays = {
            name: self.variant.apply_to_array(array, read_start)
            for name, array in ref_arrays.items()
        }
        scored_start, scored_end = self.scored_range
        for arrays, length_change in ((ref_arrays, 0), (alt_arrays, self.variant.length_change)):
            for shift in self.shifts:
                offset = max_shift - shift
                end_offset = offset + self.window_length if self.window_length else None
                window_start = self.start - shift
                yield InputWindow(
                    arrays={name: array[..., offset:end_offset] for name, array in arrays.items()},
                    start=scored_start - window_start,
                    end=scored_end + length_change - window_start,
                )


class VariantWorker:
    """Computes the records of one batch of `allele_store`, with each of `model_runners`."""

    def __init__(
        self, allele_store: AlleleStore, radius: int, model_runners: list[ModelRunner]
    ) -> None:
        self.allele_store = allele_store
        self.radius = radius
        self.model_runners = model_runners

    def __call__(self, allele_indices: IntervalSet) -> Iterator[KeyedRecord]:
        """Yield the `scores` [allele, (REF, ALT)] of each (tf, cell), with NaN where unscored."""
        batch_index = int(allele_indices.starts[0]) // ALLELE_BATCH_SIZE
        variants = [allele.variant for allele in self.allele_store.read_batch(batch_index)]
        for runner in self.model_runners:
            for pair, scores in self._score_variants(runner, variants).items():
                yield pair, {"scores": scores}

    def _score_variants(
        self, runner: ModelRunner, variants: Sequence[NormalizedVariant | None]
    ) -> dict[TfCellPair, np.ndarray]:
        spec = runner.spec
        scores_by_pair = {
            pair: np.full((len(variants), 2), np.nan, np.float32)
            for pair in spec.list_ordered_pairs()
        }
        for layouts in _split_into_batches(self._build_layouts(runner, variants)):
            row_indices = np.array([layout.row_index for layout in layouts])
            contig_offsets = [spec.assembly.offsets[layout.chrom] for layout in layouts]
            batch = _WindowBatch(runner, layouts)
            for (tf, cell), predictions in runner.predict_tracks(batch.read_windows):
                has_inputs = ~spec.missing_regions[cell].contains(contig_offsets)
                scores = batch.compute_scores(predictions)
                scores_by_pair[tf, cell][row_indices[has_inputs]] = scores[has_inputs]
        return scores_by_pair

    def _build_layouts(
        self, runner: ModelRunner, variants: Sequence[NormalizedVariant | None]
    ) -> list[VariantWindowLayout]:
        """Return the layouts of the variants that the model can score, in genome order."""
        spec = runner.spec
        indexed_variants = [(variant, index) for index, variant in enumerate(variants) if variant]
        layouts = []
        for variant, row_index in sorted(indexed_variants):
            layout = self._build_layout(runner, variant, row_index)
            if spec.covered_regions.contains(spec.assembly.offsets[layout.chrom]):
                layouts.append(layout)
        return layouts

    def _build_layout(
        self, runner: ModelRunner, global_variant: NormalizedVariant, row_index: int
    ) -> VariantWindowLayout:
        assembly = runner.spec.assembly
        position = global_variant.start
        chrom = next(assembly.iter_intervals(position - 1, position + 1)).chrom
        contig_size = assembly.sizes[chrom]
        variant = global_variant._replace(start=position - assembly.offsets[chrom])

        network_class = runner.max_flank_network_class
        period = network_class.get_shift_period()
        flank_size = network_class.get_flank_size()
        radius = self.radius
        shifts = [0]
        if variant.length_change:
            # One allele of an indel has no base at the variant, so its neighbors are scored.
            radius = max(radius, 1)
            shifts = sorted(
                {period * index // INDEL_SHIFT_COUNT for index in range(INDEL_SHIFT_COUNT)}
            )
        scored_start = max(variant.start - radius, 0)
        scored_end = min(variant.start + variant.deleted_length + radius, contig_size)

        # The unshifted window starts on the pooling grid, and its length is a multiple of `period`.
        start = (scored_start - flank_size) // period * period
        inserted_length = max(variant.length_change, 0)
        deleted_length = max(-variant.length_change, 0)
        min_length = scored_end + inserted_length + flank_size + shifts[-1] - start
        window_length = -(-min_length // period) * period
        end = start + window_length + deleted_length
        is_inside_contig = start >= shifts[-1] and end <= contig_size
        if not is_inside_contig:
            start, end = network_class.get_context_range(scored_start, scored_end, contig_size)
        return VariantWindowLayout(
            row_index=row_index,
            chrom=chrom,
            variant=variant,
            start=start,
            end=end,
            window_length=window_length if is_inside_contig else None,
            shifts=shifts,
            scored_range=(scored_start, scored_end),
        )


def _split_into_batches(layouts: list[VariantWindowLayout]) -> Iterator[list[VariantWindowLayout]]:
    """Yield consecutive groups of `layouts` whose windows have about BASES_PER_BATCH bases."""
    base_counts = [2 * len(layout.shifts) * (layout.end - layout.start) for layout in layouts]
    batch_ids = np.cumsum(base_counts, dtype=int) // BASES_PER_BATCH
    for batch_id in np.unique(batch_ids):
        yield [layouts[index] for index in np.flatnonzero(batch_ids == batch_id)]


class _WindowBatch:
    """The windows of some variants, which it reads and then reduces to scores.

    Attributes:
        window_counts: [variant * 2], the number of windows of each allele.
        is_concatenated: [window], False for a window that needs its own forward pass.
        scored_ranges: [concatenated window, (start, end)] in the concatenated prediction.
    """

    def __init__(self, runner: ModelRunner, layouts: list[VariantWindowLayout]) -> None:
        self.runner = runner
        self.layouts = layouts
        self.window_counts = np.repeat([len(layout.shifts) for layout in layouts], 2)
        has_fixed_length = np.repeat([bool(layout.window_length) for layout in layouts], 2)
        self.is_concatenated = has_fixed_length.repeat(self.window_counts)
        self.scored_ranges = np.zeros((0, 2), int)

    def read_windows(self, cells: list[str]) -> list[InputWindow]:
        """Return the windows near a contig's end, followed by the concatenation of all others."""
        separate_windows: list[InputWindow] = []
        concatenable_windows: list[InputWindow] = []
        for layout in self.layouts:
            if layout.window_length:
                concatenable_windows += layout.iter_windows(self.runner, cells)
            else:
                separate_windows += layout.iter_windows(self.runner, cells)
        if not concatenable_windows:
            return separate_windows
        concatenated_window, slices = InputWindow.concatenate_windows(concatenable_windows)
        self.scored_ranges = np.array([(scored.start, scored.stop) for scored in slices])
        return [*separate_windows, concatenated_window]

    def compute_scores(self, predictions: list[np.ndarray]) -> np.ndarray:
        """Return [variant, (REF, ALT)]: the mean over an allele's windows of their maxima.

        Args:
            predictions: One track's values on each window that `read_windows` returned.
        """
        window_maxima = np.zeros(len(self.is_concatenated))
        separate_indices = np.flatnonzero(~self.is_concatenated)
        separate_predictions = predictions[: len(separate_indices)]
        window_maxima[separate_indices] = [values.max(initial=0) for values in separate_predictions]
        if len(self.scored_ranges):
            window_maxima[self.is_concatenated] = _compute_range_maxima(
                predictions[-1], self.scored_ranges
            )
        first_window_indices = self.window_counts.cumsum() - self.window_counts
        sums = np.add.reduceat(window_maxima, first_window_indices)
        return (sums / self.window_counts).reshape(-1, 2)


def _compute_range_maxima(values: np.ndarray, ranges: np.ndarray) -> np.ndarray:
    """Return the maximum of `values` in each of `ranges` [range, (start, end)], or 0 if empty."""
    # reduceat needs the last end to be a valid index, and also reduces the gaps between ranges.
    padded_values = np.append(values, np.float32(0))
    maxima = np.maximum.reduceat(padded_values, ranges.ravel())[::2]
    maxima[ranges[:, 1] <= ranges[:, 0]] = 0
    return maxima
