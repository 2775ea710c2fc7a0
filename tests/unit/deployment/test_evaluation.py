import json

import numpy as np
import pandas as pd
import pytest
from exporting import create_patient_table, get_recorded_validation
from sklearn import metrics

import dgtune
from dgtune.models.labeled_split import load_labeled_split
from dgtune.models.results import METRIC_NAMES
from dgtune.store.sweep import open_sweep


def get_validation_rows(deployment):
    split = load_labeled_split(open_sweep(deployment.out).manifest.get_data_config(deployment.selection.cell))
    return np.concatenate([rows.validation_indices for rows in split.seen.values()])


def assert_matches_recorded_validation(deployment, result):
    recorded = get_recorded_validation(deployment.out, deployment.selection)
    assert recorded.inverse_temperature != pytest.approx(1, abs=0.01)
    assert result.domains.keys() == recorded.domains.keys()
    for domain, expected in recorded.domains.items():
        for name in (*METRIC_NAMES, "count"):
            assert getattr(result.domains[domain], name) == pytest.approx(getattr(expected, name), abs=1e-5), name


def test_the_validation_rows_of_a_table_give_the_recorded_metrics(table_deployment):
    frame = pd.read_csv(table_deployment.dataset).iloc[get_validation_rows(table_deployment)]
    assert_matches_recorded_validation(table_deployment, dgtune.evaluate(table_deployment.model, frame))


def test_the_validation_rows_of_a_marginal_model_give_the_recorded_metrics(marginal_deployment, tmp_path):
    rows = get_validation_rows(marginal_deployment)
    np.savez(
        tmp_path / "rows.npz", **{key: values[rows] for key, values in np.load(marginal_deployment.dataset).items()}
    )
    result = dgtune.evaluate(marginal_deployment.model, tmp_path / "rows.npz")
    assert_matches_recorded_validation(marginal_deployment, result)
    assert result.overall.sensitivity is None and result.positive_class is None


def test_repeated_rows_of_a_group_do_not_narrow_the_intervals(table_deployment):
    frame = create_patient_table(60, seed=1).assign(group=range(60))
    expected, actual = (dgtune.evaluate(table_deployment.model, pd.concat([frame] * count)) for count in (1, 4))
    assert (actual.overall.count, len(actual.overall.intervals)) == (240, 4)
    for name, interval in expected.overall.intervals.items():
        assert actual.overall.intervals[name] == pytest.approx(interval)
    assert actual.domains["east"].intervals["accuracy"] == pytest.approx(expected.domains["east"].intervals["accuracy"])


def test_json_metrics_equal_those_of_scikit_learn(table_deployment, command, tmp_path):
    frame = create_patient_table(120, seed=1)
    frame.assign(disease=frame["disease"].str.upper()).to_csv(tmp_path / "new.csv", index=False)
    status, out, err = command("evaluate", table_deployment.model, "new.csv", "--format", "json")
    assert (status, err) == (0, "")
    result, labels = json.loads(out), frame["disease"] == "yes"
    scores = dgtune.load(table_deployment.model).predict_proba(frame)[:, 1]
    expected = {
        "accuracy": metrics.accuracy_score(labels, scores > 0.5),
        "balanced_accuracy": metrics.balanced_accuracy_score(labels, scores > 0.5),
        "auroc": metrics.roc_auc_score(labels, scores),
        "macro_f1": metrics.f1_score(labels, scores > 0.5, average="macro"),
        "brier": metrics.brier_score_loss(labels, scores),
        "sensitivity": metrics.recall_score(labels, scores > 0.5),
        "specificity": metrics.recall_score(labels, scores > 0.5, pos_label=False),
        "count": 120,
    }
    assert {name: result["overall"][name] for name in expected} == pytest.approx(expected, abs=1e-6)
    assert list(result["domains"]) == ["east", "north", "west"]
    assert result["overall"]["intervals"].keys() == {"accuracy", "auroc", "sensitivity", "specificity"}
    for name, (low, high) in result["overall"]["intervals"].items():
        assert low < expected[name] < high
    swapped = dgtune.evaluate(table_deployment.model, frame, positive_class="no").overall
    assert (swapped.specificity, swapped.sensitivity) == (expected["sensitivity"], expected["specificity"])


def test_column_options_replace_the_training_columns(table_deployment, command, tmp_path):
    frame = create_patient_table(60, seed=1).rename(columns={"disease": "outcome", "hospital": "clinic"})
    frame.to_csv(tmp_path / "new.csv", index=False)
    arguments = "evaluate", table_deployment.model, "new.csv"
    assert "no column named 'disease'" in command(*arguments).err
    arguments += "--label-column", "outcome"
    single_site, by_site = command(*arguments).out, command(*arguments, "--domain-column", "clinic").out
    assert "sensitivity" in single_site and "north" not in single_site and "north" in by_site
    assert command(*arguments, "--domain-column", "ward").status == 2


def test_unknown_classes_count_as_errors_and_one_class_has_no_auroc(table_deployment):
    frame = create_patient_table(60, seed=1)
    frame.loc[frame["hospital"] == "east", "disease"] = "unsure"
    with pytest.warns(UserWarning) as warnings:
        result = dgtune.evaluate(table_deployment.model, frame)
    assert [str(warning.message) for warning in warnings] == result.warnings
    assert "no class 'unsure'" in result.warnings[0] and "'east' has one class" in result.warnings[1]
    assert (result.domains["east"].accuracy, result.domains["east"].auroc, result.overall.count) == (0, None, 60)
    with pytest.raises(dgtune.InputError, match="not among the model's"):
        dgtune.evaluate(table_deployment.model, frame.assign(disease="unsure"))


def test_a_directory_can_have_several_sites_or_only_classes(image_deployment, table_deployment):
    result = dgtune.evaluate(image_deployment.model, image_deployment.dataset)
    assert list(result.domains) == ["a", "b", "c"] and (result.overall.count, result.overall.accuracy) == (72, 1)
    assert dgtune.evaluate(image_deployment.model, image_deployment.dataset / "b").overall == result.domains["b"]
    with pytest.raises(dgtune.InputError, match="takes a table"):
        dgtune.evaluate(table_deployment.model, dgtune.Dataset.from_arrays([[0.0], [1.0]], ["no", "yes"], ["a", "a"]))


def test_only_the_shifted_site_is_named(table_deployment):
    frame = create_patient_table(120, seed=1)
    frame.loc[frame["hospital"] == "west", "Blood Pressure"] /= 7.5
    with pytest.warns(UserWarning, match="Domain 'west': distribution shift"):
        assert len(dgtune.evaluate(table_deployment.model, frame).warnings) == 1
