import gzip
from pathlib import Path

import pytest

from tfscale import limits

LONG_LINE_GZIP = gzip.compress(b"A" * (limits.MAX_LINE_LENGTH + 5), compresslevel=1)
TOO_MANY_CONTIGS = b"".join(b">%d\nA\n" % index for index in range(limits.MAX_CONTIGS + 1))
TOO_MANY_ROWS = b"cell,kind,tf,path\n" + b"a,peaks,b,c\n" * (limits.MAX_SAMPLE_SHEET_ROWS + 1)


@pytest.mark.parametrize(
    ("file_name", "content"),
    [
        pytest.param("genome.fa", TOO_MANY_CONTIGS, id="fasta-contigs"),
        pytest.param("genome.fa", b">" + b"x" * 2 * limits.MAX_LINE_LENGTH, id="fasta-header"),
        pytest.param("samples.csv", TOO_MANY_ROWS, id="sample-sheet-rows"),
        pytest.param("tfscale.yaml", b"#" * (limits.MAX_JOB_FILE_LENGTH + 1), id="job-file"),
        pytest.param("samples.csv", LONG_LINE_GZIP, id="sample-sheet-line"),
        pytest.param("TFA.beta.bed", LONG_LINE_GZIP, id="peaks-line"),
        pytest.param("beta.bw", LONG_LINE_GZIP, id="accessibility-line"),
    ],
)
def test_check_rejects_input_exceeding_limit(tfscale_cli, dataset_directory, file_name, content):
    Path(file_name).write_bytes(content)
    message = tfscale_cli("check", expected_exit_code=2).err
    assert file_name in message
    assert "the limit of" in message
