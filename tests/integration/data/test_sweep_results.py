"""Whole sweeps on data that can give a wrong estimate."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from helpers import read_results
from in_process import run_in_process

import dgtune
from dgtune.comparison.intervals import compute_wilson_interval
from dgtune.data.catalog import open_dataset


@pytest.fixture(scope="module")
def cases(shared, tmp_path_factory):
    directory = tmp_path_factory.mktemp("cases")
    names = ["shared_patients", "rare_class", "few_groups", "tiny_domain", "near_constant", "label_spellings"]
    subprocess.run([sys.executable, shared / "cases/make_cases.py", directory, *names], check=True)
    return directory


def run_sweep(dataset, out, test_domain="c", **settings):
    """Return the sweep's evaluations by trial."""
    run_in_process(
        dataset=str(dataset), out=str(out), algorithm="ERM", test_domain=test_domain, trials=1, steps=100, **settings
    )
    return [evaluations for _, _, evaluations in read_results(out).values()]


def get_last_evaluation(dataset, out, **settings):
    return run_sweep(dataset, out, **settings)[0][-1]


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("shared_patients/data.npz", "Every group of test domain 'c' is also in a seen domain"),
        ("label_spellings/missing.npz", "label is missing (empty or nan) at index 0, 25"),
        ("label_spellings/decimal.npz", "'1' and '1.0' are equal numbers"),
    ],
)
def test_run_refuses(command, cases, name, message):
    status, _, error_output = command("run", "--dataset", cases / name, "--test-domain", "c")
    assert status == 2 and message in error_output


def test_memorized_patients_do_not_raise_the_test_score(tmp_path):
    random = np.random.RandomState(0)
    patients = np.concatenate([np.arange(60), np.arange(60), np.arange(240)]).repeat(5)
    features = random.randn(240, 32)[patients] + 0.1 * random.randn(len(patients), 32)
    domains = np.repeat(list("abc"), [300, 300, 1200])
    np.savez(tmp_path / "data.npz", x=features, y=patients % 2, domain=domains, group=patients)
    _, test = get_last_evaluation(tmp_path / "data.npz", tmp_path / "out")
    assert (test.excluded_count, test.count) == (300, 720)
    assert test.accuracy == pytest.approx(0.5, abs=0.08)
    selection = dgtune.compare(tmp_path / "out").selections[0]
    # The 720 rows are 144 patients, and a label is the same in all of a patient's rows.
    assert selection.test_intervals["accuracy"] == pytest.approx(compute_wilson_interval(selection.test_accuracy, 144))
    assert selection.test_intervals["auroc"][1] - selection.test_intervals["auroc"][0] > 0.17


@pytest.mark.parametrize("name", ["rare_class", "few_groups"])
def test_each_domain_validates_on_both_classes(cases, tmp_path, name):
    validation, _ = get_last_evaluation(cases / name / "data.npz", tmp_path)
    assert [metrics.auroc is not None for metrics in validation.domains.values()] == [True, True]


def test_a_tiny_domain_is_absent_from_validation(cases, tmp_path):
    validation, _ = get_last_evaluation(cases / "tiny_domain/data.npz", tmp_path / "all", test_domain="none")
    assert list(validation.domains) == ["a", "b"] and validation.mmd is not None
    assert get_last_evaluation(cases / "tiny_domain/data.npz", tmp_path / "c")[1].count == 3
    assert list(get_last_evaluation(cases / "tiny_domain/data.npz", tmp_path / "a", test_domain="a")[0].domains) == [
        "b"
    ]


@pytest.mark.parametrize("suffix", ["npz", "csv"])
def test_a_nearly_constant_column_does_not_lower_the_test_score(cases, tmp_path, suffix):
    path = cases / "near_constant/data.npz"
    if suffix == "csv":
        dataset = open_dataset(path)
        frame = pd.DataFrame(dataset.inputs).assign(label=dataset.labels, domain=np.repeat(list("abc"), 400))
        frame.to_csv(path := tmp_path / "data.csv", index=False)
    assert get_last_evaluation(path, tmp_path / "out")[1].accuracy > 0.85


def test_the_test_domain_of_a_table_changes_no_validation_result(shared, tmp_path):
    frame = pd.read_csv(shared / "datasets/tables/heart.csv", dtype=str).assign(ward=["east", "west"] * 460)
    changed_frame, is_test = frame.copy(), frame.hospital == "cleveland"
    changed_frame.loc[is_test, ["age", "chol", "sex", "ward", "disease"]] = ["1000,5", "?", "other", "north", "maybe"]
    results = []
    for name, content in (("original", frame), ("changed", changed_frame.iloc[50:])):
        content.to_csv(path := tmp_path / f"{name}.csv", index=False)
        columns = {"label_column": "disease", "domain_column": "hospital"}
        results.append(list(zip(*run_sweep(path, tmp_path / name, "cleveland", **columns)[0], strict=True)))
    (validation, test), (changed_validation, changed_test) = results
    assert validation == changed_validation and test != changed_test
