import io

import numpy as np
import pandas as pd
import pytest

from dgtune.data.catalog import open_dataset
from dgtune.data.check import check_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.readers import table_cache
from dgtune.data.table_file import read_table
from dgtune.data.table_fitting import fit_table_encoder
from dgtune.utils.errors import InputError

CLEAN = """\
dose,cell count,sex,site,outcome
1.5,1200,f,north,1
2.125,980,m,north,0
,15000,f,south,1
-0.5,7,m,south,0
"""
COLUMNS = ColumnSelection(label="outcome", domain="site")


@pytest.fixture
def open_text(tmp_path):
    def write_and_open(content, columns=COLUMNS, **options):
        (tmp_path / "table.csv").write_text(content, newline="")
        return open_dataset(tmp_path / "table.csv", columns=columns, **options)

    return write_and_open


def encode_dataset(dataset):
    features = fit_table_encoder(dataset.inputs, np.arange(len(dataset.labels))).transform(dataset.inputs)
    return features.tolist(), dataset.classes, dataset.labels.tolist(), dataset.domains, dataset.domain_codes.tolist()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200").replace("15000", "15.000"),
        CLEAN.replace("1200", '"1,200"').replace("15000", "15 000"),
        CLEAN.replace("\n,", "\n?,"),
        CLEAN.replace("\n,", "\nNA,"),
        CLEAN.replace("south,1", "South,1.0").replace("South", "south").replace("7,m", "7.0,M"),
        CLEAN.replace("site,outcome", "Site,OUTCOME"),
        CLEAN.replace("\n", ",\n"),
        "Export,,,,\n\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n,", "\n" + CLEAN.splitlines()[0] + "\n,"),
    ],
)
def test_variants_of_a_file_give_the_same_dataset(open_text, content):
    dataset = open_text(content)
    assert encode_dataset(dataset) == encode_dataset(open_text(CLEAN))
    assert not dataset.warnings


@pytest.mark.parametrize(("name", "method"), [("table.parquet", "to_parquet"), ("table.XLSX", "to_excel")])
def test_binary_formats_equal_csv(open_text, tmp_path, name, method):
    getattr(pd.read_csv(io.StringIO(CLEAN)).astype({"outcome": float}), method)(buffer := io.BytesIO(), index=False)
    (tmp_path / name).write_bytes(buffer.getvalue())
    assert encode_dataset(open_dataset(tmp_path / name, columns=COLUMNS)) == encode_dataset(open_text(CLEAN))


def test_column_options_are_resolved_to_header_names(open_text):
    dataset = open_text(CLEAN, ColumnSelection("OUTCOME", "Site", "SEX", ignored=("cell_count",)))
    assert dataset.columns == ColumnSelection("outcome", "site", "sex", ignored=("cell count",))
    assert (dataset.kind, dataset.inputs.names, dataset.groups.tolist()) == ("table", ("dose",), [0, 1, 0, 1])


def test_the_fingerprint_follows_the_values(open_text):
    contents = [CLEAN, CLEAN.replace(",", ";"), CLEAN.replace("980", "981"), CLEAN.replace("7,m", "7,f")]
    fingerprints = [open_text(content).fingerprint for content in contents]
    assert fingerprints[0] == fingerprints[1] and len(set(fingerprints)) == 3


def test_a_cached_table_equals_a_parsed_one(open_text, monkeypatch):
    content = "label,domain,dose,sex\nx,a,1.250,f\ny,b,?,m\ny,b,2\n"
    expected = open_text(content, ColumnSelection())
    monkeypatch.setattr(table_cache, "MIN_CACHED_FILE_BYTES", 0)
    for _ in range(2):
        dataset = open_text(content, ColumnSelection())
        assert (dataset.fingerprint, encode_dataset(dataset)) == (expected.fingerprint, encode_dataset(expected))
        assert dataset.warnings == expected.warnings and "Row 4 has fewer values" in dataset.warnings[0]
    assert open_text(content.replace("250", "251"), ColumnSelection()).fingerprint != expected.fingerprint


def test_evaluation_needs_no_domain_column(open_text):
    dataset = open_text(CLEAN, ColumnSelection(label="outcome"), require_domain=False)
    assert dataset.domains == ("all",) and not check_dataset(dataset, for_training=False).errors


