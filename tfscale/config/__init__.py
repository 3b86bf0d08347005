"""The schemas and parsers of the job file and the sample sheet."""
