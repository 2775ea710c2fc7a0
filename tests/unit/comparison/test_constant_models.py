import pytest
from sweep_builder import create_cell, create_evaluation, create_record, create_sweep

from dgtune.comparison.compare import compare_sweep
from dgtune.comparison.constant_models import is_near_constant
from dgtune.comparison.rule_tables import build_overview_table


@pytest.mark.parametrize(
    ("accuracy", "balanced_accuracy", "majority", "best", "expected"),
    [
        (0.58, 0.58, 0.5, 0.85, True),
        (0.68, 0.68, 0.5, 0.85, False),
        (0.59, 0.57, 0.55, 0.61, False),
        (0.99, 0.5, 0.99, 0.99, True),
        (0.9, 0.85, 0.99, 0.99, False),
        (0.5, 0.5, None, 0.85, False),
    ],
)
def test_near_constant_threshold(accuracy, balanced_accuracy, majority, best, expected):
    validation = create_evaluation(accuracy, balanced_accuracy=balanced_accuracy).validation
    assert is_near_constant(validation, majority, best) is expected


@pytest.mark.parametrize(("dataset", "majority"), [("toy", 0.5), ("ColoredMNIST", None)])
def test_near_constant_selection_is_marked_and_is_not_a_win(dataset, majority):
    records = []
    for algorithm, accuracy in ("ERM", 0.51), ("IRM", 0.72):
        cell = create_cell(algorithm, dataset=dataset)
        records += [
            create_record(cell, create_evaluation(0.85, mmd=5.0, test=0.1, majority=majority)),
            create_record(cell, create_evaluation(accuracy, test=0.5, majority=majority), number=1),
        ]
    comparison = compare_sweep(create_sweep(records), ["oracle", "accuracy", "ce-mmd"])
    (overall,) = [item for item in comparison.differences if (item.rule, item.algorithm) == ("ce-mmd", None)]
    assert (overall.wins, overall.near_constant_count, overall.cells) == (1, 1, 2)
    table = build_overview_table(comparison, dataset)
    assert table.columns == ["algorithm", "accuracy", "ce-mmd", "(oracle)"] and table.oracle_column == 3
    assert [row[2] for row in table.rows] == ["†50.0 (51)", "50.0 (72)"]
    assert table.footer[1] == ["wins", "", "1/2", ""]
