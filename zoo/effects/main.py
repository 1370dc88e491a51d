"""The effects that are reported for a fit by default."""

import xarray as xr

from zoo.effects.context import LaggedFitContext
from zoo.effects.fitted import compute_parameter_effects
from zoo.effects.increments import get_default_increment
from zoo.effects.lags.relative_risk import compute_separate_risks, relative_risk
from zoo.effects.lags.response import exposure_response
from zoo.effects.result import Effects
from zoo.fits.record import get_cached_model
from zoo.terms.lags import CrossBasis, LagTerms


def compute_main_effects(idata: xr.DataTree) -> Effects:
    """Return the result of the `effects` method of the fit's model."""
    return get_cached_model(idata).effects(idata)


def compute_default_effects(idata: xr.DataTree) -> Effects:
    """Return relative risks for a count model with a lagged exposure, or else the parameters."""
    declaration = get_cached_model(idata).declaration
    features = declaration.find(LagTerms)
    if not features or declaration.responses["outcome"].family.link.ratio_name is None:
        return compute_parameter_effects(idata)
    if curves := declaration.find(CrossBasis):
        return exposure_response(idata, exposure=curves[0].exposure)
    amounts = {terms.exposure: get_default_increment(terms.values) for terms in features}
    if len(amounts) > 1:
        return compute_separate_risks(LaggedFitContext(idata), amounts)
    return relative_risk(idata, per=amounts)
