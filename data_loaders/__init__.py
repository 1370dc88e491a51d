"""Data sets and file readers. Each returns plain DataFrames, and none loads PyMC."""

from data_loaders.adjacency import find_adjacency
from data_loaders.areas import read_areas
from data_loaders.bundled import chicago
from data_loaders.grids.reader import read_grid
from data_loaders.health.records import daily_counts
from data_loaders.health.referents import add_referent_days
from data_loaders.monitors.aqs import read_aqs
from data_loaders.monitors.averages import area_means, population_means
from data_loaders.outlines import read_outlines
from data_loaders.people import read_census, read_diaries
from data_loaders.public_holidays import is_holiday
from data_loaders.synthetic.districts import SyntheticDistricts, synthetic_districts
from data_loaders.synthetic.study import SyntheticStudy, north_carolina
from data_loaders.tables import read_daily, read_table
from data_loaders.weather.noaa import read_noaa
from data_loaders.weather.stations import nearest_weather

__all__ = [
    "SyntheticDistricts",
    "SyntheticStudy",
    "add_referent_days",
    "area_means",
    "chicago",
    "daily_counts",
    "find_adjacency",
    "is_holiday",
    "nearest_weather",
    "north_carolina",
    "population_means",
    "read_aqs",
    "read_areas",
    "read_census",
    "read_daily",
    "read_diaries",
    "read_grid",
    "read_noaa",
    "read_outlines",
    "read_table",
    "synthetic_districts",
]
