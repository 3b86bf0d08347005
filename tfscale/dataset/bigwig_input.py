"""Recognizes a bigWig in the sample sheet, and checks the row's `format` against it."""

from tfscale.config.sample_sheet import Sample
from tfscale.errors import InputError
from tfscale.formats import bigwig_reader

BIGWIG_FORMAT = "bigwig"


def is_bigwig_sample(sample: Sample) -> bool:
    """Return whether the file of `sample` is a bigWig.

    Raises:
        InputError: `sample.format` contradicts the file's signature.
    """
    is_bigwig = bigwig_reader.is_bigwig(sample.path)
    if is_bigwig and sample.format not in ("", BIGWIG_FORMAT):
        reason = f"format is {sample.format!r}, but the file is a bigWig"
        raise InputError(sample.path, reason, f"Set format to {BIGWIG_FORMAT}, or omit it.")
    if not is_bigwig and sample.format == BIGWIG_FORMAT:
        reason = f"format is {sample.format!r}, but the file is not a bigWig"
        raise InputError(sample.path, reason, "Correct the path, or omit format.")
    return is_bigwig
