"""Forward simulation, against PyMC's draws given the same parameters."""

from collections.abc import Iterator

import numpy as np
import pymc as pm
import scipy

from zoo.checks.conformance.sample import Comparison, Sample
from zoo.fits.simulation import simulate_forward
from zoo.graph.evaluation import find_free_ancestors
from zoo.inference.settings import create_rng

REPLICATE_COUNT = 200
# The probability that one comparison fails by chance.
SIGNIFICANCE_LEVEL = 1e-6
SUMMARIES = {
    "first value": lambda values: values[:, 0],
    "mean": lambda values: values.mean(axis=1),
    "sd": lambda values: values.std(axis=1),
    "sd of steps": lambda values: np.diff(values, prepend=values[:, :1]).std(axis=1),
}


def compare_simulations(sample: Sample) -> Iterator[Comparison]:
    """Redraw the latent variables given the parameters, then each response given all else."""
    declaration = sample.declaration
    # A collapsed variable is declared given the data, so both sides hold it at its draw.
    if latent_names := sorted(declaration.redrawn - declaration.collapsed):
        yield from _compare_draws(sample, latent_names)
    for name in declaration.responses:
        yield from _compare_draws(sample, [name])


def _compare_draws(sample: Sample, names: list[str]) -> Iterator[Comparison]:
    """The error is the Kolmogorov-Smirnov distance between the distributions of a summary."""
    declaration, graph = sample.declaration, sample.declaration.pymc
    held = {name: values for name, values in sample.points[0].items() if name not in names}
    # In the graph, a response takes the observed values of the others.
    fixed_names = set(declaration.responses) - set(names)
    for variable in (*graph.free_RVs, *graph.deterministics):
        is_constant = all(source.name in held for source in find_free_ancestors(graph, variable))
        if is_constant and variable.name not in declaration.unstored:
            fixed_names.add(variable.name)
    draw, rng = sample.draws.isel(draw=[0]), create_rng(sample.seed, f"check {names[0]}")
    simulations = [
        simulate_forward(declaration, draw, rng, fixed_names) for _ in range(REPLICATE_COUNT)
    ]
    intervened = pm.do(graph, held)
    variables = [intervened[name] for name in names]
    drawn = pm.draw(variables, REPLICATE_COUNT, random_seed=rng, mode="FAST_COMPILE")
    tolerance = np.sqrt(-np.log(SIGNIFICANCE_LEVEL / 2) / REPLICATE_COUNT)
    for name, expected in zip(names, drawn, strict=True):
        rows = declaration.design.training_rows if name in declaration.responses else slice(None)
        actual = [simulation[name][rows] for simulation in simulations]
        samples = [np.reshape(x, (REPLICATE_COUNT, -1)).astype(float) for x in (actual, expected)]
        for label, summarize in SUMMARIES.items():
            distance = scipy.stats.ks_2samp(*map(summarize, samples), method="asymp").statistic
            yield Comparison(f"{label} of {name}", distance, tolerance)
