"""The inputs of a job: resolving, validating and preparing them."""
