import csv
import gzip
import io
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

from fdus.data.files import open_table
from fdus.data.files.readers import LayoutOptions, open_readers

CSV_TEXT = "name,size,age,y\nJosé,1.5,30,no\nMüller,20,41,yes\nAnn,3,52,no\n"
EXPECTED_ROWS = [tuple(line.split(",")) for line in CSV_TEXT.splitlines()]
HEADER, _, BODY = CSV_TEXT.partition("\n")
VARIANTS = {
    "semicolons": CSV_TEXT.replace(",", ";"),
    "tabs": CSV_TEXT.replace(",", "\t"),
    "pipes": CSV_TEXT.replace(",", "|"),
    "spaces": CSV_TEXT.replace(",", " "),
    "aligned": " " + CSV_TEXT.replace(",", "   ").replace("   no", " \tno ").replace("\n", "\n  "),
    "bom": CSV_TEXT.encode("utf-8-sig"),
    "bom and quotes": CSV_TEXT.replace("name", '"name"').encode("utf-8-sig"),
    "utf-16": CSV_TEXT.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + CSV_TEXT).encode("utf-16-be"),
    "utf-32": CSV_TEXT.encode("utf-32"),
    "crlf": CSV_TEXT.replace("\n", "\r\n"),
    "cr": CSV_TEXT.replace("\n", "\r"),
    "double-spaced": CSV_TEXT.replace("\n", "\r\r\n"),
    "no final line break": CSV_TEXT.strip(),
    "title": "Sales, 2024\n\n" + CSV_TEXT,
    "title with quotes": '"Best" sales of 5" pipes\n' + CSV_TEXT,
    "padded title": "Sales,,,\nExported by,Ann,,\n,,,\n" + CSV_TEXT,
    "group names": "Person,,,Outcome\n" + CSV_TEXT,
    "repeated group names": "Person,Person,Person,Outcome\n" + CSV_TEXT,
    "placeholders above": ",X1,X2,Y\n" + CSV_TEXT,
    "units": f"{HEADER}\n,kg,years,\n{BODY}",
    "one unit": f"{HEADER}\n,$,-,\n{BODY}",
    "descriptions": f"{HEADER}\nYour name,How big?,How old?,Did it fail?\n{BODY}",
    "blank rows": CSV_TEXT.replace("yes\n", 'yes\n\n  \n,,,\n"",""\n') + ",,\n\n",
    "spaces around quotes": CSV_TEXT.replace("1.5", '  "1.5" '),
    "tabs around quotes": CSV_TEXT.replace("1.5", '\t "1.5"\t').replace("yes", '"yes" \t'),
    "empty last column": CSV_TEXT.replace("\n", ",\n"),
    "separator after each row": f"{HEADER}\n" + BODY.replace("\n", ",\n"),
    "separator after header": f"{HEADER},\n{BODY}",
    "separator after one row": CSV_TEXT.replace("yes", "yes,"),
    "notes": CSV_TEXT + "\n\nSum lent in group 1: 4602\nSum lent in group 2: 0\n",
    "padded notes": CSV_TEXT + ",,,\nFigures are not final,,,\nConfidential,,,\n",
    "source": CSV_TEXT + "Source: the bank, 2024\n",
    "padded source": CSV_TEXT + "Source: the bank,,,\n",
    "notes without spaces": CSV_TEXT + "\n以上记录仅供查询,,,\nข้อมูลนี้ใช้เพื่ออ้างอิง\n",
    "title and long notes": "Sales\n" + CSV_TEXT + "\n" + "Figures are not final\n" * 9,
    "row count": CSV_TEXT + "(3 rows)\n",
    "code fence": f"```csv\n{CSV_TEXT}```\n",
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_layout_variants_give_same_cells(write_file, read_rows, variant):
    assert read_rows(write_file(VARIANTS[variant])) == EXPECTED_ROWS


