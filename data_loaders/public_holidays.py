"""Public holidays, from the ``holidays`` package."""

from collections import Counter
from collections.abc import Iterable
from datetime import date
from functools import lru_cache

import pandas as pd

from data_loaders.parsing.column import Column
from data_loaders.parsing.dates import parse_dates
from data_loaders.parsing.options import Options

REGION_SHARE_THRESHOLD = 2 / 3


def is_holiday(dates: Iterable[object], country: str, subdivision: str | None = None) -> pd.Series:
    """Whether each date is a public holiday, or a weekday on which one is observed.

    ``country`` and ``subdivision`` are ISO 3166 codes, such as ``"US"`` and ``"CA"``. Without a
    subdivision, a holiday counts if it is national or over two thirds of regions observe it. For
    ``"GB"`` those are the bank holidays of England and Wales.
    """
    days = parse_dates(Column(pd.Series(dates, name="date"), "dates", Options()))
    years = tuple(sorted(map(int, days.dt.year.unique())))
    holidays = _get_holidays(country.upper(), subdivision, years)
    return days.isin(pd.to_datetime(list(holidays))).rename("holiday")


@lru_cache(maxsize=64)
def _get_holidays(country: str, subdivision: str | None, years: tuple[int, ...]) -> frozenset[date]:
    from holidays import country_holidays

    try:
        calendar = country_holidays(country, subdiv=subdivision, years=years)
    except NotImplementedError as error:
        raise ValueError(f"{error}. Give an ISO 3166 code, such as 'US' or 'GB'.") from error
    # Outside its supported years, the package returns no holidays.
    if years and not calendar.start_year <= years[0] <= years[-1] <= calendar.end_year:
        raise ValueError(
            f"Holidays in {country} are known only from {calendar.start_year} to "
            f"{calendar.end_year}. Supply a holiday column of your own."
        )
    if subdivision:
        return frozenset(calendar)
    # The package's national calendar omits a holiday if any region does not observe it.
    regions = calendar.subdivisions
    region_counts = Counter(
        day for region in regions for day in country_holidays(country, subdiv=region, years=years)
    )
    common_holidays = [
        day for day, count in region_counts.items() if count > REGION_SHARE_THRESHOLD * len(regions)
    ]
    return frozenset([*calendar, *common_holidays])
