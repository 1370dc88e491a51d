"""The random-effects meta-regression and its samplers."""
