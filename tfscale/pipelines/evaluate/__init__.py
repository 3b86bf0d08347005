"""`submit evaluate`: scores models, prediction files and baselines against measured data."""
