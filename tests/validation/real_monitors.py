"""Each real PM2.5 monitor of 1999, predicted from the others. Usage: real_monitors.py"""

import numpy as np
import pandas as pd

import data_loaders
import zoo
from outside import shared

REGIONS = {
    "King County": "state == 'Washington' and county == 'King'",
    "Los Angeles County": "state == 'California' and county == 'Los Angeles'",
    "Allegheny County": "state == 'Pennsylvania' and county == 'Allegheny'",
    "Utah": "state == 'Utah'",
    "North Carolina": "state == 'North Carolina'",
}
UNTRANSFORMED = {"transform": "identity", "site_effects": False}


def declare_model(national, region, **arguments):
    """The region is one area. Its counts are synthetic, and play no part in the predictions."""
    monitors = national.query(REGIONS[region])
    areas = monitors[["lon", "lat"]].drop_duplicates().assign(area=region)
    dates = pd.date_range("1999-01-01", "1999-12-31")
    deaths = np.random.default_rng(0).poisson(20, len(dates))
    health = pd.DataFrame({"date": dates, "area": region, "deaths": deaths})
    return zoo.LatentExposure(
        health, monitors, areas, outcome="deaths", confounders="1", lags=0, **arguments
    )


def score_predictions(model):
    """The coverage of 95% intervals, overall and by the level predicted, and the RMSE."""
    predicted = model.leave_monitors_out()
    covered = predicted.value.between(predicted.lower, predicted.upper)
    rank = predicted["mean"].rank(pct=True)
    return {
        "scale": str(model.ambient_surface.network.transform),
        "readings": len(predicted),
        "overall": covered.mean(),
        "highest tenth": covered[rank > 0.9].mean(),
        "lowest quarter": covered[rank <= 0.25].mean(),
        "rmse": np.sqrt(np.mean((predicted.value - predicted["mean"]) ** 2)),
    }


def main():
    path = shared() / "aqs/daily_88101_1999.zip"
    national = data_loaders.read_aqs(path)
    scores = {
        (region, name): score_predictions(declare_model(national, region, **arguments))
        for region in REGIONS
        for name, arguments in (("default", {}), ("plain", UNTRANSFORMED))
    }
    print(pd.DataFrame.from_dict(scores, orient="index").round(3).to_string())


if __name__ == "__main__":
    main()
