"""Saliency and motifs: the inputs on which the predictions of a network depend."""
