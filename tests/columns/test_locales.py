"""Amounts and dates in many locales' formats are read back equal, or rejected with their cause."""

import warnings
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fdus
from fdus.columns.number import NumberColumn
from fdus.columns.schema import LeftOutWarning
from fdus.data.files import open_table
from fdus.data.formats import NumberFormat
from fdus.data.inputs import open_source

AMOUNTS = np.random.default_rng(0).lognormal(4, 1, 100).round(2).tolist()
UNITS = ["$", "R$", "US$", "€", "₩", "₺", "₪", "zł", "kr.", "Rp", "CHF", "CNY", "руб.", "元", "S/"]  # noqa: RUF001
SEPARATORS = [(",", "."), (".", ","), ("\u202f", ","), ("\u2019", "."), ("", ","), ("", ".")]
AMOUNT_TEMPLATES = [  # For positive and for negative amounts.
    ("{u}{n}", "-{u}{n}"),
    ("{u}\xa0{n}", "{u}\xa0-{n}"),
    ("+ {u}{n}", "- {u}{n}"),
    (" {u} {n} ", " {u} ({n})"),
    ("{u} {n}", "({u} {n})"),
    ("{u} {n}", "{u} {n} -"),
    ("{n} {u}", "\u2212{n} {u}"),
    ("{n}{u}", "- {n}{u}"),
    ("\u200f{n} {u}", "\u200f{n}- {u}"),
]
DATE_FORMATS = [
    *("%Y.%m.%d.", "%Y. %m. %d.", "%d.%m.%Y.", "%d. %m. %Y", "%Y年%m月%d日", "%Y년 %m월 %d일"),
    *("%y-%m-%d", "%y/%m/%d", "%y.%m.%d", "%d-%m-%y", "%m/%d/%y", "%d.%m.%y", "%y/%m/%d %H:%M:%S"),
    *("%a %b %d %H:%M:%S %Y", "%Y-%m-%d-%H:%M:%S", "%Y-%m-%d-%H.%M.%S.%f", "%Y-%m-%d_%H-%M-%S"),
    *("%Y-%m-%d %H:%M:%S,250", "%d %b %Y %H:%M:%S,250", "%Y:%m:%d %H:%M:%S", "%Y%m%dT%H%M%S"),
    *("%d%b%Y:%H:%M:%S", "%d-%b-%y %I.%M.%S.%f %p", "%d.%m.%Y %H.%M", "%B %d, %Y at %I:%M\u202f%p"),
    *("%Y年%m月%d日 %H時%M分%S秒", "%Y年%m月%d日%H:%M", "[%d/%b/%Y:%H:%M:%S %z]"),
    *("%a %b %d %H:%M:%S %Y %z", "%a %b %d %H:%M:%S %z %Y", "%a %b %d %Y %H:%M:%S GMT%z (CET)"),
]


@pytest.fixture
def read_column(tmp_path):
    """A function that writes `cells` to a CSV file and returns them as they are read."""

    def write_and_read(cells, name="v", **options):
        pl.DataFrame({"k": ["a"] * len(cells), name: cells}).write_csv(tmp_path / "t.csv")
        return open_table(tmp_path / "t.csv", **options).read()[name].to_list()

    return write_and_read


def to_seconds(timestamps):
    return [value.replace(tzinfo=value.tzinfo or UTC).timestamp() for value in timestamps]


@pytest.mark.parametrize("unit", UNITS)
def test_amounts_round_trip(read_column, fit_column, unit):
    rng = np.random.default_rng(list(unit.encode()))
    for templates in AMOUNT_TEMPLATES:
        thousands, decimal = SEPARATORS[rng.integers(len(SEPARATORS))]
        row_count = rng.choice([40, 90])
        amounts = rng.lognormal(6, 2, row_count).round(2) * rng.choice([1, 1, -1], row_count)
        marks = str.maketrans({",": thousands, ".": decimal})
        cells = [
            templates[int(x < 0)].format(u=unit, n=f"{abs(x):,.2f}".translate(marks))
            for x in amounts
        ]
        cells[0], amounts[0] = templates[0].lstrip("+").format(u=unit, n="-  "), 0
        assert read_column(cells) == amounts.tolist(), cells[:3]
        parse_cells = fit_column(cells)[1]
        assert parse_cells(cells) == amounts.tolist()
        assert parse_cells(cells[:2]) == amounts[:2].tolist()


