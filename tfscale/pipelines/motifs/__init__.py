"""`submit motifs`: extracts the sequence motifs that a model has learned."""
