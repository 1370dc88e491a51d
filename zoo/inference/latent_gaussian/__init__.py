"""Gaussian approximations to models whose terms are normal given a few hyperparameters."""
