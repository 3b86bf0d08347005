"""Applies a trained model to a dataset."""
