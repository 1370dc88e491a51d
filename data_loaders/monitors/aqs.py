"""Daily monitor readings from the US EPA's Air Quality System (AQS)."""

import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.parsing.files import File, FilePath
from data_loaders.parsing.header import normalize_name
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import LATITUDE, LONGITUDE, Table
from data_loaders.parsing.text import as_list, format_list

type Selection = str | int | Iterable[str | int] | None

DAILY_MEAN = "daily mean"
EIGHT_HOUR_MAXIMUM = "daily 8-hour maximum"
ONE_HOUR_MAXIMUM = "daily 1-hour maximum"

# Aliases of each column in the pre-generated files, the API and Download Daily Data.
ALIASES = {
    "date": ("Date Local", "Date"),
    "site": ("Site ID", "AQS Site ID"),
    "state_code": ("State Code",),
    "county_code": ("County Code",),
    "site_number": ("Site Num", "Site Number"),
    "state": ("State Name", "State"),
    "county": ("County Name", "County"),
    "instrument": ("POC",),
    "parameter": ("Parameter Code", "AQS Parameter Code"),
    "name": ("Parameter Name", "Parameter", "AQS Parameter Description", "AQS Parameter Desc"),
    "units": ("Units of Measure", "Units"),
    "percent": ("Observation Percent", "Percent Complete"),
    "duration": ("Sample Duration",),
    "standard": ("Pollutant Standard",),
    "event": ("Event Type",),
    "mean": ("Arithmetic Mean",),
    "maximum": ("1st Max Value", "First Max Value"),
    "lon": LONGITUDE,
    "lat": LATITUDE,
}
DAILY_COLUMNS = {"date", "percent", "mean", "maximum"}
DOWNLOADED_MEASURES = {
    "Daily Mean PM2.5 Concentration": DAILY_MEAN,
    "Daily Mean PM10 Concentration": DAILY_MEAN,
    "Daily Mean Pb Concentration": DAILY_MEAN,
    "Daily Max 8-hour Ozone Concentration": EIGHT_HOUR_MAXIMUM,
    "Daily Max 8-hour CO Concentration": EIGHT_HOUR_MAXIMUM,
    "Daily Max 1-hour NO2 Concentration": ONE_HOUR_MAXIMUM,
    "Daily Max 1-hour SO2 Concentration": ONE_HOUR_MAXIMUM,
}
EXPECTED_COLUMNS = [*(name for names in ALIASES.values() for name in names), *DOWNLOADED_MEASURES]
POLLUTANTS = {
    "88101": "PM2.5",
    "88502": "PM2.5",
    "81102": "PM10",
    "44201": "Ozone",
    "42101": "CO",
    "42401": "SO2",
    "42602": "NO2",
}
UNITS = {
    "microgramscubicmeter": "µg/m³",
    "ugm3": "µg/m³",
    "partspermillion": "ppm",
    "partsperbillion": "ppb",
}
EXCLUDES_EVENTS = {
    **dict.fromkeys(["None", "No Events", "Included", "Events Included"], False),
    **dict.fromkeys(["Excluded", "Events Excluded", "Concurred Events Excluded"], True),
}
# EPA computes a 24-hour average from 18 hours or more, and reports it as 100% complete.
MIN_PERCENT_FOR_AVERAGE = 75
QUANTITY_COLUMNS = ["pollutant", "measure", "units"]
LOCATION_COLUMNS = ["lon", "lat", "state", "county"]
METADATA_COLUMNS = [
    "site",
    "lon",
    "lat",
    "units",
    "pollutant",
    "measure",
    "state",
    "county",
    "fips",
]


