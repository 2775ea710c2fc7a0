import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image


@pytest.fixture
def sites(tmp_path):
    for seed in range(13):
        path = tmp_path / "sites" / ("north/cat", "south/cat", "north/[b]dog")[seed // 6] / f"{seed}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.random.RandomState(seed).randint(256, size=(12, 12, 3), dtype=np.uint8)).save(path)
    return tmp_path / "sites"


def test_all_problems_of_an_image_directory_are_listed(command, sites):
    assert command("data", "check", sites).out.endswith("Ready for a sweep.\n")
    Image.open(sites / "north/cat/0.png").save(sites / "south/cat/copy.bmp")
    shutil.copy(sites / "north/cat/1.png", sites / "north/[b]dog/mislabeled.png")
    (sites / "north/cat/empty.jpg").touch()
    (sites / "south/cat/text.png").write_text("not an image")
    (sites / "south/cat/scan.dcm").touch()
    status, output, _ = command("data", "check", sites)
    assert status == 2
    for expected in (
        "empty.jpg: not an image",
        "text.png: not an image",
        "scan.dcm",
        "south: [b]dog",
        "north: [b]dog (2)",
        f"in several domains (1):\n  - {sites}/north/cat/0.png = {sites}/south/cat/copy.bmp",
        f"under different labels (1):\n  - {sites}/north/[b]dog/mislabeled.png = ",
        "within a domain (1)",
    ):
        assert expected in output
    assert ["cat", "7", "8", "15"] in [line.split() for line in output.splitlines()]
    status, _, error_output = command("run", "--dataset", sites, "--backbone", "cnn", "--test-domain", "none")
    assert status == 2 and "empty.jpg" in error_output and "text.png" in error_output


def test_row_name_and_image_problems_of_a_manifest_are_listed_together(command, sites):
    (sites / "empty.png").touch()
    rows = ["absent.png,cat,a", "empty.png,cat,a", "north/cat/0.png,cat.,a", "north/cat/1.png,nan,a"]
    (sites / "list.csv").write_text("\n".join(["path,label,domain", *rows]))
    status, output, _ = command("data", "check", sites / "list.csv")
    assert status == 2
    for expected in ("row 2: there is no file", "look like one name", "in row 5", "one domain", "empty.png: not an"):
        assert expected in output


def test_different_bit_depths_are_reported(command, sites):
    for domain, value in (("north", 4000), ("south", 60_000)):
        Image.fromarray(np.full((4, 4), value, np.uint16)).save(sites / domain / "cat/scan.png")
    assert "(12 bits in 'north', 16 bits in 'south')" in command("data", "check", sites).out


def test_shared_groups_and_tiny_domains_are_reported(command):
    groups, domains = np.r_[0:40, 10:30, 50:53], np.repeat(list("abc"), [40, 20, 3])
    np.savez("data.npz", x=np.zeros((63, 1)), y=groups % 2, domain=domains, group=groups)
    output = command("data", "check", "data.npz").out
    for expected in ("20 of 43 groups are in several domains", "with the test domain 'b'.", "training only: 'c'"):
        assert expected in output


def test_a_table_is_described_column_by_column(command):
    rows = np.arange(120)
    columns = {
        "patient": rows // 3,
        "age": ["unknown", "?", *(rows[2:] % 50)],
        "sex": np.where(rows % 3, "f", "m"),
        "weight": [f"{row % 30} kg" for row in rows],
        "treated": np.where(rows % 2, "yes", "no"),
        "outcome": rows % 2,
        "site": rows // 60,
    }
    pd.DataFrame(columns).to_csv(Path("table.csv"))
    arguments = ("data", "check", "table.csv", "--label-column", "outcome", "--domain-column", "site")
    status, output, _ = command(*arguments)
    text = " ".join(output.split())
    assert status == 0
    for expected in (
        "outcome label",
        "age numeric 2 0 to 49",
        "sex categorical 0 'f', 'm'",
        "identifiers are not features: 'patient'",
        "Pass --group-column 'patient'",
        "Column 1 has no name",
        "first in row 2: 'unknown'",
        "Column 'weight' is read as categories",
        "Column 'treated' has one value per class",
    ):
        assert expected in text
    output = command(*arguments, "--group-column", "patient", "--ignore-column", "treated").out
    assert "in 40 groups" in output and "--group-column" not in output and "reveals" not in output
