"""Matches a bigWig's contigs with the genome's, and refuses a large loss to unknown names."""

from collections.abc import Mapping

from tfscale.errors import InputError, format_list
from tfscale.formats import bigwig_reader
from tfscale.genome.assembly import Assembly


def inspect_bigwig(path: str, assembly: Assembly) -> str:
    """Match the contigs of a bigWig with `assembly`, and return a summary for `log_input`.

    Raises:
        InputError: The file is for another assembly, or much of it is on unknown contigs.
    """
    sizes = bigwig_reader.read_bigwig_contig_sizes(path)
    compatible_names = assembly.get_compatible_contig_names(sizes, path)
    base_counts = dict(zip(compatible_names, sizes.values(), strict=True))
    unknown_sizes = {}
    for compatible_name, (name, size) in zip(compatible_names, sizes.items(), strict=True):
        if not assembly.resolve_contig_name(compatible_name):
            unknown_sizes[name] = size
    try:
        assembly.require_matching_names(base_counts, path, "bases", has_matching_lengths=True)
    except InputError:
        # A header may list scaffolds that have no signal, whose omission loses nothing.
        base_counts |= dict.fromkeys(_find_empty_contigs(path, unknown_sizes), 0)
        assembly.require_matching_names(base_counts, path, "bases", has_matching_lengths=True)

    summary = f"bigWig; {len(sizes) - len(unknown_sizes):,} of {len(sizes):,} chromosomes used"
    if unknown_sizes:
        unknown_names = format_list(list(unknown_sizes), 4)
        summary += f"; {len(unknown_sizes):,} that the genome lacks ({unknown_names})"
    return summary


def _find_empty_contigs(path: str, sizes: Mapping[str, int]) -> set[str]:
    """Return those of the file's contigs `sizes` on which every value is 0 or missing."""
    assembly = Assembly(sizes)
    empty_contigs = set(sizes)
    for batch_start in range(0, assembly.length, bigwig_reader.READ_BATCH_BASES):
        batch_end = batch_start + bigwig_reader.READ_BATCH_BASES
        intervals = list(assembly.iter_intervals(batch_start, batch_end))
        if empty_contigs.isdisjoint(interval.chrom for interval in intervals):
            continue
        values = bigwig_reader.read_bigwig_values(path, assembly, batch_start, batch_end)
        for interval in intervals:
            start, end = assembly.to_global_coordinates(interval)
            if values[start - batch_start : end - batch_start].any():
                empty_contigs.discard(interval.chrom)
    return empty_contigs