@pytest.mark.parametrize("date_format", DATE_FORMATS)
def test_dates_round_trip(read_column, fit_column, date_format):
    rng = np.random.default_rng(list(date_format.encode()))
    start = datetime(2019, 1, 1, tzinfo=timezone(timedelta(hours=1)))
    for row_count, day_count in ((5, 400), (90, 12), (90, 365), (90, 2000)):
        offsets = rng.integers(day_count * 86_400, size=row_count).tolist()
        cells = [(start + timedelta(seconds=offset)).strftime(date_format) for offset in offsets]
        expected = to_seconds(
            datetime.strptime(cell, date_format.replace(",250", ",%f")) for cell in cells
        )
        try:
            values = read_column(cells)
        except ValueError as error:
            assert day_count in (12, 400) and "comes first" in str(error)
            continue
        assert to_seconds(values) == expected
        parse_cells = fit_column(cells)[1]
        assert parse_cells(cells) == expected
        assert parse_cells(cells[:1]) == expected[:1]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("Wed Jan  3 15:04:05 EST 2024", "2024-01-03 20:04:05Z"),
        ("2024-01-03 15:04:05 +0000 UTC", "2024-01-03 15:04:05Z"),
        ("2024-01-03T15:04:05+01:00[Europe/Paris]", "2024-01-03 14:04:05Z"),
        ("2024. 1. 3. 오후 3:04:05", "2024-01-03 15:04:05"),
        ("2024/1/3 上午12:04:05", "2024-01-03 00:04:05"),
        ("2024年1月3日(水) 15時4分5秒", "2024-01-03 15:04:05"),
        ("2024年1月", "2024-01-01"),
    ],
)
def test_timestamp_has_expected_value(fit_column, cell, expected):
    parse_cells = fit_column([cell, None] * 5)[1]
    for count in (1, 70):
        assert parse_cells([cell] * count) == to_seconds([datetime.fromisoformat(expected)]) * count


@pytest.mark.parametrize("frequency", ["MS", "ME"])
@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%y/%m/%d"])
def test_monthly_dates_with_two_digit_years(read_column, frequency, date_format):
    days = pd.date_range("2014-01-01", periods=120, freq=frequency)
    cells, is_ambiguous = days.strftime(date_format).tolist(), (frequency, date_format[1])
    if is_ambiguous == ("MS", "d"):  # As 01/02/14, which may be in January.
        with pytest.raises(ValueError, match="the day or the month"):
            read_column(cells)
    else:
        assert read_column(cells) == days.tolist()


@pytest.mark.parametrize("frequency", ["BME", "BMS", "WOM-3FRI", "YE", "SME", "W", "QE"])
@pytest.mark.parametrize("date_format", ["%d/%m/%y", "%d.%m.%y", "%d-%m-%y", "%y-%m-%d"])
def test_regular_series_with_two_digit_years_is_never_misread(read_column, frequency, date_format):
    days = pd.date_range("2005" if frequency == "YE" else "2017", "2022", freq=frequency)
    try:
        assert read_column(days.strftime(date_format).tolist()) == days.tolist()
    except ValueError as error:
        assert "comes first" in str(error)
        assert frequency in ("BMS", "YE") or "-" in date_format


@pytest.mark.parametrize(("frequency", "count"), [("ME", 48), ("QE", 36), ("D", 10), ("W", 8)])
def test_short_and_monthly_day_first_series_with_dashes(read_column, frequency, count):
    days = pd.date_range("2020-01-13", periods=count, freq=frequency)
    assert read_column(days.strftime("%d-%m-%y").tolist()) == days.tolist()


