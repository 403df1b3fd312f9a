import os
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from sklearn.datasets import make_classification
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB

import fdus
from fdus import report
from fdus.evaluation.comparison import compare
from fdus.evaluation.study import reproduce

SCRIPT_TAG, INVALID_MATHTEXT = "<script>", r"$\nope{$ 稀"
CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")


class ParsedPage(HTMLParser):
    """The tags, link targets and IDs of an HTML page, and its text inside and outside figures."""

    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.ids = [], [], []
        self.figure_texts, self.body_texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append(tag)
        self.links += [value for name, value in attrs if name.endswith(("href", "src"))]
        self.ids += [value for name, value in attrs if name == "id"]

    def handle_data(self, data):
        texts = self.figure_texts if self.tags[-1:] == ["text"] else self.body_texts
        texts.append(data)


@pytest.fixture(scope="module")
def page_path(tmp_path_factory):
    X, y = make_classification(400, 4, weights=[0.85], shuffle=False, random_state=0)
    frame = pl.DataFrame(X, [SCRIPT_TAG, "</svg><img src=x>", "c", "d"])
    methods = {"_<img>": fdus.FDUSClassifier(max_members=10), "bayes": GaussianNB()}
    result = fdus.evaluate(methods, frame, np.where(y, INVALID_MATHTEXT, "ok"), cv=3)
    path = tmp_path_factory.mktemp("report") / "page.html"
    report.write_report(result, path, title="</title><script>")
    return path


def assert_names_are_escaped(html):
    parsed = ParsedPage(html)
    assert not {"script", "img"} & set(parsed.tags)
    assert {SCRIPT_TAG, INVALID_MATHTEXT, "_<img>"} <= set(parsed.figure_texts)
    assert f"{SCRIPT_TAG} = " in "".join(parsed.body_texts)
    assert parsed.tags.count("svg") == 11


def test_user_names_are_escaped(page_path):
    assert_names_are_escaped(page_path.read_text("utf-8"))


def test_page_has_only_internal_links_and_unique_ids(page_path):
    parsed = ParsedPage(page_path.read_text("utf-8"))
    assert parsed.links
    assert {link.removeprefix("#") for link in parsed.links} <= set(parsed.ids)
    assert len(set(parsed.ids)) == len(parsed.ids)


@pytest.mark.skipif(CHROMIUM_PATH is None, reason="Chromium is not on PATH")
def test_user_names_are_escaped_in_chromium(page_path, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        CHROMIUM_PATH,
        *flags,
        f"--user-data-dir={tmp_path}",
        "--dump-dom",
        page_path.as_uri(),
    ]
    process = subprocess.run(
        command, capture_output=True, check=True, timeout=120, encoding="utf-8"
    )
    assert_names_are_escaped(process.stdout)


def test_check_page_escapes_names_with_and_without_labels():
    X, y = make_classification(600, 4, weights=[0.85], shuffle=False, random_state=0)
    frame = pl.DataFrame(X, [SCRIPT_TAG, "b", "c", "d"]).with_columns(
        label=np.where(y, INVALID_MATHTEXT, "ok"), shop=np.array(["<img>", "x"])[np.arange(600) % 2]
    )
    model = fdus.BoundaryClassifier(random_state=0, n_jobs=1).fit(frame[::3], "label")
    drifted = frame.with_columns(pl.col(SCRIPT_TAG) + 9, when=np.arange(600).astype("M8[D]"))
    for rows in (drifted, drifted.drop("label")):
        parsed = ParsedPage(report.to_html(fdus.check(model, rows, by=["shop", "when"])))
        assert not {"script", "img"} & set(parsed.tags)
        assert {SCRIPT_TAG, "<img>", "Drift", "Rates by month of when"} <= set(parsed.body_texts)
        assert "How rows are drawn" not in parsed.body_texts


def test_page_supports_multiclass_model_without_probabilities():
    X, y = make_classification(300, n_informative=4, n_classes=3, random_state=0)
    parsed = ParsedPage(
        report.to_html(fdus.evaluate(RidgeClassifier(), X, np.array(list("pqr"))[y]))
    )
    assert parsed.figure_texts.count("q") == 4  # Two legends and both confusion matrix axes.
    assert "rows in 3 classes" in "".join(parsed.body_texts)


def test_study_page_has_every_figure_and_marks_leaky_protocols():
    study = reproduce(
        repeats=2,
        sets=["iris0", "new-thyroid1"],
        max_members=10,
        n_jobs=1,
        tables=[5, "figure6", "figure7", "leaks"],
    )
    html = report.to_html(study)
    assert ParsedPage(html).tags.count("svg") == 1 + 2 + 2
    assert len(re.findall("Leaky: ", html)) == 2


def test_comparison_page_plots_ranks_with_escaped_names():
    result = compare({SCRIPT_TAG: GaussianNB(), "b": RidgeClassifier()}, ["iris0", "ecoli1"], cv=2)
    parsed = ParsedPage(report.to_html(result))
    assert SCRIPT_TAG in parsed.figure_texts
    assert "script" not in parsed.tags
