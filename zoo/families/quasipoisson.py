"""The quasi-Poisson family, whose dispersion is by default Pearson's estimate."""

from typing import Any

import pytensor.tensor as pt

from zoo.families.family import Family
from zoo.families.negbinomial import NegativeBinomial
from zoo.families.poisson import LinearVarianceFamily
from zoo.families.predictive import compute_double_poisson_logp, draw_counts
from zoo.priors import Prior
from zoo.priors.custom import CustomDistribution


class QuasiPoisson(LinearVarianceFamily):
    name = "quasipoisson"
    is_quasi = True
    scale_name, scale_units = "dispersion", "ratio"
    scale_meaning = "variance over mean, by default Pearson's estimate"
    # A placeholder for that estimate.
    scale_prior = Prior.from_value(1.0)

    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        return CustomDistribution.dist(
            pt.log(mean), scale, logp=_build_logp, random=draw_counts, dtype="int64"
        )

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        options = {"dtype": "int64", "class_name": self.title, "observed": observed, "dims": "row"}
        return CustomDistribution(name, eta, scale, logp=_build_logp, random=draw_counts, **options)

    def get_normalized_family(self) -> Family:
        return NegativeBinomial()


def _build_logp(value: Any, eta: Any, dispersion: Any) -> Any:
    return compute_double_poisson_logp(value, eta, dispersion, pt, pt.gammaln)
