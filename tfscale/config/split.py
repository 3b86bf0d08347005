"""Validating a split into training, validation and test data, and filling in its defaults."""

import re
from collections.abc import Sequence
from itertools import chain, combinations, pairwise

import numpy as np

from tfscale.config.job_config import SplitConfig
from tfscale.config.job_file import COMMA_HINT
from tfscale.config.sample_sheet import SampleSheet
from tfscale.errors import FAIL_FAST, ErrorCollector, InputError, build_suggestion_hint
from tfscale.genome.assembly import Assembly
from tfscale.genome.intervals import IntervalSet

HUMAN_CHROMOSOMES = [f"chr{name}" for name in [*range(1, 23), "X"]]
PAPER_TEST_CHROMOSOMES = ["chr1", "chr8", "chr21"]
VALIDATION_CHROMOSOME_COUNT = 2

# Where the default split is not by chromosome, it takes these of SLICE_COUNT equal slices.
SLICE_COUNT = 20
VALIDATION_SLICE_INDICES = (3, 13)
TEST_SLICE_INDICES = (7, 17)


def validate_split(
    split: SplitConfig,
    assembly: Assembly,
    sample_sheet: SampleSheet,
    source: str,
    errors: ErrorCollector = FAIL_FAST,
) -> None:
    """Check that the split's TFs, cells and regions exist, and that its sets are disjoint.

    Args:
        split: The split to check.
        assembly: Defines the valid regions.
        sample_sheet: Defines the valid TFs and cells.
        source: The job file to name in errors.
        errors: Receives each error.
    """
    for tf in split.test_cells_by_tf:
        if tf not in sample_sheet.tfs:
            reason = f"split names the TF {tf!r}, which has no peaks in {sample_sheet.path}"
            errors.add(InputError(source, reason, build_suggestion_hint(tf, sample_sheet.tfs)))

    test_cells = [*split.test_cells, *chain.from_iterable(split.test_cells_by_tf.values())]
    for cell in [*split.validation_cells, *test_cells]:
        if cell not in sample_sheet.cells:
            reason = f"split names the cell {cell!r}, which is not in {sample_sheet.path}"
            errors.add(InputError(source, reason, _build_cell_hint(cell, sample_sheet.cells)))
        if cell in split.validation_cells and cell in test_cells:
            reason = f"{cell} is both a validation cell and a test cell"
            errors.add(InputError(source, reason, "Remove the cell from one of the lists."))

    intervals_by_split = {}
    for name, regions in split.regions_by_split.items():
        with errors.collect():
            _reject_split_numbers(regions, assembly, f"{source} (split.{name})")
            intervals_by_split[name] = assembly.parse_regions(regions, f"{source} (split.{name})")
    for name, other_name in combinations(intervals_by_split, 2):
        overlaps = assembly.to_intervals(intervals_by_split[name] & intervals_by_split[other_name])
        if overlaps:
            reason = f"split.{name} and split.{other_name} share {overlaps[0]}"
            errors.add(InputError(source, reason, "Make the regions disjoint."))


def _build_cell_hint(unknown_cell: str, cells: Sequence[str]) -> str:
    """Suggest one of `cells`, or name the cell that YAML split at a comma."""
    for cell in cells:
        if "," in cell and unknown_cell in map(str.strip, cell.split(",")):
            return f"Did you mean {cell!r}? {COMMA_HINT}"
    return build_suggestion_hint(unknown_cell, cells)


def _reject_split_numbers(regions: Sequence[str], assembly: Assembly, source: str) -> None:
    """Raise InputError if an item of `regions` is the rest of the preceding item's number."""
    for region, next_region in pairwise(regions):
        is_number = re.fullmatch(r"\d{3,}(-\d+)?", next_region)
        if ":" in region and is_number and not assembly.resolve_contig_name(next_region):
            reason = f"a comma separates {region!r} from {next_region!r}, which is not a region"
            raise InputError(source, reason, "Write the coordinates without commas or spaces.")


def resolve_split_intervals(
    split: SplitConfig, assembly: Assembly, source: str
) -> dict[str, IntervalSet]:
    """Convert each nonempty region list of `split` to global coordinates, by split name."""
    return {
        name: assembly.parse_regions(regions, f"{source} (split.{name})")
        for name, regions in split.regions_by_split.items()
    }


