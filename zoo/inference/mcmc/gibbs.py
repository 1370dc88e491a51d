"""Linear regression with normal priors and a scaled inverse chi-square variance."""

import numpy as np
import scipy

from zoo.graph.response import Response
from zoo.inference.latent_gaussian.structure import Structure
from zoo.inference.settings import Sampling, create_rng

# The two blocks are nearly independent, so the chain converges in a few steps.
BURN_IN = 100


def compute_conditional(
    x: np.ndarray, y: np.ndarray, prior_mean: np.ndarray, prior_precision: np.ndarray, sigma: float
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and precision of the coefficients, given sigma."""
    precision = x.T @ x / sigma**2 + np.diag(prior_precision)
    rhs = y @ x / sigma**2 + prior_precision * prior_mean
    return scipy.linalg.cho_solve(scipy.linalg.cho_factor(precision), rhs), precision


def get_conjugate_prior(response: Response) -> tuple[float, float] | None:
    """``nu`` and ``scale``, if the residual sd has the conjugate prior."""
    prior = response.priors[str(response.scale)]
    if prior.distribution != "InverseChi" or prior.is_nested:
        return None
    return float(prior.parameters["nu"]), float(prior.parameters["scale"])


def sample(title: str, response: Response, sampling: Sampling) -> dict[str, np.ndarray]:
    """Each block of coefficients and the residual sd, by chain and draw."""
    structure, priors = Structure.from_response(response, sparse_terms=()), response.priors
    variance_prior = get_conjugate_prior(response)
    assert variance_prior is not None
    x, y = structure.multiply(np.eye(structure.size)), structure.y - structure.offset
    mean, sd = np.empty((2, structure.size))
    for name, positions in structure.positions.items():
        mean[positions], sd[positions] = priors.approximate_as_normal(name)
    coefficients, sigma = _run_chains(title, x, y, (mean, sd**-2.0), *variance_prior, sampling)
    draws = {
        name: coefficients[..., positions if priors.parameters[name].dim else positions[0]]
        for name, positions in structure.positions.items()
    }
    return draws | {str(response.scale): sigma}


def _run_chains(
    title: str,
    x: np.ndarray,
    y: np.ndarray,
    prior: tuple[np.ndarray, np.ndarray],
    nu: float,
    scale: float,
    sampling: Sampling,
) -> tuple[np.ndarray, np.ndarray]:
    """Coefficients and sigma, by chain and draw."""
    rng, initial_sigma = create_rng(sampling.seed, title), y.std()
    centre, precision = compute_conditional(x, y, *prior, initial_sigma)
    # Along these axes both the prior and the likelihood are diagonal, whatever sigma is.
    _, axes = scipy.linalg.eigh(np.diag(prior[1]), precision)
    data_precision = np.sum((x @ axes) ** 2, axis=0)
    prior_precision = prior[1] @ axes**2
    residual = y - x @ centre
    data_rhs, prior_rhs = residual @ x @ axes, prior[1] * (prior[0] - centre) @ axes

    steps = BURN_IN + sampling.draws
    coordinates = rng.standard_normal((steps, sampling.chains, len(centre)))
    variances = 1 / rng.chisquare(nu + len(y), (steps, sampling.chains, 1))
    variance, base_squares = initial_sigma**2, nu * scale**2 + residual @ residual
    for step in range(steps):
        posterior_precision = prior_precision + data_precision / variance
        coordinates[step] = (
            prior_rhs + data_rhs / variance + coordinates[step] * np.sqrt(posterior_precision)
        ) / posterior_precision
        squares = np.sum(
            coordinates[step] * (data_precision * coordinates[step] - 2 * data_rhs),
            -1,
            keepdims=True,
        )
        variance = variances[step] = variances[step] * (base_squares + squares)
    coefficients = centre + coordinates[BURN_IN:] @ axes.T
    return coefficients.swapaxes(0, 1), np.sqrt(variances[BURN_IN:, :, 0].T)
