"""Accessors for the internals of a declared model."""

import json

from zoo.fits.predictions import Predictions
from zoo.graph.term import Linear
from zoo.inference import planner


def columns(model, response="outcome"):
    """Each block's design matrix, by the name of its coefficients."""
    terms = model.declaration.responses[response].get_terms(Linear)
    return {term.name: term.matrix.values for term in terms}


def observed(model):
    return {name: response.observed for name, response in model.declaration.responses.items()}


def predictive(model, draws, response="outcome", rows=slice(None)):
    return Predictions(model.declaration.responses[response], draws).predict(rows)


def feature(model, kind):
    return model.declaration.find(kind)[0]


def whitened(model):
    """The outcome's part of the model, in the coordinates that it is sampled in."""
    model.priors.get_fixed_values()
    return planner.whiten(model.declaration, planner.split_into_parts(model.declaration)[0])


def samplers(fit):
    return json.loads(fit.declaration.sampling)["samplers"]
