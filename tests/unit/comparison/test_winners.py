from sweep_builder import create_cell, create_evaluation, create_record, create_sweep

from dgtune.comparison.compare import compare_sweep
from dgtune.comparison.model_tables import build_leaderboard_table


def test_ce_mmd_uses_its_loss_within_a_backbone_and_cross_entropy_across_backbones():
    records = [
        create_record(create_cell("ERM", "small"), create_evaluation(cross_entropy=0.5, mmd=0.0)),
        create_record(create_cell("ERM", "large"), create_evaluation(cross_entropy=0.2, mmd=9.0)),
        create_record(create_cell("CORAL", "large"), create_evaluation(cross_entropy=0.3, mmd=5.0)),
    ]
    comparison = compare_sweep(create_sweep(records), ["ce-mmd", "cross-entropy"])
    assert [(winner.algorithm, winner.backbone) for winner in comparison.best] == [("CORAL", "large"), ("ERM", "large")]
    assert [(entry.algorithm, entry.backbone, entry.win_count) for entry in comparison.leaderboard] == [
        ("CORAL", "large", 1),
        ("ERM", "large", 0),
        ("ERM", "small", 0),
    ]


def test_eliminated_backbones_rank_last_with_their_reason():
    partly_run, never_run = create_cell(backbone="partly-run"), create_cell(backbone="never-run")
    records = [
        create_record(partly_run, create_evaluation(cross_entropy=0.1)),
        create_record(create_cell(), create_evaluation()),
    ]
    comparison = compare_sweep(create_sweep(records, eliminated={partly_run: "60% against 80%", never_run: "40%"}))
    assert {winner.backbone for winner in comparison.best} == {"mlp"}
    table = build_leaderboard_table(comparison, "toy")
    assert [(row[1], row[3]) for row in table.rows] == [
        ("mlp", "1/1"),
        ("partly-run", "eliminated"),
        ("never-run", "eliminated"),
    ]
    assert "partly-run was eliminated on 1 of 1 split: 60% against 80%." in table.caption
    assert comparison.missing == [] and comparison.notes == []