@pytest.mark.parametrize("preceding_row_count", [0, 10_000])
@pytest.mark.parametrize(
    ("word", "encoding"),
    [
        ("naïve “x”", "cp1252"),
        ("Łódź", "cp1250"),
        ("Москва", "cp1251"),
        ("北京", "gbk"),
        ("ポ表", "cp932"),  # The second byte of the first character is "|".
    ],
)
def test_code_page_is_required_and_applied(
    write_file, read_rows, word, encoding, preceding_row_count
):
    text = 'a|b\n"two\nlines"|0\n' + "plain|1\n" * preceding_row_count + f"{word}|2\n"
    path = write_file(text.encode(encoding))
    with pytest.raises(ValueError, match=rf"row {preceding_row_count + 3} .*encoding='cp1252'"):
        read_rows(path)
    assert read_rows(path, encoding=encoding)[-1] == (word, "2")
    assert read_rows(write_file(text))[-1] == (word, "2")


@pytest.mark.parametrize("encoding", ["iso2022_jp", "utf-7", "utf-8-sig", "utf-32-be"])
def test_stateful_encoding_is_applied(write_file, read_rows, small_chunks, encoding):
    # In ISO-2022-JP, these characters contain the bytes of a quote and of a comma.
    path = write_file(("市,y\n" + "あが,0\n" * 500).encode(encoding))
    assert read_rows(path, encoding=encoding) == [("市", "y"), *[("あが", "0")] * 500]


@pytest.mark.parametrize(
    ("encoding", "invalid_bytes"),
    [("utf-8", b"\xe9"), ("cp1252", b"\x81"), ("gbk", b"\xff"), ("utf-16-be", b"\xdc\x00")],
)
def test_invalid_bytes_raise_with_row_number(write_file, read_rows, encoding, invalid_bytes):
    rows = "é,1\n".encode(encoding) * 20_000
    path = write_file("a,b\n".encode(encoding) + rows + invalid_bytes + rows)
    with pytest.raises(ValueError, match=f"row 20002 is not valid {encoding} text"):
        read_rows(path, encoding=encoding)


@pytest.mark.parametrize("padding_length", range(4))
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_encoding_sample_may_end_within_character(write_file, read_rows, padding_length, encoding):
    text = "a" * padding_length + "a,b\n" + "😀睬😀😀,1\n" * 6000
    assert set(read_rows(write_file(text.encode(encoding)))[1:]) == {("😀睬😀😀", "1")}


def test_explicit_encoding_is_used_and_validated(write_file, read_rows):
    path = write_file("\n".join(["имя,город", "Иван,Москва", "Пётр,Самара"]).encode("cp1251"))
    assert read_rows(path, encoding="cp1251")[0] == ("имя", "город")
    with pytest.raises(ValueError, match=r"open_table\(encoding="):
        read_rows(path, encoding="utf-8")
    path = write_file("a,b\n1,2\n".encode("utf-16-le"))
    assert read_rows(path, encoding="utf-16-le") == [("a", "b"), ("1", "2")]
    with pytest.raises(ValueError, match=r"open_table\(encoding='utf-16-le'\)"):
        read_rows(path)
    with pytest.raises(ValueError, match=r"encoding='base64'\) is not a known text encoding"):
        read_rows(path, encoding="base64")
    with pytest.raises(ValueError, match="not a known text encoding"):
        read_rows(path, encoding="idna")


def test_byte_order_mark_within_file_is_part_of_cell(write_file, read_rows):
    rows = read_rows(write_file('a,b\n\ufeff"x,1\ny,2\n'))
    assert rows[1:] == [('\ufeff"x', "1"), ("y", "2")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CSV_TEXT + "Bob,4\n", "row 5 does not have the header's 4 values, but 2"),
        (CSV_TEXT + "Bob Lee", "row 5 .* but 1"),
        (CSV_TEXT + "\nBob Lee,4\n", "row 6 .* but 2"),
        (CSV_TEXT + "Lee, Bob,4,1,no\n", "row 5 .* but 5"),
        (CSV_TEXT.replace("Ann", "\nSee the notes\nAnn"), "row 5 .* but 1"),
        (CSV_TEXT + 'Bob,4,1,"no\nCy,5,1,no\n', "row 5 has a quote"),
        (CSV_TEXT + 'Bob,4,1,"no\nCy,5,1,"no"\n', "row 5 has a quote"),
        (CSV_TEXT + '\n"Bob Lee,4,1,no\nCy,5,1,no\n', "row 6 has a quote"),
        (CSV_TEXT + '"Bob" "Lee",4,1,no\n', "row 5 has a quote"),
        ("$5,2024-01-01T10:00Z\n$7,2024-01-02T11:00Z\n", "looks like data"),
        ('"' + CSV_TEXT, "row 1 has a quote"),
        (CSV_TEXT + "Total,24.5,,\n", "row 5 .* totals"),
        (BODY, r"row 1 .* looks like data.*open_table\(header_row=0\)"),
        ("a,x\nb,x\na,z\n", "looks like data"),
        ("a,b,\n" + "1,2,\n" * 300 + "1,2,3\n", "row 302 has '3' in column 3"),
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a," * 200_001, "limit is 200,000"),
    ],
    ids=lambda value: value[-20:],
)
def test_malformed_file_raises_with_row_number(write_file, read_rows, text, message):
    with pytest.raises(ValueError, match=message):
        read_rows(write_file(text))


