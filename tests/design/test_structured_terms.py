"""The priors of smooths, random walks and BYM2 effects, and the formulas that declare them."""

import warnings

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import zoo
from zoo.design.design import Design
from zoo.precisions.bym2 import Bym2
from zoo.precisions.constrained import draw_constrained_normal
from zoo.precisions.intrinsic import build_car, build_random_walk, scale_field
from zoo.precisions.validation import validate_precision
from zoo.priors.checking import validate_prior
from zoo.priors.closed_forms import find_closed_form
from zoo.priors.parameter import Parameter

# A path of four areas, a pair, and an island.
PAIRS, AREA_COUNT = np.array([[0, 1], [1, 2], [2, 3], [4, 5]]), 7


def create_table(day_count=400):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"date": pd.date_range("2001", periods=day_count)})
    table["x"], table["z"] = rng.normal(size=(2, day_count)).round(1)
    table["g"] = rng.choice(["a", "b", "c"], day_count)
    return table.assign(y=rng.poisson(np.exp(4 + 0.3 * np.sin(2 * table.z) + 0.05 * table.x)))


TABLE = create_table()


def build_matrix(formula):
    return Design(data=TABLE, outcome="y", formulas=[formula]).matrix(formula)


def compute_covariance(matrix, constraints):
    basis = scipy.linalg.null_space(constraints)
    return basis @ np.linalg.inv(basis.T @ matrix @ basis) @ basis.T


def test_bym2_has_the_covariance_of_its_definition():
    precision = Bym2(build_car(AREA_COUNT, PAIRS), 1)
    values = {"sd": 0.7, "mixing": 0.6}
    actual = compute_covariance(precision.compute_matrix(values).toarray(), precision.constraints)
    blocks = []
    for size in (4, 2):
        differences = np.diff(np.eye(size), axis=0)
        block = np.linalg.pinv(differences.T @ differences)
        blocks.append(block / scipy.stats.gmean(block.diagonal()))
    expected = 0.7**2 * (0.4 * np.eye(7) + 0.6 * scipy.linalg.block_diag(*blocks, 1))
    np.testing.assert_allclose(actual[:7, :7], expected, atol=1e-12)
    validate_precision(Bym2(build_car(AREA_COUNT, PAIRS), 2), [values, {"sd": 2, "mixing": 0.1}])


@pytest.mark.parametrize("period", [None, 9])
@pytest.mark.parametrize("order", [1, 2])
def test_random_walk_penalises_the_differences(order, period):
    values = np.random.default_rng(0).normal(size=9)
    extended = values if period is None else np.r_[values, values[:order]]
    field = build_random_walk(5 + 3 * np.arange(9), order, period and 3 * period)
    assert values @ field.matrix @ values == pytest.approx(np.sum(np.diff(extended, order) ** 2))
    scaled = scale_field(field)
    covariance = compute_covariance(scaled.matrix.toarray(), scaled.constraints)
    assert scipy.stats.gmean(covariance.diagonal()) == pytest.approx(1)


def test_random_walk_allows_for_unequal_spacing():
    positions = np.array([0, 1, 4, 5, 10.0])
    first, second = (build_random_walk(positions, order, None) for order in (1, 2))
    steps = np.diff(np.eye(5), axis=0)
    covariance = steps @ np.linalg.pinv(first.matrix.toarray()) @ steps.T
    np.testing.assert_allclose(covariance, np.diag(np.diff(positions) / 2.5), atol=1e-12)
    np.testing.assert_allclose(second.matrix @ positions, 0, atol=1e-12)


def test_constrained_draws_have_the_constrained_covariance():
    field, rng = build_random_walk(np.arange(5.0), 2, None), np.random.default_rng(0)
    draws = [draw_constrained_normal(field.matrix, field.constraints, rng) for _ in range(400)]
    covariance = compute_covariance(field.matrix.toarray(), field.constraints)
    np.testing.assert_allclose(draws @ field.constraints.T, 0, atol=1e-9)
    eigenvalues, vectors = np.linalg.eigh(covariance)
    whitened = draws @ vectors[:, 2:] / np.sqrt(eigenvalues[2:])
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3), atol=4 * np.sqrt(2 / 400))


@pytest.mark.parametrize(("threshold", "probability"), [(0.5, 2 / 3), (0.8, 0.1)])
def test_mixing_prior_is_exponential_in_the_distance_from_independence(threshold, probability):
    field = build_car(AREA_COUNT, PAIRS)
    default = Bym2(field, 1).hyperparameters["mixing"].prior
    chosen = zoo.Prior("PCMixing", threshold=threshold, probability=probability)
    prior = validate_prior(chosen, Parameter("mixing", "", lower=0, upper=1), default)
    grid = (np.arange(2000) + 0.5) / 2000
    density = np.exp(pm.logp(prior.dist(), grid).eval(mode="FAST_COMPILE"))
    assert density.mean() == pytest.approx(1, abs=1e-3)
    assert (density * (grid < threshold)).mean() == pytest.approx(probability, abs=1e-3)

    basis = scipy.linalg.null_space(field.constraints)
    structured = np.linalg.inv(basis.T @ field.matrix @ basis)
    covariances = np.eye(5) + grid[:, None, None] * (structured - np.eye(5))
    distances = np.sqrt(
        np.trace(covariances, axis1=1, axis2=2) - 5 - np.linalg.slogdet(covariances)[1]
    )
    log_ratios = (
        np.log(density / np.gradient(distances, grid)) + prior.parameters["rate"] * distances
    )
    assert np.ptp(log_ratios) < 0.01
    draws = find_closed_form(prior).draw_values(np.random.default_rng(0), 10_000)
    assert np.mean(draws < threshold) == pytest.approx(probability, abs=0.02)


