"""Messages that keep the parameters that they name."""

import pickle

import pytest

from fdus.utils.messages import Message, Parameter, Placeholder, get_message


def format_flag(parameter):
    return f"--{parameter.name}"


@pytest.mark.parametrize(
    ("parameter", "expected"),
    [
        (Parameter("types"), "`types`"),
        (Parameter("positive", None), "positive=None"),
        (Parameter("time", Placeholder("COLUMN")), "time=COLUMN"),
        (Parameter("dates", "dmy", "open_table"), "open_table(dates='dmy')"),
        (Parameter("sheet", owner="open_table"), "open_table(sheet=...)"),
    ],
)
def test_parameter_is_formatted_in_python_syntax(parameter, expected):
    assert Message(t"Pass {parameter}.") == f"Pass {expected}."


def test_render_text_replaces_only_parameters():
    column, row_count = "cv=1", 1234
    message = Message(t"{column!r} has {row_count:,} rows, got {Parameter('cv', 1)}.")
    assert message == "'cv=1' has 1,234 rows, got cv=1."
    assert message.render_text(format_flag) == "'cv=1' has 1,234 rows, got --cv."


def test_parameters_survive_nesting_and_pickling():
    cause = ValueError(Message(t"pass {Parameter('types')}"))
    error = pickle.loads(pickle.dumps(ValueError(Message(t"Cannot save: {cause}."))))
    assert str(error) == "Cannot save: pass `types`."
    assert get_message(error).render_text(format_flag) == "Cannot save: pass --types."


def test_plain_exception_keeps_its_text():
    assert get_message(KeyError("types")).render_text(format_flag) == "'types'"
