"""The atlas architecture."""