@pytest.mark.parametrize("term", ["s(z)", "rw2(z)", "rw1(z)", "z + s(z, by=g)"])
def test_smooth_recovers_a_curved_confounder(term):
    model = zoo.DistributedLag(
        TABLE, outcome="y", exposure="x", lags=0, confounders=term, autocorrelation=False
    )
    fit = model.fit(200, random_seed=0, progressbar=False)
    assert model.priors.get_fixed_value("dispersion") < 1.25
    effect = zoo.relative_risk(fit, per=1).table.iloc[-1]
    assert abs(effect["mean"] - np.exp(0.05)) < 3.5 * effect.sd


def test_smooth_of_time_has_eight_coefficients_a_year():
    table = create_table(3653)
    matrix = Design(data=table, outcome="y", formulas=["s(time)"]).matrix("s(time)")
    assert matrix.structured_terms[0].build_design_matrix().shape[1] - 1 == 80


def test_cyclic_month_wraps_over_the_whole_year():
    design = Design(data=TABLE, outcome="y", formulas=["rw1(month, cyclic=True)"], months=[5, 6, 7])
    assert design.matrix(design.formulas[0]).structured_terms[0].period == 12


@pytest.mark.parametrize("knots", ["[-0.5, 1]", "c(1, -0.5)", "[ -.5,1.0 ]"])
def test_listed_knots_give_the_natural_spline(knots):
    values = build_matrix(f"ns(z, knots={knots})").values
    nodes = [TABLE.z.min(), -0.5, 1, TABLE.z.max()]
    expected = scipy.interpolate.CubicSpline(nodes, [0, 3, -1, 2], bc_type="natural")(TABLE.z)
    assert values.shape[1] == 3
    np.testing.assert_allclose(values @ np.linalg.lstsq(values, expected)[0], expected, atol=1e-9)


def test_product_of_groups_has_a_level_for_each_combination():
    levels = build_matrix("(1|g:year)").groups["g:year"]
    assert list(levels) == (TABLE.g + ":" + TABLE.date.dt.year.astype(str)).tolist()


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("s(z):g", r"write s\(x, by=g\)"),
        ("s(z, by='g')", "name of one column"),
        ("rw1(g)", "requires numbers"),
        ("rw1(z, cyclic=2)", "True or False"),
        ("rw2(year)", "requires 3 distinct values"),
        ("s(z, df=5000)", "from 4 to 1,000"),
        ("ns(z, knots=[0, 99])", "must differ, and lie between"),
        ("ns(z, df=3, knots=[0])", "df or a list of knots"),
        ("ns(z, knots=[x])", "one or more numbers"),
    ],
)
def test_invalid_term_raises(formula, message):
    with pytest.raises(ValueError, match=message):
        build_matrix(formula)


def generate_formulas(count):
    """Yield valid formulas with random edits, and random sequences of their tokens."""
    rng = np.random.default_rng(23)
    templates = [
        "s ( z , df = 6 , by = g ) + rw1 ( month , cyclic = True )",
        "rw2 ( lag ( z , 1 ) , by = year ) + ( 1 | g : weekday )",
        "ns ( z , knots = [ - 1 , 0.5 ] ) * C ( g ) + bym2 ( g , by = year )",
        "crossbasis ( z , 3 , knots = c ( 0 ) , lag_df = 2 ) + I ( z ** 2 > 1 ) : season ( doy )",
    ]
    templates = [text.split() for text in templates]
    tokens = [
        *sorted({x for text in templates for x in text}),
        "date",
        "y",
        "None",
        "'a'",
        "`",
        "1e9",
        "{",
        "~",
        "é",
        "\n",
        "9" * 400,
    ]
    for index in range(count):
        sequence = list(templates[index % 4]) if index % 10 else list(rng.choice(tokens, 4))
        for _ in range(rng.integers(1, 3)):
            start = rng.integers(len(sequence) + 1)
            sequence[start : start + rng.integers(2)] = rng.choice(tokens, int(rng.random() < 0.8))
        yield " ".join(sequence)


def test_any_formula_text_gives_a_design_or_a_value_error():
    design_count = 0
    for formula in generate_formulas(3000):
        try:
            with warnings.catch_warnings(action="error"):
                matrix = build_matrix(formula)
        except ValueError:
            continue
        assert np.isfinite(matrix.values).all(), formula
        design_count += 1
    assert design_count > 50
