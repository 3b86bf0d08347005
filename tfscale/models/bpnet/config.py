"""The declaration of BPNet. It does not import PyTorch."""

from tfscale.models.signal_config import build_signal_architecture

ARCHITECTURES = (
    build_signal_architecture(
        name="bpnet",
        network_class="tfscale.models.bpnet.network:BpNet",
        relative_cost=12,
    ),
)
