from tfscale.genome.sequence import decode_sequence, encode_sequence


def test_encode_sequence_ignores_soft_masking_and_maps_ambiguity_codes_to_n():
    assert decode_sequence(encode_sequence(b"ACGTacgtNnRY")) == b"ACGTACGTNNNN"
