"""Effects of a lagged exposure depend on neither row order, area names nor the exposure's units.

Other names or units change the random stream, so those results agree within Monte Carlo error.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone

CITIES = ["a", "b", "c"]
# The names' alphabetical order is reversed.
RENAMED = dict(zip(CITIES, ["Zürich", "10", "02"], strict=True))
VARIANTS = {"original": (1, 0), "shuffled": (1, 0), "renamed": (1, 0), "fahrenheit": (1.8, 32)}
CURVE = zoo.Spline(quantiles=[0.5])
# At least four standard errors of the difference between two medians or two interval limits,
# in posterior sds, at 4,000 independent draws.
MEDIAN_TOLERANCE, LIMIT_TOLERANCE = 0.15, 0.3


@cache
def create_table(variant):
    tables = [
        simulate_heat_and_ozone(seed, days=400).assign(area=x) for seed, x in enumerate(CITIES)
    ]
    table = pd.concat(tables, ignore_index=True)
    rng = np.random.default_rng(0)
    table["visits"] = rng.poisson(300 * np.exp(0.002 * (table.heat - 23) ** 2))
    table = table.assign(heat=table.heat.mask(rng.random(len(table)) < 0.03)).drop(index=[50, 700])
    scale, offset = VARIANTS[variant]
    table["heat"] = scale * table.heat + offset
    if variant == "renamed":
        table["area"] = table.area.map(RENAMED)
    return table.sample(frac=1, random_state=0) if variant == "shuffled" else table


def fit_table(table, **arguments):
    model = zoo.DistributedLag(
        table,
        outcome="visits",
        exposure="heat",
        confounders="damp",
        lags=1,
        autocorrelation=False,
        **arguments,
    )
    return model.fit(**NORMAL_DRAWS | {"draws": 2000})


@cache
def compute_tables(variant):
    table, (scale, offset) = create_table(variant), VARIANTS[variant]
    names = [RENAMED[city] if variant == "renamed" else city for city in CITIES]
    by_city = {name: table[table.area == name] for name in names}
    line = fit_table(table, area="area", date_effect=False)
    curve = fit_table(table, area="area", date_effect=False, exposure_shape=CURVE)
    fits = {name: fit_table(rows, exposure_shape=CURVE) for name, rows in by_city.items()}
    pooled = zoo.pool(fits)
    reference = scale * 23 + offset
    warmer = table.assign(heat=table.heat + 2 * scale)
    burden = zoo.attributable(curve, reference)
    by_quantile = {name: zoo.exposure_response(fit, [0.1, 0.9]) for name, fit in fits.items()}
    results = {
        "relative_risk": zoo.relative_risk(line, per=5 * scale),
        "iqr": zoo.relative_risk(line),
        "exposure_response": zoo.exposure_response(curve, [0.05, 0.95], reference_value=reference),
        "least risk reference": zoo.exposure_response(curve, 0.95, reference_value="least_risk"),
        "lag_response": zoo.lag_response(curve),
        "backward": burden,
        "forward": zoo.attributable(curve, reference, direction="forward", per_year=True),
        "corrected": zoo.attributable(curve, "least_risk", correct_optimism=True),
        "scenario": zoo.contrast(
            zoo.attributable(curve, reference, exposure=warmer, extrapolate=True), burden
        ),
        "contrast": zoo.contrast(by_quantile[names[0]], by_quantile[names[1]]),
        "pooled curves": zoo.exposure_response(pooled, [0.05, 0.95]),
        "pooled burden": zoo.attributable(pooled, reference),
        "pooled effects": zoo.pool(by_quantile),
    }
    columns = ["median", "lower", "upper", "sd"]
    tables = {name: effects.table[columns] for name, effects in results.items()}
    least = zoo.least_risk(curve).table[columns]
    tables["least_risk"] = (least - [offset, offset, offset, 0]) / scale
    return tables


def test_results_are_invariant_to_row_order():
    for name, expected in compute_tables("original").items():
        np.testing.assert_allclose(compute_tables("shuffled")[name], expected, err_msg=name)


@pytest.mark.parametrize("variant", ["renamed", "fahrenheit"])
def test_area_names_and_units_change_results_only_by_monte_carlo_error(variant):
    for name, expected in compute_tables("original").items():
        errors = (compute_tables(variant)[name] - expected).abs().div(expected.sd, axis=0)
        assert errors["median"].max() < MEDIAN_TOLERANCE, name
        # Three cities give heavy tails, whose limits have a much larger Monte Carlo error.
        if not name.startswith("pooled"):
            assert errors[["lower", "upper"]].max(axis=None) < LIMIT_TOLERANCE, name
