"""Generate docs/api.md from the docstrings, and print the docstrings' errors.

    python docs/make_api.py

A parameter is documented if its docstring has an entry for it or names it in backticks, or if it
is in `COMMON_PARAMETERS`. `tests/test_project.py` fails if a parameter is undocumented or the
page is stale.
"""

import inspect
import pkgutil
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from textwrap import fill
from types import ModuleType
from typing import Any, NamedTuple

import fdus
import fdus.report

PAGE_PATH = Path(__file__).with_name("api.md")
LINE_LENGTH = 100

INTRODUCTION = """\
<!-- Generated from the docstrings by docs/make_api.py. Edit the docstrings, then run it. -->
# Python API

Names that this manual does not mention are internal and may change.

The estimators follow scikit-learn's conventions, and work under `clone`, pickle, `Pipeline` and
`GridSearchCV`. A fitted classifier may predict from several threads at once. Another processor, or
the run that first compiles the kernels, may round `BoundaryClassifier`'s sums differently.
"""

COMMON_PARAMETERS = {
    "X": "Rows: an array, sparse matrix, frame, records, path or Dask collection. "
    "See [Data](data.md).",
    "y": "A label for each row, or the name of a column of `X`.",
    "sample_weight": "The number of cases that each row represents.",
    "history": "For a model with `entities`: [earlier rows](events.md#scoring-with-a-history).",
    "model": "A fitted `BoundaryClassifier` or `FDUSClassifier`.",
    "result": "The return value of `evaluate` or `check`.",
    "method": "The name of one method in a result. By default the best, or for a curve all.",
    "ax": "The matplotlib axes to plot on, by default new ones. A plot returns its axes.",
    "random_state": "Seeds every random choice. With it, the result is the same for any `n_jobs`.",
    "n_jobs": "The number of cores to use; -1 is all.",
}


def list_exports(module: ModuleType) -> dict[str, str]:
    """Return the functions and classes in `module.__all__`, in the format of a `SECTIONS` value."""
    names = [name for name in module.__all__ if callable(getattr(module, name))]
    return {f"{module.__name__}.{name}": "" for name in names}


# For each section, maps a dotted name to its public members, separated by spaces.
SECTIONS = {
    "Estimators": {
        "fdus.BoundaryClassifier": "fit predict_proba predict decide set_decision set_params "
        "open_history history_features score positive_class_ leaks_",
        "fdus.FDUSClassifier": "member_votes",
        "fdus.WUCSampler": "fit_resample locate",
        "fdus.History": "append add_labels",
        "fdus.show_progress": "",
    },
    "Saving, explaining and exporting": {
        "fdus.save": "",
        "fdus.load": "",
        "fdus.info": "",
        "fdus.ModelInfo": "summary tables to_dict",
        "fdus.explain": "",
        "fdus.Explanation": "to_frame plot words proba prediction",
        "fdus.export_onnx": "",
        "fdus.onnx_inputs": "",
    },
    "Evaluating and checking": {
        "fdus.evaluate": "",
        "fdus.Evaluation": "summary tables to_dict best mean std differences "
        "intervals calibration promise by left_out",
        "fdus.check": "",
        "fdus.Check": "summary tables to_dict intervals calibration promise by differences alarms",
        "fdus.evaluation.comparison.compare": "",
        "fdus.evaluation.comparison.Comparison": "summary tables to_dict means ranking",
        "fdus.evaluation.study.reproduce": "",
        "fdus.evaluation.study.Study": "summary tables to_dict to_markdown verdicts ranking",
    },
    "Scores and statistics": list_exports(fdus.metrics)
    | {
        "fdus.metrics.Curve": "precision recall false_positive_rate roc_auc average_precision",
        "fdus.evaluation.statistics.rank_methods": "",
        "fdus.evaluation.statistics.Ranking": "",
        "fdus.evaluation.statistics.mean_ranks": "",
        "fdus.evaluation.statistics.friedman": "",
        "fdus.evaluation.statistics.wilcoxon": "",
        "fdus.evaluation.statistics.pairwise_wilcoxon": "",
        "fdus.evaluation.statistics.holm": "",
        "fdus.evaluation.statistics.corrected_t_test": "",
    },
    "Reports and plots": list_exports(fdus.report),
    "Data": list_exports(fdus.datasets)
    | {
        "fdus.data.files.open_table": "",
        "fdus.data.files.Table": "read blocks take parts reading",
        "fdus.data.cluster.connect": "",
    },
    "Baselines": list_exports(fdus.baselines)
    | {
        "fdus.boundary.clusterers.AutoDBSCAN": "",
        "fdus.boundary.clusterers.SupportVectorClustering": "",
    },
    "Warnings": {
        "fdus.DriftWarning": "",
        "fdus.HistoryWarning": "",
        "fdus.LeftOutWarning": "",
        "fdus.TossUpWarning": "",
    },
}

