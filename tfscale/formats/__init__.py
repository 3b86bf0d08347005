"""Readers and writers for third-party file formats."""
