"""The files and regions of the real datasets that several benchmarks use."""

from pathlib import Path

import numpy as np

# Relative to the data directory.
HOCOMOCO_PATH = "motifs/HOCOMOCOv11_core_HUMAN_mono_meme_format.meme"
# Relative to the chr22 dataset's directory.
CTCF_TEST_PEAKS_PATH = "peaks/CTCF.MCF-7.dream.narrowPeak.gz"

CHR22_LENGTH = 50_818_468
TEST_CELL = "MCF-7"
# The test region of chr22, 0-based and half-open.
TEST_START = 40_000_000
TEST_END = 50_800_000
TEST_REGION = f"chr22:{TEST_START + 1}-{TEST_END}"
# Predicting this short region prepares the inputs, which a later measurement then excludes.
WARM_UP_REGION = "chr22:30000001-30001000"


def read_starts_and_summits(path: Path | str) -> tuple[np.ndarray, np.ndarray]:
    """Return the 0-based start and summit positions [peak] of a narrowPeak file."""
    starts, summit_offsets = np.loadtxt(path, int, usecols=(1, 9), ndmin=2).T
    return starts, starts + summit_offsets


def is_in_test_region(positions: np.ndarray) -> np.ndarray:
    """Return the mask of the 0-based chr22 `positions` that are in the test region."""
    return (positions >= TEST_START) & (positions < TEST_END)