def read_aqs(
    path: FilePath | Iterable[FilePath],
    *,
    state: Selection = None,
    county: Selection = None,
    site: Selection = None,
    pollutant: Selection = None,
    min_percent: float = 0,
    **options: Any,
) -> pd.DataFrame:
    """Read one or several EPA daily files, as one row for each site, day and pollutant.

    Takes pre-generated daily files (zipped or not), Download Daily Data files and saved API
    replies. Returns ``date``, ``site``, ``lon``, ``lat``, ``value``, ``units``, ``pollutant``,
    ``measure``, ``state``, ``county`` and ``fips``. Instruments at one site are averaged, and
    readings during exceptional events are kept. Ozone is the daily 8-hour maximum.

    ``state`` and ``county`` take names or FIPS codes. ``min_percent`` leaves out an instrument's
    day if it has less than that percentage of its scheduled samples.
    """
    if not 0 <= min_percent <= 100:
        raise ValueError(f"min_percent must be from 0 to 100, not {min_percent}.")
    paths = as_list(path)
    if not paths:
        raise ValueError("path is an empty list. Check the directory and the glob pattern.")
    # Most columns are repeated metadata, so each distinct row type is parsed and selected once.
    all_row_types: list[pd.DataFrame] = []
    all_readings = []
    parsed_options, names = Options(**options), []
    for file_path in paths:
        if (table := _open_table(File.read(file_path), parsed_options)) is None:
            continue
        row_types, readings = _parse_table(table, min_percent)
        all_readings.append(
            readings.assign(type_index=readings.type_index + sum(map(len, all_row_types)))
        )
        all_row_types.append(row_types)
        names += table.names
    if not all_row_types:
        raise ValueError(
            f"No data matched the request saved in {format_list(paths)}. Request dailyData again, "
            "for other dates or sites."
        )
    parsed_options.check_replaced_columns(names)
    row_types = pd.concat(all_row_types, ignore_index=True)
    row_types = _select_row_types(
        row_types, state=state, county=county, site=site, pollutant=pollutant
    )
    readings = pd.concat(all_readings, ignore_index=True)
    readings = readings[readings.type_index.isin(row_types.index) & readings.value.notna()]
    _check_completeness_is_known(row_types, readings, min_percent)
    readings = readings[~(readings.percent < min_percent)]
    if readings.empty:
        raise ValueError(
            f"No daily reading is left in {format_list(paths)}. Ozone needs 8-hour rows; rows that "
            f"exclude events or have less than min_percent={min_percent} are not used."
        )
    return _aggregate_site_days(row_types, readings)


def _open_table(file: File, options: Options) -> Table | None:
    """Return None for an empty API response, such as for a year before a site opened."""
    if file.suffix != ".json":
        return Table.open(file, EXPECTED_COLUMNS, options, only_expected=True)
    match file.parse_json(options.encoding):
        case {"Data": [_, *_] as rows} | {"Body": [_, *_] as rows}:
            pass
        case {"Header": [{"status": str(status)} as header, *_]}:
            if status.casefold().startswith(("no data", "success")) and not header.get("rows"):
                return None
            reason = format_list(as_list(header.get("error", "it has no rows under 'Data'")))
            raise ValueError(
                f"{file.name} is an AQS reply with the status {status!r}: {reason}. "
                "Request dailyData again."
            )
        case _:
            raise ValueError(
                f"{file.name} is not an AQS reply with rows under 'Data'. Request dailyData again."
            )
    return Table(pd.DataFrame(rows, index=range(1, len(rows) + 1)), file.name, options)


