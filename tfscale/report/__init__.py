"""Render results as an HTML report, PNG figures and an IGV session."""
