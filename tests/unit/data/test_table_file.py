import numpy as np
import openpyxl
import pandas as pd
import pytest

from dgtune.data import table_file
from dgtune.data.table_file import read_table
from dgtune.utils.errors import InputError


def test_columns_are_matched_by_name_and_rows_keep_their_line_numbers(tmp_path):
    (path := tmp_path / "new.csv").write_text('Export\nnote,Blood Pressure,AGE\n"a\nb",120,50\n\nc,?,61\n')
    table = read_table(path, ["age", "blood_pressure"])
    assert (table.names, table.row_numbers.tolist()) == (("age", "blood_pressure"), [3, 6])
    np.testing.assert_array_equal([column.numbers for column in table.columns], [[50, 61], [120, np.nan]])


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "age,weight\n1,2\n", "no column named 'dose'"),
        ("a.csv", "age,dose,dose\n1,2,3\n", "2 columns named 'dose'"),
        ("a.csv", "age,dose\n", "no usable rows"),
        ("a.csv", "age,dose\n1,2\n1,2,5\n", "row 3: more values"),
        ("a.csv", "age,dose\n1,2\n1", "row 3: fewer values"),
        ("a.csv", 'age,dose\n1,2\n"1,2\n3,4\n', "unclosed quote in row 3"),
        ("a.xlsx", "age,dose\n", "not a readable .xlsx"),
        ("a.parquet", "age,dose\n", "not a readable Parquet"),
    ],
)
def test_an_invalid_file_is_rejected_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name, ["age", "dose"])


def test_a_dataframe_can_have_any_scalar_types():
    frame = pd.DataFrame(
        {
            "mixed": [1, "2.5", None],
            "nullable": pd.array([1, None, 3], "Int64"),
            "category": pd.Categorical([1, 2, None]),
            "flag": [True, False, True],
        }
    )
    *numeric_columns, flag = read_table(frame, list(frame.columns)).columns
    expected = [[1, 2.5, np.nan], [1, np.nan, 3], [1, 2, np.nan]]
    np.testing.assert_array_equal([column.numbers for column in numeric_columns], expected)
    assert flag.texts == ("true", "false")


def test_the_sheet_with_the_columns_is_read_unless_there_are_several(tmp_path):
    workbook, path = openpyxl.Workbook(), tmp_path / "book.xlsx"
    workbook.active.append(["Notes", "about", "this", "file"])
    sheet = workbook.create_sheet("north")
    sheet["B3"], sheet["B4"] = "age", 50
    workbook.save(path)
    table = read_table(path, ["age"])
    assert (table.row_numbers.tolist(), table.columns[0].numbers.tolist()) == ([4], [50])
    workbook.copy_worksheet(sheet).title = "south"
    workbook.save(path)
    with pytest.raises(InputError, match="sheets 'north', 'south'"):
        read_table(path, ["age"])


def test_batches_are_joined_and_the_cell_limit_is_enforced(tmp_path, monkeypatch):
    (path := tmp_path / "long.csv").write_text("a,b\n" + "1,2\n" * 700 + "x,3\n")
    monkeypatch.setattr(table_file, "_BATCH_CELLS", 1)
    first, second = read_table(path, ["a", "b"]).columns
    assert (first.text_codes.tolist(), second.numbers.tolist()) == ([-1] * 700 + [0], [2] * 700 + [3])
    monkeypatch.setattr(table_file, "MAX_CELLS", 1000)
    with pytest.raises(InputError, match="limit of 1,000 cells"):
        read_table(path, ["a", "b"])
