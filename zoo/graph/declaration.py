"""The PyMC model that is being declared, and the priors and hints that its terms register."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pymc as pm

from zoo._compat import get_pymc_bart_settings
from zoo.arguments import format_suggestion
from zoo.design.design import Design
from zoo.graph.draws import Draws
from zoo.graph.evaluation import Evaluator, find_free_ancestors
from zoo.graph.response import Response
from zoo.graph.term import Term
from zoo.priors import Parameter, Prior, Priors
from zoo.priors.checking import validate_prior
from zoo.priors.variables import Declared

# Maps one draw of all upstream variables to new values, keyed by name.
type SimulationStep = Callable[[Draws, np.random.Generator], Mapping[str, np.ndarray]]

_current: ContextVar[Declaration] = ContextVar("declaration")


class Observations(NamedTuple):
    """Observed values that the model describes, which a simulation redraws."""

    dim: str
    index: pd.Index
    values: np.ndarray


def get_current_declaration() -> Declaration:
    try:
        return _current.get()
    except LookupError:
        raise ValueError("A term can be used only inside the `declare` of a zoo.Model.") from None


class Declaration:
    """The single definition of a model, from which everything else is derived.

    Attributes:
        pymc: The PyMC model.
        priors: Every named prior.
        scaled_defaults: The default priors that are scaled to the data, where the user chose none.
            In a model from a saved fit, `priors` has the saved ones instead.
        declared: Each named parameter's graph variables.
        terms: The hint of each term, by its tensor.
        responses: Each column that is modelled row by row, by its name in the model.
        features: Other objects that terms register for samplers and effect helpers. See `find`.
        equations: The model in a few lines of text.
        observations: The observed values that a simulation must redraw, by name.
        simulation: The steps of a forward simulation.
        redrawn: The latent variables that those steps draw.
        collapsed: Variables that are declared given the data, so that PyMC cannot draw their prior.
        unstored: Deterministics that a fit does not store, because it can recompute them.
        float32_variables: Variables stored as float32, each with a mask of undefined elements.
        transforms: For `Model.build`, factories of transforms that improve plain PyMC's sampling.
        target_accept: The default for the samplers. A term with difficult geometry increases it.
    """

    def __init__(
        self, design: Design, chosen: Mapping[str, Any], preset: Mapping[str, Prior]
    ) -> None:
        self.design, self.priors = design, Priors(chosen)
        self.pymc = pm.Model(coords={"row": design.training_rows}, model=None)
        self.evaluate = Evaluator(self.pymc)
        self.scaled_defaults: dict[str, Prior] = {}
        self.declared: dict[str, Declared] = {}
        self.terms: dict[Any, Term] = {}
        self.responses: dict[str, Response] = {}
        self.features: list[Any] = []
        self.equations: list[str] = []
        self.observations: dict[str, Observations] = {}
        self.simulation: list[SimulationStep] = []
        self.redrawn: set[str] = set()
        self.collapsed: set[str] = set()
        self.unstored: set[str] = set()
        self.float32_variables: dict[str, np.ndarray | None] = {}
        self.transforms: list[Callable[[], dict[str, Any]]] = []
        self.target_accept = 0.8
        self._preset = preset
        self._defaulted_names: set[str] = set()
        self._unspecified_names: set[str] = set()

    @contextmanager
    def open(self) -> Iterator[None]:
        """Enter a context in which terms and PyMC variables are added to this model."""
        token = _current.set(self)
        try:
            with self.pymc:
                yield
        finally:
            _current.reset(token)
        self._validate_model()
        self._drop_hints_of_shared_autoregressions()

    def find[T](self, feature_type: type[T]) -> list[T]:
        return [feature for feature in self.features if isinstance(feature, feature_type)]

    def prior(self, parameter: Parameter, default: Prior, given: Prior | None = None) -> Any:
        """Declare a parameter. ``given`` is a prior that one of the model's arguments sets."""
        self.resolve(parameter, default, given)
        self.declared[parameter.name] = self.priors.declare(parameter.name)
        if (prior := self.priors[parameter.name]).is_nested and prior.distribution != "Truncated":
            self.target_accept = max(self.target_accept, 0.9)
        if prior.distribution == "Horseshoe":
            self.target_accept = max(self.target_accept, 0.98)
        return self.declared[parameter.name].tensor

    def resolve(self, parameter: Parameter, default: Prior, given: Prior | None = None) -> Prior:
        """Register and return a parameter's prior: a saved fit's, the user's, or `default`."""
        name = parameter.name
        prior = self.get_user_prior(parameter, default, given)
        if prior is None:
            self._unspecified_names.add(name)
        if name in self.design.choices.made["priors"]:
            prior = Prior.from_dict(self.design.choices.made["priors"][name])
        if prior is None:
            self._defaulted_names.add(name)
        self.priors.put(parameter, prior or default)
        return prior or default

    def get_user_prior(
        self, parameter: Parameter, default: Prior, given: Prior | None = None
    ) -> Prior | None:
        """Return the prior set by the user, by `given` or by the preset, if any."""
        if prior := self.priors.chosen.get(parameter.name, given):
            return validate_prior(prior, parameter, default)
        return self._preset.get(parameter.name)

    def revise_default(self, name: str, prior: Prior | Callable[[], Prior]) -> None:
        """Update the hyperparameters of a default prior that depends on later declarations.

        If they are expensive to compute, ``prior`` is a function, which is called on first use.
        """

        def apply_revision() -> Prior:
            revised_prior = prior if isinstance(prior, Prior) else prior()
            for key, shared_value in self.declared[name].arguments.items():
                shared_value.set_value(
                    np.full(shared_value.get_value().shape, revised_prior.parameters[key])
                )
            return revised_prior

        if name in self._unspecified_names and isinstance(prior, Prior):
            self.scaled_defaults[name] = prior
        if name in self._defaulted_names:
            parameter = self.priors.parameters[name]
            self.priors.put(
                parameter, apply_revision() if isinstance(prior, Prior) else apply_revision
            )

    def redraw(self, variable: Any) -> None:
        """Add a simulation step that redraws `variable` from its distribution in the graph."""
        op, is_free = variable.owner.op, variable in self.pymc.free_RVs
        arguments = op.dist_params(variable.owner)

        def simulate_variable(draw: Draws, rng: np.random.Generator) -> dict[str, np.ndarray]:
            parameter_values = [self.evaluate(argument, draw)[0] for argument in arguments]
            size = self.get_variable_shape(variable.name) if is_free and not op.ndim_supp else None
            return {variable.name: np.asarray(op.rng_fn(rng, *parameter_values, size))[None]}

        self.simulation.append(simulate_variable)
        if is_free:
            self.redrawn.add(variable.name)

    def get_variable_shape(self, name: str) -> tuple[int, ...]:
        dims = self.pymc.named_vars_to_dims.get(name, ())
        return tuple(len(self.pymc.coords[dim]) for dim in dims)

    def get_variable_coords(self, name: str, rank: int) -> dict[str, Any]:
        """Return a variable's labels by dimension, with None for an unlabelled dimension."""
        unnamed = [f"{name}_dim_{axis}" for axis in range(rank)]
        dims = self.pymc.named_vars_to_dims.get(name, unnamed)
        labels = {dim: self.pymc.coords.get(dim) for dim in dims}
        return {dim: None if x is None else np.array(x) for dim, x in labels.items()}

    def _drop_hints_of_shared_autoregressions(self) -> None:
        """Drop the hint of any autoregression that is used outside its response.

        A fit draws a hinted autoregression conditional on that one response.
        """
        model = self.pymc
        for response in self.responses.values():
            for term in response.autoregressions:
                other_tensors = [other.tensor for other in response.unhinted]
                other_tensors += [v for v in model.deterministics if v.name not in self.unstored]
                excluded_names = (term.name, response.name)
                other_tensors += [
                    v for v in (*model.basic_RVs, *model.potentials) if v.name not in excluded_names
                ]
                if any(
                    model[term.name] in find_free_ancestors(model, other) for other in other_tensors
                ):
                    unhinted_term = Term(name=term.name, tensor=term.tensor, text=term.text)
                    response.terms[response.terms.index(term)] = unhinted_term

    def _validate_model(self) -> None:
        if "outcome" not in self.responses:
            raise ValueError("`declare` must call zoo.terms.observe('outcome', ...).")
        self.responses = {"outcome": self.responses["outcome"], **self.responses}
        if self.pymc.discrete_value_vars:
            name = self.pymc.discrete_value_vars[0].name
            raise ValueError(f"The samplers need continuous parameters, and {name} is discrete.")
        for variable in self.pymc.free_RVs:
            if get_pymc_bart_settings(variable.owner.op) is not None:
                raise ValueError(
                    f"{variable.name} is a pymc_bart.BART variable, whose trees a fit cannot store "
                    "or evaluate at other inputs. For a measurement's mean, use zoo.terms."
                    "sum_of_trees, and fit(bart_sampler='pgbart') for pymc-bart's sampler."
                )
        for name in self.priors.chosen:
            if name not in self.priors:
                raise ValueError(
                    "This model has no prior named "
                    f"{name!r}.{format_suggestion(name, self.priors)} "
                    f"Its priors are {', '.join(self.priors)}."
                )
