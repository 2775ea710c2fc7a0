import pytest
from helpers import write_sweep
from sweep_builder import create_baseline, create_cell, create_evaluation, create_record, create_sweep

import dgtune
from dgtune.comparison.compare import compare_sweep
from dgtune.comparison.recommendation import format_export_command, recommend_model
from dgtune.store.sweep import open_sweep


def open_random_sweep(directory, **options):
    return open_sweep(write_sweep(directory, ("ERM", "IRM"), seeds=(1, 0), backbones=("mlp", "cnn"), **options))


@pytest.mark.parametrize(("test_domains", "expected_domain"), [(("b", None), None), (("b", "a"), "b")])
def test_recommendation_matches_the_comparison_and_prefers_no_test_domain(tmp_path, test_domains, expected_domain):
    sweep = open_random_sweep(tmp_path, test_domains=test_domains)
    recommendation, comparison = recommend_model(sweep), compare_sweep(sweep)
    assert comparison.recommendations == [recommendation]
    assert recommendation.selection in comparison.best and recommendation.estimate in comparison.estimates
    assert recommendation.selection.split_key == ("toy", expected_domain, 0)
    assert any("trained without b" in warning for warning in recommendation.warnings) == (expected_domain == "b")


def test_test_metrics_change_no_winner_recommendation_or_leaderboard_order(tmp_path):
    sweep = open_random_sweep(tmp_path)

    def get_decisions():
        comparison = compare_sweep(sweep)
        winners = [*comparison.best, comparison.recommendations[0].selection]
        order = [(entry.algorithm, entry.backbone) for entry in comparison.leaderboard]
        return [(winner.cell, winner.rule, winner.checkpoint) for winner in winners], order

    expected, estimate = get_decisions(), recommend_model(sweep).estimate
    for record in sweep.get_all_records():
        for test in (evaluation.test for evaluation in record.iterate_evaluations()):
            test.accuracy, test.oracle_accuracy, test.cross_entropy = 1 - test.accuracy, 1 - test.oracle_accuracy, 0.0
    assert get_decisions() == expected
    assert recommend_model(sweep).estimate.test_metrics.accuracy == pytest.approx(1 - estimate.test_metrics.accuracy)


def test_filtered_cells_restrict_the_competitors_but_not_the_estimates_splits(tmp_path):
    sweep = open_random_sweep(tmp_path)
    cell = create_cell("IRM", "cnn", "c", 1)
    recommendation = recommend_model(sweep, [cell], "accuracy")
    (average,) = [
        item
        for item in compare_sweep(sweep, ["accuracy"]).averages
        if (item.algorithm, item.backbone) == ("IRM", "cnn")
    ]
    assert recommendation.selection.cell == cell
    assert recommendation.estimate.test_metrics.accuracy == pytest.approx(average.mean)
    assert recommendation.estimate.stderr == pytest.approx(average.stderr)


@pytest.mark.parametrize(
    ("accuracy", "expected"), [(0.6, "does not beat the majority class"), (0.61, "near-constant"), (0.7, "")]
)
def test_majority_class_warning(accuracy, expected):
    record = create_record(create_cell(test_domain=None), create_evaluation(accuracy, test=None, majority=0.6))
    recommendation = recommend_model(create_sweep([record]))
    assert [expected in warning for warning in recommendation.warnings] == [True] * bool(expected)
    assert recommendation.estimate is None


@pytest.mark.parametrize(("test_accuracy", "expected"), [(0.4, True), (0.6, False)])
def test_a_held_out_estimate_below_the_majority_class_has_a_warning(test_accuracy, expected):
    record = create_record(create_cell(), create_evaluation(test=test_accuracy))
    warnings = recommend_model(create_sweep([record], [create_baseline("majority", 0.5)])).warnings
    assert any("40.0%, is below the majority class's 50.0%" in warning for warning in warnings) == expected
    assert len(warnings) == 1 + expected


def test_several_datasets_need_a_dataset_argument():
    sweep = create_sweep([create_record(create_cell(dataset=name), create_evaluation()) for name in ("x y", "z")])
    with pytest.raises(dgtune.InputError, match=r"--dataset \(x y, z\)"):
        recommend_model(sweep)
    command = format_export_command("my runs", compare_sweep(sweep, alpha=0.5).recommendations[0])
    assert command == "dgtune export 'my runs' --to model '--dataset=x y' --alpha=0.5 --beta=1.0"


def test_rule_without_a_selection_raises_with_the_reason():
    sweep = create_sweep([create_record(create_cell(), create_evaluation())])
    with pytest.raises(dgtune.DgtuneError, match=r"auroc has no selection in toy ERM.*no validation AUROC"):
        recommend_model(sweep, rule="auroc")
