"""Pointwise log-likelihoods, cross-validation and model comparison."""
