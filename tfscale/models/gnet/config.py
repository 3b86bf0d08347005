"""The declarations of GNet and FCNsignal. It does not import PyTorch."""

from tfscale.models.signal_config import build_signal_architecture

ARCHITECTURES = (
    build_signal_architecture(
        name="gnet",
        network_class="tfscale.models.gnet.network:GNet",
        relative_cost=5,
        options={"attention": "dual_external", "gates": True, "features": "all"},
    ),
    build_signal_architecture(
        name="fcnsignal",
        network_class="tfscale.models.gnet.network:FcnSignal",
        relative_cost=4,
    ),
)
