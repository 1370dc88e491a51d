"""Check sampler convergence, for the parameters and for the reported effects."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import xarray as xr

from zoo.checks.diagnostics.finding import Finding
from zoo.effects import cautions, precision
from zoo.effects.result import Effects
from zoo.fits.draws import get_stored_draws
from zoo.fits.record import get_cached_model
from zoo.inference.convergence import MAX_R_HAT, MIN_ESS, compute_ess_and_r_hat


def check_sampling(idata: xr.DataTree, effects: Effects) -> Iterator[Finding]:
    yield _check_parameters(idata)
    if (effects.table.sd > 0).any():
        yield _check_effects(effects)
    if (count := cautions.count_divergences(idata)) is not None:
        advice = cautions.format_divergence_advice(idata)
        yield Finding("divergences", count == 0, f"The sampler had {count:,}.", advice)


def _check_parameters(idata: xr.DataTree) -> Finding:
    diagnostics = {}
    for name, values in cautions.compute_identified_draws(
        get_cached_model(idata), get_stored_draws(idata)
    ).items():
        ess, r_hat = compute_ess_and_r_hat(values)
        diagnostics[name] = pd.DataFrame({"ess": ess, "r_hat": r_hat})
    table = pd.concat(diagnostics).droplevel(1).fillna({"ess": 0, "r_hat": np.inf})
    return Finding(
        "convergence of parameters",
        table.r_hat.max() <= MAX_R_HAT and table.ess.min() >= MIN_ESS,
        f"R-hat is at most {table.r_hat.max():.3f} ({table.r_hat.idxmax()}), and ESS is at "
        f"least {table.ess.min():,.0f} ({table.ess.idxmin()}).",
        f"The fit has not converged. {cautions.format_longer_run_advice(idata)}",
    )


def _check_effects(effects: Effects) -> Finding:
    check, table = "convergence of effects", effects.table
    unconverged_rows = precision.select_unconverged_rows(table)
    if not unconverged_rows.empty:
        advice = precision.format_draw_count_advice(
            unconverged_rows.ess.min(), effects.draws.sizes["draw"]
        )
        finding = (
            f"The draws have not converged for {len(unconverged_rows):,} of the effects: "
            f"{precision.format_worst_rows(unconverged_rows)}."
        )
        return Finding(check, False, finding, advice)
    r_hat, ess = table.r_hat.max(), table.ess.min()
    finding = f"R-hat is at most {r_hat:.3f}, and ESS is at least {ess:,.0f}."
    if r_hat > MAX_R_HAT or ess < MIN_ESS:
        finding += " The effects that mix slowly are so small that their error would not show."
    return Finding(check, True, finding, "")
