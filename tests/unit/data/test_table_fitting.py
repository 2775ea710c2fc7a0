import json

import numpy as np
import pandas as pd
import pytest
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from dgtune.data.table_encoder import TableEncoder
from dgtune.data.table_file import open_table_source, read_table
from dgtune.data.table_fitting import fit_table_encoder
from dgtune.utils.errors import InputError


def create_table(**columns):
    return open_table_source(pd.DataFrame(columns), ()).read_columns(range(len(columns)))[0]


def fit_all_rows(table):
    return fit_table_encoder(table, np.arange(len(table)))


def test_features_match_scikit_learn():
    random = np.random.RandomState(0)
    age, color = random.normal(50, 9, 20_000), random.choice(["red", "green", "blue"], 20_000)
    table, train_indices = create_table(age=age, color=color), np.arange(0, 20_000, 3)
    expected = np.column_stack(
        [
            StandardScaler().fit(age[train_indices, None]).transform(age[:, None]),
            OneHotEncoder(sparse_output=False).fit_transform(color[:, None]),
        ]
    )
    np.testing.assert_allclose(fit_table_encoder(table, train_indices).transform(table), expected, atol=1e-6)


def test_missing_values_are_imputed_and_outliers_are_clipped():
    encoder = fit_all_rows(create_table(dose=["1", "3", "?", "1", "3"]))
    table = create_table(DOSE=["3", "NA", "1e300", "high"])
    assert encoder.transform(table).tolist() == [[1, 0], [0, 1], [5, 0], [0, 1]]
    assert (
        "1 value(s) are not numbers and are treated as missing, first in row 4" in encoder.find_unknown_values(table)[0]
    )


def test_a_missing_value_of_a_skewed_column_is_zero_after_standardization():
    encoder = fit_all_rows(create_table(vessels=["0", "0", "0", "3", "?"]))
    assert encoder.transform(create_table(vessels=["?", "0.75"])).tolist() == [[0, 1], [0, 0]]


def test_spellings_of_a_category_are_merged_and_a_new_category_is_zero():
    encoder = fit_all_rows(create_table(stage=["1", "1.0", "2b", " 2B", "2b"]))
    table = create_table(stage=["1.00", "2B", "3", ""])
    assert encoder.transform(table).tolist() == [[1, 0], [0, 1], [0, 0], [0, 0]]
    assert encoder.find_unknown_values(table)[0].endswith("first in row 3: '3'.")


def test_one_hot_encoding_is_capped_at_the_most_frequent_categories():
    encoder = fit_all_rows(create_table(city=[f"c{index}" for index in range(50) for _ in range(index + 1)]))
    assert set(encoder.encodings[0].categories) == {f"c{index}" for index in range(18, 50)}


def test_identifiers_and_constants_are_not_features():
    random, rows = np.random.RandomState(0), np.arange(200)
    table = create_table(
        serial=rows + 1000,
        note=[f"text {row}" for row in rows],
        PatientID=rows // 40,
        visit_id=rows // 2 * 7919,
        constant=1 + 2e-7 * random.randn(200),
        residual=1e-17 * random.randn(200),
        capacitance=1e-9 * random.randn(200),
        empty=[""] * 200,
        income=random.randint(10**6, size=200),
        lipid=random.randint(100, size=200),
        device_id=rows % 3,
    )
    assert fit_all_rows(table).column_names == ("capacitance", "income", "lipid", "device_id")
    with pytest.raises(InputError, match="no feature"):
        fit_all_rows(create_table(serial=rows))


def test_other_rows_change_neither_the_encoder_nor_the_training_features():
    train_columns = {
        "dose": ["1.250", "2", "3.125", "4"] * 10,
        "color": ["red", "blue"] * 20,
        "code": list(map(str, range(40))),
        "flag": ["1"] * 40,
    }
    results = []
    for cells in (["1"] * 200, ["2,5", "7,25"] * 100, [f"text {index}" for index in range(200)], ["?"] * 200):
        table = create_table(**{name: cells + values for name, values in train_columns.items()})
        encoder = fit_table_encoder(table, np.arange(200, 240))
        results.append((encoder, encoder.transform(table)[200:].tolist()))
    assert results[0][0].column_names == ("dose", "color")
    assert all(result == results[0] for result in results)


def test_a_file_for_inference_uses_its_own_decimal_mark():
    points, commas = (read_table(pd.DataFrame({"dose": [f"2{mark}125", f"1{mark}5"]}), ["dose"]) for mark in ".,")
    for encoder in (fit_all_rows(points), fit_all_rows(commas)):
        np.testing.assert_array_equal(encoder.transform(points), encoder.transform(commas))


def test_json_round_trip():
    encoder = fit_all_rows(create_table(dose=["0,1", "?", "7"], color=["é", "b", ""]))
    assert TableEncoder.from_json(json.loads(json.dumps(encoder.to_json(), allow_nan=False))) == encoder
