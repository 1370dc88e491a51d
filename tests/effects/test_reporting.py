"""Printed, plotted and CSV output of effects."""

import csv
import io

import numpy as np
import pytest
import xarray as xr

import zoo
from synthetic import persistent

LAYOUT = {"y_label": "Relative risk"}


def create_effects(columns, description="Per 10."):
    values = np.stack(list(columns.values()), axis=-1)
    draws = xr.DataArray(values, dims=["chain", "draw", "city"], coords={"city": list(columns)})
    return zoo.Effects.summarise(draws, description, 0.95, LAYOUT)


def simulate_chains(sd, autocorrelation=0.0):
    rng = np.random.default_rng(0)
    return 1 + sd * np.array([persistent(rng, 1000, autocorrelation) for _ in range(4)])


@pytest.mark.parametrize("name", ["=1+1", "01001", "@SUM(A1)", "+44", "5-14", "1E5", "MAR1"])
def test_a_name_that_a_spreadsheet_would_convert_is_written_as_text(name):
    table = create_effects(
        {
            name: simulate_chains(0.01) - 2,
            "3": simulate_chains(0.01),
            "Leeds": simulate_chains(0.01),
        }
    ).wide()
    assert list(table.index) == [name, "3", "Leeds"]
    for text in (table.to_csv(), table.reset_index().to_csv(index=False)):
        rows = list(csv.reader(io.StringIO(text)))[1:]
        assert [row[0] for row in rows] == [f"'{name}", "3", "Leeds"]
        assert rows[0][1] == table.iloc[0, 0]
    assert table.T.to_csv().splitlines()[0] == f",'{name},3,Leeds"


def test_slow_mixing_below_the_printed_precision_gives_no_caution():
    result = create_effects({"tiny": simulate_chains(0.0003, 0.97), "usual": simulate_chains(0.01)})
    assert result.table.ess[0] < 100
    assert not result.cautions


def test_caution_names_the_unconverged_rows_and_the_required_draw_count():
    (caution,) = create_effects(
        {"slow": simulate_chains(0.01, 0.97), "usual": simulate_chains(0.01)}
    ).cautions
    assert "1 of these 2 effects: city slow (R-hat" in caution
    assert int(caution.split("draws=")[1].rstrip(".")) >= 2000


def test_unconverged_chains_are_detected_at_small_scales():
    shifted = simulate_chains(1e-6) + 1e-5 * np.arange(4)[:, None]
    unequal = 1 + (simulate_chains(1e-6) - 1) * np.array([1, 1, 1, 10])[:, None]
    for values in (shifted, unequal):
        assert "not converged" in create_effects({"stuck": values}).caption


@pytest.mark.parametrize(("encoding", "unit"), [("cp1252", "µg/m³"), ("ascii", "ug/m3")])
def test_effects_print_in_non_unicode_encodings(encoding, unit, monkeypatch):
    result = create_effects(
        {"Győr": simulate_chains(0.01), "東京": simulate_chains(0.01)}, "Per 10 µg/m³ of O₃."
    )
    output = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
    monkeypatch.setattr("sys.stdout", output)
    print(result, result.caption)
    text = output.buffer.getvalue().decode(encoding)
    assert text.count(f"Per 10 {unit} of O3.") == 2
    assert "Gyor" in text


@pytest.mark.parametrize(("indirect_sd", "is_shared"), [(0.008, True), (0.0005, False)])
def test_panels_share_the_y_axis_only_if_effect_scales_are_similar(indirect_sd, is_shared):
    values = np.stack([simulate_chains(0.01), simulate_chains(indirect_sd)], axis=-1)[..., None]
    coords = {"effect": ["direct", "indirect"], "exposure": [30]}
    draws = xr.DataArray(values, dims=["chain", "draw", *coords], coords=coords)
    layout = LAYOUT | {"x": "exposure", "x_label": "Heat", "panel": "effect"}
    direct, indirect = zoo.Effects.summarise(draws, "", 0.95, layout).plot()
    assert (direct.get_ylim() == indirect.get_ylim()) == is_shared
    assert np.ptp(indirect.get_ylim()) < 8 * indirect_sd


def summarize_ratios(log_means, log_sds, x="lag", labels=None):
    values = np.exp(np.array(log_means) + np.array(log_sds) * (simulate_chains(1.0) - 1)[..., None])
    coords = {x: labels or [str(index) for index in range(len(log_means))]}
    draws = xr.DataArray(values, dims=["chain", "draw", x], coords=coords)
    return zoo.Effects.summarise(draws, "", 0.95, LAYOUT | {"x": x, "x_label": x})


@pytest.mark.parametrize(("log_mean", "log_sd"), [(16, 0.5), (0, 4)])
def test_outlier_row_does_not_set_other_rows_decimals_or_axis_limits(log_mean, log_sd):
    result = summarize_ratios([0.26] * 10 + [log_mean], [0.02] * 10 + [log_sd])
    cells = result.wide().iloc[:, 0].str.findall(r"[\d.]+")
    printed = np.array(cells.tolist(), dtype=float)
    expected = result.table[[result.centre, "lower", "upper"]].to_numpy()
    np.testing.assert_allclose(printed[:-1], expected[:-1], atol=1e-4)
    np.testing.assert_allclose(printed[-1], expected[-1], rtol=0.2)
    axis = result.plot()
    low, high = axis.get_ylim()
    assert 0.9 < low < 1 < expected[0, 2] < high < 1.5
    assert [text.get_text() for text in axis.texts] == [
        "{:.3g} ({:.3g}, {:.3g})".format(*expected[-1])
    ]


def test_ratios_get_a_log_axis_with_several_plain_ticks():
    for log_ratios in (range(8), [0.1] * 8):
        axis = summarize_ratios(log_ratios, [0.2] * 8).plot()
        low, high = axis.get_ylim()
        ticks = [x for x in axis.get_yticklabels() if low <= x.get_position()[1] <= high]
        assert axis.get_yscale() == "log"
        assert len(ticks) >= 3
        assert [float(x.get_text()) for x in ticks] == pytest.approx(
            [x.get_position()[1] for x in ticks]
        )


@pytest.mark.parametrize("values", [[-5.0, 28.0], [0.5, 0.75, 0.9, 0.99]])
def test_combined_points_keep_their_values_on_a_numeric_axis(values):
    result = summarize_ratios([0.1] * len(values), [0.02] * len(values), "exposure", values)
    axis = zoo.combine(dict.fromkeys("abcd", result)).plot()
    lines = [line for line in axis.lines if line.get_gid() == "estimate"]
    assert [list(line.get_xdata()) for line in lines] == [values] * 4
    low, high = axis.get_xlim()
    assert low < values[0] < values[-1] < high
    pixels = [line.get_transform().transform(line.get_xydata())[0, 0] for line in lines]
    assert (np.diff(pixels) > 0).all()
    assert np.ptp(pixels) < 0.03 * axis.bbox.width