# Introductory text for a section, with facts that belong to none of its docstrings.
SECTION_NOTES = {
    "Estimators": "`FDUSClassifier` also has all the methods and attributes of "
    "`BoundaryClassifier`. In it and in `WUCSampler`, `hyperplane_` has `kind`, `coef`, "
    "`intercept` and each candidate's `errors`; `clusters_` has `anchors` (the centres) and their "
    "`labels`; `bands_` has each cluster's `sizes`, `quotas`, and `lower` and `upper` distance.",
    "Scores and statistics": "`fdus.metrics.TITLES` maps the key of each "
    "[score](evaluation.md#scores) to its title.",
    "Baselines": "`fdus.baselines.CLASSIFIERS` and `SAMPLERS` map [their names](baselines.md) to "
    "these classes. `fdus.baselines.base` is for [adding one](architecture.md#adding-a-method).",
}


class SectionEntry(NamedTuple):
    """One entry of a numpydoc section, such as "cv : int" with the indented lines under it."""

    names: list[str]
    type_text: str
    description: str


class ApiObject(NamedTuple):
    """A function, class, method or property, with its parsed docstring."""

    name: str
    is_member: bool
    parameters: list[inspect.Parameter] | None  # None if users do not call it.
    description: str
    sections: dict[str, list[SectionEntry]]


def parse_entries(section: str) -> list[SectionEntry]:
    entries = []
    for header, body in re.findall(r"^(\S.*)\n((?:(?: .*)?\n)*)", section + "\n", re.M):
        names, _, type_text = header.partition(" : ")
        description = re.sub(r"\n +- ", "<br>• ", body)
        entries.append(SectionEntry(names.split(", "), type_text, " ".join(description.split())))
    return entries


def get_parameters(value: Any) -> list[inspect.Parameter] | None:
    """Return the parameters of `value` except `self`, or None if users do not call it."""
    if isinstance(value, property | cached_property):
        return None
    if isinstance(value, type) and not hasattr(value, "get_params"):
        return None  # Only the library instantiates results and warnings.
    return [p for p in inspect.signature(value).parameters.values() if p.name != "self"]


def parse_object(name: str, value: Any, is_member: bool = False) -> ApiObject:
    docstring = (inspect.getdoc(value) or "").replace("``", "`")
    description, *parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", docstring, flags=re.M)
    sections = dict(zip(parts[::2], map(parse_entries, parts[1::2]), strict=True))
    return ApiObject(name, is_member, get_parameters(value), description.strip(), sections)


def iter_objects(members_by_name: dict[str, str]) -> Iterator[ApiObject]:
    """Yield each object of one value of `SECTIONS`, followed by its members."""
    for name, members in members_by_name.items():
        value = pkgutil.resolve_name(name)
        yield parse_object(name, value)
        for member in members.split():
            yield parse_object(f"{value.__name__}.{member}", getattr(value, member), is_member=True)


