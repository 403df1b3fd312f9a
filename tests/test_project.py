"""The manual: its examples run, its links resolve, and its generated pages are current."""

import ast
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from libraries import import_library

from fdus.cli import main

ROOT_DIRECTORY = Path(__file__).parents[1]
PAGES = [ROOT_DIRECTORY / "README.md", *sorted((ROOT_DIRECTORY / "docs").glob("*.md"))]
# The shell examples of other pages refer to the reader's files, so they cannot run here.
PAGES_WITH_RUNNABLE_COMMANDS = {"README.md", "quick-start.md"}


def find_examples(page):
    """Return the (language, code) of each code block in `page` that must run."""
    languages = "python|sh" if page.name in PAGES_WITH_RUNNABLE_COMMANDS else "python"
    return re.findall(rf"^```({languages})\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_commands(script):
    for line in script.splitlines():
        if not line.startswith("python3 -m venv"):
            program, *arguments = shlex.split(line)
            with pytest.raises(SystemExit) as exit_info:
                main(arguments)
            assert (program, exit_info.value.code) == ("fdus", 0), line


def read_prose(page):
    """Return the text of `page` without its code blocks."""
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.S)


def find_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_examples(page)], ids=lambda page: page.name
)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__example__"}
    for language, example in find_examples(page):
        if language == "sh":
            run_commands(example)
        else:
            if "import onnxruntime" in example:
                import_library("onnxruntime")
            exec(compile(example, page.name, "exec"), namespace)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(
        r"""(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)""", read_prose(page)
    ):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in find_anchors(target), f"{path}#{anchor}"


def test_readme_links_to_every_page():
    readme, *pages = PAGES
    assert [page.name for page in pages if f"(docs/{page.name})" not in read_prose(readme)] == []


@pytest.fixture(scope="module")
def api_script():
    """Return the globals of docs/make_api.py."""
    return runpy.run_path(str(ROOT_DIRECTORY / "docs" / "make_api.py"))


def test_api_page_is_current(api_script):
    assert api_script["render_page"]() == api_script["PAGE_PATH"].read_text("utf-8"), (
        "Run docs/make_api.py"
    )


def test_every_public_parameter_is_documented(api_script):
    assert api_script["find_all_errors"]() == []


def test_undocumented_and_unknown_parameters_are_reported(api_script):
    def scale_values(values, factor, offset):
        """Scale `values`.

        Parameters
        ----------
        factor, shift : float
        """

    errors = api_script["find_docstring_errors"](api_script["parse_object"]("scale", scale_values))
    assert list(errors) == ["scale does not document offset", "scale takes no shift"]


def test_errors_page_quotes_existing_messages():
    trees = [ast.parse(path.read_text("utf-8")) for path in (ROOT_DIRECTORY / "src").rglob("*.py")]
    nodes = [node for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    source = "\n".join(node.value for node in nodes if isinstance(node.value, str))
    messages = read_prose(ROOT_DIRECTORY / "docs" / "errors.md").split("## Surprises")[0]
    quotes = re.findall("`(.*?)`", " ".join(re.findall(r"^\| (`.*?) \|", messages, re.M)))
    assert len(quotes) > 20
    assert [part for quote in quotes for part in quote.split(" … ") if part not in source] == []


def test_kernels_run_without_writable_cache_directory():
    script = """
from numba.core import caching
caching.CacheImpl._locator_classes = []  # As when every cache directory is read-only.
import numpy as np
from fdus.utils.neighbours import find_nearest_neighbours
print(find_nearest_neighbours(np.array([[0.0], [5.0]]), np.array([[4.0]]), 1)[0][0, 0])
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout == "1\n"
    assert result.stderr.count("compiling") == 1
