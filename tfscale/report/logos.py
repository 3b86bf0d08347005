"""Plot sequence logos. This is separate from `plots` because it imports pandas and logomaker."""

from collections.abc import Sequence
from typing import BinaryIO

import logomaker
import numpy as np
import pandas as pd

from tfscale.report.plots import open_png_figure


def plot_sequence_logos(
    output_stream: BinaryIO, titled_matrices: Sequence[tuple[str, np.ndarray]]
) -> None:
    """Write a PNG with one logo per row.

    Args:
        output_stream: The destination of the PNG.
        titled_matrices: (title, frequencies) pairs. The frequencies have shape (position, 4), with
            the columns A, C, G and T.
    """
    height = 0.5 + 1.3 * len(titled_matrices)
    with open_png_figure(output_stream, width_inches=7, height_inches=height) as figure:
        margins = {"top": 1 - 0.4 / height, "bottom": 0.2 / height, "hspace": 0.45}
        axes_grid = figure.subplots(len(titled_matrices), squeeze=False, gridspec_kw=margins)
        for axes, (title, frequencies) in zip(axes_grid[:, 0], titled_matrices, strict=True):
            information_bits = (frequencies * np.log2(4 * frequencies)).sum(1, keepdims=True)
            letter_heights = pd.DataFrame(frequencies * information_bits, columns=list("ACGT"))
            logomaker.Logo(letter_heights, ax=axes)
            axes.set(ylim=(0, 2), ylabel="bits", xticks=[])
            axes.set_title(title, loc="left", fontsize=9)
