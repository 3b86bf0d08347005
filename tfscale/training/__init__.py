"""Sampling, the training loop, validation and calibration."""
