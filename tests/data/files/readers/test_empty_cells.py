import pytest
import xlsxwriter


def test_single_column_sheet_keeps_missing_values(tmp_path, read_rows):
    cells = ["text", "see you", None, "bye", None, "Source: a friend of mine"]
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet().write_column(0, 1, cells)
    assert read_rows(tmp_path / "t.xlsx") == [(cell,) for cell in cells]


@pytest.mark.parametrize("name", ["''", "'{weight}'"])
def test_arff_rejects_empty_or_reserved_attribute_name(write_file, read_rows, name):
    with pytest.raises(ValueError, match="row 1 has the invalid name"):
        read_rows(write_file(f"@attribute {name} real\n@data\n1,{{2}}\n", "t.arff"))


def test_arff_keeps_empty_strings_and_apostrophes(write_file, read_rows):
    text = "@attribute a string\n@data\nx\n\n% A comment\n''\n\"'+ve\"\n"
    assert read_rows(write_file(text, "t.arff")) == [("a",), ("x",), (None,), ("'+ve",)]
