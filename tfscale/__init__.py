"""Base-resolution transcription factor binding, across whole genomes and cell types."""

__version__ = "0.1.0.dev0"