def is_region_held_out(
    region: IntervalSet, intervals_by_split: dict[str, IntervalSet]
) -> bool | None:
    """Return whether `region` is disjoint from a model's training and validation intervals.

    The result is None if the model has no split, so that `intervals_by_split` is empty.
    """
    if not intervals_by_split:
        return None
    used_intervals = IntervalSet.union(
        intervals for name, intervals in intervals_by_split.items() if name != "test"
    )
    return not (region & used_intervals)


def resolve_training_split(
    split: SplitConfig,
    assembly: Assembly,
    seed: int,
    source: str,
    partition_index: int = 0,
    use_paper_protocol: bool = False,
) -> SplitConfig:
    """Return a copy of `split` whose unspecified regions are filled in deterministically.

    Args:
        split: The split from the job file.
        assembly: The genome to split.
        seed: The seed for selecting the validation chromosomes of a human genome.
        source: The job file to name in errors.
        partition_index: Each value selects different default validation regions from the same
            non-test bases.
        use_paper_protocol: Whether a human genome is validated on half of the non-test
            chromosomes, as in the Leopard paper, instead of on two.

    Raises:
        InputError: No bases remain for training.
    """
    intervals = resolve_split_intervals(split, assembly, source)
    if not split.train and not split.validation and _is_human_assembly(assembly):
        intervals = _split_human_chromosomes(
            assembly=assembly,
            test=intervals.get("test") or assembly.parse_regions(PAPER_TEST_CHROMOSOMES, source),
            seed=seed + partition_index,
            use_paper_protocol=use_paper_protocol,
            source=source,
        )
    if not intervals:
        intervals["test"] = _select_slices(assembly.get_genome_intervals(), TEST_SLICE_INDICES)
    if not intervals.get("train"):
        intervals["train"] = assembly.get_genome_intervals() - IntervalSet.union(intervals.values())
    if "validation" not in intervals:
        indices = [(index + partition_index) % SLICE_COUNT for index in VALIDATION_SLICE_INDICES]
        intervals["validation"] = _select_slices(intervals["train"], indices)
        intervals["train"] -= intervals["validation"]
    if not intervals["train"]:
        raise InputError(source, "the split leaves no bases for training", "Set split.train.")
    regions_by_split = {name: assembly.format_regions(intervals[name]) for name in intervals}
    return split.model_copy(update=regions_by_split)


def _is_human_assembly(assembly: Assembly) -> bool:
    has_all_chromosomes = all(map(assembly.resolve_contig_name, HUMAN_CHROMOSOMES))
    return has_all_chromosomes and assembly.assembly_name in ("hg19", "hg38", "hs1")


def _split_human_chromosomes(
    assembly: Assembly, test: IntervalSet, seed: int, use_paper_protocol: bool, source: str
) -> dict[str, IntervalSet]:
    """Randomly assign each chromosome that has bases outside `test` to training or validation."""
    names = [name for name in HUMAN_CHROMOSOMES if assembly.parse_regions([name], source) - test]
    shuffled_names = np.random.default_rng(seed).permutation(names).tolist()
    if use_paper_protocol:
        validation_names = shuffled_names[(len(shuffled_names) + 1) // 2 :]
    else:
        # chrX has fewer peaks than the autosomes, which would bias the calibration.
        autosomes = [name for name in shuffled_names if name != "chrX"]
        validation_names = autosomes[:VALIDATION_CHROMOSOME_COUNT]
    validation = assembly.parse_regions(validation_names, source) - test
    train = assembly.parse_regions(names, source) - test - validation
    return {"train": train, "validation": validation, "test": test}


def _select_slices(intervals: IntervalSet, slice_indices: Sequence[int]) -> IntervalSet:
    """Divide `intervals` into SLICE_COUNT slices of equal size, and return the selected ones."""
    if intervals.base_count < SLICE_COUNT:
        return IntervalSet.from_ranges()
    start_ranks = np.arange(SLICE_COUNT) * intervals.base_count // SLICE_COUNT
    boundaries = [*intervals.get_positions_by_rank(start_ranks), intervals.boundaries[-1]]
    ranges = [(boundaries[index], boundaries[index + 1]) for index in slice_indices]
    return intervals & IntervalSet.from_ranges(*ranges)
