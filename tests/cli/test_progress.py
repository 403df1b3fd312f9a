import io
import sys

import pytest

import fdus
from fdus.utils.progress import report_stage


def test_fit_prints_stages_only_inside_show_progress(claims, capsys):
    model = fdus.BoundaryClassifier(effort=0.1, n_jobs=1)
    with fdus.show_progress():
        model.fit(claims.drop("id"), "fraud")
    stages = [line.partition(" s  ")[2] for line in capsys.readouterr().err.splitlines()]
    assert "Training" in stages and stages[-1] == "Done"
    model.fit(claims.drop("id"), "fraud")
    assert capsys.readouterr().err == ""
    assert "predicts the class" in model._repr_html_()


def test_terminal_shows_progress_bars_with_escaped_titles(monkeypatch):
    class FakeTerminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal := FakeTerminal())
    with pytest.raises(KeyError), fdus.show_progress(), report_stage("[/b]photo", 2000) as advance:
        advance(1500)
        with fdus.show_progress(), report_stage("Inner"):  # Adding a bar redraws all bars.
            raise KeyError
    assert "[/b]photo" in terminal.getvalue() and "1,500 of 2,000" in terminal.getvalue()
    with report_stage("After"):
        assert "After" not in terminal.getvalue()
