"""The likelihoods of a response, and their predictive distributions."""

from zoo.families.family import Family
from zoo.families.links import IDENTITY, LOG, LOGIT
from zoo.families.registry import get_family

__all__ = ["IDENTITY", "LOG", "LOGIT", "Family", "get_family"]
