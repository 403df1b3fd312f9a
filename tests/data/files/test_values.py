import json
from datetime import datetime

import pytest

from fdus.data.files import open_table

FLOAT_CELLS = [f"{i}.5" for i in range(40)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ([" 1.5 ", "n/a", "?", "", "NA", "-", "None", "NaN", "2e3"], [1.5, *[None] * 7, 2000]),
        (["1,5", "-2", "1.234,5"], [1.5, -2, 1234.5]),
        (["1,234.5", "12,34,567", "3"], [1234.5, 1234567, 3]),
        (["1\u00a0234,5", "1\u202f000", "1'000"], [1234.5, 1000, 1000]),
        (["1.234.567", "1.234"], [1234567, 1234]),
        (["0.123", "1.234"], [0.123, 1.234]),
        (["\u22121.5", "(2.5)", "3.5-", "\uff11\uff12"], [-1.5, -2.5, -3.5, 12]),
        (["$1,200.50", "-$3", "($4)"], [1200.5, -3, -4]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["45%", "0.5%"], [0.45, 0.005]),
        (["12.5 kg", "3 kg"], [12.5, 3]),
        (["9007199254740993", "1", "n/a"], [2**53 + 1, 1, None]),
        (["TRUE", "false", " True", "?"], [True, False, True, None]),
        ([" Oslo ", "n/a", "none", "Ko\u0308ln"], ["Oslo", None, "none", "Köln"]),
    ],
)
def test_value_formats_are_parsed(read_column, cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "012", "345"],
        ["12345"] * 300 + ["02134"],
        ["2", "3", "4", "5more"],
        ["2", "4", "3"] * 500 + ["more"] * 4,
        ["true", "false", "maybe"] * 5,
        ["1.2.10", "1.3.11", "2.1.12"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["2 million", "3 thousand", "7"],
    ],
)
def test_codes_and_levels_are_categories(read_column, small_blocks, cells):
    assert read_column(cells) == cells


@pytest.mark.parametrize("separator", ",;")
@pytest.mark.parametrize("preceding_row_count", [0, 3000])
def test_invalid_cell_raises_with_row_number(
    read_column, small_blocks, separator, preceding_row_count
):
    values = [*(FLOAT_CELLS * 100)[:preceding_row_count], "12..5", *FLOAT_CELLS]
    with pytest.raises(
        ValueError, match=rf"row {preceding_row_count + 2}: column 'v' has '12\.\.5'"
    ):
        read_column(values, separator)
    assert read_column(values, separator, missing=["12..5"])[
        preceding_row_count : preceding_row_count + 2
    ] == [None, 0.5]
    assert read_column(values, separator, types={"v": "category"}) == values


@pytest.mark.parametrize(
    "cells",
    [
        ["0", "1"] * 20 + ["l"],
        FLOAT_CELLS + ["unknown"] * 50,
        ["0"] * 2000 + FLOAT_CELLS + ["x"] * 3,
        [*FLOAT_CELLS, "13 kg"],
        [*FLOAT_CELLS, "1,5"],
        ["true", "false"] * 10 + ["ture"],
        [f"2024-01-{day:02}" for day in range(1, 33)],
        ["13/01/2024"] * 9 + ["01/13/2024"],
    ],
)
def test_invalid_values_raise_instead_of_making_categories(read_column, cells):
    with pytest.raises(ValueError, match="column 'v' has"):
        read_column(cells)


def test_later_rows_determine_type_of_earlier_blocks(write_file, small_blocks):
    rows = ["1,,01/02/2024,a"] * 500 + ["2.5,7,25/02/2024,b"]
    table = open_table(write_file("w,x,d,y\n" + "\n".join(rows)))
    blocks = list(table.blocks())
    assert len(blocks) > 3
    assert len({tuple(block.dtypes) for block in blocks}) == 1
    assert blocks[0].row(0) == (1.0, None, datetime(2024, 2, 1), "a")
    assert blocks[-1].row(-1) == (2.5, 7, datetime(2024, 2, 25), "b")


