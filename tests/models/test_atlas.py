import numpy as np
import torch
from helpers import build_random_atlas, build_random_inputs
from torch.nn import functional

from tfscale.genome import motif_init
from tfscale.genome.sequence import COMPLEMENT, decode_sequence, encode_sequence
from tfscale.models.atlas.encoders import MAX_MATCH_RADIUS, compute_moving_averages
from tfscale.models.atlas.network import upsample_bins


def test_atlas_is_equivariant_under_reverse_complement():
    network = build_random_atlas()
    inputs = build_random_inputs(2048, window_count=2, cell_count=2)
    reversed_inputs = inputs.map_tensors(lambda tensor: tensor.flip(-1))
    complement = torch.from_numpy(COMPLEMENT)[reversed_inputs.sequence.int()]
    expected = network(inputs)
    assert expected.shape == (2, 2, 3, 2048)
    assert expected.std(-1).min() > 0.05
    actual = network(reversed_inputs._replace(sequence=complement)).flip(-1)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)


def test_motif_scanner_matches_direct_sum():
    network = build_random_atlas()
    scanner = network.motif_scanner
    one_hot_bases = network.encode_one_hot(build_random_inputs(512).sequence)
    filters = scanner.compute_filters()[1].flatten(0, 1).mT
    scores = functional.conv1d(one_hot_bases, filters, padding=12)
    odds = (scores[0].view(2, 2, -1) + scanner.bias[1][:, None]).exp().sum(1)
    distances = torch.arange(512)[:, None] - torch.arange(512)
    radius = scanner.log_radius[1].exp()
    total_odds = 1
    for strand_odds, sign in zip(odds, (1, -1), strict=True):
        relative_distances = (sign * distances - 10 * scanner.offset[1]).abs() / radius
        weights = ((1 - relative_distances) / scanner.log_softness[1].exp()).sigmoid()
        weights[distances.abs() > MAX_MATCH_RADIUS] = 0
        total_odds += strand_odds @ weights
    actual = scanner.build_scanner(torch.float32)(one_hot_bases)[0, 1]
    torch.testing.assert_close(actual, total_odds.log(), atol=1e-4, rtol=0)


def test_upsample_bins_matches_interpolate():
    x = torch.randn(2, 1, 40)
    torch.testing.assert_close(upsample_bins(x), functional.interpolate(x, 640, mode="linear"))


def test_moving_averages_match_average_pooling():
    x = torch.randn(2, 1, 40)
    expected = [
        functional.avg_pool1d(x, width, stride=1, padding=width // 2, count_include_pad=False)
        for width in (3, 31)
    ]
    torch.testing.assert_close(compute_moving_averages(x, (3, 31)), torch.cat(expected, 1))


def test_select_outputs_matches_full_network_across_tf_batches():
    network = build_random_atlas(output_count=19)
    inputs = build_random_inputs(256)
    actual = network.select_outputs([17, 2])(inputs)
    torch.testing.assert_close(actual, network(inputs)[:, :, [17, 2]])


def test_motif_init_finds_planted_kmer_on_either_strand():
    rng = np.random.default_rng(0)
    kmer = encode_sequence(b"TGACCTAAG")
    windows = rng.integers(1, 5, (200, 2 * motif_init.SUMMIT_FLANK_SIZE + 1), np.uint8)
    for index, window in enumerate(windows[:120]):
        start = motif_init.SUMMIT_FLANK_SIZE + rng.integers(-30, 20)
        window[start : start + len(kmer)] = kmer if index % 2 else COMPLEMENT[kmer[::-1]]
    frequencies = next(motif_init.find_enriched_motifs(windows))
    consensus = decode_sequence(frequencies.argmax(1) + 1)
    assert b"TGACCTAAG" in consensus or b"CTTAGGTCA" in consensus
    assert len(list(motif_init.find_enriched_motifs(windows[:1]))) == 1


def test_motif_filter_crops_wide_motif_to_informative_positions():
    kmer = encode_sequence(b"TGACCTAAG")
    frequencies = np.concatenate([np.full((30, 4), 0.25), np.eye(4)[kmer - 1]])
    is_informative = motif_init.build_motif_filter(frequencies).max(1) > 1
    assert np.flatnonzero(is_informative).tolist() == list(range(16, 25))
