"""Subclasses as users of release 0.2 wrote them. The fits in saved/subclasses need them as is."""

import numpy as np
import pandas as pd
import pymc as pm

import zoo
from zoo import Prior, terms


class WithHeatWaves(zoo.DistributedLag):
    wave: str  # the column that is 1 during a heat wave

    def prepare(self):
        return super().prepare().including(self.wave)

    def log_mean(self, d):
        added = terms.linear("heat_wave", d[self.wave], "the added effect of a heat wave")
        return super().log_mean(d) + added


class WithOutbreaks(zoo.DistributedLag):
    line_list: pd.DataFrame  # a row for each patient, with the date of `onset`

    def log_mean(self, d):
        is_outbreak = d.date.isin(self.line_list.onset)
        return super().log_mean(d) + terms.linear("outbreak", is_outbreak, "an outbreak day")


class SmallAreaHeat(zoo.Model):
    """Deaths in small areas, against heat, with a smooth spatial baseline."""

    data: pd.DataFrame
    neighbours: pd.DataFrame  # a row for each pair of areas that touch: `area` and `neighbour`
    exposure: str
    lags: int = 1

    def prepare(self):
        return self.select(self.data, area="area", lags={self.exposure: self.lags})

    def declare(self, d):
        areas = d.categories("area")
        pairs = [areas.categories.get_indexer(self.neighbours[end]) for end in self.neighbours]
        touching = np.zeros((len(areas.categories),) * 2, dtype=int)
        touching[pairs[0], pairs[1]] = touching[pairs[1], pairs[0]] = 1

        sd = terms.prior(
            "spatial_sd",
            Prior("HalfNormal", sigma=0.5),
            "sd of the difference between neighbours",
            lower=0,
        )
        field = pm.ICAR("spatial_field", W=touching, zero_sum_stdev=0.02)
        spatial = pm.Deterministic("spatial_effect", sd * field)
        log_mean = (
            terms.offset(d.log_expected)
            + terms.intercept()
            + spatial[areas.codes]
            + terms.lagged(d.history(self.exposure))
            + terms.linear("confounders", d.matrix(self.confounders))
            + terms.autoregression("date", d.date)
        )
        terms.observe("outcome", self.setting("family"), log_mean, self.outcome)


def synthetic_summer(side=4, days=120):
    rng = np.random.default_rng(0)
    north, east = np.divmod(np.arange(side**2), side)
    names = np.array([f"area {index:02}" for index in range(side**2)])
    one, other = np.nonzero(np.triu(abs(north[:, None] - north) + abs(east[:, None] - east) == 1))
    heat = 24 + 3 * rng.normal(size=(days + 1, 1)) + rng.normal(size=(days + 1, side**2))
    log_risk = 0.08 * (north + east) + 0.02 * (heat[1:] - 24) + 0.01 * (heat[:-1] - 24)
    data = pd.DataFrame(
        {
            "date": pd.date_range("2020-06-01", periods=days).repeat(side**2),
            "area": np.tile(names, days),
            "heat": heat[1:].ravel(),
            "deaths": rng.poisson(3 * np.exp(log_risk)).ravel(),
        }
    )
    return data, pd.DataFrame({"area": names[one], "neighbour": names[other]})