@pytest.mark.parametrize(
    ("content", "columns", "message"),
    [
        (CLEAN, ColumnSelection(), "--label-column(.*)--domain-column(.*)'cell count'"),
        (",dose,site\n0,1.5,a\n", ColumnSelection(), "Its columns are: '', 'dose', 'site'"),
        (CLEAN, ColumnSelection("outcom", "site"), "no column named 'outcom' .*closest is 'outcome'"),
        (CLEAN, ColumnSelection("outcome", "site", ignored=("id",)), r"'id' \(--ignore-column\)"),
        (CLEAN, ColumnSelection("site", "site"), "are both 'site'"),
        (CLEAN.replace("sex", "dose"), COLUMNS, "2 columns named 'dose'"),
        (CLEAN.replace(",0\n", ",NA\n"), COLUMNS, "label .* is missing in row 3, 5"),
        (CLEAN + "Total,17187,,,\n", COLUMNS, "missing in row 6"),
        (CLEAN.replace("2.125", "2,125"), COLUMNS, "row 3: more values"),
    ],
)
def test_an_invalid_table_is_rejected_with_its_cause(open_text, content, columns, message):
    with pytest.raises(InputError, match=message):
        open_text(content, columns)


def test_an_ambiguous_number_fails_the_check(open_text):
    dataset = open_text("count;site;outcome\n7;a;x\n1,200;b;y\n")
    assert "Row 3, column 'count': '1,200' can be 1.200 or 1200" in check_dataset(dataset).errors[0]


def test_column_options_are_rejected_for_a_directory(tmp_path):
    with pytest.raises(InputError, match="has no columns"):
        open_dataset(tmp_path, columns=ColumnSelection(group="patient"))


def test_heart_is_read_as_pandas_reads_it(shared):
    path = shared / "datasets/tables/heart.csv"
    dataset = open_dataset(path, columns=ColumnSelection("disease", "hospital"))
    expected = pd.read_csv(path, na_values="?").drop(columns=["disease", "hospital"])
    np.testing.assert_array_equal(np.column_stack([column.numbers for column in dataset.inputs.columns]), expected)


@pytest.mark.parametrize("name", ["RID", "PTID", "USUBJID", "patient_ids"])
def test_a_subject_key_is_pointed_out(open_text, name):
    rows = "".join(f"{index // 2},{index / 7:.2f},{'ab'[index % 2]},{index % 2}\n" for index in range(20))
    assert f"Pass --group-column {name!r}" in open_text(f"{name},dose,site,outcome\n{rows}").warnings[0]


def test_copies_are_found_despite_a_serial_number(open_text):
    frame = pd.DataFrame(np.tile(np.random.RandomState(0).rand(30, 4), (2, 1))).add_prefix("x")
    dataset = open_text(frame.assign(id=range(60), site="north", outcome=[0, 1] * 30).to_csv(index=False))
    np.testing.assert_array_equal(dataset.duplicate_codes[:30], dataset.duplicate_codes[30:])


def test_a_treatment_arm_is_not_taken_for_the_group(open_text):
    content = CLEAN.replace("sex", "Group")
    assert "unlikely to identify patients" in open_text(content).errors[0]
    assert not open_text(content, ColumnSelection("outcome", "site", "Group")).errors


def test_inference_keeps_native_numbers_and_reports_guessed_marks_and_missing_cells(open_text, tmp_path):
    training = open_text("dose;site;outcome\n0,5;a;0\n1,5;b;1\n").inputs
    encoder = fit_table_encoder(training, np.arange(2))
    pd.DataFrame({"dose": [1.025]}).to_excel(tmp_path / "new.xlsx", index=False)
    for source in (
        tmp_path / "new.xlsx",
        pd.DataFrame({"dose": [1.025]}, dtype=object),
        pd.DataFrame({"dose": pd.arrays.SparseArray([1.025])}),
    ):
        table = read_table(source, ["dose"])
        assert (encoder.transform(table).item(), encoder.find_unknown_values(table)) == (pytest.approx(0.05), [])
    for cell, message in ("1.025", "read as a thousands separator"), ("?", "1 of 1 value(s) are missing"):
        (warning,) = encoder.find_unknown_values(read_table(pd.DataFrame({"dose": [cell]}), ["dose"]))
        assert message in warning