@pytest.mark.parametrize("row", ["Bob,unknown,unknown,no", "Bob,n/a,?,maybe", "Bob,,,", ",7,,"])
def test_irregular_first_and_last_rows_are_data(write_file, read_rows, row):
    cells = tuple(cell or None for cell in row.split(","))
    assert read_rows(write_file(f"{HEADER}\n{row}\n{BODY}\n{row}\n")) == [
        EXPECTED_ROWS[0],
        cells,
        *EXPECTED_ROWS[1:],
        cells,
    ]


@pytest.mark.parametrize(
    "text", ["full name\nAnn Lee\nBob Roy\n", "event time\n2024-01-01 10:00\n2024-01-02 11:00\n"]
)
def test_single_column_is_not_split_at_spaces(write_file, read_rows, text):
    assert read_rows(write_file(text)) == [(line,) for line in text.splitlines()]


@pytest.mark.parametrize(
    "cells",
    [
        ["see you", "a &lt;#&gt; b", "bye", "x;y", "ok", "thanks", "fine"],
        ["see you", "bye", "a|b"],
        ["call me, please", "bye", "a;b", "x|y", "ok", "p\tq", "Note: it is late"],
        ["1,5", "2,25", "3"],
        ["12 EUR", "7 EUR", "9 EUR", "1 EUR", "4 EUR"],
    ],
)
def test_single_column_is_not_split_at_separators_in_values(write_file, read_rows, cells):
    lines = ["value", *cells]
    assert read_rows(write_file("\n".join(lines))) == [(line,) for line in lines]


@pytest.mark.parametrize("empty_cell", ['""', ""])
@pytest.mark.parametrize("line_break", ["\n", "\r\n"])
def test_single_column_keeps_missing_values(
    write_file, read_rows, small_chunks, empty_cell, line_break
):
    lines = ["text", *[empty_cell, "a", "b"] * 300, '""', "", ""]
    rows = read_rows(write_file(line_break.join(lines)))
    assert rows == [("text",), *[(None,), ("a",), ("b",)] * 300, (None,)]


def test_double_spaced_single_column_has_no_extra_rows(write_file, read_rows):
    rows = read_rows(write_file('text\r\r\na\r\r\n""\r\r\nb\r\r\n'))
    assert rows == [("text",), ("a",), (None,), ("b",)]


@pytest.mark.parametrize("separator", ",;|")
@pytest.mark.parametrize("header", ["a,b,c", "a,b,c\t", "Export\n\na,b,c"])
@pytest.mark.parametrize("row", ["x\t,1\t,2,", "x,1,2\t", "x,\t1,\t2"])
def test_tabs_that_pad_cells_are_not_the_separator(write_file, read_rows, separator, header, row):
    rows = read_rows(write_file((header + f"\n{row}" * 9).replace(",", separator)))
    assert [tuple(map(str.strip, row)) for row in rows] == [("a", "b", "c"), *[("x", "1", "2")] * 9]


