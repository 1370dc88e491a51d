from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import zoo
from zoo.exposure_models.affine import Setting

# A Friday in winter, a Saturday in winter and a Monday in summer.
SETTING = Setting(["a", "b"], pd.to_datetime(["2001-01-05", "2001-01-06", "2001-07-02"]), {})
DIARIES = pd.DataFrame(
    {
        "sex": ["female", "male", "male"],
        "age": [40, 70, 18],
        "employed": [True, False, False],
        "outdoors": [60, 0, 1440],
        "residential": [800, 1440, 0],
        "office": [480, 0, 0],
        "vehicle": [100, 0, 0],
        "smoking": [0, 720, 0],
        "cooking": [30, 0, 0],
    }
)
CENSUS = pd.DataFrame(
    [
        ("a", "female", 21, 64, True, 500),
        ("b", "female", 21, 64, True, 300),
        ("b", "male", 65, 120, False, 100),
    ],
    columns=["area", "sex", "age_min", "age_max", "employed", "count"],
)
# The paper's equation and Table 2, worked by hand for the first two diaries.
WORKER = (
    (800 * 0.0049 + 480 * 3.6 + 100 * 33 + 30 * 5) / 1440,
    (60 + 800 * 0.578 + 480 * 0.18 + 26) / 1440,
)
RETIRED = 0.0049 + 5, 0.578


def compute_lines(simulator, setting=SETTING):
    return np.moveaxis(simulator.compute_lines(setting), 0, -1)


def test_people_are_drawn_from_the_census_and_follow_the_papers_equation():
    a, b = compute_lines(zoo.Simulator(DIARIES, CENSUS, people=20_000))[0]
    np.testing.assert_allclose(a, WORKER)
    np.testing.assert_allclose(b, 0.75 * np.array(WORKER) + 0.25 * np.array(RETIRED), rtol=0.005)
    default_lines = compute_lines(zoo.Simulator(DIARIES, CENSUS))
    retirees = 100 * (default_lines[0, 1, 1] - WORKER[1]) / (RETIRED[1] - WORKER[1])
    assert retirees == pytest.approx(round(retirees))
    np.testing.assert_array_equal(
        default_lines, compute_lines(zoo.Simulator(DIARIES[::-1], CENSUS[::-1]))
    )
    assert zoo.Simulator(DIARIES, CENSUS).compute_demographics(SETTING).loc["b"].tolist() == [
        25,
        25,
    ]


def test_the_preset_keeps_diaries_of_people_over_20():
    actual = compute_lines(zoo.Simulator(DIARIES), replace(SETTING, default_min_age=21))[0, 0]
    np.testing.assert_allclose(actual, np.mean([WORKER, RETIRED], axis=0))


def test_coefficients_can_be_replaced():
    custom = zoo.Simulator(DIARIES[1:2], coefficients={"residential": (2, 0.1)}, smoking=4)
    np.testing.assert_allclose(compute_lines(custom)[0, 0], [4, 0.1])


def test_diaries_are_matched_on_weekend_and_season():
    diaries = DIARIES.assign(weekend=[False, True, False], season=["winter", "Winter", "summer"])
    actual = compute_lines(zoo.Simulator(diaries, by=["weekend", "season"]))[:, 0]
    np.testing.assert_allclose(actual, [WORKER, RETIRED, [0, 1]])
    np.testing.assert_array_equal(
        compute_lines(zoo.Simulator(diaries)), compute_lines(zoo.Simulator(DIARIES))
    )


@pytest.mark.parametrize("metadata", [{"units": "ppm"}, {"units": "µg/m³", "pollutant": "PM10"}])
def test_default_coefficients_raise_for_another_pollutant(metadata):
    with pytest.raises(ValueError, match=r"only for PM2\.5"):
        zoo.Simulator().compute_lines(replace(SETTING, metadata=metadata))
    custom = zoo.Simulator(DIARIES[1:2][["residential"]], coefficients={"residential": (0, 0.2)})
    assert compute_lines(custom, replace(SETTING, metadata=metadata))[0, 0, 1] == 0.2


@pytest.mark.parametrize("units", ["µg/m³", "ug/m3 LC", "Micrograms/cubic meter (LC)"])
def test_default_diary_accepts_equivalent_unit_spellings(units):
    actual = compute_lines(
        zoo.Simulator(), replace(SETTING, metadata={"units": units, "pollutant": "PM2.5"})
    )
    assert actual[0, 0, 1] == pytest.approx(0.5888, abs=1e-4)


@pytest.mark.parametrize(
    ("diaries", "census", "message"),
    [
        (DIARIES.assign(office=400), None, "does not sum to a day"),
        (DIARIES.rename(columns={"office": "work"}), None, "does not sum to a day.*row 0: 960"),
        (DIARIES[:1], CENSUS, "No diary matches the census group of male, 65 to 120, not employed"),
        (DIARIES, CENSUS[:1], "'b' is in health but not in the census"),
        (DIARIES.assign(employed="no"), CENSUS, "not true or false"),
        (None, CENSUS, "require diaries"),
    ],
)
def test_invalid_diaries_raise(diaries, census, message):
    with pytest.raises(ValueError, match=message):
        zoo.Simulator(diaries, census).compute_lines(SETTING)


def test_precision_checks_give_the_papers_prior():
    errors = np.full(1296, np.sqrt(2 * 1432.405 / 1296))
    prior = zoo.monitor_variance_prior(10 + errors, 10)
    assert dict(prior.parameters) == pytest.approx({"alpha": 649, "beta": 1433.405})
    paired = zoo.monitor_variance_prior(errors * 2**0.5, 0, collocated=True)
    assert paired.parameters["beta"] == pytest.approx(1433.405)
