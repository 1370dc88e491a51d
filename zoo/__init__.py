"""Published models of environmental epidemiology, declared in PyMC."""

import inspect
from typing import Any

from zoo._gc import pause_garbage_collection

with pause_garbage_collection():
    from zoo import terms
    from zoo.checks.conformance.check_model import check_model
    from zoo.checks.diagnostics.diagnosis import Diagnosis, diagnose
    from zoo.checks.loo.comparison import compare
    from zoo.checks.loo.densities import add_log_likelihood
    from zoo.checks.loo.score import Score, loo
    from zoo.checks.placebo import Placebo, placebo_test
    from zoo.checks.predictive import plot_predictive, posterior_predictive
    from zoo.checks.prior_sensitivity import prior_sensitivity
    from zoo.checks.study import simulation_study
    from zoo.checks.study_result import Study
    from zoo.design.design import Design
    from zoo.design.shapes import PSpline, Strata, Threshold
    from zoo.design.splines import Spline
    from zoo.effects.burden.attributable import attributable
    from zoo.effects.comparison import contrast
    from zoo.effects.fitted import parameters, plot_risk
    from zoo.effects.lags.ambient import area_exposures, plot_ambient_risk, plot_surface, surface
    from zoo.effects.lags.classical_risk import classical_risk
    from zoo.effects.lags.relative_risk import relative_risk
    from zoo.effects.lags.response import (
        exposure_response,
        lag_response,
        least_risk,
        plot_lag_surface,
    )
    from zoo.effects.maps import plot_map
    from zoo.effects.mediation.decompositions import (
        four_way_decomposition,
        interventional_effects,
        proportion_mediated,
    )
    from zoo.effects.mediation.natural import (
        controlled_direct_effect,
        mediation_effects,
        mediator_response,
    )
    from zoo.effects.mediation.sensitivity import e_values, mediation_sensitivity
    from zoo.effects.mediation.trees import partial_dependence, variable_inclusion
    from zoo.effects.result import Effects, combine
    from zoo.exposure_models.affine import Affine, Ambient, monitor_variance_prior
    from zoo.exposure_models.simulator import Simulator
    from zoo.families import Family
    from zoo.fits.record import model_from
    from zoo.fits.sampling_report import sampling_report
    from zoo.inference.blas import limit_blas_threads
    from zoo.io.saving import load, save
    from zoo.model import Model
    from zoo.models.case_crossover import CaseCrossover
    from zoo.models.distributed_lag import DistributedLag, LagModel
    from zoo.models.latent_exposure import LatentExposure
    from zoo.models.mediation import Mediation
    from zoo.parallel.batch import FitsFailed, fit_many
    from zoo.pooling.estimates import Estimates
    from zoo.pooling.pool import pool
    from zoo.pooling.pooled_curves import PooledCurves
    from zoo.pooling.pooled_effects import Pooled
    from zoo.precisions import Hyperparameter, Precision
    from zoo.prediction.predict import predict
    from zoo.prediction.result import Prediction
    from zoo.priors import Prior
    from zoo.reporting.methods import describe_methods
    from zoo.reporting.sensitivity import run_sensitivity_analysis
    from zoo.reporting.sensitivity_result import Sensitivity

__all__ = [
    "Affine",
    "Ambient",
    "CaseCrossover",
    "Design",
    "Diagnosis",
    "DistributedLag",
    "Effects",
    "Estimates",
    "Family",
    "FitsFailed",
    "Hyperparameter",
    "LagModel",
    "LatentExposure",
    "Mediation",
    "Model",
    "PSpline",
    "Placebo",
    "Pooled",
    "PooledCurves",
    "Precision",
    "Prediction",
    "Prior",
    "Score",
    "Sensitivity",
    "Simulator",
    "Spline",
    "Strata",
    "Study",
    "Threshold",
    "add_log_likelihood",
    "area_exposures",
    "attributable",
    "check_model",
    "classical_risk",
    "combine",
    "compare",
    "contrast",
    "controlled_direct_effect",
    "describe_methods",
    "diagnose",
    "e_values",
    "exposure_response",
    "fit_many",
    "four_way_decomposition",
    "interventional_effects",
    "lag_response",
    "least_risk",
    "load",
    "loo",
    "mediation_effects",
    "mediation_sensitivity",
    "mediator_response",
    "model_from",
    "monitor_variance_prior",
    "parameters",
    "partial_dependence",
    "placebo_test",
    "plot_ambient_risk",
    "plot_lag_surface",
    "plot_map",
    "plot_predictive",
    "plot_risk",
    "plot_surface",
    "pool",
    "posterior_predictive",
    "predict",
    "prior_sensitivity",
    "proportion_mediated",
    "relative_risk",
    "run_sensitivity_analysis",
    "sampling_report",
    "save",
    "simulation_study",
    "surface",
    "terms",
    "variable_inclusion",
]

# Methods that call BLAS. Every subclass declares its model in `__post_init__`.
_LIMITED_METHODS = {
    Model: ("__post_init__", "attach", "build", "effects", "fit", "prior_predictive"),
    CaseCrossover: ("maximum_likelihood",),
    DistributedLag: ("maximum_likelihood",),
    LatentExposure: ("fit", "leave_monitors_out"),
    Mediation: ("effects",),
    PooledCurves: ("effects", "plot", "predict", "predict_curve"),
}


def _limit_public_computations() -> None:
    """Run every exported function, and each of `_LIMITED_METHODS`, with one BLAS thread."""
    for name in __all__:
        if inspect.isfunction(function := globals()[name]):
            globals()[name] = wrapper = limit_blas_threads(function)
            # Pickle looks a function up by module and name, and must find the wrapper.
            wrapper.__module__ = __name__
    for owner, names in _LIMITED_METHODS.items():
        for name in names:
            setattr(owner, name, limit_blas_threads(getattr(owner, name)))


_limit_public_computations()


def __getattr__(name: str) -> Any:
    # Imported lazily, because importing Numba is slow.
    if name == "ConjugateBART":
        from zoo.inference.bart.step import ConjugateBART

        return ConjugateBART
    raise AttributeError(f"module 'zoo' has no attribute {name!r}")
