"""Notebook output and interrupt handling."""

import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import psutil
import pytest
from matplotlib.transforms import Bbox

import examples
import zoo
from synthetic import MEDIATION, NORMAL_DRAWS

MARKUP_TEXT = r"<img src=x> $\bad{$"


def test_user_text_is_escaped_in_html_and_plots():
    data = examples.model("bart").data.rename(columns={"heat": MARKUP_TEXT})
    model = zoo.Mediation(data, **MEDIATION | {"exposure": MARKUP_TEXT})
    fit = model.fit(**NORMAL_DRAWS)
    effects = zoo.combine(
        {MARKUP_TEXT: zoo.mediation_effects(fit), "_b": zoo.mediation_effects(fit)}
    )
    for item in (model, model.priors, effects):
        assert "<img" not in item._repr_html_()
        assert "&lt;img" in item._repr_html_()
    axes = effects.plot()
    axes[0].figure.canvas.draw()
    assert len(axes[0].get_legend().texts) == 2
    plt.close("all")


@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_a_model_prints_its_equations_rows_and_priors(kind):
    model = examples.model(kind)
    text = repr(model)
    assert "log mean =" in text
    assert f"{len(model.rows)} rows used" in text
    assert all(f"{name} ~ " in text for name in model.priors)


@pytest.mark.parametrize(
    ("work", "sign"),
    [
        ("model('bart').fit(tune=10**8, method='laplace')", "Trees"),
        ("model('lags').fit(tune=10**7, method='nuts')", "Outcome"),
        ("model('lags').fit(tune=10**7, method='mcmc')", "Outcome"),
        ("zoo.fit_many({k: model('bart') for k in 'abc'}, tune=10**8, method='laplace')", "Fits"),
    ],
    ids=["trees", "nuts", "split", "workers"],
)
@pytest.mark.slow
def test_an_interrupt_stops_work_and_leaves_no_process(work, sign):
    """Without the interrupt, each case would run for many minutes."""
    warm_up = (
        "model('lags').fit(5, 20, method='mcmc', progressbar=False)" if sign == "Outcome" else ""
    )
    # The progress bar shows that work has begun, and appears only on a terminal.
    terminal = "import sys\nsys.stderr.isatty = lambda: True"
    code = f"{terminal}\nimport zoo\nfrom examples import model\n{warm_up}\n{work}"
    with subprocess.Popen(
        [sys.executable, "-c", code], cwd=Path(__file__).parent, stderr=subprocess.PIPE
    ) as child:
        try:
            assert child.stderr.read(len(sign) + 1).decode().strip() == sign
            time.sleep(3)
            descendants = psutil.Process(child.pid).children(recursive=True)
            child.send_signal(signal.SIGINT)
            assert b"KeyboardInterrupt" in child.communicate(timeout=60)[1]
        finally:
            child.kill()
    alive = psutil.wait_procs(descendants, timeout=10)[1]
    assert all(process.status() == psutil.STATUS_ZOMBIE for process in alive)


def test_labels_replace_column_codes_and_change_no_draw(tmp_path):
    labels = {"visits": "asthma visits", "heat": "temperature", "ozone": "8-hour ozone"}
    plain = examples.model("linear")
    zoo.save(plain.replace(labels=labels).fit(**NORMAL_DRAWS), tmp_path / "fit.nc")
    effects = zoo.mediation_effects(zoo.load(tmp_path / "fit.nc"))
    assert "risk of asthma visits at each level of temperature" in effects.caption
    assert "through 8-hour ozone" in effects.caption
    assert effects.plot()[0].get_xlabel() == "Quantile of temperature"
    assert effects.table.equals(zoo.mediation_effects(plain.fit(**NORMAL_DRAWS)).table)

    lags = examples.model("lags").replace(labels=labels, units={"ozone": "ppb"})
    caption = zoo.relative_risk(lags.fit(**NORMAL_DRAWS), per=10).caption
    assert "asthma visits for a rise in 8-hour ozone of 10 ppb" in caption
    with pytest.raises(ValueError, match="Ozone"):
        lags.replace(labels={"Ozone": "ozone"})


def test_stated_units_label_the_plots():
    fit = examples.model("lags").replace(units={"ozone": "ppb"}).fit(**NORMAL_DRAWS)
    assert "per 10 ppb" in zoo.relative_risk(fit, per=10).plot().get_ylabel()
    assert zoo.exposure_response(fit).plot().get_xlabel() == "ozone (ppb)"
    plt.close("all")


def test_wide_table_has_formatted_labels_and_caption():
    fit = examples.model("lags").replace(units={"ozone": "ppb"}, lags=[0, 3]).fit(**NORMAL_DRAWS)
    risk = zoo.relative_risk(fit, per=10)
    assert risk.wide().to_csv().startswith("lag,Relative risk per 10 ppb (95% interval)")
    assert "lags 0, 3 alone" in risk.caption
    hot = zoo.mediation_effects(examples.fit("linear"), values=0.1 * 303, reference_value=25)
    assert hot.wide().to_csv().startswith("exposure,PNDE,TNDE,PNIE,TNIE,TE\n30.3,")


def test_long_labels_fit_and_legend_does_not_overlap_intervals():
    fit = examples.fit("lags")
    risk = zoo.relative_risk(fit, per=10)
    long = replace(risk, layout={**risk.layout, "y_label": "Relative risk of many words " * 3})
    axis = zoo.combine({"one": long, "other": long}).plot()
    axis.figure.canvas.draw()
    assert axis.yaxis.label.get_window_extent().height < axis.figure.bbox.height
    legend = axis.get_legend().get_window_extent().transformed(axis.transData.inverted())
    for index, row in risk.table.iterrows():
        assert not legend.overlaps(Bbox([[index - 0.125, row.lower], [index + 0.125, row.upper]]))
    plt.close("all")


def test_invalid_arguments_raise_descriptive_errors():
    model = examples.model("lags")
    with pytest.raises(ValueError, match="Did you mean 'random_seed'"):
        model.fit(seed=1)
    with pytest.raises(ValueError, match="Did you mean 'ozone'"):
        model.replace(units={"Ozone": "ppb"})
    with pytest.raises(ValueError, match="This DistributedLag is not a fit"):
        zoo.relative_risk(model)
