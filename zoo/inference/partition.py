"""The parts of a model that share no free variable."""

from dataclasses import dataclass
from typing import Any

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.response import Response
from zoo.graph.term import Linear, Trees


@dataclass(frozen=True)
class Part:
    """``factors`` are the variables, free and observed, and the potentials of its density."""

    factors: list[Any]
    free: list[str]
    responses: list[Response]

    @property
    def title(self) -> str:
        return self.responses[0].name.capitalize() if self.responses else self.free[0]

    @property
    def trees(self) -> list[Trees]:
        return [term for response in self.responses for term in response.get_terms(Trees)]

    @property
    def is_one_regression(self) -> bool:
        """Whether its density is one response's likelihood times the priors of its terms."""
        if len(self.responses) != 1 or len(self.factors) != len(self.free) + 1:
            return False
        (response,) = self.responses
        latent = any(term.latent for term in response.get_terms(Linear))
        return not (latent or response.unhinted)


def split_into_parts(declaration: Declaration) -> list[Part]:
    model = declaration.pymc
    groups: list[set[Any]] = []
    for factor in (*model.basic_RVs, *model.potentials):
        linked = {factor, *find_free_ancestors(model, factor)}
        overlapping = [group for group in groups if group & linked]
        groups = [group for group in groups if group not in overlapping] + [
            linked.union(*overlapping)
        ]
    parts = [
        Part(
            [factor for factor in (*model.basic_RVs, *model.potentials) if factor in group],
            [variable.name for variable in model.free_RVs if variable in group],
            [response for name, response in declaration.responses.items() if model[name] in group],
        )
        for group in groups
    ]
    # The outcome is first, so that the fit stores its sampler statistics.
    return sorted((part for part in parts if part.free), key=lambda part: part.title != "Outcome")
