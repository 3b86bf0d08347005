"""The GNet and FCNsignal architectures."""
