"""The cost model that decides whether work runs on Ray or in the calling process.

Each estimate is in seconds of one CPU core. The rates are approximate: they only have to separate
work that takes less time than Ray's start-up from work that takes more.
"""

# Work that one core finishes in less time than this gains nothing from starting Ray.
RAY_BREAK_EVEN_SECONDS = 10.0

# Running Leopard's network over one base. An architecture states its cost relative to this.
SECONDS_PER_INFERENCE_BASE = RAY_BREAK_EVEN_SECONDS / 20_000_000
# Writing one shard of one track, as Arrow or as a bigWig.
SECONDS_PER_TRACK_SHARD = RAY_BREAK_EVEN_SECONDS / 64
# Converting one shard of the genome.
SECONDS_PER_SEQUENCE_SHARD = RAY_BREAK_EVEN_SECONDS / 160
# Parsing one byte of a file of reads or fragments.
SECONDS_PER_STREAMED_BYTE = RAY_BREAK_EVEN_SECONDS / (1 << 29)
# Counting one byte of a BAM file by region. Threads already use this machine's cores for that, so
# the rate is a sixteenth of one core's.
SECONDS_PER_THREADED_BAM_BYTE = RAY_BREAK_EVEN_SECONDS / (1 << 33)
# Fitting one TF's logistic regression.
SECONDS_PER_REGRESSION = 0.6
# Predicting and scanning one window for motif discovery.
SECONDS_PER_MOTIF_WINDOW = RAY_BREAK_EVEN_SECONDS / 8000
# Reading one base of one cell's track and adding it to the correlation sums.
SECONDS_PER_CORRELATED_BASE = RAY_BREAK_EVEN_SECONDS / 2_000_000_000


def is_worth_distributing(estimated_seconds: float) -> bool:
    """Return whether work of this duration outweighs starting Ray and its worker processes."""
    return estimated_seconds >= RAY_BREAK_EVEN_SECONDS
