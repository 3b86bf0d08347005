"""Writes the table of variants, which has a row for each allele in each TF and cell."""

import heapq
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import batched
from typing import BinaryIO

import numpy as np

from tfscale.formats.tsv import FieldValue, encode_table
from tfscale.pipelines.variants.alleles import AlleleStore
from tfscale.pipelines.variants.orientation import STATUS_SCORED
from tfscale.store.records import ShardSet

# The Arrow type of each column.
COLUMN_TYPES = {
    "chrom": "string",
    "pos": "int64",
    "id": "string",
    "ref": "string",
    "alt": "string",
    "tf": "string",
    "cell": "string",
    "ref_score": "float",
    "alt_score": "float",
    "difference": "float",
    "log2_ratio": "float",
    "status": "string",
    "orientation": "string",
    "effect_allele": "string",
}
COLUMN_NAMES = list(COLUMN_TYPES)
CELL_COLUMN_INDEX = COLUMN_NAMES.index("cell")
DIFFERENCE_COLUMN_INDEX = COLUMN_NAMES.index("difference")
STATUS_COLUMN_INDEX = COLUMN_NAMES.index("status")

STATUS_NO_ACCESSIBILITY = "no accessibility on the chromosome"
MAX_REPORT_ROWS = 50
ROW_BATCH_SIZE = 1 << 16

type VariantRow = tuple[FieldValue, ...]


class VariantTable:
    """Joins alleles with their scores, and accumulates a summary as the rows are written.

    Attributes:
        allele_store: The alleles.
        shards: The scores: one shard for each batch of alleles, with (tf, cell) keys.
        top_rows: The rows with the largest absolute difference, in descending order.
        unscored_counts_by_cell: The number of rows with STATUS_NO_ACCESSIBILITY.
    """

    def __init__(self, allele_store: AlleleStore, shards: ShardSet) -> None:
        self.allele_store = allele_store
        self.shards = shards
        self.top_rows: list[VariantRow] = []
        self.unscored_counts_by_cell = Counter[FieldValue]()

    def write(self, stream: BinaryIO, as_parquet: bool) -> None:
        """Write the rows as Parquet or TSV, in the list's order and then by TF and cell."""
        if as_parquet:
            _write_parquet(stream, self._iter_row_batches())
        else:
            _write_tsv(stream, self._iter_row_batches())

    def count_rows_by_status(self) -> dict[str, int]:
        """Return the number of written rows with each status."""
        pair_count = len(self.shards.record_keys)
        allele_counts = self.allele_store.read_counts().by_status
        row_counts = {status: count * pair_count for status, count in allele_counts.items()}
        unscored_count = self.unscored_counts_by_cell.total()
        if unscored_count:
            row_counts[STATUS_SCORED] -= unscored_count
            row_counts[STATUS_NO_ACCESSIBILITY] = unscored_count
        return row_counts

    def get_report_rows(self) -> list[dict[str, FieldValue]]:
        """Return `top_rows`, with their values by column name."""
        return [dict(zip(COLUMN_NAMES, row, strict=True)) for row in self.top_rows]

    def _iter_row_batches(self) -> Iterator[Sequence[VariantRow]]:
        for rows in batched(self._iter_rows(), ROW_BATCH_SIZE, strict=False):
            self._update_summary(rows)
            yield rows

    def _update_summary(self, rows: Sequence[VariantRow]) -> None:
        self.unscored_counts_by_cell.update(
            row[CELL_COLUMN_INDEX]
            for row in rows
            if row[STATUS_COLUMN_INDEX] == STATUS_NO_ACCESSIBILITY
        )
        changed_rows = [row for row in rows if row[DIFFERENCE_COLUMN_INDEX]]
        self.top_rows = heapq.nlargest(
            MAX_REPORT_ROWS, self.top_rows + changed_rows, key=_get_absolute_difference
        )

    def _iter_rows(self) -> Iterator[VariantRow]:
        pairs = sorted(self.shards.record_keys)
        for batch_index, shard_path in enumerate(self.shards.paths):
            alleles = self.allele_store.read_batch(batch_index)
            scores = self._read_scores(shard_path, pairs)
            for validated_allele, allele_scores in zip(alleles, scores, strict=True):
                allele, status, orientation, _ = validated_allele
                locus = allele.chrom, allele.pos, allele.id, allele.ref, allele.alt
                annotations = orientation, allele.effect_allele
                unscored_status = STATUS_NO_ACCESSIBILITY if status == STATUS_SCORED else status
                for pair, (ref_score, alt_score) in zip(pairs, allele_scores.tolist(), strict=True):
                    if math.isnan(ref_score):
                        yield *locus, *pair, None, None, None, None, unscored_status, *annotations
                        continue
                    difference = alt_score - ref_score
                    log2_ratio = None
                    if ref_score and alt_score:
                        log2_ratio = math.log2(alt_score / ref_score)
                    values = ref_score, alt_score, difference, log2_ratio
                    yield *locus, *pair, *values, status, *annotations

    def _read_scores(self, shard_path: str, pairs: Sequence[tuple[str, ...]]) -> np.ndarray:
        """Return a shard's scores as [allele, pair, (REF, ALT)]."""
        records = self.shards.read_shard(shard_path)
        return np.stack([records[pair]["scores"].reshape(-1, 2) for pair in pairs], axis=1)


def _get_absolute_difference(row: VariantRow) -> float:
    return abs(float(row[DIFFERENCE_COLUMN_INDEX] or 0))


def _write_tsv(stream: BinaryIO, row_batches: Iterable[Sequence[VariantRow]]) -> None:
    stream.write(encode_table([COLUMN_NAMES]))
    stream.writelines(map(encode_table, row_batches))


def _write_parquet(stream: BinaryIO, row_batches: Iterable[Sequence[VariantRow]]) -> None:
    import pyarrow as pa
    import pyarrow.parquet

    schema = pa.schema(COLUMN_TYPES)
    with pyarrow.parquet.ParquetWriter(stream, schema) as writer:
        for rows in row_batches:
            columns = [list(column) for column in zip(*rows, strict=True)]
            writer.write_table(pa.table(columns, schema=schema))