@pytest.mark.parametrize(
    "text",
    [
        "message,x\nHello,1\nBye,2\nNote: it is late,\n",
        "message,x,y\nSee you at noon,1,a\nBye,2,b\nNote: it is late,,\n",
        "message,x,y\nHello,1,a\nBye,2,b\nHi,2,b\n\nNote: it is late,3,\n",
        "message,y\nHello,a\nBye,b\nHi,b\n\nNote: it is late,a\n",
    ],
)
def test_last_row_that_is_valid_data_is_not_a_note(write_file, read_rows, text):
    assert read_rows(write_file(text))[-1][0] == "Note: it is late"


def test_units_are_detected_above_amounts_and_recurring_dashes_are_data(write_file, read_rows):
    assert read_rows(write_file("name,price\n,USD\na,$5\nb,$7\n"))[1:] == [("a", "$5"), ("b", "$7")]
    assert len(read_rows(write_file("a,b\n-,-\n1,2\n-,-\n3,4\n"))) == 5


def test_tsv_with_commas_and_empty_cells_is_split_at_tabs(write_file, read_rows):
    rows = read_rows(write_file("last, first\ty" + "\tz" * 9 + "\nLee, Bob\t1" + "\t" * 9 + "\n"))
    assert rows[1][:3] == ("Lee, Bob", "1", None)


def test_text_rows_are_not_mistaken_for_footer(write_file, read_rows):
    text = "message,y\nSee you at noon,\n\nCall me when you can,\nNote: it is late,\n"
    assert len(read_rows(write_file(text))) == 4
    text = "message,y\nHello,a\nGood day,b\nBye,a\nNote: it is late,b\n"
    assert len(read_rows(write_file(text.replace("\n", "\n\n")))) == 5


def test_consecutive_spaces_can_delimit_empty_cell(write_file, read_rows):
    rows = read_rows(write_file('a b c\n1  "x y"\n2 3 z\n'))
    assert rows == [("a", "b", "c"), ("1", None, "x y"), ("2", "3", "z")]


def test_column_names_are_read_or_generated(write_file, read_rows):
    assert read_rows(write_file(",a\n0,x\n1,y\n"))[0] == ("column_1", "a")
    assert read_rows(write_file("a,,c\n1,2,3\n"))[0] == ("a", "column_2", "c")
    assert read_rows(write_file("0,1,2,y\n5,3,8,a\n"))[0] == ("0", "1", "2", "y")
    assert read_rows(write_file("1,2\n3,4\n"), header_row=0)[1:] == [("1", "2"), ("3", "4")]
    assert read_rows(write_file("7,5\n3,4\n"), header_row=1)[0] == ("7", "5")
    assert read_rows(write_file("x^2,^a$,*\n1,2,3\n")) == [("x^2", "^a$", "*"), ("1", "2", "3")]
    assert read_rows(write_file("a,b\n")) == [("a", "b")]


def test_duplicate_names_are_numbered(write_file):
    (reader,) = open_readers(write_file("a,a,a.1,a\n1,2,3,4\n"))
    assert reader.columns == ["a", "a.2", "a.1", "a.3"]
    assert reader.original_name_by_duplicate == {"a.2": "a", "a.3": "a"}


def test_secondary_header_row_gives_aliases(write_file):
    path = write_file(",X1,X2,Y\n" + CSV_TEXT)
    assert open_readers(path)[0].aliases == {"X1": "size", "X2": "age", "Y": "y"}
    (reader,) = open_readers(path, LayoutOptions(header_row=1))
    assert reader.columns == ["column_1", "X1", "X2", "Y"]


def test_short_row_in_later_chunk_raises(write_file, small_chunks):
    (reader,) = open_readers(write_file("a,b,c\n" + '1,"x,\ny",\n' * 1000 + "1,2\n1,2,3\n"))
    with pytest.raises(ValueError, match=r"row 1002 .* but 2"):
        list(reader.iter_chunks(["a"]))


def test_long_cell_is_read_and_row_above_limit_raises(write_file, read_rows, monkeypatch):
    text = CSV_TEXT + "x" * 3_000_000 + ",1,2,no\n" + BODY
    assert len(read_rows(write_file(text))[4][0]) == 3_000_000
    monkeypatch.setattr("fdus.data.files.readers.lines.MAX_ROW_BYTES", 1 << 20)
    with pytest.raises(ValueError, match="row 5 is longer than the limit of 1 MiB"):
        read_rows(write_file(gzip.compress(text.encode()), "t.csv.gz"))


