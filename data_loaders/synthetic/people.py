"""Synthetic activity diaries and census counts, and the exposure that they imply."""

from itertools import product

import numpy as np
import pandas as pd

from data_loaders.synthetic.coordinates import POPULATION

DIARIES_PER_GROUP = 100
ADULT_SHARE = 0.71
# Minimum age, maximum age, share of adults, and employment rate.
AGE_BANDS = [(21, 34, 0.32, 0.8), (35, 49, 0.33, 0.82), (50, 64, 0.2, 0.66), (65, 99, 0.15, 0.14)]
# Table 2 of the paper (level = a + b × ambient), then mean minutes if employed and if not.
LOCATIONS = pd.DataFrame(
    {
        "outdoors": (0.0, 1.0, 85, 105),
        "residential": (0.0049, 0.578, 865, 1160),
        "office": (3.6, 0.18, 290, 15),
        "school": (6.8, 0.6, 25, 20),
        "store": (9.0, 0.74, 45, 55),
        "vehicle": (33.0, 0.26, 95, 60),
        "restaurant": (9.8, 1.0, 27, 20),
        "bar": (9.8, 1.0, 8, 5),
    },
    index=["a", "b", "employed", "not_employed"],
).T
SMOKING_LEVEL, COOKING_LEVEL = 10.0, 5.0
GROUPS = list(product(["female", "male"], AGE_BANDS, [False, True]))


def simulate_diaries(rng: np.random.Generator) -> pd.DataFrame:
    """Simulate ``DIARIES_PER_GROUP`` diaries for each census group."""
    size, groups = DIARIES_PER_GROUP, []
    for sex, (age_min, age_max, _, _), employed in GROUPS:
        mean_minutes = LOCATIONS["employed" if employed else "not_employed"].to_numpy()
        minutes = rng.multinomial(1440, rng.dirichlet(mean_minutes / 60, size))
        person = {"sex": sex, "age": rng.integers(age_min, age_max + 1, size), "employed": employed}
        sources = {
            "smoking": (rng.random(size) < 0.3) * rng.integers(15, 480, size),
            "cooking": (rng.random(size) < 0.6) * rng.integers(10, 90, size),
        }
        location_minutes = dict(zip(LOCATIONS.index, minutes.T, strict=True))
        groups.append(pd.DataFrame(person | location_minutes | sources))
    return pd.concat(groups, ignore_index=True)


def simulate_census(rng: np.random.Generator) -> pd.DataFrame:
    rows = []
    for area, population in POPULATION.items():
        employment_factor = rng.uniform(0.92, 1.08)
        for sex, (age_min, age_max, age_share, employment), employed in GROUPS:
            status_share = (
                employment * employment_factor if employed else 1 - employment * employment_factor
            )
            sex_share = 0.52 if sex == "female" else 0.48
            count = rng.poisson(population * ADULT_SHARE * age_share * sex_share * status_share)
            rows.append((area, sex, age_min, age_max, employed, count))
    return pd.DataFrame(rows, columns=["area", "sex", "age_min", "age_max", "employed", "count"])


def compute_exposure_coefficients(diaries: pd.DataFrame, census: pd.DataFrame) -> pd.DataFrame:
    """Return each area's coefficients of mean exposure = ``intercept + slope × ambient``."""
    minutes = diaries[LOCATIONS.index]
    sources = SMOKING_LEVEL * diaries.smoking + COOKING_LEVEL * diaries.cooking
    coefficients = np.column_stack([minutes @ LOCATIONS.a + sources, minutes @ LOCATIONS.b]) / 1440
    # Diaries and census rows both follow the order of GROUPS.
    group_coefficients = coefficients.reshape(len(GROUPS), DIARIES_PER_GROUP, 2).mean(axis=1)
    counts = census["count"].to_numpy().reshape(len(POPULATION), len(GROUPS))
    shares = counts / counts.sum(axis=1, keepdims=True)
    return pd.DataFrame(shares @ group_coefficients, list(POPULATION), ["intercept", "slope"])
