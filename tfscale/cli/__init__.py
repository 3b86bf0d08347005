"""The command line: it converts options to job specs, and results to text."""