def find_docstring_errors(api_object: ApiObject) -> Iterator[str]:
    """Yield a message for a missing docstring, and for each undocumented or unknown parameter."""
    name, description = api_object.name, api_object.description
    if not description:
        yield f"{name} has no docstring"
    accepted = {parameter.name for parameter in api_object.parameters or ()}
    entries = api_object.sections.get("Parameters", [])
    listed = {parameter.lstrip("*") for entry in entries for parameter in entry.names}
    documented = listed | set(re.findall(r"`(\w+)`", description)) | set(COMMON_PARAMETERS)
    # A baseline's docstring may refer to the parameters of another baseline.
    if reference := re.match(r"`(\w+)`, with its parameters", description):
        documented |= set(inspect.signature(getattr(fdus.baselines, reference[1])).parameters)
    for parameter in sorted(accepted - documented):
        yield f"{name} does not document {parameter}"
    for parameter in sorted(listed - accepted):
        yield f"{name} takes no {parameter}"


def find_all_errors() -> list[str]:
    """Return every docstring error, and a message for each export that `SECTIONS` omits."""
    errors = [
        error
        for section in SECTIONS.values()
        for api_object in iter_objects(section)
        for error in find_docstring_errors(api_object)
    ]
    listed = {name for section in SECTIONS.values() for name in section}
    return errors + [f"{name} is not on the page" for name in list_exports(fdus).keys() - listed]


def format_signature(api_object: ApiObject) -> str:
    if api_object.parameters is None:
        return api_object.name
    unannotated = [p.replace(annotation=p.empty) for p in api_object.parameters]
    return f"{api_object.name}{inspect.Signature(unannotated)}"


def format_table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(
        "| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |"
        for row in [header, ["---"] * len(header), *rows]
    )


def format_section(title: str, entries: list[SectionEntry]) -> str:
    """Return a table for "Parameters" or "Attributes", and a paragraph for any other `title`."""
    if title not in ("Parameters", "Attributes"):
        rows = [[", ".join(entry.names), entry.type_text, entry.description] for entry in entries]
        return f"{title} " + " ".join(": ".join(filter(None, row)) for row in rows)
    rows = [
        [", ".join(f"`{name}`" for name in entry.names), entry.type_text, entry.description]
        for entry in entries
    ]
    return format_table([title.removesuffix("s"), "Type", "Meaning"], rows)


def format_object(api_object: ApiObject) -> str:
    signature = format_signature(api_object)
    if api_object.is_member and not api_object.sections:
        return fill(f"**`{signature}`** {' '.join(api_object.description.split())}", LINE_LENGTH)
    if api_object.is_member:
        headings = [f"**`{signature}`**"]
    elif api_object.parameters is None:
        headings = [f"### {api_object.name}"]
    else:
        wrapped = fill(signature, LINE_LENGTH, subsequent_indent="    ", break_on_hyphens=False)
        headings = [f"### {api_object.name}", f"```text\n{wrapped}\n```"]
    sections = [format_section(title, entries) for title, entries in api_object.sections.items()]
    return "\n\n".join([*headings, api_object.description, *sections])


def render_page() -> str:
    """Return the Markdown of docs/api.md."""
    anchors = {title: "-".join(re.findall(r"\w+", title.lower())) for title in SECTIONS}
    parameter_rows = [[f"`{name}`", meaning] for name, meaning in COMMON_PARAMETERS.items()]
    paragraphs = [
        INTRODUCTION.strip(),
        "\n".join(f"- [{title}](#{anchor})" for title, anchor in anchors.items()),
        "These parameters have the same meaning everywhere, unless stated otherwise.",
        format_table(["Parameter", "Meaning"], parameter_rows),
    ]
    for title, section in SECTIONS.items():
        paragraphs += [f"## {title}", fill(SECTION_NOTES.get(title, ""), LINE_LENGTH)]
        paragraphs += map(format_object, iter_objects(section))
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), encoding="utf-8")
    for error in find_all_errors():
        print(error)
