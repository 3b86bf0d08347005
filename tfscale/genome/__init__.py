"""Genomic coordinates, sequence, labels and tracks, as numpy arrays."""
