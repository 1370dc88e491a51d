"""Error model for a sum of trees: white noise plus a latent first-order autoregression.

Given the trees, the two sds and the correlation are updated by Metropolis steps with the
autoregression integrated out. The white part of the errors is then drawn exactly.

The filter D subtracts from each row its coefficient times the previous row. It turns the
autoregression into independent innovations with variances q, so filtered errors with white
variance w have the tridiagonal covariance diag(q) + w D D'. Every step uses a factor of that.
"""

from typing import NamedTuple

import numpy as np
from numba import int64, uint64

from zoo.inference.bart.compiling import kernel, subroutine
from zoo.inference.latent_gaussian.hyperparameters import Hyperparameters

# The priors are tabulated, with an error of about 0.001 in the log density, so that a whole update
# runs in compiled code. The grid extends GRID_RADIUS on each side of the initial value.
GRID_RADIUS, GRID_POINT_COUNT = 12.0, 401
GRID = np.linspace(-GRID_RADIUS, GRID_RADIUS, GRID_POINT_COUNT)
TARGET_ACCEPT = 0.3
# A running determinant is rescaled to 1 when it leaves this range.
MIN_DETERMINANT, MAX_DETERMINANT = 1e-100, 1e100
# The rows of a factor M diag(1 / precision) M', where M is unit lower bidiagonal.
COEFFICIENT, SUBDIAGONAL, PRECISION = range(3)


class Problem(NamedTuple):
    """Value and log prior tables for sigma and the autoregression's sd and correlation."""

    values: np.ndarray
    log_priors: np.ndarray
    steps: np.ndarray  # time since the previous row; infinite at the first
    run_ends: np.ndarray  # by row: the index after its run of equal steps
    min_step: float


class State(NamedTuple):
    coordinates: np.ndarray
    proposal: np.ndarray  # covariance factor of the Metropolis proposal
    proposed: np.ndarray
    residuals: np.ndarray
    white_noise: np.ndarray
    buffer: np.ndarray
    factor: np.ndarray  # of the whole error
    smooth_factor: np.ndarray  # of the error minus its white part


def create_state(proposal: np.ndarray, row_count: int) -> State:
    coordinates, proposed = np.zeros((2, 3))
    return State(
        coordinates, proposal, proposed, *np.zeros((3, row_count)), *np.zeros((2, 3, row_count))
    )


def tabulate_priors(
    hyperparameters: Hyperparameters, names: list[str | None], steps: np.ndarray
) -> Problem:
    """Tabulate the priors. None in ``names`` fixes that parameter at 0 (no autoregression)."""
    tables = np.zeros((2, len(names), GRID_POINT_COUNT))
    for row, name in enumerate(names):
        if name in hyperparameters.names:
            index = hyperparameters.names.index(name)
            tables[:, row] = np.transpose(
                [hyperparameters.evaluate_parameter(index, x) for x in GRID]
            )
        elif name is not None:
            tables[0, row] = hyperparameters.fixed_values[name]
    log_priors = np.nan_to_num(tables[1], nan=-1e300, neginf=-1e300)
    return create_problem(tables[0], log_priors, steps)


def create_problem(values: np.ndarray, log_priors: np.ndarray, steps: np.ndarray) -> Problem:
    ends = np.r_[np.flatnonzero(steps[1:] != steps[:-1]) + 1, len(steps)]
    run_ends = np.repeat(ends, np.diff(ends, prepend=0))
    return Problem(values, log_priors, steps, run_ends, float(steps.min()))


@subroutine
def _interpolate_table(table: np.ndarray, coordinates: np.ndarray) -> tuple[float, float, float]:
    return (
        _interpolate_row(table[0], coordinates[0]),
        _interpolate_row(table[1], coordinates[1]),
        _interpolate_row(table[2], coordinates[2]),
    )


@subroutine
def _interpolate_row(values: np.ndarray, coordinate: float) -> float:
    position = (coordinate + GRID_RADIUS) / (2 * GRID_RADIUS) * (GRID_POINT_COUNT - 1)
    lower = int(position) - (position >= GRID_POINT_COUNT - 1)
    return values[lower] + (position - lower) * (values[lower + 1] - values[lower])


@kernel
def factor_covariance(
    problem: Problem, white_variance: float, sd: float, persistence: float, factor: np.ndarray
) -> float:
    """Fill ``factor`` for diag(q) + ``white_variance`` D D'. Return its log determinant.

    The recursion is on the leading minors, so that no row waits for a division in the previous one.
    """
    start, determinant, previous_determinant, log_scale = 0, 1.0, 0.0, 0.0
    precision = 0.0
    while start < len(problem.steps):
        coefficient, end = persistence ** problem.steps[start], problem.run_ends[start]
        square, off_diagonal = coefficient * coefficient, -white_variance * coefficient
        diagonal = sd * sd * (1 - square) + white_variance * (1 + square)
        for row in range(uint64(start), uint64(end)):
            minor = diagonal * determinant - off_diagonal * off_diagonal * previous_determinant
            factor[COEFFICIENT, row], factor[SUBDIAGONAL, row] = (
                coefficient,
                off_diagonal * precision,
            )
            precision = factor[PRECISION, row] = determinant / minor
            determinant, previous_determinant = minor, determinant
            if not MIN_DETERMINANT < determinant < MAX_DETERMINANT:
                end = int64(row) + 1
                break
        if not MIN_DETERMINANT < determinant < MAX_DETERMINANT:
            log_scale += np.log(determinant)
            determinant, previous_determinant = 1.0, precision
        start = end
    return log_scale + np.log(determinant)


