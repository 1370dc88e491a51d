"""Sparse prior precisions of latent Gaussian terms."""

from zoo.precisions.autoregression import Autoregression
from zoo.precisions.independent import Independent
from zoo.precisions.precision import Hyperparameter, Precision

__all__ = ["Autoregression", "Hyperparameter", "Independent", "Precision"]
