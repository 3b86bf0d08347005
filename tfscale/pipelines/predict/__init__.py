"""`submit predict`: a bigWig, called sites and metrics for each TF and cell. See `pipeline`."""
