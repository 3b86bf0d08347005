"""BPNet (Avsec et al. 2021) as the GNet paper compares it: one head, trained on log signal."""

from torch import Tensor, nn

from tfscale.models.base import ModelInputs
from tfscale.models.registry import NetworkSpec
from tfscale.models.signal_network import ChannelsLastConv, SignalNetwork

HIDDEN_CHANNELS = 64
OUTER_KERNEL_SIZE = 25
DILATED_LAYER_COUNT = 9


class BpNet(SignalNetwork):
    """A stack of residual convolutions whose dilation doubles at each layer."""

    def __init__(self, spec: NetworkSpec) -> None:
        super().__init__(spec)
        self.first = ChannelsLastConv(
            self.input_channel_count, HIDDEN_CHANNELS, OUTER_KERNEL_SIZE, is_padded=True
        )
        self.activation = nn.ReLU(inplace=True)
        self.dilated = nn.ModuleList(
            ChannelsLastConv(
                HIDDEN_CHANNELS, HIDDEN_CHANNELS, kernel_size=3, is_padded=True, dilation=2 << index
            )
            for index in range(DILATED_LAYER_COUNT)
        )
        # With a stride of 1, a transposed convolution is a convolution with its taps reversed.
        self.head = ChannelsLastConv(HIDDEN_CHANNELS, 1, OUTER_KERNEL_SIZE, is_padded=True)
        # After nine residual sums, a random head would start far outside the range of the targets.
        nn.init.zeros_(self.head.weight)

    def compute_logits(self, features: Tensor, inputs: ModelInputs) -> Tensor:
        x = self.activation(self.first(features[:, 0]))
        for conv in self.dilated:
            x = x + self.activation(conv(x))
        signal: Tensor = self.head(x)
        return signal[:, None, None, :, 0].float()
