"""Check the surface's leave-one-out predictions of readings, by predicted level and by site."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from zoo.checks.diagnostics.finding import Finding
from zoo.graph.declaration import Declaration
from zoo.spatial.cross_validation import leave_readings_out
from zoo.spatial.readings import Readings
from zoo.spatial.surface import Surface

# A check fails only if the deviation is both practically and statistically significant.
MIN_COVERAGE_BY_LEVEL, MIN_COVERAGE_BY_SITE, MAX_BIAS = 0.88, 0.8, 0.5
SIGNIFICANCE_LEVEL = 0.002


def check_monitors(declaration: Declaration, draws: xr.Dataset) -> Iterator[Finding]:
    """Each reading is predicted from all the others, under the posterior mean covariance."""
    if not (surfaces := declaration.find(Surface)):
        return
    (surface,) = surfaces
    network = surface.network
    covariance = surface.get_covariance({name: draws[name].mean() for name in surface.sampled})
    centre, variance = leave_readings_out(Readings(network, covariance))
    errors = (network.transformed - centre) / np.sqrt(variance)
    table = pd.DataFrame(
        {
            "site": np.array(network.sites)[network.site],
            "rank": pd.Series(centre).rank(pct=True),
            "error": errors,
            "covered": np.abs(errors) < scipy.special.ndtri(0.975),
        }
    )
    yield _check_by_level(table, network.transform.name)
    yield _check_by_site(table, surface, draws)


def _is_undercovered(covered: pd.Series, min_coverage: float, alpha: float) -> bool:
    is_significant = scipy.special.bdtr(covered.sum(), len(covered), 0.95) < alpha
    return bool(covered.mean() < min_coverage and is_significant)


def _check_by_level(table: pd.DataFrame, transform: str) -> Finding:
    low, high = table.covered[table["rank"] <= 0.25], table.covered[table["rank"] > 0.9]
    advice = "Look for faulty readings, and compare other values of transform=."
    if transform == "identity":
        advice = "Skewed readings need transform='log' or 'sqrt'."
    return Finding(
        "monitors by level",
        not any(
            _is_undercovered(part, MIN_COVERAGE_BY_LEVEL, SIGNIFICANCE_LEVEL)
            for part in (low, high)
        ),
        f"95% intervals from the other readings cover {table.covered.mean():.0%} of readings: "
        f"{low.mean():.0%} where predictions are in their lowest quarter, and {high.mean():.0%} in "
        "their highest tenth.",
        f"The surface is too sure of itself on some days. {advice}",
    )


def _check_by_site(table: pd.DataFrame, surface: Surface, draws: xr.Dataset) -> Finding:
    by_site = table.groupby("site")
    alpha, problems = SIGNIFICANCE_LEVEL / len(by_site), {}
    for site, site_rows in by_site:
        bias = site_rows.error.mean()
        if abs(bias) > max(MAX_BIAS, -scipy.special.ndtri(alpha / 2) / np.sqrt(len(site_rows))):
            side = "above" if bias > 0 else "below"
            problems[site] = f"reads {abs(bias):.1f} sd {side} its predictions"
        elif _is_undercovered(site_rows.covered, MIN_COVERAGE_BY_SITE, alpha):
            problems[site] = (
                f"has only {site_rows.covered.mean():.0%} of its readings in their intervals"
            )
    advice = "Check the position, units and readings of those sites, or leave them out."
    if surface.has_site_effects:
        problems |= _find_outlying_site(surface, draws, alpha)
    else:
        advice += " For lasting differences, use site_effects=True."
    coverage = by_site.covered.mean()
    findings = [f"Site {site!r} {problem}." for site, problem in problems.items()] or [
        f"No site stands out. Coverage is lowest at {coverage.idxmin()!r}: {coverage.min():.0%}."
    ]
    overflow_note = [f"In all, {len(findings)} sites stand out."] if len(findings) > 4 else []
    return Finding("monitors by site", not problems, " ".join(findings[:4] + overflow_note), advice)


def _find_outlying_site(surface: Surface, draws: xr.Dataset, alpha: float) -> dict[str, str]:
    """Detect a gross error, such as wrong units, that a site effect absorbs, inflating site_sd."""
    network = surface.network
    effects = draws["site_effect"].mean(["chain", "draw"]).to_series().iloc[network.observed_sites]
    if len(effects) < 4:
        return {}
    site = (effects - effects.median()).abs().idxmax()
    others = effects.drop(site)
    difference = effects[site] - others.mean()
    critical_difference = -scipy.special.stdtrit(len(others) - 1, alpha / 2) * others.std()
    if abs(difference) < max(
        critical_difference * np.sqrt(1 + 1 / len(others)), network.transformed.std()
    ):
        return {}
    return {site: f"lies lastingly far {'above' if difference > 0 else 'below'} all the others"}