def test_saved_year_first_order_applies_to_single_row_file(read_column, fit_column):
    column = fit_column(pd.date_range("2024-01-01", periods=90).strftime("%y-%m-%d"))[0]
    reading = {"columns": {"v": {"kind": "date", **column.hints}}}
    assert read_column(["25-01-15"], reading=reading) == [datetime(2025, 1, 15)]


@pytest.mark.parametrize("count", [1, 70])
def test_year_first_cell_is_rejected_if_training_showed_no_order(fit_column, count):
    with pytest.raises(ValueError, match="the day or the year comes first"):
        fit_column(["2024-01-25", "2024-01-26"] * 5)[1](["24-01-15"] * count)


def test_duration_beyond_float_range_is_infinite():
    assert NumberFormat().parse_text(f"{'9' * 5000} days 07:12") == np.inf


@pytest.mark.parametrize(
    "cells",
    [
        ["USD 1", *(f"{prefix} {i}" for prefix in ("AB", "QX") for i in range(30))],
        [f"A {i * 37}" for i in range(80)],
        [f"ALL {i}" for i in range(200)],
        [f"PEN-{1000 + i * 37}" for i in range(80)],
        [f"PHP {5 + i // 6}.{i % 6}" for i in range(24)],
        [f"v{i // 3}.{10 + i}" for i in range(80)],
        [f"E{10 + i % 9}.{10 + i}" for i in range(80)],
        [f"{10 + i % 3}.{1 + i % 11}.{i % 7}" for i in range(80)],
        [f"192.168.{100 + i % 3}.{100 + i}" for i in range(80)],
        [f"+34 612 {100 + i * 7} {999 - i}" for i in range(80)],
        [f"{10 + i}-{i * 7 % 100:02}-{i * 13 % 100:02}" for i in range(80)],
        [*(f"${x}" for x in AMOUNTS[:50]), *(f"€{x}" for x in AMOUNTS[50:])],
        ["A-", "B-", "A+", "C"],
    ],
    ids=lambda cells: cells[0],
)
def test_codes_and_mixed_currencies_stay_text(read_column, cells):
    assert read_column(cells * 2) == cells * 2


def test_integer_amounts_with_iso_code(read_column):
    amounts = [round(x * 100) for x in AMOUNTS]
    assert read_column([f"JPY {x}" for x in amounts]) == amounts


def test_dotted_thousands_in_currency_are_ambiguous(read_column):
    cells = [f"Rp {x}.000" for x in range(5, 200, 5)]
    with pytest.raises(ValueError, match="decimals or groups thousands"):
        read_column(cells)
    assert read_column(cells, decimal=",") == list(range(5000, 200_000, 5000))


def test_dash_after_decimal_mark_is_zero_cents_except_in_old_models(read_column, fit_column):
    cells = ["12.-", "3.50", "4.25-"]
    assert read_column(cells) == fit_column(cells * 5)[1](cells) == [12, 3.5, -4.25]
    assert read_column(cells, reading={"columns": {"v": {"kind": "number"}}})[0] == -12
    assert NumberColumn("v").value("12.-") == -12


def test_file_in_another_currency_than_training_is_rejected(read_column, fit_column):
    column = fit_column([f"CNY {x}" for x in AMOUNTS])[0]
    reading = {"columns": {"v": {"kind": "number", **column.hints}}}
    assert read_column(["CNY 5"], reading=reading) == [5]
    with pytest.raises(ValueError, match="'€5', which is not a number"):
        read_column(["€5"], reading=reading)


