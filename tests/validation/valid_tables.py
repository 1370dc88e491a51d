"""How often the validation rules reject a valid simulated table.

Run it as ``python tests/validation/valid_tables.py [replicates]``. It fails if any kind of table is
rejected more than once in a hundred.
"""

import sys

import numpy as np
import pandas as pd

from zoo.design.design import Design
from zoo.design.validation import screening


def draw_log_uniform(rng, low, high, size=None):
    return np.exp(rng.uniform(np.log(low), np.log(high), size))


def create_table(rng, means, frequency="D", **columns):
    excess = rng.choice([1e-6, 0.5, 3])
    dates = pd.date_range("2001-01-01", periods=len(means), freq=frequency)
    cases = rng.poisson(rng.gamma(means / excess + 1e-9, excess))
    return pd.DataFrame({"date": dates, "area": "a", "cases": cases, **columns})


def simulate_season(rng, day_count):
    return np.exp(rng.uniform(0, 0.5) * np.cos(np.arange(day_count) / 58.1 + rng.uniform(0, 7)))


def simulate_counts_with_gaps(rng):
    data = create_table(rng, draw_log_uniform(rng, 0.05, 60) * simulate_season(rng, 3000))
    return data[rng.random(len(data)) > 0.1]


def simulate_closed_sundays(rng):
    is_open = np.arange(2000) % 7 != 6
    data = create_table(rng, draw_log_uniform(rng, 1, 100) * is_open)
    return data[data.date.dt.month.between(4, 10)]


def simulate_epidemic(rng):
    days = np.arange(rng.integers(30, 300))
    peak, width = rng.uniform(0.3, 1.3) * len(days), rng.uniform(0.08, 0.4) * len(days)
    means = draw_log_uniform(rng, 10, 1e5) / np.cosh((days - peak) / width) ** 2
    return create_table(rng, means, rng.choice(["D", "W"]))


def simulate_monthly_trend(rng):
    trend = np.exp(np.linspace(0, rng.uniform(0, 1), 120))
    return create_table(rng, draw_log_uniform(rng, 5, 1e4) * trend, "MS")


def simulate_small_expected_counts(rng):
    expected = draw_log_uniform(rng, 0.05, 15) * simulate_season(rng, 1500)
    ratios = rng.uniform(0.5, 2) * simulate_season(rng, 1500)
    return create_table(rng, expected * ratios, denominator=expected)


def simulate_populations_in_thousands(rng):
    tables, rate = [], draw_log_uniform(rng, 0.02, 10)
    for area in range(rng.choice([1, 5, 40])):
        years = np.arange(730) / 365
        years = years if rng.random() < 0.5 else np.floor(years)
        population = draw_log_uniform(rng, 1, 20) * (1 + rng.normal(0, 0.02) * years)
        rates = rate * np.exp(rng.normal(0, 0.4) + rng.normal(0, 0.1) * years)
        means = population * rates * simulate_season(rng, 730)
        tables.append(create_table(rng, means, area=area, denominator=population.round(3)))
    return pd.concat(tables)


def simulate_attendance_in_thousands(rng):
    attendance = draw_log_uniform(rng, 1, 10) * np.exp(rng.normal(0, 0.2, 1000))
    rates = draw_log_uniform(rng, 0.1, 20) * simulate_season(rng, 1000)
    rates *= np.exp(rng.normal(0, 0.2, 7))[np.arange(1000) % 7]
    return create_table(rng, attendance * rates, denominator=attendance.round(3))


def simulate_line_list(rng):
    """Each case follows its referent days, of which some are missing."""
    days = (rng.integers(0, 1000, (300, 1)) + np.array([0, 7, 14, 21])).ravel()
    dates = pd.Timestamp("2001-01-01") + pd.to_timedelta(days, "D")
    data = pd.DataFrame({"date": dates, "area": np.arange(1200) // 4, "cases": [0, 0, 0, 1] * 300})
    return data[rng.random(len(data)) > 0.1]


GENERATORS = {
    "counts with gaps": simulate_counts_with_gaps,
    "closed Sundays": simulate_closed_sundays,
    "epidemic": simulate_epidemic,
    "monthly trend": simulate_monthly_trend,
    "small expected counts": simulate_small_expected_counts,
    "populations in thousands": simulate_populations_in_thousands,
    "attendance in thousands": simulate_attendance_in_thousands,
    "line list": simulate_line_list,
}


def find_validation_error(name, seed):
    data = GENERATORS[name](np.random.default_rng(seed))
    expected = "denominator" if "denominator" in data else None
    design = Design(data=data, outcome="cases", area_column="area", expected=expected)
    try:
        screening.validate_design_columns(design, ())
        screening.validate_confounders(design, {}, ())
    except ValueError as error:
        return f"{name}, seed {seed}: {error}"
    return None


if __name__ == "__main__":
    replicate_count, error_counts = int(sys.argv[1]) if sys.argv[1:] else 500, []
    for name in GENERATORS:
        errors = [
            text for seed in range(replicate_count) if (text := find_validation_error(name, seed))
        ]
        print(f"{name}: {len(errors)} of {replicate_count}", *errors[:5], sep="\n  ", flush=True)
        error_counts.append(len(errors))
    sys.exit(max(error_counts) > replicate_count / 100)
