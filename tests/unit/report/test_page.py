import json
import re
from pathlib import Path

import pytest
from helpers import ROOT, write_sweep

import dgtune


def read_page_data(path):
    return json.loads(re.search(r'id="data">(.*?)</script>', Path(path).read_text())[1])


def test_alpha_chart_matches_the_comparison_at_each_alpha(tmp_path):
    write_sweep(tmp_path, test_domains=["a"], trials=6)
    (cell,) = read_page_data(dgtune.write_report(tmp_path))["cells"]
    for index in (0, 10, 35, 50):
        (selection,) = dgtune.compare(tmp_path, "ce-mmd", alpha=cell["alphas"]["alpha"][index]).selections
        assert cell["alphas"]["testAccuracy"][index] == selection.test_accuracy


def test_format_1_sweep_has_every_checkpoint_and_no_diagnostics(tmp_path):
    out = ROOT / "tests/stored/format-1/interrupted-sweep"
    (cell,) = read_page_data(dgtune.write_report(out, tmp_path / "report.html"))["cells"]
    assert sum(len(series["step"]) for series in cell["series"]) == len(dgtune.load_trials(out))
    assert {series["variant"] for series in cell["series"]} == {"plain", "averaged"}
    assert {model["diagnostics"] for model in cell["models"]} == {None}


def test_export_command_repeats_an_overridden_alpha(tmp_path):
    write_sweep(tmp_path / "my sweep", test_domains=["a"])
    page = Path(dgtune.write_report(tmp_path / "my sweep", alpha=0.7)).read_text()
    assert re.search(r"<pre[^>]*>dgtune export &#39;.*my sweep&#39; --to model --alpha=0.7", page)


def test_output_file_must_be_html(tmp_path):
    with pytest.raises(dgtune.InputError, match=r"must end in \.html"):
        dgtune.write_report(tmp_path, tmp_path / "sweep.json")