@pytest.mark.parametrize(
    ("cells", "cause"),
    [
        ([f"2024/{i:03}/{i % 24:02}" for i in range(100)], "digits and separators"),
        ([f"{'$€'[i % 2]}{x}" for i, x in enumerate(AMOUNTS)], "several currencies"),
    ],
)
def test_unparsed_column_is_named_by_its_cause(cells, cause):
    X, y = pd.DataFrame({"v": cells, "x": AMOUNTS}), np.arange(100) % 4 == 0
    with pytest.warns(LeftOutWarning, match=cause) as records:
        fdus.FDUSClassifier().fit(X, y)
    assert "identifier" not in str(records[0].message)
    with pytest.raises(ValueError, match=cause):
        fdus.FDUSClassifier().fit(X[["v"]], y)


@pytest.mark.parametrize("name", ["order_date", "OrderDate", "date_of_birth", "Buchungsdatum"])
@pytest.mark.parametrize("step", [1, 0.25])
def test_serials_under_date_name_are_dates(read_column, fit_column, name, step):
    serials = (45292 + step * np.arange(100)).tolist()
    expected = [datetime(2024, 1, 1) + timedelta(step * i) for i in range(100)]
    assert read_column(serials, name) == expected
    assert fit_column(serials, name)[1](serials) == to_seconds(expected)


@pytest.mark.parametrize(
    ("name", "start"),
    [
        ("date", 1990),
        *(
            (name, 45292)
            for name in (
                "update_count",
                "date_rank",
                "sales_to_date",
                "yeartodate",
                "balance_at_due_date",
                "valued_at",
                "price_listed_at",
            )
        ),
    ],
)
def test_other_numbers_are_not_serials(fit_column, name, start):
    assert fit_column(start + np.arange(100) % 30, name)[0].kind == "number"


def test_number_beyond_first_rows_prevents_serials(fit_column):
    assert fit_column([*(45292 + np.arange(100) / 4), 3.5], "order_date")[0].kind == "number"


@pytest.mark.parametrize("container", ["frame", "csv", "parquet"])
def test_saved_model_reads_serial_times_and_amounts(container, tmp_path):
    rng = np.random.default_rng(0)
    amounts, days = rng.lognormal(4, 1, 400).round(2), np.arange(400) // 4
    log = pd.DataFrame({"amount": [f"R$ {x}" for x in amounts], "order_date": 45292 + days})
    X = log = log.assign(y=amounts > 150)
    if container != "frame":
        getattr(log, f"to_{container}")(X := tmp_path / f"log.{container}", index=False)
    model = fdus.BoundaryClassifier(decision="top=1/week", random_state=0, n_jobs=1)
    fdus.save(model.fit(X, "y", time="order_date"), tmp_path / "model")
    loaded = fdus.load(tmp_path / "model")
    assert loaded.schema_.columns[0].format == NumberFormat(".", "R$", is_legacy=False)
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, "D")
    clean_log = log.assign(amount=amounts, order_date=dates)
    with warnings.catch_warnings(action="ignore"):
        assert_allclose(loaded.predict_proba(X), model.predict_proba(clean_log))
        assert_array_equal(loaded.predict(X), model.predict(clean_log))


@pytest.mark.parametrize("container", ["frame", "csv", "parquet"])
def test_types_keep_serial_time_numeric(container, tmp_path):
    X = pd.DataFrame({"order_date": 45292 + np.arange(40), "y": np.arange(40) % 2})
    if container != "frame":
        getattr(X, f"to_{container}")(X := tmp_path / f"log.{container}", index=False)
    assert open_source(X, "y", time="order_date").time_parser.date_column is not None
    source = open_source(X, "y", time="order_date", types={"order_date": "number"})
    assert source.time_parser.date_column is None


def test_zoned_timestamps_as_levels_match_their_text(fit_column):
    timestamps = pd.date_range("2024-03-08", periods=5, tz="America/New_York")
    texts = timestamps.astype(str)
    for training_cells in (timestamps, texts):
        parse_cells = fit_column(training_cells.repeat(10), types={"v": "category"})[1]
        assert parse_cells(texts) == parse_cells(timestamps) == [1, 2, 3, 4, 5]
