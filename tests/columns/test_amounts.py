"""Amounts are distinguished from codes, and unparsed dates and amounts are reported as such."""

import warnings

import numpy as np
import pandas as pd
import pytest

import fdus
from fdus.data.files import open_table
from fdus.data.formats import NumberFormat

ROW_COUNT = 200
RNG = np.random.default_rng(0)
INTEGERS = RNG.choice(np.arange(1, 5000), ROW_COUNT, replace=False).tolist()
AMOUNTS = RNG.lognormal(5, 1.5, ROW_COUNT).round(2).tolist()
TIMESTAMPS = pd.Timestamp("2023-01-01") + pd.to_timedelta(RNG.integers(3e7, size=ROW_COUNT), "s")
CODE_COLUMNS = [
    [f"CUP{1000 + i % 48 * 10}" for i in INTEGERS],
    [f"AMD {1000 + i % 48 * 100}" for i in INTEGERS],
    [f"AMD {500 + i % 48 * 100}" for i in INTEGERS],
    [f"PEN{10_000 + i}" for i in INTEGERS],
    [f"PEN-{i}" for i in INTEGERS],
    [f"E{i % 14 + 1}.{i % 89 + 10}" for i in INTEGERS],
    [f"B{i % 14 + 1}.{i % 30 + 1:02}" for i in INTEGERS],
    [f"iOS {i % 12 + 7}.{i % 30 + 10}" for i in INTEGERS],
    [f"R{i % 14 + 1}.{i % 30 + 10}" for i in INTEGERS],
    [f"Art. {i % 300 + 1}.{i % 89 + 10}" for i in INTEGERS],
    [f"PHP {i % 4 + 5}.{i % 5}.{i % 20 + 10}" for i in INTEGERS],
]


def read_column(tmp_path, cells, name="v", **options):
    pd.DataFrame({"k": "a", name: cells}).to_csv(tmp_path / "t.csv", index=False)
    return open_table(tmp_path / "t.csv", **options).read()[name].to_list()


def collect_fit_warnings(cells, **options):
    X = pd.DataFrame({"v": cells, "x": AMOUNTS})
    with warnings.catch_warnings(record=True, action="always") as records:
        fdus.BoundaryClassifier(random_state=0, n_jobs=1, **options).fit(X, X["x"] > 400)
    return [str(record.message) for record in records if "'v'" in str(record.message)]


@pytest.mark.parametrize("cells", CODE_COLUMNS, ids=lambda cells: cells[0])
def test_codes_stay_text(tmp_path, cells):
    assert read_column(tmp_path, cells) == cells


def test_currency_code_under_identifier_name_stays_text(tmp_path):
    cells = [f"SAR {i}" for i in INTEGERS]
    assert read_column(tmp_path, cells, "report_id") == cells
    assert read_column(tmp_path, cells, "amount") == INTEGERS


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        *((template, AMOUNTS) for template in ("CNY {}", "R{:.2f}", "kr {:.2f}")),
        *((template, INTEGERS) for template in ("Rs. {}", "{} руб.", "{}円")),  # noqa: RUF001
        ("USD {}", [-i for i in INTEGERS]),
    ],
)
def test_amounts_are_numbers(tmp_path, template, expected):
    assert read_column(tmp_path, [template.format(x) for x in expected]) == expected


@pytest.mark.parametrize("unit", ["kr", "Ft", "đ", "TL", "zł", "€"])
def test_dot_before_spaced_currency_is_ambiguous(tmp_path, fit_column, unit):
    cells = [f"{i}.500 {unit}" for i in range(1, 200, 5)]
    with pytest.raises(ValueError, match="decimals or groups thousands"):
        read_column(tmp_path, cells)
    with pytest.raises(ValueError, match="decimals or groups thousands"):
        fit_column(cells)
    assert read_column(tmp_path, cells, decimal=",") == list(range(1500, 200_000, 5000))


@pytest.mark.parametrize("unit", ["kg", "ft"])
def test_dot_before_unit_of_measure_is_decimal_point(tmp_path, unit):
    assert read_column(tmp_path, [f"{i}.500 {unit}" for i in (1, 20)]) == [1.5, 20.5]


def test_positive_signed_amounts_are_not_phone_numbers(tmp_path):
    expected = [10_000_000 + 1000 * i for i in INTEGERS]
    assert read_column(tmp_path, [f"{x:+,}".replace(",", " ") for x in expected]) == expected


def test_accounting_dash_applies_only_to_currencies():
    assert np.isnan(NumberFormat(unit="kg").parse_text("- kg"))
    assert NumberFormat(unit="kr").parse_text("- kr") == 0
    assert NumberFormat(unit="R").parse_text("R -") == 0


@pytest.mark.parametrize(
    "date_format",
    [
        *("%b %d %H:%M:%S", "%Y-%m-%d %H:%M:%S IST", "%d/%m/%Y %H:%M BST"),
        *("%a %b %d %H:%M:%S CST %Y", "%d de enero de %Y", "%d. März %Y"),
    ],
)
def test_unparsed_dates_are_reported(date_format):
    (message,) = collect_fit_warnings(TIMESTAMPS.strftime(date_format))
    assert "'v' (dates in a format that cannot be parsed)" in message


@pytest.mark.parametrize(
    "template",
    ["${}.22 USD", "{},22 $ CA", "₹{:,}/-", "Rp {}.000.-", "RM{}.08", "{}.22 CR."],
)
def test_unparsed_amounts_are_reported(template):
    (message,) = collect_fit_warnings([template.format(100 + i) for i in range(ROW_COUNT)])
    assert "'v' (amounts in a format that cannot be parsed)" in message


def test_repeated_prices_in_several_currencies_are_reported_unless_declared():
    cells = [f"{'$€'[i % 2]}{i % 41}.99" for i in INTEGERS]
    (message,) = collect_fit_warnings(cells)
    assert "'v' (amounts in several currencies)" in message
    assert collect_fit_warnings(cells, types={"v": "category"}) == []


@pytest.mark.parametrize(
    "cells",
    [
        *CODE_COLUMNS,
        [f"INV-2023-{i}" for i in INTEGERS],
        [f"No. {i}" for i in INTEGERS],
        [f"BMW {i % 7 + 1} Series {2010 + i % 11}" for i in INTEGERS],
        [f"Room {i % 25 + 1} {9 + i % 3}:00" for i in INTEGERS],
        [f"{'<>'[i % 2]}${i % 15 + 1}00" for i in INTEGERS],
        [f"{['GOLD', 'PRO'][i % 2]} ${i % 15}9" for i in INTEGERS],
        [f"${i % 40} off" for i in INTEGERS],
        [f"John {i % 21 + 1}:{i % 50 + 10}" for i in INTEGERS],
        [f"00:1a:{i % 24:02}:{i % 59:02}:{i % 97:02}:ff" for i in INTEGERS],
        [f"Paid ${i} for the order" for i in INTEGERS],
        TIMESTAMPS.strftime("%b %d %H:%M:%S connection was refused").tolist(),
    ],
    ids=lambda cells: cells[0],
)
def test_identifiers_and_prose_are_not_reported_as_dates_or_amounts(cells):
    assert all("a row identifier" in message for message in collect_fit_warnings(cells))
