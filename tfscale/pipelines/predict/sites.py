"""Calls and joins sites so that none extends from one predicted region into another."""

from collections.abc import Iterable

import numpy as np

from tfscale.genome.intervals import IntervalSet
from tfscale.genome.peaks import MAX_GAP, CalledSites

# Added to each gap between regions while sites are merged, so that no site bridges a gap.
_EXTRA_GAP = MAX_GAP + 1


def call_sites(scores: np.ndarray, threshold: float, regions: IntervalSet) -> CalledSites:
    """Call the sites of `scores`, which has a value for each base of `regions`."""
    ranks = np.flatnonzero(scores >= threshold)
    positions = regions.get_positions_by_rank(ranks)
    spread_positions = positions + _EXTRA_GAP * _locate_regions(positions, regions.starts)
    return _remove_extra_gaps(CalledSites.from_positions(spread_positions, scores[ranks]), regions)


def join_sites(site_batches: Iterable[CalledSites], regions: IntervalSet) -> CalledSites:
    """Join the sites of consecutive shards, as if they had been called on all of `regions`."""
    region_starts = regions.starts.copy()
    spread_batches = (
        _shift_sites(sites, _EXTRA_GAP * _locate_regions(sites.starts, region_starts))
        for sites in site_batches
    )
    return _remove_extra_gaps(CalledSites.concatenate(spread_batches), regions)


def _locate_regions(positions: np.ndarray, region_starts: np.ndarray) -> np.ndarray:
    return region_starts.searchsorted(positions, "right") - 1


def _remove_extra_gaps(sites: CalledSites, regions: IntervalSet) -> CalledSites:
    spread_starts = regions.starts + _EXTRA_GAP * np.arange(len(regions))
    return _shift_sites(sites, -_EXTRA_GAP * _locate_regions(sites.starts, spread_starts))


def _shift_sites(sites: CalledSites, offsets: np.ndarray) -> CalledSites:
    return sites._replace(
        starts=sites.starts + offsets, ends=sites.ends + offsets, summits=sites.summits + offsets
    )
