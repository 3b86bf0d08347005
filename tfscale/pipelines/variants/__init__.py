"""`submit variants`: the predicted effect of each allele of a list of variants. See `pipeline`."""
