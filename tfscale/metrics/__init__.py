"""Metrics of predictions, computed from statistics that are additive over shards."""
