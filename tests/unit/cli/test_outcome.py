from collections import Counter

import pytest
from sweep_builder import create_baseline, create_cell, create_evaluation, create_record, create_sweep

from dgtune.cli.outcome import print_outcome
from dgtune.comparison.compare import compare_sweep
from dgtune.runner import Outcome


def print_sweep_outcome(sweep, stopped_because=None):
    comparison = compare_sweep(sweep, ["accuracy", "ce-mmd"])
    print_outcome(
        Outcome("out", "out/report.html", sweep.count_trials_by_state(), Counter(), stopped_because, comparison)
    )


@pytest.mark.parametrize(("dataset", "has_rule_table"), [("toy", False), ("ColoredMNIST", True)])
def test_outcome_starts_with_the_best_model_and_compares_rules_only_on_benchmarks(capsys, dataset, has_rule_table):
    records = [
        create_record(
            create_cell(algorithm, test_domain=domain, dataset=dataset), create_evaluation(0.8, loss, test=test)
        )
        for algorithm, loss in [("ERM", 0.5), ("IRM", 0.4)]
        for domain, test in [("c", 0.7), ("d", 0.6), (None, None)]
    ]
    print_sweep_outcome(create_sweep(records))
    out, err = capsys.readouterr()
    assert out.startswith(f"Best model for {dataset}: IRM on mlp, selected by ce-mmd (trial 0, step 1).")
    assert out.index("held-out estimate") < out.index("Worst site: d, 60.0%") < out.index("leaderboard")
    assert out.count("unseen (seen) accuracy") == has_rule_table
    assert "  dgtune export out --to model\n" in err


def test_outcome_warns_when_the_majority_class_is_not_beaten(capsys):
    record = create_record(create_cell(test_domain=None), create_evaluation(0.45, test=None))
    print_sweep_outcome(create_sweep([record], [create_baseline("majority", None, test_domain=None)]), "Interrupted")
    out, err = capsys.readouterr()
    assert "validation on the seen domains" in out and "majority baseline" in out
    assert "does not beat the majority class on validation: 45.0% accuracy against 50.0%" in err
    assert "Interrupted. Run the same command to resume." in err and "dgtune export" not in err
