"""`submit motifs`, with binding models that have learned the simulated motifs."""

import pytest

from tfscale.formats.motifs import read_motifs
from tfscale.genome.sequence import COMPLEMENT, decode_sequence
from tfscale.genome.simulation import SIMULATED_MOTIFS


@pytest.mark.parametrize(
    ("options_fixture", "expected_method", "tfs"),
    [("leopard_options", "attributions", ["TFA"]), ("atlas_options", "filters", SIMULATED_MOTIFS)],
)
def test_top_motif_of_binding_model_contains_simulated_motif(
    tfscale_cli, request, tmp_path, options_fixture, expected_method, tfs
):
    options = request.getfixturevalue(options_fixture)
    output = tfscale_cli("submit", "motifs", *options, "--out", tmp_path)
    assert expected_method in output.out
    motif_by_name = {motif.name: motif for motif in read_motifs(str(tmp_path / "motifs.meme"))}
    for tf in tfs:
        consensus_codes = motif_by_name[f"{tf}_1"].frequencies.argmax(axis=1) + 1
        consensus = decode_sequence(consensus_codes)
        reverse_complement = decode_sequence(COMPLEMENT[consensus_codes[::-1]])
        assert SIMULATED_MOTIFS[tf] in consensus or SIMULATED_MOTIFS[tf] in reverse_complement
