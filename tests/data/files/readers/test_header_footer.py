import pytest
import xlsxwriter

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TABLE = "shop,amount,kind\n" + "".join(f"s{i},{i}.5,card\n" for i in range(20))
CHINESE_NOTE = "注\uff1a本明细仅供参考\uff0c不作为记账凭证。"


@pytest.mark.parametrize("row", ["-,-", "-,", "—,—"])
def test_first_row_of_dashes_is_data(write_file, read_rows, row):
    assert len(read_rows(write_file(f"debit,credit\n{row}\n1.5,2\n2.5,7\n"))) == 4


def test_row_of_quoted_empty_cells_is_data(write_file, read_rows):
    rows = read_rows(write_file('a,b\n"",""\n1,x\n"",""\n2,y\n"",""\n'))
    assert rows[1:] == [(None, None), ("1", "x"), (None, None), ("2", "y"), (None, None)]


def test_skipped_first_row_of_separators_is_reported(write_file, read_rows):
    with pytest.warns(UserWarning, match="row 2 has only empty cells"):
        read_rows(write_file("a,b\n,\n1,x\n2,y\n"))


@pytest.mark.parametrize(
    ("row_count", "comma_indices"), [(20, (1, 2, 3)), (20, (17, 18, 19)), (4000, (3000,))]
)
def test_single_column_with_few_commas_keeps_all_rows(
    write_file, read_rows, row_count, comma_indices
):
    cells = ["late, again" if i in comma_indices else "good thing" for i in range(row_count)]
    cells[4] = ""
    rows = read_rows(write_file("\n".join(["comment", *cells])))
    assert rows == [("comment",), *((cell or None,) for cell in cells)]


def test_title_and_notes_that_outnumber_data_are_reported(write_file, read_rows):
    text = "Statement\ndate,amount\n2024-01-01,1.5\n2024-01-02,2.5\n" + "Thank you all\n" * 4
    with pytest.warns(UserWarning, match="5 rows that are skipped.* only 2"):
        assert read_rows(write_file(text))[-1] == ("2024-01-02", "2.5")


@pytest.mark.parametrize(
    ("note", "outcome", "row_count"),
    [
        ("Source: World Bank", "skipped", 3),
        (CHINESE_NOTE, "skipped", 3),
        ("Note: late", "read as data", 4),
    ],
)
def test_ambiguous_last_row_is_reported(write_file, read_rows, note, outcome, row_count):
    with pytest.warns(UserWarning, match=f"row 4 .*{outcome}"):
        assert len(read_rows(write_file(f"country,x\nPeru,1\nChad,5\n{note},\n"))) == row_count


@pytest.mark.parametrize("footer", [CHINESE_NOTE, "-" * 30 + "\n共20笔记录\n已支出:20笔,220.00元"])
def test_footer_directly_below_data_is_skipped(write_file, read_rows, footer):
    assert read_rows(write_file(TABLE + footer)) == read_rows(write_file(TABLE))


def test_one_word_title_above_space_separated_table_is_skipped(write_file, read_rows):
    rows = read_rows(write_file("Results\nid 2020 label\n" + "1 2 0\n" * 9))
    assert rows == [("id", "2020", "label"), *[("1", "2", "0")] * 9]


@pytest.mark.parametrize("header", ["店舗,1月,2月,3月", "band,$0-10,$10-20,$20-30"])
def test_months_and_ranges_above_plain_numbers_are_names(write_file, read_rows, header):
    assert read_rows(write_file(header + "\nx,1,5,2" * 4))[0] == tuple(header.split(","))


@pytest.mark.parametrize("row_count", [20, 2000])
@pytest.mark.parametrize("footer", ["", "\nSource: the bank\n"])
def test_row_of_column_sums_raises(write_file, read_rows, small_chunks, row_count, footer):
    text = "name;amount\n" + "".join(f"a{i};{i},5\n" for i in range(row_count))
    total = row_count**2 // 2
    with pytest.raises(ValueError, match=f"row {row_count + 2} .*totals"):
        read_rows(write_file(f"{text}Итого;{total},0\n{footer}"))
    assert len(read_rows(write_file(f"{text}Иван;{total * 2},0\n{footer}"))) == row_count + 2


def test_row_of_column_sums_in_workbook_raises(tmp_path, read_rows):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        sheet = workbook.add_worksheet()
        for index, row in enumerate([["shop", "amount"], *[["a", 2]] * 150, ["合计", 300]]):
            sheet.write_row(index, 0, row)
    with pytest.raises(ValueError, match=r"row 152 .*totals"):
        read_rows(tmp_path / "t.xlsx")


@pytest.mark.parametrize("total", [6, 6.5])
def test_weak_evidence_of_total_is_reported(write_file, read_rows, total):
    with pytest.warns(UserWarning, match="row 5 .*totals"):
        assert len(read_rows(write_file(f"name,x\na,1\nb,2\nc,3\nd,{total}\n"))) == 5


def test_recurring_value_that_equals_signed_sum_is_data(write_file, read_rows):
    text = "name,y\n" + "".join(f"a{i},{y}\n" for i, y in enumerate([1, -1] * 9 + [1, 1]))
    assert len(read_rows(write_file(text))) == 21
