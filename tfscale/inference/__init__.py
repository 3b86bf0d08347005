"""Predictors, which run trained networks over long ranges of a genome."""
