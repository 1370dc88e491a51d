"""Families as a user would write them, outside the package."""

import pymc as pm

import zoo
from zoo.families import IDENTITY, LOGIT


class Gamma(zoo.Family):
    scale_name = "shape"
    scale_prior = zoo.Prior("LogNormal", mu=2, sigma=2)

    def create_distribution(self, mean, scale, trials):
        return pm.Gamma.dist(alpha=scale, beta=scale / mean)

    def compute_variance(self, mean, scale, trials):
        return mean**2 / scale


class BetaBinomial(zoo.Family):
    link = LOGIT
    has_trials = True
    scale_name = "concentration"
    scale_prior = zoo.Prior("LogNormal", mu=4, sigma=2)

    def create_distribution(self, mean, scale, trials):
        return pm.BetaBinomial.dist(n=trials, alpha=mean * scale, beta=(1 - mean) * scale)

    def compute_variance(self, mean, scale, trials):
        return trials * mean * (1 - mean) * (scale + trials) / (scale + 1)


class StudentT(zoo.Family):
    nu: float = 5

    link = IDENTITY
    scale_name = "sigma"
    scale_prior = zoo.Prior("HalfNormal", sigma=100)

    def create_distribution(self, mean, scale, trials):
        return pm.StudentT.dist(nu=self.nu, mu=mean, sigma=scale)

    def compute_variance(self, mean, scale, trials):
        return scale**2 * self.nu / (self.nu - 2)
