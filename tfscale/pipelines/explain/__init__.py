"""`explain`: the prediction, saliency and inputs at one locus. See `pipeline`."""