def _parse_table(table: Table, min_percent: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the row types, and each row's ``type_index``, date, value and percent.

    The value is NaN if the row is unusable.
    """
    metadata_columns = [
        table.find_column(*names) for field, names in ALIASES.items() if field not in DAILY_COLUMNS
    ]
    dates = table.parse_dates(*ALIASES["date"])
    table.get_column(*ALIASES["parameter"])  # raises if this is not an AQS file
    first_rows, type_index = table.find_distinct_rows(list(filter(None, metadata_columns)))
    row_types = _parse_metadata(first_rows)
    if downloaded := next(filter(table.find_column, DOWNLOADED_MEASURES), None):
        row_types = row_types.assign(measure=DOWNLOADED_MEASURES[downloaded], rank=0)
        values = table.parse_floats(downloaded)
    else:
        values = table.parse_floats(*ALIASES["mean"])
        is_ozone = row_types.pollutant == "Ozone"
        if is_ozone.any():
            values = values.mask(
                is_ozone.to_numpy()[type_index], table.parse_floats(*ALIASES["maximum"])
            )
        measure = np.where(is_ozone, EIGHT_HOUR_MAXIMUM, DAILY_MEAN)
        row_types = row_types.assign(measure=measure, rank=_rank_row_types(first_rows, is_ozone))
        values = values.where(row_types["rank"].notna().to_numpy()[type_index])
    readings = pd.DataFrame(
        {"type_index": type_index, "date": dates, "value": values, "percent": np.nan}
    )
    if min_percent:
        readings["percent"] = table.parse_bounded_floats(*ALIASES["percent"])
        if not downloaded:
            readings["percent"] = _compute_completeness(first_rows, row_types, readings)
        elif DOWNLOADED_MEASURES[downloaded] == DAILY_MEAN:
            # These files do not state which of their complete days are 24-hour averages.
            readings["percent"] = readings.percent.where(readings.percent < 100)
    return row_types, readings


def _compute_completeness(
    first_rows: Table, row_types: pd.DataFrame, readings: pd.DataFrame
) -> pd.Series:
    """Return each row's percent complete. Averages use that of the hourly rows, if present."""
    duration = first_rows.parse_labels(*ALIASES["duration"]).str.upper()
    is_hourly = (duration == "1 HOUR") & row_types["rank"].notna()
    is_average = duration.str.contains("AVG") & (row_types.pollutant != "Ozone")
    instrument = row_types.groupby(["site", "parameter", "instrument"]).ngroup()

    def expand_to_rows(type_values: pd.Series) -> np.ndarray:
        return type_values.to_numpy()[readings.type_index]

    hourly = readings.percent.where(expand_to_rows(is_hourly))
    hourly_percent = hourly.groupby([expand_to_rows(instrument), readings.date]).transform("max")
    reported_percent = readings.percent.mask(expand_to_rows(duration.str.startswith("24-HR BLK")))
    return hourly_percent.where(expand_to_rows(is_average)).fillna(reported_percent)


def _check_completeness_is_known(
    row_types: pd.DataFrame, readings: pd.DataFrame, min_percent: float
) -> None:
    unknown = readings[readings.percent.isna()]
    if min_percent > MIN_PERCENT_FOR_AVERAGE and len(unknown):
        raise ValueError(
            f"min_percent={min_percent} cannot be applied to {len(unknown):,} rows, such as site "
            f"{row_types.site[unknown.type_index.iloc[0]]} on "
            f"{unknown.date.iloc[0]:%Y-%m-%d}. EPA calls a 24-hour average 100% complete once it "
            "has 18 hours, and the file does not count them. Use "
            f"min_percent={MIN_PERCENT_FOR_AVERAGE}, or a pre-generated file with '1 HOUR' rows."
        )


def _parse_metadata(table: Table) -> pd.DataFrame:
    labels = ["state", "county", "parameter", "name", "instrument", "units"]
    row_types = table.parse_coordinates().assign(
        **{name: table.parse_labels(*ALIASES[name]) for name in labels}
    )
    return row_types.assign(
        site=_parse_site_codes(table),
        pollutant=row_types.parameter.map(POLLUTANTS).fillna(row_types.name).astype("str"),
        units=row_types.units.map(
            {units: _get_unit_symbol(units) for units in row_types.units.unique()}
        ),
    )


def _rank_row_types(table: Table, is_ozone: pd.Series) -> pd.Series:
    """Rank the row types. Each instrument-day uses its highest rank, and NaN is never used."""
    duration = table.parse_labels(*ALIASES["duration"]).str.upper()
    # A mean of running averages only approximates the daily mean, so it ranks lowest.
    rank = duration.str.fullmatch("24.*|1 HOUR").astype(float)
    if is_ozone.any():
        # The ozone standards use different 8-hour windows. Prefer the latest.
        year = table.get_column(*ALIASES["standard"]).to_text().str.extract(r"(\d{4})$")[0]
        ozone_rank = year.astype(float).fillna(0).where(duration.str.startswith("8-HR"))
        rank = rank.mask(is_ozone, ozone_rank)
    # pandas reads the event type "None" as missing, so a file that it has saved has blanks.
    events = table.get_column(*ALIASES["event"]).fill_missing("None")
    return rank.mask(events.map_categories(EXCLUDES_EVENTS))


def _parse_site_codes(table: Table) -> pd.Series:
    """Return nine-character site codes, restoring leading zeros removed by a spreadsheet."""

    def parse_code(name: str, width: int) -> pd.Series:
        column = table.get_column(*ALIASES[name]).require_values()
        codes = [_normalize_code(text, width) for text in column.texts]
        column.raise_for_invalid_values(
            [not re.fullmatch(rf"(\d\d|CC|TT)\d{{{width - 2}}}", code) for code in codes],
            "has an invalid AQS code",
            "Read the file as it was downloaded.",
        )
        return column.expand_to_rows(codes, "str")

    if table.find_column(*ALIASES["site"]):
        return parse_code("site", 9)
    return parse_code("state_code", 2) + parse_code("county_code", 3) + parse_code("site_number", 4)


def _normalize_code(value: object, width: int) -> str:
    return str(value).removesuffix(".0").replace("-", "").upper().zfill(width)


def _get_unit_symbol(units: str) -> str:
    """Return the symbol without local or standard conditions, which the parameter code implies."""
    return UNITS.get(re.sub(r"(lc|sc|25c)$", "", normalize_name(units)), units)


def _select_row_types(row_types: pd.DataFrame, **selections: Selection) -> pd.DataFrame:
    for name, requested in selections.items():
        if requested is not None:
            matches = [_match_selection(row_types, name, item) for item in as_list(requested)]
            row_types = row_types[np.any(matches, axis=0)]
    return row_types


def _match_selection(row_types: pd.DataFrame, name: str, requested: str | int) -> pd.Series:
    """Return a mask of the rows for one state, county, site or pollutant, by name or by code."""
    matches = row_types[name].map(normalize_name) == normalize_name(requested)
    if name == "pollutant":
        matches |= row_types.parameter == str(requested)
    elif re.fullmatch(
        r"\d+|(cc|tt)\d*", normalize_name(requested)
    ):  # CC is Canada, and TT is tribal land
        start, width = {"state": (0, 2), "county": (0, 5), "site": (0, 9)}[name]
        if name == "county" and len(str(requested)) <= 3:
            start, width = 2, 3
        matches = row_types.site.str[start : start + width] == _normalize_code(requested, width)
    if not matches.any():
        raise ValueError(
            f"No reading has {name}={requested!r}. Pass a name or code from: "
            f"{format_list(sorted(row_types[name].unique()), 60)}."
        )
    if name == "county" and len(states := row_types.state[matches].unique()) > 1:
        raise ValueError(f"There is a county {requested!r} in {format_list(states)}. Add state=.")
    return matches


def _aggregate_site_days(row_types: pd.DataFrame, readings: pd.DataFrame) -> pd.DataFrame:
    # A site's location can differ between downloads. Use the last, because models need one.
    row_types = row_types.assign(
        **row_types.groupby("site")[LOCATION_COLUMNS].transform("last"), fips=row_types.site.str[:5]
    )
    series = row_types.groupby([*QUANTITY_COLUMNS, "site"]).ngroup()
    instrument = row_types.groupby([series, "parameter", "instrument"]).ngroup().to_numpy()
    type_index = row_types.index.get_indexer(readings.type_index)
    day, dates = pd.factorize(readings.date, sort=True)

    instrument_day, _ = pd.factorize(instrument[type_index] * len(dates) + day)
    rank = row_types["rank"].to_numpy(float)[type_index]
    best_rank = np.zeros(instrument_day.max() + 1)
    np.maximum.at(best_rank, instrument_day, rank)
    is_best_rank = rank == best_rank[instrument_day]
    # The weights sum to 1 for each instrument-day, regardless of its row count.
    weight = is_best_rank / np.bincount(instrument_day, is_best_rank)[instrument_day]

    site_day = series.to_numpy()[type_index] * len(dates) + day
    _, first, site_day = np.unique(site_day, return_index=True, return_inverse=True)
    value = np.bincount(site_day, weight * readings.value) / np.bincount(site_day, weight)
    days = row_types[METADATA_COLUMNS].take(type_index[first]).reset_index(drop=True)
    days.insert(0, "date", dates[day[first]])
    days.insert(4, "value", value)
    return days
