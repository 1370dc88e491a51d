"""The built-in families, by name."""

from zoo.arguments import validate_choice
from zoo.families.binomial import Binomial
from zoo.families.family import Family
from zoo.families.negbinomial import NegativeBinomial
from zoo.families.negbinomial2 import NegativeBinomial2
from zoo.families.normal import Normal
from zoo.families.poisson import Poisson
from zoo.families.quasipoisson import QuasiPoisson

FAMILIES: dict[str, Family] = {
    family.name: family
    for family in (
        QuasiPoisson(),
        NegativeBinomial(),
        NegativeBinomial2(),
        Poisson(),
        Binomial(),
        Normal(),
    )
}


def get_family(family: str | Family) -> Family:
    """Return the family that a model's ``family`` argument names or is."""
    if isinstance(family, Family):
        return family
    if isinstance(family, type) and issubclass(family, Family):
        raise ValueError(f"family must be an instance, not a class: pass {family.__name__}().")
    validate_choice("Unless it is a zoo.Family, family", family, FAMILIES)
    return FAMILIES[family]
