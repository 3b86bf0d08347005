"""The BPNet architecture."""
