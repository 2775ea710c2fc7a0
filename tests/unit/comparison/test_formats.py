import csv
import io
import json

import pytest
from helpers import write_sweep
from sweep_builder import create_baseline, create_cell, create_evaluation, create_record, create_sweep

import dgtune
from dgtune.comparison.compare import compare_sweep
from dgtune.comparison.formats import format_json, format_latex, format_markdown, format_summary_csv
from dgtune.models.results import METRIC_NAMES

SPECIAL_NAMES = ("=1+1", "[bold]x|y", r"\input{z} 5% & <script>")


@pytest.fixture(scope="module")
def comparison(tmp_path_factory):
    return dgtune.compare(write_sweep(tmp_path_factory.mktemp("sweep"), ("ERM", "IRM"), SPECIAL_NAMES, seeds=(0, 1)))


def test_csv_keeps_the_released_columns_first_and_escapes_formulas(comparison):
    text = format_summary_csv(comparison)
    assert text.startswith(
        "dataset,algorithm,test_domain,rule,mean,stderr,n,validation_accuracy,balanced_accuracy,neut"
    )
    assert {row["test_domain"] for row in csv.DictReader(io.StringIO(text))} == {"'=1+1", *SPECIAL_NAMES[1:], "average"}


def test_markup_formats_escape_names(comparison):
    markdown, latex, html = format_markdown(comparison, True), format_latex(comparison, True), comparison._repr_html_()
    assert r"\[bold\]x\|y" in markdown and "<script>" not in markdown
    assert r"\textbackslash{}input\{z\} 5\% \& \textless{}script\textgreater{}" in latex
    assert r"\input" not in latex and latex.isascii()
    assert "<table>" in html and "&amp; &lt;script&gt;" in html and "<script>" not in html


def test_json_has_the_documented_keys():
    sweep = create_sweep([create_record(create_cell(), create_evaluation())], [create_baseline("linear", 0.4, "mlp")])
    result = json.loads(format_json(compare_sweep(sweep, ["accuracy"])))
    assert {"summary", "averages", "differences", "missing", "unsupported", "drawn", "neutral"} <= set(result)
    (selection,), (baseline,) = result["selections"], result["baselines"]
    assert result["best"] == [selection]
    assert {"backbone", "trial", "step", "averaged", "test_accuracy", "hyperparameters"} <= set(selection)
    assert [selection["test_metrics"][name] for name in (*METRIC_NAMES, "count")] == [0.6, *[None] * 5, 100]
    assert selection["validation_metrics"]["accuracy"] == 0.8
    assert [baseline[key] for key in ("dataset", "test_domain", "seed", "baseline", "backbone")] == [
        *("toy", "c", 0, "linear", "mlp")
    ]
