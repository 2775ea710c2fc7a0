import math

import numpy as np
import pyarrow as pa
import pytest

from dgtune.data.table import ColumnBuilder, parse_cell


def build_column(cells):
    builder = ColumnBuilder()
    builder.append(pa.array(cells))
    return builder.build()


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (" 1.5 ", 1.5),
        ("1,5", 1.5),
        ("0,125", 0.125),
        ("1E-3", 0.001),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1\u00a0234,5", 1234.5),
        ("1'234", 1234),
        ("1,234,567", 1234567),
        ("12,34,567", 1234567),
        ("−2", -2),
        ("(2.5)", -2.5),
        ("2.5-", -2.5),
        ("\uff11\uff12", 12),
    ],
)
def test_numbers_are_parsed_in_common_notations(cell, expected):
    assert parse_cell(cell)[0] == expected


@pytest.mark.parametrize("cell", ["", " ", "?", "NA", "n/a", "NaN", "NULL", "#DIV/0!"])
def test_missing_markers_are_neither_numbers_nor_text(cell):
    number, _, text = parse_cell(cell)
    assert math.isnan(number) and text is None


@pytest.mark.parametrize("cell", ["none", "inf", "1e999", "1_000", "0x10", "1.2.3", "12 kg", "2024-01-02"])
def test_other_cells_are_text(cell):
    assert build_column([cell]).texts == (cell,)


def test_ambiguous_cells_follow_the_decimal_mark():
    column = build_column(["1.234", "1,234", "1.5"])
    assert column.get_numbers("point").tolist() == [1.234, 1234, 1.5]
    assert column.get_numbers("comma").tolist() == [1234, 1.234, 1.5]


def test_a_cell_is_parsed_independently_of_other_cells():
    """The vectorized parser is used only if all cells of a batch are plain numbers, so it must equal `parse_cell`."""
    random = np.random.RandomState(0)
    tokens = ["0", "1", "25", "500", "500", ".", ",", "+", "-", "e", " ", "?", "NA", "nan", "inf", "x"]
    for cell in ["+1.500", "1.0e2", *("".join(random.choice(tokens, random.randint(1, 5))) for _ in range(1500))]:
        vectorized, scalar = build_column([cell, "1"]), build_column([cell, "text"])
        for field in ("numbers", "notations", "text_codes"):
            assert str(getattr(vectorized, field)[0]) == str(getattr(scalar, field)[0]), cell