@kernel
def compute_prediction_errors(factor: np.ndarray, series: np.ndarray, out: np.ndarray) -> float:
    """Fill ``out`` with the one-step errors. Return their precision-weighted sum of squares."""
    previous = error = total = 0.0
    for row in range(len(series)):
        filtered = series[row] - factor[COEFFICIENT, row] * previous
        previous, error = series[row], filtered - factor[SUBDIAGONAL, row] * error
        out[row] = error
        total += error * error * factor[PRECISION, row]
    return total


@subroutine
def _compute_log_posterior(problem: Problem, state: State, coordinates: np.ndarray) -> float:
    sigma, sd, persistence = _interpolate_table(problem.values, coordinates)
    log_priors = _interpolate_table(problem.log_priors, coordinates)
    deviance = factor_covariance(problem, sigma * sigma, sd, persistence, state.factor)
    deviance += compute_prediction_errors(state.factor, state.residuals, state.buffer)
    return log_priors[0] + log_priors[1] + log_priors[2] - deviance / 2


@subroutine
def update_parameters(
    rng: np.random.Generator, problem: Problem, state: State, step_count: int, tuning_rate: float
) -> None:
    """Update ``state.coordinates``. A positive ``tuning_rate`` also rescales the proposal."""
    coordinates, proposed, accepted_count = state.coordinates, state.proposed, 0
    current_logp = _compute_log_posterior(problem, state, coordinates)
    for _ in range(step_count):
        for row in range(3):
            proposed[row] = coordinates[row]
        is_in_grid = True
        for column in range(3):
            # At low persistence the posterior is a funnel, so the step scale is randomised.
            step = rng.standard_normal() * np.exp(rng.standard_normal())
            for row in range(column, 3):
                proposed[row] += state.proposal[row, column] * step
            is_in_grid &= abs(proposed[column]) < GRID_RADIUS
        if is_in_grid:
            proposed_logp = _compute_log_posterior(problem, state, proposed)
            if rng.random() < np.exp(proposed_logp - current_logp):
                for row in range(3):
                    coordinates[row] = proposed[row]
                current_logp = proposed_logp
                accepted_count += 1
    scaling = np.exp(tuning_rate * (accepted_count / step_count - TARGET_ACCEPT))
    for row in range(3):
        for column in range(3):
            state.proposal[row, column] *= scaling


@subroutine
def factor_components(problem: Problem, state: State) -> float:
    """Fill the factors at ``state.coordinates``. Return the variance of the white part.

    The noise variance limits how fast tree structures change. An autoregression is the sum of white
    noise, with variance up to its covariance's minimum eigenvalue, and a smoother process. Adding
    that variance to the noise leaves the model unchanged and makes the trees mix much faster.
    """
    sigma, sd, persistence = _interpolate_table(problem.values, state.coordinates)
    max_coefficient = abs(persistence) ** problem.min_step
    added_variance = 0.99 * sd * sd * (1 - max_coefficient) / (1 + max_coefficient)
    factor_covariance(problem, sigma * sigma, sd, persistence, state.factor)
    if sd > 0:
        factor_covariance(problem, -added_variance, sd, persistence, state.smooth_factor)
    return sigma * sigma + added_variance


@subroutine
def draw_white_part(rng: np.random.Generator, state: State, noise_variance: float) -> None:
    """Draw ``state.white_noise`` given ``state.residuals``, by Matheron's rule.

    Both components are drawn from the prior, and the white one is corrected by the residual.
    """
    factor, smooth_factor = state.factor, state.smooth_factor
    noise_sd, white_noise, solution = np.sqrt(noise_variance), state.white_noise, state.buffer
    if smooth_factor[PRECISION, 0] == 0:  # it is never filled if there is no autoregression
        for row in range(len(solution)):
            white_noise[row] = state.residuals[row]
        return
    previous = previous_innovation = error = 0.0
    for row in range(len(solution)):
        white_noise[row] = noise_sd * rng.standard_normal()
        innovation = rng.standard_normal() / np.sqrt(smooth_factor[PRECISION, row])
        remainder = state.residuals[row] - white_noise[row]
        filtered = remainder - factor[COEFFICIENT, row] * previous
        filtered -= innovation + smooth_factor[SUBDIAGONAL, row] * previous_innovation
        error = filtered - factor[SUBDIAGONAL, row] * error
        solution[row] = error * factor[PRECISION, row]
        previous, previous_innovation = remainder, innovation
    solve_term = filter_term = 0.0
    for row in range(len(solution) - 1, -1, -1):
        value = solution[row] - solve_term
        white_noise[row] += noise_variance * (value - filter_term)
        solve_term, filter_term = factor[SUBDIAGONAL, row] * value, factor[COEFFICIENT, row] * value