@pytest.mark.parametrize(
    "cell",
    [
        "2024-01-31",
        "2024/1/31",
        "31/01/2024",
        "1/31/2024",
        "31.01.2024",
        "31.01.24",
        "31 Jan 2024",
        "31-JAN-24",
        "January 31st, 2024",
        "Wed, 31 Jan 2024",
        "2024-01-31T00:00:00",
        "1/31/2024 12:00 AM",
    ],
)
def test_date_formats_are_parsed(read_column, cell):
    assert read_column([cell, "n/a"]) == [datetime(2024, 1, 31), None]


@pytest.mark.parametrize("cell", ["2024-01-31 02:00:00+02:00", "2024-01-31T00:00:00.000Z"])
def test_zoned_dates_are_parsed(read_column, cell):
    assert read_column([cell, "n/a"]) == [datetime.fromisoformat(cell), None]


def test_times_of_day_are_parsed(read_column):
    cells = ["2024-01-31 15:04:05.5", "31 Jan 2024 3:04 pm"]
    assert read_column(cells) == [
        datetime(2024, 1, 31, 15, 4, 5, 500000),
        datetime(2024, 1, 31, 15, 4),
    ]


def test_numbers_are_dates_only_on_request(read_column):
    assert read_column(["45322", "20240131"]) == [45322, 20240131]
    assert read_column(["45322", "20240131"], types={"v": "date"}) == [datetime(2024, 1, 31)] * 2


@pytest.mark.parametrize(
    ("cell", "option", "expected_by_setting"),
    [
        ("01/02/2024", "dates", {"dmy": datetime(2024, 2, 1), "mdy": datetime(2024, 1, 2)}),
        ("1.234", "decimal", {".": 1.234, ",": 1234}),
        ("1,234", "decimal", {".": 1234, ",": 1.234}),
    ],
)
def test_ambiguity_error_names_option_that_resolves_it(
    read_column, cell, option, expected_by_setting
):
    with pytest.raises(ValueError, match=rf"column 'v' has '{cell}'.*open_table\({option}="):
        read_column([cell] * 3)
    for setting, expected in expected_by_setting.items():
        assert read_column([cell], **{option: setting}) == [expected]


def test_decimal_separator_is_inferred_from_format_or_other_column(read_column, write_file):
    assert read_column(["1.234"], separator=",") == [1.234]
    assert open_table(write_file("a;b\n1.234;2,5\n")).read().row(0) == (1234, 2.5)


def test_saved_reading_applies_to_single_row_file(write_file):
    training_table = open_table(
        write_file("d;n;c;m\n25/02/2024;1,5;5more;3\n1/1/2024;2;2;4\n"), missing=["-9"]
    )
    reading = json.loads(json.dumps(training_table.reading))
    single_row_table = open_table(
        write_file("d;n;c;m\n01/02/2024;1.234;2;-9.0\n", "new.csv"), reading=reading
    )
    assert single_row_table.read().row(0) == (datetime(2024, 2, 1), 1234, "2", None)
    other_table = open_table(write_file("D,n\n02/25/2024,1.5\n", "other.csv"), reading=reading)
    assert other_table.read(["d", "n"]).row(0) == (datetime(2024, 2, 25), 1.5)


def test_labels_are_stripped_and_keep_missing_words(read_column):
    assert read_column([" yes", "yes ", "no"], target="v") == ["yes", "yes", "no"]
    assert read_column(["NA", "EU"], target="v") == ["NA", "EU"]
    assert read_column(["none", "mild", "severe"], target="v") == ["none", "mild", "severe"]
    assert read_column(["NA", "EU", "SA"], target="v", types={"v": "category"}) == [
        "NA",
        "EU",
        "SA",
    ]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["yes", "no", "Yes"], "row 4: the label 'Yes' differs from 'yes'"),
        (["yes", "no", "NA"], "open_table\\(types=\\{'v': 'category'\\}\\)"),
        (["yes", "no", "?"], "row 4 has no label"),
        (["0", "1", "", "NA"], r"row 4 has no label in column 'v' \(2 such"),
    ],
)
def test_ambiguous_or_missing_labels_raise(read_column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_column(cells, target="v")


def test_invalid_column_raises_only_if_read(write_file):
    path = write_file("a,b\n" + "".join(f"{value},1\n" for value in [*FLOAT_CELLS, "oops"]))
    assert open_table(path, drop=["a"]).read().columns == ["b"]
    assert open_table(path).read(["b"]).height == 41
    assert open_table(path).read(raw=True).row(-1) == ("oops", "1")
