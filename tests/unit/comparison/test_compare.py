import shutil

import pytest
from helpers import write_sweep
from sweep_builder import create_baseline, create_cell, create_evaluation, create_record, create_sweep

import dgtune
from dgtune.comparison.compare import compare_sweep
from dgtune.comparison.remarks import get_remarks
from dgtune.models.results import TestMetrics
from dgtune.store.sweep import open_sweep


def test_alpha_override_changes_the_selections(tmp_path):
    write_sweep(tmp_path, trials=8)
    by_loss, by_mmd = (dgtune.compare(tmp_path, "CE-MMD", alpha=alpha).selections for alpha in (0, 1))
    assert {selection.rule for selection in by_loss} == {"ce-mmd"}
    assert sum(item.mmd for item in by_mmd) < sum(item.mmd for item in by_loss)
    assert sum(item.cross_entropy for item in by_mmd) > sum(item.cross_entropy for item in by_loss)


def test_cell_without_records_is_explained_and_excluded_from_averages(tmp_path):
    sweep = open_sweep(write_sweep(tmp_path, ("ERM", "IRM")))
    shutil.rmtree(tmp_path / "trials" / sweep.manifest.get_cell_path(sweep.cells[0]))
    comparison = dgtune.compare(tmp_path)
    remarks = get_remarks(comparison)
    assert "No selection by any rule in toy ERM, test a, seed 0: no trial has reached a checkpoint." in remarks
    assert "3 of 18 trials have not finished, so selections may still change." in remarks
    assert {average.algorithm for average in comparison.averages} == {"IRM"}


def test_best_has_one_winner_per_split_and_rule_except_oracle(tmp_path):
    comparison = dgtune.compare(write_sweep(tmp_path, ("ERM", "IRM"), seeds=(0, 1), backbones=("mlp", "cnn")))
    keys = [(winner.split_key, winner.rule) for winner in comparison.best]
    assert len(keys) == len(set(keys)) == 6 * (len(comparison.rules) - 1)
    assert {rule for _, rule in keys} == set(comparison.rules) - {"oracle"}
    for winner in (winner for winner in comparison.best if winner.rule == "accuracy"):
        competitors = [item for item in comparison.selections if item.split_key == winner.split_key]
        assert winner.validation_accuracy == max(item.validation_accuracy for item in competitors)


def test_baselines_of_splits_without_a_cell_are_ignored():
    baselines = [create_baseline("majority", 0.4), create_baseline("majority", 0.9, seed=7)]
    comparison = compare_sweep(create_sweep([create_record(create_cell(), create_evaluation())], baselines))
    assert [(item.seed, item.baseline, item.test_metrics.accuracy) for item in comparison.baselines] == [
        (0, "majority", 0.4)
    ]


def test_data_warnings_and_excluded_examples_are_reported():
    record = create_record(create_cell(), create_evaluation(test=TestMetrics(0.5, count=70, excluded_count=30)))
    remarks = get_remarks(compare_sweep(create_sweep([record], warnings=("Absent classes:\n  - x\n  - y",))))
    assert "Absent classes: x; y" in remarks
    assert "toy: the test metrics of c exclude 30 examples whose group is also in a seen domain." in remarks


def test_unrecorded_metric_is_refused():
    sweep = create_sweep([create_record(create_cell(), create_evaluation())])
    with pytest.raises(dgtune.InputError, match=r"no value of the metric auroc\. Choose from: accuracy\."):
        compare_sweep(sweep, metric="auroc")


def test_unloaded_plugin_objective_gives_rules_but_no_recommendation():
    comparison = compare_sweep(create_sweep([create_record(create_cell(), create_evaluation())], objective="mine"))
    assert comparison.selections and not comparison.recommendations
    assert "Pass --plugin" in comparison.notes[0]