def test_blank_rows_are_skipped_up_to_limit(write_file, read_rows):
    assert read_rows(write_file(CSV_TEXT + "\r\n" * 1_048_572)) == EXPECTED_ROWS
    with pytest.raises(ValueError, match="mostly blank rows"):
        read_rows(write_file(CSV_TEXT + "\n" * 2_100_000))


def test_numeric_literals_are_parsed_only_if_lossless(write_file, small_chunks):
    rows = "".join(f"{i}.5,{i}.25,00{i},{i}\n" for i in range(1000))
    (reader,) = open_readers(write_file(f"x,code,padded,whole\n{rows},V57,1,1\n"))
    assert reader.float_columns == ["x", "code"]
    chunks = [cells for cells, _ in reader.iter_chunks(reader.columns, reader.float_columns)]
    assert chunks[0].schema.types == [pa.float64()] * 2 + [pa.large_string()] * 2
    assert chunks[0].to_pylist()[1] == {"x": 1.5, "code": 1.25, "padded": "001", "whole": "1"}
    assert chunks[-1].to_pylist()[-1] == {"x": None, "code": "V57", "padded": "1", "whole": "1"}
    assert open_readers(write_file("a;b\n1.234;1.5\n"))[0].float_columns == ["b"]


@pytest.mark.parametrize("seed", range(6))
def test_cells_row_numbers_and_partitions_match_csv_module(write_file, small_chunks, seed):
    rng = random.Random(seed)
    tokens = ["a", "é", ",", '"', "\n", "\r\n", ";", "7", " "]
    stream = io.StringIO()
    writer = csv.writer(stream, quoting=seed % 2, lineterminator=["\n", "\r\n", "\r"][seed % 3])
    writer.writerow(["i", "a", "b"])
    for i in range(1500):
        cells = ["".join(rng.choices(tokens, k=rng.randrange(4))) for _ in range(2)]
        if seed % 3 != 1:  # The writer quotes only line breaks that match its line terminator.
            cells = [cell.replace("\n", ",\n") for cell in cells]
        writer.writerow([i, *cells])
        stream.write(rng.choices(["", "\r\n", f'{i},5" pipe,x\n'], [50, 1, 1])[0])
    rows = list(enumerate(csv.reader(io.StringIO(stream.getvalue(), newline="")), start=1))
    expected = [(number, *(cell or None for cell in row)) for number, row in rows[1:] if row]

    def list_rows(chunks):
        return [
            list(zip(row_numbers, *cells.to_pydict().values(), strict=True))
            for cells, row_numbers in chunks
        ]

    path = write_file(stream.getvalue().encode("utf-8-sig" if seed else "cp1252"))
    (reader,) = open_readers(path, LayoutOptions(encoding=None if seed else "cp1252"))
    rows_by_chunk = list_rows(reader.iter_chunks(reader.columns))
    assert [row for chunk in rows_by_chunk for row in chunk] == expected
    partitions = pickle.loads(pickle.dumps(reader.split_partitions()))
    assert len(partitions) > 10
    assert (
        list_rows(
            chunk for partition in partitions for chunk in partition.iter_chunks(reader.columns)
        )
        == rows_by_chunk
    )
    chunk_sizes = [len(row_numbers) for _, row_numbers in reader.iter_chunks(["b"])]
    np.testing.assert_array_equal(chunk_sizes, list(map(len, rows_by_chunk)))


def test_skipped_record_of_empty_cells_is_reported(write_file, recwarn):
    assert len(open_table(write_file("a,b\n1,x\n\n2,y\n,\n")).read()) == 2
    assert not recwarn
    with pytest.warns(UserWarning, match="row 3 has only empty cells"):
        assert len(open_table(write_file("a,b\n1,x\n,\n2,y\n")).read()) == 2


def test_coincidental_sum_beside_zero_is_data(write_file):
    rows = [f"c{i},{int(i % 12 == 3)},{i % 2}\n" for i in range(59)]
    with pytest.warns(UserWarning, match="read as data"):
        frame = open_table(write_file("".join(["customer,claim,y\n", *rows, "c59,5,0\n"]))).read()
    assert len(frame) == 60
