import io
import sys

import pytest
from ipykernel.iostream import OutStream

import examples
import zoo
from synthetic import SHORT_FIT_OPTIONS
from zoo.inference.progress import Progress


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("method", ["auto", "mcmc", "nuts"])
@pytest.mark.xdist_group("lag_graph")
def test_fit_writes_nothing_to_redirected_output(method, capfd):
    examples.lagged().fit(**SHORT_FIT_OPTIONS | {"progressbar": True}, method=method)
    assert capfd.readouterr() == ("", "")


def test_fit_many_writes_nothing_to_redirected_output(capfd):
    zoo.fit_many({"a": examples.lagged()}, method="laplace", draws=50, cores=1)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("show", [True, False])
def test_a_terminal_shows_progress_if_asked(show, monkeypatch):
    monkeypatch.setattr(sys, "stderr", Terminal())
    with Progress("Fits", 1, show) as bar:
        bar.update()
    assert ("100%" in sys.stderr.getvalue()) == show


def test_a_notebook_shows_progress_on_standard_output(monkeypatch):
    written = []

    class NotebookStream(OutStream):
        """A kernel's stream that records its text and opens no socket."""

        def __init__(self):
            self._isatty, self._should_watch, self._exc = False, False, None

        def write(self, text):
            written.append(text)

        def flush(self):
            pass

    monkeypatch.setattr(sys, "stdout", NotebookStream())
    with Progress("Fits", 1, True) as bar:
        bar.update()
    assert "100%" in "".join(written)
