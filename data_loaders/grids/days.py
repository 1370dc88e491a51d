"""Assignment of a grid's time steps to calendar dates."""

import pandas as pd

from data_loaders.local_dates import UTC_ZONES, find_timezone
from data_loaders.parsing.dates import DATE_DTYPE
from data_loaders.parsing.text import format_list

HOUR = pd.Timedelta(hours=1)
DAY = pd.Timedelta(days=1)
MIN_MONTH_LENGTH = pd.Timedelta(days=28)


def assign_days(steps: pd.DataFrame, daily: str | None, timezone: str | None) -> pd.DataFrame:
    """Return the sorted steps, with their ``date`` and whether that day ``is_complete``."""
    # The coordinate may lie anywhere within its bounds, so only the bounds locate a step.
    midpoints = steps.start + (steps.end - steps.start) / 2
    steps = steps.assign(time=midpoints.fillna(steps.time)).sort_values("time", ignore_index=True)
    if (steps.start.duplicated() & steps.start.notna() & ~steps.end.duplicated()).any():
        raise ValueError(
            "The grid's time bounds share a start, so its values are running totals. If they "
            "restart at 00 UTC, pass accumulation='since_00utc'."
        )
    if len(duplicates := (steps.time + steps.utc_offset)[steps.time.duplicated()]):
        raise ValueError(
            f"The grid has several values for {format_list(duplicates, 3)}. Pass files that do not "
            "overlap, and that contain one variable of one model run."
        )
    spacings = steps.time.diff().dropna()
    if spacings.min() <= DAY / 2:
        return _assign_subdaily_steps(steps, spacings, daily, timezone)
    if len(spacings) > 1 and spacings.min() >= MIN_MONTH_LENGTH:
        raise ValueError("The grid has one value a month or fewer. Use daily values.")

    has_bounds = steps.start.notna()
    times = steps.time.copy()
    if has_bounds.any():
        times[has_bounds] = _locate_daily_periods(steps[has_bounds], timezone)
    if not has_bounds.all():
        times[~has_bounds] = _locate_daily_timestamps(steps[~has_bounds], timezone)
    dates = _truncate_to_dates(times)
    if dates.duplicated().any():
        raise ValueError(
            f"The grid has several values for {dates[dates.duplicated()].iloc[0]:%Y-%m-%d}. Pass "
            "files that do not overlap, or pass the timezone= in which the grid's days begin."
        )
    return steps.assign(date=dates, is_complete=True)


def _locate_daily_periods(steps: pd.DataFrame, timezone: str | None) -> pd.Series:
    """Return a time on the date that holds most of each period."""
    midpoints = steps.time + steps.utc_offset
    # From noon to noon, within a daylight saving hour, neither date holds most of the period.
    distance_from_midnight = (midpoints - midpoints.dt.round("D")).abs()
    is_tied = ((distance_from_midnight <= HOUR) & (steps.end - steps.start > DAY / 2)).any()
    if timezone is None:
        if is_tied:
            raise ValueError(
                "The grid's time bounds run from noon to noon, so each value spans two dates. Pass "
                "the areas' timezone= to use the local date that holds most of each period."
            )
        return midpoints
    if not is_tied and not _is_midnight(_convert_to_local(steps.start, timezone)):
        raise _create_fixed_days_error(timezone)
    # An exact tie takes the date on which the period starts.
    return _convert_to_local(steps.time, timezone) - pd.Timedelta(seconds=1)


def _locate_daily_timestamps(steps: pd.DataFrame, timezone: str | None) -> pd.Series:
    """Return a time on each step's date. East of Greenwich, midnight is the day before in UTC."""
    file_times = steps.time + steps.utc_offset
    hours = (file_times - file_times.dt.normalize()) / HOUR
    # Noon is the usual timestamp of a daily mean. Mixed with 11:00, it is midnight in New Zealand.
    is_ambiguous = (hours > 12).any() or set(hours) == {11, 12}
    if timezone is None and not is_ambiguous:
        return file_times
    if timezone is not None:
        local_times = _convert_to_local(steps.time, timezone)
        if _is_midnight(local_times):
            return local_times
        if not is_ambiguous:
            raise _create_fixed_days_error(timezone)
        if timezone in UTC_ZONES:
            return file_times
    raise ValueError(
        f"The grid has one value a day, with timestamps such as {file_times[hours.idxmax()]}, "
        "which may be local midnight of the next date. Pass the timezone= in which they are "
        "midnight, or timezone='UTC' to keep the file's dates."
    )


def _is_midnight(times: pd.Series) -> bool:
    """Midnight in standard time is 01:00 during daylight saving time."""
    return bool((times - times.dt.normalize() <= HOUR).all())


def _create_fixed_days_error(timezone: str) -> ValueError:
    return ValueError(
        f"The grid has one value a day, and its days do not begin at midnight in {timezone}. They "
        "cannot be shifted. Omit timezone=."
    )


def _assign_subdaily_steps(
    steps: pd.DataFrame, spacings: pd.Series, daily: str | None, timezone: str | None
) -> pd.DataFrame:
    if daily is None or timezone is None:
        raise ValueError(
            "The grid has several times a day. Pass the aggregation as daily='mean', 'max', "
            "'min' or 'sum', and the local zone as timezone=, such as "
            "'America/Chicago'."
        )
    interval = spacings.min()
    if (spacings % interval).any():
        raise ValueError("The grid's times are unevenly spaced. Pass files with one time step.")
    if daily == "sum" and ((steps.end - steps.start).dropna() != interval).any():
        raise ValueError(
            f"daily='sum' requires time bounds as long as the time step ({interval}), but the "
            "grid's overlap or leave gaps. Download every step, or choose another daily=."
        )
    times = steps.time.mask(steps.ends_at_timestamp & steps.start.isna(), steps.time - interval / 2)

    # Count steps on a gap-free schedule, to handle days of 23 and 25 hours.
    margin = interval * (2 * DAY // interval)
    schedule = pd.Series(pd.date_range(times.min() - margin, times.max() + margin, freq=interval))
    expected_counts = _truncate_to_dates(_convert_to_local(schedule, timezone)).value_counts()
    dates = _truncate_to_dates(_convert_to_local(times, timezone))
    is_complete = dates.map(dates.value_counts()) == dates.map(expected_counts)
    if not is_complete.any():
        raise ValueError(f"The grid covers no whole day in {timezone}. Add the adjoining files.")
    return steps.assign(date=dates, is_complete=is_complete)


def _convert_to_local(utc_times: pd.Series, timezone: str) -> pd.Series:
    zone = find_timezone(timezone)
    return utc_times.dt.tz_localize("UTC").dt.tz_convert(zone).dt.tz_localize(None)


def _truncate_to_dates(times: pd.Series) -> pd.Series:
    return times.dt.normalize().astype(DATE_DTYPE)
