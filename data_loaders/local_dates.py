"""Detection and conversion of times whose local date is unknown, shared by readers and models."""

from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import numpy as np
import pandas as pd

SECONDS = r"(?i):\d\d(?:\.\d+)? ?"
NAMED_UTC = SECONDS + r"(?:z|utc|gmt)$"
ZERO_OFFSET = SECONDS + r"[-+]00(?::?00)?$"
ANY_OFFSET = SECONDS + r"[-+]\d\d(?::?\d\d)?$"
MIDNIGHT = r"[ T]00:00(?::00(?:\.0+)?)?[^:\d]"
# Regular instants are at midnight in at most half of the rows.
MAX_MIDNIGHT_SHARE = 0.75
UTC_ZONES = {"UTC", "UTC+00:00", "GMT", "Etc/UTC", "Etc/GMT", "tzutc()"}


def lacks_local_date(times: pd.Series) -> np.ndarray:
    """Return a mask of the ``times`` (text or datetimes) in UTC, whose local date may differ.

    Midnight in UTC counts as a plain date, because many programs store dates that way.

    >>> lacks_local_date(pd.Series(["2020-01-01T13:00Z", "2020-01-02T00:00Z", "2020-01-03"]))
    array([ True, False, False])
    """
    if isinstance(times.dtype, pd.DatetimeTZDtype):
        if str(times.dt.tz) not in UTC_ZONES:
            return np.zeros(len(times), bool)
        return (times.notna() & (times != times.dt.normalize())).to_numpy()
    if times.dtype.kind == "M":
        return np.zeros(len(times), bool)
    timestamps = times.astype("str").str.strip()
    in_utc = timestamps.str.contains(NAMED_UTC)
    has_zero_offset = timestamps.str.contains(ZERO_OFFSET)
    # If other offsets occur, +00:00 is a local time, as in a British winter.
    if not (timestamps.str.contains(ANY_OFFSET) & ~has_zero_offset).any():
        in_utc |= has_zero_offset
    return (in_utc & ~timestamps.str.contains(MIDNIGHT)).to_numpy(bool)


def convert_to_timezone(timestamps: pd.Series, timezone: str) -> pd.Series:
    """Convert the text timestamps that have a zone or offset to local times in ``timezone``.

    If all of those are at midnight in UTC, they are plain dates and are not shifted.
    """
    zone = find_timezone(timezone)
    has_zone = timestamps.str.contains(NAMED_UTC) | timestamps.str.contains(ANY_OFFSET)
    iso = timestamps[has_zone].str.replace(r"(?i) ?(z|utc|gmt)$", "Z", regex=True)
    times = pd.to_datetime(iso, format="ISO8601", utc=True, errors="coerce")
    if times.hasnans:
        raise ValueError(
            "timezone= converts only times written as 2024-01-31T13:00Z or with an offset in "
            f"place of the Z, not {timestamps[times.index[times.isna()][0]]!r}. Rewrite the times."
        )
    local_times = times.dt.tz_convert(zone)
    is_utc = iso.str.endswith("Z") | iso.str.contains(ZERO_OFFSET)
    is_utc_midnight = is_utc & (times == times.dt.normalize())
    changes_date = (is_utc_midnight & (local_times.dt.day != times.dt.day)).any()
    if is_utc_midnight.all():
        local_times = times
    elif changes_date and is_utc_midnight[~times.duplicated()].mean() > MAX_MIDNIGHT_SHARE:
        raise ValueError(
            f"Most times are midnight in UTC, which denotes a plain date, but "
            f"{iso[~is_utc_midnight].iloc[0]!r} is not. timezone={timezone!r} would shift those "
            "dates by a day. Pass timezone='UTC' to keep every date as written, or correct the "
            "other times."
        )
    return timestamps.mask(has_zone, local_times.dt.strftime("%Y-%m-%d %H:%M"))


def find_timezone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        raise ValueError(
            f"timezone={name!r} is unknown. Give a name such as 'America/Chicago' or 'UTC'."
        ) from error
