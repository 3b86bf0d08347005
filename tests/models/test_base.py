import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy
from helpers import GOLDEN_DIRECTORY

from tfscale.models.registry import NetworkSpec

# The SHA-256 prefix of each architecture's stored names, in order. The import of Keras weights
# and the optimizer state in a checkpoint depend on the order, which a weight file does not record.
STORED_NAME_DIGESTS = {
    "atlas": "6c2b92b3aa41eaeb",
    "leopard": "103a9fb5598873f0",
    "leopard-200bp": "103a9fb5598873f0",
    "gnet": "3f155ea3d3ae7bcb",
    "fcnsignal": "218ff96c0fa8acf7",
    "bpnet": "64fc2d00445dde73",
}


@pytest.mark.parametrize("architecture", STORED_NAME_DIGESTS)
def test_export_weights_preserves_released_order(architecture):
    names = NetworkSpec.from_architecture(architecture).build_network().export_weights()
    actual = hashlib.sha256(" ".join(names).encode()).hexdigest()
    assert actual.startswith(STORED_NAME_DIGESTS[architecture])


@pytest.mark.parametrize("architecture", STORED_NAME_DIGESTS)
def test_released_weights_round_trip(architecture):
    model_directory = GOLDEN_DIRECTORY / "models" / architecture
    (member,) = json.loads((model_directory / "card.json").read_text())["members"]
    (weights_path,) = model_directory.rglob("*.safetensors")
    expected = safetensors.numpy.load_file(weights_path)
    actual = NetworkSpec(**member["network"]).build_network(expected).export_weights()
    np.testing.assert_equal(actual, expected)


def test_load_weights_requires_every_name_only_if_strict():
    network = NetworkSpec.from_architecture("atlas").build_network()
    weights = {"scan.log_reach": np.float32([2])}
    network.load_weights(weights, strict=False)
    assert network.motif_scanner.log_radius.tolist() == [2]
    with pytest.raises(RuntimeError, match="Missing key"):
        network.load_weights(weights)
