import numpy as np
import pandas as pd
import pytest
from PIL import Image

from dgtune.data.catalog import open_dataset
from dgtune.data.check import check_dataset
from dgtune.data.columns import ColumnSelection
from dgtune.data.readers.manifest import read_manifest_paths
from dgtune.utils.errors import InputError

ROWS = [["path", "label", "domain", "group"], ["x/1.png", "NA", "007", "p1"], ["x/2 é.png", "007", "7", "p2"]]
CLEAN = "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def open_manifest(tmp_path):
    (tmp_path / "x").mkdir()
    for value, row in enumerate(ROWS[1:]):
        Image.fromarray(np.full((4, 4), value, np.uint8)).save(tmp_path / row[0])

    def write_and_open(content, name="list.csv", **columns):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return open_dataset(tmp_path / name, columns=ColumnSelection(**columns))

    return write_and_open


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("path,label,domain", "Path,LABEL,Domain"),
        "Scans of 2026, by site\n\n" + CLEAN.replace("\n", "\n\n,,,\n"),
        CLEAN.replace("/", "\\"),
        "".join(",".join(f'"{cell}"' for cell in [*reversed(row), "note"]) + "\n" for row in [ROWS[0], *ROWS[:0:-1]]),
    ],
)
def test_variants_of_a_file_give_the_same_dataset(open_manifest, content):
    expected = open_manifest(CLEAN)
    assert (expected.classes, expected.domains, expected.groups.tolist()) == (("007", "NA"), ("007", "7"), [0, 1])
    assert open_manifest(content).fingerprint == expected.fingerprint


def test_parquet_equals_csv(open_manifest):
    content = pd.DataFrame([*ROWS[1:], [None] * 4], columns=ROWS[0]).to_parquet()
    assert open_manifest(content, "list.parquet").fingerprint == open_manifest(CLEAN).fingerprint


def test_column_options_select_the_roles(open_manifest):
    content = CLEAN.replace("path,label,domain,group", "file,diagnosis,site,patient")
    dataset = open_manifest(content, path="file", label="diagnosis", domain="site", group="patient")
    assert dataset.fingerprint == open_manifest(CLEAN).fingerprint
    assert open_manifest(CLEAN, ignored=("group",)).groups is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\nx/9.png,a,b,c\n", r"list.csv(.|\n)*row 5: there is no file .*9.png"),
        (CLEAN.replace("NA", ""), "row 2: no label"),
        (CLEAN + "x/1.png,a,b,c\n", "row 4: x/1.png is already listed in row 2"),
        (CLEAN.replace("NA", "N,A"), "row 2: more values"),
        (CLEAN.replace("NA", '"NA'), "unclosed quote"),
        (CLEAN.replace("domain", "site"), "no column named 'domain'"),
        (CLEAN.encode("cp1252"), "not UTF-8"),
        ("", "no column named"),
    ],
)
def test_an_invalid_manifest_is_rejected_with_its_row_and_cause(open_manifest, content, message):
    with pytest.raises(InputError, match=message):
        open_manifest(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("group", "groups"), "--group-column 'groups'"),
        (CLEAN.replace("NA", "nan"), "label is missing (empty or nan) in row 2"),
    ],
)
def test_the_check_rejects_what_a_stored_sweep_can_still_open(open_manifest, content, message):
    assert message in check_dataset(open_manifest(content)).errors[0]


def test_paths_are_read_in_row_order_without_labels(tmp_path):
    (tmp_path / "new.csv").write_text("File\nb\\2.png\na/1.png\n")
    assert read_manifest_paths(tmp_path / "new.csv", "file") == [str(tmp_path / "b/2.png"), str(tmp_path / "a/1.png")]
