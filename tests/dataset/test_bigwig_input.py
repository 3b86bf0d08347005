import numpy as np
import pytest
from helpers import write_bigwig

from tfscale.config.job_config import ReadFilterConfig
from tfscale.config.sample_sheet import ACCESSIBILITY, Sample
from tfscale.dataset.coverage import Coverage, Replicate
from tfscale.errors import InputError
from tfscale.formats.peaks import read_peaks
from tfscale.genome.assembly import Assembly
from tfscale.progress import Progress
from tfscale.store.workdir import Workdir

ASSEMBLY = Assembly({"chr1": 100, "chr2": 100})
SIGNAL = np.ones(100, np.float32)


def summarize_bigwig(directory, values_by_contig, assembly=ASSEMBLY, sample_format=""):
    path = str(directory / "track.bw")
    write_bigwig(path, values_by_contig)
    workdir = Workdir(str(directory))
    sample = Sample("cell", ACCESSIBILITY, "", path, format=sample_format)
    replicate = Replicate.from_sample(sample, ReadFilterConfig(), assembly, workdir)
    progress = Progress()
    Coverage.from_replicates([replicate], assembly, workdir).log_bigwigs(progress)
    return dict(progress.input_summaries.keys())[path]


def test_bigwig_with_much_signal_on_unknown_contigs_is_rejected(tmp_path):
    values_by_contig = {"chr1": SIGNAL, "CM000664.9": SIGNAL}
    with pytest.raises(InputError, match=r"100 of 200 bases .* has CM000664\.9"):
        summarize_bigwig(tmp_path, values_by_contig)

    assembly = Assembly(ASSEMBLY.sizes, skips_unknown_contigs=True)
    actual = summarize_bigwig(tmp_path, values_by_contig, assembly)
    assert actual == "bigWig; 1 of 2 chromosomes used; 1 that the genome lacks (CM000664.9)"


def test_label_bigwig_with_many_labels_on_unknown_contigs_is_rejected(tmp_path):
    path = str(tmp_path / "labels.bw")
    write_bigwig(path, {"chr1": SIGNAL, "CM000664.9": SIGNAL})
    with pytest.raises(InputError, match="100 of 200 bases are on chromosomes that the genome"):
        read_peaks(path, ASSEMBLY)


def test_genome_may_be_a_subset_of_the_bigwig(tmp_path):
    actual = summarize_bigwig(tmp_path, {"chr1": SIGNAL, "chr2": SIGNAL, "LG3": SIGNAL})
    assert actual == "bigWig; 2 of 3 chromosomes used; 1 that the genome lacks (LG3)"


def test_empty_scaffold_is_no_loss(tmp_path):
    actual = summarize_bigwig(tmp_path, {"1": SIGNAL, "scaffold": np.zeros(900, np.float32)})
    assert actual == "bigWig; 1 of 2 chromosomes used; 1 that the genome lacks (scaffold)"


def test_format_must_agree_with_signature(tmp_path):
    actual = summarize_bigwig(tmp_path, {"chr1": SIGNAL}, sample_format="bigwig")
    assert actual == "bigWig; 1 of 1 chromosomes used"
    with pytest.raises(InputError, match="format is 'bedgraph', but the file is a bigWig"):
        summarize_bigwig(tmp_path, {"chr1": SIGNAL}, sample_format="bedgraph")

    path = tmp_path / "track.bedGraph"
    path.write_text("chr1\t0\t5\t1\n")
    sample = Sample("cell", ACCESSIBILITY, "", str(path), format="bigwig")
    with pytest.raises(InputError, match="not a bigWig"):
        Replicate.from_sample(sample, ReadFilterConfig(), ASSEMBLY, Workdir(str(tmp_path)))
