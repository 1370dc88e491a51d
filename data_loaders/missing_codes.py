"""Detection of numeric codes for missing values, shared by readers and models."""

import numpy as np

# Repeated digits, such as -99, 999.9 and 8888. Longer ones are inexact in single precision.
NINES = [
    float("9" * digits + "." + "9" * decimals)
    for digits in range(2, 8)
    for decimals in range(min(4, 8 - digits))
]
OTHER_REPEATED_DIGITS = [888, 888.8, 8888, 88888, 777, 7777, 77777, 6666]
# Limits of the integer types, unscaled and after typical scale factors.
INTEGER_LIMITS = [32766, 32767, 32768, 65535, 2**31, 3276.7, 3276.8, 327.67, 327.68]
MAGNITUDES = np.array([*NINES, *OTHER_REPEATED_DIGITS, *INTEGER_LIMITS], dtype=np.float32)
LONG_NINES = [9999.9999, 99999.999, 999999.99, 99_999_999, 999_999_999, 9_999_999_999]
# Fill values of grids: 1e20 in climate models, 9.96921e36 in NetCDF, 3.4e38 in GeoTIFF.
MIN_FILL_VALUE = 9.9e19

# Minimum number of distinct values for their range to be informative.
MIN_DISTINCT_COUNT = 20


def find_suspected_codes(values: np.ndarray) -> list[float]:
    """Return the distinct values that are common missing-value codes and are also outliers.

    An outlier that equals no code is not reported, nor is a code that is close to the other
    values, such as a count of 99.

    >>> find_suspected_codes(np.array([12.5, -999, 410, np.nan, 99, 9999]))
    [-999.0, 9999.0]
    """
    values = np.asarray(values, dtype=float)
    distinct, counts = np.unique(values[np.isfinite(values)], return_counts=True)
    is_code = _matches_known_code(distinct)
    codes, others = distinct[is_code], distinct[~is_code]
    if len(others) == 0:  # without other values to compare with, 99 and 999 may be valid
        return [float(code) for code in codes if code < 0 or code >= 9999]
    return [
        float(code)
        for code, count in zip(codes, counts[is_code], strict=True)
        if _is_outlier(code, count, others, counts[~is_code])
    ]


def _matches_known_code(values: np.ndarray) -> np.ndarray:
    magnitude = np.abs(values)
    # Compared in single precision, in which many files hold 999.9 as 999.900024.
    magnitude_float32 = np.minimum(magnitude, MIN_FILL_VALUE).astype(np.float32)
    is_fill = magnitude >= MIN_FILL_VALUE
    return np.isin(magnitude_float32, MAGNITUDES) | np.isin(magnitude, LONG_NINES) | is_fill


def _is_outlier(code: float, count: int, others: np.ndarray, other_counts: np.ndarray) -> bool:
    """Return whether ``code`` is far from ``others``, the sorted distinct non-code values."""
    low, high = others[0], others[-1]
    if low <= code <= high:
        return False
    # Measurements are right-skewed, so the threshold is larger for a high code.
    if code < 2 * min(low, 0) or (code > 0 and code > 3 * max(high, 0)):
        return True
    if len(others) < MIN_DISTINCT_COUNT:
        return False
    nearest = 0 if code < low else -1
    gap, spread = abs(code - others[nearest]), high - low
    # This finds 99.9 among temperatures in kelvin, which are all far from zero.
    if gap > 2 * spread and gap > abs(others[nearest]) / 2:
        return True
    # Counts decrease along a real tail, whereas a code is a point mass beyond it.
    is_point_mass = count >= 3 * other_counts[nearest]
    return bool(is_point_mass and gap > spread / 4)
